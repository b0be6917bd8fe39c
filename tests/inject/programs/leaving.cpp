// Leaves LAPACK through xerbla, by an exception as Octave does or by longjmp as R does, and then
// makes a good call from deeper in the stack.
#include <cmath>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

extern "C" {
void dpotrf_(const char *, int *, double *, int *, int *, size_t);
void dgees_(const char *, const char *, int (*)(double *, double *), int *, double *, int *, int *,
            double *, double *, double *, int *, double *, int *, int *, int *, size_t, size_t);
}

static bool throwing;
static std::jmp_buf landing;
static int n = 60, info;

extern "C" void xerbla_(const char *name, int *position, size_t) {
    std::printf("%.6s %d\n", name, *position);
    if (throwing) throw std::string("left");
    std::longjmp(landing, 1);
}

static std::vector<double> identity() {
    std::vector<double> a(n * n);
    for (int i = 0; i < n; i++) a[i * n + i] = 1;
    return a;
}

static void invalid_call() {
    int short_stride = 1;
    static auto a = identity();
    dpotrf_("L", &n, a.data(), &short_stride, &info, 1);
}

// The outer call is valid, so the shim has a frame on the stack when the error comes.
static void error_inside_a_call() {
    static auto a = identity(), work = identity();
    int size = n * n, count, flags[60];
    double re[60], im[60];
    auto select = [](double *, double *) { return invalid_call(), 0; };
    dgees_("N", "S", select, &n, a.data(), &n, &count, re, im, re, &n, work.data(), &size, flags, &info, 1, 1);
}

static void __attribute__((noinline)) good_call() {
    volatile char depth[8192];
    for (auto &byte : depth) byte = 0;
    auto a = identity();
    dpotrf_("L", &n, a.data(), &n, &info, 1);
    std::printf("info %d\n", info);
}

int main(int, char **argv) {
    throwing = !std::strcmp(argv[1], "throw");
    for (auto call : {invalid_call, error_inside_a_call}) {
        try {
            if (!setjmp(landing)) call();
        } catch (const std::string &) {
        }
        good_call();
    }
}
