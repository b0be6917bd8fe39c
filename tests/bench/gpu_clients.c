/* gpu_clients KIND COUNT ORDER SECONDS: COUNT forks or threads each multiply a matrix of their own by
 * one that all share. It prints when the last had made its first call, on the monotonic clock, and
 * the calls a second of all together from then on. It fails if a product is wrong. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void dgemm_();

static struct { pthread_barrier_t warm; double all_warm; long calls, wrong; } *shared;
static int n;
static double seconds, *b;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void multiply(double *a, double *c) {
    double one = 1, zero = 0;
    c[0] = c[(long)n * n - 1] = 0;
    dgemm_("N", "N", &n, &n, &n, &one, a, &n, b, &n, &zero, c, &n);
    if (c[0] != n * a[0] || c[(long)n * n - 1] != n * a[0]) __sync_add_and_fetch(&shared->wrong, 1);
}

static void *work(void *index) {
    double *a = malloc(2L * n * n * sizeof *a), *c = a + (long)n * n;
    for (long i = 0; i < 2L * n * n; i++) a[i] = (long)index + 1;
    multiply(a, c);
    if (pthread_barrier_wait(&shared->warm)) shared->all_warm = now();
    for (double end = now() + seconds; now() < end; __sync_add_and_fetch(&shared->calls, 1)) multiply(a, c);
    return NULL;
}

int main(int argc, char **argv) {
    int forks = !strcmp(argv[1], "forks"), count = atoi(argv[2]);
    n = atoi(argv[3]), seconds = atof(argv[4]);
    b = malloc((long)n * n * sizeof *b);
    for (long i = 0; i < (long)n * n; i++) b[i] = 1;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t across;
    pthread_barrierattr_init(&across);
    pthread_barrierattr_setpshared(&across, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->warm, &across, count);
    pthread_t threads[count];
    for (long i = 0; i < count; i++) {
        if (!forks) pthread_create(threads + i, NULL, work, (void *)i);
        else if (!fork()) _exit(work((void *)i) != NULL);
    }
    for (int i = 0; i < count; i++) forks ? wait(NULL) : pthread_join(threads[i], NULL);
    printf("%f %f\n", shared->all_warm, shared->calls / seconds);
    return shared->wrong != 0;
}
