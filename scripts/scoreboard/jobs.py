"""The scoreboard's jobs, each with what is wrong with it. `{in}` stands for the directory of programs and inputs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    name: str
    area: str
    command: str
    kinds: tuple[str, ...] = ()
    """The kinds of finding that state its fault. A healthy job has none."""
    place: str = ""
    """A pattern that the finding's stack, paths, functions or file must have."""
    ranks: tuple[int, ...] = ()
    cause: str = ""
    """For the kinds `io` and `memory`."""
    is_dated: bool = False
    """Whether the finding must say that the fault starts later than the run."""
    also_true: tuple[str, ...] = ()
    """The kinds of further findings that are true of it."""
    mended: str = ""
    is_real: bool = False


# A function that ends by jumping to another leaves no frame, so no report could name it.
FLAGS = "-O2 -g -fno-optimize-sibling-calls"
PREPARATION = (
    f"mpicc.openmpi {FLAGS} ranks.c -o ranks",
    f"gcc {FLAGS} -fopenmp teams.c -o teams",
    f"g++ {FLAGS} -pthread threads.cpp -o threads",
    "gmx solvate -cs spc216.gro -box 3.5 -o water.gro -p water.top",
    "gmx grompp -f relax.mdp -c water.gro -p water.top -o relax.tpr",
    "gmx mdrun -s relax.tpr -ntmpi 1 -ntomp 2 -c relaxed.gro",
    "gmx grompp -f water.mdp -c relaxed.gro -p water.top -o water.tpr",
    "gmx editconf -f water.gro -box 7 3.5 3.5 -noc -o slab.gro",
    "gmx grompp -f relax.mdp -c slab.gro -p water.top -o relax.tpr",
    "gmx mdrun -s relax.tpr -ntmpi 1 -ntomp 2 -c slab.gro",
    "{ grep -v coulombtype water.mdp; echo coulombtype = reaction-field; } >slab.mdp",
    "gmx grompp -f slab.mdp -c slab.gro -p water.top -o slab.tpr",
    "sed 's/^3$/4/; $a 0.25 0.75 0.25 1' pools.pwi >even.pwi",
    "sed -Ei 's/^20  /8   /; s/^1 2 3 4 /1 1 1 1 /; s/^1 2 3  /1 1 1  /' LU.dat",
    "seq 1 7 50000000 | rev >text",
)

TWO = "mpirun.openmpi -n 2"
PYTHON = "/usr/bin/python3 {in}/scripts.py"
LAMMPS = "lmp -in {in}/liquid.lammps -screen none -log none"
BOUND = "env OMP_NUM_THREADS=2 mpirun.openmpi -n 1 --bind-to {} gmx_mpi mdrun -pin off -nsteps 300 -s {{in}}/water.tpr"
GROMACS = "env OMP_NUM_THREADS=2 gmx mdrun -ntmpi 1 -ntomp 2 -pin off -nsteps 500 -s {in}"
POOLS = f"{TWO} pw.x -nk 2 -in {{in}}"
XZ = "xz -1 -T2 -k -c {in}/text --block-size"
RANKS, TEAMS, THREADS = f"{TWO} {{in}}/ranks", "env OMP_NUM_THREADS=2 {in}/teams", "{in}/threads"


def planted(
    area: str,
    program: str,
    case: str,
    kinds: str,
    place: str,
    ranks: tuple[int, ...] = (),
    cause: str = "",
    is_dated: bool = False,
    also_true: tuple[str, ...] = (),
) -> Job:
    """One case of our own programs, which all have a mended form."""
    command = f"{program} {case}"
    return Job(case, area, command, tuple(kinds.split()), place, ranks, cause, is_dated, also_true, f"{command} mended")


PLANTED = [
    planted("MPI", RANKS, "triangle", "imbalance", "eliminate_row", ranks=(1,)),
    planted("MPI", RANKS, "wavefront", "serialisation", "wavefront"),
    planted("MPI", RANKS, "halo", "tiny_messages", "halo"),
    planted("MPI", RANKS, "probing", "polling", "probing"),
    planted("MPI", RANKS, "reversed", "backlog", "reversed", also_true=("tiny_messages",)),
    planted("MPI", RANKS, "overlap", "no_progress", "overlap"),
    planted("MPI", RANKS, "reduce_all", "unexplained", "reduce_all"),
    planted("MPI", RANKS, "table", "lock", "table"),
    planted("OpenMP", TEAMS, "pairs", "thread_imbalance", "pairs"),
    planted("OpenMP", TEAMS, "phases", "serial", "assemble"),
    planted("OpenMP", TEAMS, "histogram", "lock", "histogram"),
    planted("OpenMP", TEAMS, "inner_loop", "short_regions", "inner_loop"),
    planted("OpenMP", TEAMS, "tasks", "openmp_waits", "tasks"),
    planted("threads", THREADS, "cache", "lock", "look_up"),
    planted("threads", THREADS, "tiles", "idle_threads serial", "render_tile|on_both"),
    planted("Python", f"{TWO} {PYTHON}", "validation", "imbalance", "validate", ranks=(0,)),
    planted("Python", PYTHON, "workers", "lock", "score"),
    planted("Python", f"{TWO} {PYTHON}", "tables", "io", r"table\.[01]", cause="formatting"),
    planted("I/O", RANKS, "restart", "io", "save_state", ranks=(0,), cause="alone"),
    planted("I/O", THREADS, "logging", "io", "log_line", cause="small_accesses"),
    planted("I/O", THREADS, "settings", "io", "read_setting", cause="opens"),
    planted("memory", RANKS, "leak", "memory", "keep_snapshot", ranks=(1,), cause="growth"),
    planted("memory", THREADS, "temporaries", "memory", "filter", cause="faults"),
    planted("changing", RANKS, "front", "moving_imbalance", "react|front"),
    planted("changing", RANKS, "late", "imbalance", "refine", ranks=(1,), is_dated=True),
]

REAL = [
    Job(
        "LAMMPS, a film in half the box",
        "MPI",
        f"{TWO} {LAMMPS} -var fault film -var steps 500",
        ("imbalance",),
        "PairLJCut::compute",
        ranks=(0,),
        mended=f"{TWO} {LAMMPS} -var fault balanced -var steps 500",
        is_real=True,
    ),
    Job(
        "GROMACS, a slab in half the box",
        "MPI",
        f"{TWO} gmx_mpi mdrun -ntomp 1 -nsteps 500 -dd 2 1 1 -dlb no -s {{in}}/slab.tpr",
        ("imbalance",),
        "nbnxm|nonbonded|do_force",
        ranks=(0,),
        is_real=True,
    ),
    Job("pw.x, 3 k-points in 2 pools", "MPI", f"{POOLS}/pools.pwi", ("imbalance",), ranks=(0,), is_real=True),
    Job(
        "xdlu, blocks of 1",
        "MPI",
        f"{TWO} --wdir {{in}} {{xdlu}}",
        ("tiny_messages", "serialisation"),
        "Cd|blacs|BI_|p[di][a-z]+_",
        also_true=("unexplained",),
        is_real=True,
    ),
    Job(
        "GROMACS, bound to one core",
        "OpenMP",
        BOUND.format("core"),
        ("binding",),
        mended=BOUND.format("none"),
        is_real=True,
    ),
    Job("pigz, under taskset", "threads", "taskset -c 0 pigz -p 2 -k -c {in}/text", ("binding",), is_real=True),
    Job(
        "xz, one block", "threads", f"{XZ}=1GiB", ("serial", "idle_threads"), "lzma", mended=f"{XZ}=1MiB", is_real=True
    ),
    Job(
        "LAMMPS, a dump every 2 steps",
        "I/O",
        f"{TWO} {LAMMPS} -var fault dump -var steps 120",
        ("io",),
        "[Dd]ump",
        is_real=True,
    ),
    Job(
        "tar, records of 512 bytes",
        "I/O",
        "tar -b 1 -cf copy.tar {in}/text",
        ("io",),
        "copy|text",
        cause="small_accesses",
        mended="tar -b 512 -cf copy.tar {in}/text",
        is_real=True,
    ),
    Job(
        "dd, blocks of 64 bytes",
        "I/O",
        "dd if={in}/text of=copy bs=64 count=400k",
        ("io",),
        "copy|text",
        cause="small_accesses",
        mended="dd if={in}/text of=copy bs=64k count=400",
        is_real=True,
    ),
    Job(
        "SQLite, a commit each row",
        "I/O",
        f"{PYTHON} commits",
        ("io",),
        r"results\.db",
        cause="syncs",
        mended=f"{PYTHON} commits mended",
        is_real=True,
    ),
    Job(
        "NumPy, a low mmap threshold",
        "memory",
        f"env MALLOC_MMAP_THRESHOLD_=65536 {TWO} {PYTHON} expressions",
        ("memory",),
        "expressions",
        cause="faults",
        is_real=True,
        mended=f"env MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 {TWO} {PYTHON} expressions",
    ),
    Job(
        "LAMMPS, a bad cut halfway",
        "changing",
        f"{TWO} {LAMMPS} -var fault shift",
        ("imbalance",),
        "PairLJCut::compute",
        ranks=(1,),
        is_dated=True,
        is_real=True,
    ),
]

HEALTHY = [
    Job("LAMMPS on two ranks", "MPI", f"{TWO} {LAMMPS} -var steps 500", is_real=True),
    Job("pw.x, 4 k-points in 2 pools", "MPI", f"{POOLS}/even.pwi", is_real=True),
    Job("GROMACS on two ranks", "MPI", f"{TWO} gmx_mpi mdrun -ntomp 1 -nsteps 500 -s {{in}}/water.tpr", is_real=True),
    Job("GROMACS on two threads", "OpenMP", f"{GROMACS}/water.tpr", is_real=True),
    Job("pigz", "threads", "pigz -p 2 -k -c {in}/text", is_real=True),
    Job("xz, many blocks", "threads", f"{XZ}=1MiB", is_real=True),
    *(
        Job(f"{job.name}, mended", job.area, job.mended)
        for job in PLANTED
        if job.name in ("triangle", "pairs", "cache", "validation", "front")
    ),
]

JOBS = PLANTED + REAL + HEALTHY
