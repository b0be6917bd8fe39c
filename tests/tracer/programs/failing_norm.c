/* Preloaded, it has LAPACK report an error from inside the SVD of a matrix with 7 rows. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

typedef double norm(const char *, const int *, const int *, const double *, const int *, double *, size_t);

double dlange_(const char *kind, const int *m, const int *n, const double *a, const int *lda, double *work,
               size_t length) {
    if (*m == 7)
        ((void (*)(const char *, const int *, size_t))dlsym(RTLD_DEFAULT, "xerbla_"))("DLANGE", m, 6);
    return ((norm *)dlsym(RTLD_NEXT, "dlange_"))(kind, m, n, a, lda, work, length);
}
