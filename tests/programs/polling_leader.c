/* The first thread prepares the work of two others, and then looks every 10 ms whether they are done. */
#include "check.h"
#include "work.h"
#include <stdatomic.h>
#include <unistd.h>

static atomic_int done;

static void *nothing(void *unused) { return unused; }

static void *work(void *unused) {
  BURN_MS(800);
  done++;
  return unused;
}

int main(void) {
  pthread_t threads[2];
  /* The first thread's work counts from the first thread that it starts. */
  pthread_create(threads, NULL, nothing, NULL), pthread_join(threads[0], NULL);
  BURN_MS(300);
  for (int i = 0; i < 2; i++) pthread_create(threads + i, NULL, work, NULL);
  while (done < 2) usleep(10000);
  for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}
