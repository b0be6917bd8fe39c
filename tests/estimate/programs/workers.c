/* A synthetic extension module, whose own threads call dgemm and run no Python. */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

void dgemm_(const char *, const char *, const int *, const int *, const int *, const double *, const double *,
            const int *, const double *, const int *, const double *, double *, const int *);

enum { ORDER = 500 };

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Multiplies for a second. */
void *multiply(void *unused) {
    const int n = ORDER;
    const double one = 1;
    double *a = calloc(2 * n * n, sizeof *a);
    for (double end = seconds() + 1; seconds() < end;)
        dgemm_("N", "N", &n, &n, &n, &one, a, &n, a, &n, &one, a + n * n, &n); // multiply
    free(a);
    return unused;
}

/* The caller waits for a worker, as under JAX, or works beside it, as under OpenMP. */
void with_worker(int caller_works) {
    pthread_t worker;
    pthread_create(&worker, NULL, multiply, NULL);
    if (caller_works)
        multiply(NULL);
    pthread_join(worker, NULL);
}
