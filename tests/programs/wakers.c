/* The first thread waits in each way in turn, and the second ends each wait from a line of its own. */
#include "check.h"
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <threads.h>

static atomic_int stage, word;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t semaphore;
static mtx_t c11_mutex;
static cnd_t c11_condition;
static pid_t first;

/* Returns once the first thread sleeps in this stage. */
static void await(int wanted) {
  char path[64], state = 0;
  snprintf(path, sizeof path, "/proc/self/task/%d/stat", first);
  for (int asleep = 0; asleep < 3; usleep(10000)) {
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1 && !fclose(file));
    asleep = stage == wanted && state == 'S' ? asleep + 1 : 0;
  }
}

static int wake(void *unused) {
  mtx_lock(&c11_mutex);
  stage = 1, await(2);
  mtx_unlock(&c11_mutex); /* ends mtx_lock */
  await(3);
  pthread_cond_signal(&condition); /* ends pthread_cond_wait */
  await(4);
  cnd_broadcast(&c11_condition); /* ends cnd_wait */
  await(5);
  sem_post(&semaphore); /* ends sem_wait */
  await(6);
  word = 1, syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1); /* ends futex_wait */
  await(7);
  pthread_barrier_wait(&barrier); /* ends pthread_barrier_wait */
  await(8);
  return -7;
}

int main(void) {
  thrd_t thread;
  int result;
  struct timespec past = {0, 0};
  first = getpid();
  mtx_init(&c11_mutex, mtx_timed), cnd_init(&c11_condition), sem_init(&semaphore, 0, 0), pthread_barrier_init(&barrier, NULL, 2);
  CHECK(thrd_create(&thread, wake, NULL) == thrd_success);
  while (stage == 0) usleep(1000);
  CHECK(mtx_timedlock(&c11_mutex, &past) == thrd_timedout);
  stage = 2, mtx_lock(&c11_mutex);
  pthread_mutex_lock(&mutex);
  stage = 3, pthread_cond_wait(&condition, &mutex);
  stage = 4, cnd_wait(&c11_condition, &c11_mutex);
  stage = 5, sem_wait(&semaphore);
  stage = 6, syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, NULL);
  stage = 7, pthread_barrier_wait(&barrier);
  stage = 8, thrd_join(thread, &result);
  CHECK(result == -7);
  CHECK(syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 1, &past) == -1 && errno == ETIMEDOUT);
}
