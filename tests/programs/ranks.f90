! A synthetic MPI job. Each rank multiplies matrices ROUNDS times, and after each all add up a result.
program ranks
  use mpi
  implicit none
  integer, parameter :: n = 900
  double precision, allocatable :: a(:, :), c(:, :)
  double precision :: total
  character(16) :: argument
  integer :: round, rounds, rank, error
  call get_command_argument(1, argument)
  read (argument, *) rounds
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  allocate (a(n, n), c(n, n))
  do round = 1, rounds
    a = round
    call dgemm('N', 'N', n, n, n, 1d0, a, n, a, n, 0d0, c, n)
    call MPI_Allreduce(c(1, 1), total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  end do
  if (rank == 0) print '(f0.0)', total
  call MPI_Finalize(error)
end program
