// Draws a counter's track.

import { firstFrom } from "./data.js";
import { colour } from "./palette.js";
import { band } from "./rows.js";
import { GUTTER } from "./scene.js";
import { plain, scaled, size } from "./units.js";

/** @import { Series } from "./trace.d.ts" */
/** @import { Row } from "./rows.js" */
/** @import { Scene } from "./scene.js" */

/** @param {Series} series @param {number} value */
export function counterValue({ unit }, value) {
  if (unit === "cores") return `${value.toFixed(2)} cores`;
  return unit === "bytes" ? size(value) : unit === "rate" ? scaled(Math.round(value), "/s") : plain(value);
}

/** The index of the value that holds at a time, or -1. @param {Series} series @param {number} ns */
export const pointAt = ({ times, end }, ns) => (ns > end ? -1 : firstFrom(times, Math.floor(ns) + 1) - 1);

/** The least and greatest value by name. All processes share them, so that they can be compared. @param {Series[]} all */
export function counterScales(all) {
  /** @type {Map<string, [number, number]>} */
  const scales = new Map();
  for (const { name, values } of all) {
    let [least, most] = scales.get(name) ?? [0, 0];
    for (const value of values) [least, most] = [Math.min(least, value), Math.max(most, value)];
    scales.set(name, [least, most]);
  }
  return scales;
}

/**
 * @param {CanvasRenderingContext2D} pen @param {Scene} scene @param {Row} row @param {Series} series
 * @param {[number, number]} scale
 */
export function drawCounter(pen, scene, row, series, [least, most]) {
  const { times, values, end } = series;
  const [top, height] = band(row);
  // Halved first, since the difference of two doubles may overflow.
  /** @param {number} value */
  const y = (value) => top - scene.scroll + height * (1 - (value / 2 - least / 2) / (most / 2 - least / 2 || 1));
  /** @param {number} ns */
  const x = (ns) => Math.round(scene.x(Math.max(scene.from, Math.min(scene.to, ns))));
  const [first, last] = [
    Math.max(0, firstFrom(times, scene.from) - 1),
    end < scene.from ? 0 : firstFrom(times, scene.to),
  ];
  const [area, line] = [new Path2D(), new Path2D()];
  for (let at = first; at < last; ) {
    // All the values of one column make one stroke.
    const left = x(times[at]);
    let [low, high] = [values[Math.max(first, at - 1)], values[Math.max(first, at - 1)]];
    for (; at < last && x(times[at]) === left; at++)
      [low, high] = [Math.min(low, values[at]), Math.max(high, values[at])];
    const [right, level] = [x(at < times.length ? times[at] : end), y(values[at - 1])];
    area.rect(left, level, right - left, y(0) - level);
    line.rect(left, y(high) - 0.5, 1, y(low) - y(high) + 1);
    line.rect(left, level - 0.5, right - left, 1);
  }
  pen.fillStyle = colour("line");
  pen.fillRect(GUTTER, y(0), scene.width, 1);
  pen.fillStyle = colour("link", 0.18);
  pen.fill(area);
  pen.fillStyle = colour("link");
  pen.fill(line);
}
