// A bridge to a chat that is a Unix socket: each line that a client writes is a message from "local".
//
//   amp gateway add bridge --name socket --allow local -- node socket-chat.mjs chat.sock
//   nc -U chat.sock
import { randomUUID } from "node:crypto";
import { rmSync } from "node:fs";
import { createServer } from "node:net";
import { createInterface } from "node:readline";

/** @type {Set<import("node:net").Socket>} */
const clients = new Set();

/** @param {object} line */
const tell = (line) => console.log(JSON.stringify(line));

const path = process.argv[2] ?? "chat.sock";
rmSync(path, { force: true });
createServer((client) => {
  clients.add(client);
  client.on("close", () => clients.delete(client));
  createInterface({ input: client })
    .on("line", (text) => tell({ type: "message", id: randomUUID(), sender: "local", text }))
    .on("error", () => client.destroy());
}).listen(path, () => tell({ type: "ready" }));

for await (const line of createInterface({ input: process.stdin })) {
  const { type, id, text } = JSON.parse(line);
  if (type !== "post") continue;
  for (const client of clients) client.write(`${text}\n`);
  // amp keeps a post that has failed, and offers it again.
  tell(clients.size > 0 ? { type: "posted", id } : { type: "failed", id, retry_after: 2 });
}
process.exit();
