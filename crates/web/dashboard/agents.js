// The tree of agents, and the counts in the header.

import { byId, html, name, pill, say, show, showEmpty } from "./dom.js";
import { drawNeeds } from "./needs.js";
import { choose, condition, isNeedy, selected, state, tree } from "./store.js";

export function drawAgents() {
  const rows = tree(isNeedy);
  drawTally(rows.map((row) => row.agent));
  drawNeeds(rows.map((row) => row.agent));
  say("agent-count", String(rows.filter((row) => !row.agent.token).length || ""));
  if (rows.length === 0) {
    return showEmpty(byId("agent-list"), "None yet. amp spawn starts one.");
  }
  const current = selected();
  // Another host may keep its agents' tasks to itself, but those that we gave are on the board.
  const running = state.board.cards.filter((card) => card.state === "running");
  const items = rows.map(({ agent, depth }) => ({
    key: agent.address,
    ...condition(agent),
    depth: Math.min(depth, 5),
    mail: agent.pending + agent.resting,
    doing: agent.task?.gist ?? running.find((card) => card.to === agent.address)?.text,
    place: [agent.project, agent.branch].filter(Boolean).join(" · "),
    directory: agent.directory ?? "",
    isCurrent: agent === current,
  }));
  show(byId("agent-list"), items, (item) => {
    const { key, word, tone, depth, mail, doing, place, directory, isCurrent } = item;
    const row = html(
      "button",
      {
        type: "button",
        class: "row agent",
        "data-tone": tone,
        "aria-current": isCurrent,
        click: () => choose(key),
      },
      html(
        "span",
        { class: "bar" },
        html("span", { class: "clip grow" }, name(key)),
        mail > 0 && pill("stored", `${mail} waiting`),
        html("span", { class: "state" }, word),
      ),
      place && html("span", { class: "faint clip", title: directory }, place),
      doing && html("span", { class: "faint clip", title: doing }, doing),
    );
    row.style.setProperty("--depth", String(depth));
    return row;
  });
}

/** @param {import("./store.js").Agent[]} agents */
function drawTally(agents) {
  const needy = agents.filter(isNeedy).length;
  const counts = ["busy", "idle"].map((key) => {
    const count = agents.filter((agent) => condition(agent).word === key).length;
    return { key, count, text: `${count} ${key}` };
  });
  const alarm = {
    key: "needy",
    count: needy,
    text: `${needy} ${needy === 1 ? "needs" : "need"} you`,
  };
  const items = [alarm, ...counts].filter((it) => it.count > 0);
  show(byId("tally"), items, ({ key, text }) => pill(key, text));
  document.title = needy > 0 ? `(${needy}) amp` : "amp";
}
