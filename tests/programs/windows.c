/* Two ranks. Rank 0 reaches into rank 1's window, under each kind of synchronisation. */
#include "world.h"

int main(void) {
  int *memory, out[16] = {42}, in[16], one = 1, old;
  MPI_Win window;
  MPI_Group world, other;
  MPI_Request request;
  start_mpi();
  MPI_Win_allocate(64 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &memory, &window);
  memset(memory, 0, 64 * sizeof(int));

  MPI_Win_fence(0, window);
  if (rank == 0) {
    MPI_Put(out, 2, MPI_INT, 1, 0, 2, MPI_INT, window);
    MPI_Put(out, 9, MPI_INT, MPI_PROC_NULL, 0, 9, MPI_INT, window);
    MPI_Get(in, 3, MPI_INT, 1, 16, 3, MPI_INT, window);
  }
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);

  MPI_Comm_group(WORLD, &world);
  MPI_Group_excl(world, 1, &rank, &other);
  if (rank == 0) {
    MPI_Win_start(other, 0, window);
    MPI_Accumulate(out, 4, MPI_INT, 1, 0, 4, MPI_INT, MPI_SUM, window);
    MPI_Win_complete(window);
  } else {
    MPI_Win_post(other, 0, window);
    MPI_Win_wait(window);
  }
  MPI_Group_free(&other);
  MPI_Group_free(&world);
  MPI_Barrier(WORLD);

  if (rank == 0) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    MPI_Get_accumulate(out, 5, MPI_INT, in, 5, MPI_INT, 1, 32, 5, MPI_INT, MPI_SUM, window);
    MPI_Win_flush(1, window);
    /* With MPI_NO_OP the origin's buffer, count and type are ignored. */
    MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, in, 1, MPI_INT, 1, 0, 1, MPI_INT, MPI_NO_OP, window);
    MPI_Fetch_and_op(&one, &old, MPI_INT, 1, 48, MPI_SUM, window);
    MPI_Rput(out, 6, MPI_INT, 1, 50, 6, MPI_INT, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Rget(&in[1], 7, MPI_INT, 1, 16, 7, MPI_INT, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_unlock(1, window);
    CHECK(in[0] == 84);
  }
  MPI_Barrier(WORLD);
  MPI_Win_free(&window);
  MPI_Finalize();
}
