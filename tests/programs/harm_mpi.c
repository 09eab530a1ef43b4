/* Correct MPI programs that strain the tracer's memory, its locks or its names for code. With PLUGIN, their plug-in. */
#include "check.h"
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <mpi.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>

#ifdef PLUGIN
void solve(void) { MPI_Barrier(MPI_COMM_WORLD), getpid(); }
#else

static char **arguments;

/* Leaves so many MiB of address space beside those in use. */
static void limit_address_space(long mib) {
  long pages;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(fscanf(file, "%ld", &pages) == 1 && !fclose(file));
  CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){4096 * pages + (mib << 20), RLIM_INFINITY}));
}

/* With a second number, under a limit that leaves so many MiB for the requests. */
static void many_pending(void) {
  int out = 0, count = atoi(arguments[2]), *in = malloc(count * sizeof *in);
  MPI_Request *requests = malloc(count * sizeof *requests);
  if (arguments[3]) limit_address_space(atoi(arguments[3]));
  for (int i = 0; i < count; i++) MPI_Irecv(in + i, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, requests + i);
  for (int i = 0; i < count; i++) MPI_Send(&out, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
  MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
}

static sigjmp_buf back;
static ElfW(Addr) tracer[2];
static volatile int jumps, is_armed;

static int find_tracer(struct dl_phdr_info *object, size_t size, void *unused) {
  for (int i = 0; strstr(object->dlpi_name, "libtrace") && i < object->dlpi_phnum; i++)
    if (object->dlpi_phdr[i].p_type == PT_LOAD && object->dlpi_phdr[i].p_flags & PF_X)
      tracer[0] = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr, tracer[1] = tracer[0] + object->dlpi_phdr[i].p_memsz;
  return 0;
}

static int is_inside_mpi(void) {
  void *frames[64];
  Dl_info object;
  for (int i = backtrace(frames, LENGTH(frames)); i-- > 0;)
    if (dladdr(frames[i], &object) && strstr(object.dli_fname, "libmpi")) return 1;
  return 0;
}

/* A jump out of MPI's own code would harm MPI, so this jumps only out of the tracer's. */
static void jump_out_of_the_tracer(int signal, siginfo_t *info, void *context) {
  ElfW(Addr) at = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  if (is_armed && tracer[0] <= at && at < tracer[1] && !is_inside_mpi()) jumps++, siglongjmp(back, 1);
}

static void jumps_out_of_hooks(void) {
  static volatile int round;
  /* The first backtrace loads a library, which a handler must not do. */
  dl_iterate_phdr(find_tracer, NULL), is_inside_mpi();
  sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = jump_out_of_the_tracer, .sa_flags = SA_SIGINFO}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
  sigsetjmp(back, 1);
  for (is_armed = 1; tracer[0] && jumps < 500; round++) {
    MPI_Datatype type;
    MPI_Comm comm;
    MPI_Type_contiguous(2, MPI_INT, &type), MPI_Type_commit(&type), MPI_Type_free(&type);
    if (round % 16 == 0) MPI_Comm_dup(MPI_COMM_SELF, &comm), MPI_Barrier(comm), MPI_Comm_free(&comm);
  }
  is_armed = 0;
  for (int i = 0; i < 10; i++) MPI_Bcast(&i, 1, MPI_INT, 0, MPI_COMM_WORLD);
}

static void many_live_datatypes(void) {
  static MPI_Datatype types[5000];
  static char bytes[LENGTH(types)];
  for (int i = 0; i < LENGTH(types); i++) MPI_Type_contiguous(i + 1, MPI_CHAR, types + i), MPI_Type_commit(types + i);
  for (int i = 0; i < LENGTH(types); i++) MPI_Bcast(bytes, 1, types[i], 0, MPI_COMM_WORLD), MPI_Type_free(types + i);
}

/* Enters the plug-in's directory, loads it by a relative path, and leaves before it calls it. */
static void loads_by_a_relative_path(void) {
  CHECK(!chdir(arguments[2]));
  void *plugin = dlopen("./harm_mpi", RTLD_NOW);
  CHECK(plugin && !chdir("/"));
  ((void (*)(void))dlsym(plugin, "solve"))();
}

/* Rank 1 is stopped in the middle of its computing, until its child wakes it two seconds later. */
static void rank_1_is_stopped(void) {
  int rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1 && !fork()) usleep(2000000), kill(getppid(), SIGCONT), _exit(0);
  for (volatile long i = 0; i < 100000000; i++)
    if (rank == 1 && i == 1000000) raise(SIGSTOP);
  MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
  arguments = argv;
  MPI_Init(NULL, NULL);
  SCENARIO(many_pending);
  SCENARIO(jumps_out_of_hooks);
  SCENARIO(many_live_datatypes);
  SCENARIO(rank_1_is_stopped);
  SCENARIO(loads_by_a_relative_path);
  MPI_Finalize();
}
#endif
