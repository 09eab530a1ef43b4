/* A library to preload, which makes pwrite fail as disks and people do.
 *
 *   While the file `stall` exists, no write goes on to the file system that has it.
  *   With WRITE_TAKES_MS=N, each write takes that long.
 *   With DIE_AT_WRITE=N, the process is killed in the middle of its Nth write.
 *   If the file `lengths` exists, each ftruncate adds a byte to it. */
#include "check.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>

ssize_t pwrite64(int descriptor, const void *bytes, size_t length, off64_t offset) {
  static int writes;
  const char *last = getenv("DIE_AT_WRITE"), *delay = getenv("WRITE_TAKES_MS");
  struct stat stall, file;
  while (!stat("stall", &stall) && !fstat(descriptor, &file) && file.st_dev == stall.st_dev) usleep(10000);
  if (delay) usleep(1000 * atoi(delay));
  if (last && ++writes == atoi(last)) {
    syscall(SYS_pwrite64, descriptor, bytes, length / 16 * 8, offset);
    raise(SIGKILL);
  }
  return syscall(SYS_pwrite64, descriptor, bytes, length, offset);
}

int ftruncate64(int descriptor, off64_t length) {
  int log = open("lengths", O_WRONLY | O_APPEND);
  if (log >= 0) CHECK(write(log, "x", 1) == 1 && !close(log));
  return syscall(SYS_ftruncate, descriptor, length);
}
