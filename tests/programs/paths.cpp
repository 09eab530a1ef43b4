// One rank. All its barriers come from one line, reached along different paths with stacks of the same depth.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include "world.h"

// Keeps a frame for each function under -O2: no inlining, no merging of twins and no tail call.
#define FRAME __attribute__((noipa))
#define STAY() asm volatile("")

namespace solver {

template <typename Scalar> struct Grid {
  FRAME static void synchronize() {
    MPI_Barrier(WORLD); // shared
    STAY();
  }
};

FRAME void predict() {
  Grid<double>::synchronize(); // from predict
  STAY();
}

FRAME void correct() {
  Grid<double>::synchronize(); // from correct
  STAY();
}

FRAME void descend(int levels) {
  if (levels > 0) descend(levels - 1); // deeper
  else Grid<double>::synchronize();
  STAY();
}

} // namespace solver

int main() {
  start_mpi();
  for (volatile int step = 0; step < 30; step = step + 1) {
    solver::predict(); // every step
    if (step % 3 == 0) solver::correct(); // every third step
  }
  solver::descend(20);
  MPI_Finalize();
}
