// The lines that join rows: messages, and the jumps of the critical path.

import { firstFrom, within } from "./data.js";
import { colour } from "./palette.js";
import { band, LABEL_HEIGHT } from "./rows.js";

/** @import { Scene } from "./scene.js" */
/** @typedef {{ arrow: number, x0: number, y0: number, x1: number, y1: number }} Line */

/** The most arrows that are drawn. More would hide the rows. */
const MAX_LINES = 300;
/** The size of the sample that is drawn of more arrows. Low rows get none, as it would look like specks. */
const SAMPLED_LINES = 60;
const MAX_JUMPS = 120;

/** The arrows to draw, and how many are in view. @param {Scene} scene */
export function arrowsInView(scene) {
  const { sent, received, from, to } = scene.trace.arrows;
  const middles = scene.layout.ofLane.map((row) => row.top + row.height / 2 - scene.scroll);
  const inView = [];
  for (let at = 0, last = scene.showsMessages ? firstFrom(sent, scene.to) : 0; at < last; at++) {
    if (Math.max(sent[at], received[at]) < scene.from) continue;
    const y0 = middles[from[at]];
    const y1 = middles[to[at]];
    if (Math.max(y0, y1) >= 0 && Math.min(y0, y1) <= scene.height) inView.push(at);
  }
  // The sample goes by the index alone, so that panning keeps the same ones.
  const sampled = scene.pitch < LABEL_HEIGHT ? 0 : SAMPLED_LINES;
  const share = inView.length > MAX_LINES ? sampled / inView.length : 1;
  const lines = inView
    .filter((at) => Math.imul(at, 0x9e3779b1) >>> 0 < share * 2 ** 32)
    .map((arrow) => {
      const [x0, x1] = [scene.x(sent[arrow]), scene.x(received[arrow])];
      return { arrow, x0, y0: middles[from[arrow]], x1, y1: middles[to[arrow]] };
    });
  return { lines, count: inView.length };
}

/** @param {CanvasRenderingContext2D} pen @param {Line[]} lines @param {boolean} isSample */
export function drawArrows(pen, lines, isSample) {
  pen.strokeStyle = pen.fillStyle = colour("ink", isSample ? 0.35 : lines.length > 100 ? 0.55 : 0.8);
  pen.lineWidth = 1;
  for (const { x0, y0, x1, y1 } of lines) {
    const angle = Math.atan2(y1 - y0, x1 - x0);
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.lineTo(x1, y1);
    pen.stroke();
    pen.beginPath();
    pen.moveTo(x1, y1);
    const head = Math.min(7, 2 + Math.hypot(x1 - x0, y1 - y0) / 3);
    for (const side of [-0.4, 0.4]) pen.lineTo(x1 - head * Math.cos(angle + side), y1 - head * Math.sin(angle + side));
    pen.fill();
  }
}

/** The arrow that passes nearest to a point, if any is near. @param {Line[]} lines @param {number} x @param {number} y */
export function arrowAt(lines, x, y) {
  let [nearest, least] = [-1, 3];
  for (const { arrow, x0, y0, x1, y1 } of lines) {
    const [dx, dy] = [x1 - x0, y1 - y0];
    const along = Math.max(0, Math.min(1, ((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy || 1)));
    const distance = Math.hypot(x0 + along * dx - x, y0 + along * dy - y);
    if (distance < least) [nearest, least] = [arrow, distance];
  }
  return nearest;
}

/** Joins the parts of the critical path, unless they are too many. @param {CanvasRenderingContext2D} pen @param {Scene} scene */
export function drawJumps(pen, scene) {
  const parts = [];
  for (const { lane, spans } of scene.trace.tracks.critical) {
    for (let [at, last] = within(spans, scene.from, scene.to); at < last; at++) {
      if (scene.hidden.has(spans.state[at]) || parts.length > MAX_JUMPS) return;
      parts.push({
        start: spans.start[at],
        end: spans.end[at],
        y: band(scene.layout.ofLane[lane])[0] + 1 - scene.scroll,
      });
    }
  }
  parts.sort((a, b) => a.start - b.start);
  pen.strokeStyle = colour("critical");
  pen.lineWidth = 1.5;
  pen.beginPath();
  for (const [at, { start, y }] of parts.entries()) {
    // Where short parts between them were summed, the path is not known.
    if (at === 0 || Math.abs(start - parts[at - 1].end) > scene.nsPerPixel) continue;
    pen.moveTo(scene.x(parts[at - 1].end), parts[at - 1].y);
    pen.lineTo(scene.x(start), y);
  }
  pen.stroke();
}
