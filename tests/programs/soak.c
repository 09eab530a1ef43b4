/* Makes calls until it is killed, and counts those that have returned in a file that outlives it.
 * Arguments: the rank that dies, after how many microseconds, and 1 if they count from before MPI_Init. */
#include "world.h"
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

static struct tally {
  char name[24];
  volatile long count;
} *tallies;

/* Each function is called in one place, by one thread. */
#define COUNTED(function, ...) \
  do { \
    enum { PLACE = __COUNTER__ }; \
    if (!tallies[PLACE].count) strcpy(tallies[PLACE].name, #function); \
    function(__VA_ARGS__); \
    tallies[PLACE].count++; \
  } while (0)

static void kill_after(long us) {
  timer_t timer;
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
  struct itimerspec when = {.it_value = {us / 1000000, us % 1000000 * 1000}};
  CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer) && !timer_settime(timer, 0, &when, NULL));
}

static void *short_life(void *semaphore) {
  COUNTED(sem_wait, semaphore);
  return NULL;
}

static void *make_threads(void *unused) {
  sem_t semaphore;
  sem_init(&semaphore, 0, 1 << 30);
  for (pthread_t thread;; usleep(300)) {
    COUNTED(pthread_create, &thread, NULL, short_life, &semaphore);
    COUNTED(pthread_join, thread, NULL);
  }
  return unused;
}

int main(int argc, char **argv) {
  CHECK(argc == 4);
  char name[32];
  sprintf(name, "counts.%d", getpid());
  int file = open(name, O_RDWR | O_CREAT, 0600), is_early = atoi(argv[3]), provided, flag;
  CHECK(file >= 0 && !ftruncate(file, 4096));
  tallies = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (is_early) kill_after(atol(argv[2]));
  COUNTED(MPI_Init_thread, NULL, NULL, MPI_THREAD_FUNNELED, &provided);
  find_place();
  if (!is_early && rank == atoi(argv[1])) kill_after(atol(argv[2]));
  pthread_t helper;
  CHECK(!pthread_create(&helper, NULL, make_threads, NULL));
  for (long step = 0, in, sum;; step++) {
    MPI_Request requests[2];
    MPI_Comm copy;
    /* Most messages go to the rank itself, so that rings fill quickly however the ranks are scheduled. */
    int peer = step % 512 == 511 ? size - 1 - rank : rank;
    COUNTED(MPI_Irecv, &in, 1, MPI_LONG, MPI_ANY_SOURCE, step % 1000, WORLD, &requests[0]);
    for (int poll = 0; poll < step % 3; poll++) COUNTED(MPI_Iprobe, MPI_ANY_SOURCE, 1000, WORLD, &flag, MPI_STATUS_IGNORE);
    COUNTED(MPI_Isend, &step, 1, MPI_LONG, peer, step % 1000, WORLD, &requests[1]);
    COUNTED(MPI_Waitall, 2, requests, MPI_STATUSES_IGNORE);
    if (peer == rank) continue;
    COUNTED(MPI_Comm_dup, WORLD, &copy);
    COUNTED(MPI_Allreduce, &step, &sum, 1, MPI_LONG, MPI_SUM, copy);
    COUNTED(MPI_Comm_free, &copy);
  }
}
