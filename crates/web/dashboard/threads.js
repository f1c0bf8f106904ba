// The mail as threads, the search, and one thread in full.

import { get, post } from "./api.js";
import { answer, writeIn } from "./compose.js";
import { ago, byId, explain, find, html, name, pause, pill, say, show, showEmpty } from "./dom.js";
import { byTime, changed, gist, isUnread, may, news, state } from "./store.js";
import { openTrace } from "./trace.js";

/** @typedef {import("./store.js").Message} Message */

/** The latest so many are shown at first: of the threads, and of one thread's messages. */
const SHOWN = 60;

/** The most messages that the server lists. */
const LISTED = 1024;

let threadsShown = SHOWN;

const search = find("#search", HTMLInputElement);

/** @type {{messages: Message[], remark: string} | null} */
let found = null;

/** @type {{id: string, messages: Map<string, Message>, bodies: Map<string, string>, whole: Set<string>, shown: number, wanted: string | null} | null} */
let open = null;

export const isThreadShown = () => byId("thread").checkVisibility();

/** Another token's reading is not the person's. */
const marksAsRead = () => state.self === "me" && may("send");

export function drawThreads() {
  say("unread", state.unread > 0 ? `${state.unread} unread` : "");
  say("mail-tab", state.unread > 0 ? `Messages (${state.unread})` : "Messages");
  byId("all-read").hidden = state.unread === 0 || Boolean(open) || !marksAsRead();
  byId("back").hidden = byId("thread").hidden = !open;
  byId("thread-list").hidden = Boolean(open);
  if (open) drawThread(open);
  else drawList();
}

/** @param {Message} message */
const standing = (message) => (isUnread(message) ? "unread" : message.state);

/** @param {{author: string, to: string, origin: string}} message */
function route({ author, to, origin }) {
  const outside = origin === "external" && html("span", { class: "faint" }, " (external)");
  const writer = origin === "system" && author === to ? "amp" : author;
  return html("span", { class: "clip grow" }, name(writer), outside, " → ", name(to));
}

/**
 * The search still finds the alerts that were withdrawn, and the records of answers.
 * @param {Message} message
 */
const isNews = ({ origin, type, state, from, to }) =>
  origin !== "system" || !(state === "withdrawn" || (type === "status" && from === to));

function drawList() {
  const messages = byTime(
    found?.messages.map((it) => state.messages.get(it.id) ?? it) ??
      [...state.messages.values()].filter(isNews),
  );
  if (messages.length === 0) {
    return showEmpty(byId("thread-list"), found?.remark ?? "None yet. Write the first one below.");
  }
  const threads = [...Map.groupBy(messages.reverse(), (message) => message.thread)];
  const shown = threads.filter(([, all], index) => index < threadsShown || all.some(isUnread));
  const items = shown.map(([key, all]) => {
    const latest = /** @type {Message} */ (all[0]);
    const tone = all.some(isUnread) ? "unread" : latest.state;
    return { key, latest, tone, count: all.length, age: ago(latest.sent_at) };
  });
  const widen = () => {
    threadsShown += SHOWN;
  };
  const rest = earlier(threads.length - shown.length);
  show(byId("thread-list"), [...items, ...rest], (item) =>
    "left" in item ? more(item.left, widen) : row(item),
  );
}

/** @param {number} left */
const earlier = (left) => (left > 0 ? [{ key: "earlier", left }] : []);

/**
 * @param {number} left How many are not shown
 * @param {() => void} widen
 */
function more(left, widen) {
  const click = () => {
    widen();
    changed();
  };
  return html("button", { type: "button", class: "more", click }, `Show earlier (${left})`);
}

/** @param {{key: string, latest: Message, tone: string, count: number, age: string}} thread */
function row({ key, latest, tone, count, age }) {
  return html(
    "button",
    { type: "button", class: "row", click: () => openThread(key, latest) },
    html(
      "span",
      { class: "bar" },
      route(latest),
      tone !== "delivered" && pill(tone),
      html("span", { class: "faint" }, age),
    ),
    html(
      "span",
      { class: "bar faint" },
      html("span", { class: "clip grow" }, gist(latest)),
      count > 1 && `${count} messages`,
    ),
  );
}

/**
 * @param {string} id
 * @param {Message} latest
 */
async function openThread(id, latest) {
  const thread = {
    id,
    messages: new Map([[latest.id, latest]]),
    bodies: new Map(),
    whole: new Set(),
    shown: SHOWN,
    wanted: null,
  };
  open = thread;
  writeIn(id);
  drawThreads();
  changed();
  byId("back").focus();
  await complete(thread);
  if (open !== thread || !found) return;
  // What the search has found is shown, however early in the thread it is.
  const letters = byTime(thread.messages.values());
  open.shown = Math.max(SHOWN, letters.length - letters.findIndex((it) => it.id === latest.id));
  open.wanted = latest.id;
}

/** @param {NonNullable<typeof open>} thread */
async function complete({ id, messages }) {
  /** @type {Message[]} */
  const all = await get(`messages?thread=${id}&limit=${LISTED}`).catch(() => []);
  for (const message of all) messages.set(message.id, state.messages.get(message.id) ?? message);
  changed();
}

/** @param {NonNullable<typeof open>} thread */
function drawThread(thread) {
  const { messages, bodies, whole } = thread;
  const [list, letters] = [byId("thread"), byTime(messages.values())];
  const shown = letters.slice(-thread.shown);
  const other = letters.findLast((it) => it.from === state.self)?.to ?? "";
  answer(letters.findLast((it) => it.to === "me" || it.to === state.self) ?? null, other);
  const isAtEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 40;
  for (const message of shown.filter((it) => !bodies.has(it.id))) load(message, thread);
  // The person's own mail counts as read once it is shown whole.
  const isInSight = marksAsRead() && !document.hidden && isThreadShown();
  for (const { id } of shown.filter((it) => isUnread(it) && isInSight && whole.delete(it.id))) {
    post(`messages/${id}/ack`, {}).catch(() => {});
  }
  const items = shown.map((message) => ({
    key: message.id,
    message,
    body: bodies.get(message.id),
  }));
  const widen = () => {
    thread.shown += SHOWN;
  };
  show(list, [...earlier(letters.length - shown.length), ...items], (item) =>
    "left" in item ? more(item.left, widen) : letter(item),
  );
  const wanted = list.querySelector(`[data-id="${thread.wanted}"]`);
  thread.wanted = null;
  if (wanted) wanted.scrollIntoView({ block: "nearest" });
  else if (isAtEnd) list.scrollTop = list.scrollHeight;
}

/** @param {{key: string, message: Message, body: string | undefined}} item */
function letter({ key, message, body }) {
  return html(
    "article",
    { class: message.from === "me" ? "letter mine" : "letter", "data-id": key },
    html("div", { class: "bar" }, route(message), pill(standing(message))),
    message.subject !== "task done" &&
      message.subject &&
      html("strong", { class: "clip" }, message.subject),
    html("p", { dir: "auto" }, body),
    html(
      "div",
      { class: "bar faint" },
      html(
        "span",
        { class: "grow" },
        `${new Date(message.sent_at).toLocaleString()} · ${message.type}`,
      ),
      html("button", { type: "button", class: "trace", click: () => openTrace(key) }, "Trace"),
    ),
  );
}

/**
 * @param {Message} message
 * @param {NonNullable<typeof open>} thread
 */
async function load(message, { bodies, whole }) {
  bodies.set(message.id, message.preview);
  try {
    const { body, context, attachments, verified } = await get(`messages/${message.id}`);
    const where = `\`amp read ${message.id.slice(0, 10)}\` has it`;
    const parts = [
      !verified && "[Its signature does not verify.]",
      body,
      context && `[Context: ${JSON.stringify(context, null, 2)}]`,
      ...attachments.map((/** @type {string} */ file) => `[Attached: ${file}; ${where}]`),
    ];
    bodies.set(message.id, parts.filter(Boolean).join("\n"));
    whole.add(message.id);
    changed();
  } catch (error) {
    bodies.set(message.id, `${message.preview}\n[Only its start: ${explain(error)}]`);
    changed();
  }
}

export function closeThread() {
  if (!open) return;
  open = null;
  writeIn("");
  drawThreads();
  changed();
  if (document.activeElement !== search) byId("thread-list").querySelector("button")?.focus();
}

let searching = new AbortController();

/**
 * The agents and the writers of recent mail that have this name, on any host.
 * @param {string} text
 */
function addressesLike(text) {
  const inMail = [...state.messages.values()].flatMap((it) => [it.from, it.to]);
  const isIt = (/** @type {string} */ address) =>
    [address, address.split("@")[0]].includes(text.toLowerCase());
  return [...new Set([...state.agents.keys(), ...inMail])].filter(isIt);
}

async function runSearch() {
  searching.abort();
  searching = new AbortController();
  const [{ signal }, text] = [searching, search.value.trim()];
  closeThread();
  found = text ? { messages: [], remark: "Searching…" } : null;
  changed();
  if (!text) return;
  try {
    // A search reads every mailbox, so it waits for a pause in the typing.
    await pause(250);
    const list = (/** @type {string} */ key, /** @type {string} */ value) =>
      get(`messages?${key}=${encodeURIComponent(value)}&limit=${LISTED}`, signal);
    const names = addressesLike(text).map((address) => list("agent", address));
    /** @type {Message[]} */
    const all = (await Promise.all([list("search", text), ...names])).flat();
    const messages = [...new Map(all.map((it) => [it.id, it])).values()];
    found = { messages, remark: "No message has that." };
  } catch (error) {
    if (!signal.aborted) found = { messages: [], remark: explain(error) };
  }
  changed();
}

async function markAllRead() {
  try {
    for (let page = await get("inbox"); page.length > 0; page = await get("inbox")) {
      for (const { id } of page) await post(`messages/${id}/ack`, {});
    }
  } catch (error) {
    say("sent", explain(error));
  }
}

byId("all-read").addEventListener("click", markAllRead);
search.addEventListener("input", runSearch);
byId("back").addEventListener("click", closeThread);
news.addEventListener("choice", closeThread);
news.addEventListener("live", () => open && complete(open));
news.addEventListener("message", (event) => {
  const message = event instanceof CustomEvent && event.detail.message;
  if (open && message.thread === open.id) open.messages.set(message.id, message);
});
