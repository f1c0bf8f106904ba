// A trace as a waterfall, under the task's result if it has one.

import { get } from "./api.js";
import { openDiff } from "./code.js";
import { byId, duration, explain, find, html, name, pause, say } from "./dom.js";
import { changed, gist, may } from "./store.js";
import { openTranscript } from "./transcript.js";
import { describeSpent } from "./usage.js";

/**
 * @typedef {object} Step
 * @property {string} message
 * @property {string} step
 * @property {string} host
 * @property {number} offset_ms
 * @property {number | null} duration_ms
 * @property {boolean} lasts
 * @property {{text: string, duration_ms: number | null}[]} why
 */

const dialog = find("#trace", HTMLDialogElement);
byId("trace-close").addEventListener("click", () => dialog.close());

/** How often a trace that goes on is asked for again. */
const REFRESH = 2000;

/** Tells the opening that is on the screen from earlier ones. */
let opening = 0;

/** @param {string} id */
export async function openTrace(id) {
  const ours = ++opening;
  const isShown = () => opening === ours && dialog.open;
  say("trace-title", `Trace of ${id.slice(0, 10)}`);
  byId("trace-body").replaceChildren();
  dialog.showModal();
  changed();
  try {
    while (isShown()) {
      const trace = await get(`messages/${id}/trace`);
      const task = trace.kind === "task" ? await get(`tasks/${id}`).catch(() => null) : null;
      if (!isShown()) return;
      const took = `${duration(trace.duration_ms)}${trace.ended ? "" : " so far"}`;
      say("trace-title", `The ${trace.kind} ${id.slice(0, 10)} is ${trace.state} · ${took}`);
      byId("trace-body").replaceChildren(...(task ? summary(id, task) : []), ...hops(trace));
      if (trace.ended) return;
      await pause(REFRESH);
    }
  } catch (error) {
    if (isShown())
      byId("trace-body").replaceChildren(html("p", { class: "problem" }, explain(error)));
  }
}

/**
 * @param {string} id
 * @param {{result: string | null, commit: string | null, usage: import("./usage.js").Spent | null}} task
 */
function summary(id, { result, commit, usage }) {
  /** @type {(id: string, label: string, click: () => unknown) => HTMLElement} */
  const button = (id, label, click) => html("button", { type: "button", id, click }, label);
  return [
    html("p", { class: "result", dir: "auto" }, result),
    html(
      "div",
      { class: "bar", id: "task-controls" },
      commit && may("code") && button("task-diff", "Show the diff", () => openDiff(id)),
      may("transcripts") &&
        button("task-transcript", "Transcript", () => openTranscript(id, id.slice(0, 10))),
      usage && html("span", { class: "faint" }, describeSpent(usage)),
    ),
  ];
}

/** @param {{messages: import("./store.js").Message[], steps: Step[], duration_ms: number, silent_hosts: string[]}} trace */
function hops({ messages, steps, duration_ms, silent_hosts }) {
  const whole = Math.max(duration_ms, 1, ...steps.map((step) => step.offset_ms));
  const byMessage = Map.groupBy(steps, (step) => step.message);
  const drawn = messages.map(({ id, author, to, subject, preview }) =>
    html(
      "div",
      { class: "hop" },
      html(
        "div",
        { class: "clip" },
        name(author),
        " → ",
        name(to),
        html("span", { class: "faint" }, ` · ${gist({ subject, preview })}`),
      ),
      ...(byMessage.get(id) ?? []).map((step) => bar(step, whole)),
    ),
  );
  const warn = (/** @type {string} */ host) =>
    html("p", { class: "problem" }, `${host} does not answer, so its steps may be missing.`);
  return [...drawn, ...silent_hosts.map(warn)];
}

/**
 * @param {Step} step
 * @param {number} whole
 */
function bar({ step, host, offset_ms, duration_ms, lasts, why }, whole) {
  const span = html("div", { class: "span", title: `on ${host}` });
  span.style.left = `${(99 * offset_ms) / whole}%`;
  span.style.width = `${(99 * Math.min(duration_ms ?? 0, whole - offset_ms)) / whole}%`;
  const reasons = why.map(
    ({ text, duration_ms }) => text + (duration_ms ? ` (${duration(duration_ms)})` : ""),
  );
  return html(
    "div",
    { class: "step", "data-tone": step },
    html("span", { class: "state" }, step),
    html(
      "span",
      { class: "faint" },
      duration_ms !== null && duration(duration_ms) + (lasts ? "…" : ""),
    ),
    html("div", { class: "track" }, span),
    reasons.length > 0 && html("p", { class: "faint" }, reasons.join("; ")),
  );
}
