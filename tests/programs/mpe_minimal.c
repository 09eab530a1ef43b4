/* libtrace.so defines every function that this calls, so a linker may think that it needs no MPI. */
#include <mpe.h>

int main(int argc, char **argv) { return MPI_Init(&argc, &argv) || MPE_Log_bare_event(5000) || MPI_Finalize(); }
