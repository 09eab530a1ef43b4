"""Ranks of which one has more work. With `hang`, rank 0 ends up waiting for a message that nobody sends.

Under torchrun's variables it uses no MPI, and only sleeps where it would wait.
"""

import os
import sys
import time


def burn(seconds: float) -> int:
    end, total = time.thread_time() + seconds, 0
    while time.thread_time() < end:
        total += sum(range(20000))
    return total


def assemble() -> None:
    burn(0.01)


def refine() -> None:
    end = time.thread_time() + 0.04
    while time.thread_time() < end:
        sum(range(200000))  # slow


def without_mpi() -> None:
    for _ in range(25):
        assemble()
        if os.environ["RANK"] == "1":
            refine()
        else:
            time.sleep(0.04)


def with_mpi() -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    for _ in range(0 if "hang" in sys.argv else 25):
        assemble()
        if world.rank == 1:
            refine()  # calls the slow one
        world.Barrier()  # first barrier
        world.Barrier()  # second barrier
    if "hang" in sys.argv:
        world.recv(source=1 - world.rank)  # hangs


(without_mpi if "TORCHELASTIC_RUN_ID" in os.environ else with_mpi)()
