/* Two threads pass a turn back and forth 90,000 times. Their work is in early(), middle() and late(), one after another. */
#include "check.h"
#include <pthread.h>
#include <semaphore.h>

enum { TURNS_IN_A_PHASE = 15000 };

static sem_t turns[2];

/* It takes about twice as long as a hand-over between two cores of a slow virtual machine. */
static inline __attribute__((always_inline)) void spin(void) {
  unsigned long value = 1;
  for (int i = 0; i < 40000; i++) {
    value = value * value + 3;
    __asm__ volatile("" : "+r"(value));
  }
}

__attribute__((noipa)) void early(void) { spin(); }
__attribute__((noipa)) void middle(void) { spin(); }
__attribute__((noipa)) void late(void) { spin(); }

static void *take_turns(void *second) {
  void (*phases[])(void) = {early, middle, late};
  for (int turn = 0; turn < LENGTH(phases) * TURNS_IN_A_PHASE; turn++) {
    sem_wait(&turns[second != NULL]);
    phases[turn / TURNS_IN_A_PHASE]();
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
