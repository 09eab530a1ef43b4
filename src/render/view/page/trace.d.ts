// What the page knows of a run. `Head` is the JSON that the Rust files beside this folder write, and `Trace` is that
// together with the columns of numbers. Times are nanoseconds since `origin`, unless they are called seconds.

export interface Finding {
  title: string;
  /** Sentences, and tables whose first row is the header. */
  details: (string | string[][])[];
  /** On the run's clock. */
  example: { rank: number; start: number; length: number } | null;
}

export interface Matrix {
  /** The first and last rank of each row and column. */
  groups: [number, number][];
  cells: [from: number, to: number, messages: number, bytes: number, waitedSeconds: number][];
}

export interface HistoryStep {
  start: number;
  end: number;
  /** A state is an index into the flame graph's. */
  states: [state: number, seconds: number][];
  /** The load balance, and the rank that is outside MPI longest. */
  balance: number | null;
  busiest: number | null;
}

export interface Summary {
  command: string;
  what: string;
  seconds: number;
  verdict: string;
  isSound: boolean;
  isRunning: boolean;
  /** True if there is more than one rank. */
  hasRanks: boolean;
  part: string | null;
  efficiency: { name: string; share: number; what: string }[];
  efficiencyCaveat: string | null;
  /** The working threads' time, and its split. A state is an index into the flame graph's. */
  account: { cores: string; title: string; seconds: number; states: [state: number, seconds: number][] } | null;
  /** The whole run by intervals, and the periods in which it behaves steadily. Times are on the run's clock. */
  history: { steps: HistoryStep[]; periods: [start: number, end: number][] };
  /** The lines of `ranktrace status`, for a job that did not finish. */
  status: string[];
  /** A sentence that names the ranks of a hung job that do something other than the rest. */
  oddOnesOut: string | null;
  hangs: boolean;
  findings: Finding[];
  errors: { title: string; details: string[] }[];
  allClear: string | null;
  cautions: string[];
  notes: string[];
  sizes: [leastBytes: number, messages: number, bytes: number][];
  matrix: Matrix;
}

export type ColumnKind = "name" | "text" | "rank" | "count" | "time" | "bytes" | "number";
export type Cell = string | number | null;

export interface Table {
  title: string;
  columns: [string, ColumnKind][];
  rows: Cell[][];
  /** How many rows the page lacks. */
  more: number;
}

export interface Process {
  rank: number;
  isRank: boolean;
  pid: number | null;
  host: string;
  program: string;
  /** When the process was last heard of, if it did not end normally. */
  cut: number | null;
}

export interface Thread {
  process: number;
  thread: number;
  tid: number | null;
  start: number;
  end: number;
  mpi: boolean;
}

export interface State {
  kind: "call" | "setup" | "region" | "marker" | "wait" | "critical" | "gap";
  name: string;
  collective: boolean;
  lock: boolean;
  /** How many spans took 0 ns, 1, 2 to 3, 4 to 7, and so on. */
  durations: number[];
}

export type LayerName = "calls" | "regions" | "markers" | "waits" | "critical" | "gaps";

export interface Layer {
  /** The width of the mixes' bins, and the unit of their times. */
  grain: number;
  part: number;
  /** How many spans a page keeps exactly. */
  room: number;
  tracks: [lane: number, depth: number, spans: number, mixes: number][];
}

export interface Counter {
  process: number;
  name: string;
  unit: "plain" | "cores" | "bytes" | "rate";
  end: number;
  points: number;
}

export interface Timeline {
  origin: number;
  length: number;
  processes: Process[];
  lanes: Thread[];
  states: State[];
  texts: string[];
  frames: string[];
  sites: { call: string; frames: number[] }[];
  layers: Record<LayerName, Layer>;
  /** How many there are in all, exact or summed. Each list is empty if none of its kind is summed. */
  siteCounts: [state: number, site: number, count: number][];
  textCounts: [state: number, text: number, count: number][];
  /** Some calls, regions or markers are not even summed, or have lost their names, texts or paths. */
  lacksSome: boolean;
  facts: number;
  arrows: { kept: number; count: number; room: number };
  counters: Counter[];
}

export interface ThreadState {
  /** As in `report --json`. The style sheet has a colour for each. */
  key: string;
  name: string;
}

export interface FlameHead {
  states: ThreadState[];
  names: [short: string, whole: string][];
  hasRanks: boolean;
  /** The ranks, or without MPI the ids of the processes, in rising order. Each `groupSize` of them are a group. */
  members: number[];
  groupSize: number;
  nodes: number;
  slices: number;
}

export interface Flame extends FlameHead {
  /** By node. Node 0 is the root, and each other comes after its caller. `name` is an index into `names`. */
  caller: Float64Array;
  name: Float64Array;
  /** A slice has one group's time between two moments. Its cells go from its `first` up to that of the next. */
  slice: Record<"group" | "start" | "end" | "first", Float64Array>;
  /** A cell has time in a node itself. `onCore` is a part of `ns`. */
  cells: Record<"node" | "state" | "isWorking" | "ns" | "onCore", Float64Array>;
}

export interface Head {
  summary: Summary;
  tables: Table[];
  timeline: Timeline;
  omissions: string[];
  /** Null if the trace has no time account. */
  flame: FlameHead | null;
  flameOmissions: string[];
  /** The arguments that name this run, and these ranks, again; null if a closer range would show no more. */
  again: string | null;
}

/** Columns in the order of `start`. `reach` is the latest end so far. */
export interface Intervals {
  start: Float64Array;
  end: Float64Array;
  reach: Float64Array;
  state: Float64Array;
}

export interface Track {
  lane: number;
  depth: number;
  /** `about` is one more than an index of `facts` for a call, a text for a region or marker, and a rank for a wait. */
  spans: Intervals & { about: Float64Array };
  /** `count` short spans took `ns` in all, somewhere between `start` and `end`. */
  mixes: Intervals & { count: Float64Array; ns: Float64Array };
}

/** Its tracks are in the order of their depths. */
export type Lane = Thread & Record<LayerName, Track[]>;

export type Series = Counter & { times: Float64Array; values: Float64Array };

/** `site` and `wakerSite` are one more than an index of `sites`, or 0. `waker` is a thread's number, or -1. */
export type Facts = Record<
  | "site"
  | "wakerSite"
  | "waker"
  | "outcome"
  | "to"
  | "from"
  | "tag"
  | "sent"
  | "received"
  | "sends"
  | "receives"
  | "polls",
  Float64Array
>;

/** In the order of `sent`. `from` and `to` are lanes. */
export type Arrows = Record<"sent" | "received" | "from" | "to" | "tag" | "bytes", Float64Array>;

export interface Trace {
  head: Head;
  timeline: Timeline;
  lanes: Lane[];
  tracks: Record<LayerName, Track[]>;
  facts: Facts;
  arrows: Arrows;
  series: Series[];
  /** By state, over all lanes. */
  totals: Float64Array;
  flame: Flame | null;
}
