/* The ranks write rows of one dataset through parallel HDF5. Then rank 0 reads it by itself. */
#include "world.h"
#include <hdf5.h>

enum { COLUMNS = 50000 };
static double row[COLUMNS], all[2 * COLUMNS];

static void save(void) {
  hid_t access = H5Pcreate(H5P_FILE_ACCESS), creation = H5Pcreate(H5P_DATASET_CREATE);
  /* With the time in it, the file would differ between runs. */
  CHECK(H5Pset_fapl_mpio(access, WORLD, MPI_INFO_NULL) >= 0 && H5Pset_obj_track_times(creation, 0) >= 0);
  hid_t file = H5Fcreate("data.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access);
  hid_t whole = H5Screate_simple(2, (hsize_t[]){size, COLUMNS}, NULL);
  hid_t own = H5Screate_simple(1, (hsize_t[]){COLUMNS}, NULL);
  hid_t set = H5Dcreate2(file, "field", H5T_NATIVE_DOUBLE, whole, H5P_DEFAULT, creation, H5P_DEFAULT);
  CHECK(H5Sselect_hyperslab(whole, H5S_SELECT_SET, (hsize_t[]){rank, 0}, NULL, (hsize_t[]){1, COLUMNS}, NULL) >= 0);
  CHECK(H5Dwrite(set, H5T_NATIVE_DOUBLE, own, whole, H5P_DEFAULT, row) >= 0);
  CHECK(H5Dclose(set) >= 0 && H5Fclose(file) >= 0);
}

static void load(void) {
  hid_t file = H5Fopen("data.h5", H5F_ACC_RDONLY, H5P_DEFAULT), set = H5Dopen2(file, "field", H5P_DEFAULT);
  CHECK(H5Dread(set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, all) >= 0);
  CHECK(all[COLUMNS + 5] == 6 && H5Dclose(set) >= 0 && H5Fclose(file) >= 0);
}

int main(void) {
  start_mpi();
  for (int i = 0; i < COLUMNS; i++) row[i] = rank + i;
  save();
  MPI_Barrier(WORLD);
  if (rank == 0) load();
  MPI_Finalize();
}
