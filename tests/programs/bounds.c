#include "world.h"

/* A ring of 100 steps, with the next step's receive always in flight. Rank r has the timeline off from step 10 + 7r
 * to 30 + 11r, and rank 0 again from 80 to the end. */
static void pauses(void) {
  int from = (rank + size - 1) % size, in[2], sum;
  MPI_Request receives[2], send;
  MPI_Irecv(&in[0], 1, MPI_INT, from, 0, WORLD, &receives[0]);
  for (int step = 0; step < 100; step++) {
    if (step == 10 + 7 * rank || (step == 80 && rank == 0)) MPI_Pcontrol(0);
    if (step == 30 + 11 * rank) MPI_Pcontrol(1);
    /* Other levels change nothing. */
    if (step == 20 || step == 70) MPI_Pcontrol(2);
    int next = (step + 1) % 2, source = step % 3 ? from : MPI_ANY_SOURCE;
    if (step < 99) MPI_Irecv(&in[next], 1, MPI_INT, source, (step + 1) % 4, WORLD, &receives[next]);
    MPI_Isend(&step, 1, MPI_INT, (rank + 1) % size, step % 4, WORLD, &send);
    MPI_Wait(&receives[step % 2], MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    CHECK(in[step % 2] == step);
    MPI_Allreduce(&step, &sum, 1, MPI_INT, MPI_SUM, WORLD);
  }
}

static void long_pause(void) {
  MPI_Pcontrol(0);
  for (int step = 0; step < 100000; step++) MPI_Sendrecv_replace(&step, 1, MPI_INT, rank, step, rank, step, WORLD, MPI_STATUS_IGNORE);
  MPI_Pcontrol(1);
  MPI_Sendrecv_replace(&size, 1, MPI_INT, rank, 0, rank, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Every receive is completed by a poll, after three that fail. */
static void polled(void) {
  for (int step = 0, in, flag; step < 2000; step++) {
    MPI_Request request;
    MPI_Irecv(&in, 1, MPI_INT, rank, 0, WORLD, &request);
    for (int poll = 0; poll < 3; poll++) MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
    MPI_Send(&step, 1, MPI_INT, rank, 0, WORLD);
    while (!flag) MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
  }
}

/* Waits for more than the first block can list, until the test ends it. */
static void crowded(void) {
  static MPI_Request requests[3000];
  static int in[3000];
  save_figure("pid", getpid());
  for (int tag = 0; tag < 3000; tag++) MPI_Irecv(&in[tag], 1, MPI_INT, rank, tag, WORLD, &requests[tag]);
  MPI_Waitall(3000, requests, MPI_STATUSES_IGNORE);
}

int main(int argc, char **argv) {
  start_mpi();
  SCENARIO(pauses);
  SCENARIO(long_pause);
  SCENARIO(polled);
  SCENARIO(crowded);
  return MPI_Finalize();
}
