// Unpacks the block that pack.rs wrote. The columns are read in the order in which they were written.

/** @import { Flame, FlameHead, Head, Intervals, Lane, Layer, LayerName, Trace, Track } from "./trace.d.ts" */

/** @type {LayerName[]} */
export const LAYERS = ["calls", "regions", "markers", "waits", "critical", "gaps"];

/** The outcome of a call that had not returned when the trace ended. */
export const OPEN = 3;

class Columns {
  #at = 0;

  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
  }

  /** Reads LEB128 numbers, by arithmetic: JavaScript's shifts have only 32 bits. @param {number} length */
  unsigned(length) {
    const { bytes } = this;
    const values = new Float64Array(length);
    let at = this.#at;
    for (let index = 0; index < length; index++) {
      let byte = bytes[at++];
      let value = byte & 0x7f;
      for (let weight = 0x80; byte >= 0x80; weight *= 0x80) {
        byte = bytes[at++];
        value += (byte & 0x7f) * weight;
      }
      values[index] = value;
    }
    this.#at = at;
    return values;
  }

  /** @param {number} length */
  signed(length) {
    const values = this.unsigned(length);
    for (let at = 0; at < length; at++) values[at] = values[at] % 2 ? -(values[at] + 1) / 2 : values[at] / 2;
    return values;
  }

  /** @param {number} length */
  steps(length) {
    const values = this.signed(length);
    for (let at = 1; at < length; at++) values[at] += values[at - 1];
    return values;
  }

  /** @param {number} length */
  floats(length) {
    this.#at += 8 * length;
    return new Float64Array(this.bytes.slice(this.#at - 8 * length, this.#at).buffer);
  }
}

/** The first index whose value is at least `value`. @param {ArrayLike<number>} sorted @param {number} value */
export function firstFrom(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * The first index, and one past the last, of the intervals that may touch a range of time.
 * @param {Intervals} intervals @param {number} from @param {number} to
 */
export const within = ({ start, reach }, from, to) => [firstFrom(reach, from), firstFrom(start, Math.floor(to) + 1)];

/**
 * Calls `take` with the time and the count that each of a track's spans and mixes has within a range.
 * @param {Track} track @param {number} from @param {number} to
 * @param {(state: number, ns: number, count: number) => void} take
 */
export function measure({ spans, mixes }, from, to, take) {
  for (let [at, last] = within(spans, from, to); at < last; at++) {
    const ns = Math.min(to, spans.end[at]) - Math.max(from, spans.start[at]);
    if (ns >= 0) take(spans.state[at], ns, 1);
  }
  for (let [at, last] = within(mixes, from, to); at < last; at++) {
    const part = (Math.min(to, mixes.end[at]) - Math.max(from, mixes.start[at])) / (mixes.end[at] - mixes.start[at]);
    if (part > 0) take(mixes.state[at], part * mixes.ns[at], part * mixes.count[at]);
  }
}

/**
 * Narrows each mix from its bin to what the thread's life and its long spans leave of that. Those spans are no shorter
 * than a bin, so they can only cover its ends.
 * @param {Track} track @param {Lane} lane @param {Layer} layer @param {number} origin
 */
function placeMixes({ spans, mixes }, lane, { grain, part }, origin) {
  let next = 0;
  for (let at = 0; at < mixes.start.length; at++) {
    const bin = mixes.start[at] * grain - origin;
    while (next < spans.start.length && spans.start[next] <= bin) next++;
    const start = Math.max(bin, next > 0 ? spans.end[next - 1] : lane.start);
    const end = Math.min(bin + grain, next < spans.start.length ? spans.start[next] : lane.end);
    mixes.start[at] = start < end ? start : bin;
    mixes.end[at] = start < end ? end : bin + grain;
    mixes.ns[at] *= part;
  }
}

/** @param {Columns} columns @param {Layer} layer @param {Lane[]} lanes @param {number} origin @returns {Track[]} */
function readLayer(columns, layer, lanes, origin) {
  const [spanCount, mixCount] = [2, 3].map((column) => layer.tracks.reduce((sum, track) => sum + track[column], 0));
  const start = columns.signed(spanCount);
  const [end, state, about] = [0, 1, 2].map(() => columns.unsigned(spanCount));
  for (let at = 0; at < spanCount; at++) {
    start[at] += at > 0 ? end[at - 1] : 0;
    end[at] += start[at];
  }
  const bin = columns.steps(mixCount);
  const [mixState, mixed, ns] = [0, 1, 2].map(() => columns.unsigned(mixCount));
  const [reach, mixEnd] = [end.slice(), new Float64Array(mixCount)];

  let [spanAt, mixAt] = [0, 0];
  return layer.tracks.map(([lane, depth, spanLength, mixLength]) => {
    for (let at = spanAt + 1; at < spanAt + spanLength; at++) reach[at] = Math.max(reach[at], reach[at - 1]);
    /** @param {Float64Array} all */
    const own = (all) => all.subarray(spanAt, spanAt + spanLength);
    /** @param {Float64Array} all */
    const mix = (all) => all.subarray(mixAt, mixAt + mixLength);
    const track = {
      lane,
      depth,
      spans: { start: own(start), end: own(end), reach: own(reach), state: own(state), about: own(about) },
      mixes: {
        start: mix(bin),
        end: mix(mixEnd),
        reach: mix(mixEnd),
        state: mix(mixState),
        count: mix(mixed),
        ns: mix(ns),
      },
    };
    placeMixes(track, lanes[lane], layer, origin);
    [spanAt, mixAt] = [spanAt + spanLength, mixAt + mixLength];
    return track;
  });
}

/** @param {Columns} columns @param {FlameHead} head @returns {Flame} */
function readFlame(columns, head) {
  const caller = columns.unsigned(head.nodes).map((back, node) => node - back);
  const name = columns.unsigned(head.nodes);
  const [group, start] = [columns.unsigned(head.slices), columns.steps(head.slices)];
  const end = columns.unsigned(head.slices).map((ns, at) => start[at] + ns);
  const first = new Float64Array(head.slices + 1);
  for (const [at, length] of columns.unsigned(head.slices).entries()) first[at + 1] = first[at] + length;
  const length = first[head.slices];
  const [node, state, isWorking] = [columns.steps(length), columns.unsigned(length), columns.unsigned(length)];
  const [ns, onCore] = [0, 1].map(() => columns.unsigned(length).map((microseconds) => 1000 * microseconds));
  return { ...head, caller, name, slice: { group, start, end, first }, cells: { node, state, isWorking, ns, onCore } };
}

/** @param {string} base64 */
async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

/** @param {string} base64 @returns {Promise<Trace>} */
export async function unpack(base64) {
  const block = await inflate(base64);
  const headBytes = new DataView(block).getUint32(0, true);
  /** @type {Head} */
  const head = JSON.parse(new TextDecoder().decode(new Uint8Array(block, 4, headBytes)));
  const { timeline } = head;
  const columns = new Columns(new Uint8Array(block, 4 + headBytes));

  /** @returns {Record<LayerName, Track[]>} */
  const noTracks = () => ({ calls: [], regions: [], markers: [], waits: [], critical: [], gaps: [] });
  const lanes = timeline.lanes.map((thread) => ({ ...thread, ...noTracks() }));
  const [tracks, totals] = [noTracks(), new Float64Array(timeline.states.length)];
  for (const name of LAYERS) {
    tracks[name] = readLayer(columns, timeline.layers[name], lanes, timeline.origin);
    for (const track of tracks[name]) {
      lanes[track.lane][name].push(track);
      measure(track, -Infinity, Infinity, (state, ns) => {
        totals[state] += ns;
      });
    }
  }

  const fact = () => columns.signed(timeline.facts);
  const paths = { site: fact(), wakerSite: fact(), waker: fact() };
  const caller = { ...paths, outcome: fact(), to: fact(), from: fact(), tag: fact() };
  const facts = { ...caller, sent: fact(), received: fact(), sends: fact(), receives: fact(), polls: fact() };

  const { kept } = timeline.arrows;
  const sent = columns.steps(kept);
  const received = columns.signed(kept).map((ns, at) => sent[at] + ns);
  const from = columns.unsigned(kept);
  const to = columns.signed(kept).map((lanesOn, at) => from[at] + lanesOn);
  const arrows = { sent, received, from, to, tag: columns.signed(kept), bytes: columns.unsigned(kept) };

  const series = timeline.counters.map((counter) => ({
    ...counter,
    times: columns.steps(counter.points),
    values: columns.floats(counter.points),
  }));
  const flame = head.flame && readFlame(columns, head.flame);
  return { head, timeline, lanes, tracks, facts, arrows, series, totals, flame };
}
