// The buttons that act on the selected agent.

import { post } from "./api.js";
import { drawDiff } from "./code.js";
import { byId, html, show } from "./dom.js";
import { closeOutcome, problem, showOutcome } from "./outcome.js";
import { may, requestOf, selected } from "./store.js";
import { openTranscript } from "./transcript.js";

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
  { verb: "transcript", label: "Transcript", isOffered: () => true },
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

export function drawControls() {
  const agent = selected();
  const isStarted = agent && requestOf(agent)?.kind !== "spawn";
  const isOffered = (/** @type {Control} */ it) =>
    isStarted &&
    may(it.verb === "transcript" ? "transcripts" : "agents") &&
    it.isOffered(agent.state) &&
    (!agent.token || it.verb === "remove");
  const offered = CONTROLS.filter(isOffered);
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
  if (control.verb === "transcript") return openTranscript(agent, agent);
  if (!control.question) return perform(control, agent, button);
  const yes = html("button", { type: "button", class: "primary", id: "confirm" }, control.label);
  yes.addEventListener("click", () => perform(control, agent, yes));
  showOutcome(control.question(agent), yes);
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
    if (outcome.diff) showOutcome(`${label}: ${agent}`, drawDiff(outcome.diff));
    else if (verb === "diff" || outcome.kept || outcome.interrupted === false) {
      showOutcome(`${label}: ${agent}`, html("p", { class: "result" }, outcome.message));
    } else if (button.id === "confirm") closeOutcome();
  } catch (error) {
    showOutcome(`${label}: ${agent}`, problem(error));
  }
  button.disabled = false;
}
