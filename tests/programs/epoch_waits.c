/* Two ranks. One waits for the other in each kind of epoch, in a scan, among neighbours and on a file. */
#include "world.h"

enum { LATE_MS = 100 };
static int value, result;

static void dawdle(int late_rank) {
  MPI_Barrier(WORLD);
  if (rank == late_rank) usleep(1000 * LATE_MS);
}

static void epochs(MPI_Win window) {
  MPI_Group world, other;
  MPI_Comm_group(WORLD, &world);
  MPI_Group_excl(world, 1, &rank, &other);
  dawdle(1);
  MPI_Win_fence(0, window);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  for (int origin = 0; origin < 2; origin++) {
    dawdle(1);
    if (rank == origin) {
      MPI_Win_start(other, 0, window);
      MPI_Put(&value, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, window);
      MPI_Win_complete(window);
    } else {
      MPI_Win_post(other, 0, window);
      MPI_Win_wait(window);
    }
  }
}

/* Rank 1 holds the lock on rank 0's window, which rank 0 then asks for. */
static void lock(MPI_Win window) {
  MPI_Barrier(WORLD);
  if (rank == 0) MPI_Barrier(WORLD);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
  MPI_Get(&result, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
  MPI_Win_flush(0, window);
  if (rank == 1) MPI_Barrier(WORLD), usleep(1000 * LATE_MS);
  MPI_Win_unlock(0, window);
}

int main(void) {
  int *memory, both[2];
  MPI_Win window;
  MPI_Comm line;
  MPI_File file;
  start_mpi();
  MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &memory, &window);
  epochs(window);
  lock(window);
  MPI_Win_free(&window);

  dawdle(0);
  MPI_Scan(&value, &result, 1, MPI_INT, MPI_SUM, WORLD);
  MPI_Cart_create(WORLD, 1, &size, (int[]){0}, 0, &line);
  dawdle(1);
  MPI_Neighbor_allgather(&value, 1, MPI_INT, both, 1, MPI_INT, line);
  CHECK(!MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
  dawdle(1);
  MPI_File_write_at_all(file, rank * sizeof value, &value, 1, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_close(&file);
  MPI_Finalize();
}
