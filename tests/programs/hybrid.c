/* One thread of rank 1 takes three times as long as all others. The work is sleep, so that two cores are enough. */
#include "check.h"
#include <mpi.h>
#include <omp.h>

__attribute__((noinline)) int relax(int rank) {
  int done = 0;
#pragma omp parallel for schedule(static) num_threads(2) reduction(+ : done) /* slow loop */
  for (int i = 0; i < 2; i++) usleep(rank == 1 && i == 1 ? 30000 : 10000), done++;
  return done;
}

int main(int argc, char **argv) {
  int level, rank, all;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  /* The argument is a number of regions to run first, with no MPI call between them. */
  for (int step = 0; argc > 1 && step < atoi(argv[1]); step++) relax(rank);
  for (int step = 0; step < 30; step++) {
    int done = relax(rank);
    MPI_Allreduce(&done, &all, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); /* the sum */
  }
  MPI_Finalize();
}
