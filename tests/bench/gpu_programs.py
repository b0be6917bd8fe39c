"""Takes our own programs through trace, estimate and run, and sets prediction beside outcome.

Run it as root. Times are of whole processes: the launcher, the GPU's start-up and the exit are in
them.

    gpu_programs.py [--only NAME ...] [--scale 1] [--runs 3] [--keep DIR]
    gpu_programs.py --nothing-to-gain [--runs 15]
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from bench.predictions import INJECT, print_accuracy, try_out
from support import PROGRAMS, compile_program
from support.timing import fresh_state, timed, use_the_whole_cpu

GAINING = (
    *("kalman_filter", "matrix_completion", "band_structure", "bootstrap", "sign_function"),
    *("markov_chain", "orthogonalise", "frequency_sweep", "self_consistent_field"),
    *("gaussian_process", "nearest_neighbours"),
)
ON_REQUEST = ("linear_stability", "pca", "least_squares")
NOT_GAINING = ("k_means", "data_frame", "fourier")


def command(name: str, scale: float) -> list[str | Path]:
    if name == "sign_function":
        program = compile_program(PROGRAMS / "sign_function.c", "-l:libopenblas.so.0", "-lm")
        return [program, str(int(5000 * scale))]
    return [sys.executable, PROGRAMS / "workloads.py", name, str(scale)]


def gaining(names: list[str], scale: float, runs: int, folder: Path) -> None:
    trials = []
    for name in names:
        trial, (traced, *offloaded) = try_out(command(name, scale), folder / name, runs)
        trials.append(trial)
        difference = max(abs(float(answer) / float(traced) - 1) for answer in offloaded)
        print(f"{name}: {trial.speedup:.1f} times as fast, difference {difference:.0e}", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(it.speedup for it in trials):.2f}.\n")
    print_accuracy(trials)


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
            with fresh_state() as env:
                step = 1 if round_number % 2 else -1  # Each side goes first in turn.
                times = [
                    timed(*prefix, *command(name, scale), **env)[0]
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
    parser.add_argument(
        "--only", nargs="+", default=GAINING, choices=GAINING + ON_REQUEST, metavar="NAME"
    )
    parser.add_argument("--nothing-to-gain", action="store_true")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep traces and times here")
    args = parser.parse_args()
    print(use_the_whole_cpu(), end="\n\n")
    if args.nothing_to_gain:
        not_gaining(args.scale, args.runs)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            folder = args.keep or Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            gaining(args.only, args.scale, args.runs, folder)


if __name__ == "__main__":
    main()
