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

/* Each of two threads wants the lock that the other has. */
FRAME void cross_locks(void) {
  omp_lock_t locks[2];
  omp_init_lock(locks), omp_init_lock(locks + 1);
#pragma omp parallel
  {
    /* Locks that have been given back leave no trace of their holder. */
    for (int round = 0; round < 10; round++) omp_set_lock(locks + round % 2), omp_unset_lock(locks + round % 2);
#pragma omp barrier
    omp_set_lock(locks + omp_get_thread_num());
#pragma omp barrier
    omp_set_lock(locks + 1 - omp_get_thread_num()); /* second lock */
    puts("not reached");
  }
}

/* One parallel region of 3 s or more, with no barrier before its end. */
FRAME void long_tasks(int waits) {
#pragma omp parallel
#pragma omp single
  for (int step = 0; step < 60; step++) {
#pragma omp task
    usleep(100000);
    if (waits) {
#pragma omp taskwait
    }
  }
}

FRAME double tiny_chunks(void) {
  double sum = 0;
#pragma omp parallel for schedule(runtime) reduction(+ : sum)
  for (int i = 0; i < 6000000; i++) sum += i;
  return sum;
}

/* Each has a loop of its own. */
#define WORK(name, ms)                                                                                                 \
  FRAME int name(void) {                                                                                               \
    for (double end = cpu_seconds() + ms / 1e3; cpu_seconds() < end;)                                                  \
      for (volatile int i = 0; i < 200000; i++) {}                                                                     \
    return 1;                                                                                                          \
  }
WORK(prepare, 12)
WORK(check, 11)
WORK(tidy, 10)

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
  } else if (!strcmp(name, "three_serial_parts")) {
    for (int step = 0; step < 2 * STEPS; step++) {
      done += prepare();
      done += check();
      done += tidy();
      done += even(10);
    }
  } else if (!strcmp(name, "tiny_chunks")) {
    done = tiny_chunks();
  } else if (!strcmp(name, "long_tasks")) {
    long_tasks(argc > 2);
  } else if (!strcmp(name, "cross_locks")) {
    cross_locks();
  } else if (!strcmp(name, "deadlock")) {
#pragma omp parallel num_threads(3)
    {
      if (omp_get_thread_num() == 1) first_then_second();
      if (omp_get_thread_num() == 2) second_then_first();
    }
  }
  printf("done %ld\nsaving %f\n", done, saving);
}
