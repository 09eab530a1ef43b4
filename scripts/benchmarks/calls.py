"""What tracing adds to one call: beside EZTrace, with two threads beside one, and with many or long paths."""

from dataclasses import dataclass, replace
from statistics import median

from runs import Bench, BenchError, at_most, figures_in, output_of, print_row, trace_bytes

TOOLS = ("untraced", "packed", "plain", "eztrace")
MAX_PLAIN_SHARE = 1 / 2
MAX_ADDED_MIB = 16
MAX_TWO_OVER_ONE = 1.2
MAX_OVER_PLAIN_PATH = 2.0


@dataclass(frozen=True)
class Kernel:
    name: str
    iterations: int
    functions: tuple[str, ...]
    """The functions or regions that the report must show."""
    max_share: float | None = None
    """Of the CPU time that EZTrace adds, in the packed stage. `None` if it does not see the calls."""
    max_bytes: float | None = None
    """In the plain stage: a tenth above what MPE writes for a call."""
    program: str = "callcost"
    launcher: tuple[str, ...] = ("mpirun.mpich", "-n", "1")
    module: str = "mpich"


KERNELS = (
    Kernel("self", 1_000_000, ("MPI_Irecv", "MPI_Send", "MPI_Wait"), 1 / 6, 1.1 * 118),
    Kernel("varied", 1_000_000, ("MPI_Irecv", "MPI_Send", "MPI_Wait"), 1 / 6, 1.1 * 118),
    Kernel("barrier", 3_000_000, ("MPI_Barrier",), 1 / 6, 1.1 * 64),
    Kernel("pingpong", 300_000, ("MPI_Send", "MPI_Recv"), 1 / 6, launcher=("mpirun.mpich", "-n", "2")),
    Kernel("poll", 3_000_000, ("MPI_Iprobe",), 1 / 8),
    Kernel("testany", 3_000_000, ("MPI_Testany",), 1 / 8),
    Kernel("mutex", 2_000_000, (), 1 / 40, program="lockcost", launcher=(), module="pthread"),
    Kernel("region", 2_000_000, ("assemble",)),
)

# Under MPI_THREAD_MULTIPLE, MPICH's calls would all queue for one lock.
OPEN_MPI = ("mpirun.openmpi", "-n", "1", "--bind-to", "none")
ONE_THREAD = Kernel("1-thread", 3_000_000, ("MPI_Barrier",), program="callcost.openmpi", launcher=OPEN_MPI)


@dataclass(frozen=True)
class Cost:
    cpu_ns: float
    """Per call, of the whole process, background threads included."""
    trace_bytes: float
    """Per call."""
    peak_mib: float


def measure(bench: Bench, kernel: Kernel, tool: str) -> Cost:
    with bench.directory() as directory:
        timed = [*kernel.launcher, "/usr/bin/time", "-a", "-o", "peak_kib", "-f", "%M"]
        program = [str(bench.programs / kernel.program), kernel.name, str(kernel.iterations)]
        result = figures_in(output_of([*timed, *bench.tracer(tool, kernel.module), *program], directory))
        peaks_kib = [int(word) for word in (directory / "peak_kib").read_text().split()]
        written = trace_bytes(directory)
        calls = result["calls"] * len(peaks_kib)
        if tool in ("packed", "plain"):
            report = bench.whole_report(directory)
            traced = sum(row["count"] for row in report["calls"] if row["function"] in kernel.functions)
            # A region's two calls count as one, and so do a lock's.
            traced += 2 * sum(row["count"] for row in report["regions"] if row["name"] in kernel.functions)
            if (traced if kernel.functions else 2 * report["run"]["uncontended_locks"]) < calls:
                raise BenchError(f"the trace of {kernel.name} lacks some of its {calls} calls")
        elif tool == "eztrace" and kernel.max_share and written < calls:
            raise BenchError(f"EZTrace wrote only {written} bytes for the {calls} calls of {kernel.name}")
        return Cost(result["cpu_ns"], written / calls, max(peaks_kib) / 1024)


def in_turns(bench: Bench, runs: list[tuple[Kernel, str]]) -> list[Cost]:
    """The medians of each."""
    rounds = [[measure(bench, *run) for run in runs] for _ in range(bench.rounds)]
    return [
        Cost(*(median(getattr(cost, name) for cost in costs) for name in ("cpu_ns", "trace_bytes", "peak_mib")))
        for costs in zip(*rounds, strict=True)
    ]


def beside_eztrace(bench: Bench, kernels: list[Kernel]) -> list[str]:
    """Prints the table, and returns the targets that are missed."""
    print(f"Medians of {bench.rounds} runs, per call.")
    print_row("", "CPU ns", "added ns", "", "", "share", "", "", "bytes", "", "", "added MiB")
    print_row("kernel", "untraced", *TOOLS[1:], "packed", "target", "plain", *TOOLS[1:], "packed")
    missed = []
    for kernel in kernels:
        untraced, *traced = in_turns(bench, [(kernel, tool) for tool in TOOLS])
        added = [cost.cpu_ns - untraced.cpu_ns for cost in traced]
        packed_share, plain_share = (ns / added[-1] if kernel.max_share else 0 for ns in added[:2])
        added_mib = traced[0].peak_mib - untraced.peak_mib
        print_row(
            kernel.name,
            *(f"{ns:.1f}" for ns in (untraced.cpu_ns, *added)),
            *(f"{ratio:.3f}" if kernel.max_share else "-" for ratio in (packed_share, kernel.max_share, plain_share)),
            *(f"{size:.1f}" for size in (*(cost.trace_bytes for cost in traced), added_mib)),
        )
        missed += at_most(f"{kernel.name}: our share of what EZTrace adds, when packed", packed_share, kernel.max_share)
        missed += at_most(f"{kernel.name}: our share of what EZTrace adds, when plain", plain_share, MAX_PLAIN_SHARE)
        missed += at_most(f"{kernel.name}: the size of a plain call in bytes", traced[1].trace_bytes, kernel.max_bytes)
        missed += at_most(f"{kernel.name}: the added memory in MiB", added_mib, MAX_ADDED_MIB)
    return missed


def two_threads(bench: Bench) -> list[str]:
    kernels = (ONE_THREAD, replace(ONE_THREAD, name="2-threads"))
    costs = in_turns(bench, [(kernel, tool) for kernel in kernels for tool in TOOLS[:2]])
    one, two = (ours.cpu_ns - untraced.cpu_ns for untraced, ours in (costs[:2], costs[2:]))
    print(f"A call adds {one:.1f} ns in one thread, and {two:.1f} ns in two at once: {two / one:.2f} times as much.")
    return at_most("threads: the cost in two over that in one", two / one, MAX_TWO_OVER_ONE)


def by_path(bench: Bench) -> list[str]:
    """Prints what a call costs with 1,000 paths and with a deep one, and returns the targets that are missed."""
    kernels = [Kernel(name, 3_000_000, ("MPI_Barrier",)) for name in ("barrier", "paths", "deep")]
    costs = in_turns(bench, [(kernel, tool) for kernel in kernels for tool in TOOLS[:2]])
    plain, many, deep = (ours.cpu_ns - untraced.cpu_ns for untraced, ours in zip(costs[::2], costs[1::2], strict=True))
    print(f"A call adds {plain:.1f} ns by one short path, {many:.1f} ns by 1,000 and {deep:.1f} ns 40 frames down.")
    missed = at_most("paths: the cost with 1,000 paths over that with one", many / plain, MAX_OVER_PLAIN_PATH)
    return missed + at_most("paths: the cost 40 frames down over that at the top", deep / plain, MAX_OVER_PLAIN_PATH)
