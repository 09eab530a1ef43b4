/* What a tracer takes from one rank that only computes.
 *
 *   compute SECONDS
 *
 * Timing a fixed amount of work cannot resolve 1% on a shared machine, where speed itself varies by more. So the work
 * is to read the clock, and every gap between two readings is time that was taken from it: by a sampling interrupt, by
 * a read of its counters, or by the MPI call that it makes every 10 ms. Prints one JSON line:
 *
 *   seconds        that it computed for, on a core
 *   interrupted    the sum of the gaps, in seconds
 *   other_threads  the CPU seconds of all other threads, up to the return of MPI_Finalize
 */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

enum {
  /* Far more than a reading takes, and less than any interrupt. */
  GAP_NS = 300,
  /* Another thread may have had the core. If that was the tracer's, its CPU time is counted already. */
  SWITCH_NS = 5000,
  /* A hypervisor had it: no interrupt takes so long. */
  STOLEN_NS = 500000,
  STEP_NS = 10000000,
};

static long ns(clockid_t clock) {
  struct timespec t;
  clock_gettime(clock, &t);
  return t.tv_sec * 1000000000 + t.tv_nsec;
}

static int was_switched_out(void) {
  static long seen;
  struct rusage used;
  getrusage(RUSAGE_THREAD, &used);
  long before = seen;
  seen = used.ru_nvcsw + used.ru_nivcsw;
  return seen != before;
}

int main(int argc, char **argv) {
  if (argc != 2) return fprintf(stderr, "usage: compute SECONDS\n"), 2;
  long wanted = atof(argv[1]) * 1e9, computed = 0, interrupted = 0, sum;
  MPI_Init(&argc, &argv);
  was_switched_out();
  for (long last = ns(CLOCK_MONOTONIC), next_call = STEP_NS; computed < wanted;) {
    long now = ns(CLOCK_MONOTONIC), gap = now - last;
    last = now;
    if (gap < GAP_NS) {
      computed += gap;
    } else if (gap < SWITCH_NS) {
      interrupted += gap;
    } else {
      if (!was_switched_out() && gap < STOLEN_NS) interrupted += gap;
      last = ns(CLOCK_MONOTONIC);
    }
    if (computed >= next_call) {
      MPI_Allreduce(&computed, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
      next_call += STEP_NS;
    }
  }
  MPI_Finalize();
  long own = ns(CLOCK_THREAD_CPUTIME_ID), others = ns(CLOCK_PROCESS_CPUTIME_ID) - own;
  printf("{\"seconds\": %.6f, \"interrupted\": %.6f, \"other_threads\": %.6f}\n", computed / 1e9, interrupted / 1e9,
         others / 1e9);
  return 0;
}
