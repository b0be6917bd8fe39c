"""Many single-threaded clients of one GPU: how soon all are offloading, and their calls a second.

Every call is forced. Shared memory is the most that the machine had more than before, which is the
pinned buffers. KIND is forks, threads, or static for the threads of a statically linked program.

    gpu_clients.py [KIND:COUNT:ORDER ...] [--seconds 2] [--beside OTHER/gpu-offload-inject]
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import binary, compile_program, run
from support.timing import fresh_state

CASES = (
    *("forks:16:512", "forks:16:1000", "forks:16:2000", "forks:64:512"),
    *("threads:16:512", "threads:16:1000", "threads:16:2000"),
    *("threads:1:4096", "static:1:4096"),
)


def shared_mib() -> float:
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Shmem:")) / 1024


def client(case: str) -> Path:
    is_static = case.startswith("static:")
    blas = ("-static", "-lopenblas", "-lm") if is_static else ("-l:libopenblas.so.0",)
    return compile_program(Path(__file__).with_suffix(".c"), "-O2", "-pthread", *blas)


def measure(launcher: Path, program: Path, case: str, seconds: float) -> str:
    with fresh_state() as env:
        settings = [f"{name}={value}" for name, value in env.items()]
        command = ["env", *settings, "OPENBLAS_NUM_THREADS=1", str(launcher), "run", "--force"]
        # The program reuses its matrices, which other programs' workers would not.
        command += ["--no-keep"] * ("--no-keep" in run(launcher, "run", "--help").stdout)
        before = most = shared_mib()
        launched = time.monotonic()
        with subprocess.Popen(
            [*command, program, *case.split(":"), str(seconds)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as child:
            while child.poll() is None:
                most = max(most, shared_mib())
                time.sleep(0.1)
            printed, said = child.communicate()
    if child.returncode or " and 0 on the CPU" not in said:
        sys.exit(f"{case}: a product was wrong, or stayed on the CPU:\n{said}")
    all_warm, rate = map(float, printed.split())
    return f"{all_warm - launched:.2f} | {rate:.0f} | {most - before:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=CASES, metavar="KIND:COUNT:ORDER")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--beside", type=Path, help="another build's launcher, to compare with")
    args = parser.parse_args()
    launchers = [binary("gpu-offload-inject"), *filter(None, [args.beside])]
    print("| Case |" + " All offloading, s | Calls a second | Shared, MiB |" * len(launchers))
    for case in args.cases:
        program = client(case)
        cells = [measure(launcher, program, case, args.seconds) for launcher in launchers]
        print(f"| {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
