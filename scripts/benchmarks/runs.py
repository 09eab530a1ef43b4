"""What the parts of scripts/bench share: starting a command under each tool, and printing figures beside targets."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class BenchError(Exception):
    """The figures would mean nothing."""


@dataclass(frozen=True)
class Bench:
    ranktrace: Path
    programs: Path
    """On a disk. Holds what scripts/bench has compiled, and the runs' directories."""
    rounds: int

    @contextmanager
    def directory(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.programs) as name:
            yield Path(name)

    def tracer(self, tool: str, module: str = "mpich") -> list[str]:
        """The words that put a command under the tool. Except with the defaults, every call is in the timeline."""
        library = output_of([str(self.ranktrace), "lib-path"], self.programs).strip()
        whole = ["env", f"LD_PRELOAD={library}", "RANKTRACE_MAX_SIZE=1T"]
        return {
            "untraced": ["env"],
            "defaults": ["env", f"LD_PRELOAD={library}"],
            "packed": [*whole, "RANKTRACE_PLAIN_SIZE=0"],
            "plain": [*whole, "RANKTRACE_PLAIN_SIZE=all"],
            "bare": ["env", f"LD_PRELOAD={self.programs / 'bare_openmp.so'}"],
            "eztrace": ["eztrace", "-t", module],
        }[tool]

    def whole_report(self, directory: Path) -> dict[str, Any]:
        """A tracer that drops calls, or stops its timeline, would look cheap."""
        report: dict[str, Any] = json.loads(
            output_of([str(self.ranktrace), "report", "ranktrace.out", "--json", "--all"], directory)
        )
        run = report["run"]
        if not run["complete"] or run["lost_events"] != 0 or run["timeline_share"] != 1:
            raise BenchError(f"a trace is not whole: {run}")
        return report


def output_of(command: list[str], directory: Path) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RANKTRACE_")}
    environment |= {"UCX_TLS": "self,sm", "OMPI_MCA_btl": "self,vader", "OMPI_MCA_mtl": "^ofi,psm,psm2"}
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BenchError(f"{' '.join(command)} ended with status {done.returncode}:\n{done.stderr}")
    return done.stdout


def figures_in(printed: str) -> dict[str, Any]:
    """The one line of JSON among what a program and its tracer printed."""
    return dict(json.loads(next(line for line in printed.splitlines() if line.startswith('{"'))))


def trace_bytes(directory: Path) -> int:
    """What a tracer has written below a run's directory."""
    return sum(file.stat().st_size for file in directory.glob("*/**/*") if file.is_file())


def print_row(*cells: str) -> None:
    print(f"{cells[0]:<9}" + "".join(f"{cell:>10}" for cell in cells[1:]), flush=True)


def at_most(what: str, figure: float, target: float | None) -> list[str]:
    """A line that says so, if the figure misses its target."""
    return [] if target is None or figure <= target else [f"{what} is {figure:.3g}, and the target {target:.3g}"]


def within_twice(what: str, reported: float, measured: float) -> list[str]:
    """A line that says so, if the cost that a report gives is not within a factor of two of the measured one."""
    is_near = measured / 2 <= reported <= 2 * measured
    return [] if is_near else [f"{what}: the reported cost is {reported:.3g}%, and the measured one {measured:.3g}%"]
