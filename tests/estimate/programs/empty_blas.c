/* A BLAS that takes no memory and no time, but is long enough to be redirected. */
void dgemm_(void) { __asm__(".fill 8, 1, 0x90"); }
