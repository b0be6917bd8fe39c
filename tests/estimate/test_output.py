"""What people read: the verdict, the advice, comparisons, and what is stored."""

import json
import os
from pathlib import Path

import pytest

from estimate.synthetic import EPOCH_S, HASH, add_footer, call, estimate, write_profile, write_trace
from support import assert_problem, binary, run


def text(*arguments):
    return run(binary("gpu-offload"), "estimate", *arguments).stdout


def test_the_verdict_comes_first_then_the_breakdown_and_the_tables():
    output = text(write_trace([call(2, 6)], wall=10), "--gpu", write_profile("card.json"))
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert lines[0] == "A GPU pays: 10.0 s would take about 4.10 s with card, 2.44x as fast."
    assert lines[3] == "6.00 s 60% calls that would move to the GPU"
    assert "Calls of 1 ms or more take 60% of the run (6.00 s of 10.0 s)." in output
    assert "dgemm 4000x4000x4000 1 6.00 s 21.3 GFLOP/s 100 ms GPU" in lines
    assert "1-10 4.10 s 5.90 s 2.44x <- this verdict" in lines


@pytest.mark.parametrize(("seconds", "is_said"), [(0.5, True), (3, False)])
def test_under_a_third_in_long_calls_is_said_plainly_unless_it_pays(seconds, is_said):
    output = text(write_trace([call(2, seconds)], wall=20), "--gpu", write_profile())
    assert ("no offloading will help much" in " ".join(output.split())) == is_said


def test_a_profile_from_a_file_is_not_called_this_machine():
    theirs = write_profile(name="this machine", machine={"gpu": "NVIDIA L4"})
    output = text(write_trace([call(2, 6)], wall=10), "--gpu", theirs)
    assert "4.10 s with NVIDIA L4," in output


def test_the_output_says_which_profile_it_used(home):
    trace = write_trace([call(2, 6)], wall=10)
    assert json.loads(text(trace, "--json"))["gpu"]["source"] == "built-in"
    write_profile(home / "profile.json")
    assert "this machine's calibration" in text(trace)


def test_many_tiny_calls_point_to_libraries_that_keep_data_on_the_gpu():
    result = estimate(write_trace([call(0, 8, size=16, count=2_000_000)], wall=10))
    assert result["pays"] is False
    assert "take 0% of the time" in result["reason"]
    assert any("2,000,000 calls" in advice and "CuPy" in advice for advice in result["advice"])


@pytest.mark.parametrize(("seconds", "slow"), [(40, True), (3, False)])
def test_a_slow_cpu_library_is_named(seconds, slow):
    row = call(0, seconds, library="/opt/libblas.so.3", process_cpu_ns=seconds * 10**9)
    advice = estimate(write_trace([row], wall=seconds))["advice"]
    assert any("/opt/libblas.so.3" in line and "3.20 GFLOP/s" in line for line in advice) == slow
    assert bool(advice) == slow


def test_too_many_threads_are_blamed_before_the_library():
    trace = write_trace([call(0, 40)], wall=40)
    job = {"pid": 100, "start_ns": EPOCH_S * 10**9, "wall_ns": 40 * 10**9, "cpu_ns": 80 * 10**9}
    activity = {"ran_ns": 80 * 10**9, "cpus": 2, "threads": 32}
    add_footer(trace, 40, processes=[job | {"cpus": 2}], activity=activity)
    threads, library, _ = estimate(trace)["advice"]
    assert "OMP_NUM_THREADS=2" in threads
    assert "which too many threads can explain" in library


@pytest.mark.parametrize(("ids", "is_blamed"), [(["0", "1", "2"], False), (["0", "0", "0"], True)])
def test_ranks_that_are_bound_to_their_own_cpus_are_not_too_many_threads(ids, is_blamed):
    activity = {"trace_ran_ns": 10**10, "trace_cpus": 1.0, "trace_threads": 1}
    traces = [
        write_trace([call(0, 9, pid=100 + n)], 10, f"{n}.parquet", trace_cpu_ids=it, **activity)
        for n, it in enumerate(ids)
    ]
    advice = estimate(*traces)["advice"]
    assert any("threads compute at once" in line for line in advice) == is_blamed


@pytest.mark.parametrize(("callers", "threads"), [(2, 2), (4, 1)])
def test_a_good_library_under_the_programs_own_threads_gets_its_share_of_cpus(callers, threads):
    rows = [call(0, 100, tid=100 + it, library="/opt/libblas.so.3") for it in range(callers)]
    busy = {"trace_ran_ns": 400 * 10**9, "trace_cpus": 4.0, "trace_threads": 4, "cpus": 4.0}
    result = estimate(write_trace(rows, wall=100, cpu_core_flops=5e10, cpu_vector_bits=256, **busy))
    said = " ".join([result["reason"], *result["advice"]])
    assert f"`LD_PRELOAD=libopenblas.so.0 OPENBLAS_NUM_THREADS={threads} COMMAND`" in said


@pytest.mark.parametrize(
    ("is_sequential", "cure"),
    [(False, "Try `OMP_NUM_THREADS=16 "), (True, "Replace the BLAS in libopenblas.so.0 with")],
)
def test_more_threads_are_advised_only_for_a_library_that_has_them(is_sequential, cure):
    library = {"path": "/opt/libopenblas.so.0", "is_sequential": is_sequential}
    activity = {"ran_ns": 3 * 10**9, "cpus": 16, "threads": 1}
    cpu = {"core_flops": 5e10, "vector_bits": 256}
    trace = write_trace([call(0, 3)], wall=3)
    result = estimate(add_footer(trace, 3, libraries=[library], activity=activity, cpu=cpu))
    assert result["reason"].startswith("Most of the gain is free: with all the cores")
    assert cure in result["reason"]


@pytest.mark.parametrize(
    ("callers", "threads", "is_advised"), [(16, 31, True), (16, 16, False), (1, 31, False)]
)
def test_callers_that_share_a_pool_of_blas_threads_are_too_many(callers, threads, is_advised):
    rows = [call(0, 3, tid=100 + it) for it in range(callers)]
    busy = {"trace_ran_ns": 48 * 10**9, "trace_cpus": 16.0, "trace_threads": threads}
    advice = estimate(write_trace(rows, wall=3, **busy))["advice"]
    said = [it for it in advice if "hold each other up" in it]
    assert ["OMP_NUM_THREADS=1 " in it for it in said] == [True] * is_advised


@pytest.mark.parametrize(("kind", "words"), [("vector", "on vectors"), ("blas", "another method")])
def test_vectors_are_blamed_only_where_the_time_is_in_their_routines(kind, words):
    work = [{"kind": kind, "name": "some", "wall_ns": 8 * 10**9}]
    result = estimate(add_footer(write_trace([call(0, 1e-4, 10)], wall=10), 10, work=work))
    assert "routines that are not offloaded" in result["reason"]
    [advice] = result["advice"]
    assert words in advice


@pytest.mark.parametrize(
    ("is_sequential", "means"), [(False, "no more threads than CPUs"), (True, "a good library")]
)
def test_threads_are_not_blamed_for_a_slow_library_that_has_none(is_sequential, means):
    rows = [call(0, 100, tid=100 + it, library="/opt/libblas.so.3") for it in range(6)]
    footer = {
        "libraries": [{"path": "/opt/libblas.so.3", "is_sequential": is_sequential}],
        "activity": {"ran_ns": 400 * 10**9, "cpus": 4, "threads": 6},
        "cpu": {"core_flops": 5e10, "vector_bits": 256},
    }
    result = estimate(add_footer(write_trace(rows, wall=100, cpus=4.0), 100, **footer))
    assert f"is free: with {means}," in result["reason"]


def test_several_gpus_are_compared_in_one_table():
    trace = write_trace([call(2, 6)], wall=10)
    fast, slow = write_profile("fast.json"), write_profile("slow.json", slower=100)
    gpus = estimate(trace, "--gpu", "A100", gpu=f"{fast},{slow}")["gpus"]
    assert [(gpu["name"], gpu["pays"]) for gpu in gpus] == [
        ("fast", True),
        ("slow", False),
        ("a100", True),
    ]
    assert gpus[2]["derived"] is True
    assert gpus[2]["error_factor"] > gpus[0]["error_factor"]
    table = text(trace, "--gpu", "all")
    assert all(f"\n  {name} " in table for name in ["h200", "h100", "l40s", "rtx4090", "rtx5080"])


def test_a_gpu_that_is_named_twice_is_compared_once():
    gpus = estimate(write_trace([call(2, 6)], wall=10), gpu="l40s, ALL,")["gpus"]
    names = [gpu["name"] for gpu in gpus]
    assert (names[0], names.count("l40s"), names.count("a100")) == ("l40s", 1, 1)


@pytest.mark.parametrize(("largest", "noted"), [(250, True), (1000, False)])
def test_calls_far_beyond_the_profiles_sizes_are_noted(largest, noted):
    result = estimate(write_trace([call(2, 6)], wall=10), gpu=write_profile(largest=largest))
    assert any(f"dgemm only up to n = {largest}" in note for note in result["notes"]) == noted


@pytest.mark.parametrize(
    ("routine", "n", "cpu_s", "offloaded"),
    [
        ("dgemm", 8192, 1.0, False),
        ("sgemm", 4096, 0.0625, True),
        ("sgemm", 8192, 0.5, True),
        ("dsyevd", 4096, 2.5, True),
        ("dsyevd", 8192, 20.0, True),
    ],
)
def test_the_derived_rtx_5080_decides_as_published_measurements_do(routine, n, cpu_s, offloaded):
    """The CPU times are assumed, for a 16-core desktop that does 1.1 TFLOP/s in dgemm."""
    shape = {"flags": "VL", "m": 0, "k": 0} if routine == "dsyevd" else {}
    rows = [call(i * cpu_s, cpu_s, size=n, routine=routine, **shape) for i in range(200)]
    assert estimate(write_trace(rows, wall=200 * cpu_s), gpu="rtx5080")["pays"] == offloaded


def test_the_table_tells_a_routines_jobs_apart():
    eigh = {"routine": "dsyevd", "m": 0, "k": 0}
    trace = write_trace([call(1, 5, flags="VL", **eigh), call(6, 2, flags="NL", **eigh)], wall=10)
    assert [row["vectors"] for row in estimate(trace)["routines"]] == [True, False]
    assert text(trace).count("dsyevd, vectors") == 1


def test_names_cannot_steer_the_terminal():
    trace = write_trace([call(0, 40, library="/opt/\x1b[2Jlib.so")], wall=40)
    output = text(trace, "--gpu", write_profile(name="\x1b]0;title\x07"))
    assert "lib.so" in output
    assert not {"\x1b", "\x07"} & set(output)


def test_a_reader_that_leaves_early_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    trace = write_trace([call(2, 6)], wall=10)
    assert run(binary("gpu-offload"), "estimate", trace, stdout=writer).stderr == ""
    os.close(writer)


def test_a_page_that_cannot_be_written_whole_leaves_the_earlier_one():
    Path("page.html").write_text("earlier")
    full = ("sh", "-c", 'trap "" XFSZ; ulimit -f 1; exec "$@"', "sh", binary("gpu-offload"))
    trace = write_trace([call(2, 6)], wall=10)
    result = run(*full, "estimate", "--no-store", "--html", "page.html", trace, check=False)
    assert_problem(result, "cannot write page.html")
    assert [path.read_text() for path in Path().glob("page*")] == ["earlier"]


class TestStoredVerdict:
    @pytest.fixture
    def verdict(self, home):
        write_profile(home / "profile.json")
        return home / "verdicts" / f"{HASH}.json"

    def test_is_kept_under_the_commands_hash(self, verdict):
        text(write_trace([call(2, 6)], wall=10))
        stored = json.loads(verdict.read_text())
        assert (stored["pays"], stored["warm"]) == (True, ["job.py"])

    @pytest.mark.parametrize("keeps_footer", [False, True])
    def test_is_not_overturned_by_a_filtered_copy(self, verdict, keeps_footer):
        text(write_trace([call(1, 0.01), call(2, 6)], wall=10))
        filtered = write_trace([call(1, 0.01)], wall=10)
        output = text(add_footer(filtered, 10) if keeps_footer else filtered)
        assert "Another tool rewrote the trace" in " ".join(output.split())
        assert json.loads(verdict.read_text())["pays"]

    @pytest.mark.parametrize("option", [["--no-store"], ["--gpu", "rtx4090"]])
    def test_is_left_alone_by_a_what_if(self, verdict, option):
        text(write_trace([call(2, 6)], wall=10), *option)
        assert not verdict.exists()

    def test_is_not_made_from_a_trace_that_cannot_tell(self, verdict):
        text(write_trace([call(0, 10, size=0, cut="start")], wall=10))
        assert not verdict.exists()

    @pytest.mark.parametrize("footer", [{"complete": False}, {"saw_exit": False}])
    def test_is_no_no_from_a_part_of_a_run(self, verdict, footer):
        trace = add_footer(write_trace([call(2, 0.01, size=8)], wall=10), 10, **footer)
        assert "No verdict is stored, since the rest of a run" in text(trace)
        assert not verdict.exists()

    def test_is_not_made_for_several_commands_together(self, verdict):
        output = text(write_trace([call(2, 6), call(2, 6, pid=7, command_hash="ff")], wall=10))
        assert "2 commands" in output
        assert not verdict.parent.exists()

    def test_failing_to_store_it_costs_only_a_note(self, verdict):
        verdict.parent.write_text("a file where the folder should be")
        output = text(write_trace([call(2, 6)], wall=10))
        assert output.startswith("A GPU pays")
        assert "not stored" in output
