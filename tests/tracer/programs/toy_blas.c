/* A synthetic library with BLAS's signatures, whose calls last as long as a test wants.
 * It has few functions, so it is quick to probe with perf links too. */
#include <time.h>

/* Its own loop, so that CPU samples land in this library and not in the clock's code. */
static void spin(long microseconds) {
    struct timespec from, now;
    clock_gettime(CLOCK_MONOTONIC, &from);
    while (microseconds > 0) {
        for (volatile int i = 0; i < 5000; i++) {
        }
        clock_gettime(CLOCK_MONOTONIC, &now);
        if ((now.tv_sec - from.tv_sec) * 1000000 + (now.tv_nsec - from.tv_nsec) / 1000 >= microseconds)
            break;
    }
}

/* Lasts m - 1 microseconds, unless it is given no options or m is beyond a minute. */
void dgemm_(const char *transa, const char *transb, const int *m, const int *n, const int *k) {
    (void)transb, (void)n, (void)k;
    if (transa && *transa && *m < 60000000)
        spin(*m - 1);
}

void cblas_dgemm(int order, int transa, int transb, int m, int n, int k) {
    (void)order, (void)transa, (void)transb;
    dgemm_("N", "N", &n, &m, &k);
}

/* Runs until *info is nonzero, with a dgemm of 0.2 ms in every 10 ms. */
void dsyevd_(const char *jobz, const char *uplo, const int *n, double *a, const int *lda, double *w,
             double *work, const int *lwork, int *iwork, const int *liwork, volatile int *info) {
    (void)jobz, (void)uplo, (void)a, (void)lda, (void)w, (void)work, (void)lwork, (void)iwork, (void)liwork;
    int m = 201;
    while (!*info) {
        dgemm_("N", "N", &m, n, n);
        spin(10000);
    }
}

/* Not traced. Lasts n microseconds. */
void dscal_(const int *n) { spin(*n); }

/* Calls itself with a smaller order, down to 1. */
void dpotrf_(const char *uplo, const int *n) {
    int smaller = *n - 1;
    if (smaller > 0)
        dpotrf_(uplo, &smaller);
}

void dlauum_(const int *n) { spin(*n); }

/* Ends with a jump, like the reference dpotri. */
__attribute__((optimize("O2"))) void dpotri_(const char *uplo, const int *n) {
    (void)uplo;
    dlauum_(n);
}
