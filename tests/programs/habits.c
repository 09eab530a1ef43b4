/* What programs do to their own process, none of which a tracer may spoil. */
#include "check.h"
#include <fcntl.h>
#include <fenv.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>

extern char **environ;

/* One recorded call that never blocks. */
static void record(void) {
  sem_t ready;
  sem_init(&ready, 0, 1);
  CHECK(sem_wait(&ready) == 0);
}

static void *record_many(void *count) {
  for (long i = 0; i < (long)count; i++) record();
  return NULL;
}

static pthread_t start(void *(*routine)(void *), long argument, pthread_attr_t *attributes) {
  pthread_t thread;
  CHECK(pthread_create(&thread, attributes, routine, (void *)argument) == 0);
  return thread;
}

static void join(pthread_t thread) { CHECK(pthread_join(thread, NULL) == 0); }

static void start_recording(void) { join(start(record_many, 0, NULL)); }

static pthread_key_t key;
static void destroy(void *value) { record(); }
static void *set_key(void *value) { return pthread_setspecific(key, &key), NULL; }

/* 10 from destructors, 1 from the exit handler. */
static void last_moments(void) {
  start_recording();
  pthread_key_create(&key, destroy);
  atexit(record);
  for (int i = 0; i < 10; i++) join(start(set_key, 0, NULL));
}

static volatile sig_atomic_t handled;
static void handle(int signal) { record(), handled++; }

static void signal_handlers(void) {
  start_recording();
  signal(SIGALRM, handle);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
  long calls = 0;
  for (; handled < 500; calls++) record();
  signal(SIGALRM, SIG_IGN);
  save_figure("calls", calls), save_figure("handled", handled);
}

static long resident_kib(void) {
  long pages;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(fscanf(file, "%*d %ld", &pages) == 1);
  return fclose(file), 4 * pages;
}

static void many_small_threads(void) {
  pthread_attr_t small;
  pthread_attr_init(&small);
  CHECK(pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN) == 0);
  for (int i = 0; i < 20000; i++) join(start(record_many, 1, &small));
  save_figure("resident_kib", resident_kib());
}

static void *outlive_main(void *unused) { return usleep(200000), record(), printf("buffered\n"), NULL; }

static void main_exits_first(void) { start(outlive_main, 0, NULL), pthread_exit(NULL); }

static void collected_signals(void) {
  sigset_t set;
  struct signalfd_siginfo info;
  int got;
  /* Only now does it block them, when the flusher is running already. */
  start_recording();
  sigemptyset(&set), sigaddset(&set, SIGUSR1), sigaddset(&set, SIGRTMIN);
  sigprocmask(SIG_BLOCK, &set, NULL);
  int descriptor = signalfd(-1, &set, 0);
  for (int i = 0; i < 200; i++) {
    CHECK(kill(getpid(), SIGUSR1) == 0 && sigwait(&set, &got) == 0 && got == SIGUSR1);
    CHECK(kill(getpid(), SIGRTMIN) == 0 && read(descriptor, &info, sizeof info) == sizeof info);
    CHECK(usleep(1000) == 0);
  }
}

static char *program;
static void ten_calls(void) { join(start(record_many, 10, NULL)); }

static void reap(void) {
  int status;
  CHECK(wait(&status) > 0 && status == 0);
}

/* 3 x 100000 calls here; 10 in each of 10 forks and 10 spawns; and 10 before and 10 after each of 10 execs. */
static void children_while_recording(void) {
  char *again[] = {program, "ten_calls", NULL};
  pthread_t threads[3];
  pid_t child;
  for (int i = 0; i < 3; i++) threads[i] = start(record_many, 100000, NULL);
  for (int i = 0; i < 10; i++) {
    if (fork() == 0) ten_calls(), exit(0);
    reap();
    if (fork() == 0) ten_calls(), execv(program, again), _exit(1);
    reap();
    if (vfork() == 0) execl("/bin/true", "true", NULL), _exit(1);
    reap();
    CHECK(posix_spawn(&child, program, NULL, NULL, again, environ) == 0);
    reap();
    CHECK(system("true") == 0);
  }
  for (int i = 0; i < 3; i++) join(threads[i]);
}

static void failed_exec(void) {
  ten_calls();
  CHECK(execl("/no/such/program", "program", "a", "b", "c", "d", "e", "f", NULL) == -1 && errno == ENOENT);
  ten_calls();
}

static void closes_everything(void) {
  struct stat status;
  int ends[2];
  char byte;
  CHECK(pipe(ends) == 0);
  ten_calls();
  usleep(150000);
  /* Nobody else may hold the pipe open. */
  CHECK(close(ends[1]) == 0 && read(ends[0], &byte, 1) == 0);
  CHECK(close_range(3, ~0u, 0) == 0 && mkdir("elsewhere", 0700) == 0 && chdir("elsewhere") == 0);
  for (int descriptor = 3; descriptor < 40; descriptor++) CHECK(open("own", O_CREAT | O_WRONLY, 0600) == descriptor);
  ten_calls();
  usleep(150000);
  CHECK(stat("own", &status) == 0 && status.st_size == 0 && access("ranktrace.out", F_OK) != 0);
}

static void many_calls(void) { join(start(record_many, 200000, NULL)); }

/* The limit comes when the trace has been begun. */
static void small_files(void) {
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){300000, 300000});
  ten_calls();
  usleep(250000);
  many_calls();
}

static void few_descriptors(void) { setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}), many_calls(); }

/* The kernel refuses both in a process with more than one thread. */
static void unshares(void) { record(), CHECK(unshare(CLONE_THREAD | CLONE_VM) == 0); }

static jmp_buf back;
static void jump_back(int signal) { siglongjmp(back, 1); }
static ucontext_t home, fiber;
static void in_fiber(void) { record(); }

/* 20 calls on fibers whose stacks come and go, 1 that is left by a jump, and 10 more. */
static void fibers_and_jumps(void) {
  sem_t never;
  start_recording();
  for (int i = 0; i < 20; i++) {
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = malloc(200000 + 4096 * i), .ss_size = 200000 + 4096 * i};
    fiber.uc_link = &home;
    makecontext(&fiber, in_fiber, 0);
    swapcontext(&home, &fiber);
    free(fiber.uc_stack.ss_sp);
  }
  sem_init(&never, 0, 0);
  signal(SIGALRM, jump_back);
  if (!sigsetjmp(back, 1)) ualarm(50000, 0), sem_wait(&never);
  record_many((void *)10);
}

static void pinned_and_trapping(void) {
  cpu_set_t before, after;
  CPU_ZERO(&before);
  CPU_SET(sched_getcpu(), &before);
  CHECK(sched_setaffinity(0, sizeof before, &before) == 0);
  feclearexcept(FE_ALL_EXCEPT), feenableexcept(FE_ALL_EXCEPT);
  many_calls(), record();
  CHECK(fetestexcept(FE_ALL_EXCEPT) == 0 && fegetexcept() == FE_ALL_EXCEPT);
  CHECK(sched_getaffinity(0, sizeof after, &after) == 0 && CPU_EQUAL(&before, &after));
}

int main(int argc, char **argv) {
  program = argv[0];
  SCENARIO(last_moments);
  SCENARIO(signal_handlers);
  SCENARIO(many_small_threads);
  SCENARIO(main_exits_first);
  SCENARIO(collected_signals);
  SCENARIO(ten_calls);
  SCENARIO(children_while_recording);
  SCENARIO(failed_exec);
  SCENARIO(closes_everything);
  SCENARIO(many_calls);
  SCENARIO(small_files);
  SCENARIO(few_descriptors);
  SCENARIO(unshares);
  SCENARIO(fibers_and_jumps);
  SCENARIO(pinned_and_trapping);
}
