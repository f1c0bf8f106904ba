// Building the page. Text only ever becomes a text node, so none of it is markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | ((event: Event) => unknown)>} Attributes */

/**
 * Shows control characters, and drops those that reorder text.
 * @param {string} text
 */
export function visible(text) {
  return text
    .replaceAll("\r\n", "\n")
    .replace(/[\u202a-\u202e\u2066-\u2069]/g, "")
    .replace(/[^\P{Cc}\n\t]/gu, (control) => {
      const code = control.charCodeAt(0);
      return String.fromCharCode(code < 0x20 ? 0x2400 + code : 0xfffd);
    });
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function listens for the event of that name
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, visible(String(value)));
  }
  for (const child of children) {
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} E
 * @param {string} selector
 * @param {new () => E} kind
 */
export function find(selector, kind) {
  const element = document.querySelector(selector);
  if (!(element instanceof kind)) throw new Error(`the page has no ${selector}`);
  return element;
}

/** @param {string} id */
export const byId = (id) => find(`#${id}`, HTMLElement);

/** @type {WeakMap<Element, Map<string, {look: string, element: Element}>>} */
const built = new WeakMap();

/**
 * Makes `container` show `items`. Only what has changed is built anew, so that focus, a selection
 * and a half-typed answer outlast other news.
 * @template {{key: string}} Item
 * @param {Element} container
 * @param {Item[]} items Each with all that its element shows
 * @param {(item: Item) => Element} build
 */
export function show(container, items, build) {
  const earlier = built.get(container) ?? new Map();
  const focused = [...earlier].find(([, it]) => it.element === document.activeElement)?.[0];
  const now = new Map(
    items.map((item) => {
      const [look, known] = [JSON.stringify(item), earlier.get(item.key)];
      return [item.key, known?.look === look ? known : { look, element: build(item) }];
    }),
  );
  const elements = new Set([...now.values()].map((it) => it.element));
  for (const child of [...container.children]) if (!elements.has(child)) child.remove();
  for (const [index, element] of [...elements].entries()) {
    const there = container.children[index] ?? null;
    if (there !== element) container.insertBefore(element, there);
  }
  built.set(container, now);
  if (focused) now.get(focused)?.element.focus({ preventScroll: true });
}

/**
 * @param {Element} container
 * @param {string} text
 */
export function showEmpty(container, text) {
  show(container, [{ key: text }], () => html("p", { class: "empty" }, text));
}

/**
 * Leaves the same text alone, or a screen reader would say it again.
 * @param {string} id
 * @param {string} text
 */
export function say(id, text) {
  if (byId(id).textContent !== visible(text)) byId(id).textContent = visible(text);
}

/**
 * @param {string} tone
 * @param {string} text
 */
export const pill = (tone, text = tone) => html("span", { class: "pill", "data-tone": tone }, text);

/**
 * An address, with its host set back.
 * @param {string} address
 */
export function name(address) {
  const [agent, host] = address.split("@");
  return html(
    "span",
    { class: "name" },
    agent,
    host && html("span", { class: "faint" }, `@${host}`),
  );
}

/** @param {number} millis */
export function duration(millis) {
  if (millis < 1000) return `${Math.round(millis)}ms`;
  if (millis < 60e3) return `${(millis / 1000).toFixed(millis < 10e3 ? 1 : 0)}s`;
  if (millis < 7200e3) return `${Math.floor(millis / 60e3)}m`;
  return millis < 172800e3 ? `${Math.floor(millis / 3600e3)}h` : `${Math.floor(millis / 86400e3)}d`;
}

/** @param {string} time */
export function ago(time) {
  const millis = Date.now() - Date.parse(time);
  return millis < 60e3 ? "now" : duration(millis);
}

/** @param {number} millis */
export const pause = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

/** @param {unknown} error */
export const explain = (error) => (error instanceof Error ? error.message : String(error));
