/* Runs whose time is easily put down to the wrong thing. The argument names one. */
#include "check.h"
#include "work.h"
#include <dirent.h>
#include <sys/random.h>
#include <sys/wait.h>

#define FRAME __attribute__((noipa))

FRAME void nap(void) { usleep(400000); }
FRAME void early(void) { nap(); }
FRAME void late(void) { nap(); }

static void *live_briefly(void *naps) {
  BURN_MS(8);
  if (naps) usleep(500);
  return NULL;
}

static void *live_in_the_kernel(void *unused) {
  static char bytes[1 << 16];
  FOR_CPU_MS(2) CHECK(getrandom(bytes, sizeof bytes, 0) > 0);
  return NULL;
}

static void *work_briefly(void *unused) {
  BURN_MS(2);
  return NULL;
}

static void use_one_core(void) {
  cpu_set_t core = {0};
  CPU_SET(sched_getcpu(), &core);
  DIR *tasks = opendir("/proc/self/task");
  for (struct dirent *task; (task = readdir(tasks));) sched_setaffinity(atoi(task->d_name), sizeof core, &core);
  closedir(tasks);
}

/* Puts all threads of the process on one core, with a child that spins there until the process ends. */
static void share_a_core(void) {
  use_one_core();
  pid_t parent = getpid();
  if (fork() != 0) return;
  while (getppid() == parent) BURN_MS(1);
  _exit(0);
}

int main(int argc, char **argv) {
  if (!strcmp(argv[1], "two_callers")) {
    early();
    late();
  } else if (!strncmp(argv[1], "short_threads", strlen("short_threads"))) {
    if (strstr(argv[1], "shared")) share_a_core();
    char *naps = strstr(argv[1], "nap");
    for (int i = 0; i < 60; i++) pthread_join(start_thread(live_briefly, i % 20 == 10 ? naps : NULL), NULL);
  } else if (!strcmp(argv[1], "kernel_threads")) {
    for (int i = 0; i < 200; i++) pthread_join(start_thread(live_in_the_kernel, NULL), NULL);
  } else if (!strcmp(argv[1], "batches_on_one_core")) {
    use_one_core();
    for (int batch = 0; batch < 50; batch++) {
      pthread_t threads[4];
      for (int i = 0; i < 4; i++) threads[i] = start_thread(work_briefly, NULL);
      for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    }
  } else if (fork() == 0) {
    BURN_MS(400);
    _exit(0);
  } else {
    wait(NULL);
  }
  return 0;
}
