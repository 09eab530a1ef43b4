/* Makes a thread wait for a lock, by what glibc writes into the lock rather than by luck with timing. */
#include <pthread.h>

/* The caller holds the lock. Starts a thread that wants it, and returns once that has left its mark in the lock. */
static inline pthread_t start_waiter(void *(*waiter)(void *), void *lock) {
  /* Mutexes, read-write locks and spin locks all keep their state in their first word. */
  int before = __atomic_load_n((int *)lock, __ATOMIC_SEQ_CST);
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, waiter, lock));
  while (__atomic_load_n((int *)lock, __ATOMIC_SEQ_CST) == before) usleep(100);
  return thread;
}
