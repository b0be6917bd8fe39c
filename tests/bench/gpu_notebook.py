"""A notebook's cell with eigh, plain and under `%%gpu_offload`, which should be 5 times as fast.

Run it with a Python in which the wheel, NumPy and ipykernel are installed. Each time is the whole
cell's, as its user waits for it. The first under the magic includes the GPU's start.
"""

import argparse
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.notebook import notebook

WORK = "w, v = np.linalg.eigh(a)"
CHECK = "float(np.abs(a @ v - v * w).max() / np.abs(w).max())"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=6000, help="the matrix's order")
    n = parser.parse_args().size
    with notebook(sys.executable, {}) as opened:
        set_up = f"import numpy as np\na = np.random.default_rng(0).random(({n}, {n})); a += a.T"
        if failure := opened.run(f"{set_up}\n%load_ext gpu_offload").traceback:
            sys.exit(failure)
        times = []
        for magic in ("", "", "%%gpu_offload", "%%gpu_offload"):
            began = time.monotonic()
            cell = opened.run(f"{magic}\n{WORK}")
            times.append(time.monotonic() - began)
            print(
                f"{magic or 'plain':14} {times[-1]:6.2f} s  {min(times[:2]) / times[-1]:5.2f}x  "
                f"residual {opened.run(CHECK).value}",
                *(it["text/plain"] for it in cell.displayed),
                sep="\n",
            )


if __name__ == "__main__":
    main()
