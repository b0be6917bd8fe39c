"""`with gpu_offload.measure()`."""

import json
import os
import signal
from pathlib import Path

import pytest

from python.helpers import NO_GPU, PRELUDE, processes, python, script
from support import ROOT, binary, eventually, read_until, run


def test_it_estimates_the_block_alone_and_leaves_nothing(home):
    Path("trace.parquet").write_text("earlier")
    Path("tmp").mkdir()
    done = python(
        """
        import json
        product(100)
        descriptors = os.listdir("/proc/self/fd")
        began = time.monotonic()
        with gpu_offload.measure(gpu="a100", level=7) as m:
            product(200)
            product(20)
        took = time.monotonic() - began
        product(400)
        assert seen(m) == [20, 200]
        assert 0 < m.estimate["wall_s"] < took
        assert (children(), os.listdir("/proc/self/fd")) == ([], descriptors)
        assert str(m).startswith(m.estimate["reason"][:50])
        print(json.dumps(m.estimate))
        """,
        env={"TMPDIR": Path("tmp").resolve()},
    )
    estimate = json.loads(done.stdout)
    assert (estimate["gpu"]["name"], estimate["level"], done.stderr) == ("a100", 7, "")
    assert sum(it["seconds"] for it in estimate["breakdown"]) == pytest.approx(estimate["wall_s"])
    assert (Path("trace.parquet").read_text(), os.listdir("tmp")) == ("earlier", [])
    # A block's verdict is not the command's.
    assert not (home / "verdicts").exists()

    run(binary("gpu-offload"), "measure", "-o", "whole.parquet", *script("product(200)"))
    whole = run(binary("gpu-offload"), "estimate", "--json", "whole.parquet").stdout
    assert estimate.keys() == json.loads(whole).keys()


def test_blocks_nest_repeat_and_overlap():
    python("""
        with gpu_offload.measure() as outer:
            product(25)
            with gpu_offload.measure() as inner:
                product(100)
                product(25)
            assert seen(inner) == [25, 100]
            product(400)
        assert seen(outer) == [25, 25, 100, 400]
        with outer:
            product(50)
        assert seen(outer) == [50]

        first, second = gpu_offload.measure().__enter__(), gpu_offload.measure()
        product(25)
        with second:
            product(100)
            first.__exit__(None, None, None)
            product(400)
        assert (seen(first), seen(second)) == ([25, 100], [100, 400])
    """)


def test_threads_workers_and_later_imports_are_seen():
    python("""
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        if __name__ == "__main__":
            early = multiprocessing.get_context("fork").Pool(1)
            with gpu_offload.measure() as m:
                thread = threading.Thread(target=product, args=[12])
                thread.start()
                thread.join()
                early.apply(product, [25])
                for method, n in [("fork", 50), ("spawn", 100)]:
                    with multiprocessing.get_context(method).Pool(1) as pool:
                        pool.apply(product, [n])
                import scipy.linalg
                scipy.linalg.lu_factor(np.eye(200))
            early.apply(product, [400])
            early.terminate()
            assert seen(m) == [12, 25, 50, 100, 200], seen(m)
    """)


def test_threads_measure_at_once_while_another_computes():
    python("""
        from concurrent.futures import ThreadPoolExecutor
        def measured(n):
            with gpu_offload.measure() as m:
                product(n)
            return n in seen(m)
        def busy():
            while not done:
                product(6)
        done = False
        with ThreadPoolExecutor(4) as pool:
            background = pool.submit(busy)
            try:
                assert all(pool.map(measured, [50, 100, 200]))
            finally:
                done = True
            background.result()
        assert children() == []
    """)


@pytest.mark.parametrize("error", ["ValueError", "KeyboardInterrupt", "SystemExit"])
def test_an_exception_passes_and_what_ran_is_estimated(error):
    python(f"""
        try:
            with gpu_offload.measure() as m:
                product(100)
                raise {error}
        except {error}:
            assert (seen(m), children()) == ([100], [])
        else:
            assert False
    """)


def test_a_fork_that_leaves_the_block_does_not_end_it():
    python("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        with gpu_offload.measure() as m:
            if (child := os.fork()) == 0:
                product(25)
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
            product(100)
        assert seen(m) == [25, 100]
    """)


def test_many_blocks_beside_a_forking_pool_and_a_stopped_child_leak_nothing():
    python("""
        import multiprocessing, subprocess, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            with subprocess.Popen(["sleep", "600"]) as stopped:
                try:
                    stopped.send_signal(signal.SIGSTOP)
                    for _ in range(20):
                        with gpu_offload.measure() as m:
                            pool.map(product, [50] * 3, 1)
                            product(50)
                finally:
                    stopped.kill()
        assert any("stopped by a signal" in note for note in m.estimate["notes"])
        assert Path("/proc/self/maps").read_text().count("memfd:gpu-offload") <= 3
    """)


def test_a_programs_own_settings_are_no_obstacle():
    python("""
        import socket
        socket.setdefaulttimeout(1e-6)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.close(0)
        os.mkdir("gone"), os.chdir("gone"), os.rmdir("../gone")
        with gpu_offload.measure() as m:
            product(100)
        assert seen(m) == [100]
    """)


def test_mistakes_are_told_before_the_block_runs():
    done = python("""
        for options in [{"gpu": "h1000"}, {"level": 11}]:
            try:
                with gpu_offload.measure(**options):
                    print("ran")
            except gpu_offload.Error as error:
                print(error)
        with gpu_offload.measure() as m:
            try:
                m.estimate
            except gpu_offload.Error as error:
                print(error)
    """)
    unknown_gpu, level, early = done.stdout.splitlines()
    assert ("h1000" in unknown_gpu, "h200" in unknown_gpu, "10" in level) == (True, True, True)
    assert "until the `with` block has ended" in early


def test_under_run_it_says_why_it_cannot(fake_cuda):
    command = script("with gpu_offload.measure(): print('ran')")
    done = run(binary("gpu-offload"), "run", *command, env=fake_cuda, check=False)
    assert (done.stdout, "start it without `gpu-offload run`" in done.stderr) == ("", True)


def test_a_killed_interpreter_leaves_no_process(children, home):
    child = children.start(*script("with gpu_offload.measure(): print(flush=True); input()"))
    read_until(child.stdout, "")
    assert "gpu-offload-inject" in processes(home)
    child.send_signal(signal.SIGKILL)
    eventually(lambda: not processes(home))


def test_the_costliest_line_is_the_users():
    done = python("""
        with gpu_offload.measure() as m:
            until = time.monotonic() + 2
            while time.monotonic() < until: product(600)
        print(m.estimate["call_sites"][0]["file"], m.estimate["call_sites"][0]["line"])
    """)
    line = 1 + next(i for i, it in enumerate(PRELUDE.splitlines()) if "a @ np.eye" in it)
    assert done.stdout == f"script.py {line}\n"


def test_the_manuals_script_runs():
    manual = (ROOT / "docs/notebook.md").read_text()
    done = python(manual.split("```python\n")[1].split("```")[0], env=NO_GPU)
    assert "Where the time went" in done.stdout
