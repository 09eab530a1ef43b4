/* Uses every construct of OpenMP that passes through a hook, and prints results that do not depend on timing. */
#include "check.h"
#include <omp.h>
#include <sys/wait.h>

static long sum_to(long count) {
  long sum = 0;
#pragma omp parallel for reduction(+ : sum) num_threads(2)
  for (long i = 0; i < count; i++) sum += i;
  return sum;
}

static long nested(int levels) {
  long leaves = 0;
  if (levels == 0) return 1;
#pragma omp parallel num_threads(2) reduction(+ : leaves) /* recursive region */
  {
    leaves += nested(levels - 1);
#pragma omp barrier
  }
  return leaves;
}

static int deep(int levels) {
  int depth = 0;
#pragma omp parallel num_threads(1)
  depth = levels == 0 ? omp_get_level() : deep(levels - 1);
  return depth;
}

static long schedules(void) {
  static long cells[1000];
  long sum = 0;
#pragma omp parallel for schedule(dynamic, 7)
  for (int i = 0; i < 1000; i++) cells[i] += i;
#pragma omp parallel for schedule(guided)
  for (int i = 0; i < 1000; i++) cells[i] += i;
#pragma omp parallel for schedule(runtime)
  for (int i = 0; i < 1000; i++) cells[i] += i;
#pragma omp parallel for schedule(monotonic : dynamic)
  for (int i = 0; i < 1000; i++) cells[i] += i;
#pragma omp parallel sections
  {
    cells[0] += 1;
#pragma omp section
    cells[1] += 2;
  }
#pragma omp parallel for ordered schedule(static, 1)
  for (int i = 0; i < 1000; i++) {
#pragma omp ordered
    sum = (3 * sum + cells[i]) % 1000003;
  }
  return sum;
}

static long sharing(void) {
  long sum = 0;
  long double wide = 0;
  omp_lock_t lock;
  omp_init_lock(&lock);
#pragma omp parallel
  for (int i = 0; i < 200; i++) {
    int chosen;
#pragma omp single copyprivate(chosen)
    chosen = i;
#pragma omp critical(named)
    wide += chosen;
    omp_set_lock(&lock);
    sum += chosen;
    omp_unset_lock(&lock);
#pragma omp barrier
  }
  return sum + (long)wide;
}

static long tasks(void) {
  long sum = 0, cells = 0;
  int first = 0, second = 0;
#pragma omp parallel reduction(task, + : sum)
#pragma omp single
  for (int i = 0; i < 100; i++) {
#pragma omp task in_reduction(+ : sum)
    sum += i;
  }
#pragma omp parallel
#pragma omp single
  {
#pragma omp taskloop reduction(+ : cells) grainsize(10)
    for (int i = 0; i < 1000; i++) cells += i;
#pragma omp taskgroup
    {
#pragma omp task depend(out : first) shared(first)
      first = 5;
#pragma omp task depend(in : first) shared(first, second) untied
      second = first + sum_to(10);
    }
  }
  return sum + cells + second;
}

/* Needs OMP_CANCELLATION=true. */
static int cancelled(void) {
  int passed = 0;
#pragma omp parallel reduction(+ : passed)
    {
#ifndef __clang__
#pragma omp barrier
#endif
    if (omp_get_thread_num() == 1) {
#pragma omp cancel parallel
    }
#ifdef __clang__
    /* LLVM's runtime hangs if a region is cancelled while a thread waits in a barrier. */
    for (;;) {
#pragma omp cancellation point parallel
    }
#endif
#pragma omp barrier
    passed++;
  }
  return passed;
}

int main(void) {
  int status;
  omp_set_num_threads(3);
  omp_set_max_active_levels(3);
  printf("nested %ld deep %d\n", nested(3), deep(80));
  printf("schedules %ld sharing %ld tasks %ld\n", schedules(), sharing(), tasks());
  for (int i = 0; i < 20; i++) CHECK(cancelled() == 0);
  printf("sum %ld\n", sum_to(1000));
  fflush(stdout);
  /* GCC's runtime cannot start a team again in the child. */
  if (fork() == 0) return printf("child %d\n", deep(2)) < 0;
  CHECK(wait(&status) > 0 && status == 0);
  printf("sum %ld\n", sum_to(2000));
}
