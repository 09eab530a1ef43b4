/* Two ranks. On each, the main thread only posts, a second only completes, and two more exchange at the same time. */
#include "world.h"
#include <pthread.h>
#include <semaphore.h>

enum { MESSAGES = 40 };
static MPI_Request requests[MESSAGES][2];
static int boxes[MESSAGES][4];
static sem_t posted;

static void *complete(void *unused) {
  for (int n = 0; n < MESSAGES; n++) {
    sem_wait(&posted);
    MPI_Waitall(2, requests[n], MPI_STATUSES_IGNORE);
  }
  return NULL;
}

static void *exchange(void *tag) {
  int box = 0, other = 1 - rank;
  for (int n = 0; n < MESSAGES; n++)
    MPI_Sendrecv_replace(&box, 1, MPI_INT, other, (long)tag, other, (long)tag, WORLD, MPI_STATUS_IGNORE);
  return NULL;
}

int main(void) {
  static int out[3];
  pthread_t threads[3];
  int provided;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
  CHECK(provided == MPI_THREAD_MULTIPLE);
  find_place();
  sem_init(&posted, 0, 0);
  pthread_create(&threads[0], NULL, complete, NULL);
  pthread_create(&threads[1], NULL, exchange, (void *)1);
  pthread_create(&threads[2], NULL, exchange, (void *)2);
  for (int n = 0; n < MESSAGES; n++) {
    MPI_Irecv(boxes[n], 4, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &requests[n][0]);
    MPI_Isend(out, 3, MPI_INT, 1 - rank, 0, WORLD, &requests[n][1]);
    sem_post(&posted);
  }
  for (int n = 0; n < 3; n++) pthread_join(threads[n], NULL);
  MPI_Finalize();
}
