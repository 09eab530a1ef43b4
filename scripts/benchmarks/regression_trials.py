"""Runs regressions.c unchanged and with each regression built in, and counts the verdicts of ranktrace.

Every other trial has a busy loop beside it. Exits 1 if a target is missed, and 2 if a run or a check went wrong.
scripts/gate-trials builds what this needs.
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
from typing import Any

SOURCE = Path(__file__).parents[1] / "programs" / "regressions.c"
BASELINE_RUNS = 5
OTHER_BASELINES = 10
MAX_FALSE_ALARMS = 0.01
MIN_CAUGHT = 0.9
TIME_LIMIT = 900
VERDICTS = ("regressed", "inconclusive", "pass", "improved")
PARTS = ("record", "check", "history", "compare")
CONFINE = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[-2:]))]


@dataclass(frozen=True)
class Change:
    name: str
    flags: tuple[str, ...] = ()
    figures: tuple[str, ...] = ()
    """It counts as caught only if one of these regressed, and not by a false alarm elsewhere."""
    function: str | None = None


TIMES = ("run_seconds", "compute_seconds", "instructions")
BASELINE = Change("baseline")
UNCHANGED = Change("unchanged")
TENTH_MORE = Change("10%-more-in-all", ("-DSWEEPS=550",), TIMES)
QUARTER_MORE = Change("25%-more-in-all", ("-DSWEEPS=625",), TIMES)
IN_ONE_FUNCTION = Change("10%-in-one-function", ("-DMORE_DIFFUSION=50",), ("function_share",), "diffuse")
GROSS = (
    Change("extra-collective", ("-DEXTRA_COLLECTIVE=1",), ("count",)),
    Change("doubled-messages", ("-DHALO=512",), ("bytes",)),
    Change("contended-lock", ("-DSHARED_LOCK=1",), ("lock_share",)),
    Change("20%-more-on-one-rank", ("-DLAST_SWEEPS=600",), ("load_balance", "instruction_balance", "wall_balance")),
    Change("doubled-by-work", ("-DSWEEPS=1000",), TIMES),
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


def build(change: Change, folder: Path, steps: int) -> list[str]:
    """Returns the line that runs it. All but the baseline have their lines moved, as by a later commit."""
    source, program = folder / change.name / SOURCE.name, folder / change.name / "app"
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text(("" if change == BASELINE else "\n" * 7) + SOURCE.read_text())
    call(["mpicc.mpich", "-O2", "-g", "-pthread", f"-DSTEPS={steps}", *change.flags, "-o", program, source])
    return [*CONFINE, "mpirun.mpich", "-n", "2", str(program)]


@contextmanager
def busy_loop(wanted: bool) -> Iterator[None]:
    loop = subprocess.Popen([*CONFINE, "sh", "-c", "while :; do :; done"]) if wanted else None
    try:
        yield
    finally:
        if loop:
            loop.kill()
            loop.wait()


def record(ranktrace: Path, folder: Path, counts: dict[Change, int], steps: int) -> None:
    """The kinds of run are interleaved, so that all meet the same moods of the machine."""
    runs = [(change, number) for change, count in counts.items() for number in range(count)]
    runs.sort(key=lambda run: run[1] / counts[run[0]])
    shutil.rmtree(folder, ignore_errors=True)
    lines = {change: build(change, folder, steps) for change in (BASELINE, *counts)}
    for change, number in [(BASELINE, number) for number in range(BASELINE_RUNS)] + runs:
        trace = folder / change.name / f"{number:03}.trace"
        with busy_loop(change != BASELINE and number % 2 == 1):
            call([ranktrace, "run", "--no-report", "--max-size", "0", "-o", trace, "--", *lines[change]])


def traces(folder: Path, change: Change) -> list[Path]:
    found = sorted((folder / change.name).glob("*.trace"))
    if not found:
        raise TrialError(f"there are no traces in {folder / change.name}")
    return found


def verdict(outcome: dict[str, Any], change: Change) -> str:
    rows = outcome["programs"][0]["comparisons"]
    own = [row for row in rows if row["figure"] in change.figures and change.function in (None, row["function"])]
    is_caught = any(row["verdict"] == "regressed" for row in own)
    return (
        "inconclusive"
        if change.figures and outcome["verdict"] == "regressed" and not is_caught
        else str(outcome["verdict"])
    )


def verdicts(ranktrace: Path, folder: Path, learned: Sequence[Path]) -> dict[Change, Counter[str]]:
    baseline = folder / "baseline.json"
    call([ranktrace, "baseline", *learned, "-o", baseline])

    def count(change: Change) -> Counter[str]:
        lines: list[list[str | Path]] = [
            [ranktrace, "check", "--json", "--baseline", baseline, it]
            for it in traces(folder, change)
            if it not in learned
        ]
        return Counter(verdict(json.loads(call(line, (0, 1))), change) for line in lines)

    changes = [UNCHANGED, QUARTER_MORE, IN_ONE_FUNCTION, *GROSS]
    with ThreadPoolExecutor(2) as pool:
        return dict(zip(changes, pool.map(count, changes), strict=True))


def show(title: str, counted: dict[Change, Counter[str]]) -> None:
    print(f"\n{title}\n  {'':22}{'trials':>8}" + "".join(f"{name:>14}" for name in VERDICTS))
    for change, of in counted.items():
        print(f"  {change.name:22}{of.total():8}" + "".join(f"{of[name]:14}" for name in VERDICTS), flush=True)


def misses(counted: dict[Change, Counter[str]]) -> Iterator[str]:
    for change, of in counted.items():
        share = of["regressed"] / of.total()
        if change == UNCHANGED and share > MAX_FALSE_ALARMS:
            yield "false alarms"
        elif of["pass"] + of["improved"] > 0 if change == QUARTER_MORE else change != UNCHANGED and share < MIN_CAUGHT:
            yield change.name


def check(ranktrace: Path, folder: Path) -> Iterator[str]:
    first = verdicts(ranktrace, folder, traces(folder, BASELINE))
    show(f"check: one run against a baseline of {BASELINE_RUNS} with no busy loop", first)
    # One baseline may be a lucky one.
    runs = traces(folder, UNCHANGED)
    starts = range(0, len(runs) - BASELINE_RUNS + 1, 2 * BASELINE_RUNS)[:OTHER_BASELINES]
    others = [verdicts(ranktrace, folder, runs[start : start + BASELINE_RUNS]) for start in starts]
    summed = {change: sum((other[change] for other in others), Counter[str]()) for change in first}
    show(f"check: against {len(others)} other baselines, made from the unchanged runs", summed)
    return misses(first)


def history(ranktrace: Path, folder: Path) -> Iterator[str]:
    """Forty commits of one run each: first with two steps, and then unchanged but for a drift that is added here."""

    def shown(name: str, runs: Sequence[Path], drift: float) -> dict[str, Any]:
        file = folder / f"{name}.jsonl"
        file.unlink(missing_ok=True)
        for at, run in enumerate(runs):
            call([ranktrace, "history", "add", run, "--to", file, "--commit", f"commit-{at}"])
        lines = [json.loads(line) for line in file.read_text().splitlines()]
        for at, line in enumerate(lines):
            line["figures"] |= {key: value * drift**at for key, value in line["figures"].items() if key in TIMES}
        file.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return dict(json.loads(call([ranktrace, "history", "show", file, "--json"])))

    unchanged, parts = traces(folder, UNCHANGED), [(UNCHANGED, 14), (IN_ONE_FUNCTION, 14), (QUARTER_MORE, 12)]
    stepped = shown("steps", [run for change, count in parts for run in traces(folder, change)[:count]], 1.0)
    drifting = shown("drift", unchanged[-40:], 1.01)
    named = sorted({change["commit"] for change in stepped["changes"] + stepped["drifts"]})
    drifts = [f"{row['figure']} {row['after'] / row['before'] - 1:+.0%}" for row in drifting["drifts"]]
    print(f"\nhistory: with steps at commits 14 and 28 it names {named}; with 1% a commit it finds the drifts {drifts}")
    if named != ["commit-14", "commit-28"] or not drifts:
        yield "history"


def compare(ranktrace: Path, folder: Path, counts: dict[Change, int], steps: int) -> Iterator[str]:
    old = " ".join(build(BASELINE, folder / "compare", steps))
    counted, pairs = {change: Counter[str]() for change, count in counts.items() if count}, []
    for change in counted:
        new = " ".join(build(change, folder / "compare", steps))
        for number in range(counts[change]):
            with busy_loop(number % 2 == 1):
                outcome = json.loads(call([ranktrace, "compare", "--json", old, new], (0, 1)))
            counted[change][verdict(outcome, change)] += 1
            pairs.append(outcome["programs"][0]["runs"])
            print(f"{change.name}: {outcome['verdict']} after {pairs[-1]} pairs", flush=True)
    show(f"compare: it took from {min(pairs)} to {max(pairs)} pairs of runs", counted)
    return misses(counted)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/gate-trials", description=__doc__, epilog="Example: scripts/gate-trials --only compare --trials 5"
    )
    parser.add_argument("ranktrace", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--unchanged", type=int, default=100, metavar="N", help="unchanged runs (default: 100)")
    parser.add_argument("--trials", type=int, default=20, metavar="N", help="of each slight regression (default: 20)")
    parser.add_argument("--gross", type=int, default=4, metavar="N", help="trials of each other one (default: 4)")
    parser.add_argument("--same", type=int, default=2, metavar="N", help="of compare with no change (default: 2)")
    parser.add_argument("--steps", type=int, default=1000, metavar="N", help="of about 4 ms each (default: 1000)")
    parser.add_argument("--only", action="append", choices=PARTS, help="check and history use the last record's runs")
    options = parser.parse_args()
    ranktrace, folder, parts = options.ranktrace, options.folder, options.only or PARTS
    counts = {UNCHANGED: options.unchanged, QUARTER_MORE: options.trials, IN_ONE_FUNCTION: options.trials}
    missed = list[str]()
    try:
        print(f"The load average is {os.getloadavg()[0]:.2f}.", flush=True)
        if "record" in parts:
            record(ranktrace, folder, counts | dict.fromkeys(GROSS, options.gross), options.steps)
        missed += check(ranktrace, folder) if "check" in parts else []
        missed += history(ranktrace, folder) if "history" in parts else []
        if "compare" in parts:
            missed += compare(ranktrace, folder, {TENTH_MORE: options.trials, UNCHANGED: options.same}, options.steps)
    except TrialError as error:
        print(f"gate-trials: {error}", file=sys.stderr)
        return 2
    print("\nMissed: " + "; ".join(missed) if missed else f"\nNo target was missed in: {', '.join(parts)}.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
