// Lays processes out as rows, each folded or unfolded into its threads and counters.

/** @import { Lane, Series, Trace, Track } from "./trace.d.ts" */

/**
 * @typedef {object} Row
 * @property {"calls" | "regions" | "counter" | "heading"} kind
 * @property {number} process
 * @property {number} top
 * @property {number} height
 * @property {string} label
 * @property {boolean} isHead The row shows the process's name.
 * @property {Lane[]} lanes Several are drawn as their mix.
 * @property {Track} [regions]
 * @property {Series} [series]
 */

/**
 * @typedef {object} Group A process, with all that belongs to it.
 * @property {string} name
 * @property {number[]} lanes By thread.
 * @property {Series[]} series
 */

/** A row of this height has room for a name. */
export const LABEL_HEIGHT = 14;
const REGION_HEIGHT = 16;
const COUNTER_HEIGHT = 34;
const HEADING_HEIGHT = 20;
/** If there are at most this many threads, they get rows with room for names, however low the others are. */
const FEW_THREADS = 32;

/** @param {Trace} trace @returns {Group[]} */
export function groupsOf({ timeline: { processes }, lanes, series }) {
  /** @type {Group[]} */
  const groups = processes.map(({ rank, isRank, program, pid }) => ({
    name: isRank ? `rank ${rank}` : processes.length === 1 ? program : `${program} ${pid}`,
    lanes: [],
    series: [],
  }));
  const byThread = [...lanes.keys()].sort((a, b) => lanes[a].thread - lanes[b].thread);
  for (const lane of byThread) groups[lanes[lane].process].lanes.push(lane);
  for (const one of series) groups[one.process].series.push(one);
  return groups;
}

/** @param {Lane} lane */
export const threadName = ({ thread }) => (thread === 0 ? "main thread" : `thread ${thread}`);

/**
 * @param {Trace} trace @param {Group[]} groups
 * @param {{ unfolded: Set<number>, pitch: number, counter: string }} wishes
 * @returns {{ rows: Row[], ofLane: Row[], height: number }} `ofLane` is where each lane's messages end.
 */
export function layOut(trace, groups, { unfolded, pitch, counter }) {
  /** @type {Row[]} */
  const rows = [];
  /** @type {Row[]} */
  const ofLane = new Array(trace.lanes.length);
  let top = 2;
  for (const [process, group] of groups.entries()) {
    /** @param {Row["kind"]} kind @param {number} height @param {Partial<Row>} more */
    const add = (kind, height, more) => {
      const row = { kind, process, top, height, label: "", isHead: false, lanes: [], ...more };
      rows.push(row);
      top += height;
      return row;
    };
    /** @param {Lane[]} lanes @param {number} height @param {Partial<Row>} more */
    const addCalls = (lanes, height, more) => {
      const row = add("calls", height, { lanes, ...more });
      const levels = height >= LABEL_HEIGHT ? (lanes.find((lane) => lane.regions.length > 0)?.regions ?? []) : [];
      for (const regions of levels) add("regions", REGION_HEIGHT, { lanes: [trace.lanes[regions.lane]], regions });
      if (levels.length > 0) top += 4;
      return row;
    };

    const isOpen = unfolded.has(process);
    const height = isOpen && group.lanes.length <= FEW_THREADS ? Math.max(pitch, HEADING_HEIGHT) : pitch;
    if (isOpen && group.lanes.length > 1) {
      add("heading", HEADING_HEIGHT, { label: group.name, isHead: true });
      for (const lane of group.lanes) {
        ofLane[lane] = addCalls([trace.lanes[lane]], height, { label: threadName(trace.lanes[lane]) });
      }
    } else {
      // Threads that never call MPI would only dilute a rank's row.
      const all = group.lanes.map((lane) => trace.lanes[lane]);
      const callers = all.filter((lane) => lane.mpi);
      const row = addCalls(callers.length > 0 ? callers : all, height, { label: group.name, isHead: true });
      for (const lane of group.lanes) ofLane[lane] = row;
    }
    for (const series of group.series) {
      if (isOpen || series.name === counter) add("counter", COUNTER_HEIGHT, { label: series.name, series });
    }
    if (isOpen) top += 6;
  }
  return { rows, ofLane, height: top + 2 };
}

/** The top and the height of what is painted in a row, which leaves room between rows. @param {Row} row */
export function band({ kind, top, height }) {
  if (kind === "regions") return [top - 1, height - 1];
  const margin = height >= 20 ? 5 : height >= 10 ? 3 : height >= 5 ? 1 : 0;
  return [top + (margin >> 1), height - margin];
}
