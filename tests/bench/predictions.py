"""Sets estimates beside the offloaded runs that followed them.

yardstick.py and gpu_programs.py keep traces and times with `--keep DIR`. Given such folders, this
estimates the traces again, so a change to the model can be checked with no GPU.

    predictions.py DIR ... [--gpu PROFILE]
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import binary, run
from support.timing import fresh_state, timed

INJECT = (binary("gpu-offload-inject"), "run")
ESTIMATE = (binary("gpu-offload"), "estimate", "--json")


@dataclass
class Trial:
    """A trace's estimate, and the time of each run that followed it."""

    name: str
    estimate: Any
    times_s: list[float]

    @property
    def offloaded_s(self) -> float:
        return statistics.median(self.times_s)

    @property
    def error(self) -> float:
        return float(self.estimate["predicted_wall_s"] / self.offloaded_s - 1)

    @property
    def is_in_range(self) -> bool:
        ends = self.estimate["predicted_range"]
        return bool(ends["low_s"] <= self.offloaded_s <= ends["high_s"])

    @property
    def speedup(self) -> float:
        return float(self.estimate["wall_s"] / self.offloaded_s)


def try_out(program: Sequence[str | Path], files: Path, runs: int) -> tuple[Trial, list[str]]:
    """Traces and estimates a program, and then offloads it `runs` times, each from the same state.

    Gives the trial, and the output of the traced run followed by those of the offloaded ones.
    """
    trace, times_s = f"{files}.parquet", []
    # The verdict is found by a key in the state folder, so the tracer must have the same.
    with fresh_state() as env:
        tracer = (binary("gpu-offload-trace"), "-o", trace, "--")
        outputs = [run(*tracer, *program, env=env, timeout=1200).stdout]
        estimate = json.loads(run(*ESTIMATE, trace, env=env).stdout)
        # With no verdict, these runs would be first runs.
        if not any(Path(env["GPU_OFFLOAD_HOME"]).glob("verdicts/*.json")):
            sys.exit(" ".join([f"{files.name}: no verdict was stored.", *estimate["notes"]]))
        for number in range(runs):
            with tempfile.TemporaryDirectory() as home:
                shutil.copytree(env["GPU_OFFLOAD_HOME"], home, dirs_exist_ok=True)
                report = f"--report={files}.{number}.report"
                seconds, output = timed(*INJECT, report, *program, GPU_OFFLOAD_HOME=home)
            times_s.append(seconds)
            outputs.append(output)
    Path(f"{files}.times").write_text(json.dumps(times_s))
    return Trial(files.name, estimate, times_s), outputs


def print_accuracy(trials: list[Trial]) -> None:
    print("| Program | Traced, s | Offloaded, s | Predicted, s | Its range | Error | Verdict |")
    print("|---" * 7 + "|")
    for it in trials:
        ends = it.estimate["predicted_range"]
        cells = [
            f"`{it.name}`",
            f"{it.estimate['wall_s']:.1f}",
            f"{it.offloaded_s:.2f}",
            f"{it.estimate['predicted_wall_s']:.2f}",
            f"{ends['low_s']:.2f} to {ends['high_s']:.2f}" + ", missed" * (not it.is_in_range),
            f"{it.error:+.0%}",
            it.estimate["verdict"],
        ]
        print("|", " | ".join(cells), "|")
    errors = [abs(it.error) for it in trials]
    false = [it.name for it in trials if it.estimate["verdict"] == "pays" and it.speedup < 1.05]
    print(f"\nError: median {statistics.median(errors):.1%}, worst {max(errors):.1%}.")
    print(f"In range: {sum(it.is_in_range for it in trials)} of {len(trials)}.")
    print(f"Said to pay, but gained under 5%: {', '.join(false) or 'none'}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    parser.add_argument("--gpu", metavar="PROFILE", help="that of the machine where they ran")
    args = parser.parse_args()
    options = ["--gpu", args.gpu] if args.gpu else []
    trials = []
    for times in (file for folder in args.folders for file in sorted(folder.glob("*.times"))):
        said = run(*ESTIMATE, "--no-store", *options, times.with_suffix(".parquet")).stdout
        trials.append(Trial(times.stem, json.loads(said), json.loads(times.read_text())))
    if not trials:
        parser.error("no times are kept there; give yardstick.py or gpu_programs.py --keep DIR")
    print_accuracy(trials)


if __name__ == "__main__":
    main()
