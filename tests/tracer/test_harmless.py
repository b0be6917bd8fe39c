"""The traced process comes to no harm, and the trace survives what happens to the tracer."""

import os
import shutil
import signal
import struct
import time
from pathlib import Path

import pytest

from support import LIB_DIR, assert_problem, compile_program, require_path, require_tool, run
from tracer.helpers import (
    EXACT,
    SOURCES,
    Puppet,
    Trace,
    Tracing,
    has_breakpoints,
    puppet_program,
    toy_blas,
    trace_command,
    tracer,
)

pytestmark = pytest.mark.root
# Under a limit only imported routines get perf links, which take the kernel long to remove.
both_kinds_of_link = pytest.mark.parametrize(
    "options", [EXACT, ("--perf-links", "--max-overhead", "100%")], ids=["multi", "perf"]
)


@pytest.mark.parametrize(
    ("library", "links"),
    [
        ("-lopenblas", ()),
        (LIB_DIR / "blas/libblas.a", ()),
        (LIB_DIR / "blas/libblas.a", ("--perf-links",)),
    ],
    ids=["openblas", "static", "static with perf links"],
)
def test_exceptions_and_longjmp_out_of_a_call(library, links):
    library = str(require_path(library)) if isinstance(library, Path) else library
    program = compile_program(SOURCES / "escape.cpp", library)
    result, trace = trace_command(program, options=EXACT + links, env={"OMP_NUM_THREADS": 1})
    assert result.stdout == "survived\n"
    assert trace.counts("n", "cut", "depth", "reach") == {
        (7, "end", 0, "preload"): 20,
        (5, "none", 0, "preload"): 20,
        (200, "none", 0, "preload"): 20,
    }
    # The program sleeps for a second after its errors, which is no call's time.
    assert trace.seconds(n=7) + trace.seconds(n=5) < 0.4
    assert trace.lost == {}


@both_kinds_of_link
def test_r_leaves_a_call_by_longjmp(options):
    script = f"""
dyn.load("{LIB_DIR}/libblas.so.3")
N <- charToRaw("N"); a <- numeric(49)
tryCatch(.C("dgemm_", N, N, 7L, 7L, 7L, 1, a, 1L, a, 1L, 0, a, 1L),
         error = function(e) cat("caught"))
a <- matrix(0.5, 90, 90)
for (i in 1:3) a %*% a
"""
    Path("job.R").write_text(script)
    result, trace = trace_command(require_tool("Rscript"), "job.R", options=options)
    assert result.stdout == "caught"
    assert trace.counts("n", "cut", "depth") == {(7, "end", 0): 1, (90, "none", 0): 3}


@both_kinds_of_link
def test_octave_raises_an_error_through_a_call(options):
    fault = compile_program(SOURCES / "failing_norm.c", "-shared", "-fPIC")
    script = "try svd(magic(7)); catch printf('caught'); end; svd(magic(9));"
    octave = ("env", f"LD_PRELOAD={fault}", require_tool("octave-cli"), "--norc", "--eval", script)
    result, trace = trace_command(*octave, options=options)
    assert result.stdout == "caught"
    assert trace.counts("routine", "n", "cut", depth=0) == {
        ("dgesvd", 7, "end"): 1,
        ("dgesvd", 9, "none"): 1,
    }


def test_a_seccomp_filter_sees_no_new_system_call(children):
    puppet = Puppet(children)
    puppet.do("seccomp")
    tracing = Tracing(children, "--pid", puppet.pid, *EXACT)
    puppet.do("gemm 1 100")
    puppet.end()
    assert tracing.wait().counts("cut") == {"none": 100}


def test_kill_9_leaves_the_process_unprobed_and_the_trace_readable(children):
    puppet = Puppet(children)
    tracing = Tracing(children, "--pid", puppet.pid, *EXACT)
    assert has_breakpoints(puppet.pid, toy_blas())
    puppet.do("gemm 1 1000", "gemm 500 10")
    time.sleep(4)
    tracing.process.kill()
    tracing.process.wait()
    assert not has_breakpoints(puppet.pid, toy_blas())
    puppet.do("gemm 1 1", "fork 1 1")
    trace = Trace()
    assert trace.counts("m") == {1: 1000, 500: 10}
    assert not trace.summary["complete"]


def test_kill_9_during_a_pause_lets_the_process_go_on(children):
    puppet = Puppet(children)
    tracing = Tracing(children, "--pid", puppet.pid, *EXACT)
    for _ in range(300):
        puppet.begin("fork 1 1")
    puppet.expect()
    tracing.process.kill()
    puppet.end()


def test_recorded_plus_lost_equals_made_with_a_tiny_buffer(children):
    puppet = Puppet(children)
    tracing = Tracing(children, "--pid", puppet.pid, "--buffer-size", "4K", *EXACT)
    tracing.process.send_signal(signal.SIGSTOP)
    puppet.do("gemm 200 500", "gemm 1 20000")
    tracing.process.send_signal(signal.SIGCONT)
    puppet.do("gemm 200 500")
    trace = tracing.stop()
    assert trace.lost["buffer_full"] > 400
    assert sum(trace.counts("m").values()) + trace.lost["buffer_full"] == 21000
    assert "calls lost to a full buffer" in trace.stderr


def test_a_full_disk_keeps_what_was_written(tmp_path):
    (tmp_path / "small").mkdir()
    job = f"{puppet_program()} 'load {toy_blas()}' 'gemm 500 10' 'scal 2500000' 'gemm 101 15000'"
    shell = f"""mount -t tmpfs -o size=48k none small
{tracer()} --max-overhead off -o small/trace.parquet -- {job}; status=$?
cp small/trace.parquet .; exit $status"""
    result = run("unshare", "--mount", "sh", "-c", shell, check=False)
    assert_problem(result, "No space left on device", "free some space")
    assert result.stdout == "done\n" * 4
    assert Trace().counts("m")[500] == 10


def test_bad_pointers_and_absurd_shapes_are_counted(children):
    puppet = Puppet(children)
    tracing = Tracing(children, "--pid", puppet.pid, "--verbose", *EXACT)
    Path("letter").write_text("T")
    puppet.do("null", "absurd -5", "absurd 2000000000", "untouched letter")
    time.sleep(0.5)
    trace = tracing.stop()
    assert trace.lost == {"unreadable": 1, "invalid": 2}
    # An option on a page that is not in memory at entry is read at the exit.
    assert trace.counts("flags") == {"TN": 1}
    assert "are not in memory" in trace.stderr


def test_malformed_files_are_skipped_and_counted(children):
    whole = toy_blas().read_bytes()
    sections, section_count = struct.unpack_from("<Q12xH", whole, 0x28)[0], whole[0x3C]
    huge = bytearray(whole)
    for section in range(section_count):
        struct.pack_into("<Q", huge, sections + 64 * section + 32, 1 << 62)
    puppet = Puppet(children)
    for name, content in {"cut.so": whole[:5000], "huge.so": huge, "jit": bytes(4096)}.items():
        Path(name).write_bytes(content)
        puppet.do(f"map {name}")
    tracing = Tracing(children, "--pid", puppet.pid, *EXACT)
    puppet.do("gemm 1 1")
    trace = tracing.stop()
    assert trace.lost == {"skipped_files": 2}
    assert trace.counts("m") == {1: 1}


def test_names_cannot_steer_the_terminal(children, tmp_path):
    library = shutil.copy(toy_blas(), tmp_path / os.fsdecode(b"libblas\x1b[2J\x9b.so"))
    (tmp_path / "link").symlink_to(library)
    evil = shutil.copy(puppet_program(), tmp_path / "evil\x1b]0;title\x07")
    rename = ("sh", "-c", 'exec "$0"', evil)
    puppet = Puppet(children, *rename, library=tmp_path / "link")
    result = run(tracer(), "--pid", puppet.pid, "--duration", "100ms", "--verbose")
    assert "(evil\\u{1b}]0;title" in result.stderr
    assert "libblas\\u{1b}[2J" in result.stderr
    assert all(line.isprintable() for line in result.stderr.split("\n"))
