/* Does what each line of its input, or each argument, says, and then prints "done".
 * A line is a word, then a path or up to three numbers. It calls the library that it last loaded. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef void (*routine)();
static void *library;
static int m, count, rounds, one = 1;
static volatile int finish;

static routine find(const char *name) { return (routine)dlsym(library, name); }

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void *gemms(void *unused) {
    routine dgemm = find("dgemm_");
    for (int i = 0; i < count; i++)
        dgemm("N", "t", &m, &one, &one);
    return unused;
}

/* For `rounds` seconds: `count` tiny calls, then one of size m. Prints the time in the latter. */
static void mix(void) {
    routine dgemm = find("dgemm_");
    double large = 0;
    for (double end = seconds() + rounds; seconds() < end;) {
        for (int i = 0; i < count; i++)
            dgemm("N", "N", &one, &one, &one);
        large -= seconds();
        dgemm("N", "N", &m, &one, &one);
        large += seconds();
    }
    printf("large %f\n", large);
}

static void *tiny_calls(void *unused) {
    for (routine dgemm = find("dgemm_"); !finish;)
        dgemm("N", "N", &one, &one, &one);
    return unused;
}

static void on_signal(int number) { finish = number; }

/* Kills the process at any system call beyond the classic ones, as an old allow-list does. */
static void filter(void) {
    struct sock_filter program[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, SYS_rseq, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, program}))
        exit(4);
}

static pid_t fork_as(pid_t pid) {
    struct clone_args args = {.exit_signal = SIGCHLD, .set_tid = (unsigned long)&pid, .set_tid_size = 1};
    return syscall(SYS_clone3, &args, sizeof args);
}

static void *map(const char *path, int access) {
    return mmap(NULL, 4096, access, MAP_PRIVATE, open(path, O_RDONLY), 0);
}

static void obey(const char *line) {
    char word[16] = "", path[4000] = "";
    sscanf(line, "%15s %3999[^\n]", word, path);
    sscanf(path, "%d %d %d", &m, &count, &rounds);
    pthread_t thread;
    int status;
#define IS(name) (!strcmp(word, name))
    if (IS("load") && !(library = dlopen(path, RTLD_NOW))) exit(2);
    if (IS("unload")) dlclose(library);
    if (IS("map") && map(path, PROT_READ | PROT_EXEC) == MAP_FAILED) exit(2);
    if (IS("gemm")) gemms(NULL);
    if (IS("cblas")) find("cblas_dgemm")(101, 111, 112, m, count, rounds);
    if (IS("mix")) mix();
    if (IS("scal")) find("dscal_")(&m);
    if (IS("potrf")) find("dpotrf_")("U", &m);
    if (IS("potri")) find("dpotri_")("U", &m);
    if (IS("null")) find("dgemm_")(NULL, NULL, NULL, NULL, NULL);
    if (IS("absurd")) find("dgemm_")("N", "N", &m, &m, &m);
    if (IS("untouched")) find("dgemm_")(map(path, PROT_READ), "N", &one, &one, &one);
    if (IS("seccomp")) filter();
    if (IS("thread") && !pthread_create(&thread, NULL, gemms, NULL)) pthread_join(thread, NULL);
    if (IS("beside") && !pthread_create(&thread, NULL, tiny_calls, NULL)) {
        gemms(NULL);
        finish = 1;
        pthread_join(thread, NULL);
    }
    if (IS("forks"))
        for (int i = 0; i < rounds; i++) {
            if (fork() == 0) _exit(gemms(NULL) != NULL);
            while (i % 20 == 19 && wait(NULL) > 0) {
            }
        }
    if (IS("syevd")) {
        finish = 0;
        puts("entering");
        find("dsyevd_")("V", "L", &m, NULL, &m, NULL, NULL, &m, NULL, &m, &finish);
    }
    if (IS("fork") || IS("spawn") || IS("as500")) {
        pid_t child = IS("as500") ? fork_as(500) : fork();
        if (child == 0) {
            if (!IS("fork")) execl("/bin/sh", "sh", "-c", path, NULL);
            gemms(NULL);
            _exit(0);
        }
        /* Neither a stop nor anything else of the tracer's may show here. */
        if (waitpid(child, &status, WUNTRACED) != child || status != 0) exit(3);
    }
    if (IS("exec")) execl("/bin/sh", "sh", "-c", path, NULL);
    puts("done");
}

int main(int argc, char **argv) {
    setlinebuf(stdout);
    signal(SIGUSR1, on_signal);
    for (int i = 1; i < argc; i++)
        obey(argv[i]);
    for (char line[4096]; argc == 1 && fgets(line, sizeof line, stdin);)
        obey(line);
}
