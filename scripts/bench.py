"""Runs callcost's kernels untraced, traced and under EZTrace, and compute with and without perf events.

The runs take turns, and their medians are judged. Exits 1 if a limit is exceeded, and 2 if a run failed or a trace
lacks calls or samples. scripts/bench builds what this needs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

MAX_SHARE_OF_EZTRACE = 0.25
MAX_ADDED_MIB = 16
TOOLS = ("untraced", "ranktrace", "eztrace")

MAX_ADDED_PERCENT = 1.0
MAX_KB_PER_SECOND = 50.0
COMPUTE = "compute"
SETUPS = ("untraced", "none", "defaults")


@dataclass(frozen=True)
class Kernel:
    name: str
    ranks: int
    iterations: int
    functions: tuple[str, ...]
    """Those that one iteration calls once, and that the report must show."""
    judged: bool = False


KERNELS = (
    Kernel("self", 1, 1_000_000, ("MPI_Irecv", "MPI_Send", "MPI_Wait"), judged=True),
    Kernel("barrier", 1, 3_000_000, ("MPI_Barrier",), judged=True),
    Kernel("poll", 1, 3_000_000, ("MPI_Iprobe",)),
    Kernel("mutex", 1, 10_000_000, ()),
    Kernel("region", 1, 2_000_000, ()),
    Kernel("pingpong", 2, 300_000, ("MPI_Send", "MPI_Recv")),
)


@dataclass(frozen=True)
class Cost:
    cpu_ns: float
    """Per call, of the whole process, background threads included."""
    trace_bytes: float
    """Per call."""
    peak_mib: float


@dataclass(frozen=True)
class Load:
    """On a rank that only computes, for each second that it does."""

    interrupted_percent: float
    other_threads_percent: float
    trace_kb: float

    @property
    def percent(self) -> float:
        return self.interrupted_percent + self.other_threads_percent


class BenchError(Exception):
    """The figures would mean nothing."""


def output_of(command: list[str], directory: Path) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RANKTRACE_")}
    environment["UCX_TLS"] = "self,sm"
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BenchError(f"{' '.join(command)} ended with status {done.returncode}:\n{done.stderr}")
    return done.stdout


def check_trace(ranktrace: Path, directory: Path, kernel: Kernel) -> None:
    """A tracer that drops calls, or stops its timeline, would look cheap."""
    report = json.loads(output_of([str(ranktrace), "report", "ranktrace.out", "--json"], directory))
    run = report["run"]
    if not run["complete"] or run["lost_events"] != 0 or run["timeline_share"] != 1:
        raise BenchError(f"the trace of {kernel.name} is not whole: {run}")
    counts = {
        name: sum(row["count"] for row in report["calls"] if row["function"] == name) for name in kernel.functions
    }
    counts |= {row["name"]: row["count"] for row in report["regions"]}
    for name, count in (counts or {"uncontended locks": run["uncontended_locks"]}).items():
        if count < kernel.ranks * kernel.iterations:
            raise BenchError(f"the trace of {kernel.name} holds only {count} {name}")


def measure(ranktrace: Path, callcost: Path, kernel: Kernel, tool: str) -> Cost:
    with tempfile.TemporaryDirectory(dir=callcost.parent) as name:
        directory = Path(name)
        library = output_of([str(ranktrace), "lib-path"], directory).strip()
        tracer = {
            "untraced": [],
            "ranktrace": ["env", f"LD_PRELOAD={library}", "RANKTRACE_MAX_SIZE=1T"],
            "eztrace": ["eztrace", "-t", "mpich"],
        }[tool]
        launcher = ["mpirun.mpich", "-n", str(kernel.ranks), "/usr/bin/time", "-a", "-o", "peak_kib", "-f", "%M"]
        printed = output_of([*launcher, *tracer, str(callcost), kernel.name, str(kernel.iterations)], directory)
        result = json.loads(next(line for line in printed.splitlines() if line.startswith('{"kernel"')))
        if tool == "ranktrace":
            check_trace(ranktrace, directory, kernel)
        written = sum(file.stat().st_size for file in directory.glob("*/**/*") if file.is_file())
        peak_kib = max(map(int, (directory / "peak_kib").read_text().split()))
        return Cost(result["cpu_ns"], written / result["calls"] / kernel.ranks, peak_kib / 1024)


def medians(costs: list[Cost]) -> Cost:
    return Cost(
        median(cost.cpu_ns for cost in costs),
        median(cost.trace_bytes for cost in costs),
        median(cost.peak_mib for cost in costs),
    )


def print_row(*cells: str) -> None:
    print(f"{cells[0]:<9}" + "".join(f"{cell:>10}" for cell in cells[1:]), flush=True)


def judge(kernel: Kernel, untraced: Cost, ours: Cost, theirs: Cost) -> list[str]:
    """Prints the kernel's row, and returns the limits that it exceeds."""
    added, their_added = ours.cpu_ns - untraced.cpu_ns, theirs.cpu_ns - untraced.cpu_ns
    added_mib = ours.peak_mib - untraced.peak_mib
    # EZTrace's MPI module leaves locks and our regions alone, so there the divisor would be noise.
    ratio = f"{added / their_added:.2f}" if kernel.functions and their_added > 0 else "-"
    times = (untraced.cpu_ns, ours.cpu_ns, theirs.cpu_ns, added, their_added)
    sizes = (ours.trace_bytes, theirs.trace_bytes, added_mib)
    print_row(kernel.name, *(f"{ns:.1f}" for ns in times), ratio, *(f"{size:.1f}" for size in sizes))

    exceeded = []
    if kernel.judged and added > MAX_SHARE_OF_EZTRACE * their_added:
        exceeded.append(f"{kernel.name}: adds {added:.1f} ns, over a quarter of EZTrace's {their_added:.1f} ns")
    if added_mib >= MAX_ADDED_MIB:
        exceeded.append(f"{kernel.name}: adds {added_mib:.1f} MiB, and the limit is {MAX_ADDED_MIB} MiB")
    return exceeded


def check_samples(ranktrace: Path, directory: Path, seconds: float) -> None:
    """Perf events that were refused would look cheap."""
    report = json.loads(output_of([str(ranktrace), "report", "ranktrace.out", "--json"], directory))
    sampled = sum(row["seconds"] for row in report["hotspots"])
    counted = sum(row["value"] or 0 for row in report["counters"] if row["name"] == "task-clock") / 1e9
    if min(sampled, counted) < 0.8 * seconds:
        raise BenchError(
            f"of {seconds:.1f} s, {sampled:.1f} were sampled and {counted:.1f} counted: see `ranktrace doctor`"
        )


def measure_load(ranktrace: Path, compute: Path, seconds: float, setup: str, core: int | None = None) -> Load:
    with tempfile.TemporaryDirectory(dir=compute.parent) as name:
        directory = Path(name)
        preload = "LD_PRELOAD=" + output_of([str(ranktrace), "lib-path"], directory).strip()
        settings = {"untraced": [], "none": [preload, "RANKTRACE_COUNTERS=none"], "defaults": [preload]}[setup]
        pin = [] if core is None else ["taskset", "-c", str(core)]
        printed = output_of(["mpirun.mpich", "-n", "1", *pin, "env", *settings, str(compute), str(seconds)], directory)
        result = json.loads(next(line for line in printed.splitlines() if line.startswith('{"seconds"')))
        if setup == "defaults":
            check_samples(ranktrace, directory, seconds)
        written = sum(file.stat().st_size for file in directory.glob("ranktrace.out/*.clog2"))
        figures = (100 * result["interrupted"], 100 * result["other_threads"], written / 1000)
        return Load(*(figure / result["seconds"] for figure in figures))


def measure_round(ranktrace: Path, compute: Path, seconds: float) -> list[Load]:
    """One for each setup.

    What the machine's own interrupts cost drifts by 1% from second to second. So the gaps are taken from runs that
    share a core in slices of milliseconds, and meet the same noise. The flusher works by the wall clock, so its time
    and the trace's size are taken from runs that are alone.
    """
    core = max(os.sched_getaffinity(0))
    with ThreadPoolExecutor(len(SETUPS)) as pool:
        together = list(pool.map(lambda setup: measure_load(ranktrace, compute, seconds, setup, core), SETUPS))
    return [
        replace(measure_load(ranktrace, compute, seconds, setup), interrupted_percent=load.interrupted_percent)
        for setup, load in zip(SETUPS, together, strict=True)
    ]


def bench_compute(ranktrace: Path, compute: Path, rounds: int, seconds: float) -> list[str]:
    """Prints the table, and returns the limits that are exceeded."""
    loads: dict[str, list[Load]] = {setup: [] for setup in SETUPS}
    print(f"Medians of {rounds} runs of {seconds:g} s of computation, in percent of its CPU time.")
    print_row("", "lost to", "other", "added", "", "", "trace")
    print_row("counters", "gaps", "threads", "median", "least", "most", "kB/s")
    for _ in range(rounds):
        for setup, load in zip(SETUPS, measure_round(ranktrace, compute, seconds), strict=True):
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

    exceeded = []
    if (percent := median(added["defaults"])) >= MAX_ADDED_PERCENT:
        exceeded.append(f"{COMPUTE}: adds {percent:.2f}% of CPU time, and the limit is {MAX_ADDED_PERCENT:g}%")
    if (size := sizes["defaults"]) >= MAX_KB_PER_SECOND:
        exceeded.append(f"{COMPUTE}: writes {size:.1f} kB a second, and the limit is {MAX_KB_PER_SECOND:g} kB")
    return exceeded


def bench_calls(ranktrace: Path, callcost: Path, rounds: int, kernels: list[Kernel]) -> list[str]:
    """Prints the table, and returns the limits that are exceeded."""
    print(f"Medians of {rounds} runs, per call.")
    print_row("", "CPU ns", "", "", "added ns", "", "ours over", "bytes", "", "added MiB")
    print_row("kernel", *TOOLS, *TOOLS[1:], "eztrace", *TOOLS[1:], "ranktrace")
    exceeded = []
    for kernel in kernels:
        costs: dict[str, list[Cost]] = {tool: [] for tool in TOOLS}
        for tool in TOOLS * rounds:
            costs[tool].append(measure(ranktrace, callcost, kernel, tool))
        exceeded += judge(kernel, *(medians(costs[tool]) for tool in TOOLS))
    return exceeded


def main() -> int:
    names = [*(kernel.name for kernel in KERNELS), COMPUTE]
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description="Measures what tracing adds to a call and to computation."
    )
    parser.add_argument("ranktrace", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("programs", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=5, help="runs of each kernel with each tool (default: 5)")
    parser.add_argument("--kernel", action="append", choices=names, help="only this one; may be repeated")
    parser.add_argument("--seconds", type=float, default=5, help="length of a run of compute (default: 5)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 1 <= options.seconds <= 3600:
        parser.error("--seconds must be from 1 to 3600")

    print(f"Load average at the start: {os.getloadavg()[0]:.2f}")
    chosen = options.kernel or names
    exceeded = []
    if kernels := [kernel for kernel in KERNELS if kernel.name in chosen]:
        exceeded += bench_calls(options.ranktrace, options.programs / "callcost", options.rounds, kernels)
    if COMPUTE in chosen:
        exceeded += bench_compute(options.ranktrace, options.programs / COMPUTE, options.rounds, options.seconds)
    for line in exceeded:
        print(f"too costly: {line}", file=sys.stderr)
    return 1 if exceeded else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        print(f"bench: {error}", file=sys.stderr)
        sys.exit(2)
