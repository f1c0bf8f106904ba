// amp's plugin for OpenCode. It reports what the agent does to amp's hook command, and has the last
// word on what the agent's role denies.

import { spawn } from "node:child_process";

/** Marks shell commands, so that an OpenCode which the agent runs does not report as the agent. */
const NESTED = "AMP_MESH_IN_OPENCODE";

/**
 * @typedef {object} Options
 * @property {[string, ...string[]]} hook amp's hook command.
 * @property {string[]} denied The permissions that the role denies.
 *
 * @typedef {{ permission?: string | Record<string, unknown> }} Permitted
 * @typedef {Permitted & { agent?: Record<string, Permitted> }} Config
 * @typedef {{ sessionID: string }} InSession
 * @typedef {{ type: string, text?: string, synthetic?: boolean }} Part
 * @typedef {{ type: string, properties: Partial<InSession> }} Event
 * @typedef {(query: { path: { id: string } }) => Promise<{ data?: { parentID?: string } }>} Lookup
 */

/**
 * Of two rules that match, the later wins, so ours go to the end.
 * @param {Permitted} holder
 * @param {string[]} denied
 */
function deny(holder, denied) {
  const theirs =
    typeof holder.permission === "string" ? { "*": holder.permission } : holder.permission;
  const kept = Object.entries(theirs ?? {}).filter(([name]) => !denied.includes(name));
  holder.permission = Object.fromEntries([...kept, ...denied.map((name) => [name, "deny"])]);
}

/**
 * Never fails: a missing amp must not harm the agent.
 * @param {Options["hook"]} command
 * @param {object} payload
 * @returns {Promise<unknown>}
 */
function run([program, ...args], payload) {
  return new Promise((resolve) => {
    const child = spawn(program, args, { stdio: ["pipe", "ignore", "ignore"] });
    child.on("error", resolve).on("close", resolve);
    child.stdin.on("error", resolve).end(JSON.stringify(payload));
  });
}

/**
 * @param {{ client: { session: { get: Lookup } } }} context
 * @param {Options} options
 */
export async function AmpMesh({ client }, { hook, denied }) {
  /** @type {Map<string, string>} The model's latest words, for each session with a turn open. */
  const answers = new Map();
  /** @type {Promise<unknown>} Events are not waited for, and their reports must keep their order. */
  let reports = Promise.resolve();

  /**
   * @param {string} event
   * @param {string} session
   * @param {object} [details]
   */
  function report(event, session, details) {
    const send = async () => {
      const isSubagent = (await client.session.get({ path: { id: session } })).data?.parentID;
      // A subagent's dialog blocks the pane, but its turns are not the agent's.
      if (!isSubagent) await run(hook, { event, session, ...details });
      else if (event.endsWith(".asked")) await run(hook, { event });
    };
    if (!process.env[NESTED]) reports = reports.then(send).catch(() => {});
    return reports;
  }

  return {
    /** @param {Config} config */
    async config(config) {
      if (denied.length === 0) return;
      for (const holder of [config, ...Object.values(config.agent ?? {})]) deny(holder, denied);
    },

    /** @type {(input: unknown, output: { env: Record<string, string> }) => Promise<void>} */
    "shell.env": async (_, { env }) => {
      env[NESTED] = "1";
    },

    /** @type {(input: InSession, output: { parts: Part[] }) => Promise<void>} */
    "chat.message": async ({ sessionID }, { parts }) => {
      answers.set(sessionID, "");
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic);
      await report("chat.message", sessionID, {
        prompt: typed.map((part) => part.text).join("\n"),
      });
    },

    /** @type {(input: InSession, output: { text: string }) => Promise<void>} */
    "experimental.text.complete": async ({ sessionID }, { text }) => {
      if (answers.has(sessionID) && text.trim()) answers.set(sessionID, text);
    },

    /** @param {{ event: Event }} input */
    async event({ event: { type, properties } }) {
      const session = properties.sessionID;
      if (!session) return;
      const answer = answers.get(session);
      // An interrupted turn goes idle twice.
      if (type === "session.idle" && answers.delete(session))
        await report(type, session, { answer });
      if (type === "permission.asked" || type === "question.asked") await report(type, session);
    },
  };
}
