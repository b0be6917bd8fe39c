"""A synthetic job whose phases each take as long as they are told: NAME=SECONDS ..."""

import sys
import threading
import time
from collections.abc import Callable

import numpy as np

matrix, vector = np.ones((700, 700)), np.ones(1 << 18)


def products() -> None:
    matrix @ matrix  # products


def solves() -> None:
    np.linalg.solve(np.eye(700), matrix)  # solves


def repeat(name: str, seconds: float) -> None:
    works: dict[str, Callable[[], object]] = {
        "products": products,
        "solves": solves,
        "dots": lambda: vector @ vector,
        "fft": lambda: np.fft.fft(vector[:4096]),
        "python": lambda: sum(range(10_000)),
        "kernel": lambda: np.zeros(1 << 25)[::512].fill(1),
        "sleep": lambda: time.sleep(0.05),
    }
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        works[name]()


for argument in sys.argv[1:]:
    name, seconds = argument.split("=")
    if name.endswith("&"):
        thread = threading.Thread(target=repeat, args=(name[:-1], float(seconds)))
        thread.start()
        thread.join()
    else:
        repeat(name, float(seconds))
