/* What an uncontended lock and unlock cost, as callcost.c measures calls. EZTrace follows locks only without MPI.
 *
 *   lockcost mutex ITERATIONS
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double cpu_ns(void) {
  struct timespec t;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &t);
  return t.tv_sec * 1e9 + t.tv_nsec;
}

static void *run(void *iterations) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  long n = atol(iterations);
  double start = cpu_ns();
  for (long i = 0; i < n; i++) {
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
  }
  printf("{\"kernel\": \"mutex\", \"calls\": %ld, \"cpu_ns\": %.2f}\n", 2 * n, (cpu_ns() - start) / (2 * n));
  return NULL;
}

/* In a second thread: until there is one, glibc's locks take a short cut and nothing is recorded. */
int main(int argc, char **argv) {
  if (argc != 3) return fprintf(stderr, "usage: lockcost mutex ITERATIONS\n"), 2;
  pthread_t thread;
  return pthread_create(&thread, NULL, run, argv[2]) || pthread_join(thread, NULL);
}
