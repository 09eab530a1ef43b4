/* Relaxes a rod's temperature, and hangs: docs/hangs.md finds out why. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>

enum { CELLS = 100 };
static double rod[CELLS + 2];
static int rank, size;

static void exchange(void) {
  int left = rank > 0 ? rank - 1 : MPI_PROC_NULL, right = rank + 1 < size ? rank + 1 : MPI_PROC_NULL;
  MPI_Comm world = MPI_COMM_WORLD;
  MPI_Sendrecv(rod + 1, 1, MPI_DOUBLE, left, 1, rod + CELLS + 1, 1, MPI_DOUBLE, right, 1, world, MPI_STATUS_IGNORE);
  MPI_Sendrecv(rod + CELLS, 1, MPI_DOUBLE, right, 2, rod, 1, MPI_DOUBLE, left, 2, world, MPI_STATUS_IGNORE);
}

static double relax(void) {
  double change = 0;
  for (int cell = 1; cell <= CELLS; cell++) {
    double old = rod[cell];
    rod[cell] = (rod[cell - 1] + rod[cell + 1]) / 2;
    change += fabs(rod[cell] - old);
  }
  return change;
}

static void summarize(void) {
  double heat = 0;
  for (int cell = 1; cell <= CELLS; cell++) heat += rod[cell];
  MPI_Allreduce(MPI_IN_PLACE, &heat, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0) printf("heat %g\n", heat);
}

int main(void) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int cell = 1; cell <= CELLS; cell++) rod[cell] = cell % (2 + rank);
  do exchange();
  while (relax() > 0.05);
  summarize();
  MPI_Finalize();
}
