"""The `--html` page, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from estimate.synthetic import call, estimate, write_profile, write_trace
from support import unavailable

HOSTILE = '</title></text><img src=x onerror="document.title=1"><script>alert(1)</script>'


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        unavailable("chromium on PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page of a trace, and checks that it asked for nothing and raised no error."""
    page, events = browser.new_page(), []
    for event in ("request", "console", "pageerror", "dialog"):
        page.on(event, lambda what: events.append(what))

    def open_page(*arguments, **options):
        result = estimate(*arguments, "--html", "page.html", **options)
        page.goto((tmp_path / "page.html").as_uri())
        return page, result

    yield open_page
    page.close()
    assert len(events) == 1, events


@pytest.fixture
def trace():
    eigh = call(5, 2.5, routine="dsyevd", flags="VL", m=0, k=0, reach="static")
    return write_trace([call(0, 5), eigh], wall=10)


def test_the_page_shows_the_verdict_and_every_chart(show, trace):
    page, result = show(trace, "--gpu", "a100")
    assert page.inner_text("h1") == result["reason"]
    assert page.locator("#gpus tbody tr").count() == 2
    assert page.locator("#levels rect").count() == page.locator("#levels tbody tr").count() == 1
    assert page.locator("#breakdown tbody tr").count() == len(result["breakdown"])
    assert "4000x4000x4000" in page.inner_text("#routines table")
    # On the profile's CPU, which is 2.5 times as fast as the traced one, it would be from 394.
    assert "dgemm: the GPU wins from n = 234" in page.text_content("#curves")
    assert page.locator("#curves polyline").count() == 4
    assert page.locator("#curves circle").count() == 2


def test_the_timeline_puts_calls_where_they_ran(show, trace):
    page, _ = show(trace)
    lane = page.locator("#timeline .lane").first.bounding_box()
    for selector, start, length in [("rect.gpu", 0, 0.5), ("rect.cpu", 0.5, 0.25)]:
        box = page.locator(f"#timeline {selector}").bounding_box()
        assert (box["x"] - lane["x"]) / lane["width"] == pytest.approx(start, abs=0.01)
        assert box["width"] / lane["width"] == pytest.approx(length, abs=0.01)


@pytest.mark.parametrize("width", [375, 1280])
def test_nothing_overflows_the_window_or_its_chart(show, trace, width):
    page, _ = show(trace)
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    clipped = """[...document.querySelectorAll('text')].filter(text => {
        const [a, b] = [text, text.ownerSVGElement].map(e => e.getBoundingClientRect());
        return a.left < b.left || a.right > b.right || a.top < b.top || a.bottom > b.bottom;
    }).map(text => text.textContent)"""
    assert page.evaluate(clipped) == []


def test_names_stay_text(show):
    trace = write_trace([call(0, 40, library=HOSTILE)], wall=40, script=HOSTILE)
    page, _ = show(trace, gpu=write_profile(name=HOSTILE, machine={"gpu": HOSTILE}))
    assert page.locator("img, script").count() == 0
    assert all(HOSTILE in text for text in (page.title(), page.inner_text("h1")))
    assert HOSTILE in page.inner_text("#advice")
