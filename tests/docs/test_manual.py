"""The manual's links lead somewhere, its plot shows its figures, and it names every option."""

import re
import sys
from pathlib import Path

import pytest

from support import ROOT, binary, run

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PLOT = (sys.executable, ROOT / "tests/bench/yardstick_plot.py")


def text_of(page: Path) -> str:
    """Without its blocks of code, where a comment looks like a heading."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> list[str]:
    return [it for it in re.findall(r"\]\(([^)\s]+)\)", text_of(page)) if "://" not in it]


def resolves(page: Path, link: str) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in links(ROOT / "README.md")}
    assert set(PAGES[1:]) - listed == set()


@pytest.mark.parametrize(
    "command",
    [
        "gpu-offload-trace",
        *(f"gpu-offload {it}" for it in ("measure", "estimate", "status", "doctor", "run")),
        *(f"gpu-offload {it}" for it in ("attach", "detach", "serve", "calibrate")),
    ],
)
def test_the_reference_has_every_option(command):
    program, *words = command.split()
    usage = run(binary(program), *words, "--help").stdout
    options = set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", usage, re.MULTILINE))
    documented = set(re.findall(r"--[\w-]+", (ROOT / "docs/reference.md").read_text()))
    assert options
    assert options - documented == set()


def test_the_plot_shows_the_figures_of_the_benchmarks():
    picture = (ROOT / "docs/speedups.svg").read_text()
    hardware = re.findall(r">([^<]+)</text>", picture)[1]
    run(*PLOT, ROOT / "docs/benchmarks.md", "drawn.svg", hardware)
    assert Path("drawn.svg").read_text() == picture


def test_a_loss_is_drawn_to_the_left():
    rows = ["Workload | Speed-up", "---|---", "`slow` | 0.50", "`fast` | 2.00"]
    Path("table").write_text("".join(f"| {row} |\n" for row in rows))
    run(*PLOT, "table", "drawn.svg", "synthetic")
    bars = re.findall(r'<rect x="(.*?)" .*? width="(.*?)"', Path("drawn.svg").read_text())
    (gain_x, gain), (loss_x, loss) = (map(float, bar) for bar in bars)
    assert (loss, loss_x + loss) == pytest.approx((gain, gain_x), abs=0.2)
