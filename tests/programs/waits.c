/* Two ranks, of which rank 1 is late by LATE_MS for each kind of wait in turn. Between the kinds, quick exchanges give
 * the clocks something to be compared by. Each rank saves the time of day before each of these calls and after it. */
#include "world.h"
#include <time.h>

enum { LATE_MS = 100 };
static int value;

static void meet(void) {
  for (int turn = 0; turn < 3; turn++) MPI_Barrier(WORLD);
}

/* Named for the function in which rank 0 waits. */
static const char *kind;

static const char *figure(const char *moment, int whose) {
  static char name[64];
  sprintf(name, "%s_%s_%d", kind, moment, whose);
  return name;
}

static void save_time(const char *moment) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  save_figure(figure(moment, rank), now.tv_sec * 1000000 + now.tv_nsec / 1000);
}

/* Rank 1's delay starts only when rank 0 is about to make its call. */
static void dawdle(const char *function) {
  kind = function;
  meet();
  if (rank == 1) {
    while (access(figure("before", 0), F_OK)) usleep(1000);
    usleep(1000 * LATE_MS);
  }
  save_time("before");
}

static void late_sender(void) {
  dawdle("MPI_Recv");
  if (rank == 1) MPI_Send(&value, 1, MPI_INT, 0, 0, WORLD);
  else MPI_Recv(&value, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
  save_time("after");
}

static void late_receiver(void) {
  MPI_Request request;
  if (rank == 0) MPI_Ssend_init(&value, 1, MPI_INT, 1, 0, WORLD, &request);
  else MPI_Recv_init(&value, 1, MPI_INT, 0, 0, WORLD, &request);
  dawdle("MPI_Wait");
  MPI_Start(&request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  save_time("after");
  MPI_Request_free(&request);
}

static void probed(void) {
  MPI_Message message;
  dawdle("MPI_Mprobe");
  if (rank == 1) return (void)MPI_Send(&value, 1, MPI_INT, 0, 0, WORLD);
  MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, MPI_STATUS_IGNORE);
  save_time("after");
  MPI_Mrecv(&value, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
}

static void polled(void) {
  MPI_Request request;
  dawdle("MPI_Test");
  MPI_Ibarrier(WORLD, &request);
  for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  save_time("after");
}

static void collectives(void) {
  int sum;
  MPI_Comm reversed;
  MPI_Comm_split(WORLD, 0, -rank, &reversed);
  dawdle("MPI_Allreduce");
  MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, reversed);
  save_time("after");
  dawdle("MPI_Bcast");
  MPI_Bcast(&value, 1, MPI_INT, 0, reversed);
  save_time("after");
  dawdle("MPI_Reduce");
  MPI_Reduce(&value, &sum, 1, MPI_INT, MPI_SUM, 1, reversed);
  save_time("after");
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
  dawdle("MPI_Wait");
  MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  save_time("after");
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
