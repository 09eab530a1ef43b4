/* A library to preload, which makes pwrite fail as disks and people do.
 *
 *   While the file `stall` exists, no write goes on. With STALL_SECONDS, that file is removed after so long.
 *   With DIE_AT_WRITE=N, the process is killed in the middle of its Nth write. */
#include "check.h"
#include <signal.h>
#include <sys/syscall.h>

ssize_t pwrite64(int descriptor, const void *bytes, size_t length, off64_t offset) {
  static int writes;
  const char *seconds = getenv("STALL_SECONDS"), *last = getenv("DIE_AT_WRITE");
  while (access("stall", F_OK) == 0) {
    sleep(seconds ? atoi(seconds) : 1);
    if (seconds) unlink("stall");
  }
  if (last && ++writes == atoi(last)) {
    syscall(SYS_pwrite64, descriptor, bytes, length / 16 * 8, offset);
    raise(SIGKILL);
  }
  return syscall(SYS_pwrite64, descriptor, bytes, length, offset);
}
