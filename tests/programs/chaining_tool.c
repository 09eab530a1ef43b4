/* Another profiling tool, which looks up the next definition of its functions at each call. */
#include "check.h"
#include <dlfcn.h>

static int calls;

int MPI_Init(int *argc, char ***argv) {
  calls++;
  return ((int (*)(int *, char ***))dlsym(RTLD_NEXT, __func__))(argc, argv);
}

int MPI_Barrier(long comm) {
  calls++;
  return ((int (*)(long))dlsym(RTLD_NEXT, __func__))(comm);
}

int MPI_Finalize(void) {
  SAY("the chaining tool saw %d", calls);
  return ((int (*)(void))dlsym(RTLD_NEXT, __func__))();
}
