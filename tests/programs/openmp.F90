! The planted faults of openmp.c, in Fortran.
module work
  use, intrinsic :: iso_c_binding
  implicit none
  integer, parameter :: steps = 20
  interface
    integer(c_int) function clock_gettime(clock, time) bind(c)
      import
      integer(c_int), value :: clock
      integer(c_long) :: time(2)
    end function
  end interface
contains
  real(8) function cpu_seconds()
    integer(c_long) :: time(2)
    cpu_seconds = clock_gettime(3, time)
    cpu_seconds = time(1) + time(2) / 1d9
  end function

  subroutine burn(ms)
    integer, intent(in) :: ms
    integer, volatile :: count
    real(8) :: last
    last = cpu_seconds() + ms / 1d3
    do while (cpu_seconds() < last)
      count = 0
      do while (count < 200000)
        count = count + 1
      end do
    end do
  end subroutine

  subroutine uneven(slow)
    integer, intent(in) :: slow
    integer :: i
    !$omp parallel do schedule(static) ! uneven loop
    do i = 0, 1
      call burn(merge(30, 10, i == slow))
    end do
  end subroutine

  subroutine even(ms)
    integer, intent(in) :: ms
    integer :: i
    !$omp parallel do schedule(static)
    do i = 0, 1
      call burn(ms)
    end do
  end subroutine

  subroutine assemble()
    call burn(30) ! alone
  end subroutine

  subroutine contended()
    integer :: step
    !$omp parallel private(step)
    do step = 1, steps
      !$omp critical ! contended section
      call burn(15)
      !$omp end critical
    end do
    !$omp end parallel
  end subroutine
end module

program planted
  use omp_lib
  use work
  implicit none
  character(20) :: name
  integer :: step
  call get_command_argument(1, name)
  call omp_set_num_threads(2)
  do step = 1, steps
    if (name == "uneven") call uneven(1)
    if (name == "alternating") call uneven(mod(step, 2))
    if (name == "serial") call assemble()
    if (name == "serial") call even(10)
    if (name == "balanced") call even(25)
  end do
  if (name == "critical") call contended()
  print "(a, f6.3)", "saving", steps * merge(0.015, 0.010, name == "serial" .or. name == "critical")
end program
