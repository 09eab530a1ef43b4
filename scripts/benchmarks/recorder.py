"""Measures what recording costs.

Exits 1 if a target is missed, and 2 if a run failed or a trace lacks calls or samples. scripts/bench builds what this
needs.
"""

import argparse
import os
import sys
from pathlib import Path

from calls import KERNELS, beside_eztrace, by_path, two_threads
from compute import while_computing
from files import on_files
from openmp import in_teams, on_gromacs
from programs import PROGRAMS, on_two_ranks, packed_size, start_up
from runs import Bench, BenchError
from switches import while_switching


def main() -> int:
    others = ["threads", "paths", "start", "compute", "switches", "files", "openmp", "gromacs"]

    names = [*(part.name for part in KERNELS), *others, *(part.name for part in PROGRAMS)]
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measures what tracing adds to calls, to programs and to computation.",
        epilog="Example: scripts/bench --kernel barrier --rounds 9",
    )
    parser.add_argument("ranktrace", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("programs", type=Path, help=argparse.SUPPRESS)
    parser.add_argument(
        "--rounds", type=int, default=5, help="runs with each tool; whole programs get 8 times as many (default: 5)"
    )
    parser.add_argument("--kernel", action="append", choices=names, help="only this one; may be repeated")
    parser.add_argument("--seconds", type=float, default=5, help="length of a run of compute (default: 5)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 1 <= options.seconds <= 3600:
        parser.error("--seconds must be from 1 to 3600")

    print(f"Load average at the start: {os.getloadavg()[0]:.2f}")
    bench, chosen = Bench(options.ranktrace, options.programs, options.rounds), options.kernel or names
    missed = []
    if kernels := [kernel for kernel in KERNELS if kernel.name in chosen]:
        missed += beside_eztrace(bench, kernels)
    if "threads" in chosen:
        missed += two_threads(bench)
    if "paths" in chosen:
        missed += by_path(bench)
    if "start" in chosen:
        missed += start_up(bench)
    for program in PROGRAMS:
        if program.name in chosen:
            missed += packed_size(bench, program) + on_two_ranks(bench, program)
    if "compute" in chosen:
        missed += while_computing(bench, options.seconds)
    if "switches" in chosen:
        missed += while_switching(bench)
    if "files" in chosen:
        missed += on_files(bench)
    if "openmp" in chosen:
        missed += in_teams(bench)
    if "gromacs" in chosen:
        missed += on_gromacs(bench)
    for line in missed:
        print(f"too costly: {line}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        print(f"bench: {error}", file=sys.stderr)
        sys.exit(2)
