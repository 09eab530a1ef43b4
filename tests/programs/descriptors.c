/* Looks at the descriptors and buffers that perf events take from a process. */
#include "check.h"
#include "work.h"
#include <fcntl.h>
#include <glob.h>
#include <sys/resource.h>
#include <sys/stat.h>

enum { MAX_EVENTS = 256 };

/* Counts the events in one thread's table, and lists their numbers if there is a place for them. */
static int events_of(const char *task, int *numbers) {
  char pattern[96];
  glob_t links;
  int count = 0;
  snprintf(pattern, sizeof pattern, "%s/fd/*", task);
  if (glob(pattern, 0, NULL, &links)) return 0;
  for (char **link = links.gl_pathv; *link; link++) {
    char file[64] = "";
    if (readlink(*link, file, sizeof file - 1) < 0 || !strstr(file, "[perf_event]")) continue;
    if (numbers) CHECK(count < MAX_EVENTS), numbers[count] = atoi(strrchr(*link, '/') + 1);
    count++;
  }
  globfree(&links);
  return count;
}

static int lines_with(const char *path, const char *text) {
  FILE *file = fopen(path, "r");
  char line[512];
  int count = 0;
  while (file && fgets(line, sizeof line, file)) count += strstr(line, text) != NULL;
  if (file) fclose(file);
  return count;
}

static long pinned_kib(void) {
  FILE *status = fopen("/proc/self/status", "r");
  char line[256];
  long kib = -1;
  while (fgets(line, sizeof line, status) && sscanf(line, "VmPin: %ld", &kib) != 1) {}
  fclose(status);
  return kib;
}

struct census {
  int own, flushers, mappings;
};

static struct census take_census(void) {
  struct census census = {events_of("/proc/thread-self", NULL), 0, lines_with("/proc/self/maps", "[perf_event]")};
  glob_t names;
  CHECK(!glob("/proc/self/task/*/comm", 0, NULL, &names));
  for (char **name = names.gl_pathv; *name; name++) {
    if (!lines_with(*name, "ranktrace")) continue;
    *strrchr(*name, '/') = 0;
    census.flushers += events_of(*name, NULL);
  }
  globfree(&names);
  return census;
}

/* Gives the flusher five seconds to get to `threads` times what one thread takes. */
static void save_census(const char *when, struct census one, int threads) {
  struct census expected = {threads * one.own, threads * one.flushers, threads * one.mappings}, found = take_census();
  for (int tries = 0; tries < 500 && memcmp(&found, &expected, sizeof found); tries++) usleep(10000), found = take_census();
  FILE *file = fopen("census", "a");
  CHECK(file && fprintf(file, "%s %d %d %d\n", when, found.own, found.flushers, found.mappings) > 0 && !fclose(file));
}

static pthread_barrier_t gate;

static void *wait_at_gate(void *unused) {
  pthread_barrier_wait(&gate);
  return NULL;
}

static void start_team(pthread_t *team, int size) {
  pthread_barrier_init(&gate, NULL, size + 1);
  for (int member = 0; member < size; member++) team[member] = start_thread(wait_at_gate, NULL);
}

static void end_team(pthread_t *team, int size) {
  wait_at_gate(NULL);
  for (int member = 0; member < size; member++) pthread_join(team[member], NULL);
}

static void churn(void) {
  pthread_t team[8];
  struct census one = take_census();
  save_census("alone", one, 1);
  for (int wave = 0; wave < 3; wave++) {
    start_team(team, LENGTH(team));
    for (int brief = 0; brief < 1000; brief++) pthread_join(start_thread(do_nothing, NULL), NULL);
    save_census("team", one, 1 + LENGTH(team));
    end_team(team, LENGTH(team));
    save_census("alone", one, 1);
  }
}

static void low_numbers(void) {
  pthread_t team[4];
  start_team(team, LENGTH(team));
  wait_to_be_watched();
  for (int file = 0; file < 20; file++) SAY("opened %d", open("/dev/null", O_RDONLY));
  save_figure("own_events", take_census().own);
  end_team(team, LENGTH(team));
}

/* More threads than there are descriptors or locked memory to watch. */
static void crowd(void) {
  pthread_t team[200];
  struct rlimit locked;
  CHECK(!getrlimit(RLIMIT_MEMLOCK, &locked));
  if (locked.rlim_cur > 1 << 20) locked.rlim_cur = 1 << 20;
  CHECK(!setrlimit(RLIMIT_MEMLOCK, &locked));
  start_team(team, LENGTH(team));
  wait_to_be_watched(), wait_to_be_watched();
  save_figure("pinned_kib", pinned_kib());
  save_figure("limit_kib", locked.rlim_cur >> 10);
  save_figure("mappings", take_census().mappings);
  CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
  int opened = 0;
  while (open("/dev/null", O_RDONLY) >= 0) opened++;
  SAY("opened %d files", opened);
  end_team(team, LENGTH(team));
}

static int reused[MAX_EVENTS], reused_count;

static __attribute__((noipa)) void rehearse(void) {
  touch_pages(1);
  MARK();
}

/* Learning a call's path has page faults of its own. The first pass learns both, in sections that are not checked. */
static void before_closing(void) {
  for (volatile int pass = 0; pass < 2; pass++) {
    MARK();
    pass == 0 ? rehearse() : touch_pages(2000);
    MARK();
  }
}

static void after_closing(void) {
  MARK();
  touch_pages(5000);
  MARK();
}

/* As a daemon does. Its file then takes every number that an event had. */
static void *close_all(void *unused) {
  wait_to_be_watched();
  before_closing();
  reused_count = events_of("/proc/thread-self", reused);
  closefrom(3);
  int file = open("data", O_RDWR | O_CREAT, 0600);
  CHECK(file == 3 && !ftruncate(file, 4096));
  for (int at = 0; at < reused_count; at++) CHECK(dup2(file, reused[at]) == reused[at]);
  MARK();
  wait_to_be_watched();
  after_closing();
  return NULL;
}

static void closes_all(void) {
  struct stat file, found;
  pthread_join(start_thread(close_all, NULL), NULL);
  CHECK(!stat("data", &file) && file.st_size == 4096 && lseek(3, 0, SEEK_CUR) == 0);
  for (int at = 0; at < reused_count; at++) CHECK(!fstat(reused[at], &found) && found.st_ino == file.st_ino);
  save_figure("reused", reused_count);
}

int main(int argc, char **argv) {
  start_recording();
  SCENARIO(churn);
  SCENARIO(low_numbers);
  SCENARIO(crowd);
  SCENARIO(closes_all);
}
