/* Two ranks share a file. Behind the collective calls, MPI exchanges the data by its own public functions. */
#include "world.h"

int main(void) {
  int out[64], in[64];
  MPI_File file;
  MPI_Datatype every_other;
  MPI_Request request;
  start_mpi();
  for (int i = 0; i < 64; i++) out[i] = 2 * i + rank;
  MPI_Type_vector(64, 1, 2, MPI_INT, &every_other);
  MPI_Type_commit(&every_other);
  CHECK(!MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
  MPI_File_set_view(file, rank * sizeof(int), MPI_INT, every_other, "native", MPI_INFO_NULL);
  MPI_Type_free(&every_other);

  MPI_File_write_all(file, out, 32, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_write_at(file, 32, &out[32], 8, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_write_at_all_begin(file, 40, &out[40], 4, MPI_INT);
  MPI_File_write_at_all_end(file, &out[40], MPI_STATUS_IGNORE);
  MPI_File_sync(file);

  MPI_File_read_at_all(file, 0, in, 40, MPI_INT, MPI_STATUS_IGNORE);
  MPI_File_iread_at(file, 40, &in[40], 1, MPI_INT, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(!memcmp(in, out, 41 * sizeof(int)));
  MPI_File_close(&file);
  MPI_Finalize();
}
