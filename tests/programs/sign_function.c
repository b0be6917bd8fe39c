/* Counts a synthetic matrix's unstable modes by Newton's iteration for its sign: sign_function N */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void dgetrf_(int *m, int *n, double *a, int *lda, int *pivots, int *info);
void dgetri_(int *n, double *a, int *lda, int *pivots, double *work, int *lwork, int *info);

int main(int argc, char **argv) {
    int n = argc > 1 ? atoi(argv[1]) : 5000, lwork = 64 * n, info = 0;
    size_t count = (size_t)n * n;
    double *x = malloc(count * sizeof *x), *inverse = malloc(count * sizeof *x);
    double *work = malloc(lwork * sizeof *work), trace = 0;
    int *pivots = malloc(n * sizeof *pivots);
    if (!x || !inverse || !work || !pivots) return 1;

    for (size_t i = 0; i < count; i++) x[i] = (drand48() - 0.5) / sqrt(n);
    for (size_t i = 0; i < (size_t)n; i++) x[i * n + i] += i % 3 ? -2 : 2;
    for (int step = 0; step < 6; step++) {
        memcpy(inverse, x, count * sizeof *x);
        dgetrf_(&n, &n, inverse, &n, pivots, &info);
        if (!info) dgetri_(&n, inverse, &n, pivots, work, &lwork, &info);
        if (info) return 1;
        for (size_t i = 0; i < count; i++) x[i] = (x[i] + inverse[i]) / 2;
    }
    for (size_t i = 0; i < (size_t)n; i++) trace += x[i * n + i];
    printf("%.17g\n", (n + trace) / 2);
    return 0;
}
