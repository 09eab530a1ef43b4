// The search: it dims all that does not match, and steps through what does in the order of time.

import { byId, find } from "./dom.js";
import { count } from "./units.js";

/** @import { SheetName, Trace } from "./trace.d.ts" */
/** @import { Matches, Scene, Selected } from "./scene.js" */

/** @type {SheetName[]} */
const SEARCHED = ["calls", "regions", "markers"];
const RANK_QUERY = /^rank\s+(\d+)$/;

/** @param {Trace} trace @param {string} query In lower case. @returns {Matches} */
function matching({ timeline, facts }, query) {
  /** @param {string} text */
  const has = (text) => Number(text.toLowerCase().includes(query));
  const frames = timeline.frames.map(has);
  const sites = timeline.sites.map((site) => has(site.call) || Number(site.frames.some((frame) => frames[frame])));
  return {
    states: Uint8Array.from(timeline.states, (state) => has(state.name)),
    facts: new Uint8Array(facts.site.map((site) => (site > 0 ? sites[site - 1] : 0))),
    texts: Uint8Array.from(timeline.texts, has),
  };
}

/** @param {Scene} scene @param {(selected: Selected) => void} take @returns {number} How many more are only in mixes. */
function eachMatch(scene, take) {
  let summed = 0;
  for (const sheet of SEARCHED) {
    /** @param {number} state @param {number} [about] */
    const isFound = (state, about) => scene.isMatch(sheet, state, about) && !scene.hidden.has(state);
    for (const { lane, depth, spans, mixes } of scene.trace.tracks[sheet]) {
      const regions = sheet === "regions" ? depth : undefined;
      for (let at = 0; at < spans.state.length; at++) {
        if (isFound(spans.state[at], spans.about[at]))
          take({ lane, start: spans.start[at], end: spans.end[at], regions });
      }
      for (let at = 0; at < mixes.state.length; at++) if (isFound(mixes.state[at])) summed += mixes.count[at];
    }
  }
  return summed;
}

/** @param {Scene} scene */
export function listenToSearch(scene) {
  const [input, output] = [find("search", HTMLInputElement), byId("matches")];
  const query = () => input.value.trim().toLowerCase();
  /** In order, once they are stepped through. @type {Selected[]} */
  let found = [];
  let [current, look, rest] = [-1, -1, ""];

  function search() {
    scene.matches = query() && !RANK_QUERY.test(query()) ? matching(scene.trace, query()) : null;
    scene.restyle();
    let number = 0;
    const summed = scene.matches ? eachMatch(scene, () => number++) : 0;
    rest = summed > 0 ? `, and ${count(summed)} that are only summed` : "";
    output.textContent = scene.matches ? `${count(number)} ${number === 1 ? "match" : "matches"}${rest}` : "";
  }

  /** @param {1 | -1} by */
  function step(by) {
    const rank = RANK_QUERY.exec(query())?.[1];
    if (rank !== undefined)
      output.textContent = scene.revealRank(Number(rank)) ? "" : `There is no row for rank ${rank}`;
    if (!scene.matches) return;
    if (look !== scene.look) {
      [found, look] = [[], scene.look];
      eachMatch(scene, (one) => found.push(one));
      found.sort((a, b) => a.start - b.start);
      current =
        Math.max(
          0,
          found.findIndex((one) => one.start >= scene.from),
        ) - (by > 0 ? 1 : 0);
    }
    if (found.length === 0) return;
    current = (current + by + found.length) % found.length;
    output.textContent = `Match ${count(current + 1)} of ${count(found.length)}${rest}`;
    scene.reveal(found[current]);
  }

  input.addEventListener("input", search);
  input.addEventListener("keydown", (event) => {
    if (event.key === "Enter") step(event.shiftKey ? -1 : 1);
  });
  byId("next").addEventListener("click", () => step(1));
  byId("previous").addEventListener("click", () => step(-1));
}
