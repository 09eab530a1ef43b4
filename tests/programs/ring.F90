! The twin of ring.c, in the binding that -DMPIF_H, -DUSE_MPI or -DUSE_MPI_F08 picks.
program ring
#if defined(USE_MPI_F08)
  use mpi_f08
#elif defined(USE_MPI)
  use mpi
#endif
  implicit none
#if defined(MPIF_H)
  include 'mpif.h'
#endif
#if defined(USE_MPI_F08)
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: statuses(2)
#else
  integer :: requests(2), statuses(MPI_STATUS_SIZE, 2)
#endif
  integer :: rank, ranks, next, previous, round, i, total, error, outbox(16)
  integer, volatile :: inbox(16)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  next = modulo(rank + 1, ranks)
  previous = modulo(rank - 1, ranks)
  outbox = [(rank + i, i = 0, 15)]
  total = 0
  do round = 1, 5
    call MPI_Irecv(inbox, 16, MPI_INTEGER, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, requests(1), error)
    call MPI_Send(outbox, 10, MPI_INTEGER, next, 1, MPI_COMM_WORLD, error)
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE, error)
    total = total + inbox(10)
    call MPI_Irecv(inbox, 16, MPI_INTEGER, previous, 2, MPI_COMM_WORLD, requests(1), error)
    call MPI_Isend(outbox, 3, MPI_INTEGER, next, 2, MPI_COMM_WORLD, requests(2), error)
    call MPI_Waitall(2, requests, statuses, error)
    total = total + inbox(3)
    call MPI_Sendrecv(outbox, 7, MPI_INTEGER, next, 3, inbox, 16, MPI_INTEGER, previous, 3, MPI_COMM_WORLD, &
                      MPI_STATUS_IGNORE, error)
    total = total + inbox(7)
  end do
  call MPI_Bcast(outbox, 4, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  call MPI_Barrier(MPI_COMM_WORLD, error)
  print '(a, i0, a, i0)', 'rank ', rank, ' sum ', total
  call MPI_Finalize(error)
end program ring
