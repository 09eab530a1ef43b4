/* OpenMP programs with a known fault, or none. The argument names the case. Work is counted in CPU time, and each case
 * prints the seconds that the run would save without its fault. */
#include "check.h"
#include <omp.h>
#include <string.h>
#include <time.h>

#define FRAME __attribute__((noinline))
enum { STEPS = 20 };

static double cpu_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

FRAME void burn(double ms) {
  for (double end = cpu_seconds() + ms / 1e3; cpu_seconds() < end;)
    for (volatile int i = 0; i < 50000; i++) {}
}

/* The thread with the number `slow` has three times the work. */
FRAME int uneven(int slow) {
  int done = 0;
#pragma omp parallel for schedule(static) reduction(+ : done) /* uneven loop */
  for (int i = 0; i < 2; i++) burn(i == slow ? 30 : 10), done++;
  return done;
}

FRAME int even(double ms) {
  int done = 0;
#pragma omp parallel for schedule(static) num_threads(2) reduction(+ : done) /* even loop */
  for (int i = 0; i < 2; i++) burn(ms), done++;
  return done;
}

FRAME int in_one_region(void) {
  int done = 0;
#pragma omp parallel reduction(+ : done) /* long region */
  for (int step = 0; step < STEPS; step++) {
    burn(5);
#pragma omp barrier /* even barrier */
    burn(omp_get_thread_num() == 1 ? 30 : 10);
#pragma omp barrier /* uneven barrier */
    done++;
  }
  return done;
}

FRAME int assemble(void) {
  burn(30); /* alone */
  return cpu_seconds() > 0;
}

FRAME int contended(void) {
  int done = 0;
#pragma omp parallel
  for (int step = 0; step < STEPS; step++) {
#pragma omp critical /* contended section */
    burn(15), done++;
  }
  return done;
}

FRAME int locked(void) {
  int done = 0;
  omp_lock_t lock;
  omp_init_lock(&lock);
#pragma omp parallel
  for (int step = 0; step < STEPS; step++) {
    omp_set_lock(&lock); /* contended lock */
    burn(15), done++;
    omp_unset_lock(&lock);
  }
  return done;
}

FRAME int tasks(void) {
  int done = 0;
#pragma omp parallel
#pragma omp single
  for (int task = 0; task < 10 * STEPS; task++) {
#pragma omp task shared(done)
    {
      burn(4);
#pragma omp atomic
      done++;
    }
  }
  return done;
}

FRAME long fibonacci(int n) {
  long a, b;
  if (n < 2) return n;
#pragma omp task shared(a)
  a = fibonacci(n - 1);
#pragma omp task shared(b)
  b = fibonacci(n - 2);
#pragma omp taskwait
  return a + b;
}

FRAME int tiny(int count, int barriers) {
  int done = 0;
  for (int i = 0; i < count; i++) {
#pragma omp parallel shared(done) /* tiny region */
    {
      for (int j = 0; j < barriers; j++) {
#pragma omp barrier /* tiny barrier */
      }
#pragma omp master
      done++;
    }
  }
  return done;
}

/* Two threads take two critical sections in opposite orders. */
FRAME void first_then_second(void) {
#pragma omp critical(first)
  {
    usleep(200000);
#pragma omp critical(second) /* second section */
    puts("not reached");
  }
}

FRAME void second_then_first(void) {
#pragma omp critical(second)
  {
    usleep(200000);
#pragma omp critical(first)
    puts("not reached");
  }
}

int main(int argc, char **argv) {
  const char *name = argv[1];
  double saving = 0;
  long done = 0;
  omp_set_num_threads(2);
  if (!strcmp(name, "uneven") || !strcmp(name, "alternating")) {
    for (int step = 0; step < STEPS; step++) done += uneven(name[0] == 'u' ? 1 : step % 2);
    saving = STEPS * 0.010;
  } else if (!strcmp(name, "barrier")) {
    done = in_one_region(), saving = STEPS * 0.010;
  } else if (!strcmp(name, "serial")) {
    for (int step = 0; step < STEPS; step++) done += assemble() + even(10);
    saving = STEPS * 0.015;
  } else if (!strcmp(name, "critical") || !strcmp(name, "lock")) {
    done = name[0] == 'c' ? contended() : locked(), saving = STEPS * 0.015;
  } else if (!strcmp(name, "balanced") || !strcmp(name, "spare_workers")) {
    if (name[0] == 's') omp_set_num_threads(4), tiny(1, 0);
    for (int step = 0; step < STEPS; step++) done += even(25);
  } else if (!strcmp(name, "idle_pool")) {
    tiny(1, 0);
    for (int step = 0; step < STEPS; step++) done += assemble();
  } else if (!strcmp(name, "tasks")) {
    done = tasks();
  } else if (!strcmp(name, "team_of_one")) {
    for (int step = 0; step < STEPS; step++) {
#pragma omp parallel if (argc > 2)
      burn(30);
      done += even(5);
    }
  } else if (!strcmp(name, "chain")) {
#pragma omp parallel
#pragma omp single
    for (int step = 0; step < 10 * STEPS; step++) {
#pragma omp task depend(inout : done) shared(done)
      burn(2), done++;
    }
  } else if (!strcmp(name, "fibonacci")) {
#pragma omp parallel
#pragma omp single
    done = fibonacci(atoi(argv[2]));
  } else if (!strcmp(name, "tiny")) {
    done = tiny(atoi(argv[2]), atoi(argv[3]));
  } else if (!strcmp(name, "deadlock")) {
#pragma omp parallel num_threads(3)
    {
      if (omp_get_thread_num() == 1) first_then_second();
      if (omp_get_thread_num() == 2) second_then_first();
    }
  }
  printf("done %ld\nsaving %f\n", done, saving);
}
