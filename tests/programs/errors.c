/* Two ranks make calls that fail, and print each code and how many errors were raised so far. */
#include "world.h"

static int raised;

static void count_error(MPI_Comm *comm, int *code, ...) { raised++; }

/* By class: MPICH hashes the message, addresses and all, into the code's upper bits. */
static void show_failure(int line, int code) {
  int class;
  CHECK(code != MPI_SUCCESS);
  MPI_Error_class(code, &class);
  SAY("rank %d line %d: class %d, %d raised", rank, line, class, raised);
}

#define FAILS(call) show_failure(__LINE__, call)

/* A bad handle in a query of the tracer's own would be raised on one of these two. */
static void count_errors_outside(void) {
  MPI_Errhandler counter;
  MPI_Comm_create_errhandler(count_error, &counter);
  MPI_Comm_set_errhandler(WORLD, counter);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, counter);
  MPI_Errhandler_free(&counter);
}

int main(int argc, char **argv) {
  char out[64] = {0}, in[64];
  MPI_Comm comm, made;
  MPI_Request request;
  start_mpi();
  int other = 1 - rank;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  count_errors_outside();

  if (!strcmp(argv[1], "arguments")) {
    FAILS(MPI_Send(out, 1, MPI_INT, 99, 0, comm));
    FAILS(MPI_Send(out, 1, MPI_INT, other, -77, comm));
    FAILS(MPI_Send(out, -1, MPI_INT, other, 0, comm));
    FAILS(MPI_Send(out, 1, MPI_DATATYPE_NULL, other, 0, comm));
    FAILS(MPI_Send(NULL, 1, MPI_INT, other, 0, comm));
    FAILS(MPI_Isend(out, 1, MPI_DATATYPE_NULL, other, 0, comm, &request));
    FAILS(MPI_Recv(in, 1, MPI_DATATYPE_NULL, other, 0, comm, MPI_STATUS_IGNORE));
    FAILS(MPI_Irecv(in, 1, MPI_INT, 99, 0, comm, &request));
    FAILS(MPI_Sendrecv(out, 1, MPI_INT, other, 0, in, 1, MPI_INT, 99, 0, comm, MPI_STATUS_IGNORE));
    FAILS(MPI_Bcast(out, 1, MPI_INT, 99, comm));
    FAILS(MPI_Allreduce(out, in, 1, MPI_INT, MPI_OP_NULL, comm));
    /* These have no communicator to be raised on. */
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    FAILS(MPI_Send(out, 1, MPI_INT, other, 0, MPI_COMM_NULL));
    FAILS(MPI_Barrier(MPI_COMM_NULL));
    FAILS(MPI_Comm_dup(MPI_COMM_NULL, &made));
    FAILS(MPI_Wait(NULL, MPI_STATUS_IGNORE));
    FAILS(MPI_Waitall(-1, &request, MPI_STATUSES_IGNORE));
  } else {
    if (rank == 0) MPI_Send(out, 32, MPI_BYTE, 1, 0, comm);
    if (rank == 1) FAILS(MPI_Recv(in, 4, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE));
  }

  MPI_Sendrecv_replace(out, 8, MPI_BYTE, other, 0, other, 0, comm, MPI_STATUS_IGNORE);
  MPI_Comm_free(&comm);
  MPI_Finalize();
  SAY("rank %d: %d raised in all", rank, raised);
}
