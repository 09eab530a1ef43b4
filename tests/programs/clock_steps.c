/* A library to preload, by which a program sets its own wall clock. */
#include "check.h"
#include <sys/syscall.h>
#include <time.h>

/* In seconds. */
long wall_clock_step;

int clock_gettime(clockid_t clock, struct timespec *time) {
  int status = syscall(SYS_clock_gettime, clock, time);
  if (!status && clock == CLOCK_REALTIME) time->tv_sec += wall_clock_step;
  return status;
}
