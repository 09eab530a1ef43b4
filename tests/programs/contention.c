/* Each kind of lock is waited for a known number of times, behind known holders. */
#include "check.h"
#include "contend.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_spinlock_t spin;

static void *want_mutex(void *lock) {
  pthread_mutex_lock(lock); /* waits for the mutex */
  pthread_mutex_unlock(lock);
  return NULL;
}

static void *want_to_read(void *lock) {
  pthread_rwlock_rdlock(lock); /* waits to read */
  pthread_rwlock_unlock(lock);
  return NULL;
}

static void *want_to_write(void *lock) {
  pthread_rwlock_wrlock(lock); /* waits to write */
  pthread_rwlock_unlock(lock);
  return NULL;
}

static void *want_spin(void *lock) {
  pthread_spin_lock(lock); /* spins */
  pthread_spin_unlock(lock);
  return NULL;
}

static void hold_often(void) {
  pthread_mutex_lock(&mutex);
  pthread_t waiter = start_waiter(want_mutex, &mutex);
  pthread_mutex_unlock(&mutex); /* held often */
  pthread_join(waiter, NULL);
}

static void hold_once(void) {
  pthread_mutex_lock(&mutex);
  pthread_t waiter = start_waiter(want_mutex, &mutex);
  pthread_mutex_unlock(&mutex); /* held once */
  pthread_join(waiter, NULL);
}

static void hold_the_others(void) {
  pthread_rwlock_wrlock(&rwlock);
  pthread_t waiter = start_waiter(want_to_read, &rwlock);
  pthread_rwlock_unlock(&rwlock); /* written */
  pthread_join(waiter, NULL);

  pthread_rwlock_rdlock(&rwlock);
  waiter = start_waiter(want_to_write, &rwlock);
  pthread_rwlock_unlock(&rwlock); /* read */
  pthread_join(waiter, NULL);

  pthread_spin_lock(&spin);
  waiter = start_waiter(want_spin, (void *)&spin);
  pthread_spin_unlock(&spin); /* spun */
  pthread_join(waiter, NULL);
}

int main(int argc, char **argv) {
  pthread_spin_init(&spin, PTHREAD_PROCESS_PRIVATE);
  for (int n = 0; n < 3; n++) hold_often();
  hold_once();
  hold_the_others();
  for (int n = atoi(argv[1]); n > 0; n--) want_mutex(&mutex);
}
