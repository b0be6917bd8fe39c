/* Waits for SIGUSR1 in the way that its argument names, and then says whether anything else had changed. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

static volatile char is_signalled;

static void note(int signal) { is_signalled = 1; }

/* Whether the vector registers, the direction flag and the red zone keep their values. */
static int spin(void) {
    unsigned char before[32], after[16][32];
    unsigned long flags, zone;
    memset(before, 0xa7, sizeof before);
    __asm__ volatile("sub $256, %%rsp; movq $77, -128(%%rsp)\n"
                     ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; vmovdqu (%2), %%ymm\\n; .endr\n"
                     "std; 1: cmpb $0, (%4); je 1b\n"
                     "mov -128(%%rsp), %1; pushf; pop %0; cld; add $256, %%rsp\n"
                     ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; vmovdqu %%ymm\\n, 32 * \\n(%3); .endr\n"
                     : "=&r"(flags), "=&r"(zone)
                     : "r"(before), "r"(after), "r"(&is_signalled)
                     : "memory", "cc");
    int is_same = zone == 77 && flags & 0x400;
    for (int i = 0; i < 16; i++) is_same &= !memcmp(before, after[i], sizeof before);
    return is_same;
}

int main(int argc, char **argv) {
    static char alternate[1 << 16];
    sigset_t other, mask;
    sigemptyset(&other), sigaddset(&other, SIGUSR2), sigprocmask(SIG_SETMASK, &other, NULL);
    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note, .sa_flags = SA_ONSTACK}, NULL);
    sem_t never;
    sem_init(&never, 0, 0);
    struct timespec long_time = {1000};
    char *way = argv[1];
    puts("ready");
    fflush(stdout);

    errno = EDOM;
    int is_right = 1;
    if (!strcmp(way, "spin")) is_right = spin() && errno == EDOM;
    if (!strcmp(way, "read")) is_right = read(0, &(char){0}, 1) < 0;
    if (!strcmp(way, "nanosleep")) is_right = nanosleep(&long_time, NULL) < 0;
    if (!strcmp(way, "poll")) is_right = poll(NULL, 0, 1000000) < 0;
    if (!strcmp(way, "epoll_wait")) is_right = epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1) < 0;
    if (!strcmp(way, "sigtimedwait")) is_right = sigtimedwait(&other, NULL, &long_time) < 0;
    if (!strcmp(way, "sigsuspend")) is_right = sigsuspend(&(sigset_t){0}) < 0;
    if (!strcmp(way, "sem_wait")) is_right = sem_wait(&never) < 0;

    stack_t stack;
    sigaltstack(NULL, &stack);
    sigprocmask(SIG_BLOCK, NULL, &mask);
    is_right &= stack.ss_sp == alternate && sigismember(&mask, SIGUSR2) && !sigismember(&mask, SIGTERM);
    puts(!is_signalled ? "woken early" : is_right ? "unchanged" : "changed");
}
