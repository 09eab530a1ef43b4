/* What the MPI programs share. Include it first. */
#include "check.h"
#include <mpi.h>

/* MPICH's MPI_STATUSES_IGNORE is the address 1, which gcc takes for an empty array. */
#pragma GCC diagnostic ignored "-Wstringop-overflow"

#define WORLD MPI_COMM_WORLD

static int rank, size;

static inline void find_place(void) {
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
}

static inline void start_mpi(void) {
  MPI_Init(NULL, NULL);
  find_place();
}
