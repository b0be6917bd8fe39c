"""The headline benchmark: other people's programs, as whole processes, with default settings.

Run it as root. Each round runs a workload plainly, under `run` with nothing known, under the
tracer, and `--runs` times under `run` after the estimate. Times are medians, and ratios are medians
of each round's own. A round of all workloads takes about 20 minutes on 16 cores.

It ends with status 1 if an answer differs by more than its workload's tolerance.

    yardstick.py [NAME ...] [--rounds 3] [--runs 1] [--no-first-run] [--keep DIR]
"""

import argparse
import importlib.util
import math
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from bench import workloads
from bench.predictions import INJECT, Trial, print_accuracy, try_out
from support.timing import fresh_state, timed, use_the_whole_cpu

# What a workload needs beyond the tests' own packages.
PACKAGES = {"ols": "statsmodels", "torch_cpu": "torch"}
COLUMNS = (
    *("Workload", "Plain, s", "First run, s", "After an estimate, s"),
    *("Speed-up", "First run's", "Ceiling", "Answers agree"),
)


@dataclass
class Round:
    """One workload, in each way."""

    plain_s: float
    first_s: float
    after: Trial
    difference: float


def one_round(name: str, files: Path, plain_first: bool, args: argparse.Namespace) -> Round:
    """The plain and the first run swap places between rounds, since a machine's speed drifts."""
    program = [sys.executable, workloads.__file__, name]
    with fresh_state() as env:
        step, prefixes = 1 if plain_first else -1, [()] if args.no_first_run else [(), INJECT]
        runs = [timed(*prefix, *program, **env) for prefix in prefixes[::step]][::step]
    plain_s, plain = runs[0]
    first_s, first = (math.nan, plain) if args.no_first_run else runs[1]
    after, answers = try_out(program, files, args.runs)
    difference = max(abs(float(answer) / float(plain) - 1) for answer in (first, *answers))
    return Round(plain_s, first_s, after, difference)


def median(rounds: list[Round], of: Callable[[Round], float]) -> float:
    return statistics.median(map(of, rounds))


def figure(number: float) -> str:
    """What was not measured is left blank."""
    return "" if math.isnan(number) else f"{number:.2f}"


def measure(names: list[str], folder: Path, args: argparse.Namespace) -> bool:
    """Print the tables, and say whether all answers agree."""
    print(use_the_whole_cpu(), f"Rounds: {args.rounds}.\n")
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    after, first, trials, all_agree = {}, {}, [], True
    for name in names:
        rounds = [
            one_round(name, folder / f"{name}-{i}", i % 2 == 0, args) for i in range(args.rounds)
        ]
        trials += [it.after for it in rounds]
        after[name] = median(rounds, lambda it: it.plain_s / it.after.offloaded_s)
        first[name] = median(rounds, lambda it: it.plain_s / it.first_s)
        ceiling = median(rounds, lambda it: it.after.estimate["ceiling"])
        tolerance = workloads.TOLERANCES[workloads.WORKLOADS[name]]
        differences = [it.difference for it in rounds]
        agrees = all(difference <= tolerance for difference in differences)
        all_agree &= agrees
        times = zip(*((it.plain_s, it.first_s, it.after.offloaded_s) for it in rounds), strict=True)
        cells = [
            f"`{name}`",
            *(figure(statistics.median(column)) for column in times),
            *map(figure, (after[name], first[name], ceiling)),
            f"{'yes' if agrees else 'NO'}: {max(differences):.0e} of {tolerance:g}",
        ]
        print("|", " | ".join(cells), "|", flush=True)
    means = [statistics.geometric_mean(it.values()) for it in (after, first)]
    in_first_run = "" if args.no_first_run else f", and {means[1]:.2f} in a first run"
    print(f"\nGeometric mean of {len(names)}: {means[0]:.2f}{in_first_run}.")
    slower = [name for name in names if min(after[name], first[name]) < 1 / 1.03]
    print(f"Over 3% slower than plain: {', '.join(slower) or 'none'}.\n")
    print_accuracy(trials)
    return all_agree


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=" ".join(workloads.WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runs", type=int, default=1, help="after each estimate")
    parser.add_argument("--no-first-run", action="store_true", help="leave that out, to save time")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep traces and times here")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in workloads.WORKLOADS]:
        parser.error(
            f"no workload is named {unknown[0]}; choose from {' '.join(workloads.WORKLOADS)}"
        )
    names = args.names or list(workloads.WORKLOADS)
    for name, package in PACKAGES.items():
        if name in names and not importlib.util.find_spec(package):
            parser.error(f"{name} needs {package}; install it, or name the other workloads")
    if min(args.rounds, args.runs) < 1:
        parser.error("--rounds and --runs must be 1 or more")
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        sys.exit(not measure(names, folder, args))


if __name__ == "__main__":
    main()
