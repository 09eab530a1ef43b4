/* Takes MPI's functions from the handle of the library argv[1], which no preloaded library can come before. */
#include "check.h"
#include <dlfcn.h>

int main(int argc, char **argv) {
  void *mpi = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
  CHECK(mpi);
  int (*init)(int *, char ***) = dlsym(mpi, "MPI_Init"), (*finalize)(void) = dlsym(mpi, "MPI_Finalize");
  CHECK(init(NULL, NULL) == 0 && finalize() == 0);
  SAY("done");
}
