"""Holds the stacks of real programs against their own timers. `scripts/checks/real-stacks` runs this."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

LEAST_WHOLE_PERCENT = 97.0
MOST_POINTS_APART = 5.0
TIME_LIMIT_SECONDS = 300


def lammps_timer(output: str, name: str) -> float:
    """The timer's share of the loop, in percent."""
    return float(re.findall(rf"^{name} +\|.*\| *([\d.]+)$", output, re.MULTILINE)[0])


class Program(NamedTuple):
    command: str
    preparation: tuple[str, ...] = ()
    # The function that LAMMPS's timers are shares of, and the function of each. Debian's pw.x has no symbols.
    loop: str = ""
    timers: tuple[tuple[str, str], ...] = ()


PROGRAMS = {
    "pw.x": Program("mpirun.openmpi -n 2 pw.x -in silicon.pwi"),
    "LAMMPS": Program(
        "mpirun.openmpi -n 1 lmp -in dumped.lammps",
        loop="Verlet::run",
        timers=(("Pair", "PairLJCut::compute"), ("Neigh", "Neighbor::build"), ("Output", "Output::write")),
    ),
    "GROMACS": Program(
        "gmx mdrun -s water.tpr -ntmpi 1 -ntomp 1",
        preparation=(
            "gmx solvate -cs spc216.gro -box 5 -o water.gro -p water.top",
            "gmx grompp -f relax.mdp -c water.gro -p water.top -o relax.tpr",
            "gmx mdrun -s relax.tpr -ntmpi 1 -ntomp 1 -c relaxed.gro",
            "gmx grompp -f water.mdp -c relaxed.gro -p water.top -o water.tpr",
        ),
    ),
}


def run(command: list[str], directory: Path) -> str:
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    limited = ["timeout", str(TIME_LIMIT_SECONDS), *command]
    done = subprocess.run(limited, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def seconds_under(stacks: list[dict[str, Any]], *functions: str) -> float:
    """The time in the stacks that have all these functions."""

    def has(row: dict[str, Any], function: str) -> bool:
        return any(re.search(rf"\b{function}( |$)", frame) for frame in row["path"])

    return float(sum(row["seconds"] for row in stacks if all(has(row, function) for function in functions)))


def check(ranktrace: str, name: str, program: Program, directory: Path) -> bool:
    for command in program.preparation:
        run(command.split(), directory)
    output = run([ranktrace, "run", "--", *program.command.split()], directory)
    stacks = json.loads(run([ranktrace, "report", "ranktrace.out", "--json"], directory))["stacks"]
    sampled = [row for row in stacks if row["state"] in ("computing", "system") and row["path"]]
    total = sum(row["seconds"] for row in sampled)
    whole = 100 * sum(row["seconds"] for row in sampled if row["whole"]) / total
    inferred = 100 * sum(row["seconds"] for row in sampled if row["inferred"]) / total
    print(f"{name}: of {total:.1f} s sampled, {whole:.1f}% has whole stacks, and {inferred:.1f}% inferred ones.")
    passes = whole >= LEAST_WHOLE_PERCENT
    for timer, function in program.timers:
        own = lammps_timer(output, timer)
        ours = 100 * seconds_under(stacks, program.loop, function) / seconds_under(stacks, program.loop)
        print(f"  {function} has {ours:.1f}% of {program.loop}, and its timer {timer} {own:.1f}%.")
        passes &= abs(ours - own) <= MOST_POINTS_APART
    return passes


def main(ranktrace: str) -> int:
    failed = []
    for name, program in PROGRAMS.items():
        with tempfile.TemporaryDirectory() as directory:
            shutil.copytree(Path(__file__).with_name("real-inputs"), directory, dirs_exist_ok=True)
            if not check(ranktrace, name, program, Path(directory)):
                failed.append(name)
    if failed:
        print(f"These missed a target: {', '.join(failed)}.", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
