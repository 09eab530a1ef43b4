/* Uses files in ways that could trip the hooks up. With -DLIBRARY, it is a library that writes before and after
 * `main`, and has a `write` of its own, as another I/O profiler does. */
#include "check.h"
#include <dlfcn.h>
#include <fcntl.h>
#include "refuse_perf.h"

#ifdef LIBRARY
static long written;

ssize_t write(int file, const void *data, size_t bytes) {
  ssize_t (*next)(int, const void *, size_t) = dlsym(RTLD_NEXT, "write");
  if (bytes == 13) written++;
  return next(file, data, bytes);
}

static void log_line(const char *line) {
  FILE *file = fopen("library.log", "a");
  CHECK(file && fputs(line, file) >= 0 && !fclose(file));
}

__attribute__((constructor)) static void start(void) { log_line("before main\n"); }

__attribute__((destructor)) static void stop(void) {
  log_line("after main\n");
  SAY("the other library saw %ld writes", written);
}
#else
#include "work.h"
#include <dirent.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

static char block[4096];

static int create(const char *name) {
  int file = open(name, O_CREAT | O_RDWR | O_APPEND, 0644);
  CHECK(file >= 0);
  return file;
}

static void put(int file, int bytes) { CHECK(write(file, block, bytes) == bytes); }

static void plain(void) {
  int file = create("data");
  for (int i = 0; i < 10; i++) put(file, 13);
}

static void say_cleaned(void *unused) { SAY("cleaned up"); }

static void *read_for_ever(void *file) {
  char byte;
  pthread_cleanup_push(say_cleaned, NULL);
  for (;;) CHECK(read((long)file, &byte, 1) >= 0);
  pthread_cleanup_pop(0);
  return NULL;
}

static void *read_stream_for_ever(void *stream) {
  for (;; clearerr(stream)) fgetc(stream);
  return NULL;
}

static void cancelled(void) {
  int ends[2], file = create("data");
  FILE *stream = fopen("data", "r");
  CHECK(!pipe(ends));
  for (int round = 0; round < 30; round++) {
    void *result;
    pthread_t thread = round % 3 == 2 ? start_thread(read_stream_for_ever, stream)
                                      : start_thread(read_for_ever, (void *)(long)(round % 3 ? ends[0] : file));
    usleep(1000);
    CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
  }
  put(file, 5);
}

/* The child makes the parent's number stand for another file, in memory that they share. */
static void vforked(void) {
  int file = create("data"), status;
  put(file, 1);
  for (int round = 0; round < 5; round++) {
    pid_t child = vfork();
    if (!child) {
      dup2(open("child", O_CREAT | O_WRONLY | O_APPEND, 0644), file);
      put(file, 100);
      close(file);
      execl("/bin/true", "true", NULL);
      _exit(1);
    }
    CHECK(waitpid(child, &status, 0) == child && !status);
    put(file, 1);
  }
}

/* One number stands for one thing after another, and is freed in a different way each time. */
static void reused(void) {
  int ends[2], number = create("data.1");
  put(number, 1);
  CHECK(!close(number) && !pipe(ends) && ends[0] == number);
  put(ends[1], 50);
  CHECK(read(number, block, 50) == 50 && dup2(create("data.2"), number) == number);
  put(number, 2);
  CHECK(!syscall(SYS_close, number) && fcntl(create("data.3"), F_GETFD) == 0);
  put(number, 3);
  FILE *stream = fdopen(number, "w");
  CHECK(freopen("data.4", "w", stream) && fileno(stream) == number && fputs("four", stream) >= 0 && !fclose(stream));
  CHECK(!closedir(opendir(".")) && syscall(SYS_openat, AT_FDCWD, "data.5", O_CREAT | O_WRONLY, 0644) == number);
  put(number, 5);
  closefrom(number);
  CHECK(syscall(SYS_openat, AT_FDCWD, "data.6", O_CREAT | O_WRONLY, 0644) == number);
  put(number, 6);
}

static volatile int handled;

/* A timer that repeated would starve the program on a slow file system. */
static void set_timer(void) { CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 200}}, NULL)); }

static void on_timer(int signal) {
  int saved = errno, file = create("handler");
  put(file, 1);
  CHECK(!close(file));
  if (++handled < 500) set_timer();
  errno = saved;
}

/* The handler opens and writes while the program is in `malloc`, in `write` or in our hooks. */
static void signalled(void) {
  static char stack[16384];
  struct stat data, log;
  long rounds = 0;
  int file = create("data");
  CHECK(!sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL));
  CHECK(!sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_timer, .sa_flags = SA_RESTART | SA_ONSTACK}, NULL));
  set_timer();
  for (; handled < 500; rounds++) {
    errno = EDOM;
    put(file, 1);
    CHECK(errno == EDOM);
    void *volatile memory = malloc(2000 + rounds % 5000);
    free(memory);
  }
  CHECK(!stat("data", &data) && data.st_size == rounds && !stat("handler", &log) && log.st_size == handled);
}

/* The first filter leaves the hooks all that they need. The second kills a thread that asks for a file's name. */
static void filtered(void) {
  filter_call(SYS_ptrace, SECCOMP_RET_KILL_PROCESS);
  put(create("data.1"), 1);
  filter_call(SYS_readlinkat, SECCOMP_RET_KILL_PROCESS);
  put(create("data.2"), 2);
}

static void around_the_hooks(void) {
  int file = create("data");
  for (int i = 0; i < 1000; i++) CHECK(syscall(SYS_pwrite64, file, block, sizeof block, 0) == sizeof block);
  put(file, 7);
}

/* As many files as $FILES says, in directories of a thousand. Each is removed at once. */
static void many(void) {
  char name[64];
  for (int i = 0; i < atoi(getenv("FILES")); i++) {
    sprintf(name, "data.%d", i / 1000);
    if (i % 1000 == 0) CHECK(!mkdir(name, 0755));
    sprintf(name, "data.%d/%d", i / 1000, i);
    int file = create(name);
    put(file, 3);
    CHECK(!close(file) && !unlink(name));
  }
  save_figure("peak_kib", peak_memory_kib());
}

static void *wait_for_lock(void *unused) {
  CHECK(!flock(create("data.lock"), LOCK_EX));
  return NULL;
}

/* One thread waits for a lock, and the other to open a named pipe, until it is killed. */
static void stuck(void) {
  CHECK(!flock(create("data.lock"), LOCK_EX) && !mkfifo("data.fifo", 0644));
  start_thread(wait_for_lock, NULL);
  open("data.fifo", O_RDONLY);
}

static void *reopen(void *name) {
  for (int i = 0; i < 30000; i++) {
    int file = open(name, O_CREAT | O_WRONLY, 0644);
    CHECK(write(file, "x", 1) == 1 && !close(file));
  }
  return NULL;
}

/* Two threads open their files again and again, and a third gets the same numbers for its pipes. */
static void reused_by_threads(void) {
  pthread_t threads[] = {start_thread(reopen, "data1"), start_thread(reopen, "data2")};
  for (int i = 0, ends[2]; i < 30000; i++) {
    char bytes[9] = "";
    CHECK(!pipe(ends) && write(ends[1], bytes, 9) == 9 && read(ends[0], bytes, 9) == 9);
    CHECK(!close(ends[0]) && !close(ends[1]));
  }
  for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}

int main(int argc, char **argv) {
  SCENARIO(reused_by_threads);
  SCENARIO(plain);
  SCENARIO(cancelled);
  SCENARIO(vforked);
  SCENARIO(reused);
  SCENARIO(signalled);
  SCENARIO(filtered);
  SCENARIO(around_the_hooks);
  SCENARIO(many);
  SCENARIO(stuck);
}
#endif
