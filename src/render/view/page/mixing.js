// Paints rows pixel by pixel. Each column stacks its states by their shares of its time, so one method serves every
// zoom: a span that is wider than a pixel fills its columns, and a thousand short ones show as their mix.

import { within } from "./data.js";
import { DIM_SLOT, rgb, SLOTS, slotName } from "./palette.js";
import { band } from "./rows.js";

/** @import { Lane, LayerName, Track } from "./trace.d.ts" */
/** @import { Rgb } from "./palette.js" */
/** @import { Row } from "./rows.js" */
/** @import { Scene } from "./scene.js" */

// A column's shares: one for each slot, and then these.
const [ALIVE, WAITING, MISSING, CRITICAL] = [0, 1, 2, 3].map((at) => SLOTS + at);
const STRIDE = SLOTS + 4;
/** The least row height for a stack. In a lower row the colours are blended. */
const STACK_HEIGHT = 7;
/** For spans of at least this width, edges fall on whole pixels, or they would look ragged. */
const CRISP_WIDTH = 6;
/** How much a wait darkens a blended pixel, and a line of the hatching a stacked one. */
const [SHADE, HATCH] = [0.4, 0.6];

/** An opaque pixel, `part` of the way from one colour to another. @param {Rgb} from @param {Rgb} to @param {number} part */
function pixel(from, to = from, part = 0) {
  const red = from[0] + part * (to[0] - from[0]);
  const green = from[1] + part * (to[1] - from[1]);
  const blue = from[2] + part * (to[2] - from[2]);
  return 0xff000000 | (blue << 16) | (green << 8) | red;
}

/** @param {number} height Of a row. */
export const criticalThickness = (height) => (height >= 20 ? 4 : Math.min(height, 3));

export class Mixer {
  /** @param {Scene} scene @param {number} from @param {number} to @param {number} height */
  constructor(scene, from, to, height) {
    this.scene = scene;
    this.from = from;
    this.to = to;
    this.width = scene.width;
    this.height = height;
    this.image = new ImageData(this.width, height);
    this.pixels = new Int32Array(this.image.data.buffer);
    this.shares = new Float32Array(this.width * STRIDE);
  }

  /** @param {number} slot @param {number} start @param {number} end @param {number} density */
  #spread(slot, start, end, density) {
    const { shares, width, from } = this;
    const scale = width / (this.to - from);
    let left = Math.max(0, (start - from) * scale);
    let right = Math.min(width, (end - from) * scale);
    if (right - left >= CRISP_WIDTH) [left, right] = [Math.round(left), Math.round(right)];
    for (let column = left | 0; column < right; column++) {
      shares[column * STRIDE + slot] += density * (Math.min(right, column + 1) - Math.max(left, column));
    }
  }

  /** @param {LayerName} layer @param {Track} track @param {number} weight @param {number} [into] In place of its slot. */
  #add(layer, { spans, mixes }, weight, into) {
    const { scene, from, to } = this;
    for (let [at, last] = within(spans, from, to); at < last; at++) {
      const slot = scene.slot(layer, spans.state[at], spans.about[at]);
      if (slot >= 0) this.#spread(into ?? slot, spans.start[at], spans.end[at], weight);
    }
    for (let [at, last] = within(mixes, from, to); at < last; at++) {
      const slot = scene.slot(layer, mixes.state[at]);
      const density = (weight * mixes.ns[at]) / (mixes.end[at] - mixes.start[at]);
      if (slot >= 0) this.#spread(into ?? slot, mixes.start[at], mixes.end[at], density);
    }
  }

  /** @param {Lane[]} lanes */
  #addLanes(lanes) {
    const { groups, trace } = this.scene;
    const weight = 1 / lanes.length;
    for (const lane of lanes) {
      this.#spread(ALIVE, lane.start, lane.end, weight);
      for (const track of lane.calls) this.#add("calls", track, weight);
      for (const track of lane.waits) this.#add("waits", track, weight, WAITING);
      for (const track of lane.critical) this.#add("critical", track, 1, CRITICAL);
      for (const track of gapsOf(lane, trace.lanes[groups[lane.process].lanes[0]])) {
        this.#add("gaps", track, weight, MISSING);
      }
    }
  }

  /** @param {Row} row @param {number} scroll */
  paintRow(row, scroll) {
    if (row.kind !== "calls" && !row.regions) return;
    const [top, height] = band(row);
    this.shares.fill(0);
    if (row.regions) this.#add("regions", row.regions, 1);
    else this.#addLanes(row.lanes);
    const colours = Array.from({ length: SLOTS }, (_, slot) => rgb(slotName(row.regions ? "region" : "call", slot)));
    if (height < STACK_HEIGHT) this.#blend(colours, top - scroll, height);
    else this.#stack(colours, top - scroll, height);
    if (row.process >= 0) this.#strike(top - scroll, height);
  }

  /** @param {Rgb[]} colours @param {number} top @param {number} height */
  #stack(colours, top, height) {
    const { shares, width, pixels } = this;
    const [plain, hatched] = [0, HATCH].map((part) => colours.map((one) => pixel(one, rgb("hatch"), part)));
    hatched[DIM_SLOT] = pixel(colours[DIM_SLOT], rgb("hatch"), HATCH / 4);
    const [computing, paper, dot] = ["computing", "paper", "faint"].map((name) => pixel(rgb(name)));
    const [lowest, highest] = [Math.max(0, top + height - this.height), Math.min(height, top + height)];
    for (let x = 0; x < width; x++) {
      const column = x * STRIDE;
      // A share of less than a pixel shows in as many columns as it is worth.
      const offset = 0.02 + 0.96 * ((x * 0.618034) % 1);
      let slot = 0;
      let below = shares[column];
      for (let level = lowest; level < highest; level++) {
        const share = (level + offset) / height;
        const y = top + height - 1 - level;
        while (slot < SLOTS && below <= share) below += ++slot < SLOTS ? shares[column + slot] : 0;
        if (slot < SLOTS) {
          pixels[y * width + x] = (share < shares[column + WAITING] && (x + y) % 5 === 0 ? hatched : plain)[slot];
        } else if (share < shares[column + ALIVE]) {
          const isKnown = share < shares[column + ALIVE] - shares[column + MISSING];
          pixels[y * width + x] = isKnown ? computing : x % 4 === 0 && level % 4 === 1 ? dot : paper;
        }
      }
    }
  }

  /** @param {Rgb[]} colours @param {number} top @param {number} height */
  #blend(colours, top, height) {
    const { shares, width, pixels } = this;
    const [computing, paper, hatch, dot] = ["computing", "paper", "hatch", "faint"].map(rgb);
    /** @type {Rgb} */
    const sum = [0, 0, 0];
    let rest = 1;
    /** @param {Rgb} one @param {number} share */
    const take = (one, share) => {
      const part = Math.min(rest, share);
      if (part <= 0) return;
      for (let channel = 0; channel < 3; channel++) sum[channel] += part * one[channel];
      rest -= part;
    };
    for (let x = 0; x < width; x++) {
      const column = x * STRIDE;
      sum[0] = sum[1] = sum[2] = 0;
      rest = 1;
      for (let slot = 0; slot < SLOTS; slot++) take(colours[slot], shares[column + slot]);
      take(x % 4 === 0 ? dot : paper, shares[column + MISSING]);
      take(computing, shares[column + ALIVE] - (1 - rest));
      take(paper, 1);
      const value = pixel(sum, hatch, SHADE * Math.min(1, shares[column + WAITING]));
      for (let y = Math.max(0, top); y < Math.min(this.height, top + height); y++) pixels[y * width + x] = value;
    }
  }

  /** The critical path runs along the top of a row, as thick as its share. @param {number} top @param {number} height */
  #strike(top, height) {
    const { shares, width, pixels } = this;
    const value = pixel(rgb("critical"));
    const thickness = criticalThickness(height);
    for (let x = 0; x < width; x++) {
      const bottom = Math.min(this.height, top + Math.round(thickness * Math.min(1, shares[x * STRIDE + CRITICAL])));
      for (let y = Math.max(0, top); y < bottom; y++) pixels[y * width + x] = value;
    }
  }

  /** `putImageData` would not scale to the screen's pixels. */
  finish() {
    const canvas = new OffscreenCanvas(this.width, this.height);
    canvas.getContext("2d")?.putImageData(this.image, 0, 0);
    return canvas;
  }
}

/** A thread's own gaps, and its process's, which the first thread bears. @param {Lane} lane @param {Lane} first */
export const gapsOf = (lane, first) => [
  ...lane.gaps.filter((track) => track.depth === 0),
  ...first.gaps.filter((track) => track.depth === 1),
];
