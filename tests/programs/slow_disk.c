/* Preloaded after the tracer, it delays the function that $SLOW names, on the files `out.*`. If $SLOW_RANK is set,
 * only that rank of MPICH's is delayed. */
#include "check.h"
#include <dlfcn.h>

static void delay(const char *function, const char *path) {
  const char *slow = getenv("SLOW"), *only = getenv("SLOW_RANK"), *rank = getenv("PMI_RANK");
  if (slow && !strcmp(slow, function) && strstr(path, "out.") && (!only || (rank && !strcmp(only, rank)))) usleep(5000);
}

static void delay_on(const char *function, int file) {
  char link[64], path[4096] = "";
  sprintf(link, "/proc/thread-self/fd/%d", file);
  if (readlink(link, path, sizeof path - 1) > 0 && strrchr(path, '/')) delay(function, strrchr(path, '/'));
}

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

int open(const char *path, int flags, int mode) {
  if (!strchr(path, '/')) delay("open", path);
  return NEXT(open)(path, flags, mode);
}

ssize_t pwrite(int file, const void *data, size_t bytes, off_t offset) {
  delay_on("pwrite", file);
  return NEXT(pwrite)(file, data, bytes, offset);
}

int fsync(int file) {
  delay_on("fsync", file);
  return 0;
}
