// Leaves the real dgemm through its error handler, by an exception and by longjmp, and goes on.
#include <csetjmp>
#include <cstdio>
#include <stdexcept>
#include <unistd.h>
#include <vector>

extern "C" void dgemm_(const char *, const char *, const int *, const int *, const int *, const double *,
                       const double *, const int *, const double *, const int *, const double *, double *,
                       const int *);

static std::jmp_buf back;
static bool jump;
static std::vector<double> a(200 * 200), c(200 * 200);

extern "C" void xerbla_() {
    if (jump)
        std::longjmp(back, 1);
    throw std::invalid_argument("xerbla");
}

__attribute__((noinline)) static void multiply(int n, int ld) {
    const double one = 1;
    dgemm_("N", "N", &n, &n, &n, &one, a.data(), &ld, a.data(), &ld, &one, c.data(), &ld);
}

// Calls from below the abandoned frame, where it could pass for the caller.
__attribute__((noinline)) static void multiply_deeper(int n) {
    volatile char gap[4096];
    gap[0] = 0;
    multiply(n + gap[0], n);
}

int main() {
    // More often than a thread has room for open calls.
    for (volatile int round = 0; round < 20; round = round + 1) {
        jump = round % 2;
        try {
            if (!setjmp(back)) {
                multiply(7, 1);
                return 1;
            }
        } catch (const std::invalid_argument &) {
        }
        if (round >= 18)
            usleep(500000);
        multiply_deeper(5);
        multiply(200, 200);
    }
    std::puts("survived");
}
