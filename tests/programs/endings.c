/* Processes that do not end by returning from main. */
#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#ifndef NO_MPI
#include <mpi.h>
#endif

static void *nap(void *unused) { return usleep(20000), unused; }

static void use_a_thread(void) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, nap, NULL) == 0);
  CHECK(pthread_join(thread, NULL) == 0);
}

static void leave_at_once(int signal) { _exit(0); }

/* As Python's multiprocessing does; the second child does it in a signal handler. */
static void children_that_exit_at_once(void) {
  use_a_thread();
  for (int by_signal = 0; by_signal < 2; by_signal++) {
    int status;
    if (fork() == 0) {
      use_a_thread();
      if (by_signal) signal(SIGTERM, leave_at_once), raise(SIGTERM);
      _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
  }
}

static void killed_while_idle(void) {
  use_a_thread();
  usleep(900000);
  raise(SIGKILL);
}

int main(int argc, char **argv) {
  SCENARIO(children_that_exit_at_once);
  SCENARIO(killed_while_idle);
  SCENARIO(use_a_thread);
#ifndef NO_MPI
  /* The default error handler ends the job inside the call. */
  MPI_Init(&argc, &argv);
  MPI_Send(&argc, 1, MPI_INT, 99, 0, MPI_COMM_WORLD);
#endif
}
