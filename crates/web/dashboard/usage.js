// What the agents have spent: a chart of the days, and a table.

import { get } from "./api.js";
import { byId, html, svg } from "./dom.js";
import { problem, showOutcome } from "./outcome.js";

/**
 * @typedef {Record<"input_tokens" | "output_tokens" | "cache_read_tokens" | "cache_write_tokens" | "known_cost_usd", number> & {cost_usd: number | null}} Spent
 * @typedef {Spent & Record<string, any>} Row It also has the key that it is divided by
 */

const DAYS = 14;
const DAY = 86400e3;
const DIVISIONS = ["agent", "task", "run", "project", "model"];
const CHART = { width: 420, height: 120, labels: 16 };
const COUNT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {Spent} it */
const tokens = (it) =>
  it.input_tokens + it.output_tokens + it.cache_read_tokens + it.cache_write_tokens;

/** @param {Spent} spent */
function cost({ cost_usd, known_cost_usd }) {
  const known =
    known_cost_usd > 0 && known_cost_usd < 0.005 ? "<$0.01" : `$${known_cost_usd.toFixed(2)}`;
  if (cost_usd !== null) return known;
  return known_cost_usd > 0 ? `${known} + unknown` : "unknown";
}

/** @param {Spent} spent */
export const describeSpent = (spent) =>
  `${COUNT.format(tokens(spent))} tokens, cost ${cost(spent)}`;

/**
 * In dollars if every day's are known, and else in tokens.
 * @param {Row[]} rows
 */
function chart(rows) {
  const isPriced = rows.every((row) => row.cost_usd !== null);
  const size = (/** @type {Spent} */ row) => (isPriced ? row.known_cost_usd : tokens(row));
  // The days are those of amp's host, which may be ahead of the browser's.
  const today = Date.parse(new Date().toLocaleDateString("sv"));
  const last = Math.max(today, ...rows.map((row) => Date.parse(row.day)));
  const [most, step] = [Math.max(...rows.map(size)) || 1, CHART.width / DAYS];
  const [top, floor] = [CHART.labels, CHART.height - CHART.labels];
  const bars = Array.from({ length: DAYS }, (_, index) => {
    const day = new Date(last - (DAYS - 1 - index) * DAY).toISOString().slice(0, 10);
    const row = rows.find((it) => it.day === day);
    const [x, height] = [
      (index + 0.5) * step,
      row ? Math.max(1, ((floor - top) * size(row)) / most) : 0,
    ];
    return svg(
      "g",
      {},
      svg("title", {}, `${day}: ${row ? describeSpent(row) : "nothing"}`),
      svg("rect", { x: x - step * 0.35, y: floor - height, width: step * 0.7, height, rx: 2 }),
      row &&
        svg("text", { x, y: floor - height - 4 }, (isPriced ? "$" : "") + COUNT.format(size(row))),
      svg("text", { x, y: CHART.height - 3 }, day.slice(8)),
    );
  });
  const label = `${isPriced ? "Dollars" : "Tokens"} on each of the last ${DAYS} days`;
  const viewBox = `0 0 ${CHART.width} ${CHART.height}`;
  const picture = svg(
    "svg",
    { class: "chart", role: "img", "aria-label": label, viewBox },
    ...bars,
  );
  return html("div", {}, html("p", { class: "faint" }, label), picture);
}

/**
 * @param {string} by
 * @param {Row[]} rows
 * @param {Spent} total
 */
function table(by, rows, total) {
  /** @type {(tag: "th" | "td", cells: string[]) => HTMLElement} */
  const line = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));
  const cells = (/** @type {Row} */ row) => {
    const name = ["task", "run"].includes(by) ? row[by]?.slice(0, 10) : row[by];
    const quotas = (row.quotas ?? []).map(
      (/** @type {Row} */ it) => `quota ${Math.round(it.used_percent)}%`,
    );
    const context =
      typeof row.context_percent === "number" ? [`context ${row.context_percent}%`] : [];
    return [
      name ?? "(none)",
      COUNT.format(tokens(row)),
      cost(row),
      [...context, ...quotas].join(", "),
    ];
  };
  return html(
    "table",
    { class: "spent" },
    line("th", [by, "tokens", "cost", ""]),
    ...rows.map((row) => line("td", cells(row))),
    line("th", ["total", COUNT.format(tokens(total)), cost(total), ""]),
  );
}

async function openUsage(by = "agent") {
  const title = `Usage in the last ${DAYS} days`;
  try {
    const ask = (/** @type {string} */ by) => get(`usage?by=${by}&since=${(DAYS * DAY) / 1000}`);
    const [days, { rows, total, warnings }] = await Promise.all([ask("day"), ask(by)]);
    const choice = (/** @type {string} */ it) =>
      html(
        "button",
        {
          type: "button",
          value: it,
          class: it === by ? "primary" : "",
          click: () => openUsage(it),
        },
        it,
      );
    const figures = [
      chart(days.rows),
      html("div", { class: "bar divisions" }, ...DIVISIONS.map(choice)),
      table(by, rows, total),
    ];
    showOutcome(
      title,
      ...(rows.length > 0 ? figures : [html("p", {}, "Nothing has been spent.")]),
      ...warnings.map(problem),
    );
  } catch (error) {
    showOutcome(title, problem(error));
  }
}

byId("usage-open").addEventListener("click", () => openUsage());
