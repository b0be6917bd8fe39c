"""Takes a channel from the server at an address, and fills it with nonsense: bad_client.py ADDRESS.

It prints "refused" if it gets none.
"""

import ctypes
import mmap
import random
import socket
import struct
import sys
import time

# Where the request's mailbox is, after three bells, and where the buffers begin at the earliest.
REQUEST, BUFFERS = 192, 16384
PREPARE = bytes([1, 0])


def main() -> None:
    with socket.socket(socket.AF_UNIX) as line:
        line.connect("\0" + sys.argv[1])
        _, files, _, _ = socket.recv_fds(line, 1, 1)
    if not files:
        print("refused")
        return
    channel, rng = mmap.mmap(files[0], 0), random.Random(1)
    for attempt in range(300):
        message = rng.choice([PREPARE, bytes([2]) + rng.randbytes(60), rng.randbytes(9)])
        if attempt % 10 == 9:
            channel[:BUFFERS] = rng.randbytes(BUFFERS)
        channel[REQUEST + 4 : REQUEST + 4 + len(message)] = message
        channel[REQUEST : REQUEST + 4] = struct.pack("I", 1 + len(message))
        channel[:4] = rng.randbytes(4)
        while channel[REQUEST : REQUEST + 4] != bytes(4):
            wake(channel)
            time.sleep(0)
    print("answered")


def wake(channel: mmap.mmap) -> None:
    futex, futex_wake = 202, 1
    ctypes.CDLL(None).syscall(futex, ctypes.byref(ctypes.c_int.from_buffer(channel)), futex_wake, 1)


if __name__ == "__main__":
    main()
