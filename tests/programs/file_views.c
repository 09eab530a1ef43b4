/* Two ranks write a file in turns of 4 kB, collectively and each by itself, and read it back. */
#include "world.h"

enum { PIECE = 1024, PIECES = 64 };
static int out[PIECE * PIECES], in[PIECE * PIECES];

int main(void) {
  MPI_File file;
  MPI_Datatype every_other;
  start_mpi();
  for (int i = 0; i < LENGTH(out); i++) out[i] = 2 * i + rank;
  MPI_Type_vector(PIECES, PIECE, 2 * PIECE, MPI_INT, &every_other);
  MPI_Type_commit(&every_other);
  CHECK(!MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
  MPI_File_set_view(file, rank * PIECE * sizeof(int), MPI_INT, every_other, "native", MPI_INFO_NULL);
  MPI_File_write_all(file, out, LENGTH(out), MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_sync(file);
  MPI_File_write_at(file, 0, out, PIECE, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_sync(file);
  MPI_File_read_at_all(file, 0, in, LENGTH(in), MPI_INT, MPI_STATUS_IGNORE);
  CHECK(!memcmp(in, out, sizeof in));
  MPI_File_close(&file);
  MPI_Type_free(&every_other);
  MPI_Finalize();
}
