/* As the serial builds of some packages have it: a library with MPI's names and one rank, and a program that uses it. */
#include "check.h"

#ifdef LIBRARY
int MPI_Init(int *argc, char ***argv) { return 0; }
int MPI_Comm_rank(int comm, int *rank) { return *rank = 0; }
int MPI_Barrier(int comm) { return 0; }
int MPI_Finalize(void) { return 0; }
#else
int MPI_Init(int *, char ***), MPI_Comm_rank(int, int *), MPI_Barrier(int), MPI_Finalize(void);

int main(int argc, char **argv) {
  int rank;
  CHECK(!MPI_Init(&argc, &argv) && !MPI_Comm_rank(0, &rank) && !MPI_Barrier(0) && !MPI_Finalize());
  SAY("rank %d", rank);
}
#endif
