// Preloaded, it changes the kernel's answers. With OLD, userfaultfd lacks the features of Linux 6.7.
// With BLIND, PAGEMAP_SCAN calls every page unchanged, which switches invalidation off.
#include <errno.h>
#include <stdint.h>
#include <sys/syscall.h>

long syscall(long number, ...);

enum { UFFDIO_API = 0xc018aa3f, PAGEMAP_SCAN = 0xc0606610, PRESENT = 8 };

int ioctl(int file, unsigned long request, uint64_t *argument) {
#ifdef OLD
    if (request == UFFDIO_API) return errno = EINVAL, -1;
#endif
    int result = syscall(SYS_ioctl, file, request, argument);
#ifdef BLIND
    for (int run = 0; request == PAGEMAP_SCAN && run < result; run++)
        ((uint64_t *)argument[5])[3 * run + 2] = PRESENT;
#endif
    return result;
}
