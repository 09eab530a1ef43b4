/* An MPI in several libraries, as Open MPI 6 is. The front (-DFRONT) has functions and none of the predefined handles,
 * and is linked to the core (-DCORE), which is linked to the real MPI. The program reaches MPI_Barrier through both.
 * With -DOPENS=NAME the front has an ABI of its own, and opens the real MPI only at run time. */
#define _GNU_SOURCE
#include <dlfcn.h>

#if defined(CORE)
#include <mpi.h>
int PMPI_Abi_get_version(int *major, int *minor) { return *major = *minor = -1, 0; }
int core_barrier(void) { return PMPI_Barrier(MPI_COMM_WORLD); }

#elif defined(FRONT)
int core_barrier(void);
int front_barrier(void) { return core_barrier(); }
int PMPI_Comm_rank(long comm, int *rank) { return ((int (*)(long, int *))dlsym(RTLD_NEXT, __func__))(comm, rank); }

#elif defined(OPENS)
#include "check.h"
__attribute__((constructor)) static void open_real_mpi(void) { CHECK(dlopen(OPENS, RTLD_NOW | RTLD_LOCAL)); }
int PMPI_Comm_rank(int comm, int *rank) { return *rank = 0; }
int MPI_Init(int *argc, char ***argv) { return 0; }
int MPI_Comm_rank(int comm, int *rank) { return *rank = 0; }
int MPI_Barrier(int comm) { return 0; }
int MPI_Finalize(void) { return 0; }

#else
#include "world.h"
int front_barrier(void);

int main(void) {
  int box[3] = {0};
  start_mpi();
  MPI_Sendrecv_replace(box, 3, MPI_INT, 1 - rank, 0, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
  front_barrier(); /* through both */
  MPI_Finalize();
}
#endif
