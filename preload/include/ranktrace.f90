! Name the phases of your program for ranktrace: the twin of ranktrace.h. SPDX-License-Identifier: MIT OR Apache-2.0
!
! Compile this file with your own; there is nothing to link. Trailing blanks are no part of a name.
module ranktrace
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: ranktrace_begin, ranktrace_end, ranktrace_marker, ranktrace_counter

  interface ranktrace_counter
    module procedure count_double, count_float, count_int32, count_int64
  end interface

  interface
    function confstr(name, answer, length) bind(c, name='confstr')
      import :: c_int, c_intptr_t, c_size_t
      integer(c_int), value :: name
      integer(c_intptr_t), intent(inout) :: answer
      integer(c_size_t), value :: length
      integer(c_size_t) :: confstr
    end function
  end interface

  abstract interface
    subroutine recorder(kind, name, length, number) bind(c)
      import :: c_char, c_double, c_int, c_size_t
      integer(c_int), value :: kind
      character(kind=c_char), intent(in) :: name(*)
      integer(c_size_t), value :: length
      real(c_double), value :: number
    end subroutine
  end interface

  ! libtrace.so answers this name with the address of its recording function. The C library leaves the answer alone.
  integer(c_int), parameter :: query = int(z'52547631', c_int)
  integer(c_intptr_t), parameter :: unasked = 1
  ! 0 if the program is not being traced. Threads that ask at once store the same word.
  integer(c_intptr_t), volatile, save :: known = unasked

contains

  ! All are recursive, so that threads may be in them at once.
  recursive subroutine record(kind, name, number)
    integer(c_int), intent(in) :: kind
    character(len=*), intent(in) :: name
    real(c_double), intent(in) :: number
    integer(c_intptr_t) :: address
    integer(c_size_t) :: length
    procedure(recorder), pointer :: entry

    address = known
    if (address == unasked) then
      address = 0
      length = confstr(query, address, c_sizeof(address))
      known = address
    end if
    if (address == 0) return
    call c_f_procpointer(transfer(address, c_null_funptr), entry)
    length = len_trim(name, c_size_t)
    call entry(kind, name, length, number)
  end subroutine

  recursive subroutine ranktrace_begin(name)
    character(len=*), intent(in) :: name
    call record(0_c_int, name, 0.0_c_double)
  end subroutine

  ! With no name, it ends this thread's innermost region.
  recursive subroutine ranktrace_end(name)
    character(len=*), intent(in), optional :: name
    if (present(name)) then
      call record(1_c_int, name, 0.0_c_double)
    else
      call record(1_c_int, '', 0.0_c_double)
    end if
  end subroutine

  recursive subroutine ranktrace_marker(name)
    character(len=*), intent(in) :: name
    call record(2_c_int, name, 0.0_c_double)
  end subroutine

  recursive subroutine count_double(name, number)
    character(len=*), intent(in) :: name
    real(c_double), intent(in) :: number
    call record(3_c_int, name, number)
  end subroutine

  recursive subroutine count_float(name, number)
    character(len=*), intent(in) :: name
    real(c_float), intent(in) :: number
    call count_double(name, real(number, c_double))
  end subroutine

  recursive subroutine count_int32(name, number)
    character(len=*), intent(in) :: name
    integer(c_int32_t), intent(in) :: number
    call count_double(name, real(number, c_double))
  end subroutine

  recursive subroutine count_int64(name, number)
    character(len=*), intent(in) :: name
    integer(c_int64_t), intent(in) :: number
    call count_double(name, real(number, c_double))
  end subroutine
end module
