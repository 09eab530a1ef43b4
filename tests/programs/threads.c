/* Threads without MPI. */
#include "check.h"
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

enum { WORKERS = 4, ROUNDS = 500 };
static pthread_barrier_t barrier;
static sem_t tokens;

static void *work(void *result) {
  for (int round = 0; round < ROUNDS; round++) {
    sem_post(&tokens);
    sem_wait(&tokens);
    free(malloc(64 << round % 12));
    if (round % 50 == 0) pthread_barrier_wait(&barrier);
  }
  return result;
}

static void team(void) {
  pthread_t threads[WORKERS];
  pthread_barrier_init(&barrier, NULL, WORKERS);
  sem_init(&tokens, 0, 0);
  for (int n = 0; n < WORKERS; n++) CHECK(!pthread_create(&threads[n], NULL, work, (void *)(long)n));
  for (int n = 0; n < WORKERS; n++) {
    void *result;
    CHECK(!pthread_join(threads[n], &result) && (long)result == n);
  }
}

static void reap(pid_t child) {
  int status;
  CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

/* One child has threads of its own, one has none, and one becomes another program. */
static void forks(void) {
  team();
  pid_t child = fork();
  if (child == 0) team(), exit(0);
  reap(child);
  if ((child = fork()) == 0) exit(0);
  reap(child);
  if ((child = fork()) == 0) execlp("true", "true", NULL), _exit(1);
  reap(child);
  team();
}

struct mailbox {
  pthread_mutex_t mutex;
  pthread_cond_t condition;
  int full;
};

static void *fill(void *address) {
  struct mailbox *box = address;
  pthread_mutex_lock(&box->mutex);
  box->full = 1;
  pthread_cond_signal(&box->condition);
  pthread_mutex_unlock(&box->mutex);
  return NULL;
}

/* The condition variable of glibc 2.2 knows neither attribute, and does not hear the current pthread_cond_signal. */
static void conditions(void) {
  struct mailbox *box = mmap(NULL, sizeof *box, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_mutexattr_t shared;
  pthread_condattr_t shared_and_monotonic;
  pthread_mutexattr_init(&shared);
  pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_mutex_init(&box->mutex, &shared);
  pthread_condattr_init(&shared_and_monotonic);
  pthread_condattr_setpshared(&shared_and_monotonic, PTHREAD_PROCESS_SHARED);
  pthread_condattr_setclock(&shared_and_monotonic, CLOCK_MONOTONIC);
  pthread_cond_init(&box->condition, &shared_and_monotonic);

  pthread_t thread;
  int waits = 0;
  pthread_mutex_lock(&box->mutex);
  pthread_create(&thread, NULL, fill, box);
  for (; !box->full; waits++) CHECK(!pthread_cond_wait(&box->condition, &box->mutex));
  pthread_join(thread, NULL);

  box->full = 0;
  pid_t child = fork();
  if (child == 0) fill(box), _exit(0);
  for (; !box->full; waits++) CHECK(!pthread_cond_wait(&box->condition, &box->mutex));
  reap(child);
  save_figure("waits", waits);

  /* Read as the time of day, this deadline would have passed decades ago. */
  struct timespec deadline, now;
  clock_gettime(CLOCK_MONOTONIC, &deadline);
  deadline.tv_nsec += 50000000;
  deadline.tv_sec += deadline.tv_nsec / 1000000000;
  deadline.tv_nsec %= 1000000000;
  CHECK(pthread_cond_timedwait(&box->condition, &box->mutex, &deadline) == ETIMEDOUT);
  clock_gettime(CLOCK_MONOTONIC, &now);
  CHECK((now.tv_sec - deadline.tv_sec) * 1000000000 + now.tv_nsec - deadline.tv_nsec >= 0);
  pthread_mutex_unlock(&box->mutex);
}

/* Hooked calls, but never a second thread. */
static void alone(void) {
  struct mailbox box = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
  fill(&box);
  sem_init(&tokens, 0, 1);
  sem_wait(&tokens);
}

int main(int argc, char **argv) {
  SCENARIO(team);
  SCENARIO(forks);
  SCENARIO(conditions);
  SCENARIO(alone);
}
