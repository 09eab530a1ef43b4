/* Runs whose time is easily put down to the wrong thing. The argument names one. */
#include "check.h"
#include "work.h"
#include <dirent.h>
#include <semaphore.h>
#include <sys/random.h>
#include <sys/wait.h>

#define FRAME __attribute__((noipa))

FRAME void nap(void) { usleep(400000); }
FRAME void early(void) { nap(); }
FRAME void late(void) { nap(); }

#define SPIN_UNTIL(us) while (CPU_US() < (us)) for (volatile int turn = 0; turn < 10000; turn++)
FRAME void first_half(long end_us) { SPIN_UNTIL(end_us); }
FRAME void second_half(long end_us) { SPIN_UNTIL(end_us); }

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

static void work_in_batches(int batches, int size) {
  pthread_t threads[size];
  for (int batch = 0; batch < batches; batch++) {
    for (int i = 0; i < size; i++) threads[i] = start_thread(work_briefly, NULL);
    for (int i = 0; i < size; i++) pthread_join(threads[i], NULL);
  }
}

static sem_t turns[2];
static int pipes[2][2], has_pipes;

FRAME void await_turn(int own) { CHECK(has_pipes ? read(pipes[own][0], &(char){0}, 1) == 1 : !sem_wait(&turns[own])); }
static void give_turn(int to) { CHECK(has_pipes ? write(pipes[to][1], "", 1) == 1 : !sem_post(&turns[to])); }

/* One of the two threads is always at work, or is being woken. The first works eight times as long. With pipes, the
 * turns are long enough that its work outweighs the kernel's on a fast processor too. */
static void *take_brief_turns(void *second) {
  int length = has_pipes ? 3 : 1;
  for (int turn = 0; turn < 25000 / length; turn++) {
    await_turn(second != NULL);
    for (volatile int step = 0; step < length * (second ? 4000 : 32000); step++) {}
    give_turn(second == NULL);
  }
  return NULL;
}

/* Puts all threads of the process on so many of its cores. */
static void use_cores(int count) {
  cpu_set_t allowed, cores = {0};
  sched_getaffinity(0, sizeof allowed, &allowed);
  CPU_SET(sched_getcpu(), &cores);
  for (int core = 0; core < CPU_SETSIZE && CPU_COUNT(&cores) < count; core++)
    if (CPU_ISSET(core, &allowed)) CPU_SET(core, &cores);
  DIR *tasks = opendir("/proc/self/task");
  for (struct dirent *task; (task = readdir(tasks));) sched_setaffinity(atoi(task->d_name), sizeof cores, &cores);
  closedir(tasks);
}

/* As use_cores, with a child for each core that spins until the process ends. */
static void share_cores(int count) {
  use_cores(count);
  pid_t parent = getpid();
  for (int child = 0; child < count; child++) {
    if (fork() != 0) continue;
    while (getppid() == parent) BURN_MS(1);
    _exit(0);
  }
}

int main(int argc, char **argv) {
  if (!strcmp(argv[1], "two_callers")) {
    early();
    late();
  } else if (!strcmp(argv[1], "steady_work")) {
    start_recording();
    BURN_MS(1500);
  } else if (!strcmp(argv[1], "paced")) {
    start_recording();
    long start = CPU_US();
    for (int step = 0; step < 200; step++) {
      first_half(start + 5000 * step + 2500);
      second_half(start + 5000 * step + 5000);
    }
  } else if (!strncmp(argv[1], "short_threads", strlen("short_threads"))) {
    if (strstr(argv[1], "shared")) share_cores(1);
    char *naps = strstr(argv[1], "nap");
    for (int i = 0; i < 60; i++) pthread_join(start_thread(live_briefly, i % 20 == 10 ? naps : NULL), NULL);
  } else if (!strcmp(argv[1], "setup_and_batches")) {
    start_recording();
    BURN_MS(200);
    work_in_batches(150, 1);
  } else if (!strcmp(argv[1], "kernel_threads")) {
    for (int i = 0; i < 200; i++) pthread_join(start_thread(live_in_the_kernel, NULL), NULL);
  } else if (!strcmp(argv[1], "batches_on_one_core")) {
    use_cores(1);
    work_in_batches(50, 4);
  } else if (!strcmp(argv[1], "pairs_on_busy_cores")) {
    share_cores(2);
    work_in_batches(150, 2);
  } else if (!strncmp(argv[1], "brief_turns", strlen("brief_turns"))) {
    has_pipes = strstr(argv[1], "pipes") != NULL;
    for (int own = 0; own < 2; own++) CHECK(!pipe(pipes[own]) && !sem_init(&turns[own], 0, 0));
    pthread_t other = start_thread(take_brief_turns, &other);
    give_turn(0);
    take_brief_turns(NULL);
    pthread_join(other, NULL);
  } else if (fork() == 0) {
    BURN_MS(400);
    _exit(0);
  } else {
    wait(NULL);
  }
  return 0;
}
