/* Two ranks. Rank 0 computes while rank 1 spins in a receive, and then sends it 3 messages of 1000 bytes. */
#include "world.h"
#include "work.h"

static char message[1000];

static void solve(void) { BURN_MS(400); }

static void spin(void) {
  long start = CPU_US();
  MPI_Recv(message, sizeof message, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  save_figure("spun_us", CPU_US() - start);
}

int main(void) {
  start_mpi();
  wait_to_be_watched();
  MPI_Barrier(WORLD);
  if (rank == 0) solve();
  for (int sent = 0; sent < 3; sent++) {
    if (rank == 0) MPI_Send(message, sizeof message, MPI_BYTE, 1, 0, WORLD);
    else if (sent == 0) spin();
    else MPI_Recv(message, sizeof message, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  }
  MPI_Finalize();
}
