/* Two ranks, of which one is late by LATE_MS for each kind of wait in turn. It sleeps, so a busy machine adds little.
 * Between the kinds, quick exchanges give the clocks something to be compared by. */
#include "world.h"

enum { LATE_MS = 100 };
static int value;

static void meet(void) {
  for (int turn = 0; turn < 3; turn++) MPI_Barrier(WORLD);
}

static void dawdle(int late) {
  meet();
  if (rank == late) usleep(1000 * LATE_MS);
}

static void late_sender(void) {
  dawdle(1);
  if (rank == 1) MPI_Send(&value, 1, MPI_INT, 0, 0, WORLD);
  else MPI_Recv(&value, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
}

static void late_receiver(void) {
  MPI_Request request;
  if (rank == 0) MPI_Ssend_init(&value, 1, MPI_INT, 1, 0, WORLD, &request);
  else MPI_Recv_init(&value, 1, MPI_INT, 0, 0, WORLD, &request);
  dawdle(1);
  MPI_Start(&request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Request_free(&request);
}

static void probed(void) {
  MPI_Message message;
  dawdle(1);
  if (rank == 1) return (void)MPI_Send(&value, 1, MPI_INT, 0, 0, WORLD);
  MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, MPI_STATUS_IGNORE);
  MPI_Mrecv(&value, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
}

static void polled(void) {
  MPI_Request request;
  dawdle(1);
  MPI_Ibarrier(WORLD, &request);
  for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

static void collectives(void) {
  int sum;
  MPI_Comm reversed;
  MPI_Comm_split(WORLD, 0, -rank, &reversed);
  dawdle(1);
  MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, reversed);
  dawdle(1);
  MPI_Bcast(&value, 1, MPI_INT, 0, reversed);
  dawdle(1);
  MPI_Reduce(&value, &sum, 1, MPI_INT, MPI_SUM, 1, reversed);
  meet();
  MPI_Comm_free(&reversed);
}

/* The ranks resume at different moments, after messages and collectives that neither recorded. */
static void paused(void) {
  MPI_Request request;
  MPI_Pcontrol(0);
  for (int turn = 0; turn < 5; turn++) {
    if (rank == 0 && turn == 3) MPI_Pcontrol(1);
    MPI_Sendrecv_replace(&value, 1, MPI_INT, 1 - rank, 0, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    meet();
  }
  MPI_Irecv(&value, 1, MPI_INT, 1 - rank, 0, WORLD, &request);
  if (rank == 1) MPI_Pcontrol(1);
  dawdle(1);
  MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(int count, char **words) {
  start_mpi();
  if (count > 1) {
    paused();
  } else {
    late_sender();
    late_receiver();
    probed();
    polled();
    collectives();
  }
  MPI_Finalize();
}
