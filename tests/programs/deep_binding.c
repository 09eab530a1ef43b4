/* A host that loads the plug-in argv[1] (this file with -DPLUGIN) with RTLD_DEEPBIND, so that the plug-in's own libraries
 * come before any preloaded one. argv[2] is "now" or "lazy", and argv[3] says who starts MPI:
 *   host     the host, before it loads the plug-in
 *   plug-in  the plug-in, so that the host makes no MPI call
 *   other    a second copy of the plug-in, argv[4], which is loaded afterwards in the usual way
 * With -DNO_MPI the host is not linked to MPI. */
#ifdef PLUGIN
#include "world.h"

void begin(void) { MPI_Init(NULL, NULL); }
void end(void) { MPI_Finalize(); }

void solve(void) {
  static int (*volatile barrier)(MPI_Comm) = MPI_Barrier;
  int box[3] = {0};
  find_place();
  MPI_Sendrecv_replace(box, 3, MPI_INT, 1 - rank, 0, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE); /* in the plug-in */
  PMPI_Bcast(box, 2, MPI_INT, 0, WORLD);
  barrier(WORLD);
}

#else
#include "check.h"
#include <dlfcn.h>

static void call(void *library, const char *name) {
  CHECK(library && dlsym(library, name));
  ((void (*)(void))dlsym(library, name))();
}

int main(int argc, char **argv) {
  const int flags = RTLD_DEEPBIND | (strcmp(argv[2], "lazy") ? RTLD_NOW : RTLD_LAZY);
#ifndef NO_MPI
  int MPI_Init(int *, char ***), MPI_Finalize(void);
  if (!strcmp(argv[3], "host")) {
    MPI_Init(NULL, NULL);
    void *plugin = dlopen(argv[1], flags);
    call(plugin, "solve");
    dlclose(plugin);
    return MPI_Finalize();
  }
#endif
  void *plugin = dlopen(argv[1], flags), *starter = argc > 4 ? dlopen(argv[4], RTLD_NOW) : plugin;
  call(starter, "begin");
  call(plugin, "solve");
  call(starter, "end");
  SAY("MPI is %s", dlsym(RTLD_DEFAULT, "MPI_Comm_rank") ? "global" : "local");
}
#endif
