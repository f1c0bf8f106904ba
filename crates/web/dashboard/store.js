// What the event stream has told, and what the person has chosen.

/**
 * @typedef {object} Agent
 * @property {string} address
 * @property {string | null} parent
 * @property {string} state
 * @property {string} since
 * @property {string} rule
 * @property {string} advice
 * @property {string | null} brake
 * @property {string | null} needs
 * @property {string | null} provider
 * @property {string | null} project
 * @property {string | null} directory
 * @property {string | null} branch
 * @property {{gist: string} | null} task
 * @property {number} pending
 * @property {number} resting
 * @property {boolean} stale
 * @property {boolean} token
 *
 * @typedef {object} Message
 * @property {string} id
 * @property {string} thread
 * @property {string} from
 * @property {string} author
 * @property {string} to
 * @property {string} state
 * @property {string} type
 * @property {string} origin
 * @property {string | null} subject
 * @property {string} preview
 * @property {number} bytes
 * @property {string} sent_at
 *
 * @typedef {object} Request
 * @property {string} id
 * @property {string} agent
 * @property {string} kind
 * @property {string} text
 * @property {string[]} options
 * @property {string[]} accepts
 * @property {string} asked_at
 *
 * @typedef {{task: string, state: string, text: string, to: string | null, role: string | null, after: string[], waiting_for: string | null, waiting: string | null}} Card
 */

/** How many of the latest messages are kept, besides the person's unread ones. */
export const HISTORY = 200;

const ORDER = new Intl.Collator("en", { numeric: true });

const blank = () => ({
  /** @type {Map<string, Agent>} */
  agents: new Map(),
  /** @type {Map<string, Message>} */
  messages: new Map(),
  /** @type {Map<string, Request>} */
  requests: new Map(),
  /** @type {{cards: Card[], more: number}} */
  board: { cards: [], more: 0 },
  unread: 0,
});

export const state = {
  ...blank(),
  host: "",
  link: "connecting",
  /** The mailbox of our token. */
  self: "me",
  /** @type {string[]} */
  scopes: [],
  /** @type {string | null} */
  chosen: null,
};

/** @param {string} scope */
export const may = (scope) => state.scopes.includes(scope);

/** It fires `change` at most once a frame, and `message` for each message that is news. */
export const news = new EventTarget();

let isDue = false;

export function changed() {
  if (isDue) return;
  isDue = true;
  const tell = () => {
    isDue = false;
    news.dispatchEvent(new Event("change"));
  };
  // A hidden tab gets no frames, and its title must still count those who wait.
  if (document.hidden) setTimeout(tell, 500);
  else requestAnimationFrame(tell);
}

/** A new stream tells everything again. The page keeps the old picture until it has. */
let incoming = /** @type {ReturnType<typeof blank> | null} */ (null);

/**
 * @param {{name: string, data: any}} event Its data is as docs/http.md has it for that name
 */
export function apply({ name, data }) {
  const into = incoming ?? state;
  if (name === "ready") {
    incoming = blank();
    Object.assign(state, { host: data.host, self: data.speaks_as, scopes: data.scopes });
  } else if (name === "link") {
    Object.assign(state, incoming, { link: data.state });
    incoming = null;
    if (data.state === "live") news.dispatchEvent(new Event("live"));
  } else if (name === "agent") {
    if (data.state) into.agents.set(data.address, data);
    else into.agents.delete(data.address);
  } else if (name === "request") {
    into.requests.set(data.id, data);
  } else if (name === "settled") {
    into.requests.delete(data.id);
  } else if (name === "message") {
    const isNew = !into.messages.has(data.id);
    into.messages.set(data.id, data);
    if (into.messages.size > 3 * HISTORY) forgetOld(into.messages);
    if (!incoming)
      news.dispatchEvent(new CustomEvent("message", { detail: { message: data, isNew } }));
  } else if (name === "board") {
    into.board = data;
  } else if (name === "unread") {
    into.unread = data.count;
  }
  changed();
}

/** @param {Map<string, Message>} messages */
function forgetOld(messages) {
  const old = byTime(messages.values()).slice(0, -HISTORY);
  const kept = new Set(old.filter(isUnread).slice(-HISTORY));
  for (const message of old) if (!kept.has(message)) messages.delete(message.id);
}

/** @param {Iterable<Message>} messages */
export function byTime(messages) {
  return [...messages].sort((a, b) => Date.parse(a.sent_at) - Date.parse(b.sent_at));
}

/** @param {Message} message */
export const isUnread = (message) => message.to === "me" && message.state === "stored";

/**
 * A subject says little alone, and that of a finished task's result says nothing.
 * @param {{subject: string | null, preview: string}} message
 */
export function gist({ subject, preview }) {
  return subject && subject !== "task done" && !preview.startsWith(subject)
    ? [subject, preview].filter(Boolean).join(": ")
    : preview;
}

/** @param {Agent} agent */
export const requestOf = (agent) =>
  [...state.requests.values()].find((it) => it.agent === agent.address);

/** @param {Request} request */
export const wordFor = ({ kind }) => (kind === "spawn" ? "approval" : kind);

/** @param {Agent} agent */
export const isNeedy = (agent) => agent.needs !== null || requestOf(agent) !== undefined;

/**
 * What to call its state, and in which colour.
 * @param {Agent} agent
 */
export function condition(agent) {
  if (agent.stale) return { word: "unreachable", tone: "stale" };
  if (isNeedy(agent)) {
    const request = requestOf(agent);
    return {
      word: request ? wordFor(request) : (agent.needs?.replace("answer", "asks") ?? agent.state),
      tone: "needy",
    };
  }
  if (agent.token) return { word: "token", tone: "stopped" };
  const word = agent.brake === "paused" ? "paused" : agent.state;
  return { word, tone: word };
}

/**
 * Each agent under whoever spawned it.
 * @param {(agent: Agent) => boolean} isUrgent A branch with such an agent comes first
 */
export function tree(isUrgent) {
  const parent = (/** @type {Agent} */ agent) => state.agents.get(agent.parent ?? "");
  const urgent = new Set();
  for (const agent of [...state.agents.values()].filter(isUrgent)) {
    for (
      let it = /** @type {Agent | undefined} */ (agent);
      it && !urgent.has(it);
      it = parent(it)
    ) {
      urgent.add(it);
    }
  }
  const place = (/** @type {Agent} */ agent) => {
    const [name, host = ""] = agent.address.split("@");
    return `${urgent.has(agent) ? 0 : 1} ${host} ${name}`;
  };
  const sorted = [...state.agents.values()].sort((a, b) => ORDER.compare(place(a), place(b)));
  const children = Map.groupBy(sorted, parent);
  /** @type {Map<Agent, {agent: Agent, depth: number}>} */
  const rows = new Map();
  const visit = (/** @type {Agent} */ agent, depth = 0) => {
    if (rows.has(agent)) return;
    rows.set(agent, { agent, depth });
    for (const child of children.get(agent) ?? []) visit(child, depth + 1);
  };
  // Everybody again after the roots, since another host may claim a circle of parents.
  for (const agent of [...(children.get(undefined) ?? []), ...sorted]) visit(agent);
  return [...rows.values()];
}

/** The agent that the person has chosen, or else the first that needs them. */
export function selected() {
  const chosen = state.agents.get(state.chosen ?? "");
  const all = chosen ? [] : tree(isNeedy).map((row) => row.agent);
  return (
    chosen ??
    all.find((it) => it.needs && it.provider && requestOf(it)?.kind !== "spawn") ??
    all.find((it) => it.provider) ??
    all.at(0)
  );
}

/** @param {string} address */
export function choose(address) {
  state.chosen = address;
  news.dispatchEvent(new Event("choice"));
  changed();
}
