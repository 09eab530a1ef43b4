/* Two ranks. MPI runs the program's callbacks, which call MPI. */
#include "world.h"

static int callbacks;
static MPI_Comm inner;

static void talk(void) {
  int out = rank, in;
  MPI_Sendrecv(&out, 1, MPI_INT, 1 - rank, 0, &in, 1, MPI_INT, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Barrier(WORLD);
  callbacks++;
}

/* As PETSc does, makes a communicator of its own here, for use outside the callback. */
static int on_copy(MPI_Comm comm, int key, void *state, void *value, void *copy, int *keep) {
  talk();
  MPI_Comm_split(WORLD, 0, -rank, &inner);
  *keep = 0;
  return MPI_SUCCESS;
}

static int on_delete(MPI_Comm comm, int key, void *value, void *state) {
  talk();
  return MPI_SUCCESS;
}

int main(void) {
  MPI_Comm first, second;
  int key, box[3] = {0};
  start_mpi();
  MPI_Comm_create_keyval(on_copy, on_delete, &key, NULL);
  MPI_Comm_dup(WORLD, &first);
  MPI_Comm_set_attr(first, key, NULL);
  MPI_Comm_dup(first, &second);
  if (rank == 0) MPI_Send(box, 3, MPI_INT, 0, 0, inner);
  if (rank == 1) MPI_Recv(box, 3, MPI_INT, MPI_ANY_SOURCE, 0, inner, MPI_STATUS_IGNORE);
  MPI_Comm_free(&inner);
  MPI_Comm_free(&second);
  MPI_Comm_free(&first);
  /* Deleted inside MPI_Finalize. */
  MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
  MPI_Comm_free_keyval(&key);
  MPI_Finalize();
  CHECK(callbacks == 3);
}
