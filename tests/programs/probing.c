/* Asks which functions its MPI has, by weak symbol and by dlsym, and calls MPI_Bcast_c if that is one of them.
 * The declarations are its own, as mpi.h has none for what is missing. With -DNO_MPI it links to no MPI at all. */
#include "check.h"
#include <dlfcn.h>

#define WEAK(name) extern int weak_##name() __asm__(#name) __attribute__((weak))
WEAK(MPI_Barrier);
WEAK(MPI_Bcast_c);
WEAK(PMPI_Bcast_c);
WEAK(MPI_Session_init);
WEAK(MPI_Buffer_flush);
WEAK(MPI_Abi_get_version);
WEAK(MPIX_Bcast_init);
WEAK(MPIX_Comm_agree);
WEAK(PMPIX_Comm_iagree);

#ifdef NO_MPI
#define PROBE(name) SAY("%s: weak %d", #name, weak_##name != NULL)
#else
#include <mpi.h>
#define PROBE(name) SAY("%s: weak %d, dlsym %d", #name, weak_##name != NULL, dlsym(RTLD_DEFAULT, #name) != NULL)
#endif

static void probe(void) {
  PROBE(MPI_Barrier);
  PROBE(MPI_Bcast_c);
  PROBE(PMPI_Bcast_c);
  PROBE(MPI_Session_init);
  PROBE(MPI_Buffer_flush);
  PROBE(MPI_Abi_get_version);
  PROBE(MPIX_Bcast_init);
  PROBE(MPIX_Comm_agree);
  PROBE(PMPIX_Comm_iagree);
}

int main(void) {
  probe();
#ifndef NO_MPI
  int box = 0;
  MPI_Init(NULL, NULL);
  probe();
  if (weak_MPI_Bcast_c) weak_MPI_Bcast_c(&box, (MPI_Count)1, MPI_INT, 0, MPI_COMM_WORLD);
  else MPI_Bcast(&box, 1, MPI_INT, 0, MPI_COMM_WORLD);
  MPI_Finalize();
#endif
}
