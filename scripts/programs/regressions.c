/* A stencil code in outline, with a thread that keeps a log. Each macro after STEPS builds in one regression. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

#ifndef STEPS
#define STEPS 25
#endif
#ifndef EXTRA_COLLECTIVE
#define EXTRA_COLLECTIVE 0
#endif
#ifndef HALO
#define HALO 256
#endif
#ifndef SHARED_LOCK
#define SHARED_LOCK 0
#endif
/* The sweeps that a step takes on the last rank, and on the others. */
#ifndef SWEEPS
#define SWEEPS 500
#endif
#ifndef LAST_SWEEPS
#define LAST_SWEEPS SWEEPS
#endif
/* The sweeps that only `diffuse` adds. */
#ifndef MORE_DIFFUSION
#define MORE_DIFFUSION 0
#endif
/* Whether a rank sleeps for as long as it has computed, as if it waited for a disk. */
#ifndef SLEEPS
#define SLEEPS 0
#endif

enum { CELLS = 4096 };

static double grid[CELLS], halo[HALO];
static pthread_mutex_t grid_lock = PTHREAD_MUTEX_INITIALIZER, log_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t logged = PTHREAD_COND_INITIALIZER;
static int steps_begun;

static long cpu_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void read_grid(void) {
  pthread_mutex_lock(&grid_lock);
  pthread_mutex_unlock(&grid_lock);
}

static void *keep_log(void *unused) {
  for (int seen = 0; seen < STEPS;) {
    pthread_mutex_lock(&log_lock);
    while (seen == steps_begun) pthread_cond_wait(&logged, &log_lock);
    seen = steps_begun;
    pthread_mutex_unlock(&log_lock);
    if (SHARED_LOCK) read_grid();
  }
  return unused;
}

static void log_step(void) {
  pthread_mutex_lock(&log_lock);
  steps_begun++;
  pthread_mutex_unlock(&log_lock);
  pthread_cond_signal(&logged);
}

/* A fixed amount of work, not of time: what a busy machine does to it is part of what is measured. */
static __attribute__((noinline)) void advect(int sweeps) {
  for (int sweep = 0; sweep < sweeps; sweep++)
    for (int cell = 1; cell < CELLS - 1; cell++) grid[cell] = 0.5 * (grid[cell - 1] + grid[cell + 1]);
}

static __attribute__((noinline)) void diffuse(int sweeps) {
  for (int sweep = 0; sweep < sweeps; sweep++)
    for (int cell = CELLS - 2; cell > 0; cell--) grid[cell] = 0.5 * (grid[cell + 1] + grid[cell - 1]);
}

static double relax(int sweeps) {
  long start = cpu_nanoseconds();
  pthread_mutex_lock(&grid_lock);
  log_step();
  advect(sweeps * 7 / 10);
  diffuse(sweeps * 3 / 10 + MORE_DIFFUSION);
  pthread_mutex_unlock(&grid_lock);
  if (SLEEPS) nanosleep(&(struct timespec){.tv_nsec = cpu_nanoseconds() - start}, NULL);
  return grid[CELLS / 2];
}

/* Polls, and takes its message from any source: the number of calls differs from run to run. */
static void exchange_halo(int rank, int size) {
  MPI_Request request;
  MPI_Irecv(halo, HALO, MPI_DOUBLE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &request);
  MPI_Send(grid, HALO, MPI_DOUBLE, (rank + 1) % size, 0, MPI_COMM_WORLD);
  for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

static double total(double own) {
  double sum;
  MPI_Allreduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return sum;
}

int main(int argc, char **argv) {
  int rank, size, level;
  double residual = 0;
  pthread_t logger;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int cell = 0; cell < CELLS; cell++) grid[cell] = 1 + cell % 7;
  pthread_create(&logger, NULL, keep_log, NULL);
  for (int step = 0; step < STEPS; step++) {
    exchange_halo(rank, size);
    residual = total(relax(rank == size - 1 ? LAST_SWEEPS : SWEEPS));
    if (EXTRA_COLLECTIVE) residual = total(residual) / size;
  }
  pthread_join(logger, NULL);
  if (rank == 0) printf("residual %.4f\n", residual);
  MPI_Finalize();
  return 0;
}
