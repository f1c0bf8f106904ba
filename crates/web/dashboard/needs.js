// What waits for the person, with the means to answer it.

import { post } from "./api.js";
import { ago, byId, explain, html, name, pill, show } from "./dom.js";
import { choose, condition, may, requestOf, state, wordFor } from "./store.js";

/** @typedef {import("./store.js").Request} Request */

/** After a request has gone, the next one moves under the pointer. It takes no click for so long. */
const SHIFT = 700;

/** For a dialog whose options are not known. */
const KEYS = ["Up", "Down", "Left", "Right", "Tab", "Space", "Enter", "Escape"];

const CANNOT_ANSWER = "This token lacks the scope approve, so it cannot answer.";

/** @type {string[]} */
let shownRequests = [];
let shiftedAt = -SHIFT;

/** @param {import("./store.js").Agent[]} agents */
export function drawNeeds(agents) {
  // Requests come first and in order, so that no news moves one under a click on Approve.
  const requests = [...state.requests.values()].map((request) => ({
    key: request.id,
    who: request.agent,
    word: wordFor(request),
    text: request.text,
    age: "",
    request,
  }));
  if (shownRequests.some((key, index) => key !== requests[index]?.key))
    shiftedAt = performance.now();
  shownRequests = requests.map((request) => request.key);
  const stuck = agents
    .filter((agent) => agent.needs && !requestOf(agent))
    .map((agent) => ({
      key: agent.address,
      who: agent.address,
      word: condition(agent).word,
      text: `${agent.rule}. Next: ${agent.advice}`,
      age: ago(agent.since),
      request: null,
    }));
  byId("needs").hidden = requests.length + stuck.length === 0;
  show(byId("need-list"), [...requests, ...stuck], ({ who, word, text, age, request }) =>
    html(
      "article",
      { class: "need", click: (event) => onClick(event, who) },
      html(
        "button",
        { type: "button", class: "bar who", title: "Show its pane" },
        html("span", { class: "clip grow" }, name(who)),
        html("span", { class: "faint" }, age),
        pill("needy", word),
      ),
      request
        ? html("p", { class: "asked", "data-kind": request.kind }, text)
        : html("p", { class: "faint" }, ...withCode(text)),
      request && (may("approve") ? answers(request) : html("p", { class: "faint" }, CANNOT_ANSWER)),
    ),
  );
}

/**
 * A tap on a card goes to its agent, unless it is on an answer or selects text.
 * @param {Event} event
 * @param {string} agent
 */
function onClick({ target }, agent) {
  const isOnAnswer = target instanceof Element && target.closest("fieldset");
  if (!isOnAnswer && getSelection()?.type !== "Range") choose(agent);
}

/** @param {string} text With commands between backticks */
const withCode = (text) =>
  text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));

/** @param {Request} request */
function answers({ id, options, accepts }) {
  const takes = (/** @type {string} */ way) => accepts.includes(way);
  const label = takes("text") ? "Your answer" : "Why not?";
  const words = html("input", { class: "grow", "aria-label": label, placeholder: label });
  const problem = html("p", { class: "problem", role: "alert" });
  const all = html("fieldset", {});
  /**
   * @param {string} text
   * @param {string} style
   * @param {() => object} verdict
   */
  const button = (text, style, verdict) => {
    const click = async () => {
      if (performance.now() < shiftedAt + SHIFT) return;
      all.disabled = true;
      try {
        await post(`approvals/${id}`, verdict());
      } catch (error) {
        problem.textContent = explain(error);
        all.disabled = false;
      }
    };
    return html("button", { type: "button", class: style, click }, text);
  };
  const boxes = options.map(() => html("input", { type: "checkbox" }));
  const ticked = () => boxes.flatMap((box, index) => (box.checked ? [index + 1] : [])).join(",");
  const choices = options.map((option, index) =>
    takes("several")
      ? html("label", {}, boxes[index], option)
      : button(option, "option", () => ({ answer: String(index + 1) })),
  );
  const isYesOrNo = takes("approve") && takes("deny") && options.length === 2;
  const isUnknown = takes("keys") && options.length === 0 && !takes("text");
  all.append(
    html("div", { class: "choices" }, ...(isYesOrNo ? [] : choices)),
    html(
      "div",
      { class: "bar" },
      ...(isUnknown ? KEYS.map((key) => button(key, "key", () => ({ keys: [key] }))) : []),
      takes("approve") && button("Approve", "primary approve", () => ({ approve: true })),
      takes("deny") && button("Deny", "deny", () => ({ approve: false, reason: words.value })),
      (takes("text") || takes("deny")) && words,
      takes("text") && button("Answer", "answer", () => ({ answer: words.value || ticked() })),
    ),
    problem,
  );
  return all;
}
