// What waits for the person, with the means to answer it.

import { post } from "./api.js";
import { ago, byId, explain, html, name, pill, show } from "./dom.js";
import { choose, condition, may, requestOf, state, wordFor } from "./store.js";

/** @typedef {import("./store.js").Request} Request */

/** After a request has gone, the next one moves under the pointer. It takes no click for so long. */
const SHIFT = 1200;

/** For a dialog whose options are not known. */
const KEYS = ["Up", "Down", "Left", "Right", "Tab", "Space", "Enter", "Escape"];

const SECRET = /pass(word|phrase|code)|secret|token|api key|\bpin\b/i;

const CANNOT_ANSWER = "This token lacks the scope approve, so it cannot answer.";

/** @type {string[]} */
let shownRequests = [];
let shiftEnds = 0;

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
  if (shownRequests.some((key, index) => key !== requests[index]?.key)) {
    const { classList } = byId("need-list");
    classList.add("shifted");
    clearTimeout(shiftEnds);
    shiftEnds = setTimeout(() => classList.remove("shifted"), SHIFT);
  }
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
function answers({ id, kind, text, options, accepts }) {
  const takes = (/** @type {string} */ way) => accepts.includes(way);
  const label = takes("text") ? "Your answer" : "Why not?";
  const words = html("input", { class: "grow", "aria-label": label, placeholder: label });
  if (kind === "dialog" && takes("text")) {
    // A keyboard would correct a program's input, and may learn a password or send it to be checked.
    Object.assign(words, { spellcheck: false, autocapitalize: "off", autocomplete: "off" });
    if (SECRET.test(text.split("\n").at(-1) ?? "")) words.type = "password";
  }
  const problem = html("p", { class: "problem", role: "alert" });
  const all = html("fieldset", {});
  /**
   * @param {string} text
   * @param {string} style
   * @param {() => object} verdict
   */
  const button = (text, style, verdict) => {
    const click = async () => {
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
  const written = () => {
    const labels = options.filter((_, index) => boxes[index]?.checked);
    return words.value ? [...labels, words.value].join(", ") : ticked();
  };
  words.addEventListener("keydown", ({ key, isComposing }) => {
    const sends = all.querySelector(takes("text") ? ".answer" : ".deny");
    if (key === "Enter" && !isComposing && words.value && sends instanceof HTMLElement)
      sends.click();
  });
  const [approve, answer] =
    kind === "task" ? ["approve", "primary answer"] : ["primary approve", "answer"];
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
      takes("approve") && button("Approve", approve, () => ({ approve: true })),
      takes("deny") && button("Deny", "deny", () => ({ approve: false, reason: words.value })),
      (takes("text") || takes("deny")) && words,
      takes("text") && button("Answer", answer, () => ({ answer: written() })),
    ),
    problem,
  );
  return all;
}
