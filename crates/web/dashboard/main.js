// Signs in, follows the event stream, and wires the keys.

import { drawAgents } from "./agents.js";
import { events, Refusal, setToken, token } from "./api.js";
import { followLayers, setLayers } from "./back.js";
import { drawBoard } from "./board.js";
import { drawCompose } from "./compose.js";
import { drawControls } from "./controls.js";
import { byId, find, pause, pill, say, show } from "./dom.js";
import { drawGraph } from "./graph.js";
import { drawPane } from "./pane.js";
import "./spawn.js";
import { apply, changed, HISTORY, may, news, state } from "./store.js";
import { closeThread, drawThreads, isThreadShown } from "./threads.js";

const RETRY = 1000;

let isFollowing = false;

/** Until the token is refused. */
async function follow() {
  if (isFollowing) return;
  isFollowing = true;
  byId("sign-in").hidden = true;
  while (token()) {
    try {
      for await (const event of events(`events?history=${HISTORY}`)) apply(event);
    } catch (error) {
      if (error instanceof Refusal && [401, 403].includes(error.status)) {
        say("sign-in-problem", error.message);
        setToken(null);
        break;
      }
    }
    state.link = "reconnecting";
    changed();
    await pause(RETRY);
  }
  isFollowing = false;
  state.agents.clear();
  draw();
  byId("sign-in").hidden = false;
  byId("token").focus();
}

function draw() {
  const isShown = isFollowing && state.link !== "connecting";
  find("main", HTMLElement).hidden = find("nav", HTMLElement).hidden = !isShown;
  document.body.dataset.link = state.link;
  say("host", state.host);
  show(byId("link"), isFollowing ? [{ key: state.link }] : [], ({ key }) => pill(key));
  const parts = [drawAgents, drawGraph, drawControls, drawPane, drawBoard, drawThreads];
  for (const part of [...parts, drawCompose]) part();
  byId("spawn-open").hidden = !may("agents");
  byId("sign-out").hidden = !(isShown && localStorage.getItem("token"));
  followLayers();
}

/** The link has the token, and the address bar and the history must not keep it. */
function start() {
  const given = new URLSearchParams(location.hash.slice(1) || location.search).get("token");
  if (given) {
    setToken(given);
    history.replaceState(history.state, "", location.pathname);
  }
  follow();
}

/** @param {string} tab */
function goTo(tab) {
  document.body.dataset.tab = tab;
  for (const button of find("nav", HTMLElement).querySelectorAll("button")) {
    button.setAttribute("aria-pressed", String(button.value === tab));
  }
  changed();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const { target, key } = event;
  if (!(target instanceof HTMLElement) || event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.closest("dialog")) return;
  if (key === "Escape") return target.matches("input, textarea") ? target.blur() : closeThread();
  if (target.matches("input, textarea, select")) return;
  const field = { "/": "search", c: find("#to", HTMLInputElement).value ? "body" : "to" }[key];
  const [next, previous] = [target.nextElementSibling, target.previousElementSibling];
  const row =
    target.matches(".row") && { ArrowDown: next, j: next, ArrowUp: previous, k: previous }[key];
  const wanted = field ? byId(field) : row;
  if (!(wanted instanceof HTMLElement)) return;
  if (field) goTo("mail");
  wanted.focus();
  event.preventDefault();
}

/** @param {string | null} theme Without one, the system decides */
function setTheme(theme) {
  if (!theme) return;
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("theme", theme);
}

byId("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((localStorage.getItem("theme") ?? system) === "dark" ? "light" : "dark");
});
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const field = find("#token", HTMLInputElement);
  setToken(field.value.split("token=").at(-1) ?? "");
  [field.value, state.link] = ["", "connecting"];
  follow();
});
byId("sign-out").addEventListener("click", () => {
  setToken(null);
  location.reload();
});
const dialogs = [...document.querySelectorAll("dialog")];
for (const dialog of dialogs) dialog.addEventListener("close", changed);
setLayers([
  {
    isOpen: () =>
      document.body.dataset.tab !== "agents" && find("nav", HTMLElement).checkVisibility(),
    close: () => goTo("agents"),
  },
  { isOpen: isThreadShown, close: closeThread },
  ...dialogs.map((dialog) => ({ isOpen: () => dialog.open, close: () => dialog.close() })),
]);
find("nav", HTMLElement).addEventListener("click", ({ target }) => {
  if (target instanceof HTMLButtonElement) goTo(target.value);
});
news.addEventListener("change", draw);
news.addEventListener("choice", () => byId("pane").scrollIntoView({ block: "nearest" }));
// At once, since a tab that has been hidden gets no frame in which to let go of its pane.
document.addEventListener("visibilitychange", draw);
document.addEventListener("keydown", onKey);
addEventListener("hashchange", start);
new ResizeObserver(changed).observe(byId("canvas"));
setInterval(changed, 20e3);
setTheme(localStorage.getItem("theme"));
start();
