/* Prints the return code of every awkward use of a lock. */
#include "check.h"
#include "contend.h"

#define SHOW(call) SAY("line %03d: %s gives %d", __LINE__, #call, call)

static const struct timespec PAST = {1, 0}, MALFORMED = {1, -1};
static const clockid_t UNFIT_CLOCK = CLOCK_PROCESS_CPUTIME_ID;

static pthread_mutex_t *make(int type, int robustness, int protocol) {
  pthread_mutex_t *mutex = malloc(sizeof *mutex);
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_settype(&attributes, type);
  pthread_mutexattr_setrobust(&attributes, robustness);
  pthread_mutexattr_setprotocol(&attributes, protocol);
  CHECK(!pthread_mutex_init(mutex, &attributes));
  return mutex;
}

static void on_another_thread(void *(*function)(void *), void *lock) {
  pthread_t thread;
  pthread_create(&thread, NULL, function, lock);
  pthread_join(thread, NULL);
}

static void *meddle(void *mutex) {
  SHOW(pthread_mutex_trylock(mutex));
  SHOW(pthread_mutex_timedlock(mutex, &PAST));
  SHOW(pthread_mutex_timedlock(mutex, &MALFORMED));
  SHOW(pthread_mutex_clocklock(mutex, CLOCK_MONOTONIC, &PAST));
  SHOW(pthread_mutex_unlock(mutex));
  return NULL;
}

static void owned(int type) {
  pthread_mutex_t *mutex = make(type, PTHREAD_MUTEX_STALLED, PTHREAD_PRIO_NONE);
  SHOW(pthread_mutex_lock(mutex));
  SHOW(pthread_mutex_lock(mutex));
  SHOW(pthread_mutex_timedlock(mutex, &PAST));
  on_another_thread(meddle, mutex);
  for (int n = 0; n < 4; n++) SHOW(pthread_mutex_unlock(mutex));
  SHOW(pthread_mutex_destroy(mutex));
  SHOW(pthread_mutex_lock(mutex));
}

static void *die_holding(void *mutex) {
  SHOW(pthread_mutex_lock(mutex));
  return NULL;
}

static void *inherit(void *mutex) {
  SHOW(pthread_mutex_lock(mutex));
  SHOW(pthread_mutex_consistent(mutex));
  SHOW(pthread_mutex_unlock(mutex));
  return NULL;
}

static pthread_t heir;

static void *die_while_wanted(void *mutex) {
  pthread_mutex_lock(mutex);
  heir = start_waiter(inherit, mutex);
  return NULL;
}

static void robust(int protocol) {
  pthread_mutex_t *mutex = make(PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_ROBUST, protocol);
  on_another_thread(die_holding, mutex);
  inherit(mutex);
  on_another_thread(die_while_wanted, mutex);
  pthread_join(heir, NULL);

  /* Released without repair, it refuses everyone for good. A trylock on it would leave it locked. */
  on_another_thread(die_holding, mutex);
  SHOW(pthread_mutex_timedlock(mutex, &PAST));
  SHOW(pthread_mutex_unlock(mutex));
  SHOW(pthread_mutex_lock(mutex));
  SHOW(pthread_mutex_timedlock(mutex, &PAST));
  SHOW(pthread_mutex_timedlock(mutex, &PAST));
}

/* Some of these fail although the lock is free, so a trylock in their place would succeed. */
static void bad_deadlines(void) {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
  SHOW(pthread_mutex_clocklock(&mutex, UNFIT_CLOCK, &PAST));
  SHOW(pthread_mutex_timedlock(&mutex, &MALFORMED));
  SHOW(pthread_rwlock_timedrdlock(&rwlock, &MALFORMED));
  SHOW(pthread_rwlock_timedwrlock(&rwlock, &MALFORMED));
  SHOW(pthread_rwlock_clockrdlock(&rwlock, UNFIT_CLOCK, &PAST));
  SHOW(pthread_rwlock_clockwrlock(&rwlock, UNFIT_CLOCK, &PAST));
}

static void *meddle_with_rwlock(void *rwlock) {
  SHOW(pthread_rwlock_timedrdlock(rwlock, &PAST));
  SHOW(pthread_rwlock_clockwrlock(rwlock, CLOCK_MONOTONIC, &PAST));
  return NULL;
}

static void written(void) {
  pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
  SHOW(pthread_rwlock_wrlock(&rwlock));
  SHOW(pthread_rwlock_wrlock(&rwlock));
  SHOW(pthread_rwlock_rdlock(&rwlock));
  on_another_thread(meddle_with_rwlock, &rwlock);
  SHOW(pthread_rwlock_unlock(&rwlock));
}

static void *nothing(void *unused) { return NULL; }

int main(void) {
  /* Starts the recording. */
  on_another_thread(nothing, NULL);
  owned(PTHREAD_MUTEX_RECURSIVE);
  owned(PTHREAD_MUTEX_ERRORCHECK);
  robust(PTHREAD_PRIO_NONE);
  robust(PTHREAD_PRIO_INHERIT);
  bad_deadlines();
  written();
}
