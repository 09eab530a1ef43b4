/* Four workers in step. Worker 2 writes checkpoints, and meanwhile holds the lock that the others need. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { WORKERS = 4, STEPS = 40, SLOW_WORKER = 2 };

static pthread_mutex_t results = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t step_done;
static int total;

/* Sleeps stand for work, so that the imbalance is the same on any number of cores. */
static void write_checkpoint(void) {
  pthread_mutex_lock(&results);
  usleep(15000);
  pthread_mutex_unlock(&results);
}

static void add_result(void) {
  usleep(3000);
  pthread_mutex_lock(&results);
  total++;
  pthread_mutex_unlock(&results);
  usleep(12000);
}

static void *work(void *worker) {
  for (int step = 0; step < STEPS; step++) {
    if ((long)worker == SLOW_WORKER) write_checkpoint();
    else add_result();
    pthread_barrier_wait(&step_done);
  }
  return NULL;
}

int main(void) {
  pthread_t threads[WORKERS];
  pthread_barrier_init(&step_done, NULL, WORKERS);
  for (long worker = 0; worker < WORKERS; worker++) pthread_create(&threads[worker], NULL, work, (void *)worker);
  for (int worker = 0; worker < WORKERS; worker++) pthread_join(threads[worker], NULL);
  printf("%d results after %d steps\n", total, STEPS);
  return 0;
}
