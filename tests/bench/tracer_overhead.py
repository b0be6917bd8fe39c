"""What tracing costs a program, beside bpftrace with probes on the same function, and how close
the sampled totals come to the truth. Needs root, two cores, gcc, OpenBLAS, pyarrow
and scikit-learn.
"""

import argparse
import contextlib
import math
import os
import re
import shutil
import signal
import statistics
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.tracer_twins import Worker, cpu_seconds, interval, ratios
from support import LIB_DIR, Children, compile_program, read_until, run
from tracer.helpers import (
    EXACT,
    Trace,
    Tracing,
    inside,
    own_cgroup,
    puppet_program,
    toy_blas,
    tracer,
)

ONE_THREAD = {"OPENBLAS_NUM_THREADS": 1, "OMP_NUM_THREADS": 1}
BOUNDS = ("calls_min", "calls_max")
K_MEANS = """
import sys, time, numpy as np, sklearn.cluster
x = np.random.default_rng(0).random((20_000, 20))
print("ready", flush=True)
for line in sys.stdin:
    start, rounds = time.monotonic(), 0
    while time.monotonic() - start < float(line):
        sklearn.cluster.KMeans(8, init=x[:8], max_iter=20, tol=0).fit(x)
        rounds += 1
    print("took", time.monotonic() - start, rounds, 0, flush=True)
"""
# Sums calls and their time by shape, as the tracer does.
BPFTRACE = """
BEGIN {{ printf("tracing\\n"); }}
uprobe:{function} {{ @start[tid] = nsecs; @m[tid] = *(int32*)arg2; @n[tid] = *(int32*)arg3; }}
uretprobe:{function} {{ @time[@m[tid], @n[tid]] = stats(nsecs - @start[tid]); }}
"""


def own_copy(library: Path) -> dict[str, str | Path]:
    """The environment in which a process has a copy of `library` to itself. bpftrace probes every
    process that has the file, and a tracer's work grows with their number."""
    copy = shutil.copy(library, tempfile.mkdtemp(dir=Path.cwd()))
    return {"LD_PRELOAD": copy, "LD_LIBRARY_PATH": library.parent}


def products(
    children: Children, tiny: int, order: int = 0, shared: bool = False, by_stalls: bool = False
) -> Worker:
    program = compile_program(Path(__file__).resolve().with_suffix(".c"), "-lopenblas")
    own = {} if shared else own_copy((LIB_DIR / "libopenblas.so.0").resolve())
    return Worker(children.start(program, env={**ONE_THREAD, **own}), f"{tiny} {order}", by_stalls)


def k_means(children: Children) -> Worker:
    [library] = Path(sysconfig.get_path("platlib")).glob("scipy.libs/libscipy_openblas*")
    environment = {**ONE_THREAD, **own_copy(library)}
    return Worker(children.start(sys.executable, "-c", K_MEANS, env=environment))


@contextlib.contextmanager
def ours(children: Children, worker: Worker, *options: str) -> Iterator[Tracing]:
    tracing = Tracing(children, "--pid", worker.process.pid, *options)
    yield tracing
    tracing.process.send_signal(signal.SIGINT)
    _, stderr = tracing.process.communicate()
    assert tracing.process.returncode == 0, stderr


@contextlib.contextmanager
def bpftrace(children: Children, worker: Worker) -> Iterator[None]:
    lines = Path(f"/proc/{worker.process.pid}/maps").read_text().splitlines()
    name, symbol = (
        ("libopenblas", "dgemm_") if worker.request else ("libscipy_openblas-", "scipy_dgemm_")
    )
    library = next(line.split()[-1] for line in lines if name in line)
    program = BPFTRACE.format(function=f"{library}:{symbol}")
    # It wants tracefs, which is mounted for it alone.
    mounted = ("unshare", "-m", "sh", "-c", 'mount -t tracefs none /sys/kernel/tracing; exec "$@"')
    arguments = ("-B", "line", "-p", worker.process.pid, "-e", program)
    peer = children.start(*mounted, "sh", "bpftrace", *arguments)
    read_until(peer.stdout, "tracing")
    time.sleep(0.3)
    yield
    peer.send_signal(signal.SIGINT)
    assert "@time[" in peer.communicate()[0], "bpftrace saw no call"


def overhead(children: Children, scale: float) -> None:
    def row(name: str, twins: list[Worker]) -> None:
        own = []

        @contextlib.contextmanager
        def default(worker: Worker) -> Iterator[None]:
            with ours(children, worker) as tracing:
                cpu, wall = cpu_seconds(tracing.process.pid), time.monotonic()
                yield
                own.append((cpu_seconds(tracing.process.pid) - cpu) / (time.monotonic() - wall))

        cells = [
            interval(ratios(twins, lambda _: contextlib.nullcontext(), 0.1, round(15 * scale))),
            interval(ratios(twins, default, 0.1, round(40 * scale))),
            f"{statistics.mean(own):.2%}",
        ]
        # With a probe on every call, all of the time is stalled.
        for worker in twins:
            worker.by_stalls = False
        cells += [
            interval(ratios(twins, lambda w: ours(children, w, *EXACT), 0.1, 3)),
            interval(ratios(twins, lambda w: bpftrace(children, w), 0.1, 3))
            if shutil.which("bpftrace")
            else "skipped: not installed",
        ]
        print("|", " | ".join([name, *cells]), "|", flush=True)

    print("| Slowdown | No tracer | Default | Its own CPU | `--max-overhead off` | bpftrace |")
    print("|---|---|---|---|---|---|")
    row("4x4 `dgemm` in a loop", [products(children, 10, by_stalls=True) for _ in range(2)])
    row("`dgemm`, n = 600", [products(children, 0, 600) for _ in range(2)])
    row("k-means", [k_means(children) for _ in range(2)])


def alone(children: Children, scale: float) -> None:
    """The 4x4 loop by its stalls, with no twin. Twins both bear the CPU samples, and on two cores
    the tracer's own work too, so that these cancel."""
    worker, idle = products(children, 10), products(children, 10)

    def running() -> float:
        works = [worker.work(0.1) for _ in range(7)]
        return statistics.median(1 - work.large_seconds / work.seconds for work in works)

    slowdowns: dict[str, list[float]] = {"traced": [], "while another process is traced": []}
    for _ in range(round(10 * scale)):
        for name, target in zip(slowdowns, (worker, idle), strict=True):
            before = running()
            with ours(children, target):
                worker.work(0.2)
                slowdowns[name].append(before / running())
    for name, samples in slowdowns.items():
        print(f"4x4 dgemm with a core to spare, {name}: {interval(samples)}")


def accuracy(children: Children, scale: float) -> None:
    print(
        "| Tiny calls to each large one | Its order | Its share of the time | Error in that time "
        "| Its stated error | Tiny calls, counted to made | Stated bounds of that |"
    )
    print("|---" * 7 + "|")
    for tiny, order in [(1000, 300), (30_000, 300), (100_000, 600), (100_000, 400)]:
        worker = products(children, tiny, order)
        with ours(children, worker):
            work = worker.work(30 * scale)
        trace, made = Trace(), tiny * work.rounds
        error = sum(row["error_ns"] ** 2 for row in trace.where(n=order)) ** 0.5 / 1e9
        counted = sum(row["count"] * row["weight"] for row in trace.where(n=4))
        least, most = (sum(row[key] for row in trace.where(n=4)) for key in BOUNDS)
        cells = [
            f"{tiny:,} | {order} | {work.large_seconds / work.seconds:.0%}",
            f"{trace.seconds(n=order) / work.large_seconds - 1:+.1%}",
            f"{error / work.large_seconds:.1%}",
            f"{counted / made:.2f} | {least / made:.2f} to {most / made:.1f}",
        ]
        print("|", " | ".join(cells), "|", flush=True)


def memory(children: Children, scale: float) -> None:
    worker = products(children, 20, 150)
    for name, options in {"default": (), "--max-overhead off": EXACT}.items():
        with ours(children, worker, *options) as tracing:
            calls = 0
            for seconds in (0.5, 4.5):
                calls += 21 * worker.work(seconds * scale).rounds
                lines = Path(f"/proc/{tracing.process.pid}/status").read_text().splitlines()
                mib = {line[:5]: int(line.split()[1]) / 1024 for line in lines if line[:2] == "Vm"}
                print(f"{name}, {calls:,} calls: {mib['VmRSS']:.1f} MiB, peak {mib['VmHWM']:.1f}")


def spawning(children: Children, scale: float) -> None:
    """Scripts that do nothing but start processes, timed by themselves, untraced and traced."""
    forks = f"LD_PRELOAD={toy_blas()} {puppet_program()} 'load {toy_blas()}' 'forks 1 1 30000'"
    loops = {
        "1,500 runs of /bin/true": "for i in {1..1500}; do /bin/true; done",
        "30,000 forks of a process with BLAS": f"{forks} < /dev/null > /dev/null",
    }

    def seconds(loop: str, *prefix: str | Path) -> float:
        script = f"set -e; s=$EPOCHREALTIME; {loop}; echo $s $EPOCHREALTIME"
        start, end = run(*prefix, "bash", "-c", script, env={"LC_ALL": "C"}).stdout.split()
        return float(end) - float(start)

    for name, loop in loops.items():
        pairs = [
            (seconds(loop), seconds(loop, tracer(), "--")) for _ in range(round(2 + 2 * scale))
        ]
        plain, traced = (statistics.median(times) for times in zip(*pairs, strict=True))
        change = interval([traced / plain for plain, traced in pairs])
        print(f"{name}: {plain:.2f} s, traced {traced:.2f} s: {change}")


def perf_links(children: Children, _: float) -> None:
    """How long the tracer's child goes on removing probes, as it must on an older kernel."""
    command = ("--", sys.executable, "-c", "import numpy")
    for name, options in {"default": (), "--max-overhead off": EXACT}.items():
        # Leaving this block waits for that child.
        with own_cgroup(timeout=math.inf) as group:
            said = run(*inside(group), tracer(), "--perf-links", *options, *command).stderr
            ended = time.monotonic()
        [count] = re.findall(r"(\d+) probes are being removed", said)
        print(f"{name}: {count} of NumPy's probes went in {time.monotonic() - ended:.0f} s")


def attaching(children: Children, _: float) -> None:
    worker = k_means(children)
    attach, detach = [], []
    for _ in range(3):
        began = time.monotonic()
        with ours(children, worker):
            live = time.monotonic()
        attach.append(live - began)
        detach.append(time.monotonic() - live)
    for name, times in {"launch to `tracing`": attach, "SIGINT to exit": detach}.items():
        print(f"{name}: {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")


def main() -> None:
    every = (overhead, alone, accuracy, memory, spawning, perf_links, attaching)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the length of runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        print(f"Linux {os.uname().release}, {len(os.sched_getaffinity(0))} CPUs")
        print(*(line for line in run(tracer(), "--check").stdout.splitlines() if "uprobes" in line))
        for name in arguments.only or parts:
            with Children() as children:
                parts[name](children, arguments.scale)


if __name__ == "__main__":
    main()
