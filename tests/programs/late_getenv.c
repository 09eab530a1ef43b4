/* A library to preload, which ends the process if the tracer reads the environment, itself or through a translated
 * message, once the program has begun. */
#include "check.h"
#include <dlfcn.h>

static int has_begun, (*real_main)(int, char **, char **);

static void refuse_the_tracer(void *caller) {
  Dl_info object;
  CHECK(!has_begun || !dladdr(caller, &object) || !strstr(object.dli_fname, "libtrace"));
}

char *getenv(const char *name) {
  refuse_the_tracer(__builtin_return_address(0));
  return secure_getenv(name);
}

int __xpg_strerror_r(int code, char *text, size_t size) {
  refuse_the_tracer(__builtin_return_address(0));
  return snprintf(text, size, "%s", strerror(code)), 0;
}

static int begin(int argc, char **argv, char **environment) { return has_begun = 1, real_main(argc, argv, environment); }

int __libc_start_main(int (*main)(int, char **, char **), int argc, char **argv, void *a, void *b, void *c, void *d) {
  int (*real)(void *, int, char **, void *, void *, void *, void *) = dlsym(RTLD_NEXT, "__libc_start_main");
  return real_main = main, real(begin, argc, argv, a, b, c, d);
}
