/* Follows the steps on its command line. A product prints nothing if it is right, and else its
 * first two entries.
 *
 *   N or NxCOUNT   products of order N
 *   threads        the remaining steps, in eight threads
 *   fork           the remaining steps in a child, and then in the parent
 *   background     products without end in another thread
 *   exec           the remaining steps in a new image
 *   kill, _exit    an end without exit handlers
 *   pthread_exit   an end of the main thread alone
 *   close          close every descriptor but the standard ones
 *   NAME=VALUE     set a variable
 *   adopt          become the parent of orphans, as PID 1 is
 *   mdwe           forbid making memory executable, here and after exec
 *   wait           print whether there is a child to wait for, or a SIGCHLD is pending
 *   driver         load CUDA's driver, and print its status for making a context
 *   trap           trap on floating-point exceptions, as gfortran -ffpe-trap does
 *   cuda           print whether any process of this test is a server, or has loaded CUDA
 *   await          wait until one has loaded cuBLAS
 *   +SECONDS       move the test's clock on, as work of the program's own would
 *   pause          print "paused", and wait for a line of input
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef WIDE
typedef long integer;
#else
typedef int integer;
#endif

void dgemm_(char *, char *, integer *, integer *, integer *, double *, double *, integer *, double *,
            integer *, double *, double *, integer *, size_t, size_t);

void advance_clock(double seconds) __attribute__((weak));

static int trapping;

/* Small whole numbers, so that the product is exact on any hardware. */
static void product(integer n) {
    double *a = malloc(3 * n * n * sizeof *a), *b = a + n * n, *c = b + n * n, one = 1, zero = 0;
    for (long i = 0; i < n * n; i++) a[i] = i % n + 2, b[i] = i / n + 3, c[i] = -1;
    errno = EDOM;
    dgemm_("No", "Not", &n, &n, &n, &one, a, &n, b, &n, &zero, c, &n, 2, 3);
    if (trapping && (errno != EDOM || !fegetexcept())) puts("errno or traps changed");
    long right = 0;
    for (long i = 0; i < n * n; i++) right += c[i] == n * a[i] * b[i];
    if (right < n * n) printf("%g %g\n", c[0], c[1]);
    free(a);
}

static int holds(const char *process, const char *name, int separator, const char *part) {
    char path[64], *line = NULL;
    sprintf(path, "%s/%s", process, name);
    FILE *file = fopen(path, "r");
    size_t room = 0;
    int found = 0;
    while (file && getdelim(&line, &room, separator, file) > 0) found |= strstr(line, part) != NULL;
    if (file) fclose(file);
    free(line);
    return found;
}

/* Each test has a state folder of its own, by which its processes are known. */
static int mapped(const char *part) {
    char own[4096];
    snprintf(own, sizeof own, "GPU_OFFLOAD_HOME=%s", getenv("GPU_OFFLOAD_HOME"));
    glob_t all;
    int found = 0;
    if (glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &all)) abort();
    for (char **it = all.gl_pathv; *it; it++) found |= holds(*it, "environ", 0, own) && holds(*it, "maps", '\n', part);
    globfree(&all);
    return found;
}

static void *without_end(void *started) {
    product(300);
    pthread_barrier_wait(started);
    for (;;) product(300);
    return NULL;
}

static void *follow(void *steps) {
    for (char **step = steps; *step; step++) {
        pthread_t threads[8];
        int order, count = 1, status;
        if (**step == '+') {
            advance_clock(atof(*step));
        } else if (sscanf(*step, "%dx%d", &order, &count) > 0) {
            while (count--) product(order);
        } else if (!strcmp(*step, "threads")) {
            for (int i = 0; i < 8; i++) pthread_create(threads + i, NULL, follow, step + 1);
            for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
            break;
        } else if (!strcmp(*step, "fork")) {
            if (fork() && (wait(&status) < 0 || status)) exit(1);
        } else if (!strcmp(*step, "background")) {
            static pthread_barrier_t started;
            pthread_barrier_init(&started, NULL, 2);
            pthread_create(threads, NULL, without_end, &started);
            pthread_barrier_wait(&started);
        } else if (!strcmp(*step, "exec")) {
            execv("/proc/self/exe", step);
        } else if (!strcmp(*step, "kill")) {
            raise(SIGKILL);
        } else if (!strcmp(*step, "_exit")) {
            _exit(0);
        } else if (!strcmp(*step, "pthread_exit")) {
            pthread_exit(NULL);
        } else if (!strcmp(*step, "close")) {
            closefrom(3);
        } else if (strchr(*step, '=')) {
            putenv(*step);
        } else if (!strcmp(*step, "adopt")) {
            prctl(PR_SET_CHILD_SUBREAPER, 1);
        } else if (!strcmp(*step, "mdwe")) {
            if (prctl(65 /* PR_SET_MDWE */, 1, 0, 0, 0)) exit(3);
        } else if (!strcmp(*step, "wait")) {
            sigset_t pending;
            sigpending(&pending);
            puts(waitpid(-1, NULL, WNOHANG) >= 0 || sigismember(&pending, SIGCHLD) ? "a child" : "no child");
        } else if (!strcmp(*step, "driver")) {
            char path[4096];
            snprintf(path, sizeof path, "%s/libcuda.so.1", getenv("GPU_OFFLOAD_CUDA_PATH"));
            int (*retain)(void **, int) = dlsym(dlopen(path, RTLD_NOW), "cuDevicePrimaryCtxRetain");
            printf("%d\n", retain(&(void *){0}, 0));
        } else if (!strcmp(*step, "trap")) {
            trapping = 1;
            feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
        } else if (!strcmp(*step, "cuda")) {
            puts(mapped("libcu") || mapped("gpu-offload-server") ? "CUDA" : "no CUDA");
        } else if (!strcmp(*step, "await")) {
            while (!mapped("libcublas") && !mapped("offload_fake_cuda")) usleep(1000);
        } else if (!strcmp(*step, "pause")) {
            puts("paused");
            while (getchar() > '\n') {}
        } else {
            exit(2);
        }
    }
    return NULL;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    follow(argv + 1);
}
