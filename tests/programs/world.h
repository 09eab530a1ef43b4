/* What the MPI programs share. Include it first. */
#include "check.h"
#include <mpi.h>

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
