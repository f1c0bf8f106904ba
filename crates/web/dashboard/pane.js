// The selected agent's pane. It is asked for only while it can be seen.

import { get } from "./api.js";
import { byId, explain, html, pause, say, show, showEmpty } from "./dom.js";
import { changed, may, selected } from "./store.js";

/**
 * @typedef {number | [number, number, number] | null} Colour
 * @typedef {{text: string, fg: Colour, bg: Colour} & Record<"bold" | "dim" | "italic" | "underline" | "inverse", boolean>} Span
 */

/** Keeps a pane that prints without pause well within the token's rate. */
const FRAME = 150;
const RETRY = 2000;

const [INK, PAPER] = ["#d7dae5", "#0a0c12"];
const NAMED =
  "#1b1f2e #f7657a #3ddc97 #f0c062 #58a9ff #c592ff #4fd6e0 #d7dae5 #6b738c #ff8a9a #6fe9b4 #ffd98a #8ac3ff #d9b5ff #86e8ef #fff";

const screen = byId("screen");
let isInView = false;

/** @type {{agent: string, stop: AbortController} | null} */
let watched = null;

new IntersectionObserver((entries) => {
  isInView = entries.at(-1)?.isIntersecting ?? false;
  changed();
}).observe(screen);

export function drawPane() {
  const agent = selected();
  const hasPane = may("panes") && agent?.provider && !agent.stale && agent.state !== "stopped";
  const wanted = hasPane && isInView && !document.hidden ? agent.address : undefined;
  const facts = [agent?.address, agent?.provider, agent?.project, agent?.branch, agent?.directory];
  say("pane-of", facts.filter(Boolean).join(" · "));
  if (wanted !== watched?.agent) {
    watched?.stop.abort();
    watched = wanted ? { agent: wanted, stop: new AbortController() } : null;
    if (watched) follow(watched.agent, watched.stop.signal);
  }
  if (hasPane) return;
  const remark = agent ? `${agent.rule}; ${agent.advice}` : "An agent's screen shows here, live.";
  showEmpty(screen, may("panes") ? remark : "This token lacks the scope panes.");
}

/**
 * @param {string} agent
 * @param {AbortSignal} signal
 */
async function follow(agent, signal) {
  showEmpty(screen, "…");
  for (let known = ""; !signal.aborted; ) {
    try {
      const answer = await get(`agents/${agent}/screen${known}`, signal);
      if (answer.screen && !signal.aborted) {
        paint(answer.screen.rows, known === "");
        known = `?known=${answer.screen.version}`;
      }
      await pause(FRAME);
    } catch (error) {
      if (!signal.aborted) showEmpty(screen, explain(error));
      known = "";
      await pause(RETRY);
    }
  }
}

/**
 * It stays at the end, unless the person has scrolled away. A run of blank rows shows as one.
 * @param {Span[][]} rows
 * @param {boolean} isFirst
 */
function paint(rows, isFirst) {
  const isAtEnd = isFirst || screen.scrollHeight - screen.scrollTop - screen.clientHeight < 20;
  const kept = rows.filter((row, index) => row.length > 0 || rows[index - 1]?.length);
  const items = kept.map((spans, index) => ({ key: String(index), spans }));
  show(screen, items, ({ spans }) => html("div", {}, ...spans.map(styled)));
  if (isAtEnd) screen.scrollTop = screen.scrollHeight;
}

/** @param {Span} span */
function styled({ text, fg, bg, bold, dim, italic, underline, inverse }) {
  const element = html("span", {}, text);
  const [ink, paper] = [css(fg), css(bg)];
  Object.assign(element.style, {
    color: inverse ? paper || PAPER : ink,
    backgroundColor: inverse ? ink || INK : paper,
    fontWeight: bold ? "bold" : "",
    fontStyle: italic ? "italic" : "",
    textDecoration: underline ? "underline" : "",
    opacity: dim ? "0.6" : "",
  });
  return element;
}

/**
 * After the 16 named colours come a cube of 6 by 6 by 6, and 24 greys.
 * @param {Colour} colour
 * @returns {string}
 */
function css(colour) {
  if (colour === null) return "";
  if (Array.isArray(colour)) return `rgb(${colour.join(" ")})`;
  if (colour < 16) return NAMED.split(" ")[colour] ?? "";
  const level = (/** @type {number} */ step) => {
    const index = Math.floor((colour - 16) / step) % 6;
    return colour >= 232 ? 8 + 10 * (colour - 232) : index && 55 + 40 * index;
  };
  return css([level(36), level(6), level(1)]);
}
