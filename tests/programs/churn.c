/* Loads and unloads libraries, and starts and ends threads, while they compute and sleep. With "jit", it instead runs
 * code that it has made, and names that code for perf. */
#include "check.h"
#include "work.h"
#include <dlfcn.h>
#include <string.h>

static volatile int is_over;

static void *use_a_library(void *name) {
  while (!is_over) {
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    CHECK(library);
    unsigned long (*sum)(unsigned long, const void *, unsigned) = dlsym(library, "adler32");
    static const char zeros[1 << 20];
    for (int turn = 0; turn < 8; turn++) CHECK(sum(1, zeros, sizeof zeros) % 65536 == 1);
    CHECK(!dlclose(library));
  }
  return NULL;
}

/* Its frame is large, so that its samples need its live stack. */
static void *live_briefly(void *unused) {
  volatile char room[60000];
  room[0] = 0;
  BURN_MS(8);
  usleep(3000);
  return NULL;
}

static void run_made_code(void) {
  /* mov ecx, 1 << 24; again: dec ecx; jnz again; ret */
  static const unsigned char loop[] = {0xb9, 0, 0, 0, 1, 0xff, 0xc9, 0x75, 0xfc, 0xc3};
  void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char path[64];
  CHECK(code != MAP_FAILED);
  memcpy(code, loop, sizeof loop);
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  FILE *map = fopen(path, "w");
  CHECK(map && fprintf(map, "%lx %zx made loop\n", (unsigned long)code, sizeof loop) > 0 && !fclose(map));
  FOR_CPU_MS(600)((void (*)(void))code)();
  CHECK(!unlink(path));
}

int main(int argc, char **argv) {
  if (argc > 1) return run_made_code(), 0;
  pthread_t loader = start_thread(use_a_library, "libz.so.1");
  for (long end = WALL_US() + 2000000; WALL_US() < end;) {
    /* The program owns this stack, so it is gone as soon as the thread is. */
    enum { BYTES = 1 << 18 };
    void *stack = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstack(&attributes, stack, BYTES));
    CHECK(!pthread_create(&thread, &attributes, live_briefly, NULL) && !pthread_join(thread, NULL));
    CHECK(!munmap(stack, BYTES));
  }
  is_over = 1;
  pthread_join(loader, NULL);
  puts("unharmed");
  return 0;
}
