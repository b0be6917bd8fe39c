/* Usage: ROUTINE M N K THREADS CALLS. Prints the nanoseconds that one small call takes: the median
 * batch of CALLS in each thread, and of those the slowest. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BATCHES = 51, LARGEST = 64 };

/* The stand-in library has only dgemm. */
void dgemm_(), dtrsm_() __attribute__((weak)), dcopy_() __attribute__((weak));
void dgemv_() __attribute__((weak));

static int solving, copying, vector, m, n, k, calls;

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static int rising(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static void *measure(void *result) {
    double a[LARGEST * LARGEST] = {0}, b[LARGEST * LARGEST] = {0}, c[LARGEST * LARGEST];
    double one = 1, zero = 0, each[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = now_ns();
        for (int call = 0; call < calls; call++) {
            if (solving)
                dtrsm_("L", "L", "N", "U", &m, &n, &one, a, &m, b, &m);
            else if (copying)
                dcopy_(&m, a, &n, b, &k);
            else if (vector)
                dgemv_("N", &m, &n, &one, a, &m, b, &k, &zero, c, &k);
            else
                dgemm_("N", "N", &m, &n, &k, &one, a, &m, b, &k, &zero, c, &m);
        }
        each[batch] = (now_ns() - start) / calls;
    }
    qsort(each, BATCHES, sizeof *each, rising);
    *(double *)result = each[BATCHES / 2];
    return NULL;
}

int main(int argc, char **argv) {
    solving = !strcmp(argv[1], "dtrsm"), copying = !strcmp(argv[1], "dcopy");
    vector = !strcmp(argv[1], "dgemv");
    m = atoi(argv[2]), n = atoi(argv[3]), k = atoi(argv[4]), calls = atoi(argv[6]);
    int count = atoi(argv[5]);
    pthread_t threads[count];
    double results[count], slowest = 0;
    for (int i = 0; i < count; i++) pthread_create(threads + i, NULL, measure, results + i);
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        if (results[i] > slowest) slowest = results[i];
    }
    printf("%f\n", slowest);
}
