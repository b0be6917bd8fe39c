"""Finding the calls wherever they are: new libraries, threads, processes and namespaces."""

import os
import re
import shlex
import shutil
import signal
import time
from pathlib import Path

import pytest

from support import compile_program
from tracer.helpers import (
    EXACT,
    NOBODY,
    SOURCES,
    SUDO,
    Puppet,
    Trace,
    Tracing,
    has_breakpoints,
    inside,
    own_cgroup,
    puppet_program,
    toy_blas,
    trace_command,
)

pytestmark = pytest.mark.root
both_kinds_of_link = pytest.mark.parametrize(
    "links", [(), ("--perf-links",)], ids=["multi", "perf"]
)


def script(*lines):
    """A shell command in which a new puppet loads the toy library and obeys `lines`."""
    return f"exec {puppet_program()} 'load {toy_blas()}' " + " ".join(f"'{line}'" for line in lines)


def only_child(pid):
    for path in Path("/proc").glob("[0-9]*/status"):
        try:
            if f"\nPPid:\t{pid}\n" in path.read_text():
                return int(path.parent.name)
        except OSError:
            continue
    raise AssertionError(f"{pid} has no child")


@both_kinds_of_link
def test_later_libraries_threads_and_children(children, links):
    puppet = Puppet(children, library=False)
    tracing = Tracing(children, "--pid", puppet.pid, *EXACT, *links)
    load = f"load {toy_blas()}"
    puppet.do(load, "gemm 1 10", "thread 2 20", "fork 3 30", "unload", load, "gemm 4 40")
    puppet.begin(f"spawn {script('gemm 5 50')} > /dev/null")
    puppet.expect()
    puppet.begin(f"exec {script('gemm 6 60')}")
    puppet.end()
    trace = tracing.wait()

    assert trace.counts("m") == {1: 10, 2: 20, 3: 30, 4: 40, 5: 50, 6: 60}
    assert trace.lost == {}
    first = {m: trace.where(m=m)[0] for m in range(1, 7)}
    assert {m for m, row in first.items() if row["pid"] == puppet.pid} == {1, 2, 4, 6}
    assert {m for m, row in first.items() if row["tid"] != row["pid"]} == {2}
    assert {m for m, row in first.items() if row["forked"]} == {3}
    assert first[3]["ppid"] == first[5]["ppid"] == puppet.pid
    assert first[6]["process_start"] > first[1]["process_start"]


@pytest.mark.parametrize("options", [EXACT, ()], ids=["exact", "default"])
def test_a_command_runs_as_the_caller_and_its_first_call_counts(options):
    command = f"id -u; id -G; {script('gemm 1 3')}"
    if not options:
        # Under a limit only a library of a real one's size is paused for.
        command = f"LD_PRELOAD={toy_blas()}; export LD_PRELOAD; {command}"
    result, trace = trace_command("sh", "-c", command, options=options, env=SUDO)
    assert result.stdout.split()[:2] == [str(NOBODY), str(NOBODY)]
    assert trace.counts("routine", "flags") == {("dgemm", "NT"): 3}
    assert Path("trace.parquet").stat().st_uid == NOBODY
    assert trace.summary["source"] == "command"


def test_programs_without_blas_go_unwatched_and_what_they_start_is_still_found():
    plain = "for i in {1..150}; do /bin/true; (:); done; for i in 1 2 3 4; do env true; done"
    blas = f"env LD_PRELOAD={toy_blas()} {script('gemm 1 3').removeprefix('exec')}"
    burn = "(for i in {1..300000}; do :; done)"
    result, trace = trace_command("bash", "-c", f"{plain}; {blas}; {burn}; times", options=())
    assert trace.counts("m") == {1: 3}
    used = sum(float(word[2:-1]) for word in result.stdout.split()[-4:])
    assert 0.5 < trace.summary["cpu_ns"] / 1e9 / used < 1.3


def test_a_program_that_was_thought_plain_is_found_when_it_does_use_blas():
    puppet = puppet_program()
    job = f"{puppet} 'load {toy_blas()}' 'scal 1000000' 'gemm 1 5'"
    plain = f"for i in $(seq 100); do {puppet} nothing; done"
    _, trace = trace_command("sh", "-c", f"{plain}; {job}; true", options=("--max-overhead", "50%"))
    assert trace.counts("m") == {1: 5}
    assert trace.lost == {"late_attachments": 1}


def test_without_pauses_a_library_is_probed_late_and_the_trace_says_so(children):
    puppet = Puppet(children, library=False)
    tracing = Tracing(children, "--pid", puppet.pid, "--no-pause", *EXACT)
    puppet.do(f"load {toy_blas()}")
    time.sleep(1)
    puppet.do("gemm 1 5")
    trace = tracing.stop()
    assert trace.counts("m") == {1: 5}
    assert trace.lost == {"late_attachments": 1}
    assert trace.summary["paused_ns"] == 0


def test_the_trace_says_for_how_long_a_new_library_paused_the_process(children):
    puppet = Puppet(children, library=False)
    tracing = Tracing(children, "--pid", puppet.pid, *EXACT)
    puppet.do(f"load {toy_blas()}")
    footer = tracing.stop().summary
    assert 0 < footer["paused_ns"] < footer["wall_ns"]


def test_several_pids_and_no_bystander(children):
    puppets = [Puppet(children) for _ in range(3)]
    tracing = Tracing(children, "--pid", puppets[0].pid, "--pid", puppets[1].pid, *EXACT)
    assert [has_breakpoints(puppet.pid, toy_blas()) for puppet in puppets] == [True, True, False]
    for count, puppet in enumerate(puppets, 1):
        puppet.do(f"gemm 1 {count}")
        puppet.end()
    assert tracing.wait().counts("pid") == {puppets[0].pid: 1, puppets[1].pid: 2}


def test_a_library_that_was_replaced_on_disk(children, tmp_path):
    library = Path(shutil.copy(toy_blas(), tmp_path))
    puppet = Puppet(children, library=library)
    library.unlink()
    library.write_text("something else")
    tracing = Tracing(children, "--pid", puppet.pid, *EXACT)
    puppet.do("gemm 1 5")
    assert tracing.stop(signal.SIGTERM).counts("library") == {str(library): 5}


def test_a_library_that_is_overwritten_between_two_loads(children, tmp_path):
    library = Path(shutil.copy(toy_blas(), tmp_path))
    other_build = compile_program(SOURCES / "toy_blas.c", "-shared", "-fPIC", "-O0")
    puppet = Puppet(children, library=library)
    tracing = Tracing(children, "--pid", puppet.pid, *EXACT)
    puppet.do("gemm 1 5", "unload")
    time.sleep(0.5)
    library.write_bytes(other_build.read_bytes())
    puppet.do(f"load {library}", "gemm 20 6", "cblas 3 3 3", "potri 10")
    assert tracing.stop().counts("m", "cut") == {
        (m, "none"): n for m, n in [(1, 5), (20, 6), (3, 1), (0, 1)]
    }
    assert not has_breakpoints(puppet.pid, library)


def test_a_child_in_other_mount_and_pid_namespaces(children, tmp_path):
    private = tmp_path / "private"
    private.mkdir()
    setup = f'mount -t tmpfs none {private} && cp {toy_blas()} {private} && exec "$0"'
    unshare = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c", setup)
    puppet = Puppet(children, *unshare, library=private / "libtoyblas.so")
    assert not list(private.iterdir())
    inner = only_child(puppet.pid)
    tracing = Tracing(children, "--pid", puppet.pid, *EXACT)
    puppet.do("gemm 1 5", "fork 2 6")
    puppet.end()
    trace = tracing.wait()
    assert trace.counts("m") == {1: 5, 2: 6}
    assert trace.counts("pid", "tid", m=1) == {(inner, inner): 5}


def test_a_reused_pid_is_another_process(children):
    """In a PID namespace of its own, where pid 500 is free, and the tracer runs too."""
    first, second, third = (
        shlex.join([str(puppet_program()), f"as500 {script(f'gemm {n} {n}')}"]) for n in (1, 2, 3)
    )
    for name in ("turn", "back"):
        os.mkfifo(name)
    traced = f"{first}; {second}; echo > turn; read x < back"
    Path("stranger.sh").write_text(f"read x < turn; {third}; echo > back")
    outside = (
        "unshare",
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
        'sh stranger.sh & "$@"',
        "sh",
    )
    trace = Tracing(children, *EXACT, "--", "sh", "-c", traced, prefix=outside).wait()
    assert trace.counts("pid", "m") == {(500, 1): 1, (500, 2): 2}
    assert len(trace.counts("process_start")) == 2


@pytest.fixture
def cgroup():
    with own_cgroup() as group:
        yield group


def test_a_cgroup_with_members_that_join_later(cgroup, children):
    early, outsider = Puppet(children, *inside(cgroup / "below")), Puppet(children)
    tracing = Tracing(children, "--cgroup", cgroup, *EXACT)
    late = Puppet(children, *inside(cgroup))
    for count, puppet in enumerate([early, late, outsider], 1):
        puppet.do(f"gemm 1 {count}")
        puppet.end()
    assert tracing.stop().counts("pid") == {early.pid: 1, late.pid: 2}


def test_duration_ends_the_trace_and_leaves_the_command_running(children):
    tracing = Tracing(children, "--duration", "300ms", "--", puppet_program())
    assert tracing.process.wait(60) == 0
    assert Trace().summary["wall_ns"] >= 300e6
    stdout, stderr = tracing.process.communicate("nothing\n")
    assert stdout == "done\n"
    assert "the command is still running" in stderr


def test_large_calls_are_timed_while_another_thread_makes_tiny_ones():
    command = ("sh", "-c", f"export LD_PRELOAD={toy_blas()}; {script('beside 30001 80')}")
    _, trace = trace_command(*command, options=())
    large = trace.where(m=30001, cut="none", weight=1)
    assert 40 <= len(large) <= 80
    assert min(row["duration_ns"] for row in large) > 29e6


def test_a_thread_of_tiny_calls_hits_its_breakpoints_no_more_than_its_quota():
    command = ("sh", "-c", f"export LD_PRELOAD={toy_blas()}; {script('beside 30001 40')}")
    _, trace = trace_command(*command, options=("--verbose",))
    spent = re.findall(r"a breakpoint goes after (\d+) hits, of (\d+)", trace.stderr)
    assert spent
    # An exit's breakpoint is allowed one hit beyond the quota.
    assert [(hits, quota) for hits, quota in spent if int(hits) > int(quota) + 1] == []


def test_brief_forks_are_soon_left_alone():
    command = ("sh", "-c", f"export LD_PRELOAD={toy_blas()}; {script('forks 1 1 400')}")
    _, trace = trace_command(*command, options=())
    assert 1 <= len(trace.counts("pid")) < 60
