"""The command cannot tell that the launcher is there, and mistakes get a cause and a cure."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from inject.helpers import inject, launcher, products
from support import (
    assert_problem,
    binary,
    compile_program,
    eventually,
    read_until,
    run,
)

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
both_ways = pytest.mark.parametrize("way", [["run", "--force"], ["run"]], ids=["shim", "plain"])

# Signals of one kind merge while they are pending, but real-time ones queue and can be counted.
COUNT_SIGNALS = """
import signal
wanted = {signal.SIGRTMIN, signal.SIGRTMAX}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
count = 0
while signal.sigwait(wanted) == signal.SIGRTMIN:
    count += 1
print(count)
"""


def waiting(children, *command):
    child = children.start(binary("gpu-offload-inject"), "run", "--force", *command)
    return child, read_until(child.stdout, "ready")


@both_ways
def test_streams_arguments_and_status_are_passed_on(way):
    script = 'cat; printf "[%s]" "$@"; echo own >&2; exit 42'
    command = ["sh", "-c", script, "sh", "--force", "", "a b", "--"]
    done = launcher(*way, "--quiet", *command, input="in\n", env=NO_GPU, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (42, "in\n[--force][][a b][--]", "own\n")


@both_ways
@pytest.mark.parametrize("fatal", [signal.SIGTERM, signal.SIGKILL, signal.SIGSEGV, signal.SIGPIPE])
def test_a_fatal_signal_ends_the_launcher_too(way, fatal):
    done = launcher(*way, "sh", "-c", f"kill -{fatal:d} $$", env=NO_GPU, check=False)
    assert done.returncode == -fatal


@both_ways
@pytest.mark.parametrize("ignored", [[], [signal.SIGPIPE, signal.SIGHUP, signal.SIGCHLD]])
def test_signal_settings_and_descriptors_are_inherited_unchanged(way, ignored):
    def prepare():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)

    for show in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        plain = run(*show, preexec_fn=prepare)
        assert launcher(*way, *show, env=NO_GPU, preexec_fn=prepare).stdout == plain.stdout


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_to_the_launcher_or_its_group_arrives_once(children, send):
    child, _ = waiting(children, sys.executable, "-c", COUNT_SIGNALS)
    send(child.pid, signal.SIGRTMIN)
    child.send_signal(signal.SIGRTMAX)
    assert child.communicate(timeout=60)[0] == "1\n"


def terminations(children, flags, send):
    """How many SIGTERMs a command gets that takes each at once."""
    script = COUNT_SIGNALS.replace("SIGRTMIN", "SIGTERM")
    command = ["run", "--force", *flags, sys.executable, "-c", script]
    child = children.start(binary("gpu-offload-inject"), *command)
    read_until(child.stdout, "ready")
    send(child.pid)
    child.send_signal(signal.SIGRTMAX)
    return int(child.communicate(timeout=60)[0])


def status(pid, key):
    return Path(f"/proc/{pid}/status").read_text().split(f"{key}:")[1].split()[0]


def family(pid):
    return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]


def test_timeouts_signal_to_its_child_and_then_the_group_arrives_once(children):
    def as_timeout_does(pid):
        eventually(lambda: len(family(pid)) == 3)
        witness = family(pid)[2]
        # With the witness stopped, the launcher is sure to take the first before the second comes.
        os.kill(witness, signal.SIGSTOP)
        eventually(lambda: status(witness, "State") == "T")
        os.kill(pid, signal.SIGTERM)
        eventually(lambda: not int(status(pid, "ShdPnd"), 16) >> (signal.SIGTERM - 1) & 1)
        os.killpg(pid, signal.SIGTERM)
        os.kill(witness, signal.SIGCONT)

    assert terminations(children, [], as_timeout_does) == 1


def test_a_signal_to_all_whose_arguments_match_arrives_once(children):
    def as_pkill_does(pid):
        def matching():
            return [
                it for it in family(pid) if b"sigwait" in Path(f"/proc/{it}/cmdline").read_bytes()
            ]

        eventually(lambda: len(matching()) == 1)
        os.kill(matching()[0], signal.SIGTERM)

    assert terminations(children, [], as_pkill_does) == 1


def test_with_nothing_to_do_afterwards_the_launcher_becomes_the_command(children):
    child, said = waiting(children, "-q", "sh", "-c", "echo ready $$ $LD_PRELOAD")
    assert said.split()[1] == str(child.pid)
    assert "libgpu_offload_shim.so" in said


def test_killing_the_launcher_kills_the_command(children):
    child, _ = waiting(children, "sh", "-c", "echo ready; exec sleep 600")
    child.kill()
    # The pipes close only when the command and the launcher's helper have gone.
    assert child.communicate(timeout=60) == ("", "")


def test_a_stream_that_the_command_closes_is_closed(children):
    child, _ = waiting(children, "sh", "-c", "echo ready; exec >&-; read line")
    assert child.stdout.read() == ""
    child.communicate("\n", timeout=60)
    assert child.returncode == 0


def test_the_job_stops_and_goes_on_as_one():
    # The kernel does not stop an orphaned group, so this one stays in the test's session.
    job = [
        binary("gpu-offload-inject"),
        "run",
        "--force",
        "-q",
        "sh",
        "-c",
        "kill -TSTP $$; exit 3",
    ]
    pid = os.posix_spawn(job[0], job, os.environ, setpgroup=0)
    stopped = os.waitpid(pid, os.WUNTRACED)[1]
    os.killpg(pid, signal.SIGCONT)
    assert os.WSTOPSIG(stopped) == signal.SIGTSTP
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 3


def test_other_preloads_are_kept_and_an_outer_shim_is_replaced():
    inner = [binary("gpu-offload-inject"), "run", "--force", "printenv", "LD_PRELOAD"]
    shown = launcher("run", "--force", *inner, env={"LD_PRELOAD": "libm.so.6"}).stdout
    assert [Path(entry).name for entry in shown.strip().split(":")] == [
        "libgpu_offload_shim.so",
        "libm.so.6",
    ]


@pytest.mark.parametrize("unfit", ["with space", "with:colon", "file/below"])
def test_an_unfit_state_folder_is_no_obstacle(tmp_path, unfit):
    (tmp_path / "file").touch()
    env = {"GPU_OFFLOAD_HOME": tmp_path / unfit, "TMPDIR": tmp_path}
    assert inject("--force", "true", env=env).report["injected"]


@pytest.mark.parametrize("name", ["libgpu_offload_shim.so", "gpu-offload-server"])
def test_a_damaged_file_in_the_cache_is_made_again(home, fake_cuda, name):
    launcher("run", "--force", "true")
    (path,) = home.glob(f"cache/*/{name}")
    whole = path.read_bytes()
    for command in (["run", "--force", products(), "50"], ["check"]):
        path.unlink()  # A server may still be running from it.
        path.write_bytes(whole[:4096].ljust(len(whole), b"\0"))
        launcher(*command, env=fake_cuda)
        assert path.read_bytes() == whole


@pytest.mark.parametrize(
    ("arguments", "status", "cause", "cure"),
    [
        (["no-such-program"], 127, "command not found: no-such-program", "PATH"),
        (["job.sh"], 127, "command not found", "./job.sh"),
        (["./job.sh"], 126, "not executable", "chmod"),
        (["--report", "no/folder", "touch", "ran"], 1, "cannot write no/folder", "writable"),
        (["--trace", "absent.parquet", "touch", "ran"], 1, "absent.parquet", ""),
        (["--level", "11", "true"], 2, "from 1 to 10", "--help"),
        (["--max-gpu-memory", "lots", "true"], 2, "512M", "--help"),
        (["--forse", "true"], 2, "--forse", "--force"),
        ([], 2, "COMMAND", "--help"),
    ],
)
def test_mistakes_get_a_cause_and_a_cure(arguments, status, cause, cure):
    Path("job.sh").write_text("true\n")
    done = launcher("run", *arguments, check=False)
    assert_problem(done, cause, cure)
    assert done.returncode == status
    assert not Path("ran").exists()


def test_a_report_that_cannot_be_written_fails_the_run():
    done = launcher("run", "--force", "--report", "/dev/full", "true", check=False)
    assert_problem(done, "cannot write /dev/full", "room")


def test_a_static_program_is_run_and_said_to_be_out_of_reach():
    Path("static.c").write_text("int main(void) { return 7; }")
    outcome = inject("--force", compile_program(Path("static.c").resolve(), "-static"), check=False)
    assert (outcome.status, outcome.report["injected"]) == (7, False)
    assert outcome.stderr.count("cannot be injected: it is statically linked") == 1


def test_a_static_program_behind_a_wrapper_is_not_said_to_make_no_call():
    Path("static.c").write_text("int main(void) { return 0; }")
    program = compile_program(Path("static.c").resolve(), "-static")
    said = inject("--force", "nice", "-n", "1", program).stderr
    assert said.startswith(f"gpu-offload: {program} cannot be injected: it is statically linked")
    assert "made no call" in inject("--force", "nice", "ls", program).stderr


@pytest.mark.root
def test_a_set_uid_program_is_said_to_be_out_of_reach():
    program = Path(shutil.copy("/bin/true", "."))
    os.chown(program, 65534, -1)
    program.chmod(0o4755)
    assert "set-uid" in inject("--force", program.resolve()).stderr


def test_the_summary_says_what_went_where_and_why(gpu):
    done = launcher("run", "--force", products(), "50x2", "0", env=gpu)
    assert "2 calls ran on the GPU and 1 on the CPU" in done.stderr
    assert "1 on the CPU (an argument is invalid)" in done.stderr


def test_check_tries_the_gpu(gpu):
    def findings(env):
        lines = launcher("check", env=env, check=False).stdout.splitlines()
        return {it["name"]: (it["ok"], bool(it["cure"])) for it in map(json.loads, lines)}

    assert set(findings(gpu).values()) == {(True, False)}
    assert findings(gpu | NO_GPU)["driver"] == (False, True)
