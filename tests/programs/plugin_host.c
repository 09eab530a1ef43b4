/* Links to no MPI. Runs the main of the library argv[1], loaded with local scope, and says if MPI became global. */
#include "check.h"
#include <dlfcn.h>

static void show_scope(const char *when) {
  SAY("%s: MPI is %s", when, dlsym(RTLD_DEFAULT, "MPI_Comm_rank") ? "global" : "local");
}

int main(int argc, char **argv) {
  void *plugin = dlopen(argv[1], RTLD_LOCAL | (strcmp(argv[2], "lazy") ? RTLD_NOW : RTLD_LAZY));
  CHECK(plugin);
  show_scope("loaded");
  int (*plugin_main)(int, char **) = dlsym(plugin, "main");
  int status = plugin_main(1, argv);
  show_scope("finished");
  return status;
}
