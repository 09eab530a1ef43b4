/* The first thread prepares the work of two others, and then looks every 10 ms whether they are done. */
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

static atomic_int done;

static double cpu_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static void burn(double seconds) {
  for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
    for (volatile int i = 0; i < 200000; i++) {}
}

static void *nothing(void *unused) { return unused; }

static void *work(void *unused) {
  burn(0.8), done++;
  return unused;
}

int main(void) {
  pthread_t threads[2];
  /* The first thread's work counts from the first thread that it starts. */
  pthread_create(threads, NULL, nothing, NULL), pthread_join(threads[0], NULL);
  burn(0.3);
  for (int i = 0; i < 2; i++) pthread_create(threads + i, NULL, work, NULL);
  while (done < 2) usleep(10000);
  for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}
