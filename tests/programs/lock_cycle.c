/* Two threads take two locks in opposite orders. With an argument, the program also ignores SIGTERM. */
#include "check.h"
#include <pthread.h>
#include <signal.h>

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both;

static void *take_both(void *first) {
  pthread_mutex_lock(locks + (long)first);
  pthread_barrier_wait(&both);
  pthread_mutex_lock(locks + 1 - (long)first); /* second */
  return NULL;
}

int main(int argc, char **argv) {
  pthread_t threads[2];
  if (argc > 1) signal(SIGTERM, SIG_IGN);
  CHECK(!pthread_barrier_init(&both, NULL, 2));
  for (long at = 0; at < 2; at++) CHECK(!pthread_create(threads + at, NULL, take_both, (void *)at));
  pthread_join(threads[0], NULL);
}
