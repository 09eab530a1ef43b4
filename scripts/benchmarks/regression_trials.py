"""Runs regressions.c unchanged and with each regression built in, and counts the verdicts of `ranktrace check`.

Every other run has a busy loop beside it. Exits 1 if over 1% of the unchanged runs fail or under 95% of a regression's
runs do, and 2 if a run or a check went wrong. scripts/gate-trials builds what this needs.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "programs" / "regressions.c"
BASELINE_RUNS = 5
OTHER_BASELINES = 10
RUNS_TOGETHER = 3
MAX_FALSE_ALARMS = 0.01
MIN_CAUGHT = 0.95
TIME_LIMIT = 60
PLACEMENTS = {"one-core": 25, "own-cores": 1000}
"""With the steps of a run: separate cores change speed each by itself, and only a longer run averages that out."""


@dataclass(frozen=True)
class Change:
    name: str
    flags: tuple[str, ...] = ()
    figures: tuple[str, ...] = ()
    """It counts as caught only if one of these regressed, and not by a false alarm elsewhere."""


BASELINE = Change("baseline")
UNCHANGED = Change("unchanged")
REGRESSIONS = (
    Change("extra-collective", ("-DEXTRA_COLLECTIVE=1",), ("count",)),
    Change("doubled-messages", ("-DHALO=512",), ("bytes",)),
    Change("contended-lock", ("-DSHARED_LOCK=1",), ("lock_share",)),
    Change("20%-more-on-one-rank", ("-DLAST_SWEEPS=600",), ("load_balance", "instruction_balance", "wall_balance")),
    Change("doubled-by-work", ("-DSWEEPS=1000",), ("run_seconds", "compute_seconds", "instructions")),
    Change("doubled-by-sleep", ("-DSLEEPS=1",), ("run_seconds", "blocked_seconds")),
)


class TrialError(Exception):
    """The figures would mean nothing."""


def call(line: Sequence[str | Path], allowed: Sequence[int] = (0,)) -> str:
    # Unlike a kill, the signal that `timeout` sends reaches the ranks too.
    done = subprocess.run(["timeout", str(TIME_LIMIT), *line], capture_output=True, text=True, check=False)
    if done.returncode not in allowed:
        raise TrialError(f"{' '.join(map(str, line))} ended with {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout


def build(change: Change, folder: Path, steps: int) -> Path:
    """All but the baseline have their lines moved, as by a later commit."""
    source, program = folder / change.name / SOURCE.name, folder / change.name / "app"
    source.parent.mkdir(parents=True)
    source.write_text(("" if change == BASELINE else "\n" * 7) + SOURCE.read_text())
    call(["mpicc.mpich", "-O2", "-g", "-pthread", f"-DSTEPS={steps}", *change.flags, "-o", program, source])
    return program


@contextmanager
def busy_loop(confine: Sequence[str], wanted: bool) -> Iterator[None]:
    loop = subprocess.Popen([*confine, "sh", "-c", "while :; do :; done"]) if wanted else None
    try:
        yield
    finally:
        if loop:
            loop.kill()
            loop.wait()


def record(ranktrace: Path, folder: Path, placement: str, counts: dict[Change, int], steps: int) -> None:
    """The kinds of run are interleaved, so that all meet the same moods of the machine."""
    cores = sorted(os.sched_getaffinity(0))[-1 if placement == "one-core" else -2 :]
    confine = ["taskset", "-c", ",".join(map(str, cores))]
    runs = [(change, number) for change, count in counts.items() for number in range(count)]
    runs.sort(key=lambda run: run[1] / counts[run[0]])
    shutil.rmtree(folder, ignore_errors=True)
    programs = {change: build(change, folder, steps) for change in (BASELINE, *counts)}
    for change, number in [(BASELINE, number) for number in range(BASELINE_RUNS)] + runs:
        trace = folder / change.name / f"{number:03}.trace"
        with busy_loop(confine, change != BASELINE and number % 2 == 1):
            line = [*confine, "mpirun.mpich", "-n", "2", str(programs[change])]
            call([ranktrace, "run", "--max-size", "0", "-o", trace, "--", *line])


def traces(folder: Path, change: Change) -> list[Path]:
    found = sorted((folder / change.name).glob("*.trace"))
    if not found:
        raise TrialError(f"there are no traces in {folder / change.name}")
    return found


def groups(runs: Sequence[Path], size: int) -> list[Sequence[Path]]:
    return [runs[start : start + size] for start in range(0, len(runs) - size + 1, size)]


def verdict(ranktrace: Path, baseline: Path, change: Change, runs: Sequence[Path]) -> str:
    outcome = json.loads(call([ranktrace, "check", "--json", "--baseline", baseline, *runs], allowed=(0, 1)))
    if change == UNCHANGED:
        return str(outcome["verdict"])
    found = {row["verdict"] for row in outcome["programs"][0]["comparisons"] if row["figure"] in change.figures}
    return next((worst for worst in ("regressed", "inconclusive") if worst in found), "pass")


def verdicts(ranktrace: Path, folder: Path, learned: Sequence[Path], together: int) -> dict[Change, Counter[str]]:
    baseline = folder / "baseline.json"
    call([ranktrace, "baseline", *learned, "-o", baseline])

    def count(change: Change) -> Counter[str]:
        checks = groups([trace for trace in traces(folder, change) if trace not in learned], together)
        return Counter(verdict(ranktrace, baseline, change, runs) for runs in checks)

    changes = [UNCHANGED, *(change for change in REGRESSIONS if (folder / change.name).is_dir())]
    with ThreadPoolExecutor(2) as pool:
        return dict(zip(changes, pool.map(count, changes), strict=True))


def show(title: str, counted: dict[Change, Counter[str]]) -> None:
    print(f"\n{title}\n  {'':22}{'checks':>8}{'regressed':>11}{'inconclusive':>14}{'pass':>7}{'improved':>10}")
    for change, of in counted.items():
        cells = f"{of.total():8}{of['regressed']:11}{of['inconclusive']:14}{of['pass']:7}{of['improved']:10}"
        print(f"  {change.name:22}{cells}", flush=True)


def judge(ranktrace: Path, folder: Path, placement: str) -> list[str]:
    """Returns the targets that were missed."""
    first = traces(folder, BASELINE)
    single = verdicts(ranktrace, folder, first, 1)
    show(f"{placement}: a baseline of {BASELINE_RUNS} runs with no busy loop, one run a check", single)
    show(f"{placement}: the same, {RUNS_TOGETHER} runs a check", verdicts(ranktrace, folder, first, RUNS_TOGETHER))
    # One baseline may be a lucky one.
    fives = groups(traces(folder, UNCHANGED), BASELINE_RUNS)[::2][:OTHER_BASELINES]
    others = [verdicts(ranktrace, folder, learned, 1) for learned in fives]
    summed = {change: sum((other[change] for other in others), Counter[str]()) for change in single}
    show(f"{placement}: {len(fives)} other baselines, from the unchanged runs, one run a check", summed)

    failed = {change: of["regressed"] / of.total() for change, of in single.items()}
    missed = ["false alarms"] if failed[UNCHANGED] > MAX_FALSE_ALARMS else []
    missed += [change.name for change, share in failed.items() if change != UNCHANGED and share < MIN_CAUGHT]
    return [f"{placement}: {target}" for target in missed]


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/gate-trials", description=__doc__, epilog="Example: scripts/gate-trials --unchanged 20 --trials 5"
    )
    parser.add_argument("ranktrace", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--placement", choices=PLACEMENTS, help="both ranks on one core, or on two (default: both)")
    parser.add_argument("--unchanged", type=int, default=100, metavar="N", help="unchanged runs (default: 100)")
    parser.add_argument("--trials", type=int, default=20, metavar="N", help="runs of each regression (default: 20)")
    parser.add_argument("--steps", type=int, metavar="N", help="of 4 ms each (default: 25 on one core, 1000 on two)")
    names = [change.name for change in REGRESSIONS]
    parser.add_argument("--regression", action="append", choices=names, metavar="NAME", help="only this one")
    parser.add_argument("--again", action="store_true", help="judge the traces of the last trials, and run nothing")
    options = parser.parse_args()
    placements = [options.placement] if options.placement else list(PLACEMENTS)
    chosen = [change for change in REGRESSIONS if change.name in (options.regression or names)]
    counts = {UNCHANGED: options.unchanged} | dict.fromkeys(chosen, options.trials)
    try:
        for placement in [] if options.again else placements:
            print(f"recording {placement}; the load average is {os.getloadavg()[0]:.2f}", flush=True)
            steps = options.steps or PLACEMENTS[placement]
            record(options.ranktrace, options.folder / placement, placement, counts, steps)
        print("judging; the machine need no longer be idle", flush=True)
        missed = [miss for one in placements for miss in judge(options.ranktrace, options.folder / one, one)]
    except TrialError as error:
        print(f"gate-trials: {error}", file=sys.stderr)
        return 2
    print("\nMissed: " + "; ".join(missed) if missed else "\nAll targets were met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
