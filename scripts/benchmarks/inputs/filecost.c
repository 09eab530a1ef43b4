/* filecost KERNEL CALLS: makes one kind of small call on a descriptor again and again, and prints what it took. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double cpu_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

static void *rest(void *unused) {
  pause();
  return unused;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  long calls = atol(argv[2]), failures = 0;
  int file = open("data", O_CREAT | O_RDWR, 0644), device = open("/dev/null", O_WRONLY);
  FILE *stream = fopen("/dev/null", "w");
  char bytes[8] = "";
  if (file < 0 || device < 0 || !stream || write(file, bytes, 8) != 8) return 1;
  /* An MPI program has a second thread, and with one glibc locks its streams and readies its calls for cancellation. */
  pthread_t thread;
  if (pthread_create(&thread, NULL, rest, NULL)) return 1;
  /* The recorder's start is no part of a call's cost. */
  usleep(300000);

  double start = cpu_seconds();
  if (!strcmp(argv[1], "file"))
    for (long call = 0; call < calls; call++) failures += pread(file, bytes, 8, 0) != 8;
  else if (!strcmp(argv[1], "device"))
    for (long call = 0; call < calls; call++) failures += write(device, bytes, 8) != 8;
  else
    for (long call = 0; call < calls; call++) failures += fputc('x', stream) == EOF;
  printf("{\"cpu_seconds\": %f}\n", cpu_seconds() - start);
  return failures > 0;
}
