// Makes the browser's Back close what is on top, and leave the page only when nothing is open.

/** @typedef {{isOpen: () => boolean, close: () => void}} Layer */

/** @type {Layer[]} */
let layers = [];

/** The history is moving because we have asked it to. */
let isMoving = false;

const opened = () => layers.filter((layer) => layer.isOpen());

/** @returns {number} */
const depth = () => history.state?.depth ?? 0;

/** @param {Layer[]} all From the bottom up */
export function setLayers(all) {
  layers = all;
}

/** Gives the history one entry for each layer that is open. */
export function followLayers() {
  if (isMoving) return;
  const { length } = opened();
  while (depth() < length) history.pushState({ depth: depth() + 1 }, "");
  isMoving = depth() > length;
  if (isMoving) history.go(length - depth());
}

addEventListener("popstate", () => {
  if (!isMoving) for (const layer of opened().slice(depth()).reverse()) layer.close();
  isMoving = false;
  followLayers();
});
