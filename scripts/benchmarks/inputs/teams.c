/* Empty parallel regions, or barriers in one region, as many as the second argument says. Prints the process's CPU time. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

int main(int argc, char **argv) {
  struct timespec cpu;
  volatile int never = 0;
  if (argc != 3) return fprintf(stderr, "usage: teams region|barrier COUNT\n"), 2;
  long count = atol(argv[2]);
  if (!strcmp(argv[1], "region")) {
    for (long i = 0; i < count; i++) {
#pragma omp parallel
      if (never) abort();
    }
  } else {
#pragma omp parallel
    for (long i = 0; i < count; i++) {
#pragma omp barrier
    }
  }
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
  printf("{\"cpu_seconds\": %.6f}\n", cpu.tv_sec + cpu.tv_nsec / 1e9);
  return 0;
}
