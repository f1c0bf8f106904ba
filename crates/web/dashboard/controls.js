// The buttons that act on the selected agent. Each is one verb of the API.

import { post } from "./api.js";
import { byId, explain, find, html, say, show } from "./dom.js";
import { requestOf, selected } from "./store.js";

/**
 * @typedef {object} Control
 * @property {string} verb
 * @property {string} label
 * @property {(state: string) => boolean} isOffered
 * @property {(agent: string) => string} [question] To be confirmed first
 */

const hasEnded = (/** @type {string} */ state) => ["stopped", "exited"].includes(state);

/** @type {Control[]} */
const CONTROLS = [
  { verb: "diff", label: "Diff", isOffered: () => true },
  { verb: "interrupt", label: "Interrupt", isOffered: (state) => state === "busy" },
  { verb: "resume", label: "Resume", isOffered: hasEnded },
  {
    verb: "stop",
    label: "Stop",
    isOffered: (state) => state !== "stopped",
    question: (agent) => `Stop ${agent}? Its mail is kept, and its tasks wait.`,
  },
  {
    verb: "remove",
    label: "Remove",
    isOffered: () => true,
    question: (agent) => `Remove ${agent}? Its program ends, and its mailbox is deleted.`,
  },
];

const dialog = find("#outcome", HTMLDialogElement);
byId("outcome-close").addEventListener("click", () => dialog.close());

export function drawControls() {
  const agent = selected();
  const isStarted = agent && requestOf(agent)?.kind !== "spawn";
  const offered = isStarted ? CONTROLS.filter((it) => it.isOffered(agent.state)) : [];
  const address = agent?.address ?? "";
  const items = offered.map((control) => ({ key: `${address}/${control.verb}`, control }));
  show(byId("controls"), items, ({ control }) => {
    const button = html("button", { type: "button", "data-verb": control.verb }, control.label);
    button.addEventListener("click", () => begin(control, address, button));
    return button;
  });
}

/**
 * @param {Control} control
 * @param {string} agent
 * @param {HTMLButtonElement} button
 */
function begin(control, agent, button) {
  if (!control.question) return perform(control, agent, button);
  const yes = html("button", { type: "button", class: "primary", id: "confirm" }, control.label);
  yes.addEventListener("click", () => perform(control, agent, yes));
  open(control.question(agent), yes);
}

/**
 * @param {Control} control
 * @param {string} agent
 * @param {HTMLButtonElement} button
 */
async function perform({ verb, label }, agent, button) {
  button.disabled = true;
  try {
    const outcome = await post(`agents/${agent}/${verb}`, {});
    // The list of agents shows what the others have done.
    if (verb === "diff" || outcome.kept || outcome.interrupted === false) {
      open(`${label}: ${agent}`, html("pre", { class: "scroll" }, outcome.message));
    } else if (button.id === "confirm") dialog.close();
  } catch (error) {
    open(`${label}: ${agent}`, html("p", { class: "problem", role: "alert" }, explain(error)));
  }
  button.disabled = false;
}

/**
 * @param {string} title
 * @param {HTMLElement} body
 */
function open(title, body) {
  say("outcome-title", title);
  byId("outcome-body").replaceChildren(body);
  if (!dialog.open) dialog.showModal();
}
