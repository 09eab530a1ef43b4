"""What tracing adds to a call on a file, to one on another kind of descriptor, and to `fputc`."""

from dataclasses import dataclass
from statistics import median

from runs import Bench, BenchError, at_most, figures_in, output_of


@dataclass(frozen=True)
class Kernel:
    name: str
    what: str
    calls: int
    most_added_ns: float


KERNELS = [
    Kernel("file", "A pread of 8 bytes from a file", 1_000_000, 120),
    Kernel("device", "A write to /dev/null", 2_000_000, 20),
    # No hook is in its way, so the target is only what can be told from nothing.
    Kernel("fputc", "An fputc", 100_000_000, 0.3),
]


def nanoseconds(bench: Bench, kernel: Kernel, tool: str) -> float:
    """The process's CPU time for one call."""
    with bench.directory() as directory:
        command = [*bench.tracer(tool), str(bench.programs / "filecost"), kernel.name, str(kernel.calls)]
        seconds: float = figures_in(output_of(command, directory))["cpu_seconds"]
        if tool != "untraced":
            rows = bench.whole_report(directory)["files"]
            reads = sum(row["count"] for row in rows if row["operation"] == "read" and row["file"].endswith("/data"))
            if reads != (kernel.calls if kernel.name == "file" else 0):
                raise BenchError(f"the trace of {kernel.name} has {reads} reads")
        return 1e9 * seconds / kernel.calls


def on_files(bench: Bench) -> list[str]:
    """Prints the figures, and returns the targets that are missed."""
    missed = []
    for kernel in KERNELS:
        pairs = [
            [nanoseconds(bench, kernel, tool) for tool in ["untraced", "defaults"]] for _ in range(3 * bench.rounds)
        ]
        alone, added = median(pair[0] for pair in pairs), median(traced - untraced for untraced, traced in pairs)
        print(f"{kernel.what} takes {alone:.1f} ns, and tracing adds {added:.1f} ns.")
        missed += at_most(f"{kernel.name}: the added time in ns", added, kernel.most_added_ns)
    return missed
