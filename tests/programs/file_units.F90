! Writes and reads formatted, unformatted and direct units. It leaves one for the runtime to close.
program file_units
  implicit none
  real(8) :: values(40000), value
  integer :: i

  values = 0.5d0
  open (10, file='data.formatted')
  open (11, file='data.unformatted', form='unformatted')
  open (12, file='data.direct', access='direct', recl=800)
  do i = 1, 5000
    write (10, '(i8, es20.10)') i, i/7d0
  end do
  write (11) values
  write (11) values(1:10)
  do i = 20, 1, -1
    write (12, rec=i) values(1:100)
  end do
  rewind (10)
  rewind (11)
  do while (i < 5000)
    read (10, *) i, value
  end do
  read (11) values
  close (10)
  close (11)
  close (12)
  open (13, file='data.unclosed')
  write (13, *) value
end program
