/* Two OpenMP threads, of which one works while the other waits for it in the runtime. */
#include "check.h"
#include "work.h"
#include <omp.h>

int main(void) {
#pragma omp parallel num_threads(2)
  if (omp_get_thread_num() == 0) BURN_MS(600);
}
