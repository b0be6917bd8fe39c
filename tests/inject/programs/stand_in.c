/* A BLAS whose dgemm computes nothing, but shows who was called and how.
 *
 * -DMARK=x     what it leaves in c[0]; c[1] gets the hidden string lengths
 * -DSLEEP_MS=x how long it takes, on the test's clock if it has one; $MS_N sets that for order N
 * -DANNOUNCE   print a line as it begins
 * -DWIDE       64-bit integers under the plain names
 * -DNO_IDAMAX  nothing by which to tell the width, since dgemm clears nothing
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef MARK
#define MARK 1
#endif
#ifndef SLEEP_MS
#define SLEEP_MS 0
#endif
#ifdef WIDE
typedef long integer;
#else
typedef int integer;
#endif

void advance_clock(double seconds) __attribute__((weak));

void dgemm_(char *ta, char *tb, integer *m, integer *n, integer *k, double *alpha, double *a,
            integer *lda, double *b, integer *ldb, double *beta, double *c, integer *ldc,
            size_t ta_length, size_t tb_length) {
#ifdef ANNOUNCE
    puts("called");
#endif
    char name[32];
    sprintf(name, "MS_%d", (int)*n);
    double ms = getenv(name) ? atof(getenv(name)) : SLEEP_MS;
    if (advance_clock) advance_clock(ms / 1000);
    else if (ms) usleep(ms * 1000);
    c[0] = MARK;
    c[1] = 100 * ta_length + tb_length;
}

/* MKL's name for dgemm_, used here for something else. */
double dgemm(double a, double b, double c, double d, double e, double f, double g, double h, long i) {
    return a + b + c + d + e + f + g + h + i;
}

#ifndef NO_IDAMAX
integer idamax_(integer *n, double *x, integer *step) { return *n < 1 ? 0 : 2; }
#endif
