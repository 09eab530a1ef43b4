! Relaxes a plate's temperature with OpenMP. Each thread has a private array in thread-local storage.
program jacobi
  implicit none
  integer, parameter :: n = 200
  real(8), allocatable :: plate(:, :), next(:, :)
  real(8), save :: scratch(n, n)
  !$omp threadprivate(scratch)
  real(8) :: change
  integer :: step, j

  allocate (plate(0:n + 1, 0:n + 1), source=0d0)
  plate(0, :) = 100
  next = plate
  do step = 1, 20
    change = 0
    !$omp parallel do reduction(max:change)
    do j = 1, n
      scratch(:, j) = plate(0:n - 1, j) + plate(2:n + 1, j) + plate(1:n, j - 1) + plate(1:n, j + 1)
      next(1:n, j) = scratch(:, j) / 4
      change = max(change, maxval(abs(next(1:n, j) - plate(1:n, j))))
    end do
    plate = next
  end do
  print '(2f16.8)', sum(plate), change
end program
