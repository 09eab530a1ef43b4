/* Makes many calls while its trace gets into trouble, and ends with status 7. */
#include "check.h"
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/stat.h>

static void record(long count) {
  for (sem_t ready; count-- > 0;) CHECK(sem_init(&ready, 0, 1) == 0 && sem_wait(&ready) == 0);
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

static struct stat trace_status(void) {
  struct stat status;
  glob_t files;
  CHECK(!glob("disk/*.clog2", 0, NULL, &files) && !stat(files.gl_pathv[0], &status));
  return globfree(&files), status;
}

static int is_traced(void) { return strstr(getenv("LD_PRELOAD"), "libtrace") != NULL; }

/* Returns once a call is in the trace, so that there is something to lose. */
static void begin(void) {
  use_a_thread(), record(10);
  while (is_traced() && !is_written()) usleep(10000);
}

static void at_once(void) { use_a_thread(), record(20000); }

static void after_a_flush(void) { begin(), record(100000); }

static void stall(void) { begin(), CHECK(close(creat("stall", 0600)) == 0), record(200000); }

/* Makes so many calls during a stall that it ends itself, and uses 20 more threads once the writes have caught up. */
static void outlast_a_stall(long count) {
  struct stat before, after;
  begin(), CHECK(close(creat("stall", 0600)) == 0), record(count), CHECK(unlink("stall") == 0);
  /* Blocks of zeros take no room, so the file grows by what is written. */
  for (int still = 0; is_traced() && still < 15; still = after.st_blocks == before.st_blocks ? still + 1 : 0)
    before = trace_status(), usleep(100000), after = trace_status();
  for (int i = 0; i < 20; i++) use_a_thread();
}

static void short_stall(void) { outlast_a_stall(300000); }

static void long_stall(void) { outlast_a_stall(1500000); }

/* Each tenth of a second adds a few blocks to the trace. */
static void steady(void) {
  CHECK(close(creat("lengths", 0600)) == 0), begin();
  for (int i = 0; i < 20; i++) record(3000), usleep(100000);
}

int main(int argc, char **argv) {
  SCENARIO(at_once);
  SCENARIO(after_a_flush);
  SCENARIO(stall);
  SCENARIO(short_stall);
  SCENARIO(long_stall);
  SCENARIO(steady);
  printf("buffered until the end\n");
  return 7;
}
