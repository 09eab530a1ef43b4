// Opens the page.

import { unpack } from "./data.js";
import { byId, fill } from "./dom.js";
import { showFlame } from "./flame.js";
import { heatMap } from "./heatmap.js";
import { durationHistogram, sizeHistogram } from "./histograms.js";
import { showHistory } from "./history.js";
import { showStateSplit } from "./states.js";
import { showSummary } from "./summary.js";
import { showTables } from "./tables.js";
import { showTimeline } from "./timeline.js";

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  dispatchEvent(new Event("theme"));
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
setTheme(prefersDark.matches);
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
byId("theme").addEventListener("click", () => setTheme(document.documentElement.dataset.theme !== "dark"));

try {
  const trace = await unpack(byId("data").textContent ?? "");
  const scene = showTimeline(trace);
  showSummary(scene);
  showStateSplit(trace);
  showHistory(scene);
  showFlame(scene);
  fill(byId("charts"), [heatMap(scene), durationHistogram(trace), sizeHistogram(trace)]);
  showTables(trace.head.tables);
  byId("loading").hidden = true;
  byId("page").hidden = false;
} catch (error) {
  const advice = "The file may have been copied only in part, or the browser may be from before 2024.";
  byId("loading").textContent = `This page cannot be opened (${error}). ${advice}`;
}
