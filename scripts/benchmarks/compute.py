"""What counters and samples add to a rank that only computes."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from runs import Bench, BenchError, at_most, figures_in, output_of, print_row, within_twice

MAX_ADDED_PERCENT = 0.7
MAX_KB_PER_SECOND = 50.0
SETUPS = ("untraced", "none", "defaults")


@dataclass(frozen=True)
class Load:
    """On a rank that only computes, for each second that it does."""

    interrupted_percent: float
    other_threads_percent: float
    trace_kb: float
    reported_percent: float

    @property
    def percent(self) -> float:
        return self.interrupted_percent + self.other_threads_percent


def reported_cost(bench: Bench, directory: Path, seconds: float) -> float:
    """The seconds that the report gives as the cost of tracing. Perf events that were refused would look cheap."""
    report = bench.whole_report(directory)
    sampled = sum(row["seconds"] for row in report["hotspots"])
    counted = sum(row["value"] or 0 for row in report["counters"] if row["name"] == "task-clock") / 1e9
    if min(sampled, counted) < 0.8 * seconds:
        raise BenchError(
            f"of {seconds:.1f} s, {sampled:.1f} were sampled and {counted:.1f} counted: see `ranktrace doctor`"
        )
    return float(report["run"]["tracing"]["seconds"])


def measure_load(bench: Bench, seconds: float, setup: str, core: int | None = None) -> Load:
    with bench.directory() as directory:
        tracer = bench.tracer("untraced" if setup == "untraced" else "defaults")
        settings = ["RANKTRACE_COUNTERS=none"] if setup == "none" else []
        pin = [] if core is None else ["taskset", "-c", str(core)]
        command = ["mpirun.mpich", "-n", "1", *pin, *tracer, *settings, str(bench.programs / "compute"), str(seconds)]
        result = figures_in(output_of(command, directory))
        reported = reported_cost(bench, directory, seconds) if setup == "defaults" else 0
        written = sum(file.stat().st_size for file in directory.glob("ranktrace.out/*.clog2"))
        figures = (100 * result["interrupted"], 100 * result["other_threads"], written / 1000, 100 * reported)
        return Load(*(figure / result["seconds"] for figure in figures))


def measure_round(bench: Bench, seconds: float) -> list[Load]:
    """One for each setup.

    What the machine's own interrupts cost drifts by 1% from second to second. So the gaps are taken from runs that
    share a core in slices of milliseconds, and meet the same noise. The flusher works by the wall clock, so its time
    and the trace's size are taken from runs that are alone.
    """
    core = max(os.sched_getaffinity(0))
    with ThreadPoolExecutor(len(SETUPS)) as pool:
        together = list(pool.map(lambda setup: measure_load(bench, seconds, setup, core), SETUPS))
    return [
        replace(measure_load(bench, seconds, setup), interrupted_percent=load.interrupted_percent)
        for setup, load in zip(SETUPS, together, strict=True)
    ]


def while_computing(bench: Bench, seconds: float) -> list[str]:
    """Prints the table, and returns the targets that are missed."""
    loads: dict[str, list[Load]] = {setup: [] for setup in SETUPS}
    print(f"Medians of {bench.rounds} runs of {seconds:g} s of computation, in percent of its CPU time.")
    print_row("", "lost to", "other", "added", "", "", "trace")
    print_row("counters", "gaps", "threads", "median", "least", "most", "kB/s")
    for _ in range(bench.rounds):
        for setup, load in zip(SETUPS, measure_round(bench, seconds), strict=True):
            loads[setup].append(load)
    added = {
        setup: [load.percent - base.percent for load, base in zip(runs, loads["untraced"], strict=True)]
        for setup, runs in loads.items()
    }
    sizes = {setup: median(load.trace_kb for load in runs) for setup, runs in loads.items()}
    for setup, runs in loads.items():
        parts = (median(load.interrupted_percent for load in runs), median(load.other_threads_percent for load in runs))
        spread = (median(added[setup]), min(added[setup]), max(added[setup]))
        print_row(setup, *(f"{percent:.2f}" for percent in (*parts, *spread)), f"{sizes[setup]:.1f}")

    reported = median(load.reported_percent for load in loads["defaults"])
    print(f"With the defaults, the report gives the cost as {reported:.2f}%.")
    missed = at_most("compute: the added CPU time in percent", median(added["defaults"]), MAX_ADDED_PERCENT)
    missed += within_twice("compute", reported, median(added["defaults"]))
    return missed + at_most("compute: the trace's size in kB a second", sizes["defaults"], MAX_KB_PER_SECOND)
