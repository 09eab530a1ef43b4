! MPE's logging API from Fortran.
program mpe_api
  use mpi
  implicit none
  include 'mpe_logf.h'
  integer :: error, first, last, note, at
  character(len=32) :: bytes

  call MPI_Init(error)
  error = MPE_Init_log()
  error = MPE_Log_get_state_eventIDs(first, last)
  error = MPE_Log_get_solo_eventID(note)
  error = MPE_Describe_info_state(first, last, 'solve   ', 'red', 'steps=%d')
  error = MPE_Describe_comm_event(MPI_COMM_WORLD, note, 'note', 'blue', ' ')
  error = MPE_Log_event(first, 0, '')
  error = MPE_Log_bare_event(note)
  at = 0
  if (MPE_Log_pack(bytes, at, 'd', 1, 42) /= MPE_LOG_OK) stop 1
  error = MPE_Log_info_event(last, bytes)
  error = MPE_Finish_log('mine ')
  call MPI_Finalize(error)
end program
