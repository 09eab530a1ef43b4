/* Threads, namespaces, clocks and plug-ins that a program may meet. Each recorded call is a sem_wait. */
#include "check.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <threads.h>
#include <time.h>

static void record(void) {
  sem_t ready;
  CHECK(sem_init(&ready, 0, 1) == 0 && sem_wait(&ready) == 0);
}

static void *idle(void *unused) { return unused; }

static void start_recording(void) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, idle, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static int run_c11(void *unused) { return record(), 0; }
static _Atomic int fired;
static void on_timer(union sigval unused) { record(), fired++; }

/* The C library starts these itself, and not through pthread_create's public name. */
static void unseen_threads(void) {
  timer_t timer;
  start_recording();
  for (int i = 0; i < 3000; i++) {
    thrd_t thread;
    CHECK(thrd_create(&thread, run_c11, NULL) == thrd_success && thrd_join(thread, NULL) == thrd_success);
  }
  struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = on_timer};
  CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  for (int i = 0; i < 20; i++) {
    CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL) == 0);
    while (fired <= i) usleep(100);
  }
  save_figure("peak_kib", peak_memory_kib());
}

/* The kernel refuses these to a process with a second thread. Without privilege it may refuse them anyway. */
static void namespaces(void) {
  record();
  SAY("setns: %d", setns(open("/proc/self/ns/mnt", O_RDONLY), CLONE_NEWNS) ? errno : 0);
  SAY("unshare: %d", unshare(CLONE_NEWUSER) ? errno : 0);
}

/* 200 calls, each on the next core. With clock_steps.c, the wall clock is set back an hour, and later forward. */
static void wandering(void) {
  cpu_set_t allowed, one;
  long *step = dlsym(RTLD_DEFAULT, "wall_clock_step");
  start_recording();
  CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  for (int i = 0, core = 0; i < 200; i++) {
    do core = (core + 1) % CPU_SETSIZE;
    while (!CPU_ISSET(core, &allowed));
    CPU_ZERO(&one);
    CPU_SET(core, &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    if (step) *step = i < 50 ? 0 : i < 150 ? -3600 : 3600;
    record(), usleep(1500);
  }
}

static void *call_plugin(const char *name, const char *function, int calls) {
  void *plugin = dlopen(name, RTLD_NOW);
  CHECK(plugin);
  void (*run)(void) = dlsym(plugin, function);
  while (calls--) run();
  return plugin;
}

/* By bare name, which only this program's RUNPATH leads to. Each has thread-local storage. */
static void many_plugins(void) {
  char name[32];
  start_recording();
  for (int i = 0; i < 100; i++) sprintf(name, "plugin%d.so", i), call_plugin(name, "first", 1);
}

static void one_address_twice(void) {
  void *addresses[2];
  start_recording();
  for (int i = 0; i < 2; i++) {
    void *plugin = call_plugin(i ? "./second.so" : "./first.so", i ? "second" : "first", 3 + i);
    addresses[i] = dlsym(plugin, i ? "second" : "first");
    CHECK(dlclose(plugin) == 0);
  }
  save_figure("reused", addresses[0] == addresses[1]);
}

int main(int argc, char **argv) {
  SCENARIO(unseen_threads);
  SCENARIO(namespaces);
  SCENARIO(wandering);
  SCENARIO(many_plugins);
  SCENARIO(one_address_twice);
}
