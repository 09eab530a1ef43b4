/* After argv[1] messages each rank has a thread in sem_wait, and is killed by a timer while it waits for a receive. */
#include "check.h"
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

static void *wait_for_ever(void *unused) {
  sem_t never;
  sem_init(&never, 0, 0);
  for (;;) sem_wait(&never);
}

int main(int argc, char **argv) {
  int rank, sent = 0, received;
  pthread_t thread;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &received);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  CHECK(pthread_create(&thread, NULL, wait_for_ever, NULL) == 0);
  for (int i = 0; i < atoi(argv[1]); i++)
    MPI_Sendrecv(&sent, 1, MPI_INT, !rank, 0, &received, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  ualarm(600000, 0);
  MPI_Recv(&received, 1, MPI_INT, !rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
