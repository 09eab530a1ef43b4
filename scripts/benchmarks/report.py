"""Measures the commands that read traces, each beside its peer and its target.

Commands that are compared take turns, and their medians are judged. Exits 1 if a target is missed, and 2 if a command
failed or gave a wrong answer. scripts/bench-report builds what this needs.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from programs import INPUTS, XDLU

MAX_MIB = 200
ROUNDS = 3
TURNS = 2_000_000
MANY_RANKS = 10_000
FEW_RANKS, LONG_JOB_RANKS = (8, 32), 512


class BenchError(Exception):
    """The figures would mean nothing."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    mib: float


class Bench:
    """Its commands run in `work`, where `ranktrace` and `generate` are on the PATH."""

    def __init__(self, release: Path, callcost: Path, work: Path) -> None:
        self.work, self.callcost, self.library = work, callcost, release / "libtrace.so"
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("RANKTRACE_")}
        # The spills go to the disk too: /tmp is often memory.
        path = f"{release}:{release / 'examples'}:{os.environ['PATH']}"
        self.environment |= {"PATH": path, "TMPDIR": str(work), "UCX_TLS": "self,sm"}
        self.has_missed = False

    def run(self, line: str) -> Cost:
        """Leaves what it printed in the file `printed`."""
        command = ["/usr/bin/time", "-o", "cost", "-f", "%U %S %M", "sh", "-c", f"ulimit -n 1024 && {line}"]
        with (self.work / "printed").open("w") as printed:
            start = time.monotonic()
            done = subprocess.run(command, cwd=self.work, env=self.environment, stdout=printed, stderr=subprocess.PIPE)
            seconds = time.monotonic() - start
        if done.returncode != 0:
            raise BenchError(f"{line} ended with status {done.returncode}:\n{done.stderr.decode()}")
        user, system, kib = map(float, (self.work / "cost").read_text().split())
        return Cost(seconds, user + system, kib / 1024)

    def printed(self) -> str:
        return (self.work / "printed").read_text()

    def remove(self, *names: str) -> None:
        for path in (self.work / name for name in names):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def measure(self, *lines: str, rounds: int = ROUNDS) -> list[Cost]:
        """Prints a row for each. They may write to `out`."""
        costs: list[list[Cost]] = [[] for _ in lines]
        for _ in range(rounds):
            for line, own in zip(lines, costs, strict=True):
                own.append(self.run(line))
                self.remove("out")
        medians = [
            Cost(median(c.seconds for c in own), median(c.cpu_seconds for c in own), max(c.mib for c in own))
            for own in costs
        ]
        for line, cost in zip(lines, medians, strict=True):
            print(f"  {line:<62}{cost.seconds:8.2f} s{cost.cpu_seconds:8.2f} s CPU{cost.mib:7.0f} MiB", flush=True)
        return medians

    def judge(self, what: str, figure: float, target: float) -> None:
        self.has_missed |= figure > target
        print(f"    {what}: {figure:.2f}; target {target:g}: {'MISSED' if figure > target else 'met'}", flush=True)

    def announce(self, what: str) -> None:
        """Also brings the trace into the page cache."""
        self.run("sync trace/* && cat trace/* >/dev/null")
        print(f"{what}, {self.trace_bytes() / 1e6:,.0f} MB")

    def trace_bytes(self) -> int:
        return sum(file.stat().st_size for file in (self.work / "trace").iterdir())

    def generate(self, ranks: int, events: int) -> None:
        self.remove("trace")
        self.run(f"generate trace {ranks} {events}")
        self.announce(f"{int(self.printed()):,} generated events on {ranks:,} ranks")

    def report_generated(self, rounds: int = ROUNDS) -> Cost:
        [cost] = self.measure("ranktrace report trace --all", rounds=rounds)
        if "\n1. Rank 1 computes" not in self.printed():
            raise BenchError("the report does not name the rank that was made late")
        return cost

    def merge(self) -> None:
        cat, merge = self.measure("cat trace/* >out", "ranktrace merge trace -o out")
        self.judge("merge over cat", merge.seconds / cat.seconds, 2.5)


def calls(bench: Bench) -> None:
    program = f"{bench.callcost} self {TURNS}"
    settings = f"LD_PRELOAD={bench.library} RANKTRACE_MAX_SIZE=1T RANKTRACE_DIR=trace"
    bench.run(f"mpirun.mpich -n 1 env {settings} {program} && mpirun.mpich -n 1 eztrace -t mpich {program}")
    bench.announce(f"{3 * TURNS:,} calls of callcost's kernel self")
    peer, ours = bench.measure("otf2-print --silent callcost_trace/*.otf2", "ranktrace report trace --json --all")
    report = json.loads(bench.printed())
    if report["messages"]["matched"] != TURNS or not report["critical_path"]:
        raise BenchError(f"the report is not of the whole timeline: {report['run']}")
    bench.judge("report over otf2-print", ours.seconds / peer.seconds, 1)
    bench.judge("MiB", ours.mib, MAX_MIB)


def xdlu(bench: Bench) -> None:
    shutil.copy(INPUTS / "LU.dat", bench.work)
    settings = f"LD_PRELOAD={bench.library} RANKTRACE_DIR=trace"
    bench.run(f"mpirun.mpich -n 2 env {settings} {XDLU} && mpirun.mpich -n 2 eztrace -t mpich {XDLU}")
    bench.announce("ScaLAPACK's xdlu")
    peer, ours = bench.measure("otf2-print --silent xdlu_trace/*.otf2", "ranktrace report trace --json --all")
    if json.loads(bench.printed())["run"]["timeline_share"] != 1:
        raise BenchError("the report of xdlu is not of the whole timeline")
    bench.judge("report over otf2-print", ours.seconds / peer.seconds, 1)


def long_job(bench: Bench) -> None:
    """Two small jobs, with the size limit of the large one, stand for 512 ranks that run for 12 hours."""
    figures = []
    for ranks in FEW_RANKS:
        bench.remove("trace")
        bench.run(f"long_job trace {ranks} 12 {LONG_JOB_RANKS}")
        bench.announce(f"12 generated hours on {ranks} ranks")
        [cost] = bench.measure("ranktrace report trace --json")
        report = json.loads(bench.printed())
        first, hours = report["findings"][0], report["run"]["seconds"] / 3600
        if first["ranks"] != [1] or abs(first["from_seconds"] / 3600 - 0.6 * hours) > 0.25 or hours < 11.9:
            raise BenchError(f"the report does not say that rank 1 became slow after 7.2 hours: {first}")
        figures.append((bench.trace_bytes() / 2**30, cost.seconds, cost.mib))
    steps = (LONG_JOB_RANKS - FEW_RANKS[1]) / (FEW_RANKS[1] - FEW_RANKS[0])
    for what, target, few, more in zip(("GiB", "seconds", "MiB"), (32, 60, 2048), *figures, strict=True):
        growth = max(more - few, 0)
        bench.judge(
            f"{what} for {LONG_JOB_RANKS} ranks, {more:.2f} + {steps:.1f} x {growth:.2f}", more + steps * growth, target
        )


def large(bench: Bench) -> None:
    """Ten times the events of `calls`. They are generated, since callcost would outrun most disks and drop some."""
    bench.generate(2, 180_000_000)
    bench.judge("MiB", bench.report_generated(rounds=1).mib, MAX_MIB)


def events(bench: Bench) -> None:
    bench.generate(16, 5_000_000)
    short = bench.report_generated()
    bench.generate(16, 50_000_000)
    long = bench.report_generated()
    bench.judge("CPU time over that of a tenth of the events", long.cpu_seconds / short.cpu_seconds, 12)
    bench.judge("MiB", long.mib, MAX_MIB)
    bench.merge()


def exports(bench: Bench) -> None:
    bench.generate(16, 50_000_000)
    bench.run("ranktrace merge trace -o merged.clog2")
    costs = bench.measure(
        "ranktrace export trace --format perfetto -o out",
        "ranktrace export trace --format folded --weight waiting -o out",
        "ranktrace export trace --format parquet -o out",
        "ranktrace export merged.clog2 --format parquet -o out",
        rounds=1,
    )
    bench.judge("MiB", max(cost.mib for cost in costs), MAX_MIB)


def ranks(bench: Bench) -> None:
    bench.generate(MANY_RANKS, 100_000_000)
    text = bench.report_generated(rounds=1)
    bench.judge("lines of text", bench.printed().count("\n"), 200)
    [as_json] = bench.measure("ranktrace report trace --json --all", rounds=1)
    bench.judge("kB of JSON for each rank", len(bench.printed()) / 1000 / MANY_RANKS, 10)
    bench.judge("seconds", max(text.seconds, as_json.seconds), 60)
    bench.judge("MiB", max(text.mib, as_json.mib), 2048)


def main() -> int:
    parts = {part.__name__: part for part in (calls, xdlu, long_job, large, events, exports, ranks)}
    parser = argparse.ArgumentParser(prog="scripts/bench-report", description="Measures report, merge and export.")
    parser.add_argument("target", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--part", action="append", choices=parts, help="only this one; may be repeated")
    options = parser.parse_args()
    print(f"Load average at the start: {os.getloadavg()[0]:.2f}")
    has_missed = False
    for name in options.part or parts:
        with tempfile.TemporaryDirectory(dir=options.target / "bench") as work:
            bench = Bench(options.target / "release", options.target / "bench/callcost", Path(work))
            parts[name](bench)
            has_missed |= bench.has_missed
    return int(has_missed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        print(f"bench-report: {error}", file=sys.stderr)
        sys.exit(2)
