// With LIBRARY, a dgemv that takes 100 s on the test's clock. Otherwise a program that calls it
// twenty times, and with an argument rewrites the matrix before each.
#include <stdlib.h>

#ifdef LIBRARY
void advance_clock(double seconds);
void dgemv_() { advance_clock(100); }
int idamax_(int *n) { return *n < 1 ? 0 : 2; }
#else
void dgemv_();

int main(int count, char **words) {
    int n = 1500, step = 1;
    double *a = calloc(n * n, 8), *x = calloc(n, 8), *y = calloc(n, 8), one = 1;
    for (int call = 0; call < 20; call++) {
        for (int i = 0; count > 1 && i < n * n; i++) a[i] = call;
        dgemv_("N", &n, &n, &one, a, &n, x, &step, &one, y, &step);
    }
}
#endif
