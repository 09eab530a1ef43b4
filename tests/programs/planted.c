/* Two threads with known amounts of work, sleep and waiting for a lock, each under a caller of its own. It is also built
 * as C++. It prints "THREAD WHAT SECONDS" for each amount, by its own clocks. */
#include "check.h"
#include "work.h"
#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define FRAME __attribute__((noipa))
/* Keeps the call before it from becoming a jump. */
#define STAY() __asm__ volatile("")

enum { ROUNDS = 20 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t held;

FRAME void burn(int ms) { BURN_MS(ms); }
FRAME void heavy(void) { burn(30); STAY(); }
FRAME void light(void) { burn(10); STAY(); }
FRAME void nap(void) { usleep(20000); STAY(); }
FRAME void contend(void) { pthread_mutex_lock(&lock); STAY(); }

FRAME void on_futex(void) {
  int word = 0;
  struct timespec limit = {0, 300000000};
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &limit, NULL, 0);
  STAY();
}

/* Its frame is larger than a sample's copy of the stack. */
FRAME void roomy(void) {
  volatile char room[100000];
  room[0] = 0;
  burn(300);
  room[1] = room[0];
}

static long timed(void (*function)(void), clockid_t clock) {
  long start = microseconds(clock);
  function();
  return microseconds(clock) - start;
}

static void say(const char *thread, const char *what, long us) { printf("%s %s %.6f\n", thread, what, us / 1e6); }

static void *helper(void *unused) {
  long start = WALL_US();
  prctl(PR_SET_NAME, "helper");
  pthread_barrier_wait(&held);
  say("helper", "contend", timed(contend, CLOCK_MONOTONIC));
  say("helper", "on_futex", timed(on_futex, CLOCK_MONOTONIC));
  say("helper", "roomy", timed(roomy, CLOCK_THREAD_CPUTIME_ID));
  say("helper", "life", WALL_US() - start);
  return NULL;
}

int main(void) {
  long start = WALL_US(), times[3] = {0, 0, 0};
  for (int round = 0; round < ROUNDS; round++) {
    /* The first half comes before the program has a second thread. */
    if (round == ROUNDS / 2) {
      pthread_barrier_init(&held, NULL, 2);
      pthread_mutex_lock(&lock);
      pthread_t other = start_thread(helper, NULL);
      pthread_barrier_wait(&held);
      burn(200);
      pthread_mutex_unlock(&lock);
      pthread_join(other, NULL);
    }
    times[0] += timed(heavy, CLOCK_THREAD_CPUTIME_ID);
    times[1] += timed(light, CLOCK_THREAD_CPUTIME_ID);
    times[2] += timed(nap, CLOCK_MONOTONIC);
  }
  say("main", "heavy", times[0]);
  say("main", "light", times[1]);
  say("main", "nap", times[2]);
  say("main", "life", WALL_US() - start);
  return 0;
}
