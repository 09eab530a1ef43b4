/* Known amounts of work. Times are the thread's own CPU time, so a busy machine does not change them.
 * Include it after check.h. */
#include <pthread.h>
#include <sys/mman.h>
#include <time.h>

static inline long microseconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

#define CPU_US() microseconds(CLOCK_THREAD_CPUTIME_ID)
#define WALL_US() microseconds(CLOCK_MONOTONIC)

/* How long this thread has waited for a core, by the scheduler's own count. */
static inline long queued_us(void) {
  long ns = 0;
  FILE *file = fopen("/proc/thread-self/schedstat", "r");
  CHECK(file && fscanf(file, "%*d %ld", &ns) == 1 && !fclose(file));
  return ns / 1000;
}

/* Repeats the statement that follows. */
#define FOR_CPU_MS(ms) for (long end = CPU_US() + 1000L * (ms); CPU_US() < end;)

/* A macro, so that its samples fall on the caller's line. Reading the clock is a system call, and so is done rarely. */
#define BURN_MS(ms) FOR_CPU_MS(ms) for (volatile int turn = 0; turn < 200000; turn++)

/* A traced call that never waits. Two of them in a function make a region that the function names. */
#define MARK()                             \
  do {                                     \
    pthread_barrier_t alone;               \
    pthread_barrier_init(&alone, NULL, 1); \
    pthread_barrier_wait(&alone);          \
  } while (0)

/* Exactly so many faults, in little memory. */
static inline void touch_pages(int count) {
  enum { PAGES = 250 };
  size_t page = getpagesize();
  char *memory = (char *)mmap(NULL, PAGES * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  madvise(memory, PAGES * page, MADV_NOHUGEPAGE);
  for (int touched = 0; touched < count; touched++) {
    if (touched % PAGES == 0) madvise(memory, PAGES * page, MADV_DONTNEED);
    memory[touched % PAGES * page] = 1;
  }
  munmap(memory, PAGES * page);
}

/* A thread is watched from a few milliseconds after its start, or later on a busy machine. */
static inline void wait_to_be_watched(void) { usleep(200000); }

static inline pthread_t start_thread(void *(*function)(void *), void *argument) {
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, function, argument));
  return thread;
}

static inline void *do_nothing(void *unused) { return NULL; }

/* Without MPI, recording begins with the first thread. */
static inline void start_recording(void) {
  pthread_join(start_thread(do_nothing, NULL), NULL);
  wait_to_be_watched();
}
