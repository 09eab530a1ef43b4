// Mouse, touch and keyboard.

import { byId, explainOnHover, showTip } from "./dom.js";
import { describe, pick } from "./hover.js";
import { GUTTER } from "./scene.js";
import { clamp } from "./units.js";

/** @import { Painter } from "./paint.js" */
/** @import { Scene } from "./scene.js" */
/** @typedef {{ move: (event: PointerEvent) => void, end?: () => void }} Drag */

const ZOOM_STEP = 1.6;
/** A drag of fewer pixels is a click. */
const DRAG_START = 4;

/**
 * @param {HTMLElement} element
 * @param {(press: PointerEvent) => Drag} begin @param {(press: PointerEvent) => void} [click]
 */
export function onDrag(element, begin, click) {
  element.addEventListener("pointerdown", (press) => {
    if (press.button !== 0) return;
    const [drag, listening] = [begin(press), new AbortController()];
    const options = { signal: listening.signal };
    let hasMoved = false;
    /** @param {PointerEvent} event */
    const move = (event) => {
      hasMoved ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) >= DRAG_START;
      if (hasMoved) drag.move(event);
    };
    /** @param {PointerEvent} event */
    const release = (event) => {
      listening.abort();
      if (hasMoved) drag.end?.();
      else if (event.type === "pointerup") click?.(event);
    };
    element.setPointerCapture(press.pointerId);
    element.addEventListener("pointermove", move, options);
    element.addEventListener("pointerup", release, options);
    element.addEventListener("pointercancel", release, options);
  });
}

/** Drags out a range of time. @param {Scene} scene @param {PointerEvent} press @returns {Drag} */
export function brushing(scene, press) {
  const anchor = scene.time(press.offsetX);
  return {
    move({ offsetX }) {
      const other = clamp(scene.time(offsetX), scene.from, scene.to);
      scene.brush = [Math.max(scene.from, Math.min(anchor, other)), Math.max(anchor, other)];
      scene.changed();
    },
    end() {
      if (scene.brush) scene.show(...scene.brush);
      scene.brush = null;
    },
  };
}

/** @param {Scene} scene @param {Painter} painter */
export function listenToPointer(scene, painter) {
  const [rows, axis, overview] = ["rows", "axis", "overview"].map(byId);

  /** @param {PointerEvent} press @returns {Drag} */
  function panning({ clientX, clientY }) {
    let last = [clientX, clientY];
    return {
      move(event) {
        scene.pan(last[0] - event.clientX, last[1] - event.clientY);
        last = [event.clientX, event.clientY];
      },
    };
  }

  /** @param {PointerEvent} event */
  function choose({ offsetX, offsetY }) {
    const row = scene.rowAt(offsetY);
    if (offsetX >= GUTTER) scene.selected = pick(scene, offsetX, offsetY);
    else if (row) scene.toggle(row.process);
    scene.changed();
  }

  /** @param {PointerEvent} event */
  const inOverview = ({ offsetX }) => clamp((offsetX - GUTTER) / scene.width, 0, 1) * scene.trace.timeline.length;

  onDrag(rows, (press) => (press.shiftKey ? brushing(scene, press) : panning(press)), choose);
  onDrag(axis, (press) => brushing(scene, press));
  onDrag(
    overview,
    (press) => {
      const anchor = inOverview(press);
      return { move: (event) => scene.show(Math.min(anchor, inOverview(event)), Math.max(anchor, inOverview(event))) };
    },
    (event) => scene.pan((inOverview(event) - (scene.from + scene.to) / 2) / scene.nsPerPixel),
  );

  rows.addEventListener("dblclick", ({ offsetX }) => {
    if (offsetX < GUTTER) return;
    if (scene.selected) scene.reveal(scene.selected);
    else scene.zoom(2 * ZOOM_STEP, scene.time(offsetX));
  });

  // The plain wheel is left to scroll the rows and the page. A pinch on a touchpad comes as Ctrl and the wheel.
  for (const element of [rows, axis]) {
    /** @param {WheelEvent} event */
    const turn = (event) => {
      const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
      const [across, down] = [unit * event.deltaX, unit * event.deltaY];
      if (event.shiftKey || Math.abs(across) > Math.abs(down)) scene.pan(across || down);
      else if (event.ctrlKey || event.metaKey || element === axis) {
        scene.zoom(ZOOM_STEP ** clamp(-down / 60, -1, 1), scene.time(Math.max(GUTTER, event.offsetX)));
      } else return;
      event.preventDefault();
      showTip(event, []);
    };
    element.addEventListener("wheel", turn, { passive: false });
  }

  explainOnHover(rows, ({ buttons, offsetX, offsetY }) => {
    rows.style.cursor = buttons ? "grabbing" : offsetX < GUTTER ? "pointer" : "default";
    return buttons ? [] : describe(scene, painter.lines, offsetX, offsetY);
  });
}

/** The buttons, and their keys. They work anywhere on the page, except in a field. @param {Scene} scene */
export function listenToKeys(scene) {
  /** Where the pointer is, while it is over the rows. @type {number | undefined} */
  let pointer;
  byId("rows").addEventListener("pointermove", ({ offsetX }) => {
    pointer = Math.max(GUTTER, offsetX);
  });
  byId("rows").addEventListener("pointerleave", () => {
    pointer = undefined;
  });
  const pivot = () => (pointer === undefined ? undefined : scene.time(pointer));

  /** @type {[keys: string[], button: string | null, act: () => void][]} */
  const actions = [
    [["w", "+", "="], "zoom-in", () => scene.zoom(ZOOM_STEP, pivot())],
    [["s", "-"], "zoom-out", () => scene.zoom(1 / ZOOM_STEP, pivot())],
    [["0"], "whole", () => scene.showAll()],
    [["a", "arrowleft"], null, () => scene.pan(-scene.width / 8)],
    [["d", "arrowright"], null, () => scene.pan(scene.width / 8)],
    [["["], "lower", () => scene.resizeRows(-1)],
    [["]"], "taller", () => scene.resizeRows(1)],
    [["u"], "unfold", () => scene.toggleAll()],
    [["/"], null, () => byId("search").focus()],
  ];
  for (const [, button, act] of actions) if (button) byId(button).addEventListener("click", act);
  document.addEventListener("keydown", (event) => {
    const { target, key } = event;
    const isTyping = target instanceof HTMLInputElement || target instanceof HTMLSelectElement;
    const isElsewhere = key.startsWith("Arrow") && target !== document.body && target !== byId("scroller");
    const action = actions.find(([keys]) => keys.includes(key.toLowerCase()));
    if (!action || isTyping || isElsewhere || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    byId("tip").hidden = true;
    action[2]();
  });
}
