/* Parallel regions that the compiler starts by a jump, since nothing follows them. */
#include <omp.h>
#include <unistd.h>

static void first(void) {
#pragma omp parallel num_threads(2)
  usleep(100);
}

static void second(void) {
#pragma omp parallel num_threads(2)
  usleep(200);
}

static void nested(void) {
#pragma omp parallel num_threads(1)
#pragma omp parallel num_threads(2)
  usleep(300);
}

int main(void) {
  void (*volatile functions[])(void) = {first, second, nested};
  for (volatile int step = 0; step < 12; step++) functions[(step >= 3) + (step >= 7)]();
}
