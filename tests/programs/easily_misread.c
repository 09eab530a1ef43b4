/* Runs whose time is easily put down to the wrong thing. The argument names one. */
#include "check.h"
#include "work.h"
#include <sys/wait.h>

#define FRAME __attribute__((noipa))

FRAME void nap(void) { usleep(400000); }
FRAME void early(void) { nap(); }
FRAME void late(void) { nap(); }

static void *live_briefly(void *unused) {
  BURN_MS(8);
  return NULL;
}

int main(int argc, char **argv) {
  if (!strcmp(argv[1], "two_callers")) {
    early();
    late();
  } else if (!strcmp(argv[1], "short_threads")) {
    for (int i = 0; i < 60; i++) pthread_join(start_thread(live_briefly, NULL), NULL);
  } else if (fork() == 0) {
    BURN_MS(400);
    _exit(0);
  } else {
    wait(NULL);
  }
  return 0;
}
