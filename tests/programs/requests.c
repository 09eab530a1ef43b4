/* The lives of requests. Two ranks: unless a scenario says otherwise, rank 0 sends and rank 1 receives. */
#include "world.h"

enum { LONG = 4096 };
static char out[LONG], in[4][LONG];

/* Small sends complete at once, and every MPI then hands out one and the same request for them. */
static void shared_handles(void) {
  MPI_Request requests[3];
  for (int round = 0; round < 2; round++) {
    for (int n = 0; n < 3; n++) {
      if (rank == 0) MPI_Isend(out, 1 << n, MPI_BYTE, 1, 0, WORLD, &requests[n]);
      if (rank == 1) MPI_Irecv(in[n], LONG, MPI_BYTE, 0, 0, WORLD, &requests[n]);
    }
    if (round == 0) MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    for (int n = 2; round == 1 && n >= 0; n--) MPI_Wait(&requests[n], MPI_STATUS_IGNORE);
  }
}

static int cancel(MPI_Request *request) {
  MPI_Status status;
  int cancelled;
  MPI_Cancel(request);
  MPI_Wait(request, &status);
  MPI_Test_cancelled(&status, &cancelled);
  return cancelled;
}

static void cancelled(void) {
  MPI_Request request;
  int unsent = 0;
  if (rank == 1) {
    MPI_Irecv(in[0], LONG, MPI_BYTE, 0, 0, WORLD, &request);
    CHECK(cancel(&request));
    MPI_Irecv(in[0], LONG, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  MPI_Barrier(WORLD);
  if (rank == 0) {
    MPI_Send(out, 10, MPI_BYTE, 1, 0, WORLD);
    MPI_Isend(out, 20, MPI_BYTE, 1, 1, WORLD, &request);
    unsent = cancel(&request);
    save_figure("unsent", unsent);
  } else {
    /* Too late: the receive has its message. */
    MPI_Irecv(in[0], LONG, MPI_BYTE, 0, 0, WORLD, &request);
    for (int done = 0; !done;) MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
    CHECK(!cancel(&request));
  }
  MPI_Bcast(&unsent, 1, MPI_INT, 0, WORLD);
  if (rank == 1 && !unsent) MPI_Recv(in[0], LONG, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE);
}

static void freed_send(void) {
  MPI_Request request;
  for (int n = 0; n < 3; n++) {
    if (rank == 0) MPI_Issend(out, 1 << n, MPI_BYTE, 1, 0, WORLD, &request), MPI_Request_free(&request);
    if (rank == 1) MPI_Recv(in[0], LONG, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  }
  MPI_Barrier(WORLD);
}

/* The freed receive takes the first message, and nobody ever learns that it did. */
static void freed_receive(void) {
  MPI_Request request;
  if (rank == 1) MPI_Irecv(in[0], LONG, MPI_BYTE, 0, 0, WORLD, &request), MPI_Request_free(&request);
  MPI_Barrier(WORLD);
  if (rank == 0) MPI_Send(out, 10, MPI_BYTE, 1, 0, WORLD), MPI_Send(out, 20, MPI_BYTE, 1, 0, WORLD);
  if (rank == 1) MPI_Recv(in[1], LONG, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Each round's type and communicator differ from the last's, though they are likely to get the same handles. */
static void freed_type_and_communicator(void) {
  for (int round = 1; round <= 4; round++) {
    MPI_Comm comm;
    MPI_Datatype type;
    MPI_Request request;
    int reversed = round % 2, other = reversed ? rank : 1 - rank;
    MPI_Comm_split(WORLD, 0, reversed ? -rank : rank, &comm);
    MPI_Type_contiguous(round, MPI_INT, &type);
    MPI_Type_commit(&type);
    if (rank == 0) MPI_Isend(out, 2, type, other, 0, comm, &request);
    if (rank == 1) MPI_Irecv(in[0], 100, type, MPI_ANY_SOURCE, 0, comm, &request);
    MPI_Type_free(&type);
    MPI_Comm_free(&comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

/* One rank. Requests end in every way but the usual one; the peak of memory is saved early and late. */
static void churn(void) {
  enum { ROUNDS = 200000 };
  for (int round = 0; round < ROUNDS; round++) {
    MPI_Request request;
    MPI_Irecv(in[0], 1, MPI_BYTE, 0, 1, WORLD, &request);
    CHECK(cancel(&request));
    MPI_Isend(out, 1, MPI_BYTE, 0, 0, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Recv(in[0], 1, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Send_init(out, 1, MPI_BYTE, 0, 2, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Irecv(in[0], 1, MPI_BYTE, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (round == ROUNDS / 4) save_figure("early_kib", peak_memory_kib());
  }
  save_figure("late_kib", peak_memory_kib());
}

static void persistent(void) {
  static char attached[4 * (LONG + MPI_BSEND_OVERHEAD)];
  MPI_Request requests[4];
  MPI_Datatype pair;
  int flag, index, count, indices[4];
  MPI_Buffer_attach(attached, sizeof attached);
  MPI_Type_contiguous(2, MPI_INT, &pair);
  MPI_Type_commit(&pair);
  if (rank == 0) {
    MPI_Send_init(out, 1, pair, 1, 0, WORLD, &requests[0]);
    MPI_Ssend_init(out, 100, MPI_BYTE, 1, 1, WORLD, &requests[1]);
    /* Open MPI replaces a request that is started again before its last message has left. */
    MPI_Bsend_init(out, LONG, MPI_BYTE, 1, 2, WORLD, &requests[2]);
    MPI_Send_init(out, 7, MPI_BYTE, 1, 3, WORLD, &requests[3]);
  } else {
    for (int n = 0; n < 4; n++) MPI_Recv_init(in[n], LONG, MPI_BYTE, MPI_ANY_SOURCE, n, WORLD, &requests[n]);
  }
  MPI_Type_free(&pair);
  for (int round = 0; round < 5; round++) {
    MPI_Startall(2, requests);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    /* All are inactive now, so these return at once, with nothing. */
    MPI_Wait(&requests[3], MPI_STATUS_IGNORE);
    MPI_Test(&requests[0], &flag, MPI_STATUS_IGNORE);
    MPI_Waitany(4, requests, &index, MPI_STATUS_IGNORE);
    MPI_Testsome(4, requests, &count, indices, MPI_STATUSES_IGNORE);
    CHECK(flag && index == MPI_UNDEFINED && count == MPI_UNDEFINED);
  }
  if (rank == 1) MPI_Barrier(WORLD);
  for (int round = 0; round < 3; round++) {
    MPI_Start(&requests[2]);
    MPI_Wait(&requests[2], MPI_STATUS_IGNORE);
  }
  if (rank == 0) MPI_Barrier(WORLD);
  for (int n = 0; n < 4; n++) MPI_Request_free(&requests[n]);
  void *detached;
  MPI_Buffer_detach(&detached, &count);
}

#if MPI_VERSION >= 4
static void partitioned(void) {
  MPI_Request request;
  if (rank == 0) MPI_Psend_init(out, 4, 10, MPI_INT, 1, 0, WORLD, MPI_INFO_NULL, &request);
  if (rank == 1) MPI_Precv_init(in[0], 4, 10, MPI_INT, 0, 0, WORLD, MPI_INFO_NULL, &request);
  for (int round = 0; round < 3; round++) {
    MPI_Start(&request);
    if (rank == 0) MPI_Pready(0, request), MPI_Pready_range(1, 3, request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Request_free(&request);
}

static void persistent_collective(void) {
  MPI_Request request;
  MPI_Allreduce_init(out, in[0], 6, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
  for (int round = 0; round < 3; round++) MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Request_free(&request);
}
#endif

/* Both ranks send. */
static void thousands(void) {
  enum { EACH = 3000 };
  static MPI_Request requests[2 * EACH];
  static char boxes[EACH][8];
  for (int n = 0; n < EACH; n++) MPI_Irecv(boxes[n], 8, MPI_BYTE, MPI_ANY_SOURCE, n, WORLD, &requests[n]);
  MPI_Barrier(WORLD);
  for (int n = 0; n < EACH; n++) MPI_Isend(out, 1 + n % 8, MPI_BYTE, 1 - rank, n, WORLD, &requests[EACH + n]);
  MPI_Waitall(2 * EACH, requests, MPI_STATUSES_IGNORE);
}

int main(int argc, char **argv) {
  start_mpi();
  SCENARIO(shared_handles);
  SCENARIO(cancelled);
  SCENARIO(freed_send);
  SCENARIO(freed_receive);
  SCENARIO(freed_type_and_communicator);
  SCENARIO(churn);
  SCENARIO(persistent);
  SCENARIO(thousands);
#if MPI_VERSION >= 4
  SCENARIO(partitioned);
  SCENARIO(persistent_collective);
#endif
  MPI_Finalize();
}
