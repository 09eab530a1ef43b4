/* Two ranks that spend their time between recorded calls on something other than their own code. */
#include "world.h"
#include "work.h"
#include <dlfcn.h>
#include <elf.h>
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

/* A function's address by the symbols in the MPI library's file, which no tool can have redirected. */
static void *from_the_file(const char *name) {
  Dl_info library;
  CHECK(dladdr(dlsym(RTLD_DEFAULT, "PMPI_Get_version"), &library));
  int file = open(library.dli_fname, O_RDONLY);
  char *image = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
  CHECK(image != MAP_FAILED);
  Elf64_Shdr *sections = (Elf64_Shdr *)(image + ((Elf64_Ehdr *)image)->e_shoff), *table = sections;
  while (table->sh_type != SHT_DYNSYM) table++;
  Elf64_Sym *symbols = (Elf64_Sym *)(image + table->sh_offset);
  for (size_t at = 0; at < table->sh_size / sizeof *symbols; at++)
    if (!strcmp(image + sections[table->sh_link].sh_offset + symbols[at].st_name, name))
      return (char *)library.dli_fbase + symbols[at].st_value;
  return NULL;
}

/* Rank 1 waits for rank 0 in a barrier that goes around the hooks. */
static void bypassing(void) {
  int (*barrier)(MPI_Comm) = from_the_file("PMPI_Barrier");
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
