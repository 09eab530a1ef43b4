/* Preloaded after the tracer, it is initialised before it, and so calls hooks whose library is not yet set up. */
#include "check.h"
#include <pthread.h>
#include <semaphore.h>

static sem_t ready;

static void *announce(void *unused) {
  sem_post(&ready);
  return NULL;
}

__attribute__((constructor)) static void start(void) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_t thread;
  CHECK(!pthread_mutex_lock(&mutex) && !pthread_mutex_unlock(&mutex));
  sem_init(&ready, 0, 0);
  CHECK(!pthread_create(&thread, NULL, announce, NULL));
  CHECK(!sem_wait(&ready) && !pthread_join(thread, NULL));
  SAY("the early library ran");
}
