/* Three ranks, with rank 1 as the root. Where counts vary, rank n's is n + 1. */
#include "world.h"
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

enum { ROOT = 1 };
static int out[64], in[64];
static const int counts[] = {1, 2, 3}, offsets[] = {0, 16, 32};

#if MPI_VERSION >= 4
#define PERSISTENT(name) MPI_##name##_init
#else
#define PERSISTENT(name) MPIX_##name##_init
#endif

/* Makes the call, or its nonblocking form and a wait, or its persistent form with one start. */
static enum { BLOCKING, NONBLOCKING, PERSISTENT } form;
#define EITHER(name, nonblocking_form, ...)                                                            \
  do {                                                                                                 \
    MPI_Request request;                                                                               \
    if (form == BLOCKING) MPI_##name(__VA_ARGS__);                                                     \
    if (form == NONBLOCKING) nonblocking_form(__VA_ARGS__, &request);                                  \
    if (form == PERSISTENT) PERSISTENT(name)(__VA_ARGS__, MPI_INFO_NULL, &request), MPI_Start(&request); \
    if (form != BLOCKING) MPI_Wait(&request, MPI_STATUS_IGNORE);                                       \
    if (form == PERSISTENT) MPI_Request_free(&request);                                                \
  } while (0)

static void blocking(void) {
  const int own = counts[rank], owns[] = {own, own, own};
  const MPI_Datatype types[] = {MPI_CHAR, MPI_SHORT, MPI_INT}, own_types[] = {types[rank], types[rank], types[rank]};
  EITHER(Barrier, MPI_Ibarrier, WORLD);
  EITHER(Bcast, MPI_Ibcast, out, 5, MPI_INT, ROOT, WORLD);
  EITHER(Gather, MPI_Igather, out, 2, MPI_INT, in, 2, MPI_INT, ROOT, WORLD);
  EITHER(Gatherv, MPI_Igatherv, out, own, MPI_INT, in, counts, offsets, MPI_INT, ROOT, WORLD);
  EITHER(Scatter, MPI_Iscatter, out, 3, MPI_INT, in, 3, MPI_INT, ROOT, WORLD);
  EITHER(Scatterv, MPI_Iscatterv, out, counts, offsets, MPI_INT, in, own, MPI_INT, ROOT, WORLD);
  EITHER(Allgather, MPI_Iallgather, out, 4, MPI_INT, in, 4, MPI_INT, WORLD);
  EITHER(Allgatherv, MPI_Iallgatherv, out, own, MPI_INT, in, counts, offsets, MPI_INT, WORLD);
  EITHER(Alltoall, MPI_Ialltoall, out, 5, MPI_INT, in, 5, MPI_INT, WORLD);
  EITHER(Alltoallv, MPI_Ialltoallv, out, owns, offsets, MPI_INT, in, counts, offsets, MPI_INT, WORLD);
  EITHER(Alltoallw, MPI_Ialltoallw, out, counts, offsets, types, in, owns, offsets, own_types, WORLD);
  EITHER(Reduce, MPI_Ireduce, out, in, 6, MPI_INT, MPI_SUM, ROOT, WORLD);
  EITHER(Allreduce, MPI_Iallreduce, out, in, 7, MPI_INT, MPI_SUM, WORLD);
  EITHER(Reduce_scatter, MPI_Ireduce_scatter, out, in, counts, MPI_INT, MPI_SUM, WORLD);
  EITHER(Reduce_scatter_block, MPI_Ireduce_scatter_block, out, in, 4, MPI_INT, MPI_SUM, WORLD);
  EITHER(Scan, MPI_Iscan, out, in, 8, MPI_INT, MPI_SUM, WORLD);
  EITHER(Exscan, MPI_Iexscan, out, in, 9, MPI_INT, MPI_SUM, WORLD);

  const int outward[] = {1, 4}, inward[] = {4, 1};
  MPI_Comm ring;
  MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
  EITHER(Neighbor_allgather, MPI_Ineighbor_allgather, out, 2, MPI_INT, in, 2, MPI_INT, ring);
  EITHER(Neighbor_alltoall, MPI_Ineighbor_alltoall, out, 3, MPI_INT, in, 3, MPI_INT, ring);
  EITHER(Neighbor_alltoallv, MPI_Ineighbor_alltoallv, out, outward, offsets, MPI_INT, in, inward, offsets, MPI_INT,
         ring);
  MPI_Comm_free(&ring);
}

static void started(void) {
  form = NONBLOCKING;
  blocking();
}

static void persistent(void) {
  form = PERSISTENT;
  blocking();
}

/* The ranks stand in a line, so those at its ends have one neighbour. Then each stands alone. */
static void open_ends(void) {
  const int outward[] = {1, 4}, inward[] = {4, 1};
  const MPI_Datatype ints[] = {MPI_INT, MPI_INT};
  const MPI_Aint places[] = {0, 64};
  MPI_Comm line, copy, alone;
  MPI_Cart_create(WORLD, 1, &size, (int[]){0}, 0, &line);
  MPI_Comm_dup(line, &copy);
  MPI_Cart_create(MPI_COMM_SELF, 2, (int[]){1, 1}, (int[]){0, 0}, 0, &alone);
  for (form = BLOCKING; form <= NONBLOCKING; form++) {
    EITHER(Neighbor_alltoall, MPI_Ineighbor_alltoall, out, 3, MPI_INT, in, 3, MPI_INT, line);
    EITHER(Neighbor_alltoallv, MPI_Ineighbor_alltoallv, out, outward, offsets, MPI_INT, in, inward, offsets, MPI_INT,
           copy);
    EITHER(Neighbor_alltoallw, MPI_Ineighbor_alltoallw, out, outward, places, ints, in, inward, places, ints, line);
    EITHER(Neighbor_allgather, MPI_Ineighbor_allgather, out, 2, MPI_INT, in, 2, MPI_INT, alone);
  }
  MPI_Comm_free(&line), MPI_Comm_free(&copy), MPI_Comm_free(&alone);
}

/* The line again, as the last of 35 dimensions. Only the last two of a rank's 70 neighbours may be ranks. */
static void long_list(void) {
  enum { DIMENSIONS = 35 };
  int lengths[DIMENSIONS], sizes[2 * DIMENSIONS], places[2 * DIMENSIONS], periodic[DIMENSIONS] = {0};
  MPI_Comm line;
  for (int i = 0; i < DIMENSIONS; i++) lengths[i] = i + 1 < DIMENSIONS ? 1 : size;
  for (int i = 0; i < 2 * DIMENSIONS; i++) sizes[i] = i / 2 + 1 < DIMENSIONS ? 1 : 5, places[i] = 2 * i + 3 * (i % 2);
  MPI_Cart_create(WORLD, DIMENSIONS, lengths, periodic, 0, &line);
  MPI_Neighbor_alltoallv(out, sizes, places, MPI_CHAR, in, sizes, places, MPI_CHAR, line);
  MPI_Neighbor_alltoall(out, 1, MPI_CHAR, in, 1, MPI_CHAR, line);
  MPI_Comm_free(&line);
}

/* A ring as a graph, and as a distributed graph in which rank 0 has one more destination. */
static void graphs(void) {
  const int sources[] = {(rank + 2) % 3, 0}, destinations[] = {(rank + 1) % 3, 2}, weights[] = {1, 1};
  MPI_Comm graph;
  MPI_Graph_create(WORLD, 3, (int[]){2, 4, 6}, (int[]){1, 2, 0, 2, 0, 1}, 0, &graph);
  MPI_Neighbor_alltoall(out, 3, MPI_INT, in, 3, MPI_INT, graph);
  MPI_Comm_free(&graph);
  MPI_Dist_graph_create_adjacent(WORLD, 1 + (rank == 2), sources, weights, 1 + (rank == 0), destinations, weights,
                                 MPI_INFO_NULL, 0, &graph);
  MPI_Neighbor_alltoallv(out, (int[]){2, 2}, offsets, MPI_INT, in, (int[]){2, 2}, offsets, MPI_INT, graph);
  MPI_Comm_free(&graph);
}

/* Rank 0 comes late to each start of a persistent reduction: the others tell it that they have started theirs. */
static void late_start(void) {
  MPI_Request request;
  PERSISTENT(Allreduce)(out, in, 7, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
  for (int step = 0; step < 3; step++) {
    for (int other = 1; rank == 0 && other < size; other++) MPI_Recv(NULL, 0, MPI_INT, other, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) usleep(200000);
    MPI_Start(&request);
    if (rank != 0) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  MPI_Request_free(&request);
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
  SCENARIO(persistent);
  SCENARIO(open_ends);
  SCENARIO(long_list);
  SCENARIO(graphs);
  SCENARIO(late_start);
  SCENARIO(ignored_arguments);
  SCENARIO(between_groups);
  MPI_Finalize();
}
