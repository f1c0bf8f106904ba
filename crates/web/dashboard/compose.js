// The compose box. What is typed stays in it until the server has it.

import { post } from "./api.js";
import { byId, explain, find, html, say, show } from "./dom.js";
import { news, state } from "./store.js";

const form = find("#compose", HTMLFormElement);
const to = find("#to", HTMLInputElement);
const body = find("#body", HTMLTextAreaElement);
const asTask = find("#as-task", HTMLInputElement);
const button = find("#send", HTMLButtonElement);

/** @type {import("./store.js").Message | null} */
let answered = null;

/** The same until something is edited, so that sending again after a lost answer is harmless. */
let key = "";

export function drawCompose() {
  const items = [...state.agents.keys()].sort().map((key) => ({ key }));
  show(byId("recipients"), items, ({ key }) => html("option", { value: key }));
}

/**
 * Makes the next message an answer to this one, unless the person is in the middle of another.
 * @param {import("./store.js").Message | null} message
 * @param {string} recipient For a thread that has nothing to answer
 */
export function answer(message, recipient = to.value) {
  if (body.value) return;
  answered = message;
  body.placeholder = message ? `Answer ${message.author}` : "Write a message";
  to.value = message?.from ?? recipient;
}

async function send() {
  const text = body.value;
  key ||= crypto.getRandomValues(new Uint32Array(4)).join("-");
  const common = { to: to.value.trim(), priority: find("#priority", HTMLSelectElement).value, key };
  const reply_to = answered?.from === common.to ? answered.id : null;
  button.disabled = true;
  try {
    if (asTask.checked) await post("tasks", { ...common, text });
    else await post("messages", { ...common, body: text, reply_to });
    if (body.value === text) body.value = "";
    key = "";
    report("faint", `Sent to ${common.to}`);
  } catch (error) {
    report("problem", `Not sent: ${explain(error)}`);
  }
  button.disabled = false;
}

/**
 * @param {string} look
 * @param {string} text
 */
function report(look, text) {
  byId("sent").className = look;
  say("sent", text);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!button.disabled) send();
});
form.addEventListener("input", () => {
  key = "";
  report("faint", "");
});
body.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
// A draft keeps its recipient while the person looks at other panes.
news.addEventListener("choice", () => {
  if (!body.value || !to.value) to.value = state.chosen ?? "";
});
