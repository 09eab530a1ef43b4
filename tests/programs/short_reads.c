/* One rank asks for 400 bytes in each form of read, where the file has only 32 left. For each form, it saves the bytes
 * that MPI says it has read. With an argument it ignores the statuses. */
#include "world.h"

enum { ROUNDS = 20 };
static int box[100], ignores;
static MPI_File file;
static MPI_Request request;
static MPI_Status filled;

static void save_bytes(const char *function) {
  int bytes;
  MPI_Get_count(&filled, MPI_BYTE, &bytes);
  save_figure(function, ROUNDS * bytes);
}

/* Often enough for the recorder to take its short cuts for repeated calls. */
#define READ(function, ending, ...)                              \
  for (int round = 0; round < ROUNDS; round++) {                 \
    MPI_Status *status = ignores ? MPI_STATUS_IGNORE : &filled;  \
    MPI_File_seek(file, 8, MPI_SEEK_SET);                        \
    MPI_File_seek_shared(file, 8, MPI_SEEK_SET);                 \
    function(file, __VA_ARGS__), ending;                         \
    if (!ignores && round == 0) save_bytes(#function);           \
  }
#define ASKED box, 100, MPI_INT
#ifdef OPEN_MPI
/* It never completes a nonblocking or split read that meets the end of the file. */
#define NONBLOCKING box, 8, MPI_INT
#else
#define NONBLOCKING ASKED
#endif

static void test_until_done(MPI_Status *status) {
  for (int done = 0; !done;) MPI_Test(&request, &done, status);
}

int main(int argc, char **argv) {
  ignores = argc > 1;
  start_mpi();
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  MPI_File_open(WORLD, "./data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
  MPI_File_write_at(file, 0, box, 10, MPI_INT, MPI_STATUS_IGNORE);
  READ(MPI_File_read, (void)0, ASKED, status);
  READ(MPI_File_read_at, (void)0, 4000, ASKED, status);
  READ(MPI_File_read_all, (void)0, ASKED, status);
  READ(MPI_File_read_shared, (void)0, ASKED, status);
  READ(MPI_File_read_ordered, (void)0, ASKED, status);
  READ(MPI_File_iread, MPI_Wait(&request, status), NONBLOCKING, &request);
  READ(MPI_File_iread_at, test_until_done(status), 8, NONBLOCKING, &request);
  READ(MPI_File_read_all_begin, MPI_File_read_all_end(file, box, status), NONBLOCKING);
  READ(MPI_File_read_ordered_begin, MPI_File_read_ordered_end(file, box, status), NONBLOCKING);
  /* Some MPIs leave this status as it was. */
  memset(&filled, 1, sizeof filled);
  MPI_File_read_at_all(file, 0, box, 0, MPI_INT, &filled);
  MPI_File_close(&file);
  MPI_Finalize();
}
