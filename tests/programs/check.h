/* What all the C and C++ programs share. Include it first. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) \
  ((condition) ? (void)0 : (dprintf(2, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), _exit(70)))

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* One write per line, so that the lines of two ranks never mix. */
#define SAY(format, ...) dprintf(1, format "\n", ##__VA_ARGS__)

/* In main: runs the function if the first argument names it. */
#define SCENARIO(function) \
  if (argc > 1 && !strcmp(argv[1], #function)) function(), SAY("%s done", #function)

/* Hands the test a number that differs between runs, and so cannot be printed. */
static inline void save_figure(const char *name, long value) {
  FILE *file = fopen(name, "w");
  CHECK(file && fprintf(file, "%ld\n", value) > 0 && !fclose(file));
}

static inline long peak_memory_kib(void) {
  FILE *status = fopen("/proc/self/status", "r");
  char line[256];
  long kib = 0;
  CHECK(status);
  while (fgets(line, sizeof line, status) && sscanf(line, "VmHWM: %ld", &kib) != 1) {}
  fclose(status);
  CHECK(kib > 0);
  return kib;
}
