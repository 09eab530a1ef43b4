// Threads end by unwinding, inside each hooked wait. Every one must run its destructor and its clean-up handler.
#include "check.h"
#include <atomic>
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/syscall.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static sem_t never;
static const timespec DISTANT = {1L << 40, 0};
static pthread_t sleeper;
static std::atomic<int> victim_id, destructors, handlers;
static bool cancel_first;

struct Guard {
  ~Guard() { destructors++; }
};

static void release(void *) {
  CHECK(!pthread_mutex_unlock(&mutex));
  handlers++;
}

static void *sleep_for_ever(void *) {
  for (;;) pause();
}

// glibc declares that `syscall` throws nothing, and C++ would then end the program.
static long (*volatile system_call)(long, ...) = syscall;

static void wait_at_futex() {
  int word = 0;
  pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr);
  system_call(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, nullptr);
}

static void (*const endings[])() = {
    [] { pthread_cond_wait(&condition, &mutex); },
    [] { pthread_cond_timedwait(&condition, &mutex, &DISTANT); },
    [] { pthread_cond_clockwait(&condition, &mutex, CLOCK_MONOTONIC, &DISTANT); },
    [] { sem_wait(&never); },
    [] { sem_timedwait(&never, &DISTANT); },
    [] { sem_clockwait(&never, CLOCK_MONOTONIC, &DISTANT); },
    [] { pthread_join(sleeper, nullptr); },
    [] { pthread_timedjoin_np(sleeper, nullptr, &DISTANT); },
    [] { pthread_clockjoin_np(sleeper, nullptr, CLOCK_MONOTONIC, &DISTANT); },
    wait_at_futex,
    [] { pthread_exit(PTHREAD_CANCELED); },
};

static void *victim(void *ending) {
  Guard guard;
  if (cancel_first) pthread_cancel(pthread_self());
  // Neither of these is a cancellation point, so a pending request must get past them.
  pthread_barrier_t alone;
  pthread_barrier_init(&alone, nullptr, 1);
  pthread_barrier_wait(&alone);
  pthread_mutex_lock(&mutex);
  pthread_cleanup_push(release, nullptr);
  victim_id = gettid();
  endings[(long)ending]();
  pthread_cleanup_pop(0);
  return nullptr;
}

static bool awake(int thread) {
  char path[64], state = 0;
  snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
  if (FILE *file = fopen(path, "r")) {
    if (fscanf(file, "%*d %*s %c", &state) != 1) state = 0;
    fclose(file);
  }
  return state == 'R';
}

int main(int, char **argv) {
  cancel_first = !strcmp(argv[1], "pending");
  sem_init(&never, 0, 0);
  pthread_create(&sleeper, nullptr, sleep_for_ever, nullptr);
  for (long ending = 0; ending < LENGTH(endings); ending++) {
    pthread_t thread;
    void *result;
    victim_id = 0;
    pthread_create(&thread, nullptr, victim, (void *)ending);
    if (!cancel_first) {
      while (!victim_id || awake(victim_id)) usleep(200);
      pthread_cancel(thread);
    }
    pthread_join(thread, &result);
    CHECK(result == PTHREAD_CANCELED);
  }
  pthread_cancel(sleeper);
  pthread_join(sleeper, nullptr);
  SAY("%d destructors, %d handlers", destructors.load(), handlers.load());
}
