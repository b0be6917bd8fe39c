"""What tracing costs a program, beside bpftrace with probes on the same function. Needs root.

A workload times the same work without a tracer and with one, in turn. The slowdown is the median
ratio of a traced run to the mean of the plain runs before and after it.
"""

import argparse
import contextlib
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from support import Children, compile_program, read_until, require_tool, run
from tracer.helpers import EXACT, Trace, Tracing, tracer

ONE_THREAD = {"OPENBLAS_NUM_THREADS": 1}
K_MEANS = """
import sys, time, numpy as np, sklearn.cluster
x = np.random.default_rng(0).random((100_000, 20))
print("ready", flush=True)
for line in sys.stdin:
    start = time.monotonic()
    for _ in range(int(line)):
        sklearn.cluster.KMeans(8, init=x[:8], max_iter=20, tol=0).fit(x)
    print("took", time.monotonic() - start, 0, flush=True)
"""
# Sums calls and their time by shape, as the tracer does.
BPFTRACE = """
BEGIN {{ printf("tracing\\n"); }}
uprobe:{function} {{ @start[tid] = nsecs; @m[tid] = *(int32*)arg2; @n[tid] = *(int32*)arg3; }}
uretprobe:{function} {{ @time[@m[tid], @n[tid]] = stats(nsecs - @start[tid]); }}
"""


@dataclass
class Worker:
    """A workload's process. `request` is the line that asks for a number of rounds."""

    process: subprocess.Popen[str]
    request: str
    symbol: str
    rounds: int = 1

    def work(self, share: float = 1) -> tuple[float, float]:
        """Its wall time and its time in large calls or stalls, scaled up from a `share`."""
        rounds = max(1, round(self.rounds * share))
        print(self.request.format(rounds), file=self.process.stdin, flush=True)
        _, wall, large = read_until(self.process.stdout, "took", timeout=600).split()
        return float(wall) * self.rounds / rounds, float(large) * self.rounds / rounds

    def size_for(self, seconds: float) -> None:
        self.work()
        while (took := self.work()[0]) < 0.3:
            self.rounds *= 4
        self.rounds = max(1, round(self.rounds * seconds / took))

    def function(self) -> str:
        lines = Path(f"/proc/{self.process.pid}/maps").read_text().splitlines()
        name = "libscipy_openblas-" if self.symbol.startswith("scipy") else "libopenblas"
        return next(line.split()[-1] for line in lines if name in line) + ":" + self.symbol


def start(children: Children, tiny: int | None, order: int = 0) -> Worker:
    if tiny is None:
        worker = Worker(children.start(sys.executable, "-c", K_MEANS), "{}", "scipy_dgemm_")
    else:
        program = compile_program(Path(__file__).resolve().with_suffix(".c"), "-lopenblas")
        worker = Worker(children.start(program, env=ONE_THREAD), f"{tiny} {order} {{}}", "dgemm_")
    # Shields it from the machine's other work, where sessions are scheduled as groups.
    with contextlib.suppress(OSError):
        Path(f"/proc/{worker.process.pid}/autogroup").write_text("-20")
    read_until(worker.process.stdout, "ready")
    return worker


@contextlib.contextmanager
def ours(children: Children, worker: Worker, *options: str) -> Iterator[Tracing]:
    tracing = Tracing(children, "--pid", worker.process.pid, *options)
    yield tracing
    tracing.stop()


@contextlib.contextmanager
def bpftrace(children: Children, worker: Worker) -> Iterator[None]:
    program = BPFTRACE.format(function=worker.function())
    # It wants tracefs, which is mounted for it alone.
    mounted = ("unshare", "-m", "sh", "-c", 'mount -t tracefs none /sys/kernel/tracing; exec "$@"')
    arguments = ("-B", "line", "-p", worker.process.pid, "-e", program)
    peer = children.start(*mounted, "sh", require_tool("bpftrace"), *arguments)
    read_until(peer.stdout, "tracing")
    time.sleep(0.5)
    yield
    peer.send_signal(signal.SIGINT)
    assert "@time[" in peer.communicate()[0], "bpftrace saw no call"


def spread(ratios: list[float]) -> str:
    middle, low, high = (100 * (pick(ratios) - 1) for pick in (statistics.median, min, max))
    return f"{middle:+.1f}% ({low:+.1f} to {high:+.1f})"


def slowdown(
    worker: Worker,
    traced: Callable[[], contextlib.AbstractContextManager[object]],
    repeats: int,
    share: float = 1,
) -> str:
    ratios, before = [], worker.work(share)[0]
    for _ in range(repeats):
        with traced():
            during = worker.work(share)[0]
        after = worker.work(share)[0]
        ratios.append(2 * during / (before + after))
        before = after
    return spread(ratios)


def overhead(children: Children, seconds: float, repeats: int) -> None:
    print(
        "| Slowdown | gpu-offload-trace | with --max-overhead off | bpftrace |\n|---|---|---|---|"
    )

    def row(name: str, worker: Worker, share: float) -> None:
        worker.size_for(seconds)
        limited = slowdown(worker, lambda: ours(children, worker), repeats)
        exact = slowdown(worker, lambda: ours(children, worker, *EXACT), 3, share)
        peer = slowdown(worker, lambda: bpftrace(children, worker), 3, share)
        print(f"| {name} | {limited} | {exact} | {peer} |", flush=True)

    row("4x4 dgemm in a loop", start(children, 1000), 0.005)
    row("k-means", start(children, None), 0.3)
    row("dgemm, n = 600", start(children, 0, 600), 0.3)


def stalls(children: Children, seconds: float, repeats: int) -> None:
    """The 4x4 loop's slowdown from its stalls alone, which a drifting machine disturbs less."""
    worker = start(children, 200)
    worker.size_for(seconds)
    ratios = []
    for _ in range(repeats):
        plain_wall, plain_stalled = worker.work()
        with ours(children, worker):
            wall, stalled = worker.work()
        ratios.append(wall / (wall - stalled) * (plain_wall - plain_stalled) / plain_wall)
    print(f"4x4 dgemm in a loop, by its stalls: {spread(ratios)}")


def accuracy(children: Children, seconds: float, repeats: int) -> None:
    print("| Tiny calls to each large one | Its order | Share of the time | Error |")
    print("|---|---|---|---|")
    for tiny, order in [(1000, 300), (30_000, 300), (100_000, 600), (100_000, 400)]:
        worker = start(children, tiny, order)
        worker.size_for(2 * seconds)
        ratios = []
        for _ in range(repeats):
            with ours(children, worker):
                wall, large = worker.work()
            ratios.append(Trace().seconds(n=order) / large)
        print(f"| {tiny:,} | {order} | {large / wall:.0%} | {spread(ratios)} |", flush=True)


def memory(children: Children, seconds: float, _: int) -> None:
    worker = start(children, 20, 150)
    worker.size_for(seconds)
    for name, options in {"default": (), "--max-overhead off": EXACT}.items():
        with ours(children, worker, *options) as tracing:
            for times, more in [(1, 1), (10, 9)]:
                worker.work(more)
                lines = Path(f"/proc/{tracing.process.pid}/status").read_text().splitlines()
                mib = {line[:5]: int(line.split()[1]) / 1024 for line in lines if line[:2] == "Vm"}
                calls = 21 * worker.rounds * times
                print(f"{name}, {calls:,} calls: {mib['VmRSS']:.1f} MiB, peak {mib['VmHWM']:.1f}")


def attaching(children: Children, _: float, repeats: int) -> None:
    worker = start(children, None)
    attach, detach = [], []
    for _ in range(repeats):
        began = time.monotonic()
        tracing = Tracing(children, "--pid", worker.process.pid)
        live = time.monotonic()
        tracing.process.send_signal(signal.SIGINT)
        tracing.process.communicate()
        attach.append(live - began)
        detach.append(time.monotonic() - live)
    for name, times in {"launch to `tracing`": attach, "SIGINT to exit": detach}.items():
        print(f"{name}: {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")


def main() -> None:
    parts = {part.__name__: part for part in (overhead, stalls, accuracy, memory, attaching)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--seconds", type=float, default=5, help="the length of a plain run")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        print(f"Linux {os.uname().release}, {os.cpu_count()} CPUs")
        print(*(line for line in run(tracer(), "--check").stdout.splitlines() if "uprobes" in line))
        for name in arguments.only or parts:
            with Children() as children:
                parts[name](children, arguments.seconds, arguments.repeats)


if __name__ == "__main__":
    main()
