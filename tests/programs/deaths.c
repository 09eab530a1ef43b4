/* After 1000 messages, rank 1 dies in the way that the argument names, while its other thread and rank 0 wait. */
#include "world.h"
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

static void by_sigkill(void) { raise(SIGKILL); }
static void by_sigterm(void) { raise(SIGTERM); }
static void by_segfault(void) { *(volatile int *)8 = 0; }
static void by_mpi_abort(void) { MPI_Abort(WORLD, 3); }
static void by_underscore_exit(void) { _exit(3); }
static void without_finalize(void) { exit(3); }

static volatile pid_t idler;

static void *idle(void *semaphore) {
  idler = gettid();
  for (;;) sem_wait(semaphore);
}

/* Whether it is in the futex call, and so has recorded its entry. */
static int is_asleep(pid_t tid) {
  char path[64], call[8] = "";
  sprintf(path, "/proc/self/task/%d/syscall", tid);
  FILE *file = fopen(path, "r");
  if (file) fscanf(file, "%7s", call), fclose(file);
  return !strcmp(call, "202");
}

int main(int argc, char **argv) {
  int provided, value = 0;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
  find_place();
  sem_t never;
  pthread_t thread;
  CHECK(!sem_init(&never, 0, 0) && !pthread_create(&thread, NULL, idle, &never));
  for (int asleep = 0; asleep < 20; usleep(1000)) asleep = is_asleep(idler) ? asleep + 1 : 0;
  for (int message = 0; message < 1000; message++) {
    if (rank == 0) MPI_Send(&value, 1, MPI_INT, 1, message, WORLD);
    if (rank == 1) MPI_Recv(&value, 1, MPI_INT, 0, message, WORLD, MPI_STATUS_IGNORE);
  }
  /* Its last message tells rank 1 that rank 0 is in this call. */
  if (rank == 0) MPI_Sendrecv(&value, 1, MPI_INT, 1, 1000, &size, 1, MPI_INT, 1, 7, WORLD, MPI_STATUS_IGNORE);
  MPI_Probe(0, 1000, WORLD, MPI_STATUS_IGNORE);
  SCENARIO(by_sigkill);
  SCENARIO(by_sigterm);
  SCENARIO(by_segfault);
  SCENARIO(by_mpi_abort);
  SCENARIO(by_underscore_exit);
  SCENARIO(without_finalize);
}
