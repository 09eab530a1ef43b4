/* Preloaded, it puts the kernel's breakpoints in the place of four hardware events, so that a write to an element of
 * `events` is one event. With $ONLY_ON_CORE they count only on that core, and so take turns. With $NO_SAMPLES they
 * refuse to take samples, as a PMU without interrupts does. */
#include "check.h"
#include <dlfcn.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

/* Cycles, instructions, cache references and cache misses. */
volatile long events[4];

static long (*next)(long, ...);
static int core = -1, refuses_samples;

__attribute__((constructor)) static void start(void) {
  next = dlsym(RTLD_NEXT, "syscall");
  if (getenv("ONLY_ON_CORE")) core = atoi(getenv("ONLY_ON_CORE"));
  refuses_samples = getenv("NO_SAMPLES") != NULL;
}

long stand_in(long number, long a, long b, long c, long d, long e, long f) __asm__("syscall");

long stand_in(long number, long a, long b, long c, long d, long e, long f) {
  struct perf_event_attr *asked = (void *)a, event = {0};
  if (!next) start();
  if (number != SYS_perf_event_open || asked->type != PERF_TYPE_HARDWARE) return next(number, a, b, c, d, e, f);
  if (asked->config >= LENGTH(events)) return errno = ENOENT, -1;
  if (asked->sample_period && refuses_samples) return errno = EOPNOTSUPP, -1;
  memcpy(&event, asked, asked->size);
  event.type = PERF_TYPE_BREAKPOINT, event.config = 0;
  event.bp_type = HW_BREAKPOINT_W, event.bp_addr = (long)&events[asked->config], event.bp_len = HW_BREAKPOINT_LEN_8;
  return next(number, &event, b, (long)core, d, e);
}
