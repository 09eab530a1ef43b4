/* Four ranks. Messages go through communicators whose ranks are not the world's. */
#include "world.h"

static char out[64], in[64];

/* Everyone sends to the next rank of the communicator, which is then freed. */
static void shift(MPI_Comm comm, int bytes) {
  int own, members;
  MPI_Comm_rank(comm, &own);
  MPI_Comm_size(comm, &members);
  MPI_Sendrecv(out, bytes, MPI_BYTE, (own + 1) % members, 0, in, 64, MPI_BYTE, MPI_ANY_SOURCE, 0, comm,
               MPI_STATUS_IGNORE);
  MPI_Comm_free(&comm);
}

static MPI_Comm reversed_half(void) {
  MPI_Comm half;
  MPI_Comm_split(WORLD, rank % 2, -rank, &half);
  return half;
}

static void copies(void) {
  MPI_Comm reversed, copy, late[2];
  MPI_Request requests[2];
  MPI_Comm_split(WORLD, 0, -rank, &reversed);
  MPI_Comm_dup(reversed, &copy);
  MPI_Comm_idup(reversed, &late[0], &requests[0]);
  MPI_Comm_idup(copy, &late[1], &requests[1]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  shift(late[1], 1);
  shift(late[0], 2);
  shift(copy, 4);
  shift(reversed, 8);
}

/* Some ranks sit a creation out, or get a null result, and must still agree on the communicators that follow. */
static void subgroups(void) {
  MPI_Comm comm;
  MPI_Group world, group;
  MPI_Comm_group(WORLD, &world);
  MPI_Group_incl(world, 3, (int[]){3, 1, 0}, &group);
  for (int twice = 0; twice < 2 && rank != 2; twice++) MPI_Comm_create_group(WORLD, group, 7, &comm), shift(comm, 1);
  MPI_Comm_create(WORLD, group, &comm);
  if (comm != MPI_COMM_NULL) shift(comm, 4);
  MPI_Comm_split(WORLD, rank < 2 ? MPI_UNDEFINED : 0, -rank, &comm);
  if (comm != MPI_COMM_NULL) shift(comm, 8);
  shift(reversed_half(), 16);
  MPI_Group_free(&group);
  MPI_Group_free(&world);
}

/* World ranks (2, 0) face (3, 1). */
static void intercommunicators(void) {
  MPI_Comm half = reversed_half(), across, copy, merged;
  MPI_Intercomm_create(half, 0, WORLD, rank % 2 ? 2 : 3, 9, &across);
  MPI_Comm_dup(across, &copy);
  MPI_Intercomm_merge(across, rank % 2, &merged);
  shift(across, 1);
  shift(copy, 2);
  shift(merged, 4);
  MPI_Comm_free(&half);
}

int main(int argc, char **argv) {
  start_mpi();
  SCENARIO(copies);
  SCENARIO(subgroups);
  SCENARIO(intercommunicators);
  MPI_Finalize();
}
