/* A plug-in with thread-local storage. Built with and without SECOND, it has the same code at the same offsets. */
#include <semaphore.h>

static __thread sem_t ready;

#ifndef SECOND
void first(void) { sem_init(&ready, 0, 1), sem_wait(&ready); }
#else
void second(void) { sem_init(&ready, 0, 1), sem_wait(&ready); }
#endif
