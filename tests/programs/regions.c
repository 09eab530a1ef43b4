/* Regions, markers and counters, used well and badly, with no MPI. It is C++ too. */
#include "check.h"
#include "work.h"
#include <math.h>
#include <ranktrace.h>
#include <signal.h>
#include <sys/wait.h>

static void *worker(void *unused) {
  ranktrace_begin("worker");
  MARK();
  ranktrace_end("worker");
  return NULL;
}

static void recurse(int levels) {
  ranktrace_begin("recurse");
  if (levels > 1) recurse(levels - 1);
  ranktrace_end("recurse");
}

static void tidy(void) {
  char name[32];
  errno = EDOM;
  for (int step = 0; step < 3; step++) {
    ranktrace_begin("step");
    CHECK(errno == EDOM);
    snprintf(name, sizeof name, "part %d", step % 2);
    ranktrace_begin(name);
    strcpy(name, "overwritten");
    ranktrace_counter("residual", 1.0 / (1 << step));
    ranktrace_end(NULL);
    ranktrace_marker("stepped");
    ranktrace_end("step");
  }
  CHECK(errno == EDOM);
  ranktrace_counter("residual", NAN);
  recurse(2);
  pthread_join(start_thread(worker, NULL), NULL);
  CHECK(confstr(_CS_GNU_LIBC_VERSION, name, sizeof name) > 0 && confstr(-1, name, 8) == 0 && errno == EINVAL);
  SAY("%s", name);
#ifdef __cplusplus
  try {
    ranktrace::Region region("scope");
    throw 0;
  } catch (int) {
  }
#endif
}

/* Each length of name fills the ring's slots in another way. */
static void lengths(void) {
  char name[129] = "";
  for (int length = 1; length <= 128; length++) {
    name[length - 1] = 'a' + length % 26;
    ranktrace_counter(name, length);
    ranktrace_marker(name);
  }
}

static void *forgetful(void *unused) {
  ranktrace_end("outer");
  ranktrace_begin("left by its thread");
  return NULL;
}

static void unbalanced(void) {
  ranktrace_end("never begun");
  ranktrace_end(NULL);
  ranktrace_begin("outer");
  pthread_join(start_thread(forgetful, NULL), NULL);
  ranktrace_begin("left early");
  ranktrace_end("outer");
  ranktrace_begin("open at exit");
}

static void odd_names(void) {
  static char huge[1 << 20];
  memset(huge, 'x', sizeof huge - 1);
  memcpy(huge + 127, "\xc3\xa9", 2); /* A character across the limit. */
  const char *names[] = {huge, NULL, "\xff\xfe", "\033[2J<b>\"%s%n\n"};
  for (int at = 0; at < LENGTH(names); at++) ranktrace_begin(names[at]), ranktrace_end(names[at]);
}

static void beyond_limits(void) {
  char name[32];
  recurse(5000);
  for (int at = 0; at < 5000; at++) sprintf(name, "name %d", at), ranktrace_begin(name), ranktrace_end(name);
  recurse(1);
}

static void many(void) {
  for (int turn = 0; turn < 20000; turn++) {
    ranktrace_begin("a region whose name takes several slots");
    ranktrace_counter("turn", turn);
    ranktrace_end(NULL);
  }
}

static void killed(void) {
  ranktrace_begin("outer");
  recurse(1);
  usleep(250000); /* The flusher's checkpoint now has an open region, and names. */
  recurse(1);
  ranktrace_begin("last");
  raise(SIGKILL);
}

static void forked(void) {
  ranktrace_begin("parent");
  pid_t child = fork();
  if (!child) recurse(1), exit(0);
  CHECK(waitpid(child, NULL, 0) == child);
  ranktrace_end("parent");
}

static void faults(void) {
  start_recording();
  ranktrace_begin("outer");
  touch_pages(1000);
  ranktrace_begin("inner");
  touch_pages(3000);
  ranktrace_end("inner");
  ranktrace_end("outer");
  touch_pages(2000);
}

int main(int argc, char **argv) {
  SCENARIO(tidy);
  SCENARIO(lengths);
  SCENARIO(unbalanced);
  SCENARIO(odd_names);
  SCENARIO(beyond_limits);
  SCENARIO(many);
  SCENARIO(killed);
  SCENARIO(forked);
  SCENARIO(faults);
}
