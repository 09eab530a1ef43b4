/* Two ranks that spend their time between recorded calls on something other than their own code. */
#include "world.h"
#include "work.h"
#include <dlfcn.h>
#include <fcntl.h>

enum { STEPS = 3, STEP_MS = 150 };

static void sleeping(void) {
  for (int step = 0; step < STEPS; step++, MPI_Barrier(WORLD)) usleep(1000 * STEP_MS);
}

static void reading(void) {
  static char block[1 << 20];
  int file = open("/dev/zero", O_RDONLY);
  for (int step = 0; step < STEPS; step++, MPI_Barrier(WORLD))
    FOR_CPU_MS(STEP_MS) CHECK(read(file, block, sizeof block) > 0);
}

/* MPI's local functions are not hooked, and are no communication. */
static void packing(void) {
  static char spread[1 << 20], packed[1 << 20];
  MPI_Datatype every_other;
  MPI_Type_vector(sizeof spread / 2, 1, 2, MPI_CHAR, &every_other);
  MPI_Type_commit(&every_other);
  for (int step = 0; step < STEPS; step++, MPI_Barrier(WORLD)) {
    FOR_CPU_MS(STEP_MS) {
      int position = 0;
      MPI_Pack(spread, 1, every_other, packed, sizeof packed, &position, WORLD);
      for (int turn = 0; turn < 5000; turn++) MPI_Wtime();
    }
  }
}

/* Rank 1 waits for rank 0 in a barrier that it looks up in the MPI library itself, where no preloaded hook is found. */
static void bypassing(void) {
  Dl_info library;
  CHECK(dladdr(dlsym(RTLD_DEFAULT, "PMPI_Get_version"), &library));
  int (*barrier)(MPI_Comm) = dlsym(dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD), "PMPI_Barrier");
  CHECK(barrier);
  for (int step = 0; step < STEPS; step++, barrier(WORLD))
    if (rank == 0) BURN_MS(3 * STEP_MS);
}

int main(int argc, char **argv) {
  start_mpi();
  SCENARIO(sleeping);
  SCENARIO(reading);
  SCENARIO(packing);
  SCENARIO(bypassing);
  MPI_Finalize();
}
