"""The twin of ring.c. Its argument is the first word of the version of the MPI that it is meant to run on."""

import os
import sys
from array import array

from mpi4py import MPI

assert MPI.Get_library_version().split()[0] == sys.argv[1], MPI.Get_library_version()
world = MPI.COMM_WORLD
rank, size = world.Get_rank(), world.Get_size()
following, previous = (rank + 1) % size, (rank - 1) % size
outbox, inbox, total = array("i", range(rank, rank + 16)), array("i", [0] * 16), array("i", [0])

for _ in range(5):
    request = world.Irecv(inbox, MPI.ANY_SOURCE, 1)
    world.Send(outbox[:10], following, 1)
    request.Wait()
    total[0] += inbox[9]
    MPI.Request.Waitall([world.Irecv(inbox, previous, 2), world.Isend([outbox, 3, MPI.INT], following, 2)])
    total[0] += inbox[2]
    world.Sendrecv(outbox[:7], following, 3, inbox, previous, 3)
    total[0] += inbox[6]

world.Bcast(outbox[:4], 0)
world.Allreduce(MPI.IN_PLACE, total)
world.Barrier()
os.write(1, f"rank {rank} sum {total[0]}\n".encode())
