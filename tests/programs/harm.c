/* Correct programs that lean on something which a tracer could take from them. */
#include "check.h"
#include <fcntl.h>
#include <locale.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <threads.h>
#include <ucontext.h>

#include "ranktrace.h"

#ifdef TLS_KIB
__thread volatile char scratch[TLS_KIB << 10];
#endif

/* One recorded call that never blocks. */
static void record(void) {
  sem_t ready;
  sem_init(&ready, 0, 1);
  CHECK(sem_wait(&ready) == 0);
}

static void *record_once(void *unused) { return record(), unused; }

static pthread_t start(void *(*routine)(void *), size_t stack) {
  pthread_t thread;
  pthread_attr_t attributes;
  CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, stack));
  CHECK(!pthread_create(&thread, &attributes, routine, NULL));
  return thread;
}

static void use_a_thread(void) { CHECK(!pthread_join(start(record_once, 256 << 10), NULL)); }

/* A call by a path of its own for each depth. */
static void record_at_depth(int depth) {
  if (depth) record_at_depth(depth - 1);
  else record();
}

/* No thread of the program reads the environment, so this is correct. */
static void changes_its_environment(void) {
  char name[32];
  setlocale(LC_ALL, "C.UTF-8");
  for (int round = 0; round < 2000; round++) {
    pthread_t thread = start(record_once, 256 << 10);
    for (int i = 0; i < 10; i++) sprintf(name, "V%d_%d", round, i), setenv(name, "1", 1);
    if (round % 20 == 19) clearenv();
    CHECK(!pthread_join(thread, NULL));
  }
}

static void one_roomy_thread(void) { CHECK(!pthread_join(start(record_once, 64 << 20), NULL)); }

static void mark_and_record(void) { ranktrace_marker("fiber"), record(); }

/* Runs the function with so many bytes between it and a guard page. */
static void on_a_small_fiber(void (*function)(void), size_t room) {
  static ucontext_t home, fiber;
  char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(pages != MAP_FAILED && !mprotect(pages, 4096, PROT_NONE) && !getcontext(&fiber));
  fiber.uc_stack = (stack_t){.ss_sp = pages + 4096, .ss_size = room};
  fiber.uc_link = &home;
  makecontext(&fiber, function, 0);
  CHECK(!swapcontext(&home, &fiber));
}

static void *near_the_end_of_the_stack(void *unused) {
  pthread_attr_t attributes;
  void *lowest;
  size_t size;
  CHECK(!pthread_getattr_np(pthread_self(), &attributes) && !pthread_attr_getstack(&attributes, &lowest, &size));
  volatile char *filler = alloca((char *)&size - (char *)lowest - 2048);
  record(), filler[0] = 0;
  return unused;
}

/* The recording starts on the fiber. Build it with -z now: binding a symbol lazily takes more room than there is. */
static void little_stack(void) {
  on_a_small_fiber(mark_and_record, 2048);
  CHECK(!pthread_join(start(near_the_end_of_the_stack, 64 << 10), NULL));
}

static pthread_barrier_t all_there;
static void *meet(void *unused) { return record(), pthread_barrier_wait(&all_there), unused; }

static void many_live_threads(void) {
  static pthread_t threads[600];
  pthread_barrier_init(&all_there, NULL, LENGTH(threads) + 1);
  for (int i = 0; i < LENGTH(threads); i++) threads[i] = start(meet, 64 << 10);
  /* Nine tenths of the rest of the limit are still the program's. */
  struct rlimit limit;
  CHECK(!getrlimit(RLIMIT_AS, &limit) && limit.rlim_cur != RLIM_INFINITY);
  size_t rest = (limit.rlim_cur - LENGTH(threads) * (68 << 10)) / 10 * 9;
  CHECK(mmap(NULL, rest, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
  meet(NULL);
  for (int i = 0; i < LENGTH(threads); i++) CHECK(!pthread_join(threads[i], NULL));
}

static void use_up_address_space(void) {
  record_at_depth(3000);
  for (size_t size = 1 << 30; size >= 4096;)
    if (mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) size /= 2;
}

/* New paths need memory in the hook, and new names in the flusher. */
static void runs_out_of_memory(void) {
  char name[32];
  use_a_thread(), use_up_address_space();
  for (int i = 0; i < 3000; i++) record_at_depth(i), sprintf(name, "marker %d", i), ranktrace_marker(name);
}

static void starts_out_of_memory(void) { use_up_address_space(), ranktrace_marker("late"), record(); }

static void enters_namespaces(void) {
  use_a_thread();
  CHECK(!setns(open("/proc/self/ns/mnt", O_RDONLY), CLONE_NEWNS));
  use_a_thread();
  CHECK(unshare(-1) == -1 && errno == EINVAL);
  /* The kernel may still count the thread that was joined. */
  for (int tries = 0; unshare(CLONE_NEWUSER); tries++) CHECK(errno == EINVAL && tries < 1000), usleep(1000);
  use_a_thread();
}

/* After this the kernel refuses new threads, ours too. */
static void enters_a_pid_namespace(void) {
  use_a_thread();
  for (int tries = 0; unshare(CLONE_NEWUSER | CLONE_NEWPID); tries++) CHECK(errno == EINVAL && tries < 1000), usleep(1000);
  record();
}

static int mark(void *name) { return ranktrace_begin(name), ranktrace_end(name), 0; }

static int mark_in_turn(void *unused) {
  char *names[] = {"first", "second", "third"};
  for (int i = 0; i < LENGTH(names); i++) {
    thrd_t thread;
    CHECK(thrd_create(&thread, mark, names[i]) == thrd_success && thrd_join(thread, NULL) == thrd_success);
  }
  return printf("buffered\n"), 0;
}

/* The first thread meets no hook. */
static void unseen_threads(void) { mark_in_turn(NULL); }

static int outlive_main(void *main) { return thrd_join(*(thrd_t *)main, NULL), mark_in_turn(NULL); }

static void unseen_threads_after_main(void) {
  static thrd_t main, other;
  main = thrd_current();
  CHECK(thrd_create(&other, outlive_main, &main) == thrd_success);
  thrd_exit(0);
}

/* Saves the path of the file in which the tracer has its rings, if there is one. */
static void note_rings(void) {
  char line[512];
  FILE *maps = fopen("/proc/self/maps", "r"), *notes = fopen("rings", "a");
  while (fgets(line, sizeof line, maps))
    if (strstr(line, "/dev/shm/")) fputs(strchr(line, '/'), notes);
  fclose(maps), fclose(notes);
}

static char *const true_alone[] = {"true", NULL};
static void begin_to_leave(void) { use_a_thread(), note_rings(); }
static void leaves_by_quick_exit(void) { at_quick_exit(record), begin_to_leave(), quick_exit(0); }
static void leaves_by_execv(void) { begin_to_leave(), record(), execv("/bin/true", true_alone); }
static void leaves_by_execlp(void) { begin_to_leave(), record(), execlp("true", "true", "1", "2", "3", "4", "5", NULL); }
static void leaves_by_execle(void) { begin_to_leave(), record(), execle("/bin/true", "true", "1", "2", "3", "4", NULL, environ); }
static void leaves_by_fexecve(void) { begin_to_leave(), record(), fexecve(open("/bin/true", O_RDONLY), true_alone, environ); }

static void leaves_by_execveat(void) {
  int execveat(int, const char *, char *const[], char *const[], int);
  begin_to_leave(), record(), execveat(AT_FDCWD, "/bin/true", true_alone, environ, 0);
}

static void leaves_by_a_system_call(void) { begin_to_leave(), record(), syscall(SYS_exit_group, 3); }

static void last_thread_leaves_by_a_system_call(void) { use_a_thread(), record(), syscall(SYS_exit, 3); }

static void at_the_very_end(void) { ranktrace_marker("late"), usleep(50000), printf("late\n"); }

static void exit_handler_after_the_last_thread(void) { atexit(at_the_very_end), use_a_thread(), pthread_exit(NULL); }

/* The daemon holds the pipe until it has exited. */
static void leaves_by_daemon(void) {
  int ends[2], status;
  CHECK(!pipe(ends));
  if (!fork()) begin_to_leave(), CHECK(!daemon(1, 1)), begin_to_leave(), exit(0);
  CHECK(!close(ends[1]) && read(ends[0], &status, 1) == 0 && wait(&status) > 0 && status == 0);
}

static void is_killed_after_execs_that_fail(void) {
  use_a_thread();
  CHECK(execv("/no/such", true_alone) == -1 && errno == ENOENT && execvp("no-such-program", true_alone) == -1);
  record(), raise(SIGKILL);
}

static jmp_buf back;
static void jump_back(int signal) { _longjmp(back, 1); }

/* The calls after the jump are deeper in the stack than the one that it left. */
static void jumps_out_of_a_call(void) {
  sem_t never;
  use_a_thread(), sem_init(&never, 0, 0);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = jump_back, .sa_flags = SA_NODEFER}, NULL);
  if (!_setjmp(back)) ualarm(50000, 0), sem_wait(&never);
  for (int i = 0; i < 10; i++) record_at_depth(50);
}

static void *busy(void *unused) {
  for (int i = 0; i < 300000; i++) record();
  return unused;
}

/* A child stops the process for a second and a half, while it fills its ring. */
static void is_stopped(void) {
  pthread_t thread = start(busy, 256 << 10);
  if (!fork()) kill(getppid(), SIGSTOP), usleep(1500000), kill(getppid(), SIGCONT), _exit(0);
  CHECK(wait(NULL) > 0 && !pthread_join(thread, NULL));
}

static void *compute(void *unused) {
  for (volatile long i = 0; i < 30000000; i++) {}
  return unused;
}

/* It sleeps for longer than its threads took. */
static void sleeps_after_its_threads(void) {
  pthread_t threads[8];
  time_t started = time(NULL);
  for (int i = 0; i < LENGTH(threads); i++) threads[i] = start(compute, 256 << 10);
  for (int i = 0; i < LENGTH(threads); i++) CHECK(!pthread_join(threads[i], NULL));
  sleep(2 + time(NULL) - started);
}

static void deletes_its_trace(void) { use_a_thread(), CHECK(!system("rm -rf ranktrace.out")), record(); }

int main(int argc, char **argv) {
  SCENARIO(use_a_thread);
  SCENARIO(changes_its_environment);
  SCENARIO(one_roomy_thread);
  SCENARIO(little_stack);
  SCENARIO(many_live_threads);
  SCENARIO(runs_out_of_memory);
  SCENARIO(starts_out_of_memory);
  SCENARIO(enters_namespaces);
  SCENARIO(enters_a_pid_namespace);
  SCENARIO(unseen_threads);
  SCENARIO(unseen_threads_after_main);
  SCENARIO(leaves_by_quick_exit);
  SCENARIO(leaves_by_execv);
  SCENARIO(leaves_by_execlp);
  SCENARIO(leaves_by_execle);
  SCENARIO(leaves_by_fexecve);
  SCENARIO(leaves_by_execveat);
  SCENARIO(leaves_by_a_system_call);
  SCENARIO(last_thread_leaves_by_a_system_call);
  SCENARIO(exit_handler_after_the_last_thread);
  SCENARIO(leaves_by_daemon);
  SCENARIO(is_killed_after_execs_that_fail);
  SCENARIO(jumps_out_of_a_call);
  SCENARIO(is_stopped);
  SCENARIO(sleeps_after_its_threads);
  SCENARIO(deletes_its_trace);
}
