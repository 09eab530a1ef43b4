/* Takes so many small pages that the kernel needs a while to free them, says so, and waits to be killed. */
#include <ranktrace.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(void) {
  size_t bytes = 512 << 20;
  ranktrace_marker("first");
  char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  memset(memory, 1, bytes);
  ranktrace_marker("last");
  alarm(60);
  if (write(1, "\n", 1) == 1) pause();
}
