/* Runs a command with less than it would have had:  confine LIMIT... -- COMMAND...
 *
 *   user=N            as this user and group, with no capabilities
 *   refuse=ERRNO      perf_event_open fails, as under a container's filter
 *   forbid            perf_event_open kills the process
 *   no_locked_memory  RLIMIT_MEMLOCK is 0, and this process holds all of the user's allowance for perf's buffers
 *   one_core
 *
 * With `probe` for a last limit, it prints what perf can see: `nothing`, `user`, `kernel` or `kernel symbols`. */
#include "check.h"
#include "refuse_perf.h"
#include <grp.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

static int open_event(int user_only) {
  struct perf_event_attr event = {
      .type = PERF_TYPE_SOFTWARE, .size = sizeof event, .config = PERF_COUNT_SW_DUMMY, .exclude_kernel = user_only};
  return syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

static void probe(void) {
  FILE *symbols = fopen("/proc/kallsyms", "r");
  unsigned long address = 0;
  while (symbols && fscanf(symbols, "%lx %*[^\n]", &address) == 1 && !address) {}
  printf("%s", open_event(1) < 0 ? "nothing" : open_event(0) < 0 ? "user" : address ? "kernel symbols" : "kernel");
  exit(0);
}

/* Returns in a child. The buffers would not outlive an exec. */
static void use_up_locked_memory(void) {
  int status;
  CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
  for (long pages = 1024, mappings = 0; pages >= 0;) {
    int event = open_event(1);
    CHECK(event >= 0 && mappings < 1000);
    if (mmap(NULL, (1 + pages) * getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, event, 0) != MAP_FAILED)
      mappings++;
    else
      pages = pages ? pages / 2 : -1;
    close(event);
  }
  pid_t child = fork();
  if (!child) return;
  CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
  exit(WEXITSTATUS(status));
}

static void keep_to_one_core(void) {
  cpu_set_t core;
  CPU_ZERO(&core);
  CPU_SET(sched_getcpu(), &core);
  CHECK(!sched_setaffinity(0, sizeof core, &core));
}

int main(int argc, char **argv) {
  for (int number; *++argv && strcmp(*argv, "--");) {
    if (sscanf(*argv, "user=%d", &number) == 1) CHECK(!setgroups(0, NULL) && !setgid(number) && !setuid(number));
    else if (sscanf(*argv, "refuse=%d", &number) == 1) filter_perf(SECCOMP_RET_ERRNO | number);
    else if (!strcmp(*argv, "forbid")) filter_perf(SECCOMP_RET_KILL_PROCESS);
    else if (!strcmp(*argv, "no_locked_memory")) use_up_locked_memory();
    else if (!strcmp(*argv, "one_core")) keep_to_one_core();
    else if (!strcmp(*argv, "probe")) probe();
    else CHECK(!"a known limit");
  }
  CHECK(argv[0] && argv[1]);
  execvp(argv[1], argv + 1);
  perror(argv[1]);
  return 127;
}
