"""What tracing adds to whole programs: an empty one, LAMMPS and ScaLAPACK's LU test."""

import resource
import shutil
from dataclasses import dataclass
from math import sqrt
from pathlib import Path
from statistics import mean, median, stdev

from runs import Bench, at_most, output_of

INPUTS = Path(__file__).parent / "inputs"
MAX_START_SHARE = 0.25
# Whole runs vary more than calls do, so they get more rounds.
MORE_ROUNDS = 8
# Student's t for 95% on both sides, rounded up, by the least number of pairs for which it holds.
T_95 = {8: 2.37, 16: 2.14, 24: 2.07, 40: 2.03}


@dataclass(frozen=True)
class Program:
    name: str
    launcher: str
    command: tuple[str, ...]
    input: str
    max_percent: float


PROGRAMS = (
    Program("lammps", "mpirun.openmpi", ("lmp", "-in", "liquid.lammps", "-log", "none"), "liquid.lammps", 1),
    Program("xdlu", "mpirun.mpich", ("/usr/lib/x86_64-linux-gnu/scalapack/mpich-tests/xdlu",), "LU.dat", 5),
)


def cpu_seconds(command: list[str], directory: Path) -> float:
    """Of the command and all its descendants."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output_of(command, directory)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def start_up(bench: Bench) -> list[str]:
    """Prints the figures, and returns the targets that are missed."""
    times: dict[str, list[float]] = {"untraced": [], "ranktrace": [], "eztrace": []}
    for tool in [*times] * bench.rounds * MORE_ROUNDS:
        with bench.directory() as directory:
            command = ["mpirun.mpich", "-n", "1", *bench.tracer(tool), str(bench.programs / "callcost"), "barrier", "1"]
            times[tool].append(1000 * cpu_seconds(command, directory))
            if tool == "ranktrace":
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


def on_two_ranks(bench: Bench, program: Program) -> list[str]:
    """Prints the figures, and returns the targets that are missed."""
    percents, lengths, calls = [], [], 0
    for pair in range(bench.rounds * MORE_ROUNDS):
        seconds = {}
        # The order changes, so that what one run leaves to the next falls on both alike.
        for tool in ("untraced", "ranktrace")[:: 1 if pair % 2 else -1]:
            with bench.directory() as directory:
                shutil.copy(INPUTS / program.input, directory)
                command = [program.launcher, "-n", "2", *bench.tracer(tool), *program.command]
                seconds[tool] = cpu_seconds(command, directory)
                if tool == "ranktrace":
                    calls = sum(row["count"] for row in bench.whole_report(directory)["calls"])
        percents.append(100 * (seconds["ranktrace"] / seconds["untraced"] - 1))
        lengths.append(seconds["untraced"])
    added, sentence = added_cost(percents)
    print(f"{program.name} takes {median(lengths):.2f} s of CPU time for {calls:,} calls. {sentence}")
    return at_most(f"{program.name}: the added CPU time in percent", added, program.max_percent)
