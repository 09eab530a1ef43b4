"""What tracing adds to OpenMP's regions and barriers, and to GROMACS with two threads."""

import shlex
import shutil
from pathlib import Path
from statistics import median

from programs import MORE_ROUNDS, added_cost, cpu_seconds
from runs import Bench, BenchError, at_most, figures_in, output_of, print_row

MAX_ADDED_NS = {"region": 150.0, "barrier": 80.0}
MAX_GROMACS_PERCENT = 1.5
COUNT = 3_000_000
# EZTrace keeps every event, so it gets fewer.
EZTRACE_COUNT = 200_000
GROMACS_INPUTS = Path(__file__).parents[1] / "checks" / "real-inputs"
GROMACS_PREPARATION = (
    "gmx solvate -cs spc216.gro -box 3.5 -o water.gro -p water.top",
    "gmx grompp -f relax.mdp -c water.gro -p water.top -o relax.tpr",
    "gmx mdrun -s relax.tpr -ntmpi 1 -ntomp 1 -c relaxed.gro",
    "gmx grompp -f water.mdp -c relaxed.gro -p water.top -o water.tpr",
)


def each_ns(bench: Bench, tool: str, runtime: str, kernel: str, threads: int) -> float:
    """The CPU time of one thread's part, with the tracer's own threads."""
    count = EZTRACE_COUNT if tool == "eztrace" else COUNT
    with bench.directory() as directory:
        tracer = bench.tracer(tool, "openmp" if runtime == "libgomp" else "ompt")
        program = [str(bench.programs / f"teams.{runtime}"), kernel, str(count)]
        command = ["timeout", "120", "env", f"OMP_NUM_THREADS={threads}", *tracer, *program]
        seconds = figures_in(output_of(command, directory))["cpu_seconds"]
        if tool == "defaults":
            function = "omp_parallel" if kernel == "region" else "omp_barrier"
            rows = bench.whole_report(directory)["calls"]
            if sum(row["count"] for row in rows if row["function"] == function) != count * threads:
                raise BenchError(f"the trace of {' '.join(program)} lacks calls")
        return float(1e9 * seconds / count / threads)


def in_teams(bench: Bench) -> list[str]:
    """Prints the figures, and returns the targets that are missed."""
    missed = []
    print(f"CPU ns for one thread's part, in the median of {bench.rounds} runs.")
    print_row("kernel", "runtime", "threads", "untraced", "added", "target", "bare", "eztrace")
    for kernel, target in MAX_ADDED_NS.items():
        for case in [(runtime, kernel, threads) for runtime in ("libgomp", "libomp") for threads in (1, 2)]:
            tools = ("defaults", "untraced", "bare")
            rounds = [{tool: each_ns(bench, tool, *case) for tool in tools} for _ in range(bench.rounds)]
            untraced = median(ns["untraced"] for ns in rounds)
            added, bare = (median(ns[tool] - ns["untraced"] for ns in rounds) for tool in ("defaults", "bare"))
            try:
                theirs = f"{each_ns(bench, 'eztrace', *case) - untraced:.0f}"
            except (BenchError, StopIteration):
                theirs = "fails"
            print_row(kernel, case[0], str(case[2]), *(f"{ns:.0f}" for ns in (untraced, added, target, bare)), theirs)
            missed += at_most(f"{kernel} on {case[0]} in a team of {case[2]}: the added ns", added, target)
    return missed


def on_gromacs(bench: Bench) -> list[str]:
    """Prints the figures, and returns the targets that are missed."""
    percents, lengths = [], []
    with bench.directory() as inputs:
        shutil.copytree(GROMACS_INPUTS, inputs, dirs_exist_ok=True)
        for line in GROMACS_PREPARATION:
            output_of(shlex.split(line), inputs)
        program = ["gmx", "mdrun", "-s", str(inputs / "water.tpr"), "-ntmpi", "1", "-ntomp", "2", "-nsteps", "1500"]
        for pair in range(bench.rounds * MORE_ROUNDS):
            seconds = {}
            for tool in ("untraced", "defaults")[:: 1 if pair % 2 else -1]:
                with bench.directory() as directory:
                    seconds[tool] = cpu_seconds(["timeout", "600", *bench.tracer(tool), *program], directory)
                    if tool == "defaults" and not bench.whole_report(directory)["openmp"]:
                        raise BenchError("the trace of GROMACS has no parallel regions")
            percents.append(100 * (seconds["defaults"] / seconds["untraced"] - 1))
            lengths.append(seconds["untraced"])
    added, sentence = added_cost(percents)
    print(f"GROMACS with two threads takes {median(lengths):.2f} s of CPU time. {sentence}")
    return at_most("gromacs: the added CPU time in percent", added, MAX_GROMACS_PERCENT)
