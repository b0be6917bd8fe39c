"""The shim's side of `gpu-offload measure`."""

import json
import signal
import sys
from collections import Counter
from pathlib import Path

from inject.helpers import launcher, products, stand_in
from support import binary, read_until


def events(kind):
    lines = map(json.loads, Path("events").read_text().splitlines())
    return [line for line in lines if line["type"] == kind]


def counts(*keys):
    total = Counter()
    for call in events("call"):
        total[tuple(call[key] for key in keys)] += call["count"]
    return total


def test_counts_are_exact_over_threads_and_forks():
    steps = ["4x100", "fork", "4x7", "fork", "threads", "8x5000", "cuda"]
    done = launcher("record", "--events", "events", products(), *steps)
    assert set(done.stdout.splitlines()) == {"no CUDA"}
    assert counts("routine", "n", "flags") == {("dgemm", 4, "NN"): 114, ("dgemm", 8, "NN"): 160_000}
    assert len(events("call")) < 1000
    assert sorted(it["forked"] for it in events("process")) == [False, True, True, True]
    assert len(counts("pid")) == 4


def test_shapes_are_the_callers_and_queries_are_no_calls():
    script = "import numpy as np; np.ones((3, 5)) @ np.ones((5, 7)); np.linalg.eigh(np.eye(9))"
    launcher("record", "--events", "events", sys.executable, "-c", script)
    made = {
        key[1:]: count
        for key, count in counts("depth", "routine", "m", "n", "k").items()
        if key[0] == 0
    }
    assert made == {("dgemm", 3, 7, 5): 1, ("dsyevd", 0, 9, 0): 1}
    assert "blas" in events("call")[0]["library"]


def test_a_long_call_that_is_interrupted_is_kept(children):
    slow = products(str(stand_in("-DSLEEP_MS=600000", "-DANNOUNCE")))
    child = children.start(binary("gpu-offload-inject"), "record", "--events", "events", slow, 1000)
    read_until(child.stdout, "called")
    child.terminate()
    assert child.wait(60) == -signal.SIGTERM
    (call,) = events("call")
    assert (call["cut"], call["n"]) == (True, 1000)
    assert call["duration_ns"] > 0


def test_the_follow_up_speaks_on_standard_error_and_the_status_is_the_commands():
    then = ["--reader=sh", "--reader=-c", "--reader=read line; wc -l events"]
    done = launcher("record", "--events", "events", *then, "--", "sh", "-c", "exit 5", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (5, "", "1 events\n")
