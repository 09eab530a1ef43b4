/* Two ranks that hang, or that only seem to. Each line that a test names has a comment. */
#include "world.h"
#include <pthread.h>

static int word, other;
static char large[1 << 22];

/* Stays out of MPI until the test makes the file. */
static void hold(void) {
  while (access("go", F_OK)) usleep(10000);
}

static void receives_first(void) {
  for (int step = 0; step < 2000; step++) MPI_Send(&word, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
  for (int step = 0; step < 3; step++) MPI_Sendrecv_replace(&word, 1, MPI_INT, other, 7, other, 7, WORLD, MPI_STATUS_IGNORE);
  MPI_Recv(&word, 1, MPI_INT, other, 7, WORLD, MPI_STATUS_IGNORE); /* first */
}

static void sends_first(void) {
  MPI_Send(large, sizeof large, MPI_CHAR, other, 0, WORLD);
}

/* The first request of rank 0 completes, and the others never do. */
static void requests(void) {
  MPI_Request pending[2];
  int words[2], index;
  if (rank == 1) MPI_Send(&word, 1, MPI_INT, 0, 1, WORLD);
  MPI_Irecv(words, 1, MPI_INT, other, 1, WORLD, pending);
  MPI_Irecv(words + 1, 1, MPI_INT, MPI_ANY_SOURCE, 2, WORLD, pending + 1);
  if (rank == 0) MPI_Waitall(2, pending, MPI_STATUSES_IGNORE);
  else MPI_Waitany(2, pending, &index, MPI_STATUS_IGNORE);
}

static void wrong_kind(void) {
  MPI_Comm part;
  MPI_Bcast(&word, 1, MPI_INT, 0, WORLD);
  if (rank == 0) MPI_Comm_split(WORLD, 0, 0, &part);
  else MPI_Barrier(WORLD);
}

static void wrong_root(void) {
  MPI_Bcast(&word, 1, MPI_INT, other, WORLD);
}

/* With nothing to send, the root returns at once. */
static void wrong_size(void) {
  MPI_Bcast(&word, rank, MPI_INT, 0, WORLD);
  hold();
}

static void wrong_tag(void) {
  if (rank == 0) MPI_Send(&word, 1, MPI_INT, 1, 8, WORLD);
  else MPI_Recv(&word, 1, MPI_INT, 0, 7, WORLD, MPI_STATUS_IGNORE);
}

static void wrong_communicator(void) {
  MPI_Comm copy;
  MPI_Comm_dup(WORLD, &copy);
  if (rank == 0) MPI_Ssend(&word, 1, MPI_INT, 1, 7, WORLD);
  else MPI_Recv(&word, 1, MPI_INT, 0, 7, copy, MPI_STATUS_IGNORE);
}

/* Rank 1 is late. */
static void slow(void) {
  if (rank == 1) hold();
  MPI_Barrier(WORLD);
}

static void hold_in_reduction(void *in, void *out, int *count, MPI_Datatype *type) {
  hold();
}

/* All ranks are in MPI, and agree. */
static void slow_collective(void) {
  MPI_Op op;
  MPI_Op_create(hold_in_reduction, 1, &op);
  MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, op, WORLD);
}

static void *send_late(void *unused) {
  hold();
  MPI_Send(&other, 1, MPI_INT, other, 0, WORLD);
  return NULL;
}

/* The main threads form a cycle, which the others break. */
static void slow_thread(void) {
  pthread_t sender;
  CHECK(!pthread_create(&sender, NULL, send_late, NULL));
  MPI_Recv(&word, 1, MPI_INT, other, 0, WORLD, MPI_STATUS_IGNORE);
  CHECK(!pthread_join(sender, NULL));
}

/* Takes longer than the tests' time limit, but never stands still. */
static void steady(void) {
  for (int step = 0; step < 30; step++) usleep(50000), MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
  int wanted = !strcmp(argv[1], "slow_thread") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;
  MPI_Init_thread(NULL, NULL, wanted, &provided);
  CHECK(provided >= wanted);
  find_place();
  other = 1 - rank;
  SCENARIO(receives_first);
  SCENARIO(sends_first);
  SCENARIO(requests);
  SCENARIO(wrong_kind);
  SCENARIO(wrong_root);
  SCENARIO(wrong_size);
  SCENARIO(wrong_tag);
  SCENARIO(wrong_communicator);
  SCENARIO(slow);
  SCENARIO(slow_collective);
  SCENARIO(slow_thread);
  SCENARIO(steady);
  MPI_Finalize();
  if (!strcmp(argv[1], "steady")) usleep(1500000);
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  while (!strcmp(argv[1], "locks_after_finalize") && rank == 0) pthread_mutex_lock(&lock);
}
