// amp's plugin for OpenCode. It reports what the agent does to amp's hook command, submits mail and
// the person's answers without the keyboard, writes a transcript, and has the last word on what the agent's role allows and denies.

import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";

/** Marks shell commands, so that an OpenCode which the agent runs does not report as the agent. */
const NESTED = "AMP_MESH_IN_OPENCODE";

/** Far more than can be written at once. */
const MESSAGES_KEPT = 200;

/**
 * @typedef {[string, ...string[]]} Command
 *
 * @typedef {object} Options
 * @property {Command} hook amp's hook command.
 * @property {Command | null} inlet The command that waits for mail, if the plugin is to deliver it.
 * @property {string} transcript The file for what is said and spent.
 * @property {string[]} denied The permissions that the role denies.
 * @property {{ commands: string[], edits: boolean }} allow What the role may do without asking.
 *
 * @typedef {{ permission?: string | Record<string, unknown> }} Permitted
 * @typedef {Permitted & { agent?: Record<string, Permitted> }} Config
 * @typedef {{ sessionID: string }} InSession
 * @typedef {{ type: string, text?: string, synthetic?: boolean, messageID?: string, time?: { end?: number }, state?: { status: string } }} Part
 * @typedef {{ id: string, role?: string, parentID?: string, providerID?: string, modelID?: string, time?: { created: number }, summary?: unknown }} Info
 * @typedef {{ name: string, data?: { message?: string, statusCode?: number } }} Failure
 * @typedef {{ type: string, properties: Partial<InSession> & Asked & { error?: Failure, part?: Part, info?: Info, requestID?: string } }} Event
 * @typedef {{ id?: string, tool?: { callID: string } }} Asked
 * @typedef {{ agent?: string, model?: object, variant?: string }} Manner
 * @typedef {{ path: { id: string }, body?: object }} Query
 * @typedef {(query: Query) => Promise<{ data?: { parentID?: string }, error?: unknown, response?: { status: number } }>} Call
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
 * Adds rules for one permission. They win over the user's rules that ask, but not over a denial.
 * @param {Permitted} holder
 * @param {string} name
 * @param {[string, string][]} ours
 */
function permit(holder, name, ours) {
  const asMap = (/** @type {unknown} */ rules) =>
    Object.entries(typeof rules === "string" ? { "*": rules } : (rules ?? {}));
  const all = asMap(holder.permission);
  const [own, general] = [name, "*"].map((wanted) => all.findIndex(([key]) => key === wanted));
  // Of two rules the later wins, so those before a general one have no effect.
  const theirs = own > general ? asMap(all[own]?.[1]) : [];
  const defaults = [...asMap(all[general]?.[1]), ...theirs];
  if (defaults.some(([pattern, action]) => pattern === "*" && action === "deny")) return;
  const firstDenial = theirs.findIndex(([, action]) => action === "deny");
  const later = firstDenial < 0 ? [] : theirs.splice(firstDenial);
  // An object keeps the first place of a key that is given twice, so only the last is given.
  const rules = [...theirs, ...ours, ...later].filter(
    ([pattern], index, list) => !list.slice(index + 1).some(([it]) => it === pattern),
  );
  const others = all.filter(([key]) => key !== name);
  holder.permission = Object.fromEntries([...others, [name, Object.fromEntries(rules)]]);
}

/**
 * What the command prints. Never fails: a missing amp must not harm the agent.
 * @param {Command} command
 * @param {object} [payload]
 * @param {AbortSignal} [signal] Ends the command.
 * @returns {Promise<string>}
 */
function run([program, ...args], payload, signal) {
  return new Promise((resolve) => {
    let output = "";
    const child = spawn(program, args, { stdio: ["pipe", "pipe", "ignore"], signal });
    child.stdout.setEncoding("utf8").on("data", (text) => {
      output += text;
    });
    child.on("error", () => resolve("")).on("close", () => resolve(output));
    child.stdin.on("error", () => {}).end(JSON.stringify(payload));
  });
}

/**
 * @param {{ client: { session: { get: Call, prompt: Call }, _client: { post: (query: { url: string, body: object }) => Promise<unknown> } } }} context
 * @param {Options} options
 */
export async function AmpMesh({ client }, { hook, inlet, transcript, denied, allow }) {
  /** @type {Map<string, string>} The model's latest words, for each session with a turn open. */
  const answers = new Map();
  /** @type {Map<string, string>} What has cut the open turn of a session short. */
  const errors = new Map();
  /** @type {Map<string, { id: string, prompt: string, isSynthetic: boolean, manner: Manner }>} The latest prompt of each session, until it is stored. */
  const submitted = new Map();
  /** @type {Promise<string>} Events are not waited for, and their reports must keep their order. */
  let reports = Promise.resolve("");
  /** @type {{ id: string, manner: Manner } | undefined} Where the latest prompt went, and how. */
  let latest;
  /** @type {string | undefined} The latest mail, until it is in the conversation. */
  let unstored;
  /** @type {Map<string, object>} The arguments of each tool call that has not ended. */
  const calls = new Map();
  /** @type {Map<string, AbortController>} The dialogs whose hook waits for the person. */
  const dialogs = new Map();
  /** @type {Map<string, Info>} The latest messages, whose parts do not say who wrote them. */
  const messages = new Map();
  /** @type {Set<string>} The sessions of subagents. */
  const subagents = new Set();
  /** @type {Map<string, number>} When each session began. A fork gets copies of older messages. */
  const beginnings = new Map();

  /**
   * Adds a part to the transcript once it is whole. Of a subagent or a summary, only the tokens go there.
   * @param {Event} event
   */
  function record({ type, properties: { info, part, sessionID } }) {
    if (info?.parentID && type.startsWith("session.")) subagents.add(info.id);
    if (info?.time && type === "session.created") beginnings.set(info.id, info.time.created);
    if (info && type === "message.updated") messages.set(info.id, info);
    for (const id of [...messages.keys()].slice(0, -MESSAGES_KEPT)) messages.delete(id);
    if (!part || type !== "message.part.updated" || process.env[NESTED]) return;
    const { role, providerID, modelID, summary, time } = messages.get(part.messageID ?? "") ?? {};
    if (time && time.created < (beginnings.get(sessionID ?? "") ?? 0)) return;
    const is_subagent = subagents.has(sessionID ?? "") || summary === true;
    const isWhole =
      part.type === "text"
        ? !part.synthetic && (role === "user" || part.time?.end)
        : ["completed", "error"].includes(part.state?.status ?? "");
    if (part.type !== "step-finish" && (is_subagent || !isWhole)) return;
    const model = modelID && `${providerID}/${modelID}`;
    const row = { timestamp: new Date(), role, model, is_subagent, part };
    try {
      // OpenCode may exit before a write that it does not wait for.
      appendFileSync(transcript, `${JSON.stringify(row)}\n`, { mode: 0o600 });
    } catch {
      // A full disk must not harm the agent.
    }
  }

  /**
   * Gives what the hook command prints.
   * @param {string} event
   * @param {string} session
   * @param {object} [details]
   * @param {Manner} [manner] Of a prompt.
   */
  function report(event, session, details, manner) {
    const send = async () => {
      const isSubagent = (await client.session.get({ path: { id: session } })).data?.parentID;
      if (isSubagent) return "";
      // Before the first prompt there is no session to deliver to.
      if (manner && inlet && !latest) serve(inlet).catch(() => {});
      if (manner) latest = { id: session, manner };
      return run(hook, { event, session, ...details });
    };
    if (!process.env[NESTED]) reports = reports.then(send).catch(() => "");
    return reports;
  }

  /**
   * The dialog stays up meanwhile. An answer names its id, and so can meet no other.
   * @param {string} event
   * @param {Asked} asked
   */
  async function ask(event, asked) {
    const [id, ending] = [asked.id ?? "", new AbortController()];
    dialogs.set(id, ending);
    const input = calls.get(asked.tool?.callID ?? "");
    const printed = await run(hook, { ...asked, event, input }, ending.signal);
    dialogs.delete(id);
    if (!printed) return;
    const { allowed, reason, answers } = JSON.parse(printed);
    const [url, body] =
      event === "permission.asked"
        ? [
            `/permission/${id}/reply`,
            allowed ? { reply: "once" } : { reply: "reject", message: reason },
          ]
        : [`/question/${id}/${allowed ? "reply" : "reject"}`, { answers }];
    await client._client.post({ url, body });
  }

  /**
   * Without the manner, mail would leave a read-only mode for the default one.
   * @param {string} text
   * @param {object} [more]
   * @returns {Query}
   */
  function prompt(text, more) {
    const body = { ...latest?.manner, ...more, parts: [{ type: "text", text }] };
    return { path: { id: latest?.id ?? "" }, body };
  }

  /**
   * Only the call that waits for the whole turn tells that another plugin has thrown.
   * @param {Command} command
   * @param {string} claim
   * @param {string} text
   */
  async function submit(command, claim, text) {
    unstored = text;
    const answer = await client.session.prompt(prompt(text)).catch(() => undefined);
    if (!answer?.error || unstored !== text) return;
    const hasThrown = answer.response?.status === 500;
    if (hasThrown) await run(hook, { prompt: text, refused: "a plugin has failed" });
    else await run([...command, "--refused", claim]);
  }

  /**
   * If this ends, nobody takes amp's offers, and it types.
   * @param {Command} command
   */
  async function serve(command) {
    for (let line = await run(command); line; line = await run(command)) {
      const { claim, text } = JSON.parse(line);
      void submit(command, claim, text);
    }
  }

  return {
    /** @param {Config} config */
    async config(config) {
      // A pattern that ends in a blank and a star also matches the command alone.
      if (allow.commands.length > 0)
        permit(
          config,
          "bash",
          allow.commands.map((it) => [`${it} *`, "allow"]),
        );
      if (allow.edits)
        permit(config, "edit", [
          ["*", "allow"],
          ["../*", "ask"],
        ]);
      if (denied.length === 0) return;
      for (const holder of [config, ...Object.values(config.agent ?? {})]) deny(holder, denied);
    },

    /** @type {(input: unknown, output: { env: Record<string, string> }) => Promise<void>} */
    "shell.env": async (_, { env }) => {
      env[NESTED] = "1";
    },

    /** @type {(input: InSession & Manner, output: { message: { id: string }, parts: Part[] }) => Promise<void>} */
    "chat.message": async ({ sessionID, agent, model, variant }, { message, parts }) => {
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic);
      const prompt = typed.map((part) => part.text).join("\n");
      const isSynthetic = parts.every((part) => part.synthetic);
      const manner = { agent, model, variant };
      // A later plugin may still throw, so the prompt counts only once it is stored.
      submitted.set(sessionID, { id: message.id, prompt, isSynthetic, manner });
    },

    /** @type {(input: { callID: string }, output: { args: object }) => Promise<void>} */
    "tool.execute.before": async ({ callID }, { args }) => {
      calls.set(callID, args);
    },

    /** @param {InSession & { callID: string }} input */
    "tool.execute.after": async ({ sessionID, callID }) => {
      calls.delete(callID);
      if (sessionID !== latest?.id) return;
      const mail = await report("tool.execute.after", sessionID);
      // The turn that is running picks it up.
      if (mail) await client.session.prompt(prompt(mail, { noReply: true }));
    },

    /** @type {(input: InSession, output: { text: string }) => Promise<void>} */
    "experimental.text.complete": async ({ sessionID }, { text }) => {
      if (answers.has(sessionID) && text.trim()) answers.set(sessionID, text);
      // The model is back, as after a context that overflowed and was compacted.
      errors.delete(sessionID);
    },

    /** @param {{ event: Event }} input */
    async event({ event: { type, properties } }) {
      record({ type, properties });
      const session = properties.sessionID;
      if (!session) return;
      const taken = submitted.get(session);
      if (taken && taken.id === properties.part?.messageID) {
        submitted.delete(session);
        if (taken.prompt === unstored) unstored = undefined;
        answers.set(session, "");
        errors.delete(session);
        const details = { prompt: taken.prompt, is_synthetic: taken.isSynthetic };
        await report("chat.message", session, details, taken.manner);
      }
      const answer = answers.get(session);
      const { name, data } = properties.error ?? {};
      if (type === "session.error" && name && name !== "MessageAbortedError")
        errors.set(session, [data?.statusCode, data?.message ?? name].join(" "));
      // An interrupted turn goes idle twice.
      if (type === "session.idle" && answers.delete(session)) {
        // A turn that is still open is a subagent's, in the background.
        const background = [...answers.keys()];
        await report(type, session, { answer, error: errors.get(session), background });
      }
      // A call that was denied has no end of its own.
      if (type === "session.idle" && answers.size === 0) calls.clear();
      dialogs.get(properties.requestID ?? "")?.abort();
      const isDialog = type === "permission.asked" || type === "question.asked";
      if (isDialog && !process.env[NESTED]) ask(type, properties).catch(() => {});
    },
  };
}
