// Writes into pinned pages as a device does: io_uring reads a file into a registered buffer.
#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static struct io_uring_params params;
static int ring;

int open_ring(void) { return ring = syscall(SYS_io_uring_setup, 1, &params); }

int pin(void *address, size_t bytes) {
    struct iovec buffer = {address, bytes};
    return syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &buffer, 1);
}

int read_pinned(int file, void *address, unsigned bytes) {
    int access = PROT_READ | PROT_WRITE;
    char *queue = mmap(0, 4096, access, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(0, 4096, access, MAP_SHARED, ring, IORING_OFF_SQES);
    *entry = (struct io_uring_sqe){
        .opcode = IORING_OP_READ_FIXED, .fd = file, .addr = (size_t)address, .len = bytes};
    ++*(unsigned *)(queue + params.sq_off.tail);
    int submitted = syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, 0, 0);
    ++*(unsigned *)(queue + params.cq_off.head);
    return submitted;
}
