"""The files and commands of docs/examples.md, taken from the page and run at a small size."""

import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from pytest import approx

from support import ROOT, binary, require_path, require_tool, run

# The page's `mpirun` must also start as root and on one core, and share a busy machine.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_rmaps_base_oversubscribe": 1,
    "OMPI_MCA_mpi_yield_when_idle": 1,
}


@dataclass
class Example:
    file: str
    tools: list[str]
    # Replacements that make the file quick to run.
    smaller: dict[str, str]
    routines: set[str]
    traces: str = "trace.parquet"
    processes: int = 1
    # The file whose last line is the result. Otherwise that is the last line printed.
    results: str | None = None


EXAMPLES = {
    "scikit-learn": Example(
        "model.py", [], {"samples = 6000": "samples = 300"}, {"dsyevd", "dgemm", "dsyrk"}
    ),
    "R": Example(
        "analysis.R",
        ["Rscript"],
        {"samples <- 6000": "samples <- 300"},
        {"dqrls", "dgesdd", "dgemm"},
    ),
    "Fortran with MPI": Example(
        "elk.in",
        ["mpirun", "elk-lapw"],
        {"rgkmax\n  6": "rgkmax\n  3"},
        {"dsygvx"},
        traces="traces",
        processes=2,
        results="TOTENERGY.OUT",
    ),
}


@dataclass
class Section:
    """An example's code blocks, in their order on the page."""

    source: str
    measure: str
    output: str
    run: str


def sections():
    page = require_path(ROOT / "docs/examples.md").read_text()
    parts = (part.split("\n", 1) for part in page.split("\n## ")[1:])
    return {
        title: Section(*re.findall(r"^```\w+\n(.*?)^```$", text, re.DOTALL | re.MULTILINE))
        for title, text in parts
    }


def shell(commands, folder, example, section, env=None):
    """Run `commands` in a new folder that holds the example's file, and return its results."""
    for tool in example.tools:
        require_tool(tool)
    source = section.source
    for large, small in example.smaller.items():
        assert source.count(large) == 1
        source = source.replace(large, small)
    folder.mkdir()
    (folder / example.file).write_text(source)

    path = f"{binary('gpu-offload').parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {"PATH": path, "OMP_NUM_THREADS": 1, **OPEN_MPI, **(env or {})}
    done = run("sh", "-ec", commands, env=env, cwd=folder)
    print(done.stderr)  # pytest shows it if the test fails.
    results = (folder / example.results).read_text() if example.results else done.stdout
    return [float(word) for word in results.splitlines()[-1].split()]


def test_every_example_on_the_page_is_tested():
    assert sections().keys() == EXAMPLES.keys()


@pytest.mark.parametrize("title", EXAMPLES)
def test_measure_finds_the_routines_that_the_page_shows(title):
    example, section, folder = EXAMPLES[title], sections()[title], Path("measured")
    assert shell(section.measure, folder, example, section)

    estimate = run(binary("gpu-offload"), "estimate", "--json", folder / example.traces)
    found = {row["routine"] for row in json.loads(estimate.stdout)["routines"]}
    shown = set(re.findall(r"^  (\w+).*FLOP/s", section.output, re.MULTILINE))
    assert example.routines <= shown <= found
    assert len(list(folder.rglob("*.parquet"))) == example.processes


@pytest.mark.parametrize("title", EXAMPLES)
def test_run_offloads_them_and_gives_the_same_results(title, gpu):
    example, section = EXAMPLES[title], sections()[title]
    launcher = "gpu-offload run "
    plain = section.run.replace(launcher, "")
    forced = section.run.replace(launcher, f"{launcher}--force --report report-%p.json ")

    expected = shell(plain, Path("plain"), example, section)
    assert expected
    assert shell(forced, Path("forced"), example, section, gpu) == approx(expected, rel=1e-8)

    reports = [json.loads(path.read_text()) for path in Path("forced").glob("report-*.json")]
    assert len(reports) == example.processes
    for report in reports:
        on_gpu = {name for name, counts in report["routines"].items() if counts["calls_gpu"]}
        assert example.routines <= on_gpu
