/* Two ranks. Rank 0 computes while rank 1 spins in a receive, and then sends it 3 messages of 1000 bytes. */
#include "world.h"
#include "work.h"

static char message[1000];

static void solve(void) { BURN_MS(400); }

/* On a busy machine rank 1 may have had little of a core so far. */
static void let_spin(void) {
  pid_t other;
  clockid_t clock;
  long before_us;
  FILE *file = fopen("spinner", "r");
  CHECK(file && fscanf(file, "%d %ld", &other, &before_us) == 2 && !fclose(file) && !clock_getcpuclockid(other, &clock));
  while (microseconds(clock) - before_us < 250000) usleep(10000);
}

static void spin(void) {
  long start = CPU_US();
  MPI_Recv(message, sizeof message, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  save_figure("spun_us", CPU_US() - start);
}

int main(void) {
  start_mpi();
  wait_to_be_watched();
  if (rank == 1) {
    FILE *file = fopen("spinner", "w");
    CHECK(file && fprintf(file, "%d %ld", getpid(), microseconds(CLOCK_PROCESS_CPUTIME_ID)) > 0 && !fclose(file));
  }
  MPI_Barrier(WORLD);
  if (rank == 0) solve(), let_spin();
  for (int sent = 0; sent < 3; sent++) {
    if (rank == 0) MPI_Send(message, sizeof message, MPI_BYTE, 1, 0, WORLD);
    else if (sent == 0) spin();
    else MPI_Recv(message, sizeof message, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  }
  MPI_Finalize();
}
