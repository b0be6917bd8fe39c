"""Every way of changing a matrix between calls, with each result held against the CPU's.

Entries are small integers, so products are exact. einsum, which uses no BLAS, gives the truth.

    writes.py WAY | writes.py mixed SEED | writes.py SCENE [ARGUMENT]
"""

import ctypes
import fcntl
import mmap
import os
import sys
import tempfile
import threading
from array import array

import numpy as np
from scipy.linalg import blas

PAGE, ORDER = 4096, 700
FIXED, MAY_MOVE, MOVE_FIXED, DONT_UNMAP, MADV_PAGEOUT = 0x10, 1, 2, 4, 21
PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
rng = np.random.default_rng(0)
library = ctypes.CDLL(None, use_errno=True)


def libc(name, *arguments):
    function = getattr(library, name)
    function.restype = ctypes.c_long
    result = function(*map(ctypes.c_long, arguments))
    assert result not in (-1, 2**32 - 1), (name, os.strerror(ctypes.get_errno()))
    return result


def integers(*shape):
    return rng.integers(1, 100, shape).astype(float)


def fresh(size, at=0, flags=PRIVATE, file=-1):
    return libc("mmap", at, size, 3, flags | (FIXED if at else 0), file, 0)


def matrix_at(address, order=ORDER):
    return np.ctypeslib.as_array((ctypes.c_double * order**2).from_address(address)).reshape(
        order, order
    )


def new_matrix(order=ORDER, **mapping):
    """Like malloc's, it begins and ends in the middle of a page."""
    a = matrix_at(fresh(order**2 * 8 + 2 * PAGE, **mapping) + 16, order)
    a[:] = integers(order, order)
    return a


def pages(a):
    start = a.ctypes.data // PAGE * PAGE
    return start, -((start - a.ctypes.data - a.nbytes) // PAGE) * PAGE


def some_page(a):
    start, size = pages(a)
    return start + PAGE * int(rng.integers(1, size // PAGE - 1))


def same(got, wanted):
    if not np.array_equal(got, wanted):
        sys.exit("stale")


def multiply(a, times=1):
    for _ in range(times):
        x = integers(a.shape[1])
        same(a @ x, np.einsum("ij,j", a, x))


def in_child(work):
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(child, 0)[1]:
        sys.exit("stale")


def file_of_numbers(size=PAGE):
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(integers(size // 8).tobytes())
    file.flush()
    return file


def first_page(a):
    a[0, 0] += 1


def middle_page(a):
    a[tuple(rng.integers(1, len(a) - 1, 2))] += 1


def last_page(a):
    a[-1, -1] += 1


def everything(a):
    a += 1


def other_thread(a):
    thread = threading.Thread(target=middle_page, args=[a])
    thread.start()
    thread.join()


def system_call(a):
    with file_of_numbers() as file:
        libc("pread", file.fileno(), some_page(a), PAGE, 0)


def proc_mem(a):
    with open("/proc/self/mem", "r+b", buffering=0) as memory:
        os.pwrite(memory.fileno(), integers(8).tobytes(), some_page(a))


def other_process(a):
    """As MPI does between the ranks of a host."""
    new = integers(8)
    ends = np.array([new.ctypes.data, 64, some_page(a), 64]), os.getpid()
    local = ends[0].ctypes.data
    libc("prctl", 0x59616D61, -1, 0, 0, 0) if os.path.exists("/proc/sys/kernel/yama") else None
    in_child(lambda: libc("process_vm_writev", ends[1], local, 1, local + 16, 1, 0))


def after_fork(a):
    def write_and_multiply():
        multiply(a, 3)
        middle_page(a)
        multiply(a)

    in_child(write_and_multiply)
    multiply(a)
    middle_page(a)


def own_call(a):
    blas.dgemv(1.0, np.ones((len(a), 1)), [1.0], beta=1.0, y=a[len(a) // 2], overwrite_y=True)


def new_mapping(a):
    start, size = pages(a)
    libc("munmap", start, size)
    fresh(size, at=start)
    a[::2] = 1


def moved_in(a):
    """Another kept matrix takes its place."""
    other, (start, size) = new_matrix(len(a)), pages(a)
    multiply(other, 3)
    libc("mremap", pages(other)[0], size, size, MAY_MOVE | MOVE_FIXED, start)


def moved_out(a):
    libc("mremap", some_page(a), PAGE, PAGE, MAY_MOVE | DONT_UNMAP, 0)


def dont_need(a):
    libc("madvise", some_page(a), PAGE, mmap.MADV_DONTNEED)


def dont_need_any(a):
    libc("madvise", *pages(a), mmap.MADV_DONTNEED)


def freed_lazily(a):
    page = some_page(a)
    libc("madvise", page, PAGE, mmap.MADV_FREE)
    libc("madvise", page, PAGE, MADV_PAGEOUT)
    # Reclaim may come at any moment until the page is written.
    ctypes.c_double.from_address(page).value += 0


def hole(a):
    """The rows before it are used meanwhile."""
    page = pages(a)[0] + a.nbytes * 3 // 4 // PAGE * PAGE
    libc("munmap", page, PAGE)
    multiply(a[: len(a) // 2], 2)
    fresh(PAGE, at=page)


def descriptors_closed(a):
    os.closerange(3, 1000)
    with file_of_numbers():
        middle_page(a)
        multiply(a)
    middle_page(a)


WAYS = [
    first_page, middle_page, last_page, everything, other_thread, system_call, proc_mem,
    other_process, after_fork, own_call, new_mapping, moved_in, moved_out, dont_need, dont_need_any,
    freed_lazily, hole, descriptors_closed,
]  # fmt: skip


def around(a, write):
    for _ in range(2):
        multiply(a, 14)
        write(a)
    multiply(a, 14)


def reallocated():
    """Watching must not split a mapping, or mremap would fail."""
    size = ORDER**2 * 8
    address = libc("malloc", size)
    for step in range(1, 4):
        a = matrix_at(address)
        a[step] = 1 if step > 1 else 0
        a[: ORDER * (step == 1)] = 2
        multiply(a, 14)
        address = libc("realloc", address, size << step)
    libc("free", address)
    start = fresh(4 * size)
    multiply(matrix_at(start + size // 8 * 8), 5)
    libc("mremap", start, 4 * size, 8 * size, MAY_MOVE)


def own_userfaultfd(when):
    def protect(a):
        start, size = pages(a)
        own = libc("syscall", 323, os.O_CLOEXEC | 1)
        fcntl.ioctl(own, 0xC018AA3F, array("Q", [0xAA, 1 << 13 | 1 << 15, 0]))
        multiply(a, 5 * (when == "before"))
        fcntl.ioctl(own, 0xC020AA00, array("Q", [start, size, 2, 0]))
        fcntl.ioctl(own, 0xC018AA06, array("Q", [start, size, 1]))

    a = new_matrix()
    if when == "after":
        multiply(a, 5)
        new_mapping(a)
    protect(a)
    around(a, middle_page)


def shared():
    around(
        new_matrix(flags=mmap.MAP_SHARED | mmap.MAP_ANONYMOUS),
        lambda a: in_child(lambda: middle_page(a)),
    )


def mapped_file(kind):
    size = ORDER**2 * 8
    with file_of_numbers(size) as file:
        a = matrix_at(fresh(size, flags=getattr(mmap, kind), file=file.fileno()))
        around(a, lambda _: os.pwrite(file.fileno(), integers(8).tobytes(), size // 2))


def pinned(when):
    ring, a = ctypes.CDLL(os.environ["RING"]), new_matrix()
    multiply(a, 5 * (when == "after"))
    start, size = map(ctypes.c_long, pages(a))
    assert ring.open_ring() > 0
    assert ring.pin(start, size) == 0

    def write(a):
        before = a.copy()
        with file_of_numbers() as file:
            ring.read_pinned(file.fileno(), ctypes.c_long(some_page(a)), PAGE)
        assert not np.array_equal(a, before)

    around(a, write)


def pinned_by_cuda(when):
    import cupy

    runtime, a = cupy.cuda.runtime, new_matrix()
    multiply(a, 5 * (when == "after"))
    runtime.hostRegister(*pages(a), 0)

    def write(a):
        new = cupy.asarray(integers(PAGE // 8))
        runtime.memcpy(some_page(a), new.data.ptr, PAGE, runtime.memcpyDeviceToHost)

    around(a, write)


def some_call(a):
    """On all of the matrix or a part, in one of the ways that it can be kept."""
    n, lower = len(a), bool(rng.integers(2))
    x, half = integers(n), np.tril(a.T) if lower else np.triu(a.T)
    match rng.integers(8):
        case 0:
            multiply(a.T)
        case 1:
            multiply(a[n // 4 : n * 3 // 4])
        case 2:
            multiply(a[:, n // 2 :])
        case 3:
            b = integers(n, 3)
            same(a @ b, np.einsum("ij,jk", a, b))
        case 4:
            same(blas.dtrmv(a.T, x, lower=lower), np.einsum("ij,j", half, x))
        case 5:
            full = half + half.T - np.diag(np.diag(a))
            same(blas.dsymv(1.0, a.T, x, lower=lower), np.einsum("ij,j", full, x))
        case _:
            multiply(a)


def mixed(seed):
    """Sizes change, since the shim stops keeping those that are often rewritten."""
    global rng
    rng = np.random.default_rng(int(seed))
    for _ in range(6):
        matrices = [new_matrix(int(rng.integers(560, 700))) for _ in range(2)]
        for _ in range(25):
            a = matrices[rng.integers(2)]
            for _ in range(rng.integers(1, 6)):
                some_call(a)
            rng.choice(WAYS + [middle_page] * 5)(a)


if __name__ == "__main__":
    chosen = globals()[sys.argv[1]]
    around(new_matrix(), chosen) if chosen in WAYS else chosen(*sys.argv[2:])
