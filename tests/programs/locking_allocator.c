/* A malloc that takes a pthread lock, and ends the process if it is entered again from under that lock. */
#include "check.h"
#include <pthread.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), __libc_free(void *);

static pthread_mutex_t heap = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static __thread __attribute__((tls_model("initial-exec"))) int inside;

static void enter(void) {
  if (inside++) write(2, "the allocator was re-entered\n", 29), _exit(70);
  CHECK(!pthread_mutex_lock(&heap));
  /* Gives the other threads time to queue up. */
  sched_yield();
}

static void *leave(void *result) {
  pthread_mutex_unlock(&heap);
  inside--;
  return result;
}

void *malloc(size_t size) { return enter(), leave(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return enter(), leave(__libc_calloc(count, size)); }
void *realloc(void *block, size_t size) { return enter(), leave(__libc_realloc(block, size)); }
void free(void *block) { enter(), __libc_free(block), leave(NULL); }
