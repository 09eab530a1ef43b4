/* Unusual ways to start, end and use MPI, on two ranks. */
#include "check.h"
#include "work.h"
#include <mpi.h>

static void exchange(MPI_Comm comm) {
  int rank, value = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Sendrecv_replace(&value, 1, MPI_INT, 1 - rank, 0, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
}

static void session_only(void) {
#if MPI_VERSION >= 4
  MPI_Session session;
  MPI_Group group;
  MPI_Comm comm;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  MPI_Group_free(&group);
  exchange(comm);
  MPI_Comm_free(&comm);
  MPI_Session_finalize(&session);
#endif
}

static void finalize(void) { exchange(MPI_COMM_WORLD), MPI_Finalize(); }

static void finalize_at_exit(void) { MPI_Init(NULL, NULL), atexit(finalize); }

static void plain(void) { MPI_Init(NULL, NULL), finalize(); }

/* On one rank. */
/* Not the resident size, which also grows when a burst first reaches the far end of a buffer. */
static long mapped_kib(void) {
  long pages;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(file && fscanf(file, "%ld", &pages) == 1 && !fclose(file));
  return pages * (getpagesize() >> 10);
}

static void many_objects(void) {
  int out[4] = {0}, in[4];
  long early = 0;
  MPI_Init(NULL, NULL);
  for (int i = 0; i < 100000; i++) {
    MPI_Comm comm;
    MPI_Datatype type;
    i % 2 ? MPI_Comm_dup(MPI_COMM_WORLD, &comm) : MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &comm);
    MPI_Type_contiguous(1 + i % 4, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(out, 1, type, 0, 0, in, 1, type, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
    MPI_Type_free(&type);
    MPI_Comm_free(&comm);
    if (i == 30000) early = mapped_kib();
  }
  long late = mapped_kib();
  save_figure("growth_kib", late > early ? late - early : 0);
  MPI_Finalize();
}

static void many_polls(void) {
  int found;
  long reads;
  MPI_Init(NULL, NULL);
  for (int i = 0; i < 200000; i++) MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  CHECK(fscanf(fopen("/proc/thread-self/io", "r"), "rchar: %*d wchar: %*d syscr: %ld", &reads) == 1);
  save_figure("reads", reads);
  MPI_Finalize();
}

/* Enough kernel time that, with privilege, MPI_Finalize has to wait for it to be sorted. */
static void mostly_in_the_kernel(void) {
  MPI_Init(NULL, NULL);
  FOR_CPU_MS(600) touch_pages(1000);
  MPI_Finalize();
}

int main(int argc, char **argv) {
  SCENARIO(session_only);
  SCENARIO(finalize_at_exit);
  SCENARIO(plain);
  SCENARIO(mostly_in_the_kernel);
  SCENARIO(many_polls);
  SCENARIO(many_objects);
}
