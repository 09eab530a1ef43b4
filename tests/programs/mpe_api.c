/* The corners of MPE's logging API, on 2 ranks. */
#include "world.h"
#include <mpe.h>
#include <sys/mman.h>

static void pack(void) {
  MPE_LOG_BYTES bytes = "";
  double values[4] = {1, 2, 3, 4};
  short pair[2] = {0x0102, 0x0304};
  int at = 0;
  CHECK(MPE_Log_pack(bytes, &at, 'h', 2, pair) == MPE_LOG_OK && MPE_Log_pack(bytes, &at, 's', 2, "ok") == MPE_LOG_OK);
  CHECK(MPE_Log_pack(bytes, &at, 'E', 4, values) == MPE_LOG_PACK_FAIL);
  CHECK(MPE_Log_pack(bytes, &at, 'f', 1, values) == MPE_LOG_PACK_FAIL);
  CHECK(MPE_Log_pack(bytes, &at, 's', -1, "") == MPE_LOG_PACK_FAIL);
  CHECK(at == 8 && !memcmp(bytes, "\1\2\3\4\0\2ok\0", 9));
  CHECK(MPE_Log_pack(bytes, &at, 'E', 3, values) == MPE_LOG_OK && at == 32);
}

/* Programs from before MPE 2 pass a plain string. */
static const char *string_at_the_end_of_memory(void) {
  char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(pages != MAP_FAILED && !mprotect(pages + 4096, 4096, PROT_NONE));
  return strcpy(pages + 4090, "start");
}

int main(void) {
  int late[2], other[2], tick;
  MPI_Comm reversed;
  start_mpi();
  CHECK(MPE_Initialized_logging() == 0 && MPE_Init_log() == MPE_LOG_OK && MPE_Initialized_logging() == 1);
  pack();
  late[0] = MPE_Log_get_event_number(), late[1] = MPE_Log_get_event_number();
  MPE_Log_get_state_eventIDs(other, other + 1);
  MPE_Log_get_solo_eventID(&tick);
  if (rank == 0) {
    MPE_Describe_comm_state(WORLD, other[0], other[1], "overlapping", "red:vlines3", NULL);
    MPE_Describe_comm_event(WORLD, tick, "tick", "", "ends in %");
    MPE_Describe_state(1, 2, "own numbers", "blue");
  }

  MPE_Log_event(late[0], 0, NULL);
  MPE_Log_comm_event(WORLD, other[0], NULL);
  MPE_Log_event(late[1], 0, NULL);
  MPE_Log_bare_event(other[1]);
  for (int turn = 0; turn < 2; turn++) MPE_Log_event(1, 0, string_at_the_end_of_memory()), MPE_Log_event(2, 0, "end");

  MPE_Log_bare_event(tick);
  MPE_Stop_log();
  MPE_Log_bare_event(tick);
  MPE_Start_log();

  MPI_Comm_split(WORLD, 0, -rank, &reversed);
  if (rank == 0) MPE_Log_comm_send(reversed, 0, 7, 100);
  MPI_Barrier(WORLD);
  if (rank == 1) MPE_Log_receive(0, 7, 100);
  MPE_Log_send(MPI_PROC_NULL, 0, 0), MPE_Log_send(size, 0, 0);

  if (rank == 1) MPE_Describe_state(late[0], late[1], "described late", "green");
  CHECK(MPE_Finish_log("mine") == MPE_LOG_OK && MPE_Initialized_logging() == 2);
  CHECK(strstr(MPE_Log_merged_logfilename(), "ranktrace.out"));
  MPI_Finalize();
}
