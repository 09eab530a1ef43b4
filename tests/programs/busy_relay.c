/* Two threads pass a turn back and forth 50,000 times. A third of their work is in light(), and the rest in heavy(). */
#include "check.h"
#include <pthread.h>
#include <semaphore.h>

static sem_t turns[2];

static inline __attribute__((always_inline)) void spin(int steps) {
  unsigned long value = 1;
  for (int i = 0; i < steps; i++) {
    value = value * value + 3;
    __asm__ volatile("" : "+r"(value));
  }
}

__attribute__((noipa)) void light(void) { spin(4000); }
__attribute__((noipa)) void heavy(void) { spin(8000); }

static void *take_turns(void *second) {
  for (int i = 0; i < 25000; i++) {
    sem_wait(&turns[second != NULL]);
    light();
    heavy();
    sem_post(&turns[second == NULL]);
  }
  return NULL;
}

int main(void) {
  pthread_t other;
  CHECK(sem_init(&turns[0], 0, 1) == 0 && sem_init(&turns[1], 0, 0) == 0);
  CHECK(pthread_create(&other, NULL, take_turns, &other) == 0);
  take_turns(NULL);
  return pthread_join(other, NULL);
}
