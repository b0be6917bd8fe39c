"""`enable`, `disable`, `offload` and `python -m gpu_offload`."""

import ast
import json
import re
import sys
from pathlib import Path

import pytest

from inject.helpers import write_profile
from python.helpers import NO_GPU, processes, python, script
from support import ROOT, binary, eventually, run


def test_importing_it_changes_nothing():
    python("""
        assert "gpu_offload_" not in Path("/proc/self/maps").read_text()
        assert (children(), threading.active_count(), gpu_offload.disable()) == ([], 1, None)
    """)


def test_only_calls_between_enable_and_disable_are_offloaded(gpu, home):
    done = python(
        """
        environment = dict(os.environ)
        for count in (2, 1):
            product(200)
            assert gpu_offload.enable(force=True) and gpu_offload.enable(force=True)
            assert children() == []
            for _ in range(count):
                product(200)
            report = gpu_offload.disable()
            assert (report["calls_gpu"], report["calls_cpu"]) == (count, 0)
            assert gpu_offload.disable() is None
        assert "libcuda" not in Path("/proc/self/maps").read_text()
        assert os.environ == environment
        gpu_offload.enable(force=True)
        product(200)
        """,
        env=gpu,
    )
    assert done.stderr == ""
    eventually(lambda: not processes(home))


def test_without_force_the_profile_decides_whatever_the_commands_verdict(fake_cuda, home):
    write_profile(home, cpu_s=1000, gpu_s=0.001, startup_s=0)
    command = script("""
        product(20)
        if os.environ.get("LARGE"):
            assert gpu_offload.enable()
            product(20)
            product(200)
            assert gpu_offload.disable()["calls_gpu"] == 1
    """)
    run(binary("gpu-offload"), "measure", *command)
    (stored,) = home.glob("verdicts/*.json")
    assert json.loads(stored.read_text())["pays"] is False
    run(*command, env=fake_cuda | {"LARGE": 1})


@pytest.mark.parametrize("force", [False, True])
def test_with_no_gpu_it_says_so_once_and_the_code_runs(force):
    done = python(
        f"""
        for _ in range(2):
            assert gpu_offload.enable(force={force}) is False
            with gpu_offload.offload() as block:
                product(200)
            assert (block.report, gpu_offload.disable()) == (None, None)
        """,
        env=NO_GPU,
    )
    assert re.fullmatch("gpu-offload: running on the CPU: no usable GPU: .*\n", done.stderr)


def test_missing_libraries_are_named_by_the_end(fake_cuda):
    Path("driver").mkdir()
    Path("driver/libcuda.so.1").symlink_to(binary("libgpu_offload_fake_cuda.so"))
    env = fake_cuda | {"GPU_OFFLOAD_CUDA_PATH": Path("driver").resolve()}
    done = python("gpu_offload.enable(force=True); product(200)", env=env)
    assert re.fullmatch("gpu-offload: the GPU could not be used: .*pip install.*\n", done.stderr)


def test_blocks_nest_and_restore_what_was_before(fake_cuda):
    done = python(
        """
        gpu_offload.enable(force=True)
        product(200)
        try:
            with gpu_offload.offload(force=True) as inner:
                product(200)
                raise ValueError
        except ValueError:
            assert inner.report["calls_gpu"] == 1
        with gpu_offload.measure() as m:
            product(100)
            with gpu_offload.offload(force=True) as measured:
                product(400)
        assert (seen(m), measured.report) == ([100, 400], None)
        product(200)
        with gpu_offload.offload(force=True) as cut:
            assert gpu_offload.disable()["routines"]["dgemm"]["calls_gpu"] == 3
            product(200)
        assert cut.report["calls_gpu"] == 0
        """,
        env=fake_cuda,
    )
    assert (
        done.stderr == "gpu-offload: calls stay on the CPU for as long as they are being measured\n"
    )


def test_threads_and_workers_are_offloaded_and_a_worker_may_opt_out(fake_cuda):
    python(
        """
        import multiprocessing, warnings
        from concurrent.futures import ThreadPoolExecutor
        warnings.simplefilter("ignore", DeprecationWarning)
        if __name__ == "__main__":
            with ThreadPoolExecutor(2) as threads:
                assert threads.submit(gpu_offload.enable, force=True).result()
                list(threads.map(product, [200, 200]))
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    pool.apply(product, [200])
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.apply(gpu_offload.disable)
                pool.apply(product, [200])
            product(200)
            assert gpu_offload.disable()["calls_gpu"] == 5
        """,
        env=fake_cuda,
    )


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "TimeoutError", "SystemExit"])
@pytest.mark.parametrize("block", ["measure()", "offload(force=True)"])
def test_an_interrupt_at_any_wait_leaves_the_process_as_it_was(fake_cuda, block, error):
    python(
        f"""
        import itertools, subprocess
        def interrupt(frame, event, function):
            global waits
            is_wait = event == "c_call" and function.__name__ in ("recv", "waitpid")
            if is_wait and frame.f_back.f_code.co_name != "__del__" and (waits := waits - 1) == 0:
                raise {error}
        for count in itertools.count(1):
            waits = count
            sys.setprofile(interrupt)
            try:
                with gpu_offload.{block}:
                    pass
            except {error}:
                pass
            sys.setprofile(None)
            assert children() == [], count
            status = subprocess.check_output(["gpu-offload", "status", "--pid", str(os.getpid())])
            assert b"not being routed" in status and b"records" not in status, (count, status)
            if waits > 0:
                break
        assert count > 3
        """,
        env=fake_cuda,
    )


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_workers_blocks_and_its_parents_leave_each_other_alone(fake_cuda, method):
    python(
        f"""
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        def offloaded():
            with gpu_offload.offload(force=True) as block:
                product(200)
            return block.report and block.report["calls_gpu"]
        if __name__ == "__main__":
            gpu_offload.enable(force=True)
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                assert pool.apply(offloaded) is None
                pool.apply(product, [200])
                assert gpu_offload.disable()["calls_gpu"] == 2
                assert pool.apply(offloaded) == 1

                assert pool.apply(gpu_offload.enable, [], dict(force=True))
                with gpu_offload.measure() as m:
                    pool.apply(product, [200])
                assert any("is left out" in note for note in m.estimate["notes"])
                pool.apply(product, [200])
                assert pool.apply(gpu_offload.disable)["calls_gpu"] == 2
        """,
        env=fake_cuda,
    )


def test_under_the_launcher_that_decides(fake_cuda):
    command = script("assert gpu_offload.enable(); gpu_offload.disable(); product(200)")
    done = run(binary("gpu-offload"), "run", "--force", *command, env=fake_cuda)
    assert "disable() has no effect" in done.stderr
    assert "1 call ran on the GPU" in done.stderr


@pytest.mark.parametrize("program", [["script.py"], ["-m", "script"], ["--", "script.py"]])
def test_as_a_module_it_runs_a_script_under_the_launcher(fake_cuda, program):
    script("product(200); print(__name__, sys.argv[1:]); sys.exit(3)")
    options = ["--force", "--report", "report.json", "--level=3"]
    command = [sys.executable, "-u", "-m", "gpu_offload", *options, *program, "--level", "a b"]
    done = run(*command, env=fake_cuda, check=False)
    assert (done.returncode, done.stdout) == (3, "__main__ ['--level', 'a b']\n")
    assert json.loads(Path("report.json").read_text())["calls_gpu"] == 1


def test_as_a_module_it_keeps_the_interpreters_flags_and_knows_the_launchers():
    module = [sys.executable, "-O", "-m", "gpu_offload"]
    assert run(*module, "-q", "-c", "print(__debug__)", env=NO_GPU).stdout == "False\n"
    assert "Usage" in run(*module, check=False).stderr

    source = (ROOT / "tracer/python/gpu_offload/__main__.py").read_text()
    known = ast.literal_eval(re.findall("OPTIONS_WITH_VALUES = (.*)", source)[0])
    usage = run(binary("gpu-offload-inject"), "run", "--help").stdout
    assert set(re.findall(r"(--[\w-]+) <", usage)) == set(known)
