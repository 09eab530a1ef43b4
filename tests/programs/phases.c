/* An MPI program in regions. Rank 1 has the most to assemble. The argument is the number of steps. */
#include "world.h"
#include "work.h"
#include <ranktrace.h>

static void combine(void *in, void *out, int *count, MPI_Datatype *type) { ranktrace_marker("inside MPI"); }

int main(int argc, char **argv) {
  int in = 0, out = 0;
  ranktrace_begin("all");
  start_mpi();
  for (int step = 0; step < atoi(argv[1]); step++) {
    ranktrace_begin("assemble");
    usleep(rank ? 50000 : 1000);
    ranktrace_end("assemble");
    ranktrace_begin("exchange");
    MPI_Barrier(WORLD);
    for (int turn = 0; turn < 100; turn++) {
      MPI_Request request;
      MPI_Irecv(&in, 1, MPI_INT, rank, 0, WORLD, &request);
      MPI_Send(&out, 1, MPI_INT, rank, 0, WORLD);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    ranktrace_end("exchange");
    ranktrace_counter("residual", 1.0 / (1 + step));
    ranktrace_marker("stepped");
  }
  if (argc > 2) {
    MPI_Op op;
    MPI_Op_create(combine, 1, &op);
    MPI_Allreduce(&in, &out, 1, MPI_INT, op, WORLD);
    ranktrace_begin("into the pause");
    MPI_Pcontrol(0);
    ranktrace_end(NULL);
    ranktrace_marker("hidden");
    ranktrace_begin("out of the pause");
    MPI_Pcontrol(1);
    ranktrace_end(NULL);
  }
  MPI_Finalize();
  ranktrace_end("all");
}
