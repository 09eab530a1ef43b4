/* Eight threads each make as many calls as the second argument says: one from each of four places, and the rest in an
 * order that the test works out too. Meanwhile the main thread may fork and exec. */
#include "check.h"
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static long calls;
static char **arguments;

#define PLACE(name) \
  static __attribute__((noipa)) void name(sem_t *semaphore) { CHECK(!sem_wait(semaphore)); }
PLACE(a) PLACE(b) PLACE(c) PLACE(d)

static void *pour(void *unused) {
  void (*places[])(sem_t *) = {a, b, c, d};
  sem_t semaphore;
  sem_init(&semaphore, 0, 1 << 30);
  uint64_t state = gettid();
  for (long call = 0; call < calls; call++) {
    state = state * 6364136223846793005 + 1442695040888963407;
    places[call < 4 ? call : state >> 62](&semaphore);
  }
  return unused;
}

static void pour_while(void (*meanwhile)(void)) {
  pthread_t threads[8];
  for (int at = 0; at < LENGTH(threads); at++) CHECK(!pthread_create(&threads[at], NULL, pour, NULL));
  if (meanwhile) meanwhile();
  for (int at = 0; at < LENGTH(threads); at++) CHECK(!pthread_join(threads[at], NULL));
}

static void alone(void) { pour_while(NULL); }

static void become_another(void) {
  execl(arguments[0], arguments[0], "alone", arguments[2], NULL);
  CHECK(0);
}

static void await(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void start_children(void) {
  pid_t forked = fork();
  if (!forked) alone(), exit(0);
  pid_t replaced = fork();
  if (!replaced) become_another();
  /* No fork handler runs in this one, so it is not traced. */
  pid_t raw = syscall(SYS_fork);
  if (!raw) pour(NULL), syscall(SYS_exit_group, 0);
  await(forked), await(replaced), await(raw);
}

/* Four processes pour: this one before and after its exec, and two children. */
static void through_fork_and_exec(void) {
  pour_while(start_children);
  become_another();
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  calls = atol(argv[2]), arguments = argv;
  SCENARIO(alone);
  SCENARIO(through_fork_and_exec);
}
