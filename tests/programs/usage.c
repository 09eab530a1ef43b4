/* Known amounts of CPU time, sleep, faults and kernel time, each in a region of its own. */
#include "check.h"
#include "work.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>

static char buffer[1 << 20];

static void heavy(void) { BURN_MS(400); }
static void light(int ms) { BURN_MS(ms); }

static void both_functions(void) {
  MARK(); /* before both */
  heavy();
  light(200);
  MARK(); /* after both */
}

static void light_alone(void) {
  MARK();
  light(100);
  MARK();
}

static void compute(void) { both_functions(), light_alone(); }

/* The region's time off the core is at least that of the code inside the marks, and at most that of the code around them. */
static void sleeps(void) {
  long around = -WALL_US(), queued = -queued_us();
  MARK();
  long inside = CPU_US();
  inside -= WALL_US();
  for (int nap = 0; nap < 3; nap++) usleep(130000);
  inside += WALL_US();
  inside -= CPU_US();
  MARK();
  queued += queued_us();
  around += WALL_US();
  save_figure("least_off_us", inside);
  save_figure("most_off_us", around);
  save_figure("queued_us", queued);
}

static void many_faults(void) {
  MARK();
  touch_pages(20000);
  MARK();
}

static void few_faults(void) {
  MARK();
  touch_pages(3000);
  MARK();
}

static void no_faults(void) {
  MARK();
  BURN_MS(100);
  MARK();
}

static void faults(void) { many_faults(), no_faults(), few_faults(); }

static void system_calls(void) {
  int zeros = open("/dev/zero", O_RDONLY);
  /* So large that the way in and out of the kernel takes no time to speak of. */
  static char large[16 << 20];
  memset(large, 1, sizeof large);
  MARK();
  FOR_CPU_MS(500) CHECK(read(zeros, large, sizeof large) > 0);
  MARK();
  no_faults();
}

static void loopback(void) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t length = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0), near = socket(AF_INET, SOCK_STREAM, 0), on = 1;
  CHECK(!bind(listener, (void *)&address, length) && !listen(listener, 1));
  CHECK(!getsockname(listener, (void *)&address, &length) && !connect(near, (void *)&address, length));
  CHECK(!setsockopt(near, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
  int far = accept(listener, NULL, NULL);
  MARK();
  FOR_CPU_MS(400) for (int turn = 0; turn < 50; turn++) {
    CHECK(send(near, buffer, 8192, 0) == 8192 && recv(far, buffer, 8192, MSG_WAITALL) == 8192);
  }
  MARK();
}

static void ignore(int number) {}

static void signals(void) {
  pid_t process = getpid(), thread = gettid();
  signal(SIGUSR1, ignore);
  MARK();
  FOR_CPU_MS(400) for (int turn = 0; turn < 100; turn++) tgkill(process, thread, SIGUSR1);
  MARK();
}

static void faulting(void) {
  MARK();
  FOR_CPU_MS(400) touch_pages(500);
  MARK();
}

static void kernel_groups(void) { loopback(), signals(), faulting(); }

static pthread_barrier_t start_line;

/* Saves the least and the most time that its region can have been off the core. */
static void *rival(void *name) {
  char figure[32];
  wait_to_be_watched();
  pthread_barrier_wait(&start_line);
  long around = -WALL_US();
  MARK();
  long inside = -WALL_US(), burnt = -CPU_US();
  BURN_MS(300);
  burnt += CPU_US();
  inside += WALL_US();
  MARK();
  around += WALL_US();
  sprintf(figure, "%s_least_us", (char *)name), save_figure(figure, inside - burnt);
  sprintf(figure, "%s_most_us", (char *)name), save_figure(figure, around - burnt);
  return NULL;
}

/* To be run on one core. */
static void rivals(void) {
  pthread_barrier_init(&start_line, NULL, 2);
  pthread_t first = start_thread(rival, "first"), second = start_thread(rival, "second");
  pthread_join(first, NULL), pthread_join(second, NULL);
}

/* Returns the CPU time of its thread so far. */
static void *mixed_work(void *unused) {
  touch_pages(30000);
  BURN_MS(1000);
  return (void *)CPU_US();
}

static void two_busy_threads(void) {
  pthread_t other = start_thread(mixed_work, NULL);
  void *own_us = mixed_work(NULL), *others_us;
  pthread_join(other, &others_us);
  save_figure("threads_us", (long)own_us + (long)others_us);
}

static void *sleep_and_end(void *turn) { return usleep(50000 + 7000 * (long)turn), NULL; }

static void sleepers(void) {
  pthread_t team[16];
  for (long turn = 0; turn < LENGTH(team); turn++) team[turn] = start_thread(sleep_and_end, (void *)turn);
  usleep(400000);
  for (int turn = 0; turn < LENGTH(team); turn++) pthread_join(team[turn], NULL);
}

static void save_resources(void) {
  struct rusage used;
  CHECK(!getrusage(RUSAGE_SELF, &used));
  save_figure("user_us", used.ru_utime.tv_sec * 1000000 + used.ru_utime.tv_usec);
  save_figure("system_us", used.ru_stime.tv_sec * 1000000 + used.ru_stime.tv_usec);
  save_figure("minor_faults", used.ru_minflt);
  save_figure("voluntary_switches", used.ru_nvcsw);
  save_figure("involuntary_switches", used.ru_nivcsw);
  save_figure("peak_kib", peak_memory_kib());
}

int main(int argc, char **argv) {
  long start = WALL_US();
  start_recording();
  SCENARIO(compute);
  SCENARIO(sleeps);
  SCENARIO(faults);
  SCENARIO(system_calls);
  SCENARIO(kernel_groups);
  SCENARIO(rivals);
  SCENARIO(sleepers);
  SCENARIO(two_busy_threads);
  save_resources();
  save_figure("real_us", WALL_US() - start);
}
