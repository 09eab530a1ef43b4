! Does nothing but write numbers as text, and read them again.
program file_text
  implicit none
  real(8) :: values(3)
  integer :: i

  open (10, file='data')
  do i = 1, 150000
    write (10, '(3es24.15)') i/7d0, i/9d0, i/11d0
  end do
  rewind (10)
  do i = 1, 150000
    read (10, *) values
  end do
end program
