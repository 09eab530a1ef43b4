/* Mistakes in the use of MPI, on 2 ranks. With a second argument, each scenario does something like it that is correct.
 * A line that an error must name ends in a comment with the scenario's name. */
#include "world.h"
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static int right, x[4], y[4];
static MPI_Request request;
#define PEER (1 - rank)
#define IGNORE MPI_STATUS_IGNORE

/* They push what came before out of every list of last calls. */
static void more_collectives(MPI_Comm comm) {
  for (int step = 0; step < 20; step++) MPI_Allreduce(x, y, 1, MPI_INT, MPI_SUM, comm);
}

static void operation(void) {
  MPI_Comm solver;
  MPI_Comm_dup(WORLD, &solver);
  MPI_Comm_set_name(solver, "solver");
  void *in = right ? MPI_IN_PLACE : x;
  MPI_Allreduce(in, y, 1, MPI_INT, rank || right ? MPI_SUM : MPI_MAX, solver); /* operation */
  more_collectives(solver);
  MPI_Comm_free(&solver);
}

/* One call in the middle of a long job is wrong. */
static void late_operation(void) {
  for (int step = 0; step < 30000; step++)
    MPI_Allreduce(x, y, 1, MPI_INT, rank && step == 25000 && !right ? MPI_MAX : MPI_SUM, WORLD); /* late_operation */
}

static MPI_Comm intercommunicator(void) {
  MPI_Comm both;
  MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, PEER, 9, &both);
  return both;
}

static void root(void) {
  MPI_Comm comm = right ? intercommunicator() : WORLD;
  MPI_Bcast(x, 1, MPI_INT, right && !rank ? MPI_ROOT : right ? 0 : rank, comm); /* root */
}

static void kind(void) {
  if (right) {
    /* Each rank has its own line for being the root, and that changes. */
    for (int step = 0; step < 9; step++)
      if (step % 3 == rank) MPI_Gather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, y, 1, MPI_INT, rank, WORLD);
      else if (step % 3 < 2) MPI_Gather(x, 1, MPI_INT, NULL, -1, MPI_DATATYPE_NULL, PEER, WORLD);
  } else if (rank) MPI_Reduce(x, y, 1, MPI_INT, MPI_SUM, 0, WORLD); /* kind */
  else MPI_Bcast(x, 1, MPI_INT, 0, WORLD); /* kind */
}

static void order(void) {
  if (rank && !right) MPI_Reduce(x, y, 1, MPI_INT, MPI_SUM, 0, WORLD); /* order */
  MPI_Bcast(x, 1, MPI_INT, 1, WORLD); /* order */
  if (!rank || right) MPI_Reduce(x, y, 1, MPI_INT, MPI_SUM, 0, WORLD); /* order */
}

static MPI_Datatype pair(void) {
  MPI_Datatype type;
  MPI_Type_contiguous(2, MPI_INT, &type);
  MPI_Type_commit(&type);
  return type;
}

static void amount(void) {
  MPI_Datatype type = rank && right ? pair() : MPI_INT;
  MPI_Bcast(x, !rank ? 2 : right ? 1 : 3, type, 0, WORLD); /* amount */
}

static void alone(void) {
  if (rank || right) MPI_Reduce(x, y, 1, MPI_INT, MPI_SUM, 0, WORLD); /* alone */
}

static void too_long(void) {
  if (!rank) MPI_Send(x, 2, MPI_INT, 1, 0, WORLD); /* too_long */
  else MPI_Recv(x, right ? 3 : 1, MPI_INT, 0, 0, WORLD, IGNORE); /* too_long */
  MPI_Barrier(WORLD);
}

static void too_long_returned(void) {
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  if (!rank) MPI_Send(x, 2, MPI_INT, 1, 5, WORLD); /* too_long_returned */
  else MPI_Irecv(x, right ? 2 : 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request); /* too_long_returned */
  if (rank) MPI_Wait(&request, IGNORE);
}

static void type(void) {
  MPI_Datatype others[] = {MPI_BYTE, MPI_PACKED, MPI_2INT, pair(), MPI_INT32_T};
  int counts[] = {8, 8, 1, 1, 2};
  for (int at = 0; at < LENGTH(others); at++)
    if (!rank) MPI_Send(x, 2, MPI_INT, 1, 0, WORLD); /* type */
    else MPI_Recv(y, right ? counts[at] : 2, right ? others[at] : MPI_FLOAT, 0, 0, WORLD, IGNORE); /* type */
  /* An empty message matches every type. */
  rank ? MPI_Recv(y, 1, MPI_DOUBLE, 0, 0, WORLD, IGNORE) : MPI_Send(x, 0, MPI_INT, 1, 0, WORLD);
}

static void unreceived(void) {
  if (!rank) MPI_Send(x, 1, MPI_INT, 1, 7, WORLD); /* unreceived */
  /* A receive that is freed still takes its message. */
  if (rank && right) MPI_Irecv(y, 1, MPI_INT, MPI_ANY_SOURCE, 7, WORLD, &request), MPI_Request_free(&request);
  MPI_Barrier(WORLD);
}

static void unsatisfied(void) {
  if (rank) MPI_Irecv(y, 1, MPI_INT, 0, 7, WORLD, &request); /* unsatisfied */
  if (rank && right) MPI_Cancel(&request), MPI_Wait(&request, IGNORE);
}

static void forgotten(void) {
  for (int step = 0; step < 3; step++) {
    if (rank) MPI_Recv(y, 1, MPI_INT, 0, 0, WORLD, IGNORE);
    else MPI_Isend(x, 1, MPI_INT, 1, 0, WORLD, &request); /* forgotten */
    if (!rank && right) MPI_Request_free(&request);
  }
}

static void communicators(void) {
  for (int step = 0; step < 60; step++) {
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy); /* communicators */
    if (right && step) MPI_Comm_free(&copy);
  }
}

static void windows(void) {
  for (int step = 0; step < 50; step++) {
    MPI_Win window;
    void *memory;
    /* UCX aborts in MPI_Finalize if a window's memory is still registered, so these have none. */
    MPI_Win_allocate(0, 1, MPI_INFO_NULL, WORLD, &memory, &window); /* windows */
    if (right) MPI_Win_free(&window);
  }
}

static void files(void) {
  MPI_File file;
  /* A file that is missing is no mistake of the program's. */
  CHECK(MPI_File_open(WORLD, "missing", MPI_MODE_RDONLY, MPI_INFO_NULL, &file) != MPI_SUCCESS);
  for (int step = 0; step < 50; step++) {
    MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file); /* files */
    if (right) MPI_File_close(&file);
  }
}

static void buffered(void) {
  static char room[1024];
  MPI_Buffer_attach(room, sizeof room);
  if (right) MPI_Bsend(x, 1, MPI_INT, PEER, 0, WORLD);
  else MPI_Send(x, 1, MPI_INT, PEER, 0, WORLD); /* buffered */
  MPI_Recv(y, 1, MPI_INT, PEER, 0, WORLD, IGNORE); /* buffered */
}

static void buffered_past_a_barrier(void) {
  if (!rank) MPI_Isend(x, 1, MPI_INT, 1, 0, WORLD, &request);
  if (!rank && !right) MPI_Wait(&request, IGNORE); /* buffered_past_a_barrier */
  MPI_Barrier(WORLD);
  if (rank) MPI_Recv(y, 1, MPI_INT, 0, 0, WORLD, IGNORE); /* buffered_past_a_barrier */
  else MPI_Wait(&request, IGNORE);
}

static void *barrier(void *unused) {
  MPI_Barrier(WORLD); /* other_thread */
  return unused;
}

static void other_thread(void) {
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, barrier, NULL) && !pthread_join(thread, NULL));
}

static void *receive(void *unused) {
  MPI_Recv(y, 1, MPI_INT, 0, 0, WORLD, IGNORE); /* at_once */
  return unused;
}

/* The thread waits in MPI until the main one has made a call, which touches nothing that it uses. */
static void at_once(void) {
  pthread_t thread;
  if (rank) {
    CHECK(!pthread_create(&thread, NULL, receive, NULL));
    usleep(300000);
    MPI_Send(x, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD); /* at_once */
    CHECK(!fclose(fopen("done", "w")) && !pthread_join(thread, NULL));
  } else {
    while (access("done", F_OK)) usleep(1000);
    MPI_Send(x, 1, MPI_INT, 1, 0, WORLD);
  }
}

static void returned(void) {
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Send(x, 1, MPI_INT, right ? MPI_PROC_NULL : 2, 0, WORLD); /* returned */
}

static int wait_in_callback(MPI_Comm comm, int key, void *value, void *state) {
  return MPI_Wait(&request, IGNORE);
}

static void callback(void) {
  int key;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, wait_in_callback, &key, NULL);
  if (right) MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
  MPI_Ibarrier(WORLD, &request); /* callback */
  MPI_Barrier(WORLD);
}

/* In all that follow, rank 1 dies while rank 0 waits for it. The third step is the wrong one. */
#define DIES(name, ...)                            \
  static void name(void) {                         \
    MPI_Barrier(WORLD);                            \
    for (int step = 0; step < 3 && rank; step++) { \
      int wrong = step == 2 && !right;             \
      __VA_ARGS__;                                 \
    }                                              \
    MPI_Barrier(WORLD);                            \
  }
static void send(void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
  MPI_Isend(data, count, type, to, tag, comm, &request); /* bad_rank bad_count bad_tag null_comm null_type null_buffer */
  MPI_Recv(y, 1, MPI_INT, 1, 0, WORLD, IGNORE);
  MPI_Wait(&request, IGNORE);
}
DIES(bad_rank, send(x, 1, MPI_INT, wrong ? 2 : 1, 0, WORLD))
DIES(bad_count, send(x, wrong ? -3 : 1, MPI_INT, 1, 0, WORLD))
DIES(bad_tag, send(x, 1, MPI_INT, 1, wrong ? -5 : 0, WORLD))
DIES(null_comm, send(x, 1, MPI_INT, 1, 0, wrong ? MPI_COMM_NULL : WORLD))
DIES(null_type, send(x, 1, wrong ? MPI_DATATYPE_NULL : MPI_INT, 1, 0, WORLD))
DIES(null_buffer, if (wrong) send(NULL, 1, MPI_INT, 1, 0, WORLD))
DIES(null_flag, if (wrong) MPI_Test((request = MPI_REQUEST_NULL, &request), NULL, IGNORE)) /* null_flag */
DIES(aborts, if (wrong) MPI_Abort(WORLD, 42)) /* aborts */
DIES(crashes, wrong ? raise(SIGSEGV) : MPI_Iprobe(0, 0, WORLD, x, IGNORE)) /* crashes */
DIES(exits, wrong ? exit(3) : (void)MPI_Send(x, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD)) /* exits */
DIES(killed, if (wrong) MPI_Irecv(y, 1, MPI_INT, 0, 0, WORLD, &request), raise(SIGKILL))

static void uncommitted(void) {
  MPI_Datatype type;
  MPI_Type_contiguous(2, MPI_INT, &type);
  if (right) MPI_Type_commit(&type);
  MPI_Barrier(WORLD);
  rank ? MPI_Send(x, 1, type, 0, 0, WORLD) : MPI_Recv(y, 2, MPI_INT, 1, 0, WORLD, IGNORE); /* uncommitted */
}

static void codes(void) {
  MPI_Barrier(WORLD);
  MPI_Abort(WORLD, 10 + rank);
}

static void end_process(int signal) { _exit(signal); }

static void *end_process_soon(void *unused) {
  usleep(100000);
  exit(3);
  return unused;
}

static void thread_exits(void) {
  pthread_t thread;
  MPI_Barrier(WORLD);
  if (rank) pthread_create(&thread, NULL, end_process_soon, NULL);
  rank ? MPI_Recv(y, 1, MPI_INT, 0, 0, WORLD, IGNORE) : pause();
}

/* As under a batch system whose time is up. */
static void asked_to_end(void) {
  signal(SIGTERM, end_process);
  MPI_Barrier(WORLD);
  raise(SIGTERM);
}

/* Which message a freed receive takes is not seen, and it may take none. */
static void freed_receives(void) {
  static double real;
  if (rank) {
    MPI_Irecv(&real, 1, MPI_DOUBLE, 0, 4, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Request_free(&request);
  }
  MPI_Barrier(WORLD);
  rank ? MPI_Recv(y, 1, MPI_INT, 0, 4, WORLD, IGNORE) : MPI_Send(x, 1, MPI_INT, 1, 4, WORLD);
  if (!rank) {
    MPI_Irecv(y, 1, MPI_INT, MPI_ANY_SOURCE, 6, WORLD, &request);
    MPI_Request_free(&request);
  } else {
    MPI_Send(x, 1, MPI_INT, 0, 6, WORLD);
  }
  rank ? MPI_Send(&real, 1, MPI_DOUBLE, 0, 6, WORLD) : MPI_Recv(&real, 1, MPI_DOUBLE, 1, 6, WORLD, IGNORE);
}

int main(int argc, char **argv) {
  int granted, level = !strcmp(argv[1], "at_once") ? MPI_THREAD_SERIALIZED : MPI_THREAD_FUNNELED;
  right = argc > 2;
  if (!strcmp(argv[1], "early") && !right) MPI_Barrier(WORLD); /* early */
  MPI_Init_thread(NULL, NULL, !right ? level : level == MPI_THREAD_FUNNELED ? MPI_THREAD_SERIALIZED : MPI_THREAD_MULTIPLE, &granted);
  find_place();
#define RUN(name) if (!strcmp(argv[1], #name)) name()
  RUN(operation); RUN(late_operation); RUN(root); RUN(kind); RUN(order); RUN(amount); RUN(alone);
  RUN(too_long); RUN(too_long_returned); RUN(type); RUN(unreceived); RUN(unsatisfied); RUN(forgotten);
  RUN(communicators); RUN(windows); RUN(files); RUN(buffered); RUN(buffered_past_a_barrier); RUN(other_thread);
  RUN(at_once); RUN(returned); RUN(callback); RUN(bad_rank); RUN(bad_count); RUN(bad_tag); RUN(null_comm);
  RUN(null_type); RUN(null_buffer); RUN(null_flag); RUN(aborts); RUN(crashes); RUN(exits); RUN(killed);
  RUN(uncommitted); RUN(codes); RUN(thread_exits); RUN(asked_to_end); RUN(freed_receives);
  MPI_Finalize();
  if (!strcmp(argv[1], "late") && !right) MPI_Barrier(WORLD); /* late */
}
