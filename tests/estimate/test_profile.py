"""What the tracer and `measure` say of real programs beside their calls."""

import lzma
import os
import sys
from collections import Counter
from pathlib import Path

import duckdb
import pytest
from pytest import approx

from estimate.synthetic import estimate, write_profile
from support import LIB_DIR, binary, compile_program, environment, run
from tracer.helpers import Trace

SOURCES = Path(__file__).parent / "programs"
PHASES = (sys.executable, SOURCES / "phases.py")
ONE_THREAD = {"OPENBLAS_NUM_THREADS": 1}
recorders = pytest.mark.parametrize(
    "recorder", ["measure", pytest.param("tracer", marks=pytest.mark.root)]
)


def record(*command, recorder="measure", env=ONE_THREAD, **profile):
    words = ["gpu-offload", "measure"] if recorder == "measure" else ["gpu-offload-trace", "--"]
    run(binary(words[0]), words[1], *command, env=env)
    result = estimate("trace.parquet", gpu=write_profile(slower=0.01, startup_s=0.01, **profile))
    assert sum(it["seconds"] for it in result["breakdown"]) == approx(result["wall_s"])
    return result


def seconds(result, kind, word=""):
    parts = result["breakdown"]
    return sum(it["seconds"] for it in parts if it["kind"] == kind and word in it["name"])


def line_of(source, comment):
    lines = (SOURCES / source).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(comment))


@recorders
def test_each_phase_is_named_and_the_users_own_lines(recorder):
    phases = "python=.5 products=1 solves&=.4 dots=.5 fft=.5 kernel=.5"
    result = record(*PHASES, *phases.split(), recorder=recorder)
    for part in [("other_blas", "dot"), ("own", "FFT"), ("own", "python"), ("kernel",), ("gpu",)]:
        assert seconds(result, *part) > 0.15, result["breakdown"]
    assert seconds(result, "other_blas") < 0.8
    sites = [(it["file"], it["function"], it["line"]) for it in result["call_sites"][:2]]
    names = ["products", "solves"]
    assert sites == [("phases.py", name, line_of("phases.py", f"# {name}")) for name in names]
    assert str(SOURCES).encode() not in Path("trace.parquet").read_bytes()
    baseline = result["baseline"]
    assert baseline["cpu"] in Path("/proc/cpuinfo").read_text() != ""
    assert (baseline["threads"], "dgemm_kernel" in baseline["library"]) == (1, True)


@recorders
def test_compiled_code_has_lines_where_it_has_debug_information(recorder):
    def sites(*flags):
        program = compile_program(SOURCES / "sites.f90", *flags, "-lopenblas")
        found = record(program, recorder=recorder)["call_sites"]
        return [(it["file"], it["line"]) for it in found], found[0]["function"]

    lines = [("sites.f90", line_of("sites.f90", f"! {name}")) for name in ("often", "seldom")]
    found, function = sites("-g")
    assert (found, function.rstrip("_")) == (lines, "often")
    assert sites("-fno-inline") == ([("sites", None)] * 2, "often_")


def test_functions_are_named_in_a_file_that_is_stripped_as_fedora_does():
    program = compile_program(SOURCES / "sites.f90", "-fno-inline", "-lopenblas")
    run("objcopy", "--only-keep-debug", program, "symbols")
    Path("symbols.xz").write_bytes(lzma.compress(Path("symbols").read_bytes()))
    run("objcopy", "--strip-all", "--add-section=.gnu_debugdata=symbols.xz", program, "stripped")
    assert record("./stripped")["call_sites"][0]["function"] == "often_"


def sites_of_a_module(recorder, *lines):
    """The time at each call site, for a script that loads workers.c on its first line."""
    flags = ("-g", "-shared", "-fPIC", "-pthread", "-lopenblas")
    load = (
        f"import ctypes; module = ctypes.CDLL('{compile_program(SOURCES / 'workers.c', *flags)}')"
    )
    Path("job.py").write_text("\n".join((load, *lines)))
    sites = record(sys.executable, "job.py", recorder=recorder)["call_sites"]
    return {(it["file"], it["line"]): it["seconds"] for it in sites}


@recorders
def test_workers_beside_the_main_thread_count_for_its_line(recorder):
    alone = "module.multiply(None)"
    # The first gives the profiler time to find the interpreter.
    sites = sites_of_a_module(recorder, alone, "module.with_worker(1)", alone)
    assert {file for file, _ in sites} == {"job.py"}
    assert sites["job.py", 3] > 1.4 * sites["job.py", 4]


@recorders
def test_workers_for_which_the_main_thread_waits_get_their_own_site(recorder):
    sites = sites_of_a_module(recorder, "module.with_worker(0)")
    assert list(sites) == [("workers.c", line_of("workers.c", "// multiply"))]


def test_a_spinning_thread_gets_no_share_of_the_programs_own_time():
    result = record(compile_program(SOURCES / "spinning.c", "-lopenblas", "-pthread"))
    spinning_s = seconds(result, "kernel") + seconds(result, "own", "libc")
    assert seconds(result, "own", "spinning") > 2 * spinning_s, result["breakdown"]


@recorders
def test_vector_routines_are_a_plain_no(recorder):
    result = record(*PHASES, "dots=1", recorder=recorder)
    assert (result["verdict"], "routines that are not offloaded" in result["reason"]) == (
        "no",
        True,
    )


@recorders
def test_numpys_copies_are_timed(recorder):
    result = record(*PHASES, "solves=1.5", recorder=recorder)
    [(copy_ns,)] = duckdb.sql("select max(trace_copy_ns) from 'trace.parquet'").fetchall()
    assert 0 < seconds(result, "other_blas", "copy") <= copy_ns / 1e9 + 1e-6 < 1.5


@recorders
def test_idle_time_is_not_run_time(recorder):
    result = record(*PHASES, "sleep=1.5", "products=1.5", "sleep=1", recorder=recorder)
    assert 1.8 < result["idle_s"] == approx(seconds(result, "waiting", "idle"))
    assert result["speedup"] > 1.3 * result["wall_s"] / result["predicted_wall_s"]
    assert "of work would take" in result["reason"] or "for free" in result["reason"].lower()
    duckdb.sql("copy (from 'trace.parquet') to 'rewritten.parquet'")
    rewritten = estimate("rewritten.parquet", gpu="gpu.json")
    for key in ("idle_s", "speedup", "predicted_wall_s"):
        assert rewritten[key] == approx(result[key], rel=1e-3)


def test_starvation_is_allowed_for_and_said(children):
    pinned = ("taskset", "-c", max(os.sched_getaffinity(0)))
    children.start(*pinned, "sh", "-c", "while :; do :; done")
    result = record(*pinned, *PHASES, "products=1.5")
    assert result["baseline"]["cpu_share"] < 0.7
    assert 0.3 < result["starved_s"] / result["wall_s"] < 0.8
    assert any("starved of CPU" in note for note in result["notes"])
    assert result["baseline"]["libraries"][0]["slowdown"] == 1
    assert 0 < sum(it["seconds"] for it in result["call_sites"]) < 1.1 * result["calls_s"]


@pytest.mark.root
def test_tiny_calls_on_a_busy_core_are_a_plain_no(children):
    pinned = ("taskset", "-c", max(os.sched_getaffinity(0)))
    children.start(*pinned, "sh", "-c", "while :; do :; done")
    script = "import numpy as np; a = np.ones((64, 64))\nfor _ in range(60_000): a @ a"
    result = record(*pinned, sys.executable, "-c", script, recorder="tracer")
    assert result["verdict"] == "no"
    routes = Counter(row["route"] for row in result["routines"] if row["cpu_s"] > 0.2)
    assert "unknown_size" not in routes


def test_a_gain_that_a_good_library_gives_for_free_is_the_headline():
    program = compile_program(SOURCES / "sites.f90", "-lblas")
    result = record(program, env={"LD_LIBRARY_PATH": LIB_DIR / "blas", **ONE_THREAD})
    assert result["reason"].startswith("Most of the gain is free: with a good library")
    assert result["baseline"]["best_cpu_wall_s"] < result["wall_s"] / 2
    # The command that it gives does get that.
    variables = result["reason"].split("`")[1].removesuffix(" COMMAND").split()
    env = {"LD_LIBRARY_PATH": LIB_DIR / "blas", **dict(it.split("=") for it in variables)}
    [library] = record(program, env=env | ONE_THREAD)["baseline"]["libraries"]
    assert ("openblas" in library["path"], library["slowdown"]) == (True, 1)


def test_no_preload_is_advised_for_a_slow_blas_that_is_linked_in():
    program = compile_program(SOURCES / "sites.f90", str(LIB_DIR / "blas/libblas.a"))
    reason = record(program)["reason"]
    assert reason.startswith("Most of the gain is free: with a good library")
    assert ("Replace the BLAS in sites with" in reason, "LD_PRELOAD" in reason) == (True, False)


@pytest.mark.parametrize(
    ("name", "is_sequential"),
    [("openblas", False), ("netlib", True), ("mkl_gnu", False), ("mkl_sequential", True)],
)
def test_a_library_without_threads_is_told_from_one_that_is_held_to_one(name, is_sequential):
    env, flags = {"OMP_NUM_THREADS": 1}, ["-lopenblas"]
    if name == "netlib":
        env["LD_LIBRARY_PATH"], flags = LIB_DIR / "blas", ["-lblas"]
    elif name.startswith("mkl"):
        folder = environment("mkl") / "lib"
        env["MKL_THREADING_LAYER"] = name.removeprefix("mkl_")
        flags = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lmkl_rt"]
    record(compile_program(SOURCES / "sites.f90", *flags), env=env)
    assert [it["is_sequential"] for it in Trace().summary["libraries"]] == [is_sequential]


def test_advice_on_threads_counts_only_those_that_compute():
    script = """if True:
        import os, sys, threading, time, numpy as np
        a, end = np.ones((300, 300)), time.monotonic() + 1
        def compute():
            while time.monotonic() < end:
                a @ a
        target = compute if sys.argv[1] == "compute" else lambda: time.sleep(1)
        for _ in range(3 * os.cpu_count() + 2):
            threading.Thread(target=target).start()
        compute()
    """
    for what, is_advised in [("compute", True), ("sleep", False)]:
        advice = record(sys.executable, "-c", script, what)["advice"]
        assert any("hold each other up" in it for it in advice) == is_advised


def test_the_trace_survives_the_death_of_the_profiler():
    siblings = "$(cat /proc/$PPID/task/$PPID/children)"
    kill = f"for p in {siblings}; do grep -q finish-measure /proc/$p/cmdline && [ $p != $$ ]"
    kill += " && kill -9 $p; done"
    result = record("sh", "-c", f'{kill}; exec "$@"', "sh", *PHASES, "products=.2")
    assert (result["calls_s"] > 0.1, result["call_sites"]) == (True, [])
