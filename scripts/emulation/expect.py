"""expect.py PROGRAM: holds the JSON report on its input to what is known of a program that ran under emulation."""

import json
import sys
from typing import Any

Report = dict[str, Any]


def expect(holds: bool, what: str) -> None:
    if not holds:
        sys.exit(f"expect.py: not true: {what}")


def team(report: Report) -> None:
    """The scenario `team` of tests/programs/threads.c."""
    expect(report["run"]["complete"], "the trace is complete")
    for function, count in [("pthread_create", 4), ("pthread_barrier_wait", 40), ("sem_wait", 2000)]:
        rows = [row for row in report["calls"] if row["function"] == function]
        expect(sum(row["count"] for row in rows) == count, f"{function} was called {count} times")
        expect(all("threads.c:" in row["site"] for row in rows), f"{function} has its line")
    joins = [row["path"] for row in report["calls"] if row["function"] == "pthread_join"]
    expect(any(frame.startswith("main at") for path in joins for frame in path[1:]), "a path leads to main")


def uneven(report: Report) -> None:
    """uneven.c, which is beside this file."""
    expect(report["run"]["state"] == "dead", "the job is dead")
    for rank in [0, 1]:
        rows = [row for row in report["stack_counts"] if row["rank"] == rank and row["path"][0].startswith("spin")]
        counted, samples = (sum(row[key]["instructions"] for row in rows) for key in ["counts", "samples"])
        true = 40 * 2 * 20_000_000 * (rank + 1)
        print(f"Rank {rank} ran {true:,} instructions in spin, and {samples} samples give it {counted:,}.")
        expect(abs(counted / true - 1) < 0.1, "that is within a tenth")
        expect(sum(row["counts"]["cycles"] for row in rows) > 0, "spin has cycles")


if __name__ == "__main__":
    {"team": team, "uneven": uneven}[sys.argv[1]](json.load(sys.stdin))
