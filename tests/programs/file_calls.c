/* Uses files through each kind of POSIX and stdio call, beside a pipe, a socket and a device, which are no files. */
#include "check.h"
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <wchar.h>

static char block[100000];
/* A fortified build checks a size or a flag only if it is not a constant. */
static volatile int some = 777, reading = O_RDONLY;

static void posix(void) {
  struct iovec parts[] = {{block, 10}, {block + 10, 5000}};
  int file = open("data.posix", O_CREAT | O_RDWR, 0644);
  for (int i = 0; i < 50; i++) CHECK(write(file, block, 100 + i) == 100 + i); /* the small writes */
  CHECK(pwrite(file, block, sizeof block, 9000) == sizeof block);
  CHECK(writev(file, parts, 2) == 5010 && pwritev(file, parts, 2, 7) == 5010 && pwritev2(file, parts, 1, 3, 0) == 10);
  CHECK(!fsync(file) && !fdatasync(file) && !close(file));

  file = openat(AT_FDCWD, "data.posix", reading);
  CHECK(pread(file, block, some, 5) == some && readv(file, parts, 2) == 5010 && preadv(file, parts, 2, 1) == 5010);
  while (read(file, block, 9 * some) > 0) {}
  CHECK(write(file, block, 1) < 0 && errno == EBADF);

  int copy = creat("data.copy", 0644), other = dup(copy);
  off_t from = 0;
  CHECK(sendfile(copy, file, &from, 3000) == 3000 && write(other, block, 11) == 11);
  CHECK(!close(other) && !close(copy) && !close(file));
  CHECK(open("data.missing", reading) < 0 && errno == ENOENT);
}

static void streams(void) {
  char line[64];
  FILE *file = fopen("data.stdio", "w");
  for (int i = 0; i < 5000; i++) fprintf(file, "%d %f\n", i, i / 7.0), fputc('\n', file);
  CHECK(fwrite(block, 1, sizeof block, file) == sizeof block && !fclose(file));
  file = fopen("data.stdio", "r");
  for (int i = 0; i < 10000; i++) CHECK(fgets(line, sizeof line, file));
  CHECK(fread(block, 1, sizeof block, file) == sizeof block && !fclose(file));

  file = fopen("data.wide", "w");
  for (int i = 0; i < 2000; i++) fwprintf(file, L"%d\n", i);
  CHECK(!fclose(file));
  /* This one is written only by `exit`. */
  fputs("the last words", fopen("data.unclosed", "w"));
}

static void by_path(void) {
  CHECK(!mkdir("folder", 0755));
  int folder = open("folder", O_RDONLY | O_DIRECTORY);
  for (int i = 0; i < 3; i++) {
    CHECK(!close(creat("data.draft", 0644)) && !rename("./data.draft", "data.old"));
    CHECK(!renameat(folder, "../data.old", AT_FDCWD, "data.older"));
    CHECK(!(i == 0 ? unlink("data.older") : i == 1 ? remove("folder/../data.older") : unlinkat(folder, "../data.older", 0)));
  }
  CHECK(unlink("data.older") < 0 && errno == ENOENT && unlink((char *)(long)some) < 0 && errno == EFAULT);
  CHECK(!close(folder) && !rmdir("folder"));
}

static void no_files(void) {
  int ends[4], null = open("/dev/null", O_WRONLY);
  CHECK(!pipe(ends) && !socketpair(AF_UNIX, SOCK_STREAM, 0, ends + 2));
  for (int i = 0; i < 500; i++) {
    CHECK(write(ends[1], block, 4000) == 4000 && read(ends[0], block, 4000) == 4000);
    CHECK(write(ends[3], block, 4000) == 4000 && read(ends[2], block, 4000) == 4000);
    CHECK(write(null, block, 4000) == 4000);
  }
}

int main(void) {
  for (int i = 0; i < LENGTH(block); i++) block[i] = i % 251;
  posix();
  streams();
  by_path();
  no_files();
}
