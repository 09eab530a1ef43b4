// Sums the stacks of the time account over the chosen ranks, threads and range of time.

/** @import { Flame } from "./trace.d.ts" */

/**
 * @typedef {object} Choice
 * @property {Uint8Array} groups By group of ranks, 1 if it is chosen.
 * @property {"working" | "all" | "cpu"} weight
 * @property {number} from
 * @property {number} to
 */

/**
 * @typedef {object} Sums Nanoseconds by node.
 * @property {Float64Array} all With its callees.
 * @property {Float64Array} own Without them.
 * @property {Float64Array} byState With its callees, at `node * states.length + state`.
 */

/**
 * The time of a cell that counts under a weight.
 * @param {Flame} flame @param {Choice["weight"]} weight @param {number} cell
 */
function weigh({ cells }, weight, cell) {
  if (weight === "cpu") return cells.onCore[cell];
  return weight === "all" || cells.isWorking[cell] ? cells.ns[cell] : 0;
}

/**
 * Calls `take` for each chosen slice, with the share of it that lies in the range.
 * @param {Flame} flame @param {Choice} choice @param {(slice: number, share: number) => void} take
 */
function eachSlice({ slice: { group, start, end } }, { groups, from, to }, take) {
  for (let at = 0; at < group.length; at++) {
    const share = (Math.min(to, end[at]) - Math.max(from, start[at])) / (end[at] - start[at]);
    if (share > 0 && groups[group[at]]) take(at, share);
  }
}

/** @param {Flame} flame @param {Choice} choice @returns {Sums} */
export function sumStacks(flame, choice) {
  const { cells, caller, slice } = flame;
  const states = flame.states.length;
  const [own, byState] = [new Float64Array(flame.nodes), new Float64Array(flame.nodes * states)];
  eachSlice(flame, choice, (at, share) => {
    for (let cell = slice.first[at]; cell < slice.first[at + 1]; cell++) {
      const ns = share * weigh(flame, choice.weight, cell);
      own[cells.node[cell]] += ns;
      byState[cells.node[cell] * states + cells.state[cell]] += ns;
    }
  });
  const all = own.slice();
  for (let node = flame.nodes - 1; node > 0; node--) {
    all[caller[node]] += all[node];
    for (let state = 0; state < states; state++)
      byState[caller[node] * states + state] += byState[node * states + state];
  }
  return { all, own, byState };
}

/**
 * The states in which a node has time, the longest first.
 * @param {Flame} flame @param {Sums} sums @param {number} node
 */
export function statesOf({ states }, { byState }, node) {
  const all = states.map((state, at) => ({ ...state, ns: byState[node * states.length + at] }));
  return all.filter(({ ns }) => ns > 0).sort((a, b) => b.ns - a.ns);
}

/**
 * The mean number of threads in each state, for each of some equal columns of a range of time.
 * @param {Flame} flame @param {Choice} choice @param {number} columns
 */
export function threadsByColumn(flame, choice, columns) {
  const { cells, slice } = flame;
  const step = (choice.to - choice.from) / columns;
  const threads = Array.from({ length: columns }, () => new Float64Array(flame.states.length));
  const rates = new Float64Array(flame.states.length);
  eachSlice(flame, choice, (at) => {
    rates.fill(0);
    for (let cell = slice.first[at]; cell < slice.first[at + 1]; cell++) {
      rates[cells.state[cell]] += weigh(flame, choice.weight, cell) / (slice.end[at] - slice.start[at]);
    }
    const left = Math.max(0, (slice.start[at] - choice.from) / step);
    const right = Math.min(columns, (slice.end[at] - choice.from) / step);
    for (let column = Math.floor(left); column < right; column++) {
      const part = Math.min(right, column + 1) - Math.max(left, column);
      for (let state = 0; state < rates.length; state++) threads[column][state] += part * rates[state];
    }
  });
  return threads;
}

/** The length of the longest slice that the range cuts, or 0. @param {Flame} flame @param {Choice} choice */
export function longestCut(flame, choice) {
  let longest = 0;
  eachSlice(flame, choice, (at, share) => {
    if (share < 1) longest = Math.max(longest, flame.slice.end[at] - flame.slice.start[at]);
  });
  return longest;
}

/**
 * Finds the nodes whose names hold a text. A match under another match adds no time, since its caller has that already.
 * @param {Flame} flame @param {Sums} sums @param {string} query In lower case.
 */
export function searchStacks({ nodes, names, name, caller }, { all }, query) {
  const has = names.map((both) => query !== "" && both.some((text) => text.toLowerCase().includes(query)));
  const [isMatch, isCovered] = [new Uint8Array(nodes), new Uint8Array(nodes)];
  /** The outermost matches, the longest first. @type {number[]} */
  const outermost = [];
  for (let node = 1; node < nodes; node++) {
    isMatch[node] = Number(has[name[node]] && all[node] > 0);
    isCovered[node] = isMatch[node] | isCovered[caller[node]];
    if (isMatch[node] && !isCovered[caller[node]]) outermost.push(node);
  }
  const leadsToMatch = isMatch.slice();
  for (let node = nodes - 1; node > 0; node--) leadsToMatch[caller[node]] |= leadsToMatch[node];
  outermost.sort((a, b) => all[b] - all[a]);
  return { isMatch, leadsToMatch, outermost, ns: outermost.reduce((sum, node) => sum + all[node], 0) };
}

/**
 * The groups that have any of the ranks of a text such as `0-3,8`, or null if it is no such text.
 * @param {Flame} flame @param {string} text
 */
export function chosenGroups({ members, groupSize }, text) {
  const groups = new Uint8Array(Math.ceil(members.length / groupSize));
  const parts = text.split(",").filter((part) => part.trim() !== "");
  if (parts.length === 0) return groups.fill(1);
  for (const part of parts) {
    const found = /^\s*(\d+)\s*(?:-\s*(\d+)\s*)?$/.exec(part);
    if (!found) return null;
    const [first, last] = [Number(found[1]), Number(found[2] ?? found[1])];
    for (const [at, member] of members.entries()) {
      if (first <= member && member <= last) groups[Math.floor(at / groupSize)] = 1;
    }
  }
  return groups;
}

/** Writes rising numbers as ranges, such as `0-3` and `8`. @param {number[]} numbers */
export function asRanges(numbers) {
  const firsts = numbers.filter((number, at) => numbers[at - 1] !== number - 1);
  const lasts = numbers.filter((number, at) => numbers[at + 1] !== number + 1);
  return firsts.map((first, at) => (first === lasts[at] ? String(first) : `${first}-${lasts[at]}`));
}
