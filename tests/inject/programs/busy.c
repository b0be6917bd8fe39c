/* Eight threads that call, allocate, load a library and fork, until a line of input arrives. It then
 * prints how many results were wrong, and how many milliseconds a ninth thread was held up at most.
 *
 * The argument is a library like stand_in.c.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef void gemm(char *, char *, int *, int *, int *, double *, double *, int *, double *, int *,
                  double *, double *, int *, size_t, size_t);
gemm dgemm_;

static atomic_int is_over, wrong;
static char *library;
static double longest_s;

static double product(gemm *function, int n) {
    double a[n * n], c[n * n], one = 1, zero = 0;
    for (int i = 0; i < n * n; i++) a[i] = 2, c[i] = -1;
    function("N", "N", &n, &n, &n, &one, a, &n, a, &n, &zero, c, &n, 1, 1);
    return c[0] + c[n * n - 1];
}

static void call_tiny(void) { wrong += product(dgemm_, 2) != 16; }

static void call_large(void) { wrong += product(dgemm_, 130) != 8 * 130; }

static void allocate(void) {
    size_t size = 1 + rand() % 300000;
    free(realloc(memset(malloc(size), 1, size), 2 * size));
}

/* The stand-in sets only the first entries, and cannot be told the width of. */
static void load(void) {
    void *handle = dlopen(library, RTLD_NOW);
    wrong += product(dlsym(handle, "dgemm_"), 2) != 0;
    dlclose(handle);
    usleep(500);
}

static void bear(void) {
    int status;
    pid_t child = fork();
    if (!child) _exit(product(dgemm_, 2) != 16);
    wrong += waitpid(child, &status, 0) != child || status;
    usleep(2000);
}

static void tick(void) {
    struct timespec before, after;
    clock_gettime(CLOCK_MONOTONIC, &before);
    wrong += usleep(1000) != 0;
    clock_gettime(CLOCK_MONOTONIC, &after);
    double seconds = after.tv_sec - before.tv_sec + 1e-9 * (after.tv_nsec - before.tv_nsec);
    if (seconds > longest_s) longest_s = seconds;
}

static void *repeat(void *step) {
    while (!is_over) ((void (*)(void))step)();
    return NULL;
}

int main(int argc, char **argv) {
    void (*steps[])(void) = {call_tiny, call_tiny, call_large, call_large, allocate, allocate, load, bear, tick};
    pthread_t threads[9];
    library = argv[1];
    for (int i = 0; i < 9; i++) pthread_create(threads + i, NULL, repeat, steps[i]);
    puts("ready");
    fflush(stdout);
    wrong += getchar() != '\n';
    is_over = 1;
    for (int i = 0; i < 9; i++) pthread_join(threads[i], NULL);
    printf("%d wrong, held up for %.0f ms\n", wrong, 1e3 * longest_s);
}
