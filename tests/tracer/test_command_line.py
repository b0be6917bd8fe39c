"""Refusals, the output file, privileges and what is shown."""

import json
import os
import pty
from pathlib import Path

import pytest

from support import assert_problem, run
from tracer.helpers import EXACT, NOBODY, Puppet, Trace, Tracing, trace_command, tracer

pytestmark = pytest.mark.root
NO_CAPABILITIES = ("setpriv", "--bounding-set=-all")


@pytest.mark.parametrize(
    ("arguments", "cause", "cure"),
    [
        ((), "nothing to trace", "--pid"),
        (("--pid", "4194305"), "there is no process 4194305", "pgrep"),
        (("--pid", "x"), "invalid value 'x'", "--help"),
        (("python",), "unexpected argument 'python'", "after `--`"),
        (("--max-overhead", "lots", "--", "true"), "expected a percentage", "--help"),
        (("--cgroup", "nowhere"), "nowhere is not a cgroup", "/sys/fs/cgroup"),
        (("--", "no-such-program"), "command not found: no-such-program", "PATH"),
        (("--", "./trace.parquet"), "cannot run ./trace.parquet", "execute"),
        (("-o", "missing/t", "--", "touch", "ran"), "cannot write missing/t: No such", "-o FILE"),
        (("-o", ".", "--", "touch", "ran"), "not a regular file", "-o FILE"),
        (("-o", "trace.parquet/", "--", "touch", "ran"), "cannot write", "-o FILE"),
    ],
)
def test_refusals_change_nothing(arguments, cause, cure):
    Path("trace.parquet").write_text("an earlier trace")
    assert_problem(run(tracer(), *arguments, check=False), cause, cure)
    assert [path.name for path in Path().iterdir()] == ["trace.parquet"]
    assert Path("trace.parquet").read_text() == "an earlier trace"


def test_no_privilege():
    result = run(*NO_CAPABILITIES, tracer(), "--", "true", check=False)
    assert_problem(result, "no permission to load probes", "sudo")


def test_no_blas_in_the_process(children):
    puppet = Puppet(children, library=False)
    result = run(tracer(), "--pid", puppet.pid, "--duration", "100ms", check=False)
    assert result.stderr.startswith("warning: no BLAS")
    assert_problem(result, f"no BLAS or LAPACK library in process {puppet.pid}", "arithmetic")


@pytest.mark.parametrize(("command", "cure"), [("true", "arithmetic"), ("false", "succeeds")])
def test_no_blas_in_a_command(command, cure):
    said = run(tracer(), "--", command, check=False).stderr
    assert f"warning: no BLAS or LAPACK library in {command}\n" in said
    [fix] = [line for line in said.splitlines() if "fix: " in line]
    assert cure in fix


@pytest.mark.parametrize(("target", "output"), [("kept/file", "link"), ("kept", "link/file")])
def test_another_users_symlink_is_not_followed(target, output):
    Path("kept").mkdir()
    Path("kept/file").write_text("precious")
    Path("link").symlink_to(target)
    os.lchown("link", NOBODY, NOBODY)
    result = run(tracer(), "-o", output, "--", "true", check=False)
    assert_problem(result, "another user's symbolic link", "remove the link")
    assert Path("kept/file").read_text() == "precious"

    os.lchown("link", 0, 0)
    run(tracer(), "-o", output, "--", "true")
    assert Trace(path="kept/file").summary["complete"]


def test_a_hard_link_is_not_written_through():
    Path("precious").write_text("precious")
    os.link("precious", "trace.parquet")
    trace_command("true")
    assert Path("precious").read_text() == "precious"


def test_command_lines_are_kept_on_request_and_in_private():
    _, trace = trace_command("true", "a secret", options=("--command-lines",))
    assert trace.summary["processes"][0]["command_line"] == ["true", "a secret"]
    assert Path("trace.parquet").stat().st_mode & 0o077 == 0


def test_the_least_capabilities_trace_another_users_process(children):
    other_user = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
    puppet = Puppet(children, *other_user)
    least = ("setpriv", "--bounding-set=-all,+bpf,+perfmon,+sys_ptrace")
    tracing = Tracing(children, "--pid", puppet.pid, *EXACT, prefix=least)
    puppet.do("gemm 1 5", "fork 2 6")
    assert tracing.stop().counts("m") == {1: 5, 2: 6}


def test_a_terminal_gets_a_status_line(children):
    puppet = Puppet(children)
    puppet.begin("gemm 2000 100000")
    ours, theirs = pty.openpty()
    arguments = ("--pid", puppet.pid, "--duration", "1s", "-o", "my trace")
    assert children.start(tracer(), *arguments, stderr=theirs).wait(60) == 0
    os.set_blocking(ours, False)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert shown.count("in BLAS, 0 lost\x1b[K\r") > 1
    assert shown.endswith("next: gpu-offload estimate 'my trace'\r\n")


def test_check_tries_each_requirement():
    lines = [json.loads(line) for line in run(tracer(), "--check").stdout.splitlines()]
    names = ["kernel", "privileges", "uprobes", "tracepoints", "cpu samples"]
    assert [(line["name"], line["ok"]) for line in lines] == [(name, True) for name in names]

    refused = run(*NO_CAPABILITIES, tracer(), "--check", check=False)
    last = json.loads(refused.stdout.splitlines()[-1])
    assert (refused.returncode, last["name"], last["ok"]) == (1, "privileges", False)
    assert "sudo" in last["cure"]
