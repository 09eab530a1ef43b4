/* Two ranks call each function that has a hook of its own, with varied arguments and several times from each place.
 * Nothing that they do depends on timing. They find the functions in the handle of the library argv[1], if there is one.
 * With -DWITNESS this is that library: the front of the MPI, which notes in witness.RANK where in libtrace.so each
 * call came from. */
#define FUNCTIONS(F)                                                                                             \
  F(Send) F(Isend) F(Recv) F(Irecv) F(Sendrecv) F(Iprobe) F(Wait) F(Waitall) F(Test) F(Testany) F(Testall) \
  F(Barrier) F(Bcast) F(Reduce) F(Allreduce) F(Type_commit) F(Type_free)

#ifdef WITNESS
#include "check.h"
#include <dlfcn.h>
#include <execinfo.h>

static FILE *notes;

void open_notes(int rank) {
  char name[32];
  sprintf(name, "witness.%d", rank);
  CHECK((notes = fopen(name, "w")));
}

static void note(const char *function) {
  /* This function, the wrapper, the frame that forwards the call, and the hook. */
  void *frames[4];
  Dl_info hook;
  if (notes && backtrace(frames, 4) == 4 && dladdr(frames[3], &hook) && strstr(hook.dli_fname, "libtrace.so"))
    fprintf(notes, "%s %td\n", function, (char *)frames[3] - (char *)hook.dli_fbase);
}

#define WRAPPER(name)                                                                                                \
  int MPI_##name(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l) { \
    note(__func__);                                                                                                  \
    return ((typeof(&MPI_##name))dlsym(RTLD_NEXT, __func__))(a, b, c, d, e, f, g, h, i, j, k, l);                    \
  }
FUNCTIONS(WRAPPER)
int PMPI_Comm_rank(long comm, int *rank) { return ((int (*)(long, int *))dlsym(RTLD_NEXT, __func__))(comm, rank); }

#else
#include "world.h"
#include <dlfcn.h>

void open_notes(int rank);
#define POINTER(name) static typeof(&MPI_##name) name;
FUNCTIONS(POINTER)

static int out[512], in[512];

static void exchange(MPI_Comm comm, int peer, MPI_Datatype type, int count, int tag, int wild, MPI_Status *status) {
  const int from = wild & 1 && peer != MPI_PROC_NULL ? MPI_ANY_SOURCE : peer, asked = wild & 2 ? MPI_ANY_TAG : tag;
  MPI_Request requests[3] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  MPI_Status statuses[3];
  Irecv(in, count + 1, type, from, asked, comm, &requests[0]);
  Send(out, count, type, peer, tag, comm);
  Wait(&requests[0], status);

  Isend(out, count, type, peer, tag, comm, &requests[0]);
  Recv(in, count + 2, type, from, asked, comm, status);
  Wait(&requests[0], status);
  Wait(&requests[0], status);

  Irecv(in, count, type, from, asked, comm, &requests[2]);
  Isend(out, count, type, peer, tag, comm, &requests[0]);
  Waitall(3, requests, status == MPI_STATUS_IGNORE ? MPI_STATUSES_IGNORE : statuses);
  Sendrecv(out, count, type, peer, tag, in, count + 3, type, from, asked, comm, status);
}

/* Each poll is made twice from one place: before a message to itself, and after it. */
static void polls(int count, int tag, MPI_Status *status) {
  MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  for (int way = 0; way < 4; way++) {
    int flag, index;
    if (way < 3) Irecv(in, 64, MPI_INT, MPI_ANY_SOURCE, tag, MPI_COMM_SELF, &requests[1]);
    for (int poll = 0; poll < 4; poll++) {
      if (poll == 3 && way < 3) Send(out, count, MPI_INT, 0, tag, MPI_COMM_SELF);
      if (poll == 3 && way == 3) Isend(out, count, MPI_INT, 0, tag, MPI_COMM_SELF, &requests[1]);
      if (way == 0) Test(&requests[1], &flag, status);
      if (way == 1) Testany(2, requests, &index, &flag, status);
      if (way == 2) Testall(2, requests, &flag, MPI_STATUSES_IGNORE);
      if (way == 3) Iprobe(0, MPI_ANY_TAG, MPI_COMM_SELF, &flag, status);
      CHECK(!!flag == (poll == 3));
    }
    if (way == 3) Recv(in, 64, MPI_INT, 0, tag, MPI_COMM_SELF, status), Wait(&requests[1], status);
    Test(&requests[1], &flag, status);
  }
}

static void failures(MPI_Comm comm, int peer) {
  MPI_Request request;
  CHECK(Send(out, 1, MPI_INT, peer, -5, comm));
  CHECK(Isend(out, -1, MPI_INT, peer, 0, comm, &request));
  CHECK(Recv(in, 1, MPI_INT, 99, 0, comm, MPI_STATUS_IGNORE));
  CHECK(Irecv(in, 1, MPI_INT, 99, 0, comm, &request));
  Isend(out, 8, MPI_INT, peer, 1, comm, &request);
  CHECK(Recv(in, 2, MPI_INT, peer, 1, comm, MPI_STATUS_IGNORE));
  Wait(&request, MPI_STATUS_IGNORE);
}

static void round_on(MPI_Comm comm, int round) {
  int own;
  MPI_Datatype types[] = {MPI_BYTE, MPI_INT, MPI_DATATYPE_NULL};
  MPI_Comm_rank(comm, &own);
  for (int variant = 0; variant < 12; variant++) {
    /* The handle comes back with another size. */
    MPI_Type_vector(1 + (round + variant) % 3, 1, 2, MPI_INT, &types[2]);
    Type_commit(&types[2]);
    MPI_Status filled, *status = variant / 4 == round % 3 ? MPI_STATUS_IGNORE : &filled;
    const int peer = variant == 7 ? MPI_PROC_NULL : 1 - own, count = variant * 5 % 11;
    for (int again = 0; again < 3; again++) {
      exchange(comm, peer, types[variant % 3], count, variant + round, variant % 4, status);
      Barrier(again ? comm : MPI_COMM_SELF);
      Bcast(in, count, types[variant % 3], variant % 2, comm);
      Reduce(own == variant % 2 && again ? MPI_IN_PLACE : out, in, count, MPI_INT, MPI_SUM, variant % 2, comm);
      Allreduce(variant % 2 ? MPI_IN_PLACE : out, in, count, MPI_INT, MPI_SUM, comm);
    }
    polls(count, variant, status);
    Type_free(&types[2]);
  }
  for (int again = 0; again < 2; again++) failures(comm, 1 - own);
}

int main(int argc, char **argv) {
  void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : RTLD_DEFAULT;
#define FIND(name) CHECK((name = dlsym(library, "MPI_" #name)));
  FUNCTIONS(FIND)
  start_mpi();
  open_notes(rank);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  for (int round = 0; round < 3; round++) {
    MPI_Comm comm = WORLD;
    MPI_Request request;
    if (round % 2) MPI_Comm_split(WORLD, 0, -rank, &comm);
    round_on(comm, round);
    if (round % 2) MPI_Comm_free(&comm);
    /* From the first cancellation on, every status is asked whether its request was cancelled. */
    Irecv(in, 1, MPI_INT, 0, 99, MPI_COMM_SELF, &request);
    if (round < 1) Send(out, 1, MPI_INT, 0, 99, MPI_COMM_SELF);
    else MPI_Cancel(&request);
    Wait(&request, MPI_STATUS_IGNORE);
  }
  MPI_Finalize();
}
#endif
