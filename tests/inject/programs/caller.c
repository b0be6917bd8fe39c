/* A plug-in that calls whichever dgemm it was linked to. */
void dgemm_(char *, char *, int *, int *, int *, double *, double *, int *, double *, int *, double *,
            double *, int *, long, long);

/* An alpha of zero keeps the call on the CPU. */
int mark(void) {
    int n = 2;
    double zero = 0, a[4] = {0}, c[4] = {0};
    dgemm_("N", "N", &n, &n, &n, &zero, a, &n, a, &n, &zero, c, &n, 1, 1);
    return c[0];
}
