/* Rank 0 has the most work. Each rank has an idle worker thread, which it joins after MPI_Finalize, as OpenBLAS does. */
#include "world.h"
#include "work.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;
static int quit;

static void *idle_worker(void *unused) {
  pthread_mutex_lock(&lock);
  while (!quit) pthread_cond_wait(&wake, &lock);
  pthread_mutex_unlock(&lock);
  usleep(10000); /* So it ends inside the join. */
  return unused;
}

int main(void) {
  pthread_t worker = start_thread(idle_worker, NULL);
  int level;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
  find_place();
  for (int step = 0; step < 5; step++) {
    BURN_MS(rank ? 10 : 100);
    MPI_Barrier(WORLD);
  }
  MPI_Finalize();
  pthread_mutex_lock(&lock);
  quit = 1;
  pthread_cond_signal(&wake);
  pthread_mutex_unlock(&lock);
  pthread_join(worker, NULL);
}
