// A task's diff, and landing it.

import { get, post } from "./api.js";
import { html } from "./dom.js";
import { problem, showOutcome } from "./outcome.js";

/** Colouring more lines would keep a phone busy for seconds. The rest are shown plain. */
const COLOURED = 5000;

/** @type {Record<string, string>} */
const LOOKS = { "+": "added", "-": "removed", "@": "faint", d: "file" };

/**
 * Whoever lands a change must see the characters that hide or reorder its text.
 * @param {string} text
 */
const revealed = (text) =>
  text.replace(
    /(?!\t|\r?\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu,
    (hidden) => {
      const number = hidden.codePointAt(0)?.toString(16).toUpperCase();
      return `<U+${number?.padStart(4, "0")}>`;
    },
  );

/** @param {string} diff */
export function drawDiff(diff) {
  const lines = revealed(diff).split(/(?<=\n)/);
  const coloured = lines
    .slice(0, COLOURED)
    .map((line) => html("span", { class: LOOKS[line.charAt(0)] ?? "" }, line));
  return html("pre", { class: "scroll diff" }, ...coloured, lines.slice(COLOURED).join(""));
}

/** @param {string} task */
export async function openDiff(task) {
  const title = `Diff of ${task.slice(0, 10)}`;
  try {
    const { diff, commit, into, builds_on } = await get(`tasks/${task}/diff`);
    const button = html(
      "button",
      { type: "button", class: "primary", id: "land" },
      `Land on ${into}`,
    );
    button.addEventListener("click", () => land(task, { commit, into }));
    showOutcome(
      title,
      diff ? drawDiff(diff) : html("p", {}, "No changes."),
      html("p", { class: "problem" }, builds_on),
      html("div", { class: "bar" }, into && diff && button),
    );
  } catch (error) {
    showOutcome(title, problem(error));
  }
}

/**
 * @param {string} task
 * @param {{commit: string, into: string}} shown
 */
async function land(task, shown) {
  const what = `${task.slice(0, 10)} on ${shown.into}`;
  showOutcome(`Landing ${what}`, html("p", {}, "The project's check runs first, if it has one."));
  try {
    const { message } = await post(`tasks/${task}/land`, shown);
    showOutcome(`Landed ${what}`, html("p", { class: "result" }, message));
  } catch (error) {
    showOutcome(`Landing ${what}`, problem(error));
  }
}
