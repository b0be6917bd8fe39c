"""The magics, in a real kernel, and their output in a real browser."""

import re
import sys
from pathlib import Path

import pytest

from estimate.test_page import browser  # noqa: F401
from python.helpers import NO_GPU, PRELUDE, processes
from support import eventually
from support.notebook import notebook

SLEEP = "print('asleep', flush=True); time.sleep(600)"
HOSTILE = '</code><img src=x onerror="document.title=1"><script>alert(1)</script> $x$'


def loaded(opened):
    assert opened.run(f"{PRELUDE}\n%load_ext gpu_offload").error is None
    return opened


@pytest.fixture
def kernel(fake_cuda):
    with notebook(sys.executable, fake_cuda) as opened:
        yield loaded(opened)


def test_a_measured_cell_shows_its_verdict_breakdown_and_lines_as_text(kernel, browser):  # noqa: F811
    line = f"while time.monotonic() < until: a @ a  # {HOSTILE}"
    set_up = "a, until = np.ones((700, 700)), time.monotonic() + 2"
    cell = kernel.run(f"%%gpu_measure --gpu a100\n\n{set_up}\n{line}\nlen(a)")
    assert (cell.value, cell.printed, kernel.run("a.shape").value) == ("700", "", "(700, 700)")

    page, events = browser.new_page(viewport={"width": 600, "height": 800}), []
    for event in ("request", "pageerror", "dialog"):
        page.on(event, lambda what: events.append(what))
    page.set_content(cell.displayed[0]["text/html"])
    assert "GPU" in page.inner_text("strong")
    breakdown, lines = page.locator("table").all()
    assert "calls that" in breakdown.inner_text()
    assert lines.locator("td").nth(3).inner_text() == f"line 4 {' '.join(line.split())}"
    assert (page.locator("img, script, style").count(), events) == (0, [])
    assert page.evaluate("document.documentElement.scrollWidth") <= 600


def test_an_offloaded_cell_says_what_went_where_and_behaves_as_a_cell(kernel):
    cell = kernel.run("%%gpu_offload --force\nproduct(200)\nb = np.full((9, 9), np.nan)\nb @ +b; #")
    summary = cell.displayed[0]["text/plain"]
    assert ("1 on the GPU" in summary, "1 on the CPU (" in summary) == (True, True)
    assert (cell.value, cell.printed) == (None, "")

    failed = kernel.run("%%gpu_offload --force\nproduct(200)\n1 / 0")
    assert (failed.error, len(failed.displayed)) == ("ZeroDivisionError", 1)
    plain = re.sub("\x1b[^m]*m", "", failed.traceback)
    assert ("In[3], line 3" in plain, "_magics.py" in plain) == (True, False)
    assert kernel.run("%%gpu_offload\n1 +").error == "SyntaxError"
    assert "from 1 to 10" in kernel.run("%%gpu_offload --level 11\nprint('ran')").printed
    assert "h200" in kernel.run("%%gpu_measure --gpu h1000\nprint('ran')").printed
    assert kernel.run("%%gpu_offload\nfound = !echo shell\n%time found").value == "['shell']"


def test_interrupts_and_restarts_leave_no_process_and_no_file(kernel, home):
    for magic in ("%%gpu_measure", "%%gpu_offload --force"):
        cell = kernel.run(f"{magic}\nproduct(200)\n{SLEEP}", interrupt_at="asleep")
        assert (cell.error, len(cell.displayed)) == ("KeyboardInterrupt", 1)
        assert kernel.run("children()").value == "[]"

    kernel.run("gpu_offload.enable(force=True); product(200)")
    kernel.client.execute(f"%%gpu_measure\n{SLEEP}")
    eventually(lambda: {"gpu-offload", "gpu-offload-inject"} <= {*processes(home)})
    kernel.manager.restart_kernel(now=True)
    eventually(lambda: not any(it.startswith("gpu-offload") for it in processes(home)))
    assert list(Path().iterdir()) == []


def test_with_no_gpu_a_cell_runs_and_says_why():
    with notebook(sys.executable, NO_GPU) as opened:
        cell = loaded(opened).run("%%gpu_offload\nproduct(200); 42")
    assert (cell.value, cell.printed) == ("42", "")
    assert "running on the CPU: no usable GPU" in cell.displayed[0]["text/plain"]
