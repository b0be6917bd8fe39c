"""A product under another name is traced, credited and offloaded as the product that it is."""

import json
from collections import Counter

import pyarrow.parquet as pq
import pytest

from inject.helpers import OPENBLAS, PROGRAMS, inject
from support import LIB_DIR, binary, compile_program, environment, require_path, run

ANSWER = "-1800 2400\n"


def three_m(*library):
    return compile_program(PROGRAMS / "three_m.c", *library)


def test_gemm3m_is_offloaded(gpu):
    outcome = inject("--force", three_m(OPENBLAS), env=gpu)
    assert (outcome.stdout, outcome.on_gpu("zgemm")) == (ANSWER, 2)


def test_a_program_that_looks_for_gemm3m_in_a_library_without_it_still_works(fake_cuda):
    netlib = require_path(LIB_DIR / "blas" / "libblas.so.3")
    program = three_m(str(netlib), f"-Wl,-rpath,{netlib.parent}")
    assert run(program).stdout == inject(program, env=fake_cuda).stdout == ANSWER


@pytest.mark.parametrize(
    "tool",
    [("gpu-offload", "measure"), pytest.param(("gpu-offload-trace", "--"), marks=pytest.mark.root)],
)
def test_the_estimate_knows_it_for_a_product(tool):
    run(binary(tool[0]), tool[1], three_m(OPENBLAS))
    said = run(binary("gpu-offload"), "estimate", "--no-store", "--json", "trace.parquet").stdout
    # The two calls have a row each if their times give them different routes.
    rows = json.loads(said)["routines"]
    assert [row["routine"] for row in rows for _ in range(row["calls"])] == ["zgemm", "zgemm"]


def linked_to(library):
    if library == "netlib":
        netlib = require_path(LIB_DIR / "blas" / "libblas.so.3")
        flags = ["-Wl,--no-as-needed", str(netlib), f"-Wl,-rpath,{netlib.parent}"]
    elif library == "own":
        flags = ["-DOWN_LIBRARY", "-shared", "-fPIC"]
        flags = [
            "-Wl,--no-as-needed",
            str(compile_program(PROGRAMS / "extensions.c", *flags, name="libown.so")),
        ]
    else:
        folder = environment("mkl") / "lib"
        flags = ["-Wl,--no-as-needed", f"-L{folder}", "-lmkl_rt", f"-Wl,-rpath,{folder}"]
        flags += ["-DINT=long"] * (library == "ILP64")
    return flags


def extensions(library):
    """The program that checks gemmt and batches itself, and prints how many entries were wrong."""
    return compile_program(PROGRAMS / "extensions.c", "-O1", *linked_to(library), "-lm")


EXTENSIONS = {"gemmt": 6, "gemm_batch": 6, "gemm_batch_strided": 6}


@pytest.mark.parametrize("flags", [(), ("--verify",)])
@pytest.mark.parametrize("layer", ["LP64", "ILP64"])
def test_mkls_gemmt_and_batches_are_offloaded_in_every_form(fake_cuda, layer, flags):
    program, env = extensions(layer), fake_cuda | {"MKL_INTERFACE_LAYER": layer}
    outcome = inject("--force", *flags, program, env=env)
    assert outcome.stdout == run(program, env=env).stdout == "0 wrong\n"
    for precision in "dz":
        assert {stem: outcome.on_gpu(precision + stem) for stem in EXTENSIONS} == EXTENSIONS
        assert outcome.reasons(f"{precision}gemm_batch") == {"unsupported_option": 3}


def test_batches_on_a_gpu(gpu):
    """MKL is too large to take to a GPU machine, so this library has only the names."""
    outcome = inject("--force", extensions("own"), "one group", env=gpu)
    assert (outcome.stdout, outcome.report["calls_gpu"]) == ("0 wrong\n", 36)


@pytest.mark.parametrize("flags", [(), ("--verify",)])
def test_a_batch_whose_results_overlap_stays_on_the_cpu(fake_cuda, flags):
    program = compile_program(PROGRAMS / "strides.c", *linked_to("LP64"))
    outcome = inject("--force", *flags, program, "chained", env=fake_cuda | {"MKL_NUM_THREADS": 1})
    assert outcome.stdout == "8 40 240\n"
    assert outcome.reasons("dgemm_batch_strided") == {"aliased": 1}


def test_a_program_that_looks_for_them_in_a_library_without_them_finds_none(fake_cuda):
    assert inject(extensions("netlib"), env=fake_cuda).stdout == "not there\n"


@pytest.mark.parametrize(
    "tool",
    [
        ("gpu-offload", "measure"),
        pytest.param(("gpu-offload-trace", "--max-overhead", "off", "--"), marks=pytest.mark.root),
    ],
)
def test_a_batch_is_one_call_in_a_trace(tool):
    run(binary(tool[0]), *tool[1:], extensions("LP64"))
    rows = pq.read_table("trace.parquet", filters=[("depth", "=", 0)]).to_pylist()
    seen = Counter()
    for row in (row for row in rows if row["routine"][0] == "d"):
        seen[
            row["routine"], row["m"], row["n"], row["k"], row["batch"], row["flags"][-1] == "G"
        ] += row["count"]
    assert seen == {
        ("dgemmt", 0, 70, 50, 0, False): 6,
        ("dgemm_batch_strided", 70, 60, 50, 11, False): 6,
        ("dgemm_batch", 70, 60, 50, 11, False): 6,
        ("dgemm_batch", 70, 60, 50, 9, True): 3,
    }
    said = run(binary("gpu-offload"), "estimate", "--no-store", "--json", "trace.parquet").stdout
    assert {row["batch"] for row in json.loads(said)["routines"]} == {0, 9, 11}
