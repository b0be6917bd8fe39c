% A fixed list of Octave operations, made once a line arrives on standard input.
rand("seed", 1);
a = rand(130, 90);
b = rand(90, 110);
square = rand(120);
definite = square + square' + 240 * eye(120);

disp("ready");
fflush(stdout);
fread(stdin, 1);
for i = 1:3
  result = a * b;
end
result = a * a';
result = square \ square(:, 1:7);
result = chol(definite);
result = eig(definite);
result = svd(a);
disp("done");
