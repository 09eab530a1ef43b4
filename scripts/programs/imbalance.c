/* A stencil code in outline. Rank 2 has three times the cells, so the others wait for it in every step. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>

enum { STEPS = 40, HALO = 512, SLOW_RANK = 2 };

static long cpu_microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Works for a fixed CPU time, so that the imbalance is the same on any machine. */
static double relax(int rank) {
  long end = cpu_microseconds() + (rank == SLOW_RANK ? 30000 : 10000);
  while (cpu_microseconds() < end)
    for (volatile int cell = 0; cell < 100000; cell++) {}
  return 1.0 / (1 + rank);
}

static void exchange_halos(int rank, int size) {
  static double edges[2][HALO], halos[2][HALO];
  int neighbours[2] = {(rank + size - 1) % size, (rank + 1) % size};
  MPI_Request requests[4];
  MPI_Status statuses[4];
  for (int side = 0; side < 2; side++) {
    MPI_Irecv(halos[side], HALO, MPI_DOUBLE, neighbours[side], 1 - side, MPI_COMM_WORLD, &requests[side]);
    MPI_Isend(edges[side], HALO, MPI_DOUBLE, neighbours[side], side, MPI_COMM_WORLD, &requests[2 + side]);
  }
  MPI_Waitall(4, requests, statuses);
}

static double total_residual(double own) {
  double total;
  MPI_Allreduce(&own, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return total;
}

int main(int argc, char **argv) {
  int rank, size;
  double residual = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int step = 1; step <= STEPS; step++) {
    exchange_halos(rank, size);
    residual = total_residual(relax(rank)) / step;
  }
  if (rank == 0) printf("residual %.4f after %d steps\n", residual, STEPS);
  MPI_Finalize();
  return 0;
}
