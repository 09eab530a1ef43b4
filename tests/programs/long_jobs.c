/* Jobs that outgrow a small timeline, or that are not the same all through. */
#include "world.h"
#include "work.h"

/* Rank 0 makes a hundred calls for each of the others', for 1.5 s. Its receive from the left is always in flight. */
static void chatty(void) {
  int in, own, goes_on = 1;
  MPI_Request receive;
  MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &receive);
  for (long step = 0, end = WALL_US() + 1500000; goes_on; step++) {
    for (int tag = 10; rank == 0 && tag < 410; tag++)
      MPI_Sendrecv(&tag, 1, MPI_INT, 0, tag, &own, 1, MPI_INT, 0, tag, WORLD, MPI_STATUS_IGNORE);
    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % size, step % 3, WORLD);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    goes_on = WALL_US() < end || step < 100;
    MPI_Bcast(&goes_on, 1, MPI_INT, 0, WORLD);
    if (goes_on) MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, (step + 1) % 3, WORLD, &receive);
  }
}

static __attribute__((noipa)) void set_up(void) {
  if (rank == 1) BURN_MS(500);
  MPI_Bcast(&size, 1, MPI_INT, 1, WORLD);
}

static __attribute__((noipa)) void solve(void) {
  BURN_MS(rank ? 50 : 250);
  MPI_Barrier(WORLD);
}

static void switched_off(void) {
  MPI_Pcontrol(0);
  set_up();
  MPI_Pcontrol(1);
  solve();
}

/* A call every 10 ms, for a second and a half. */
static void ticking(void) {
  for (int step = 0; step < 150; step++) usleep(10000), MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
  start_mpi();
  SCENARIO(chatty);
  SCENARIO(switched_off);
  SCENARIO(ticking);
  return MPI_Finalize();
}
