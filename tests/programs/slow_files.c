/* Loses time to files in one way for each scenario. With a second argument it does the same work in a healthy way.
 * Waits for the disk are made by `slow_disk.c`, so the results do not depend on this machine's. */
#include "world.h"
#include "work.h"
#include <fcntl.h>
#include <sys/file.h>

enum { STEPS = 10, BLOCK = 1 << 16 };
static char block[BLOCK];
static int healthy;

static int create(const char *name, int number) {
  char path[64];
  sprintf(path, "%s.%d", name, number);
  int file = open(path, O_CREAT | O_WRONLY, 0644);
  CHECK(file >= 0);
  return file;
}

static void put(int file, int bytes) { CHECK(pwrite(file, block, bytes, rank * BLOCK) == bytes); /* put */ }

static int next_step(void) {
  static int step;
  BURN_MS(healthy ? 30 : 5);
  MPI_Barrier(WORLD);
  return step++ < STEPS;
}

static void alone(void) {
  for (int file = create("out", healthy ? rank : 0); next_step();)
    for (int part = 0; part < (healthy ? 1 : rank == 0 ? 8 : 0); part++) put(file, BLOCK);
}

/* The disk is slow for one rank, or for all, or for none. */
static void shared(void) {
  for (int file = create("out", 0); next_step();)
    for (int part = 0; part < 8; part++) put(file, BLOCK);
}

static void small_accesses(void) {
  for (int file = create("out", rank); next_step();)
    for (int done = 0; done < 8 * BLOCK; done += healthy ? BLOCK : 16) put(file, healthy ? BLOCK : 16);
}

static void opens(void) {
  for (int file = create("out", rank); next_step();)
    for (int part = 0; part < 8; part++) {
      if (!healthy) close(file), file = create("out", rank);
      put(file, BLOCK);
    }
}

static void syncs(void) {
  for (int file = create("out", rank); next_step();)
    for (int part = 0; part < 8; part++) put(file, BLOCK), CHECK(healthy || !fsync(file));
}

static void locks(void) {
  for (int file = create("out", healthy ? rank : 0); next_step();)
    for (int part = 0; part < 8; part++) {
      CHECK(!flock(file, LOCK_EX));
      put(file, BLOCK);
      usleep(healthy ? 0 : 4000);
      CHECK(!flock(file, LOCK_UN));
      usleep(healthy ? 0 : 100);
    }
}

static void formatting(void) {
  FILE *file = fdopen(create("out", rank), "w");
  for (; next_step(); rewind(file))
    for (int i = 0; i < 60000; i++) {
      double value = i / 7.0;
      healthy ? fwrite(&value, sizeof value, 1, file) : fprintf(file, "%.17g\n", value);
    }
}

static void through_mpi(void) {
  MPI_File file;
  CHECK(!MPI_File_open(WORLD, "out.0", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
  while (next_step())
    for (int part = 0; part < 8; part++)
      MPI_File_write_at(file, rank * BLOCK, block, BLOCK, MPI_CHAR, MPI_STATUS_IGNORE);
  MPI_File_close(&file);
}

int main(int argc, char **argv) {
  healthy = argc > 2;
  start_mpi();
  SCENARIO(alone);
  SCENARIO(shared);
  SCENARIO(small_accesses);
  SCENARIO(opens);
  SCENARIO(syncs);
  SCENARIO(locks);
  SCENARIO(formatting);
  SCENARIO(through_mpi);
  MPI_Finalize();
}
