/* An OMPT tool that counts parallel regions. */
#include <stdio.h>

static int regions;

static void begin(void) { regions++; }
static void finalize(void) { printf("tool saw %d regions\n", regions); }

static int initialize(void *(*look_up)(const char *)) {
  ((int (*)(int, void (*)(void)))look_up("ompt_set_callback"))(3, begin);
  return 1;
}

void *ompt_start_tool(void) {
  static void *tool[] = {initialize, finalize, NULL};
  return tool;
}
