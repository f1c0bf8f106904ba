// The dialog that asks before an action, and shows what has come of it.

import { byId, explain, find, html, say } from "./dom.js";
import { changed } from "./store.js";

const dialog = find("#outcome", HTMLDialogElement);
byId("outcome-close").addEventListener("click", closeOutcome);

/**
 * @param {string} title
 * @param {HTMLElement[]} body
 */
export function showOutcome(title, ...body) {
  say("outcome-title", title);
  byId("outcome-body").replaceChildren(...body);
  if (!dialog.open) dialog.showModal();
  changed();
}

export function closeOutcome() {
  dialog.close();
}

/** @param {unknown} error */
export const problem = (error) => html("p", { class: "problem", role: "alert" }, explain(error));
