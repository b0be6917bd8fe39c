# A fixed list of Julia operations, made once a line arrives on standard input.
using LinearAlgebra

a, b, square = rand(130, 90), rand(90, 110), rand(120, 120)
definite = square + square' + 240I

println("ready")
flush(stdout)
readline()
for _ in 1:3
    a * b
end
square \ square[:, 1:7]
cholesky(definite)
eigen(Symmetric(definite))
qr(a)
println("done")
