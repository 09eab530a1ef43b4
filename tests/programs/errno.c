/* One rank, or with -DNO_MPI none. Sets errno before each hooked call, and prints what it finds afterwards. */
#ifdef NO_MPI
#include "check.h"
#else
#include "world.h"
#endif
#include "contend.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <semaphore.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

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

/* As a container's filter does, for this process alone. */
static void refuse_perf(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {LENGTH(rules), rules};
  CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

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
  if (argc > 1) refuse_perf();
#ifndef NO_MPI
  use_mpi();
#endif
  use_threads();
}
