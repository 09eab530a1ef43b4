/* A library to preload, which records nothing and harms its program in the way that a macro chooses. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

__attribute__((constructor)) static void harm(void) {
#if defined TAKES_ADDRESS_SPACE
  mmap(NULL, 20 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#elif defined FAILS_ON_AN_UNLIMITED_STACK
  struct rlimit stack;
  if (!getrlimit(RLIMIT_STACK, &stack) && stack.rlim_cur == RLIM_INFINITY) _exit(1);
#else
  if (write(WRITES_TO, "hello\n", 6) != 6) _exit(2);
#endif
}
