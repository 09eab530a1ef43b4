"""What tracing adds to whole programs, and how small their packed calls are."""

import resource
import shutil
from dataclasses import dataclass
from math import sqrt
from pathlib import Path
from statistics import mean, median, stdev

from runs import Bench, at_most, output_of

INPUTS = Path(__file__).parent / "inputs"
MAX_START_SHARE = 0.25
MAX_PACKED_BYTES = 8
# As in docs/format.md.
PREAMBLE_BYTES, BLOCK_BYTES, BLOCK_HEADER_BYTES, NOTE = 1024, 16384, 72, 3
# Whole runs vary more than calls do, so they get more rounds.
MORE_ROUNDS = 8
# Student's t for 95% on both sides, rounded up, by the least number of pairs for which it holds.
T_95 = {8: 2.37, 16: 2.14, 24: 2.07, 40: 2.03}


@dataclass(frozen=True)
class Program:
    name: str
    launcher: str
    command: tuple[str, ...]
    input: Path
    max_percent: float | None = None
    """`None` if it is not timed."""
    max_share: float | None = None
    """Of what EZTrace adds. `None` if that is not measured."""


XDLU = "/usr/lib/x86_64-linux-gnu/scalapack/mpich-tests/xdlu"
SILICON = INPUTS.parents[1] / "checks/real-inputs/silicon.pwi"
PROGRAMS = (
    Program("lammps", "mpirun.openmpi", ("lmp", "-in", "liquid.lammps", "-log", "none"), INPUTS / "liquid.lammps", 1),
    Program("xdlu", "mpirun.mpich", (XDLU,), INPUTS / "LU.dat", 8, 1 / 3),
    Program("pw.x", "mpirun.openmpi", ("pw.x", "-in", SILICON.name), SILICON),
)


def cpu_seconds(command: list[str], directory: Path) -> float:
    """Of the command and all its descendants."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output_of(command, directory)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def start_up(bench: Bench) -> list[str]:
    """Prints the figures, and returns the targets that are missed."""
    times: dict[str, list[float]] = {"untraced": [], "defaults": [], "eztrace": []}
    for tool in [*times] * bench.rounds * MORE_ROUNDS:
        with bench.directory() as directory:
            command = ["mpirun.mpich", "-n", "1", *bench.tracer(tool), str(bench.programs / "callcost"), "barrier", "1"]
            times[tool].append(1000 * cpu_seconds(command, directory))
            if tool == "defaults":
                bench.whole_report(directory)
    untraced, ours, theirs = (median(runs) for runs in times.values())
    share = (ours - untraced) / (theirs - untraced)
    print(
        f"Start-up and exit take {untraced:.1f} ms of CPU time, in the median of {len(times['untraced'])} runs. "
        f"ranktrace adds {ours - untraced:.1f} and EZTrace {theirs - untraced:.1f}: a share of {share:.2f}."
    )
    return at_most("start: our share of what EZTrace adds", share, MAX_START_SHARE)


def added_cost(percents: list[float]) -> tuple[float, str]:
    """The mean of what tracing added in each pair of runs, and a sentence that gives it with Student's interval."""
    t = min(value for pairs, value in T_95.items() if pairs <= len(percents))
    added, margin = mean(percents), t * stdev(percents) / sqrt(len(percents))
    return added, (
        f"Tracing adds {added:.1f}%, "
        f"or with 95% confidence {added - margin:.1f} to {added + margin:.1f}%, over {len(percents)} pairs of runs."
    )


def run_program(bench: Bench, program: Program, tool: str, directory: Path) -> float:
    """Returns the CPU time."""
    shutil.copy(program.input, directory)
    return cpu_seconds([program.launcher, "-n", "2", *bench.tracer(tool), *program.command], directory)


def packed_bytes(file: Path) -> int:
    """The size of a file's packed calls, with all framing. Stacks, samples and totals are notes, and do not count."""
    data, size = file.read_bytes(), 0
    for start in range(PREAMBLE_BYTES, len(data) - BLOCK_BYTES, BLOCK_BYTES):
        if data[start + 24 : start + 28] == b"RTpk":
            at, size = start + BLOCK_HEADER_BYTES, size + BLOCK_HEADER_BYTES
            while at + 7 < start + BLOCK_BYTES and data[at + 6] != 0:
                length = 7 + int.from_bytes(data[at + 4 : at + 6])
                at, size = at + length, size + (0 if data[at + 6] & 0x3F == NOTE else length)
    return size


def packed_size(bench: Bench, program: Program) -> list[str]:
    """Prints the figures, and returns the targets that are missed."""
    with bench.directory() as directory:
        run_program(bench, program, "packed", directory)
        calls = sum(row["count"] for row in bench.whole_report(directory)["calls"])
        packed = sum(map(packed_bytes, directory.glob("ranktrace.out/*.clog2")))
    print(f"{program.name} makes {calls:,} calls, and a packed call takes {packed / calls:.1f} bytes.")
    return at_most(f"{program.name}: the size of a packed call in bytes", packed / calls, MAX_PACKED_BYTES)


def on_two_ranks(bench: Bench, program: Program) -> list[str]:
    """Prints the figures, and returns the targets that are missed."""
    if program.max_percent is None:
        return []
    tools = ["untraced", "defaults", "eztrace"][: 3 if program.max_share else 2]
    seconds: dict[str, list[float]] = {tool: [] for tool in tools}
    for turn in range(bench.rounds * MORE_ROUNDS):
        # The order changes, so that what one run leaves to the next falls on all alike.
        for tool in tools[:: 1 if turn % 2 else -1]:
            with bench.directory() as directory:
                seconds[tool].append(run_program(bench, program, tool, directory))
                if tool == "defaults":
                    bench.whole_report(directory)
    untraced, *traced = seconds.values()
    costs = [added_cost([100 * (own / bare - 1) for own, bare in zip(runs, untraced, strict=True)]) for runs in traced]
    print(f"{program.name} takes {median(untraced):.2f} s of CPU time. {costs[0][1]}")
    missed = at_most(f"{program.name}: the added CPU time in percent", costs[0][0], program.max_percent)
    for theirs, sentence in costs[1:]:
        print(f"With EZTrace: {sentence} Our share of that is {costs[0][0] / theirs:.2f}.")
        missed += at_most(f"{program.name}: our share of what EZTrace adds", costs[0][0] / theirs, program.max_share)
    return missed
