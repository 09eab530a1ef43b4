"""What tracing adds to threads that switch all the time."""

import os
from statistics import median

from runs import Bench, at_most, figures_in, output_of, within_twice

MAX_ADDED_PERCENT = 10.0
HANDOVERS = 2_000_000


def measure(bench: Bench, tool: str) -> tuple[float, float]:
    """The seconds of CPU time that the process took, and those that its report gives as the cost of tracing."""
    with bench.directory() as directory:
        pin = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
        command = [*pin, *bench.tracer(tool), str(bench.programs / "handover"), str(HANDOVERS)]
        seconds = figures_in(output_of(command, directory))["cpu_seconds"]
        return seconds, 0.0 if tool == "untraced" else bench.whole_report(directory)["run"]["tracing"]["seconds"]


def while_switching(bench: Bench) -> list[str]:
    """Prints the figures, and returns the targets that are missed."""
    pairs = [(measure(bench, "untraced")[0], *measure(bench, "defaults")) for _ in range(bench.rounds)]
    added = median(100 * (traced / untraced - 1) for untraced, traced, _ in pairs)
    reported = median(100 * cost / untraced for untraced, _, cost in pairs)
    print(f"Two threads that hand over a futex on one core take {added:.1f}% more, and report {reported:.1f}%.")
    missed = at_most("switches: the added CPU time in percent", added, MAX_ADDED_PERCENT)
    return missed + within_twice("switches", reported, added)
