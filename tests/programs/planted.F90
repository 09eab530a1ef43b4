! Known amounts of work and sleep, each under a caller of its own. It prints them as planted.c does.
module planted
  use iso_c_binding
  implicit none
  interface
    integer(c_int) function usleep(us) bind(c)
      import
      integer(c_int), value :: us
    end function
  end interface
  real(8), volatile :: sink = 0
contains
  real(8) function wall()
    integer(8) :: count, rate
    call system_clock(count, rate)
    wall = real(count, 8) / rate
  end function

  real(8) function cpu()
    call cpu_time(cpu)
  end function

  subroutine burn(seconds)
    real(8) :: seconds, start
    integer :: i
    start = cpu()
    do while (cpu() < start + seconds)
      do i = 1, 100000
        sink = sink + 1
      end do
    end do
  end subroutine

  subroutine heavy()
    call burn(0.03d0)
    sink = 0
  end subroutine

  subroutine light()
    call burn(0.01d0)
    sink = 1
  end subroutine

  subroutine nap()
    sink = usleep(20000)
  end subroutine
end module

program main
  use planted
  real(8) :: start, times(3), before
  integer :: round
  start = wall()
  times = 0
  do round = 1, 20
    before = cpu()
    call heavy()
    times(1) = times(1) + cpu() - before
    before = cpu()
    call light()
    times(2) = times(2) + cpu() - before
    before = wall()
    call nap()
    times(3) = times(3) + wall() - before
  end do
  print '(a, f9.6)', 'main heavy ', times(1), 'main light ', times(2), 'main nap ', times(3), 'main life ', wall() - start
end program
