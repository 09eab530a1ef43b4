/* Parallel regions that the compiler starts by a jump, since nothing follows them, or whose code ends in one. */
#include <omp.h>
#include <string.h>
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

static void ends_in_a_barrier(void) {
#pragma omp parallel num_threads(2) /* ends in a barrier */
  {
    usleep(400);
#pragma omp barrier
  }
}

static char pages[2][64 << 20];
static volatile size_t length = sizeof pages[0];

/* The region's code ends in a jump to the C library. */
static void ends_in_memset(void) {
#pragma omp parallel num_threads(2)
  memset(pages[omp_get_thread_num()], 1, length);
}

int main(int argc, char **argv) {
  if (argc > 1) {
    void (*volatile function)(void) = strcmp(argv[1], "memset") ? ends_in_a_barrier : ends_in_memset;
    for (volatile int step = 0; step < 100; step++) function();
    return pages[1][argc] > 1;
  }
  void (*volatile functions[])(void) = {first, second, nested};
  for (volatile int step = 0; step < 12; step++) functions[(step >= 3) + (step >= 7)]();
}
