// The form that starts an agent.

import { get, post } from "./api.js";
import { byId, explain, find, html, say } from "./dom.js";
import { showOutcome } from "./outcome.js";
import { changed, choose } from "./store.js";

const dialog = find("#spawn", HTMLDialogElement);
const address = find("#spawn-name", HTMLInputElement);
const project = find("#spawn-project", HTMLSelectElement);
const profile = find("#spawn-profile", HTMLInputElement);
const provider = find("#spawn-provider", HTMLSelectElement);
const worktree = find("#spawn-worktree", HTMLInputElement);
const button = find("#spawn-start", HTMLButtonElement);

/**
 * @param {HTMLSelectElement} select
 * @param {string} without What it means to choose none
 * @param {string[]} names
 */
function offer(select, without, names) {
  const chosen = select.value;
  const options = names.map((name) => html("option", {}, name));
  select.replaceChildren(html("option", { value: "" }, without), ...options);
  select.value = names.includes(chosen) ? chosen : "";
}

async function loadChoices() {
  try {
    const choices = await get(project.value ? `choices?project=${project.value}` : "choices");
    offer(project, "None", choices.projects);
    offer(provider, "The profile's, or the usual one", choices.providers);
    const profiles = choices.profiles.map((/** @type {string} */ value) =>
      html("option", { value }),
    );
    byId("profiles").replaceChildren(...profiles);
    say("spawn-directory", `It works in ${choices.directory}`);
  } catch (error) {
    say("spawn-problem", explain(error));
  }
}

async function start() {
  button.disabled = true;
  say("spawn-problem", "");
  try {
    const started = await post("agents", {
      address: address.value.trim(),
      project: project.value || null,
      profile: profile.value.trim() || null,
      provider: provider.value || null,
      worktree: worktree.checked,
    });
    address.value = "";
    dialog.close();
    choose(started.address);
    const waits = started.awaits_approval ? ["It starts once it is approved on its host."] : [];
    const remarks = [...waits, ...started.warnings].map((text) => html("p", {}, text));
    if (remarks.length > 0) showOutcome(started.address, ...remarks);
  } catch (error) {
    say("spawn-problem", explain(error));
  }
  button.disabled = false;
}

byId("spawn-open").addEventListener("click", () => {
  say("spawn-problem", "");
  dialog.showModal();
  changed();
  loadChoices();
});
byId("spawn-close").addEventListener("click", () => dialog.close());
project.addEventListener("change", loadChoices);
byId("spawn-form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!button.disabled) start();
});
