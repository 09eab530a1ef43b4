/* Prints what this mpi.h says of everything that the library assumes about it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define NUMBER(name) printf(#name " %lld\n", (long long)(intptr_t)(name))
#define HANDLE(name) handle(#name, (uintptr_t)(name))

static void handle(const char *name, uintptr_t value) {
  Dl_info info;
  if (dladdr((void *)value, &info) && info.dli_saddr == (void *)value)
    printf("%s %s\n", name, info.dli_sname);
  else
    printf("%s %llu\n", name, (unsigned long long)value);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  printf("handles %zu %zu %zu %zu %zu %zu\n", sizeof(MPI_Comm), sizeof(MPI_Datatype), sizeof(MPI_Request),
         sizeof(MPI_Message), sizeof(MPI_Win), sizeof(MPI_Group));
  printf("wide %zu %zu\n", sizeof(MPI_File), sizeof(MPI_Count));
  printf("status %zu %zu %zu %zu\n", sizeof(MPI_Status), offsetof(MPI_Status, MPI_SOURCE),
         offsetof(MPI_Status, MPI_TAG), offsetof(MPI_Status, MPI_ERROR));
  NUMBER(MPI_ANY_SOURCE), NUMBER(MPI_ANY_TAG), NUMBER(MPI_PROC_NULL), NUMBER(MPI_ROOT), NUMBER(MPI_UNDEFINED);
  NUMBER(MPI_STATUS_IGNORE), NUMBER(MPI_STATUSES_IGNORE), NUMBER(MPI_IN_PLACE), NUMBER(MPI_SUCCESS);
  NUMBER(MPI_ERR_TRUNCATE), NUMBER(MPI_ERR_IN_STATUS), NUMBER(MPI_ERR_PENDING), NUMBER(MPI_LOCK_EXCLUSIVE);
  NUMBER(MPI_CART), NUMBER(MPI_GRAPH), NUMBER(MPI_DIST_GRAPH);
  printf("levels %d %d %d %d\n", MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED, MPI_THREAD_MULTIPLE);
  NUMBER(MPI_ERR_BUFFER), NUMBER(MPI_ERR_COUNT), NUMBER(MPI_ERR_TYPE), NUMBER(MPI_ERR_TAG), NUMBER(MPI_ERR_COMM),
  NUMBER(MPI_ERR_RANK), NUMBER(MPI_ERR_REQUEST), NUMBER(MPI_ERR_ROOT), NUMBER(MPI_ERR_GROUP), NUMBER(MPI_ERR_OP),
  NUMBER(MPI_ERR_TOPOLOGY), NUMBER(MPI_ERR_DIMS), NUMBER(MPI_ERR_ARG), NUMBER(MPI_ERR_WIN), NUMBER(MPI_ERR_LOCKTYPE),
  NUMBER(MPI_ERR_RMA_SYNC), NUMBER(MPI_ERR_RMA_RANGE), NUMBER(MPI_ERR_DISP), NUMBER(MPI_ERR_FILE),
  NUMBER(MPI_ERR_AMODE), NUMBER(MPI_ERR_OTHER), NUMBER(MPI_ERR_INTERN), NUMBER(MPI_ERR_ACCESS),
  NUMBER(MPI_ERR_BAD_FILE), NUMBER(MPI_ERR_FILE_EXISTS), NUMBER(MPI_ERR_IO), NUMBER(MPI_ERR_NO_MEM),
  NUMBER(MPI_ERR_NO_SPACE), NUMBER(MPI_ERR_NO_SUCH_FILE), NUMBER(MPI_ERR_QUOTA), NUMBER(MPI_ERR_READ_ONLY);
  HANDLE(MPI_SUM), HANDLE(MPI_MAX), HANDLE(MPI_MIN), HANDLE(MPI_LOR), HANDLE(MPI_LAND), HANDLE(MPI_MAXLOC),
  HANDLE(MPI_MINLOC), HANDLE(MPI_BOR), HANDLE(MPI_BAND), HANDLE(MPI_PROD), HANDLE(MPI_LXOR), HANDLE(MPI_BXOR),
  HANDLE(MPI_OP_NULL), HANDLE(MPI_WIN_NULL);
  HANDLE(MPI_COMM_WORLD), HANDLE(MPI_COMM_SELF), HANDLE(MPI_COMM_NULL), HANDLE(MPI_REQUEST_NULL);
  HANDLE(MPI_DATATYPE_NULL), HANDLE(MPI_BYTE), HANDLE(MPI_NO_OP);
  printf("double %llu\n", (unsigned long long)(uintptr_t)MPI_DOUBLE);

  /* A message of 3 * 2^32 + 5 bytes. */
  MPI_Status status = {0};
  uint32_t words[8] = {0};
  MPI_Status_set_elements_x(&status, MPI_BYTE, (3LL << 32) + 5);
  memcpy(words, &status, sizeof status);
  printf("size %u %u %u %u %u %u\n", words[0], words[1], words[2], words[3], words[4], words[5]);
  return MPI_Finalize();
}
