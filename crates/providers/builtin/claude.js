// amp's plugin for Claude Code. It submits mail without the keyboard, and has no Node APIs.

/** The command that waits for mail. A launch puts in its own. */
const INLET = ["amp", "inlet"];

/**
 * @typedef {object} Host
 * @property {{ spawn: (command: { argv: string[] }) => AsyncIterable<{ stream: string, text: string }> }} process
 * @property {{ submit: (prompt: { text: string, asUser: boolean }) => Promise<{ drop?: string }> }} prompt
 *
 * @typedef {($: Host, event: unknown, next: (event: unknown) => Promise<unknown>) => unknown} Handler
 */

/**
 * What the command prints.
 * @param {Host} $
 * @param {string[]} argv
 */
async function run($, argv) {
  let output = "";
  for await (const { stream, text } of $.process.spawn({ argv })) {
    if (stream === "stdout") output += text;
  }
  return output;
}

/**
 * If this ends, nobody takes amp's offers, and it types.
 * @param {Host} $
 */
async function serve($) {
  for (let line = await run($, INLET); line; line = await run($, INLET)) {
    const { claim, text } = JSON.parse(line);
    const { drop } = await $.prompt.submit({ text, asUser: true });
    if (drop !== undefined) await run($, [...INLET, "--refused", claim]);
  }
}

/** @param {(event: string, handler: Handler) => void} on */
export function register(on) {
  on("session.start", async ($, event, next) => {
    const result = await next(event);
    serve($).catch(() => {});
    return result;
  });
}
