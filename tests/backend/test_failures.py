"""Whatever happens to the GPU, the program gets its result."""

import pickle
from pathlib import Path

import numpy as np

from backend.cases import Cases
from backend.replay import freeze, made
from support.fake_cuda import Control


def scenario(fake_cuda, name, calls, flags=()):
    pairs = [(given, freeze(made(given))) for given in map(freeze, calls)]
    Path("calls").write_bytes(pickle.dumps(pairs))
    control = {Control.VARIABLE: str(Path("control").resolve())}
    Control.at(Path("control"))
    return fake_cuda.run("-m", "backend.lifetime", name, "calls", flags=flags, **control)


def by_name(calls):
    return {call.name: call for call in calls}


def test_a_failure_at_every_step_of_every_routine(fake_cuda):
    counts = scenario(fake_cuda, "passing_failures", by_name(Cases("d", 12).everything()).values())
    assert counts["gpu_error"] > 1000
    assert counts["out_of_memory"] > 1000
    assert counts["gpu"] > 0


def test_a_sticky_error_at_every_step_from_the_start_of_cuda(fake_cuda):
    calls = by_name(Cases("d", 12).everything())
    counts = scenario(fake_cuda, "sticky_failures", [calls["dgesv"], calls["dsygvx"]])
    assert counts["gpu_error"] > 100
    assert counts["no_gpu"] > 20


def test_a_sticky_error_halfway_through_overwriting_an_input(fake_cuda):
    calls = by_name(Cases("d", 280).level3())
    assert (
        scenario(fake_cuda, "sticky_failures", [calls["dgemm"], calls["dsyrk"]])["gpu_error"] > 30
    )


def test_a_failure_after_some_panels_have_replaced_their_input(fake_cuda):
    cases, long, short = Cases("d", 0), 270_000, 8
    calls = [
        cases.call(
            "trsm",
            side=side,
            uplo="U",
            transa="N",
            diag="N",
            m=m,
            n=n,
            alpha=np.float64(0.5),
            a=cases.triangle("U", short),
            b=cases.general(m, n),
        )
        for side, m, n in (("L", short, long), ("R", long, short))
    ]
    assert scenario(fake_cuda, "some_passing_failures", calls)["gpu_error"] > 20


def test_a_failure_between_tiles(fake_cuda):
    trsm = by_name(Cases("d", 70).level3())["dtrsm"]
    flags = ["--max-gpu-memory", "60K"]
    assert scenario(fake_cuda, "passing_failures", [trsm], flags)["gpu_error"] > 20


def test_the_server_is_killed_at_every_step(fake_cuda):
    small, large = by_name(Cases("d", 12).everything()), by_name(Cases("d", 280).level3())
    calls = [small["dgesv"], small["dgeqp3"], large["dgemm"]]
    counts = scenario(fake_cuda, "killed_servers", calls)
    assert counts["server_lost"] > 100
    assert counts["gpu"] > 3


def test_an_idle_server_gives_memory_back(fake_cuda):
    assert scenario(fake_cuda, "idle", [next(Cases("d", 50).level3())]) == {"gpu": 2}
