/* Two ranks, of which rank 1 runs twice as many instructions between barriers. Then it is killed, and so is the job. */
#include <mpi.h>
#include <signal.h>
#include <unistd.h>

enum { ROUNDS = 40, TURNS = 20000000 };

/* Two instructions a turn. */
__attribute__((noinline)) static void spin(long turns) {
  __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc");
}

int main(void) {
  int rank;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int round = 0; round < ROUNDS; round++) {
    spin((rank + 1L) * TURNS);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  /* The counts of a killed process are those of its last checkpoint. */
  sleep(2);
  if (rank == 1) raise(SIGKILL);
  pause();
}
