/* One rank, or with -DNO_MPI none. Sets errno before each hooked call, and prints what it finds afterwards. */
#ifdef NO_MPI
#include "check.h"
#else
#include "world.h"
#endif
#include "contend.h"
#include "refuse_perf.h"
#include <semaphore.h>

enum { MARK = 4242, ROUNDS = 5000 };

/* Prints the first errno at each place, and every change. */
#define WATCH(call)                                                \
  do {                                                             \
    static int last = -1;                                          \
    errno = MARK;                                                  \
    call;                                                          \
    int found = errno;                                             \
    if (found != last) SAY("errno %d after %s", last = found, #call); \
  } while (0)

static void *contend(void *mutex) {
  int at_start = errno;
  SAY("errno %d at a thread's start", at_start);
  WATCH(pthread_mutex_lock(mutex));
  WATCH(pthread_mutex_unlock(mutex));
  return NULL;
}

static void use_threads(void) {
  static const struct timespec PAST = {1, 0};
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
  pthread_barrier_t barrier;
  pthread_t thread;
  sem_t tokens;
  pthread_barrier_init(&barrier, NULL, 1);
  sem_init(&tokens, 0, ROUNDS);
  WATCH(pthread_create(&thread, NULL, contend, &mutex));
  WATCH(pthread_join(thread, NULL));
  WATCH(pthread_mutex_lock(&mutex));
  thread = start_waiter(contend, &mutex);
  WATCH(pthread_mutex_unlock(&mutex));
  pthread_join(thread, NULL);
  pthread_mutex_lock(&mutex);
  WATCH(pthread_cond_timedwait(&condition, &mutex, &PAST));
  pthread_mutex_unlock(&mutex);
  for (int round = 0; round < ROUNDS; round++) {
    WATCH(sem_wait(&tokens));
    WATCH(pthread_barrier_wait(&barrier));
  }
  /* This one sets errno itself. */
  WATCH(sem_timedwait(&tokens, &PAST));
}

#ifndef NO_MPI
static void use_mpi(void) {
  int out = 0, in, found;
  MPI_Request request;
  MPI_Comm comm;
  WATCH(MPI_Init(NULL, NULL));
  WATCH(MPI_Comm_dup(WORLD, &comm));
  for (int round = 0; round < ROUNDS; round++) {
    WATCH(MPI_Irecv(&in, 1, MPI_INT, 0, 0, comm, &request));
    WATCH(MPI_Send(&out, 1, MPI_INT, 0, 0, comm));
    WATCH(MPI_Wait(&request, MPI_STATUS_IGNORE));
    WATCH(MPI_Allreduce(&out, &in, 1, MPI_INT, MPI_SUM, comm));
  }
  WATCH(MPI_Iprobe(0, 0, comm, &found, MPI_STATUS_IGNORE));
  WATCH(MPI_Comm_free(&comm));
  WATCH(MPI_Finalize());
}
#endif

int main(int argc, char **argv) {
  int at_main = errno;
  SAY("errno %d at main", at_main);
  if (argc > 1) filter_perf(SECCOMP_RET_ERRNO | EPERM);
#ifndef NO_MPI
  use_mpi();
#endif
  use_threads();
}
