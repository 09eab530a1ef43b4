/* Name the phases of your program for ranktrace. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * There is nothing to link, so you may copy this file into your project. In a program that is not being traced, a call
 * tests a pointer and returns. With RANKTRACE_DISABLE defined, or anywhere but on Linux, it compiles to nothing.
 *
 * All four are thread-safe and keep errno. A name is copied at once, up to 128 bytes of UTF-8.
 */
#ifndef RANKTRACE_H
#define RANKTRACE_H

#include <errno.h>
#include <stddef.h>

#ifdef __GNUC__
#define RANKTRACE_INLINE_ static __inline__ __attribute__((__unused__))
#else
#define RANKTRACE_INLINE_ static inline
#endif

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__linux__) && defined(__GNUC__) && !defined(RANKTRACE_DISABLE)

/* libtrace.so answers this name with the address of its recording function. The C library does not know the name, and
 * leaves the buffer alone. Under an alias, since <unistd.h> hides confstr in strict C. */
extern size_t ranktrace_confstr_(int, char *, size_t) __asm__("confstr");
#define RANKTRACE_QUERY_ 0x52547631

typedef void (*ranktrace_recorder_)(int, const char *, size_t, double);

RANKTRACE_INLINE_ void ranktrace_ignore_(int kind, const char *name, size_t length, double value) {
  (void)kind, (void)name, (void)length, (void)value;
}

RANKTRACE_INLINE_ void ranktrace_record_(int kind, const char *name, double value) {
  static ranktrace_recorder_ known;
  ranktrace_recorder_ recorder = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (!recorder) {
    int saved = errno;
    char answer[sizeof recorder];
    recorder = ranktrace_ignore_;
    __builtin_memcpy(answer, &recorder, sizeof answer);
    ranktrace_confstr_(RANKTRACE_QUERY_, answer, sizeof answer);
    __builtin_memcpy(&recorder, answer, sizeof answer);
    __atomic_store_n(&known, recorder, __ATOMIC_RELAXED);
    errno = saved;
  }
  if (recorder != ranktrace_ignore_) recorder(kind, name, __SIZE_MAX__, value);
}

#else

RANKTRACE_INLINE_ void ranktrace_record_(int kind, const char *name, double value) {
  (void)kind, (void)name, (void)value;
}

#endif

/* Starts a region on this thread, inside those that are open there. */
RANKTRACE_INLINE_ void ranktrace_begin(const char *name) { ranktrace_record_(0, name, 0); }

/* Ends this thread's innermost region of that name, or with NULL its innermost of all. */
RANKTRACE_INLINE_ void ranktrace_end(const char *name) { ranktrace_record_(1, name, 0); }

/* Notes a moment. */
RANKTRACE_INLINE_ void ranktrace_marker(const char *name) { ranktrace_record_(2, name, 0); }

/* Notes the value that something has now. */
RANKTRACE_INLINE_ void ranktrace_counter(const char *name, double value) { ranktrace_record_(3, name, value); }

#ifdef __cplusplus
}

#if __cplusplus >= 201103L
namespace ranktrace {
namespace {

/* A region that lasts as long as this object: ranktrace::Region region("solve"); */
class Region {
 public:
  explicit Region(const char *name) { ranktrace_begin(name); }
  ~Region() { ranktrace_end(nullptr); }
  Region(const Region &) = delete;
  Region &operator=(const Region &) = delete;
};

}
}
#endif
#endif

#endif
