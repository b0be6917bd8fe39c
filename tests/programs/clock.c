/* Preloaded, it puts the wall clocks ahead by the nanoseconds in the file $TEST_CLOCK, which all of a
 * test's processes share. A call that is to take an hour then takes no time, and the delays of a busy
 * machine count for nothing beside it. That time is CPU time too, unless $TEST_CLOCK_SLEEPS is set. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000L

static long *ahead(void) {
    static long *shared;
    if (!shared) {
        int file = open(getenv("TEST_CLOCK"), O_RDWR);
        shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        close(file);
    }
    return shared;
}

void advance_clock(double seconds) { __atomic_fetch_add(ahead(), (long)(seconds * SECOND), __ATOMIC_SEQ_CST); }

int clock_gettime(clockid_t clock, struct timespec *time) {
    int status = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC) {
        long more = time->tv_nsec + __atomic_load_n(ahead(), __ATOMIC_SEQ_CST);
        time->tv_sec += more / SECOND, time->tv_nsec = more % SECOND;
    }
    return status;
}

pid_t wait4(pid_t pid, int *status, int options, struct rusage *usage) {
    pid_t found = syscall(SYS_wait4, pid, status, options, usage);
    if (found > 0 && usage && !getenv("TEST_CLOCK_SLEEPS"))
        usage->ru_utime.tv_sec += __atomic_load_n(ahead(), __ATOMIC_SEQ_CST) / SECOND + 1;
    return found;
}
