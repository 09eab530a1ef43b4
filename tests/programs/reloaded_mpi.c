/* Loads the library argv[1] twice, at two addresses, and each time calls it by both ways of looking a function up.
 * With -DLIBRARY this is that library: just enough of MPICH to be taken for it. */
#include "check.h"
#include <dlfcn.h>
#include <sys/mman.h>

#ifdef LIBRARY
int MPIR_Dup_fn(void) { return 0; }
int PMPI_Comm_rank(int comm, int *rank) { return *rank = 0; }
int MPI_Pcontrol(int level) { return SAY("level %d", level), 0; }
#else
int main(int argc, char **argv) {
  for (int round = 0; round < 2; round++) {
    Dl_info place;
    void *mpi = dlopen(argv[1], RTLD_NOW);
    CHECK(mpi && dladdr(dlsym(mpi, "PMPI_Comm_rank"), &place));
    int (*preloaded)(int) = dlsym(RTLD_DEFAULT, "MPI_Pcontrol");
    (preloaded ? preloaded : (int (*)(int))dlsym(mpi, "MPI_Pcontrol"))(2);
    ((int (*)(int))dlsym(mpi, "MPI_Pcontrol"))(3);
    CHECK(!dlclose(mpi));
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    CHECK(!dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD));
    /* If this fails, something else has taken the address. */
    mmap(place.dli_fbase, 4096, PROT_NONE, flags, -1, 0);
  }
}
#endif
