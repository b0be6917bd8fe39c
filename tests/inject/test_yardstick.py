"""The headline benchmark runs, and its figures follow from its own times."""

import json
import sys
from pathlib import Path

import pytest

from support import ROOT, run

YARDSTICK = (sys.executable, ROOT / "tests/bench/yardstick.py")


@pytest.mark.root
def test_one_workload_by_name():
    said = run(*YARDSTICK, "short_script", "--rounds=1", "--keep=kept").stdout
    [after_s] = json.loads(Path("kept/short_script-0.times").read_text())
    row = next(line for line in said.splitlines() if line.startswith("| `short_script` |"))
    plain, _, after, speedup, _, _, agreement = row.split(" | ")[1:]
    assert "kernels on" in said
    assert after == f"{after_s:.2f}"
    rounding = 0.005 + 0.005 / after_s
    assert float(speedup) == pytest.approx(float(plain) / after_s, abs=rounding)
    assert agreement.startswith("yes: ")
    assert f"Geometric mean of 1: {speedup}" in said
    again = run(sys.executable, ROOT / "tests/bench/predictions.py", "kept").stdout
    assert "In range: " in again
    assert said.endswith(again)


def test_an_unknown_name_gets_the_list():
    done = run(*YARDSTICK, "lanczoz", check=False)
    assert done.returncode == 2
    assert "choose from logistic nmf lanczos" in done.stderr
