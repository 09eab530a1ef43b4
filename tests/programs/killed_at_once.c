/* Is killed straight after its first event: a marker, or with an argument the start of a thread. */
#include <pthread.h>
#include <ranktrace.h>
#include <signal.h>
#include <stddef.h>

static void *nothing(void *unused) { return unused; }

int main(int argc, char **argv) {
  pthread_t thread;
  if (argc > 1) pthread_create(&thread, NULL, nothing, NULL);
  else ranktrace_marker("first");
  raise(SIGKILL);
}
