! The plug-in of deep_binding.c, in Fortran.
subroutine solve() bind(c)
  use mpi
  implicit none
  integer :: box(3), rank, error
  box = 0
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Sendrecv_replace(box, 3, MPI_INTEGER, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  call MPI_Bcast(box, 2, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
  call MPI_Barrier(MPI_COMM_WORLD, error)
end subroutine
