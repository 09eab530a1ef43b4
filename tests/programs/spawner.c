/* One rank spawns a world of two, and sends each of them a message. */
#include "check.h"
#include <mpi.h>

int main(int argc, char **argv) {
  MPI_Comm other;
  int value = 5;
  MPI_Init(&argc, &argv);
  MPI_Comm_get_parent(&other);
  if (other == MPI_COMM_NULL) {
    MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    for (int child = 0; child < 2; child++) MPI_Send(&value, 1, MPI_INT, child, 0, other);
  } else {
    MPI_Recv(&value, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    SAY("received %d", value);
  }
  MPI_Comm_disconnect(&other);
  MPI_Finalize();
}
