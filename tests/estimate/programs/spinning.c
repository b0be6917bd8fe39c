// A thread that helps the program briefly and then spins, as OpenMP's do, while the program computes.
#include <pthread.h>
#include <sched.h>
#include <time.h>

double ddot_(int *, double *, int *, double *, int *);

static void compute(double seconds) {
    struct timespec now;
    do {
        for (volatile int i = 0; i < 1000000; i++) {}
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while (now.tv_sec + now.tv_nsec * 1e-9 < seconds);
}

static void *help(void *unused) {
    compute(0.2);
    for (;;) sched_yield();
    return unused;
}

int main(void) {
    pthread_t helper;
    pthread_create(&helper, NULL, help, NULL);
    compute(1.5);
    return ddot_(&(int){1}, &(double){0}, &(int){1}, &(double){0}, &(int){1});
}
