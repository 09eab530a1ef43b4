/* Two ranks use functions that are not in the standard. With -DLIBRARY, this gives Open MPI 4 the
 * fault-tolerant functions of Open MPI 5. */
#include "world.h"

int MPIX_Comm_agree(MPI_Comm, int *), MPIX_Comm_shrink(MPI_Comm, MPI_Comm *), MPIX_Comm_failure_ack(MPI_Comm);
int MPIX_Comm_iagree(MPI_Comm, int *, MPI_Request *), MPIX_Comm_ishrink(MPI_Comm, MPI_Comm *, MPI_Request *);
int MPIX_Comm_revoke(MPI_Comm);

#ifdef LIBRARY
int MPIX_Comm_agree(MPI_Comm comm, int *flag) { return PMPI_Allreduce(MPI_IN_PLACE, flag, 1, MPI_INT, MPI_BAND, comm); }
int MPIX_Comm_iagree(MPI_Comm comm, int *flag, MPI_Request *request) {
  return PMPI_Iallreduce(MPI_IN_PLACE, flag, 1, MPI_INT, MPI_BAND, comm, request);
}
int MPIX_Comm_shrink(MPI_Comm comm, MPI_Comm *rest) { return PMPI_Comm_dup(comm, rest); }
int MPIX_Comm_ishrink(MPI_Comm comm, MPI_Comm *rest, MPI_Request *request) { return PMPI_Comm_idup(comm, rest, request); }
int MPIX_Comm_failure_ack(MPI_Comm comm) { return 0; }
int MPIX_Comm_revoke(MPI_Comm comm) { return 0; }

#else
static int box[8];

static void exchange(MPI_Comm comm) {
  MPI_Sendrecv_replace(box, 3, MPI_INT, 1 - rank, 0, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
}

#ifdef OPEN_MPI
static void fault_tolerance(void) {
  MPI_Comm rest;
  int flag = 6 + rank;
  CHECK(!MPIX_Comm_agree(WORLD, &flag) && !MPIX_Comm_shrink(WORLD, &rest));
  SAY("agreed on %d", flag);
  exchange(rest);
  MPI_Request request;
  MPIX_Comm_revoke(rest), MPIX_Comm_failure_ack(rest);
  MPIX_Comm_iagree(WORLD, &flag, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Comm_free(&rest);
  MPIX_Comm_ishrink(WORLD, &rest, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
  exchange(rest);
  MPI_Comm_free(&rest);
}
#else
static void streams(void) {
  MPI_Comm comm;
  MPIX_Stream_comm_create(WORLD, MPIX_STREAM_NULL, &comm);
  exchange(comm);
  for (int poll = 0; poll < 1000; poll++) MPIX_Stream_progress(MPIX_STREAM_NULL);
  MPI_Comm_free(&comm);
}
#endif

int main(int argc, char **argv) {
  start_mpi();
#ifdef OPEN_MPI
  SCENARIO(fault_tolerance);
#else
  SCENARIO(streams);
#endif
  MPI_Finalize();
}
#endif
