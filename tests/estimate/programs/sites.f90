! Calls dgemm from two places, three times as often from the first.
subroutine often(n, a, c)
  integer :: n, i
  double precision :: a(n, n), c(n, n)
  do i = 1, 24
    call dgemm('N', 'N', n, n, n, 1d0, a, n, a, n, 0d0, c, n) ! often
  end do
end subroutine

program sites
  integer, parameter :: n = 600
  double precision, allocatable :: a(:, :), c(:, :)
  allocate(a(n, n), c(n, n), source=1d0)
  call often(n, a, c)
  do i = 1, 8
    call dgemm('N', 'N', n, n, n, 1d0, a, n, a, n, 0d0, c, n) ! seldom
  end do
end program
