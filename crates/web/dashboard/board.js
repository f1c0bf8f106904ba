// The tasks in three columns. Each opens its trace.

import { byId, html, say, show } from "./dom.js";
import { state } from "./store.js";
import { openTrace } from "./trace.js";

const columns = [
  { title: "To do", states: ["open"] },
  { title: "Running", states: ["running"] },
  { title: "Ended", states: ["done", "failed", "cancelled"] },
].map(({ title, states }) => {
  const [heading, list] = [html("h3", {}), html("div", { class: "scroll" })];
  byId("columns").append(
    html("div", { class: "column", "data-tone": states[0] ?? "" }, heading, list),
  );
  return { title, states, heading, list };
});

export function drawBoard() {
  const { cards, more } = state.board;
  const remark = more > 0 ? `${more} more are not shown` : "";
  say("board-more", cards.length > 0 ? remark : "amp task add 'what to do' puts a task here");
  for (const { title, states, heading, list } of columns) {
    const items = cards
      .filter((card) => states.includes(card.state))
      .map((card) => ({ key: card.task, ...card }));
    heading.textContent = `${title} · ${items.length}`;
    show(list, items, ({ task, state, text, to, role, after, waiting_for, waiting }) => {
      const facts = [
        to ?? (role ? `any ${role}` : state === "open" ? "anybody" : "the team"),
        after.length > 0 && `after ${after.length} more`,
        waiting_for && `waiting for ${waiting_for}`,
        ["failed", "cancelled"].includes(state) && state,
      ];
      return html(
        "button",
        {
          type: "button",
          class: "row card",
          "data-tone": state,
          title: waiting ? `${text}\n${waiting}` : text,
          click: () => openTrace(task),
        },
        html("span", { class: "clip" }, text),
        html("span", { class: "faint clip" }, facts.filter(Boolean).join(" · ")),
      );
    });
  }
}
