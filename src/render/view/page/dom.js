// Makes elements. Strings only ever become text nodes, so no name in a trace can be markup.

/** @typedef {Node | string | null | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  fill(element, children);
  return element;
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, children) {
  element.replaceChildren(...children.filter((child) => child !== null && child !== false));
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function find(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof kind)) throw new Error(`its part "${id}" is missing`);
  return element;
}

/** @param {string} id */
export const byId = (id) => find(id, HTMLElement);

/**
 * A menu that calls `chosen` with an index: at once, and whenever it changes.
 * @param {string} label @param {string[]} options @param {(index: number) => void} chosen
 */
export function menu(label, options, chosen) {
  const select = make("select", { "aria-label": label }, ...options.map((option) => new Option(option)));
  select.addEventListener("change", () => chosen(select.selectedIndex));
  chosen(0);
  return select;
}

/**
 * Clears a canvas and gives it a size in CSS pixels, with as many real ones as the screen has.
 * @param {HTMLCanvasElement} canvas @param {number} width @param {number} height
 */
export function blank(canvas, width, height) {
  const pen = canvas.getContext("2d");
  if (!pen) throw new Error("this browser cannot draw on a canvas");
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  pen.imageSmoothingEnabled = false;
  return pen;
}

/**
 * Shows paragraphs beside the pointer. With none, hides them.
 * @param {MouseEvent} event @param {HTMLElement[]} parts
 */
export function showTip({ clientX, clientY }, parts) {
  const tip = byId("tip");
  fill(tip, parts);
  tip.hidden = parts.length === 0;
  /** @param {number} at @param {number} size @param {number} room */
  const beside = (at, size, room) => `${Math.max(0, at + 16 + size > room ? at - 16 - size : at + 16)}px`;
  tip.style.left = beside(clientX, tip.offsetWidth, document.documentElement.clientWidth);
  tip.style.top = beside(clientY, tip.offsetHeight, innerHeight);
}

/** @param {HTMLElement} element @param {(event: MouseEvent) => HTMLElement[]} describe */
export function explainOnHover(element, describe) {
  element.addEventListener("pointermove", (event) => showTip(event, describe(event)));
  element.addEventListener("pointerleave", (event) => showTip(event, []));
}

/** One paragraph of a tip. @param {Child[]} heading @param {Child[]} lines */
export function tipPart(heading, ...lines) {
  const body = lines.map((line) => (typeof line === "string" ? line !== "" && make("p", {}, line) : line));
  return make("div", { class: "part" }, make("strong", {}, ...heading), ...body);
}
