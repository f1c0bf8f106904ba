// Who needs the person, the tree of agents, and the counts in the header.

import { post } from "./api.js";
import { ago, byId, explain, html, name, pill, say, show, showEmpty } from "./dom.js";
import { asks, choose, condition, isNeedy, selected, state, tree } from "./store.js";

/** After a request has gone, the next one moves under the pointer. It takes no click for so long. */
const SHIFT = 700;

/** @type {string[]} */
let shownRequests = [];
let shiftedAt = -SHIFT;

export function drawAgents() {
  const rows = tree(isNeedy);
  drawTally(rows.map((row) => row.agent));
  drawNeeds(rows.map((row) => row.agent).filter((agent) => agent.needs && !asks(agent)));
  say("agent-count", rows.length > 0 ? String(rows.length) : "");
  if (rows.length === 0) {
    return showEmpty(byId("agent-list"), "None yet. amp spawn starts one.");
  }
  const current = selected();
  // Another host may keep its agents' tasks to itself, but those that we gave are on the board.
  const running = state.board.cards.filter((card) => card.state === "running");
  const items = rows.map(({ agent, depth }) => ({
    key: agent.address,
    ...condition(agent),
    depth: Math.min(depth, 5),
    mail: agent.pending + agent.resting,
    doing: agent.task?.gist ?? running.find((card) => card.to === agent.address)?.text,
    place: [agent.project, agent.branch].filter(Boolean).join(" · "),
    directory: agent.directory ?? "",
    isCurrent: agent === current,
  }));
  show(byId("agent-list"), items, (item) => {
    const { key, word, tone, depth, mail, doing, place, directory, isCurrent } = item;
    const row = html(
      "button",
      {
        type: "button",
        class: "row agent",
        "data-tone": tone,
        "aria-current": isCurrent,
        click: () => choose(key),
      },
      html(
        "span",
        { class: "bar" },
        html("span", { class: "clip grow" }, name(key)),
        mail > 0 && pill("stored", `${mail} waiting`),
        html("span", { class: "state" }, word),
      ),
      place && html("span", { class: "faint clip", title: directory }, place),
      doing && html("span", { class: "faint clip", title: doing }, doing),
    );
    row.style.setProperty("--depth", String(depth));
    return row;
  });
}

/** @param {import("./store.js").Agent[]} agents */
function drawTally(agents) {
  const needy = agents.filter(isNeedy).length;
  const counts = ["busy", "idle"].map((key) => {
    const count = agents.filter((agent) => condition(agent).word === key).length;
    return { key, count, text: `${count} ${key}` };
  });
  const alarm = {
    key: "needy",
    count: needy,
    text: `${needy} ${needy === 1 ? "needs" : "need"} you`,
  };
  const items = [alarm, ...counts].filter((it) => it.count > 0);
  show(byId("tally"), items, ({ key, text }) => pill(key, text));
  document.title = needy > 0 ? `(${needy}) amp` : "amp";
}

/** @param {import("./store.js").Agent[]} agents */
function drawNeeds(agents) {
  // Requests come first and in order, so that no news moves one under a click on Approve.
  const requests = [...state.approvals.values()].map(({ task, from, request }) => ({
    key: task,
    who: from,
    word: "approval",
    // Its further lines only name the commands that these buttons stand for.
    text: request.split("\n")[0] ?? "",
    age: "",
  }));
  if (shownRequests.some((key, index) => key !== requests[index]?.key))
    shiftedAt = performance.now();
  shownRequests = requests.map((request) => request.key);
  const stuck = agents.map((agent) => ({
    key: agent.address,
    who: agent.address,
    word: condition(agent).word,
    text: `${agent.rule}. Next: ${agent.advice}`,
    age: ago(agent.since),
  }));
  byId("needs").hidden = requests.length + stuck.length === 0;
  show(byId("need-list"), [...requests, ...stuck], ({ key, who, word, text, age }) =>
    html(
      "article",
      { class: "need" },
      html(
        "div",
        { class: "bar" },
        html("span", { class: "clip grow" }, name(who)),
        html("span", { class: "faint" }, age),
        pill("needy", word),
      ),
      html("p", { class: "faint" }, ...(key === who ? withCode(text) : [text])),
      key !== who && verdicts(key),
    ),
  );
}

/** @param {string} text With commands between backticks */
const withCode = (text) =>
  text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));

/** @param {string} request */
function verdicts(request) {
  const reason = html("input", { class: "grow", "aria-label": "Why not", placeholder: "Why not?" });
  const problem = html("p", { class: "problem", role: "alert" });
  const answer = (/** @type {boolean} */ approve) => async () => {
    if (performance.now() < shiftedAt + SHIFT) return;
    for (const button of buttons) button.disabled = true;
    try {
      await post(`approvals/${request}`, { approve, reason: reason.value });
    } catch (error) {
      problem.textContent = explain(error);
      for (const button of buttons) button.disabled = false;
    }
  };
  const buttons = [
    html("button", { type: "button", class: "primary approve", click: answer(true) }, "Approve"),
    html("button", { type: "button", class: "deny", click: answer(false) }, "Deny"),
  ];
  return html("div", {}, html("div", { class: "bar" }, ...buttons, reason), problem);
}
