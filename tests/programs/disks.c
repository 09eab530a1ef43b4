/* Makes many calls while its trace gets into trouble, and ends with status 7. */
#include "check.h"
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <semaphore.h>

static long calls;

static void record(long count) {
  for (sem_t ready; count-- > 0; calls++) CHECK(sem_init(&ready, 0, 1) == 0 && sem_wait(&ready) == 0);
}

static void *idle(void *unused) { return unused; }

static void use_a_thread(void) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, idle, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static int is_written(void) {
  static char start[1 << 16];
  glob_t files;
  if (glob("disk/*.clog2", 0, NULL, &files)) return 0;
  int file = open(files.gl_pathv[0], O_RDONLY);
  ssize_t length = read(file, start, sizeof start);
  close(file), globfree(&files);
  return length > 0 && memmem(start, length, "sem_wait", 8);
}

/* Returns once a call is in the trace, so that there is something to lose. */
static void begin(void) {
  use_a_thread(), record(10);
  while (strstr(getenv("LD_PRELOAD"), "libtrace") && !is_written()) usleep(10000);
}

static void at_once(void) { use_a_thread(), record(20000); }

static void after_a_flush(void) { begin(), record(100000); }

static void stall(void) { begin(), CHECK(close(creat("stall", 0600)) == 0), record(200000); }

/* Goes on calling until the stall is over, and uses 20 more threads once the rings have been emptied. */
static void outlast_a_stall(void) {
  stall();
  while (strstr(getenv("LD_PRELOAD"), "libtrace") && access("stall", F_OK) == 0) record(1000), usleep(2000);
  usleep(700000);
  for (int i = 0; i < 20; i++) use_a_thread();
  save_figure("calls", calls);
}

int main(int argc, char **argv) {
  SCENARIO(at_once);
  SCENARIO(after_a_flush);
  SCENARIO(stall);
  SCENARIO(outlast_a_stall);
  printf("buffered until the end\n");
  return 7;
}
