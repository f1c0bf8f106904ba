// The compose box. Each thread has its own draft, which stays until the server has it.

import { post, Refusal } from "./api.js";
import { byId, explain, find, html, say, show } from "./dom.js";
import { may, news, state } from "./store.js";

const form = find("#compose", HTMLFormElement);
const to = find("#to", HTMLInputElement);
const body = find("#body", HTMLTextAreaElement);
const asTask = find("#as-task", HTMLInputElement);
const priority = find("#priority", HTMLSelectElement);
const button = find("#send", HTMLButtonElement);

/** The thread that is open, or nothing for a new message. */
let thread = "";

/** @type {import("./store.js").Message | null} */
let answered = null;

/** The same until something is edited, so that sending again after a lost answer is harmless. */
let key = "";

export function drawCompose() {
  form.hidden = !may("send") && !may("tasks");
  byId("task-choice").hidden = !may("tasks");
  asTask.disabled = !may("send");
  if (asTask.disabled) asTask.checked = may("tasks");
  const items = [...state.agents.keys()].sort().map((key) => ({ key }));
  show(byId("recipients"), items, ({ key }) => html("option", { value: key }));
}

/** Drafts are kept for this tab, so that a reload loses none. */
function saveDraft() {
  if (body.value) sessionStorage.setItem(`draft/${thread}`, JSON.stringify([to.value, body.value]));
  else sessionStorage.removeItem(`draft/${thread}`);
}

/** @param {string} id The thread to write in, or nothing for a new message */
export function writeIn(id) {
  [thread, key] = [id, ""];
  const draft = JSON.parse(sessionStorage.getItem(`draft/${id}`) ?? "null");
  [to.value, body.value] = draft ?? [id ? "" : (state.chosen ?? to.value), ""];
  answer(null, to.value);
}

/**
 * Makes the next message an answer to this one. A draft keeps its recipient.
 * @param {import("./store.js").Message | null} message
 * @param {string} recipient For a thread that has nothing to answer
 */
export function answer(message, recipient) {
  if (body.value && message && message.from !== to.value) return;
  // What the person has typed as the recipient stays, unless there is something new to answer.
  const isNew = message && message.id !== answered?.id;
  if (!body.value && (isNew || !to.value)) to.value = message?.from ?? recipient;
  answered = message;
  const words = isOwed() ? "Give the result to" : "Answer";
  body.placeholder = message ? `${words} ${message.author}` : "Write a message";
}

/** Whether the thread is that of a task which the person has yet to end. */
const isOwed = () => may("approve") && state.requests.get(thread)?.kind === "task";

/**
 * Returns a warning, if there is one.
 * @param {string} recipient
 * @param {string} text
 * @returns {Promise<string | undefined>}
 */
async function submit(recipient, text) {
  const common = { to: recipient, priority: priority.value, key };
  const reply_to = answered?.from === recipient ? answered.id : null;
  if (asTask.checked) await post("tasks", { ...common, text });
  else if (reply_to && isOwed()) await post(`approvals/${thread}`, { answer: text });
  else return (await post("messages", { ...common, body: text, reply_to })).warning;
}

async function send() {
  const [recipient, text, sentIn] = [to.value.trim(), body.value, thread];
  key ||= crypto.getRandomValues(new Uint32Array(4)).join("-");
  button.disabled = true;
  try {
    const warning = await submit(recipient, text);
    if (thread !== sentIn) sessionStorage.removeItem(`draft/${sentIn}`);
    else if (body.value === text) body.value = "";
    saveDraft();
    [key, asTask.checked, priority.value] = ["", false, "normal"];
    report(warning ? "problem" : "faint", warning ?? `Sent to ${recipient}`);
  } catch (error) {
    // Without an answer it may have arrived, and the key makes a second try harmless.
    const outcome =
      error instanceof Refusal && error.status < 500 ? "Not sent" : "Perhaps not sent";
    report("problem", `${outcome}: ${explain(error)}`);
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
  saveDraft();
  report("faint", "");
});
body.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
// A draft keeps its recipient while the person looks at other panes.
news.addEventListener("choice", () => {
  if (!thread && (!body.value || !to.value)) to.value = state.chosen ?? "";
});
writeIn("");
