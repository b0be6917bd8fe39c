"""Whether a loop settles on the faster side when the profile is wrong by a factor of ten.

Each loop runs plainly, forced onto the GPU, and routed by a copy of this machine's profile whose
CPU or GPU times are all multiplied or divided by ten. Run it after `gpu-offload calibrate`.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import binary, run
from support.processes import Argument

# Prints the mean time of the calls in the last third of some seconds.
LOOP = """
import statistics, sys, time
import numpy as np
n, seconds = map(int, sys.argv[1:])
a, b, c = np.random.default_rng(0).random((3, n, n))
times, end = [], time.perf_counter() + seconds
while (start := time.perf_counter()) < end:
    np.matmul(a, b, out=c)
    if end - start < seconds / 3:
        times.append(time.perf_counter() - start)
print(statistics.mean(times))
"""
# An order at which a GPU wins, and one at which it loses, at the level that would still take it.
# The sides are within a factor of ten there, so two of the errors reverse the profile's choice.
ORDERS_AND_LEVELS = ((1000, 5), (160, 10))
ERRORS = (("gpu_s", 10), ("cpu_s", 0.1), ("gpu_s", 0.1), ("cpu_s", 10))


def milliseconds(n: int, seconds: int, *prefix: Argument, **env: str) -> float:
    return 1e3 * float(run(*prefix, sys.executable, "-c", LOOP, n, seconds, env=env).stdout)


def distort(profile: Path, side: str, factor: float) -> str:
    content = json.loads(profile.read_text())
    for point in (point for curve in content["curves"] for point in curve["points"]):
        if point.get(side):
            point[side] *= factor
    if side == "gpu_s":
        content["link_bytes_per_s"] /= factor
    return json.dumps(content)


def main() -> None:
    state = Path(os.environ.get("XDG_STATE_HOME", Path.home() / ".local/state")) / "gpu-offload"
    profile = Path(os.environ.get("GPU_OFFLOAD_HOME", state)) / "profile.json"
    if not profile.exists():
        sys.exit(f"there is no {profile}: run `gpu-offload calibrate` first")
    launcher = (binary("gpu-offload-inject"), "run", "--no-keep")
    names = [f"{side[:3].upper()} times x {factor}" for side, factor in ERRORS]
    print(f"| dgemm, n | CPU | GPU | {' | '.join(names)} |\n{'|---' * (3 + len(names))}|")
    for n, level in ORDERS_AND_LEVELS:
        times = [milliseconds(n, 1), milliseconds(n, 2, *launcher, "--force")]
        cells = [f"{time:.3g}" for time in times]
        for side, factor in ERRORS:
            # A GPU that is thought to lose is started only once that costs a tenth of the run.
            # This loop also lasts until the CPU has been checked twice.
            seconds = 40 if (side, factor) == ("gpu_s", 10) and times[1] < times[0] else 4
            with tempfile.TemporaryDirectory() as home:
                Path(home, "profile.json").write_text(distort(profile, side, factor))
                report = Path(home, "report.json")
                routed = (*launcher, "--level", level, "--report", report)
                time = milliseconds(n, seconds, *routed, GPU_OFFLOAD_HOME=home)
                calls = json.loads(report.read_text())
            print(f"n = {n}, {side} x {factor}:", calls["routines"]["dgemm"], file=sys.stderr)
            share = calls["calls_gpu"] / (calls["calls_gpu"] + calls["calls_cpu"])
            cells.append(f"{time:.3g} ({share:.0%})")
        print(f"| {n} | {' | '.join(cells)} |", flush=True)
    print("\nMilliseconds a call once settled, and the share of all calls that ran on the GPU.")


if __name__ == "__main__":
    main()
