/* Passes ROUNDS (default 5) messages round a ring in three ways. ring.cpp, ring.F90 and ring.py make the same calls. */
#include "world.h"

int main(int argc, char **argv) {
  int rounds = argc > 1 ? atoi(argv[1]) : 5, out[16], in[16], sum = 0;
  start_mpi();
  int next = (rank + 1) % size, previous = (rank + size - 1) % size;
  for (int i = 0; i < 16; i++) out[i] = rank + i;
  for (int round = 0; round < rounds; round++) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Irecv(in, 16, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &requests[0]);
    MPI_Send(out, 10, MPI_INT, next, 1, WORLD);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    sum += in[9];
    MPI_Irecv(in, 16, MPI_INT, previous, 2, WORLD, &requests[0]);
    MPI_Isend(out, 3, MPI_INT, next, 2, WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    sum += in[2];
    MPI_Sendrecv(out, 7, MPI_INT, next, 3, in, 16, MPI_INT, previous, 3, WORLD, MPI_STATUS_IGNORE);
    sum += in[6];
  }
  MPI_Bcast(out, 4, MPI_INT, 0, WORLD);
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
  MPI_Barrier(WORLD);
  SAY("rank %d sum %d", rank, sum);
  MPI_Finalize();
  if (rank == 0) save_figure("peak_kib", peak_memory_kib());
  return 0;
}
