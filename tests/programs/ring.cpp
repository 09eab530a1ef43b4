// The twin of ring.c.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include "world.h"
#include <array>
#include <numeric>

int main() {
  start_mpi();
  const int next = (rank + 1) % size, previous = (rank + size - 1) % size;
  std::array<int, 16> out, in;
  std::iota(out.begin(), out.end(), rank);
  int sum = 0;
  for (int round = 0; round < 5; round++) {
    std::array<MPI_Request, 2> requests;
    MPI_Irecv(in.data(), 16, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &requests[0]);
    MPI_Send(out.data(), 10, MPI_INT, next, 1, WORLD);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    sum += in[9];
    MPI_Irecv(in.data(), 16, MPI_INT, previous, 2, WORLD, &requests[0]);
    MPI_Isend(out.data(), 3, MPI_INT, next, 2, WORLD, &requests[1]);
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    sum += in[2];
    MPI_Sendrecv(out.data(), 7, MPI_INT, next, 3, in.data(), 16, MPI_INT, previous, 3, WORLD, MPI_STATUS_IGNORE);
    sum += in[6];
  }
  MPI_Bcast(out.data(), 4, MPI_INT, 0, WORLD);
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
  MPI_Barrier(WORLD);
  SAY("rank %d sum %d", rank, sum);
  MPI_Finalize();
}
