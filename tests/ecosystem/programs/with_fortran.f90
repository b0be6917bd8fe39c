! A fixed list of BLAS and LAPACK calls, made once a line arrives on standard input.
! With -fdefault-integer-8 it suits a library whose integers have 64 bits.
program with_fortran
  use, intrinsic :: iso_fortran_env, only: output_unit
  implicit none
  interface
    subroutine cblas_dgemm(order, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc) bind(c)
      integer, value :: order, ta, tb, m, n, k, lda, ldb, ldc
      double precision, value :: alpha, beta
      double precision :: a(*), b(*), c(*)
    end subroutine
  end interface
  integer, parameter :: column_major = 102, no_transpose = 111, n = 120
  double precision, save :: a(130, 90), b(90, 110), c(130, 130), square(n, n), definite(n, n)
  double precision, save :: factor(n, n), values(n), work(40000)
  integer :: i, info, pivots(n), iwork(1000)

  call random_number(a)
  call random_number(b)
  call random_number(square)
  definite = square + transpose(square)
  do i = 1, n
    definite(i, i) = definite(i, i) + 2*n
  end do

  print '(a)', 'ready'
  flush (output_unit)
  read (*, *)
  do i = 1, 2
    call dgemm('N', 'N', 130, 110, 90, 1d0, a, 130, b, 90, 0d0, c, 130)
  end do
  call cblas_dgemm(column_major, no_transpose, no_transpose, 130, 110, 90, &
                   1d0, a, 130, b, 90, 0d0, c, 130)
  call dsyrk('U', 'N', 130, 90, 1d0, a, 130, 0d0, c, 130)
  call dgesv(n, 7, square, n, pivots, c, 130, info)
  if (info /= 0) error stop 'dgesv'
  factor = definite
  call dpotrf('L', n, factor, n, info)
  if (info /= 0) error stop 'dpotrf'
  call dsyevd('V', 'L', n, definite, n, values, work, -1, iwork, -1, info)
  call dsyevd('V', 'L', n, definite, n, values, work, size(work), iwork, size(iwork), info)
  if (info /= 0) error stop 'dsyevd'
  print '(a)', 'done'
end program
