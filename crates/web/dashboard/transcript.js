// The conversation of an agent or a task.

import { get } from "./api.js";
import { drawDiff } from "./code.js";
import { html, name } from "./dom.js";
import { problem, showOutcome } from "./outcome.js";

/** @typedef {{agent: string, at: string, kind: string, text: string}} Entry */

/** So many entries are shown at first, and the server gives no more than the second. */
const [FIRST, MOST] = [200, 2000];

/** @param {Entry} entry */
function draw({ agent, at, kind, text }) {
  const isProse = ["prompt", "answer"].includes(kind);
  return html(
    "article",
    { class: kind === "prompt" ? "letter mine" : "letter", "data-kind": kind },
    html("div", { class: "bar faint" }, name(agent), `${kind} · ${new Date(at).toLocaleString()}`),
    kind === "edit"
      ? drawDiff(text)
      : html("p", { class: isProse ? "" : "typed", dir: "auto" }, text),
  );
}

/**
 * @param {string} what An agent's address or a task's id
 * @param {string} label
 */
export async function openTranscript(what, label, last = FIRST) {
  const title = `Transcript of ${label}`;
  try {
    const { entries, earlier } = await get(`transcripts/${what}?last=${last}`);
    const click = () => openTranscript(what, label, MOST);
    const more =
      last < MOST
        ? html("button", { type: "button", class: "more", click }, `Show earlier (${earlier})`)
        : html("p", { class: "faint" }, `amp transcript shows the ${earlier} before these.`);
    const list = html(
      "div",
      { class: "scroll transcript" },
      earlier > 0 && more,
      ...entries.map(draw),
    );
    showOutcome(title, entries.length > 0 ? list : html("p", {}, "Nothing has been said."));
    if (last === FIRST) list.scrollTop = list.scrollHeight;
  } catch (error) {
    showOutcome(title, problem(error));
  }
}
