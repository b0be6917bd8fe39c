/* Waits for a line of input at a moment that is awkward for attach, and then for another.
 *
 *   handler       in the handler of a signal, whose stack seems to end there
 *   walk          with the loader's list locked by another thread, which then loads a library
 *   small stack   on a thread of 16 KiB, which then starts a program
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void say_and_wait(const char *line) {
    if (write(1, line, strlen(line)) < 0 || read(0, &(char){0}, 1) != 1) _exit(1);
}

static void handle(int signal) { say_and_wait("ready\n"); }

static int visit(struct dl_phdr_info *info, size_t size, void *data) { return say_and_wait("ready\n"), 1; }

static void *walk(void *nothing) {
    dl_iterate_phdr(visit, NULL);
    say_and_wait("over\n");
    return dlopen("libm.so.6", RTLD_NOW);
}

static void *start_program(void *nothing) {
    int status;
    say_and_wait("ready\n");
    if (!fork()) _exit(execl("/bin/true", "true", NULL));
    return wait(&status) > 0 && !status ? "" : NULL;
}

int main(int argc, char **argv) {
    void *result = "";
    if (!strcmp(argv[1], "handler")) {
        signal(SIGUSR1, handle);
        long call = 62; /* kill, with no frame pointer */
        __asm__ volatile("mov %%rbp, %%r12; xor %%ebp, %%ebp; syscall; mov %%r12, %%rbp"
                         : "+a"(call) : "D"(getpid()), "S"(SIGUSR1) : "rcx", "r11", "r12", "memory");
        say_and_wait("over\n");
    } else {
        int is_walk = !strcmp(argv[1], "walk");
        pthread_t thread;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, is_walk ? 1 << 20 : 16 << 10);
        pthread_create(&thread, &attributes, is_walk ? walk : start_program, NULL);
        pthread_join(thread, &result);
    }
    return !result || write(1, "done\n", 5) < 0;
}
