"""Runs callcost's kernels untraced, traced and under EZTrace, in turns, and judges the medians.

Exits 1 if a limit is exceeded, and 2 if a run failed or a trace lacks calls. scripts/bench builds what this needs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

MAX_SHARE_OF_EZTRACE = 0.25
MAX_ADDED_MIB = 16
TOOLS = ("untraced", "ranktrace", "eztrace")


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
    Kernel("pingpong", 2, 300_000, ("MPI_Send", "MPI_Recv")),
)


@dataclass(frozen=True)
class Cost:
    cpu_ns: float
    """Per call, of the whole process, background threads included."""
    trace_bytes: float
    """Per call."""
    peak_mib: float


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
    # EZTrace's MPI module leaves locks alone, so there the divisor would be noise.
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


def main() -> int:
    names = [kernel.name for kernel in KERNELS]
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Measures what tracing adds to one call.")
    parser.add_argument("ranktrace", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("callcost", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=5, help="runs of each kernel with each tool (default: 5)")
    parser.add_argument("--kernel", action="append", choices=names, help="only this one; may be repeated")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    print(f"Medians of {options.rounds} runs, per call. Load average at the start: {os.getloadavg()[0]:.2f}")
    print_row("", "CPU ns", "", "", "added ns", "", "ours over", "bytes", "", "added MiB")
    print_row("kernel", *TOOLS, *TOOLS[1:], "eztrace", *TOOLS[1:], "ranktrace")
    exceeded = []
    for kernel in KERNELS:
        if kernel.name in (options.kernel or names):
            costs: dict[str, list[Cost]] = {tool: [] for tool in TOOLS}
            for tool in TOOLS * options.rounds:
                costs[tool].append(measure(options.ranktrace, options.callcost, kernel, tool))
            exceeded += judge(kernel, *(medians(costs[tool]) for tool in TOOLS))
    for line in exceeded:
        print(f"too costly: {line}", file=sys.stderr)
    return 1 if exceeded else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        print(f"bench: {error}", file=sys.stderr)
        sys.exit(2)
