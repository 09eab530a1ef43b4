/* Three ranks, with rank 1 as the root. Where counts vary, rank n's is n + 1. */
#include "world.h"

enum { ROOT = 1 };
static int out[64], in[64];
static const int counts[] = {1, 2, 3}, offsets[] = {0, 16, 32};

/* Makes the call, or its nonblocking form and a wait. */
static int nonblocking;
#define EITHER(blocking_form, nonblocking_form, ...)                                             \
  do {                                                                                           \
    MPI_Request request;                                                                         \
    if (nonblocking) nonblocking_form(__VA_ARGS__, &request), MPI_Wait(&request, MPI_STATUS_IGNORE); \
    else blocking_form(__VA_ARGS__);                                                             \
  } while (0)

static void blocking(void) {
  const int own = counts[rank], owns[] = {own, own, own};
  const MPI_Datatype types[] = {MPI_CHAR, MPI_SHORT, MPI_INT}, own_types[] = {types[rank], types[rank], types[rank]};
  EITHER(MPI_Barrier, MPI_Ibarrier, WORLD);
  EITHER(MPI_Bcast, MPI_Ibcast, out, 5, MPI_INT, ROOT, WORLD);
  EITHER(MPI_Gather, MPI_Igather, out, 2, MPI_INT, in, 2, MPI_INT, ROOT, WORLD);
  EITHER(MPI_Gatherv, MPI_Igatherv, out, own, MPI_INT, in, counts, offsets, MPI_INT, ROOT, WORLD);
  EITHER(MPI_Scatter, MPI_Iscatter, out, 3, MPI_INT, in, 3, MPI_INT, ROOT, WORLD);
  EITHER(MPI_Scatterv, MPI_Iscatterv, out, counts, offsets, MPI_INT, in, own, MPI_INT, ROOT, WORLD);
  EITHER(MPI_Allgather, MPI_Iallgather, out, 4, MPI_INT, in, 4, MPI_INT, WORLD);
  EITHER(MPI_Allgatherv, MPI_Iallgatherv, out, own, MPI_INT, in, counts, offsets, MPI_INT, WORLD);
  EITHER(MPI_Alltoall, MPI_Ialltoall, out, 5, MPI_INT, in, 5, MPI_INT, WORLD);
  EITHER(MPI_Alltoallv, MPI_Ialltoallv, out, owns, offsets, MPI_INT, in, counts, offsets, MPI_INT, WORLD);
  EITHER(MPI_Alltoallw, MPI_Ialltoallw, out, counts, offsets, types, in, owns, offsets, own_types, WORLD);
  EITHER(MPI_Reduce, MPI_Ireduce, out, in, 6, MPI_INT, MPI_SUM, ROOT, WORLD);
  EITHER(MPI_Allreduce, MPI_Iallreduce, out, in, 7, MPI_INT, MPI_SUM, WORLD);
  EITHER(MPI_Reduce_scatter, MPI_Ireduce_scatter, out, in, counts, MPI_INT, MPI_SUM, WORLD);
  EITHER(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, out, in, 4, MPI_INT, MPI_SUM, WORLD);
  EITHER(MPI_Scan, MPI_Iscan, out, in, 8, MPI_INT, MPI_SUM, WORLD);
  EITHER(MPI_Exscan, MPI_Iexscan, out, in, 9, MPI_INT, MPI_SUM, WORLD);

  MPI_Comm ring;
  MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
  EITHER(MPI_Neighbor_allgather, MPI_Ineighbor_allgather, out, 2, MPI_INT, in, 2, MPI_INT, ring);
  EITHER(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, out, 3, MPI_INT, in, 3, MPI_INT, ring);
  EITHER(MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv, out, (int[]){1, 4}, offsets, MPI_INT, in, (int[]){4, 1},
         offsets, MPI_INT, ring);
  MPI_Comm_free(&ring);
}

static void started(void) {
  nonblocking = 1;
  blocking();
}

/* Every argument that the standard calls insignificant is null or absurd. Errors are fatal, so none may be raised. */
static void ignored_arguments(void) {
  const MPI_Datatype NONE = MPI_DATATYPE_NULL, ints[] = {MPI_INT, MPI_INT, MPI_INT};
  const int own = counts[rank], twos[] = {2, 2, 2}, ABSURD = 1 << 30;
  if (rank == ROOT) {
    MPI_Gather(MPI_IN_PLACE, ABSURD, NONE, in, 2, MPI_INT, ROOT, WORLD);
    MPI_Gatherv(MPI_IN_PLACE, ABSURD, NONE, in, counts, offsets, MPI_INT, ROOT, WORLD);
    MPI_Scatter(out, 3, MPI_INT, MPI_IN_PLACE, ABSURD, NONE, ROOT, WORLD);
    MPI_Scatterv(out, counts, offsets, MPI_INT, MPI_IN_PLACE, ABSURD, NONE, ROOT, WORLD);
    MPI_Reduce(MPI_IN_PLACE, in, 6, MPI_INT, MPI_SUM, ROOT, WORLD);
  } else {
    MPI_Gather(out, 2, MPI_INT, NULL, ABSURD, NONE, ROOT, WORLD);
    MPI_Gatherv(out, own, MPI_INT, NULL, NULL, NULL, NONE, ROOT, WORLD);
    MPI_Scatter(NULL, ABSURD, NONE, in, 3, MPI_INT, ROOT, WORLD);
    MPI_Scatterv(NULL, NULL, NULL, NONE, in, own, MPI_INT, ROOT, WORLD);
    MPI_Reduce(out, NULL, 6, MPI_INT, MPI_SUM, ROOT, WORLD);
  }
  MPI_Allgather(MPI_IN_PLACE, ABSURD, NONE, in, 4, MPI_INT, WORLD);
  MPI_Allgatherv(MPI_IN_PLACE, ABSURD, NONE, in, counts, offsets, MPI_INT, WORLD);
  MPI_Alltoall(MPI_IN_PLACE, ABSURD, NONE, in, 5, MPI_INT, WORLD);
  MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, NONE, in, twos, offsets, MPI_INT, WORLD);
  MPI_Alltoallw(MPI_IN_PLACE, NULL, NULL, NULL, in, twos, offsets, ints, WORLD);
}

/* Ranks 0 and 1 face rank 2. Rank 1 is the root, and rank 0 only looks on. */
static void between_groups(void) {
  MPI_Comm side, both;
  MPI_Comm_split(WORLD, rank / 2, rank, &side);
  MPI_Intercomm_create(side, 0, WORLD, rank == 2 ? 0 : 2, 0, &both);
  int root = rank == 2 ? 1 : rank == 1 ? MPI_ROOT : MPI_PROC_NULL;
  MPI_Bcast(out, 5, MPI_INT, root, both);
  MPI_Reduce(out, in, 6, MPI_INT, MPI_SUM, root, both);
  MPI_Gather(out, 2, rank == 2 ? MPI_INT : MPI_DATATYPE_NULL, in, 2, MPI_INT, root, both);
  MPI_Scatterv(out, rank == 1 ? &counts[2] : NULL, offsets, MPI_INT, in, 3, MPI_INT, root, both);
  MPI_Alltoall(out, 5, MPI_INT, in, 5, MPI_INT, both);
  MPI_Comm_free(&both);
  MPI_Comm_free(&side);
}

int main(int argc, char **argv) {
  start_mpi();
  SCENARIO(blocking);
  SCENARIO(started);
  SCENARIO(ignored_arguments);
  SCENARIO(between_groups);
  MPI_Finalize();
}
