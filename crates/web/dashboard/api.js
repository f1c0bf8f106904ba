// The HTTP API, and its token.

/** The server sends a comment every 15 s, so a stream that is silent this long is dead. */
const SILENCE = 40e3;

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {{message?: string, hint?: string}} problem
   */
  constructor(status, { message, hint }) {
    super([message ?? `the server answers ${status}`, hint].filter(Boolean).join("; "));
    this.status = status;
  }
}

/** A phone closes tabs by itself, and an installed app starts without the link. */
const remembers = matchMedia("(pointer: coarse), (display-mode: standalone)");

export const token = () => sessionStorage.getItem("token") ?? localStorage.getItem("token");

/** @param {string | null} secret Any other browser keeps it for this tab alone */
export function setToken(secret) {
  const storage = remembers.matches ? localStorage : sessionStorage;
  for (const it of [sessionStorage, localStorage]) it.removeItem("token");
  if (secret) storage.setItem("token", secret.replace(/[^!-~]/g, ""));
}

remembers.addEventListener("change", () => setToken(token()));

/**
 * @param {string} path
 * @param {RequestInit} init
 */
async function request(path, init) {
  const headers = { authorization: `Bearer ${token()}`, "content-type": "application/json" };
  const response = await fetch(`bus/${path}`, { ...init, headers }).catch((cause) => {
    throw new Error("amp does not answer; `amp web` starts it again", { cause });
  });
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({})));
  return response;
}

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 */
export const get = async (path, signal) => (await request(path, { signal })).json();

/**
 * @param {string} path
 * @param {object} body
 */
export async function post(path, body) {
  return (await request(path, { method: "POST", body: JSON.stringify(body) })).json();
}

/**
 * Server-sent events, until the stream ends. `EventSource` cannot send a token.
 * @param {string} path
 */
export async function* events(path) {
  const watchdog = new AbortController();
  const { body } = await request(path, { signal: watchdog.signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let text = ""; reader; ) {
    const timer = setTimeout(() => watchdog.abort(), SILENCE);
    const { value } = await reader.read().finally(() => clearTimeout(timer));
    if (value === undefined) return;
    const blocks = (text + value).split("\n\n");
    text = blocks.pop() ?? "";
    for (const lines of blocks.map((block) => block.split("\n"))) {
      const [name, data] = ["event: ", "data: "].map((field) =>
        lines.find((line) => line.startsWith(field))?.slice(field.length),
      );
      if (name && data) yield { name, data: JSON.parse(data) };
    }
  }
}
