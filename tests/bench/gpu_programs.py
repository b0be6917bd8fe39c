"""Takes whole programs through trace, estimate and run, and sets the prediction beside the outcome.

Run it as root, after `gpu-offload calibrate`. The CPU's time is that of an untraced run. Times are
of whole processes: the launcher, the GPU's start-up and the exit are in them. The prediction and
the offloaded time are medians of as many runs, since a program's own work varies between them.

    gpu_programs.py [--only NAME ...] [--scale 1] [--runs 3] [--traces DIR]
    gpu_programs.py --nothing-to-gain [--runs 15]
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import PROGRAMS, binary, run

GAINING = (
    *("pca", "gaussian_process", "least_squares", "self_consistent_field", "frequency_sweep"),
    *("orthogonalise", "markov_chain", "linear_stability", "sample"),
)
NOT_GAINING = ("k_means", "data_frame", "fourier")
INJECT = (binary("gpu-offload-inject"), "run")


def command(name: str, scale: float) -> list[str | Path]:
    if name == "sample":
        return [sys.executable, PROGRAMS / "sample.py", str(int(6000 * scale))]
    return [sys.executable, PROGRAMS / "workloads.py", name, str(scale)]


def timed(*words: str | Path, **env: str) -> tuple[float, str]:
    start = time.perf_counter()
    output = run(*words, env=env, timeout=1200).stdout
    return time.perf_counter() - start, output


def estimated(program: list[str | Path], trace: str) -> Any:
    run(binary("gpu-offload-trace"), "-o", trace, "--", *program)
    return json.loads(run(binary("gpu-offload"), "estimate", "--json", trace).stdout)


def gaining(names: list[str], scale: float, runs: int, traces: Path) -> None:
    print("| program | CPU, s | run, s | speed-up | ceiling | predicted, s | error | difference |")
    print("|---" * 8 + "|")
    speedups, errors = [], []
    for name in names:
        files = [traces / f"{name}-{number}" for number in range(runs)]
        estimates = [estimated(command(name, scale), f"{file}.parquet") for file in files]
        estimate = sorted(estimates, key=lambda it: it["predicted_wall_s"])[runs // 2]
        cpu, plain = timed(*command(name, scale))
        results = [timed(*INJECT, f"--report={file}.json", *command(name, scale)) for file in files]
        gpu = statistics.median(seconds for seconds, _ in results)
        speedups.append(cpu / gpu)
        errors.append(estimate["predicted_wall_s"] / gpu - 1)
        ceiling = 1 / (1 - estimate["offloadable_s"] / estimate["wall_s"])
        difference = (
            "" if name == "sample" else f"{abs(float(results[0][1]) / float(plain) - 1):.0e}"
        )
        print(
            f"| {name} | {cpu:.1f} | {gpu:.2f} | {speedups[-1]:.1f} | {ceiling:.1f} "
            f"| {estimate['predicted_wall_s']:.2f} | {errors[-1]:+.0%} | {difference} |",
            flush=True,
        )
    if tuple(names[:6]) == GAINING[:6]:
        print(f"\nGeometric mean of the first six: {statistics.geometric_mean(speedups[:6]):.1f}.")
    sizes = [abs(error) for error in errors]
    print(
        f"Error of the prediction: median {statistics.median(sizes):.0%}, worst {max(sizes):.0%}."
    )


def not_gaining(scale: float, runs: int) -> None:
    """With no stored verdict, so that the shim is loaded and watches every call."""
    print(
        "| program | plain, s | under the shim, s | median change | its quartiles |\n"
        + "|---" * 5
        + "|"
    )
    for name in NOT_GAINING:
        pairs = []
        for round_number in range(runs):
            with tempfile.TemporaryDirectory() as home:
                timed(*INJECT, "true", GPU_OFFLOAD_HOME=home)  # unpacks the shim
                step = 1 if round_number % 2 else -1  # Each side goes first in turn.
                times = [
                    timed(*prefix, *command(name, scale), GPU_OFFLOAD_HOME=home)[0]
                    for prefix in ((), INJECT)[::step]
                ]
                pairs.append(times[::step])
        plain, shimmed = (statistics.median(side) for side in zip(*pairs, strict=True))
        low, middle, high = statistics.quantiles(after / before - 1 for before, after in pairs)
        print(
            f"| {name} | {plain:.2f} | {shimmed:.2f} | {middle:+.1%} | {low:+.1%} to {high:+.1%} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", default=GAINING, choices=GAINING, metavar="NAME")
    parser.add_argument("--nothing-to-gain", action="store_true")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--traces", type=Path, help="keep the traces and the runs' reports here")
    args = parser.parse_args()
    if args.nothing_to_gain:
        not_gaining(args.scale, args.runs)
    else:
        with tempfile.TemporaryDirectory() as folder:
            traces = args.traces or Path(folder)
            traces.mkdir(parents=True, exist_ok=True)
            gaining(args.only, args.scale, args.runs, traces)


if __name__ == "__main__":
    main()
