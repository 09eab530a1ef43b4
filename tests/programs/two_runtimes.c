/* With PLUGIN, a library that counts to 1,000 in a team. If its team starts in another runtime than the one that its code
 * asks for the thread's number, each thread counts alone. Otherwise a program that loads such libraries, each argument
 * being a path after g or l, for a global or a local scope, and after n or z, for binding now or lazily. */
#include "check.h"
#include <dlfcn.h>

#ifdef PLUGIN
static int total;

/* Its last call is a jump, so the return address lies in the program. */
void add(int amount) {
#pragma omp critical
  total += amount;
}

int count(void) {
  total = 0;
#pragma omp parallel num_threads(2)
  {
#pragma omp for schedule(static)
    for (int i = 0; i < 1000; i++) add(1);
  }
  return total;
}
#else
/* No runtime is loaded at first, and a program may ask in this way. */
extern void GOMP_barrier(void) __attribute__((weak));

int main(int argc, char **argv) {
  void *plugins[8];
  printf("runtime %d\n", GOMP_barrier != NULL);
  for (int i = 1; i < argc; i++) {
    plugins[i] = dlopen(argv[i] + 2, (argv[i][0] == 'g' ? RTLD_GLOBAL : 0) | (argv[i][1] == 'n' ? RTLD_NOW : RTLD_LAZY));
    CHECK(plugins[i]);
  }
  for (int i = 0; i < 2 * (argc - 1); i++) {
    printf("count %d\n", ((int (*)(void))dlsym(plugins[1 + i % (argc - 1)], "count"))());
    ((void (*)(int))dlsym(plugins[1 + i % (argc - 1)], "add"))(1);
  }
}
#endif
