/* A pool of workers that make products of order 200: pool threads|forks|execs WORKERS CALLS HOW
 *
 * HOW is "each" if every worker makes CALLS products, and "shared" if they take WORKERS times as
 * many from one list. It is its own BLAS if built with -DLIBRARY: a product then sleeps for
 * $POOL_MS milliseconds. With $POOL_LOCK, products take turns by locking that file, as if each
 * used every core.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

void dgemm_(char *, char *, int *, int *, int *, double *, double *, int *, double *, int *,
            double *, double *, int *);

#ifdef LIBRARY
void dgemm_(char *ta, char *tb, int *m, int *n, int *k, double *alpha, double *a, int *lda,
            double *b, int *ldb, double *beta, double *c, int *ldc) {
    char *path = getenv("POOL_LOCK");
    int lock = path ? open(path, O_CREAT | O_WRONLY, 0600) : -1;
    if (path && flock(lock, LOCK_EX)) abort();
    usleep(1000 * atoi(getenv("POOL_MS")));
    if (path) close(lock);
}

int idamax_(int *n, double *x, int *step) { return *n < 1 ? 0 : 2; }
#else
static int calls, shared, *left;

static void *work(void *unused) {
    int n = 200, own = calls;
    double *a = calloc(3 * n * n, sizeof *a), one = 1, zero = 0;
    while (__atomic_fetch_sub(shared ? left : &own, 1, __ATOMIC_RELAXED) > 0)
        dgemm_("N", "N", &n, &n, &n, &one, a, &n, a + n * n, &n, &zero, a + 2 * n * n, &n);
    return NULL;
}

int main(int argc, char **argv) {
    enum { LIST = 100 };
    if (argc != 5) return 2;
    int workers = atoi(argv[2]), is_worker = !strcmp(argv[1], "worker"), status, failed = 0;
    calls = atoi(argv[3]), shared = !strcmp(argv[4], "shared");
    if (!is_worker && (dup2(fileno(tmpfile()), LIST) < 0 || ftruncate(LIST, sizeof *left))) return 1;
    left = mmap(NULL, sizeof *left, PROT_READ | PROT_WRITE, MAP_SHARED, LIST, 0);
    if (is_worker) return work(NULL) != NULL;

    *left = workers * calls;
    if (!strcmp(argv[1], "threads")) {
        pthread_t threads[workers];
        for (int i = 0; i < workers; i++) pthread_create(threads + i, NULL, work, NULL);
        for (int i = 0; i < workers; i++) pthread_join(threads[i], NULL);
        return 0;
    }
    for (int i = 0; i < workers; i++) {
        if (fork()) continue;
        if (!strcmp(argv[1], "forks")) return work(NULL) != NULL;
        argv[1] = "worker";
        return execv("/proc/self/exe", argv);
    }
    while (wait(&status) > 0) failed |= status;
    return failed != 0;
}
#endif
