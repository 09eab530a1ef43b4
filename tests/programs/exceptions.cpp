// One rank. An error handler throws through MPI_Send, as the C++ bindings' own handler does.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include "world.h"
#include <stdexcept>

struct Guard {
  ~Guard() { SAY("destructor ran"); }
};

static void raise_error(MPI_Comm *, int *, ...) { throw std::runtime_error("no such rank"); }

int main() {
  MPI_Errhandler handler;
  start_mpi();
  MPI_Comm_create_errhandler(raise_error, &handler);
  MPI_Comm_set_errhandler(WORLD, handler);
  MPI_Errhandler_free(&handler);
  for (int round = 0; round < 3; round++) {
    try {
      Guard guard;
      MPI_Send(&rank, 1, MPI_INT, 99, 0, WORLD);
    } catch (const std::runtime_error &error) {
      SAY("caught %s", error.what());
    }
    MPI_Barrier(WORLD);
  }
  MPI_Finalize();
}
