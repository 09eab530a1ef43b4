/* Twelve processes each start a thread, and stay. Then their parent registers half of RLIMIT_MEMLOCK with io_uring. */
#include "check.h"
#include <linux/io_uring.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

static void *nothing(void *unused) { return unused; }

static long perf_buffer_kib(void) {
  char line[512];
  unsigned long start, end, bytes = 0;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps))
    if (strstr(line, "[perf_event]") && sscanf(line, "%lx-%lx", &start, &end) == 2) bytes += end - start;
  return fclose(maps), bytes >> 10;
}

/* Reports the size of the buffer that the tracer has given its first thread, and stays until the parent is done. */
static void child(int report, int stay) {
  pthread_t thread;
  long kib = 0;
  CHECK(!pthread_create(&thread, NULL, nothing, NULL) && !pthread_join(thread, NULL));
  for (int tries = 0; strstr(getenv("LD_PRELOAD"), "libtrace") && !kib && tries < 100; tries++)
    usleep(100000), kib = perf_buffer_kib();
  CHECK(write(report, &kib, sizeof kib) == sizeof kib && read(stay, &kib, 1) == 0);
  exit(0);
}

int main(void) {
  int reports[2], stay[2];
  long kib, locked = 0, sampled = 0;
  struct rlimit limit;
  CHECK(!pipe(reports) && !pipe(stay) && !getrlimit(RLIMIT_MEMLOCK, &limit));
  for (int i = 0; i < 12; i++) {
    if (!fork()) close(stay[1]), child(reports[1], stay[0]);
    CHECK(read(reports[0], &kib, sizeof kib) == sizeof kib);
    locked += kib, sampled += kib > 0;
  }
  struct iovec buffer = {aligned_alloc(4096, limit.rlim_cur / 2), limit.rlim_cur / 2};
  int ring = syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});
  int is_registered = ring >= 0 && !syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &buffer, 1);
  SAY("%s", is_registered ? "registered" : strerror(errno));
  if (is_registered) CHECK(!syscall(SYS_io_uring_register, ring, IORING_UNREGISTER_BUFFERS, NULL, 0));
  for (close(stay[1]); wait(NULL) > 0;) {}
  save_figure("sampled", sampled), save_figure("locked_kib", locked);
}
