// An official MCP client that a test steers with one JSON value a line, and that answers each.
// Its argument is {sdk, protocol} with {url, token} or {command}.

const { sdk, protocol, url, token, command } = JSON.parse(process.argv[2]);
const { Client, StreamableHTTPClientTransport, StdioClientTransport } =
  sdk === 1
    ? {
        ...require("@modelcontextprotocol/sdk/client/index.js"),
        ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
        ...require("@modelcontextprotocol/sdk/client/stdio.js"),
      }
    : {
        ...require("@modelcontextprotocol/client"),
        ...require("@modelcontextprotocol/client/stdio"),
      };

// The SDK does not wait for the POST that cancels a call, and a test has to.
const cancellations = [];
function watchedFetch(target, options) {
  const response = fetch(target, options);
  if (options.body?.includes("notifications/cancelled")) cancellations.push(response);
  return response;
}

function connection() {
  if (!url) {
    return new StdioClientTransport({ command: "amp", args: command, env: process.env });
  }
  const requestInit = { headers: { Authorization: `Bearer ${token}` } };
  return new StreamableHTTPClientTransport(new URL(url), { requestInit, fetch: watchedFetch });
}

async function main() {
  const options =
    protocol >= "2026-07-28"
      ? { versionNegotiation: { mode: { pin: protocol } } }
      : { supportedProtocolVersions: [protocol] };
  const client = new Client({ name: "test", version: "1" }, options);
  await client.connect(connection());
  let abort;
  let result;
  const steps = {
    async begin(call) {
      abort = new AbortController();
      const options = { signal: abort.signal };
      const answer =
        sdk === 1 ? client.callTool(call, undefined, options) : client.callTool(call, options);
      result = answer.then((it) => JSON.parse(it.content[0].text), String);
      await client.callTool({ name: "inbox", arguments: {} });
    },
    async cancel() {
      abort.abort();
      await client.callTool({ name: "inbox", arguments: {} });
      await Promise.all(cancellations);
    },
    result: () => result,
  };
  for await (const line of require("node:readline").createInterface({ input: process.stdin })) {
    const [step, argument] = JSON.parse(line);
    console.log(JSON.stringify((await steps[step](argument)) ?? null));
  }
}

main();
