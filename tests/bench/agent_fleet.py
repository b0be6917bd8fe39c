"""What the agent costs while a crowd of synthetic BLAS jobs comes and goes. Needs root.

The jobs sleep most of the time, so that a small machine can hold them. Each is replaced when it
ends. A tenth live under a second, and a twentieth make so many tiny calls that they are sampled.
"""

import argparse
import contextlib
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import duckdb

from agent.helpers import Agent, stored
from bench.tracer_overhead import ONE_THREAD, products
from bench.tracer_twins import Worker, cpu_seconds, interval, ratios
from support import Children, compile_program, run
from tracer.helpers import inside, own_cgroup

NUMPY_JOB = """
import sys, time, numpy as np
a, rounds = np.eye(64), 1 + int(5 * float(sys.argv[1]))
for round in range(rounds):
    time.sleep(0.2 * (round > 0))
    np.linalg.cholesky(a @ a)
print(rounds)
"""
USUAL = {"output.rotate": "15m", "max_overhead": "2%"}


def job_program() -> Path:
    return compile_program(Path(__file__).resolve().with_suffix(".c"), "-lopenblas")


class Crowd:
    """Keeps a number of jobs running in a cgroup, from a thread, inside `with`."""

    def __init__(self, group: Path, arguments: argparse.Namespace) -> None:
        self.group, self.arguments, self.random = group, arguments, random.Random(1)
        # The rounds of each job that began and ended while `counting` was set, by pid.
        self.rounds: dict[int, int] = {}
        self.counting = False
        self._ending = threading.Event()
        self._jobs = [self._start(self.random.random()) for _ in range(arguments.processes)]
        self._thread = threading.Thread(target=self._replace)

    def _start(self, part: float = 1) -> tuple[subprocess.Popen[bytes], bool]:
        kind, life = self.random.random(), self.arguments.life * self.random.uniform(0.5, 1.5)
        seconds = self.random.random() * 0.8 if self.random.random() < 0.1 else life * part
        if kind < self.arguments.numpy:
            command = [sys.executable, "-c", NUMPY_JOB, str(seconds)]
        else:
            command = [str(job_program()), str(seconds), str(20_000 * (kind > 0.95))]
        environment = {**os.environ, **{name: str(it) for name, it in ONE_THREAD.items()}}
        words = [*inside(self.group), *command]
        return subprocess.Popen(words, stdout=subprocess.PIPE, env=environment), self.counting

    def _replace(self) -> None:
        while not self._ending.wait(0.05):
            for place, (job, counted) in enumerate(self._jobs):
                if job.poll() is not None:
                    rounds = int(job.communicate()[0])
                    if counted and self.counting:
                        self.rounds[job.pid] = rounds
                    self._jobs[place] = self._start()

    def __enter__(self) -> "Crowd":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._thread.join()
        for job, _counted in self._jobs:
            job.kill()
            job.communicate()


def mebibytes(pid: int) -> str:
    """Its resident memory, and that of its maps in the kernel."""
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    resident, peak = (int(status[key].split()[0]) / 1024 for key in ("VmRSS", "VmHWM"))
    maps = {}
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError, KeyError):
            facts = dict(line.partition(":")[::2] for line in path.read_text().splitlines())
            maps[facts["map_id"]] = int(facts["memlock"])
    return f"{resident:.1f} MiB, peak {peak:.1f} | {sum(maps.values()) / 2**20:.1f} MiB"


def cost(children: Children, crowd: Crowd, seconds: float) -> None:
    agent = Agent(children, crowd.group, USUAL)
    pid, crowd.counting = agent.process.pid, True
    began, cpu = time.monotonic(), cpu_seconds(pid)
    print(f"CPU time to start and take on the running jobs: {cpu:.2f} s")
    print("| After | The agent's CPU | Resident | Maps in the kernel |\n|---|---|---|---|")
    for length in (seconds, 5 * seconds, 10 * seconds):
        time.sleep(max(0, began + length - time.monotonic()))
        share = (cpu_seconds(pid) - cpu) / (time.monotonic() - began)
        print(f"| {length:.0f} s | {share:.2%} | {mebibytes(pid)} |", flush=True)
    crowd.counting = False
    lost = {name: count for name, count in agent.metrics().items() if "lost" in name and count}
    agent.stop()
    files = [str(path) for path in stored()]
    query = "select distinct pid from read_parquet(?)"
    probed = {pid for (pid,) in duckdb.execute(query, [files]).fetchall()}
    print(f"Jobs that came and went: {len(crowd.rounds)}; probed: {len(probed & {*crowd.rounds})}")
    print(f"Written: {sum(map(os.path.getsize, files)) / 2**20:.1f} MiB; lost: {lost or 'nothing'}")


def slowdown(children: Children, crowd: Crowd, seconds: float) -> None:
    [home] = [line[3:] for line in Path("/proc/self/cgroup").read_text().split() if "0::" in line]

    @contextlib.contextmanager
    def traced(worker: Worker) -> Iterator[None]:
        (crowd.group / "cgroup.procs").write_text(str(worker.process.pid))
        agent = Agent(children, crowd.group, USUAL)
        yield
        agent.stop()
        (crowd.group.parent / home[1:] / "cgroup.procs").write_text(str(worker.process.pid))

    for name, tiny, order in [("4x4 dgemm in a loop", 10, 0), ("dgemm, n = 100", 0, 100)]:
        twins = [
            products(children, tiny, order, shared=True, by_stalls=not order) for _ in range(2)
        ]
        print(f"{name}: {interval(ratios(twins, traced, 0.1, round(seconds)))}", flush=True)

    def milliseconds(*command: str | Path | int) -> float:
        times = []
        for _ in range(15):
            began = time.monotonic()
            run(*inside(crowd.group), *command, env=ONE_THREAD)
            times.append(1000 * (time.monotonic() - began))
        return statistics.median(times)

    commands: dict[str, tuple[str | Path | int, ...]] = {
        "/bin/true": ("/bin/true",),
        "a C job of one round": (job_program(), 0, 0),
        "a NumPy job of one round": (sys.executable, "-c", NUMPY_JOB, 0),
        "a NumPy job of a second": (sys.executable, "-c", NUMPY_JOB, "0.8"),
    }
    plain = {name: milliseconds(*command) for name, command in commands.items()}
    agent = Agent(children, crowd.group, USUAL)
    for name, command in commands.items():
        print(f"{name}: {plain[name]:.1f} ms, under the agent {milliseconds(*command):.1f} ms")
    agent.stop()


def main() -> None:
    parts = {part.__name__: part for part in (cost, slowdown)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--processes", type=int, default=200, help="how many run at once")
    parser.add_argument("--life", type=float, default=60, help="a job's mean life in seconds")
    parser.add_argument("--numpy", type=float, default=0, help="the share of jobs in Python")
    parser.add_argument("--seconds", type=float, default=30, help="a tenth of the whole run")
    arguments = parser.parse_args()
    print(f"Linux {os.uname().release}, {os.cpu_count()} CPUs")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        own_cgroup() as group,
        Children() as children,
        Crowd(group, arguments) as crowd,
    ):
        for name in arguments.only or parts:
            parts[name](children, crowd, arguments.seconds)


if __name__ == "__main__":
    main()
