"""`gpu-offload measure` writes the tracer's trace, with no root and no GPU."""

import getpass
import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from estimate.synthetic import estimate, write_profile
from support import PROGRAMS, assert_problem, binary, compile_program, read_until, require_tool, run

SAMPLE = [sys.executable, PROGRAMS / "sample.py", 300]
MIXED = """
import os, threading, numpy as np
def work():
    for n in [4] * 500 + [400] * 2:
        np.ones((n, n)) @ np.ones((n, n))
    np.linalg.eigh(np.eye(50))
thread = threading.Thread(target=work)
thread.start()
thread.join()
if os.fork() == 0:
    work()
    os._exit(0)
os.wait()
"""


@pytest.fixture(autouse=True)
def temporary_folder(tmp_path_factory, monkeypatch):
    """However a test's command ends, `measure` leaves no file of its own behind."""
    folder = tmp_path_factory.mktemp("tmp")
    monkeypatch.setenv("TMPDIR", str(folder))
    yield
    assert [*folder.glob("gpu-offload-events-*"), *Path().glob("*.partial")] == []


def measure(*arguments, **options):
    return run(binary("gpu-offload"), "measure", *arguments, **options)


def outermost(path="trace.parquet"):
    counts = Counter()
    for row in pq.read_table(path, filters=[("depth", "=", 0)]).to_pylist():
        counts[row["routine"], row["flags"], row["m"], row["n"], row["k"]] += row["count"]
    return counts


def test_it_writes_a_trace_and_gives_the_verdict_on_standard_error(home):
    write_profile(home / "profile.json", startup_s=1000)
    result = measure(*SAMPLE)
    assert result.stdout == run(*SAMPLE).stdout
    assert result.stderr.strip().startswith("A GPU does not pay")
    assert {key[0]: count for key, count in outermost().items()} == {
        "dsyrk": 1,
        "dsyevd": 1,
        "dgesv": 1,
        "dgemv": 7,
    }
    (verdict,) = (home / "verdicts").iterdir()
    assert json.loads(verdict.read_text())["pays"] is False
    assert 0 < estimate("trace.parquet")["calls_s"] < estimate("trace.parquet")["wall_s"]


@pytest.mark.parametrize("status", [0, 3])
@pytest.mark.parametrize("probes", [False, pytest.param(True, marks=pytest.mark.root)])
def test_a_no_is_not_stored_for_a_command_that_failed(home, probes, status):
    command = ["sh", "-c", f"exit {status}"]
    if probes:
        run(binary("gpu-offload-trace"), "--", *command)
    else:
        measure(*command, check=False)
    said = " ".join(run(binary("gpu-offload"), "estimate", "trace.parquet").stdout.split())
    assert said.startswith("A GPU does not pay")
    assert ("The command failed" in said) == ("No verdict is stored" in said) == bool(status)
    assert any(home.glob("verdicts/*")) == (not status)


@pytest.mark.root
def test_nor_for_a_running_process_that_was_idle(home, children):
    target = children.start(
        sys.executable, "-c", "import numpy; print('ready', flush=True); input()"
    )
    read_until(target.stdout, "ready")
    run(binary("gpu-offload-trace"), "--pid", target.pid, "--duration", "200ms")
    assert "No verdict is stored" in run(binary("gpu-offload"), "estimate", "trace.parquet").stdout
    assert not any(home.glob("verdicts/*"))


def test_the_verdict_is_for_the_level_that_is_asked_for(home):
    measure("--level", "2", "--min-speedup", "2x", *SAMPLE)
    (verdict,) = (home / "verdicts").iterdir()
    assert json.loads(verdict.read_text())["level"] == 2


@pytest.mark.root
def test_its_counts_and_its_command_agree_with_the_tracers():
    command = [sys.executable, "-c", MIXED]
    measure("-o", "shim.parquet", *command)
    run(binary("gpu-offload-trace"), "--max-overhead", "off", "--", *command)
    assert outermost("shim.parquet") == outermost()
    assert outermost()["dgemm", "NN", 4, 4, 4] == 1000
    hashes = [pq.read_table(name)["command_hash"] for name in ("shim.parquet", "trace.parquet")]
    assert hashes[0].unique() == hashes[1].unique()


def test_the_verdict_is_for_the_command_as_typed(home):
    """A wrapper's two Python processes make one verdict, which is not that of either alone."""
    line = " ".join(map(str, SAMPLE))
    measure("sh", "-c", f"{line}; {line}")
    assert set(outermost().values()) == {2, 14}
    (verdict,) = (home / "verdicts").iterdir()
    assert verdict.stem not in pq.read_table("trace.parquet")["command_hash"].to_pylist()


def test_streams_arguments_and_status_are_the_commands():
    script = 'cat; printf "[%s]" "$@"; exit 7'
    result = measure("sh", "-c", script, "sh", "-o", "--", "", input="in ", check=False)
    assert (result.stdout, result.returncode) == ("in [-o][--][]", 7)
    assert "There is nothing to offload" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_command_that_is_stopped_still_leaves_its_trace(children, number):
    script = "import numpy as np; np.linalg.solve(np.eye(99), np.eye(99)); print('ready'); input()"
    child = children.start(binary("gpu-offload"), "measure", sys.executable, "-uc", script)
    read_until(child.stdout, "ready")
    child.send_signal(number)
    assert child.wait(60) == -number
    assert outermost() == {("dgesv", "", 0, 99, 99): 1}


@pytest.mark.parametrize("wrapper", [[], ["nice"]])
def test_a_static_program_is_not_reported_as_free_of_blas(tmp_path, home, wrapper):
    (tmp_path / "empty.c").write_text("int main(void) { return 0; }")
    result = measure(*wrapper, compile_program(tmp_path / "empty.c", "-static"), check=False)
    assert_problem(result, "cannot measure", "gpu-offload-trace")
    assert not (home / "verdicts").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "absent/trace.parquet"], "cannot write absent/trace.parquet"),
        (["-o", "."], "not a regular file"),
        (["--gpu", "voodoo2"], "voodoo2"),
    ],
)
def test_mistakes_are_found_before_the_command_runs(options, cause):
    assert_problem(measure(*options, "touch", "ran", check=False), cause)
    assert not Path("ran").exists()


def test_a_missing_command_leaves_an_earlier_trace_alone():
    Path("trace.parquet").write_text("earlier")
    assert_problem(measure("no-such-command", check=False), "no-such-command")
    assert Path("trace.parquet").read_text() == "earlier"


def test_names_take_the_rank_and_ranks_with_one_name_lose_nothing():
    mpirun = (require_tool("mpirun"), "--allow-run-as-root", "--oversubscribe", "-np", 3)
    # Each rank begins once the one before has ended.
    in_turn = (
        "r=$OMPI_COMM_WORLD_RANK; while [ $r != 0 -a ! -e ended$((r - 1)) ]; do sleep .05; done"
    )
    in_turn += '; "$@"; touch ended$r'
    program = binary("gpu-offload")
    run(*mpirun, "sh", "-c", in_turn, "sh", program, "measure", *SAMPLE, env={"SLURM_JOB_ID": 7})
    firsts = [pq.read_table(path).to_pylist()[0] for path in Path().glob("trace*.parquet")]
    assert sorted(row["rank"] for row in firsts) == [0, 1, 2]
    assert len({(row["job"], row["user"], row["process_group"]) for row in firsts}) == 1
    assert (firsts[0]["job"], firsts[0]["user"]) == ("7", getpass.getuser())

    run(*mpirun, program, "run", "--report", "%h.%r.100%%.%p.json", "true")
    names = sorted(path.name.rsplit(".", 2)[0] for path in Path().glob("*.json"))
    assert names == [f"{os.uname().nodename}.{rank}.100%" for rank in range(3)]


def test_the_time_of_a_sylvester_equation_is_named():
    script = "import numpy as np, scipy.linalg as s; e = np.eye(90)"
    script += "; s.solve_sylvester(e, e[:70, :70], e[:, :70])"
    run(binary("gpu-offload"), "measure", sys.executable, "-c", script)
    rows = pq.read_table("trace.parquet").to_pylist()
    assert [(row["m"], row["n"]) for row in rows if row["routine"] == "dtrsyl"] == [(90, 70)]
