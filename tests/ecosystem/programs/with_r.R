# A fixed list of R operations, made once a line arrives on standard input.
set.seed(1)
a <- matrix(runif(130 * 90), 130)
b <- matrix(runif(90 * 110), 90)
square <- matrix(runif(120 * 120), 120)
definite <- square + t(square) + 240 * diag(120)

cat("ready\n")
flush(stdout())
line <- readLines("stdin", n = 1)
for (i in 1:3) result <- a %*% b
result <- tcrossprod(a)
# R opens its LAPACK module only here.
result <- solve(square, square[, 1:7])
result <- chol(definite)
result <- eigen(definite, symmetric = TRUE)
result <- qr(a)
cat("done\n")
