"""The `--html` page, in a real browser."""

from pathlib import Path

import pytest
from pytest import approx

from estimate.synthetic import call, write_profile
from estimate.test_page import HOSTILE, browser  # noqa: F401
from fleet.helpers import busy, report, write_file, write_office


@pytest.fixture
def show(browser, tmp_path):  # noqa: F811
    """Opens the page of a fleet, which must ask for nothing else and raise no error."""
    page, seen = browser.new_page(), []
    for kind in ("request", "console", "pageerror", "dialog"):
        page.on(kind, lambda event: seen.append(event))

    def open_page(*arguments, **options):
        report("fleet", "--html", "page.html", *arguments, **options)
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_page
    page.close()
    assert len(seen) == 1, seen


def test_the_page_shows_the_ranking_to_scale(show):
    write_office()
    page = show()
    assert page.inner_text("h1").startswith("2 gpu GPUs would have saved")
    assert page.locator("section").first.get_attribute("id") == "what-if"
    names = page.locator("#ranking tbody td:first-child").all_inner_texts()
    assert names == ["big.py", "solver", "small.py", "(all 3)"]
    widths = [bar.bounding_box()["width"] for bar in page.locator("#ranking rect").all()[:5]]
    assert [34 * width / widths[0] for width in widths] == approx([34, 5.5, 8, 2.3, 4], abs=0.05)
    assert "gpu-offload run solver ..." in page.inner_text("#commands")
    assert page.locator("#skipped, #slow").count() == 0


def test_the_demand_for_gpus_is_drawn_where_it_falls(show):
    write_office()
    page = show()
    axis = page.locator("#demand line").first.bounding_box()
    bars = [bar.bounding_box() for bar in page.locator("#demand rect").all()]
    second = [100 * (bar["x"] - axis["x"]) / axis["width"] for bar in bars]
    # Two overlap from 1 s to 3 s, and one is alone from 50 s.
    tallest = max(bar["height"] for bar in bars)
    assert [at for at, bar in zip(second, bars, strict=True) if bar["height"] == tallest] == approx(
        [0.83, 1.67, 2.5], abs=0.1
    )
    assert (second[-1], bars[-1]["height"]) == (approx(51.7, abs=0.1), approx(tallest / 2, abs=1))


@pytest.mark.parametrize("width", [375, 1280])
def test_a_long_name_overflows_neither_the_window_nor_its_chart(show, width):
    write_file(busy(1, 0, 9), 20, script="W" * 200)
    page = show()
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for chart in page.locator("svg").all():
        frame = chart.bounding_box()
        for box in (text.bounding_box() for text in chart.locator("text").all()):
            assert frame["x"] <= box["x"] <= frame["x"] + frame["width"] - box["width"]


def test_names_stay_text_and_a_partial_report_says_so(show):
    write_file([call(0, 64, library=HOSTILE)], 64, script=HOSTILE, user=HOSTILE)
    Path("fleet/<img src=x>.parquet").touch()
    page = show("--by", "user", gpu=write_profile(name=HOSTILE))
    assert page.locator("img, script").count() == 0
    assert all(HOSTILE in page.inner_text(part) for part in ("h1", "#ranking table", "#slow"))
    assert page.inner_text("h1").startswith("Partial, without 1 file")
    assert "<img src=x>.parquet is empty" in page.inner_text("#skipped")
