/* Rank 0 uses a window in a loop while rank 1 waits in MPI_Win_free:  window_polls MODE...
 *
 * Modes that poll a flag which nobody sets, and so never end:
 *   fetch     MPI_Fetch_and_op with MPI_NO_OP, and a short sleep
 *   request   MPI_Rget and MPI_Wait
 *   sync      MPI_Win_sync, and a look at its own memory
 * Modes that work for SECONDS each:
 *   count     adds to one counter
 *   scan      reads one element after another
 *   bulk      reads the whole window again and again
 *   compute   reads the same flag after each piece of computation */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

#define SECONDS 2.0
#define ELEMENTS 1000

static MPI_Win window;
static volatile int *memory;

static void step(const char *mode, int number) {
  static int values[ELEMENTS], one = 1;
  MPI_Request request;
  if (!strcmp(mode, "fetch")) {
    MPI_Fetch_and_op(NULL, values, MPI_INT, 0, 0, MPI_NO_OP, window); /* flag */
  } else if (!strcmp(mode, "request")) {
    MPI_Rget(values, 1, MPI_INT, 0, 0, 1, MPI_INT, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  } else if (!strcmp(mode, "sync")) {
    MPI_Win_sync(window);
  } else if (!strcmp(mode, "count")) {
    MPI_Fetch_and_op(&one, values, MPI_INT, 0, 1, MPI_SUM, window);
  } else if (!strcmp(mode, "scan")) {
    MPI_Get(values, 1, MPI_INT, 0, number % ELEMENTS, 1, MPI_INT, window);
  } else if (!strcmp(mode, "bulk")) {
    MPI_Get(values, ELEMENTS, MPI_INT, 0, 0, ELEMENTS, MPI_INT, window);
  } else {
    for (volatile int work = 0; work < 10000000; work++) {}
    MPI_Get(values, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
  }
  MPI_Win_flush_local(0, window);
  usleep(200);
}

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Win_allocate(ELEMENTS * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
  memory[0] = 0;
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_lock_all(0, window);
  for (int mode = 1; rank == 0 && mode < argc; mode++) {
    int ends = !strstr("fetch request sync", argv[mode]), number = 0;
    for (double start = MPI_Wtime(); ends ? MPI_Wtime() - start < SECONDS : !memory[0];) step(argv[mode], number++);
  }
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  MPI_Finalize();
}
