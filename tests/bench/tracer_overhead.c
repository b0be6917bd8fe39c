/* Workloads for tracer_overhead.py. For each line "TINY ORDER ROUNDS" of its input it makes, ROUNDS
 * times, TINY 4x4 products and then one of ORDER. It prints its wall time, then its time in the
 * latter or, if ORDER is 0, the time by which rounds stalled. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void dgemm_(const char *, const char *, const int *, const int *, const int *, const double *, const double *,
            const int *, const double *, const int *, const double *, double *, const int *);

enum { LARGEST = 2000 };
static double a[LARGEST * LARGEST], c[LARGEST * LARGEST];

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void multiply(int n) {
    const double one = 1, zero = 0;
    dgemm_("N", "N", &n, &n, &n, &one, a, &n, a, &n, &zero, c, &n);
}

/* What a round took beyond the quickest of late, if that is more than the machine's speed varies. */
static double stall(double took) {
    static double recent[64];
    static unsigned count;
    double least = recent[count++ % 64] = took;
    for (unsigned i = 0; i < 64 && i < count; i++)
        least = recent[i] < least ? recent[i] : least;
    return took > 1.5 * least ? took - least : 0;
}

int main(void) {
    for (int i = 0; i < LARGEST * LARGEST; i++)
        a[i] = c[i] = drand48();
    setlinebuf(stdout);
    puts("ready");
    for (int tiny, order, rounds; scanf("%d %d %d", &tiny, &order, &rounds) == 3 && order <= LARGEST;) {
        double start = seconds(), large = 0;
        for (int round = 0; round < rounds; round++) {
            double began = seconds();
            for (int i = 0; i < tiny; i++)
                multiply(4);
            double between = seconds();
            if (order > 0)
                multiply(order);
            large += order > 0 ? seconds() - between : stall(between - began);
        }
        printf("took %f %f\n", seconds() - start, large);
    }
}
