/* Another profiling tool, which counts one function. */
#include "check.h"
#include <mpi.h>

static int calls;

int MPI_Sendrecv_replace(void *buffer, int count, MPI_Datatype type, int dest, int tag, int source, int receive_tag,
                         MPI_Comm comm, MPI_Status *status) {
  calls++;
  return PMPI_Sendrecv_replace(buffer, count, type, dest, tag, source, receive_tag, comm, status);
}

int MPI_Finalize(void) {
  SAY("the other tool saw %d", calls);
  return PMPI_Finalize();
}
