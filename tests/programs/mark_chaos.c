/* Three threads make marks, calls and pauses in a seeded order that keeps no rule: mark_chaos SEED TURNS [kill].
 * Each prints how many markers it made. */
#include "check.h"
#include "work.h"
#include <ranktrace.h>
#include <signal.h>
#define CLOG_NOMPI
#include <mpe_log.h>

static int turns;

static void *play(void *argument) {
  static const char *const names[] = {"a", "b", "a name that is longer than one slot", NULL};
  static const int events[] = {1, 2, 3, 600, 601, 602, 603, 5000, -7, 100000, 2147483647};
  static const MPE_LOG_BYTES bytes = "\377\377 a string of this length fails";
  unsigned seed = (size_t)argument;
  long markers = 0;
  for (int turn = 0; turn < turns; turn++) {
    const char *name = names[rand_r(&seed) % LENGTH(names)];
    int event = events[rand_r(&seed) % LENGTH(events)], other = events[rand_r(&seed) % LENGTH(events)];
    switch (rand_r(&seed) % 16) {
      case 0 ... 2: ranktrace_begin(name); break;
      case 3 ... 6: ranktrace_end(name); break;
      case 7: ranktrace_marker("counted"), markers++; break;
      case 8: ranktrace_counter(name, 1e308); break;
      case 9 ... 11: MPE_Log_event(event, 0, name ? bytes : NULL); break;
      case 12: MARK(); break;
      case 13: (name ? MPE_Log_send : MPE_Log_receive)(0, event, other); break;
      case 14: if (turn % 8 == 0) MPE_Describe_info_state(event, other, name, name, turn % 16 ? "%s" : "n=%d"); break;
      case 15: (turn % 4 ? MPE_Start_log : MPE_Stop_log)(); break;
    }
  }
  SAY("%ld", markers);
  return NULL;
}

int main(int argc, char **argv) {
  size_t seed = 3 * atoi(argv[1]);
  turns = atoi(argv[2]);
  pthread_t others[] = {start_thread(play, (void *)(seed + 1)), start_thread(play, (void *)(seed + 2))};
  play((void *)seed);
  for (int at = 0; at < LENGTH(others); at++) pthread_join(others[at], NULL);
  if (argc > 3) raise(SIGKILL);
}
