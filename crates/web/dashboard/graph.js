// The person and the agents, with lines for lineage and curves for mail.

import { byId, find, show, svg } from "./dom.js";
import { choose, condition, news, selected, state, tree } from "./store.js";

/** With more agents, they are small; and with more again, only those that matter have a name. */
const ROOMY = 20;
const NAMED = 50;
/** The room that an agent and its name need. */
const NODE = { width: 80, height: 60 };
/** A name has rows of so many characters, which are so far apart. */
const LABEL = { characters: 12, leading: 13 };
const EDGES = 80;
const SPARKS = 24;

/** @typedef {{x: number, y: number}} Point */

/** @type {Map<string, Point>} */
let places = new Map();

/**
 * A family tree under the person, lying on its side where the room is tall. Each leaf gets the same
 * share, and where their names would touch, every other one steps back.
 * @param {ReturnType<typeof tree>} rows
 * @param {DOMRect} room
 */
function asTree(rows, room) {
  const further = Math.max(...rows.map((row) => wrapped(row.agent.address).length)) - 1;
  const [width, height] = [room.width, room.height - further * LABEL.leading];
  const isLeaf = rows.map((row, index) => (rows[index + 1]?.depth ?? 0) <= row.depth);
  const leavesBefore = (/** @type {number} */ end) => isLeaf.slice(0, end).filter(Boolean).length;
  const [leaves, levels] = [leavesBefore(rows.length), 1 + Math.max(...rows.map((it) => it.depth))];
  const isTall = height > width;
  const isTight = isTall ? height / leaves < NODE.height : width / leaves < NODE.width;
  const at = (/** @type {number} */ across, /** @type {number} */ level) => {
    const down = level / (levels + (isTight ? 0.6 : 0));
    const [x, y] = isTall
      ? [NODE.width / 2 + down * (width - NODE.width * 1.1), across * height - 8]
      : [across * width, NODE.height / 2 - 4 + down * (height - NODE.height * 1.2)];
    return { x: Math.round(x), y: Math.round(y) };
  };
  const arranged = new Map([["me", at(0.5, 0)]]);
  for (const [index, { agent, depth }] of rows.entries()) {
    const next = rows.findIndex((row, later) => later > index && row.depth <= depth);
    const [first, end] = [leavesBefore(index), leavesBefore(next < 0 ? rows.length : next)];
    const stepsBack = isTight && isLeaf[index] && first % 2 === 1;
    arranged.set(agent.address, at((first + end) / 2 / leaves, depth + (stepsBack ? 1.6 : 1)));
  }
  return arranged;
}

/**
 * Around the person, like the seeds of a sunflower.
 * @param {ReturnType<typeof tree>} rows
 * @param {DOMRect} room
 */
function asCrowd(rows, { width, height }) {
  const at = (/** @type {number} */ turn, /** @type {number} */ reach) => ({
    x: Math.round(width / 2 - Math.cos(turn * 2 * Math.PI) * reach * (width / 2 - 24)),
    y: Math.round(height / 2 - 8 - Math.sin(turn * 2 * Math.PI) * reach * (height / 2 - 20)),
  });
  const arranged = new Map([["me", at(0, 0)]]);
  for (const [index, { agent }] of rows.entries()) {
    arranged.set(agent.address, at(index * 0.381966, Math.sqrt((index + 4) / (rows.length + 3))));
  }
  return arranged;
}

/**
 * It bends to one side, so that mail in each direction has a curve of its own.
 * @param {string} from
 * @param {string} to
 */
function curve(from, to) {
  const [a, b] = [places.get(from), places.get(to)];
  if (!a || !b || a === b) return null;
  const [x, y] = [(a.x + b.x) / 2 + (a.y - b.y) * 0.16, (a.y + b.y) / 2 + (b.x - a.x) * 0.16];
  return `M${a.x} ${a.y}Q${x} ${y} ${b.x} ${b.y}`;
}

export function drawGraph() {
  const [rows, room] = [tree(() => false), byId("canvas").getBoundingClientRect()];
  byId("welcome").hidden = rows.length > 0;
  const arrange = rows.length > ROOMY ? asCrowd : asTree;
  places = rows.length > 0 && room.width > 0 ? arrange(rows, room) : new Map();
  drawEdges(rows.map((row) => row.agent).filter((it) => rows.length <= ROOMY || it.parent));

  const [current, isRoomy] = [selected(), rows.length <= ROOMY];
  const person = { key: "me", word: "you", tone: "me", mail: state.unread, isCurrent: false };
  const agents = rows.map(({ agent }) => ({
    key: agent.address,
    ...condition(agent),
    mail: agent.pending,
    isCurrent: agent === current,
  }));
  const nodes = [...agents, person].flatMap((node) => {
    const place = places.get(node.key);
    return place ? [{ ...node, ...place, isLarge: isRoomy || node === person }] : [];
  });
  show(find("#nodes", SVGElement), nodes, ({ key, word, tone, mail, isCurrent, x, y, isLarge }) => {
    const [radius, label] = [isLarge ? 15 : 5, key === "me" ? "you" : key];
    // The middle of a name moves in from the edge, where the name would be cut.
    const lines = (isLarge ? wrapped(label) : [label]).map((line, index) => {
      const half = line.length * (isLarge ? 4 : 3.4);
      const shift = Math.max(half, Math.min(x, room.width - half)) - x;
      return svg("tspan", { x: shift, dy: index && LABEL.leading }, line);
    });
    const badge = { transform: "translate(13 -12)" };
    return svg(
      "g",
      {
        class: "node",
        "data-tone": tone,
        transform: `translate(${x} ${y})`,
        click: () => key !== "me" && choose(key),
      },
      svg("title", {}, key === "me" ? "you" : `${key}: ${word}`),
      (isLarge || tone === "needy") && svg("circle", { class: "halo", r: radius + 6 }),
      isCurrent && svg("circle", { class: "ring", r: radius + 5 }),
      svg("circle", { class: "disc", r: radius }),
      isLarge &&
        svg(
          "text",
          { class: "initial" },
          tone === "needy" ? "!" : key === "me" ? "★" : label.charAt(0).toUpperCase(),
        ),
      (isLarge || rows.length <= NAMED || isCurrent || tone === "needy") &&
        svg(
          "text",
          { class: isLarge ? "label" : "label small", y: radius + (isLarge ? 19 : 12) },
          ...lines,
        ),
      isLarge &&
        mail > 0 &&
        svg(
          "g",
          badge,
          svg("circle", { class: "badge", r: 9 }),
          svg("text", { class: "count" }, mail > 99 ? "+" : String(mail)),
        ),
    );
  });
}

const ROW_OF_A_NAME = new RegExp(
  `.{1,${LABEL.characters}}(?:$|(?=@)|(?<=[-_]))|.{1,${LABEL.characters}}`,
  "g",
);

/**
 * A name in rows, which end between its words where they can.
 * @param {string} name
 */
const wrapped = (name) => name.match(ROW_OF_A_NAME) ?? [];

/** @param {import("./store.js").Agent[]} agents Those whose lineage is drawn */
function drawEdges(agents) {
  const lineage = agents.flatMap((agent) => {
    const [a, b] = [places.get(agent.parent ?? "me"), places.get(agent.address)];
    return a && b ? [{ key: agent.address, path: `M${a.x} ${a.y}L${b.x} ${b.y}`, count: 0 }] : [];
  });
  const pairs = Map.groupBy(state.messages.values(), (message) =>
    curve(message.author, message.to),
  );
  const traffic = [...pairs].flatMap(([path, { length }]) =>
    path ? [{ key: path, path, count: length }] : [],
  );
  traffic.sort((a, b) => b.count - a.count);
  show(find("#edges", SVGElement), [...lineage, ...traffic.slice(0, EDGES)], ({ path, count }) =>
    svg(
      "path",
      count > 0
        ? { class: "edge", d: path, "stroke-width": 1.2 + Math.log2(count) * 0.8 }
        : { class: "lineage", d: path },
    ),
  );
}

/** @param {import("./store.js").Message} message */
function spark(message) {
  const [sparks, path] = [find("#sparks", SVGElement), curve(message.author, message.to)];
  const isStill = document.hidden || matchMedia("(prefers-reduced-motion: reduce)").matches;
  if (!path || isStill || sparks.childElementCount >= SPARKS) return;
  const dot = sparks.appendChild(svg("circle", { class: "spark", r: 4 }));
  dot.style.offsetPath = `path("${path}")`;
  const flight = dot.animate(
    { offsetDistance: ["0%", "100%"] },
    { duration: 900, easing: "ease-in-out" },
  );
  flight.onfinish = () => dot.remove();
}

news.addEventListener("message", (event) => {
  if (event instanceof CustomEvent && event.detail.isNew) spark(event.detail.message);
});
