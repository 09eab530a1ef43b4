! The twin of regions.py.
#include "ranktrace.f90"

program regions
  use ranktrace
  implicit none
  character(len=40) :: padded = 'solve'
  integer :: step

  do step = 1, 3
    call ranktrace_begin('step')
    call ranktrace_begin(padded)
    call ranktrace_counter('residual', 1d0 / step)
    call ranktrace_end('solve')
    call ranktrace_counter('cells', 10 * step)
    call ranktrace_marker('stepped')
    call ranktrace_end()
  end do
  print '(a)', 'done'
end program
