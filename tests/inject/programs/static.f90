! Calls whose results are known, on parts of larger arrays whose other entries must stay as they are.
program static
  implicit none
  integer, parameter :: n = 70, ld = 75
  double precision :: a(ld, n), b(ld, n), c(ld, n), x(2*n), y(2*n), w(n), z(n, n), work(30000)
  integer :: i, info, found, pivots(n + 1), support(2*n), iwork(1000)

  call random_number(b)
  a = -7
  a(:n, :) = b(:n, :) + transpose(b(:n, :))
  do i = 1, n
    a(i, i) = a(i, i) + 2*n
  end do

  c = -7
  call dgemm('N', 'T', n, n, n, 1d0, a, ld, b, ld, 0d0, c, ld)
  call check('dgemm', c(:n, :) - matmul(a(:n, :), transpose(b(:n, :))), c(n + 1:, :))
  c = -7
  call dsyrk('U', 'N', n, n, 1d0, a, ld, 0d0, c, ld)
  call check('dsyrk', c(:1, :) - matmul(a(:1, :), a(:n, :)), c(2:, :1))

  x = 1
  y = -7
  call dgemv('N', n, n, 1d0, a, ld, x, 2, 0d0, y, -2)
  call check('dgemv', reshape(y(2*n - 1:1:-2) - sum(a(:n, :), 2), [n, 1]), reshape(y(2::2), [n, 1]))

  c = a
  pivots = -7
  x(:n) = sum(a(:n, :), 2)
  call dgesv(n, 1, c, ld, pivots, x, n, info)
  if (info /= 0 .or. any(pivots /= [(i, i=1, n), -7])) error stop 'pivots'
  call check('dgesv', reshape(x(:n) - 1, [n, 1]), c(n + 1:, :))

  ! Only the largest eigenvalue is in the range.
  c = a
  z = -7
  call dsyevr('V', 'V', 'L', n, c, ld, 2.5d0*n, 1d9, 0, 0, 0d0, found, w, z, n, support, &
              work, size(work), iwork, size(iwork), info)
  if (info /= 0 .or. found /= 1 .or. work(1) < n) error stop 'found'
  call check('dsyevr', matmul(a(:n, :), z(:, :1)) - w(1)*z(:, :1), z(:, 2:))

  c = 0
  call dpotrf('L', n, c, ld, info)
  print '(a, i0)', 'singular at ', info

contains
  subroutine check(name, error, untouched)
    character(*) :: name
    double precision :: error(:, :), untouched(:, :)
    if (.not. all(abs(error) < 1d-8) .or. any(untouched /= -7)) error stop name
  end subroutine
end program
