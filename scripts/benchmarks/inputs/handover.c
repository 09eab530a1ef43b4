/* Two threads hand a futex back and forth, as often as the argument says. Prints the process's CPU time. */
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static atomic_int turn;
static long handovers;

static void *take_turns(void *which) {
  int own = which != NULL;
  for (long i = 0; i < handovers / 2; i++) {
    while (turn != own) syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, !own, NULL, NULL, 0);
    turn = !own;
    syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
  }
  return NULL;
}

int main(int argc, char **argv) {
  pthread_t other;
  struct timespec cpu;
  if (argc != 2) return fprintf(stderr, "usage: handover COUNT\n"), 2;
  handovers = atol(argv[1]);
  pthread_create(&other, NULL, take_turns, &other);
  take_turns(NULL);
  pthread_join(other, NULL);
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
  printf("{\"cpu_seconds\": %.6f}\n", cpu.tv_sec + cpu.tv_nsec / 1e9);
  return 0;
}
