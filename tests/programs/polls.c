/* One rank. Fails argv[1] polls: half from one site, then half from two sites in turn. */
#include "world.h"

int main(int argc, char **argv) {
  long polls = atol(argv[1]);
  int box, found;
  MPI_Request request;
  start_mpi();
  MPI_Irecv(&box, 1, MPI_INT, 0, 0, WORLD, &request);
  for (long n = 0; n < polls / 2; n++) MPI_Test(&request, &found, MPI_STATUS_IGNORE); /* alone */
  for (long n = 0; n < polls / 4; n++) {
    MPI_Test(&request, &found, MPI_STATUS_IGNORE); /* in turn */
    MPI_Iprobe(0, 1, WORLD, &found, MPI_STATUS_IGNORE);
  }
  MPI_Send(&rank, 1, MPI_INT, 0, 0, WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Finalize();
}
