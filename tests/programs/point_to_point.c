/* Two ranks. Unless a scenario says otherwise, rank 0 sends and rank 1 receives. */
#include "world.h"

enum { LONG = 4096 };
static char out[LONG], in[4][LONG];

/* The nth message is 2^n bytes long, so a sum of sizes tells which ones went into it. */
static void send_modes(void) {
  static char attached[LONG + 2 * MPI_BSEND_OVERHEAD];
  MPI_Request requests[4];
  if (rank == 1) {
    MPI_Irecv(in[0], LONG, MPI_BYTE, 0, 3, WORLD, &requests[0]);
    MPI_Irecv(in[1], LONG, MPI_BYTE, 0, 7, WORLD, &requests[1]);
  }
  MPI_Barrier(WORLD);
  if (rank == 0) {
    void *detached;
    int length;
    MPI_Buffer_attach(attached, sizeof attached);
    MPI_Send(out, 1, MPI_BYTE, 1, 0, WORLD);
    MPI_Bsend(out, 2, MPI_BYTE, 1, 1, WORLD);
    MPI_Ssend(out, 1, MPI_INT, 1, 2, WORLD);
    MPI_Rsend(out, 1, MPI_DOUBLE, 1, 3, WORLD);
    MPI_Isend(out, 16, MPI_BYTE, 1, 4, WORLD, &requests[0]);
    MPI_Ibsend(out, 32, MPI_BYTE, 1, 5, WORLD, &requests[1]);
    MPI_Issend(out, 64, MPI_BYTE, 1, 6, WORLD, &requests[2]);
    MPI_Irsend(out, 128, MPI_BYTE, 1, 7, WORLD, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    MPI_Buffer_detach(&detached, &length);
  } else {
    int tags[] = {0, 1, 2, 4, 5, 6};
    for (int i = 0; i < LENGTH(tags); i++) MPI_Recv(in[2], LONG, MPI_BYTE, 0, tags[i], WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  }
  MPI_Sendrecv_replace(out, 256, MPI_BYTE, 1 - rank, 8, 1 - rank, 8, WORLD, MPI_STATUS_IGNORE);
}

enum { WAIT, TEST, WAITALL, TESTALL, WAITANY, TESTANY, WAITSOME, TESTSOME, RECV, FORMS };

/* Completes requests 1 and 3 of 4. The others are null, so that indices differ from positions among the statuses. */
static void complete(int form, MPI_Request *requests, MPI_Status *statuses) {
  MPI_Status *one = statuses ? statuses : MPI_STATUS_IGNORE, *many = statuses ? statuses : MPI_STATUSES_IGNORE;
  int flag, index, count, indices[4];
  while (requests[1] != MPI_REQUEST_NULL || requests[3] != MPI_REQUEST_NULL) {
    MPI_Request *last = &requests[requests[3] != MPI_REQUEST_NULL ? 3 : 1];
    if (form == WAIT) MPI_Wait(last, one);
    if (form == TEST) MPI_Test(last, &flag, one);
    if (form == WAITALL) MPI_Waitall(4, requests, many);
    if (form == TESTALL) MPI_Testall(4, requests, &flag, many);
    if (form == WAITANY) MPI_Waitany(4, requests, &index, one);
    if (form == TESTANY) MPI_Testany(4, requests, &index, &flag, one);
    if (form == WAITSOME) MPI_Waitsome(4, requests, &count, indices, many);
    if (form == TESTSOME) MPI_Testsome(4, requests, &count, indices, many);
  }
}

/* Each rank gets a message from itself and one from rank 0, by wildcard, in each form, with and without statuses. */
static void wildcards(void) {
  for (int turn = 0; turn < 2 * FORMS; turn++) {
    int form = turn / 2, tag = 100 + turn;
    MPI_Request requests[4] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL}, sends[3];
    MPI_Status kept[4] = {0}, *statuses = turn % 2 ? kept : NULL;
    int sent = 0;
    MPI_Isend(out, 100 + form, MPI_BYTE, rank, tag, WORLD, &sends[sent++]);
    if (rank == 0)
      for (int to = 0; to < 2; to++) MPI_Isend(out, 1 + form, MPI_BYTE, to, tag + 100, WORLD, &sends[sent++]);
    for (int i = 1; i < 4; i += 2) {
      if (form == RECV)
        MPI_Recv(in[i], LONG, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, statuses ? statuses : MPI_STATUS_IGNORE);
      else
        MPI_Irecv(in[i], LONG, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[i]);
    }
    complete(form, requests, statuses);
    if (statuses) CHECK(kept[form == WAITALL || form == TESTALL].MPI_TAG % 100 == turn);
    for (int i = 0; i < sent; i++) MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
  }
}

static void matched_probes(void) {
  if (rank == 0) {
    for (int n = 0; n < 4; n++) MPI_Send(out, 1 << n, MPI_BYTE, 1, 5, WORLD);
    return;
  }
  MPI_Message first, second, nothing;
  MPI_Request request;
  int found = 0;
  MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &first, MPI_STATUS_IGNORE);
  while (!found) MPI_Improbe(0, 5, WORLD, &found, &second, MPI_STATUS_IGNORE);
  MPI_Probe(0, 5, WORLD, MPI_STATUS_IGNORE);
  MPI_Recv(in[0], LONG, MPI_BYTE, 0, 5, WORLD, MPI_STATUS_IGNORE);
  MPI_Imrecv(in[1], LONG, MPI_BYTE, &second, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Mrecv(in[2], LONG, MPI_BYTE, &first, MPI_STATUS_IGNORE);
  MPI_Recv(in[3], LONG, MPI_BYTE, 0, 5, WORLD, MPI_STATUS_IGNORE);
  MPI_Mprobe(MPI_PROC_NULL, 5, WORLD, &nothing, MPI_STATUS_IGNORE);
  MPI_Mrecv(in[2], LONG, MPI_BYTE, &nothing, MPI_STATUS_IGNORE);
}

static void null_process(void) {
  MPI_Request requests[4];
  MPI_Send(out, 8, MPI_BYTE, MPI_PROC_NULL, 0, WORLD);
  MPI_Recv(in[0], 8, MPI_BYTE, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Isend(out, 8, MPI_BYTE, MPI_PROC_NULL, 0, WORLD, &requests[0]);
  MPI_Irecv(in[0], 8, MPI_BYTE, MPI_PROC_NULL, 0, WORLD, &requests[1]);
  MPI_Send_init(out, 8, MPI_BYTE, MPI_PROC_NULL, 0, WORLD, &requests[2]);
  MPI_Recv_init(in[1], 8, MPI_BYTE, MPI_PROC_NULL, 0, WORLD, &requests[3]);
  MPI_Startall(2, &requests[2]);
  MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
  MPI_Request_free(&requests[2]);
  MPI_Request_free(&requests[3]);
  /* A shift along a line with two ends: each rank does one half of the call. */
  int to = rank == 0 ? 1 : MPI_PROC_NULL, from = rank == 1 ? 0 : MPI_PROC_NULL;
  MPI_Sendrecv(out, 24, MPI_BYTE, to, 0, in[0], LONG, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
}

/* One rank sends itself gibibytes, with types whose elements all lie in the same mebibyte. */
static void huge(void) {
  enum { MIB = 1 << 20 };
  static char from[MIB], to[MIB];
  MPI_Datatype block, overlapping;
  MPI_Type_contiguous(MIB, MPI_BYTE, &block);
  MPI_Type_create_resized(block, 0, 0, &overlapping);
  MPI_Type_commit(&overlapping);
  MPI_Sendrecv(from, 5 << 10, overlapping, 0, 0, to, 5 << 10, overlapping, 0, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Bcast(from, 1 << 30, overlapping, 0, WORLD);

  MPI_Datatype vast;
  MPI_Type_contiguous(6 << 10, overlapping, &vast);
  MPI_Type_commit(&vast);
  MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, to, 1, vast, WORLD);
  MPI_Type_free(&vast);
  MPI_Type_free(&overlapping);
  MPI_Type_free(&block);
}

#if MPI_VERSION >= 4
static void large_counts(void) {
  MPI_Request request;
  if (rank == 0) {
    MPI_Send_c(out, 10, MPI_INT, 1, 0, WORLD);
    MPI_Isend_c(out, 20, MPI_INT, 1, 0, WORLD, &request);
  } else {
    MPI_Recv_c(in[0], LONG, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv_c(in[0], LONG, MPI_BYTE, 0, 0, WORLD, &request);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);

  MPI_Count counts[2] = {3, 5}, each[2] = {counts[rank], counts[rank]};
  MPI_Aint offsets[2] = {0, 16};
  MPI_Alltoallv_c(out, counts, offsets, MPI_INT, in[0], each, offsets, MPI_INT, WORLD);

  /* Alone in its communicator, the root has nobody to send to and never touches the buffer. */
  MPI_Count beyond_32_bits = ((MPI_Count)1 << 32) + 3;
  MPI_Bcast_c(out, beyond_32_bits, MPI_SHORT, 0, MPI_COMM_SELF);
}

static void nonblocking_exchanges(void) {
  MPI_Request request;
  int other = 1 - rank;
  MPI_Isendrecv(out, 10 + rank, MPI_BYTE, other, 1, in[0], 10 + other, MPI_BYTE, other, 1, WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Isendrecv_replace(in[0], 100, MPI_BYTE, other, 2, other, 2, WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Each exchange follows a message of 77 bytes, whose status MPICH may leave in the request that it uses again. */
static void exchanges_in_long_buffers(void) {
  MPI_Request requests[2];
  int other = 1 - rank, index;
  for (int round = 0; round < 3; round++) {
    MPI_Irecv(in[0], 100, MPI_BYTE, other, 7, WORLD, &requests[0]);
    MPI_Isend(out, 77, MPI_BYTE, other, 7, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Isendrecv(out, 10 + rank, MPI_BYTE, other, 1, in[0], 100, MPI_BYTE, other, round < 2 ? 1 : MPI_ANY_TAG, WORLD,
                  &requests[0]);
    if (round < 2) MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    else MPI_Waitany(1, requests, &index, MPI_STATUS_IGNORE);
  }
}
#endif

int main(int argc, char **argv) {
  start_mpi();
  SCENARIO(send_modes);
  SCENARIO(wildcards);
  SCENARIO(matched_probes);
  SCENARIO(null_process);
  SCENARIO(huge);
#if MPI_VERSION >= 4
  SCENARIO(large_counts);
  SCENARIO(nonblocking_exchanges);
  SCENARIO(exchanges_in_long_buffers);
#endif
  MPI_Finalize();
}
