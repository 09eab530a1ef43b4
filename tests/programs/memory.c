/* Uses memory badly in one way for each scenario. With a second argument it does the same work in a healthy way. */
#include "world.h"
#include "work.h"
#include <signal.h>
#include <sys/prctl.h>
#include <sys/random.h>

enum { STEPS = 100, PIECE = 2 << 20 };
static int healthy;

static char *filled(size_t bytes) {
  char *memory = malloc(bytes);
  CHECK(memory);
  for (size_t at = 0; at < bytes; at += 4096) memory[at] = 1; /* the first touch */
  return memory;
}

static void leak(void) {
  /* The healthy twin allocates as much at its start, and fills that as slowly. */
  char *all = healthy ? malloc((size_t)STEPS * PIECE) : NULL;
  for (int step = 0; step < STEPS; step++) {
    if (rank == 1) healthy ? memset(all + (size_t)step * PIECE, 1, PIECE) : filled(PIECE);
    BURN_MS(12);
    MPI_Barrier(WORLD);
  }
  free(all);
}

/* `malloc` maps and unmaps a block of this size each time. */
static void remap(void) {
  char *kept = healthy ? filled(40 << 20) : NULL;
  for (int step = 0; step < 25; step++) {
    if (!healthy) free(filled(40 << 20));
    BURN_MS(healthy ? 20 : 4);
    MPI_Barrier(WORLD);
  }
  free(kept);
}

/* Spends as long in the kernel for another reason first. */
static void remap_later(void) {
  static char bytes[1 << 16];
  FOR_CPU_MS(600) CHECK(getrandom(bytes, sizeof bytes, 0) > 0);
  FOR_CPU_MS(600) free(filled(40 << 20));
}

/* Ends as it would at the hands of the kernel, once rank 1 has 200 MB. */
static void killed(void) {
  for (int step = 0; rank == 1 && step < STEPS; step++) filled(PIECE), usleep(5000);
  usleep(600000);
  if (rank == 1) raise(SIGKILL);
  MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
  healthy = argc > 2;
  CHECK(!prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
  start_mpi();
  SCENARIO(leak);
  SCENARIO(remap);
  SCENARIO(remap_later);
  SCENARIO(killed);
  MPI_Finalize();
}
