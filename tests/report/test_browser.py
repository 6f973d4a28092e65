"""The pages in headless Chromium, which is looked for on PATH. They are opened as files, with no server."""

import shutil

import pytest
from support import reports

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

# Lettering that leaves its plot, and anything that pushes the page sideways.
SPILLS = """() => [
    ...[...document.querySelectorAll("svg text")].filter(text => {
        const box = text.getBoundingClientRect(), frame = text.closest("svg").getBoundingClientRect();
        return box.left < frame.left - 3 || box.right > frame.right + 3;
    }).map(text => text.textContent),
    ...(document.documentElement.scrollWidth > innerWidth ? ["the page"] : []),
]"""
# The colour of all lettering, in prose and in plots, and of the card behind it.
COLOURS = """() => [
    getComputedStyle(document.querySelector(".card")).backgroundColor,
    ...new Set([...document.querySelectorAll("p, td, dt, .badge")].map(one => getComputedStyle(one).color)),
    ...new Set([...document.querySelectorAll("svg text")].map(one => getComputedStyle(one).fill)),
]"""


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        pytest.skip("chromium is not on PATH")
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


def luminance(colour):
    """As WCAG 2 defines it."""
    channels = [int(part) / 255 for part in colour.removeprefix("rgb(").rstrip(")").split(",")]
    linear = [value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("kind", reports.KINDS)
def test_a_page_is_silent_self_contained_and_legible(browser, tmp_path, kind):
    file = tmp_path / "report.html"
    file.write_text(reports.page(kind), encoding="utf-8")
    page = browser.new_page(offline=True)
    complaints, requests = [], []
    for event in ("console", "pageerror", "dialog", "requestfailed"):
        page.on(event, lambda said: complaints.append(str(said)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")

    for scheme, width in [("light", 1200), ("dark", 340)]:
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(SPILLS) == []
        paper, *inks = (luminance(colour) + 0.05 for colour in page.evaluate(COLOURS))
        assert (paper < 0.5) == (scheme == "dark")
        assert min(max(ink / paper, paper / ink) for ink in inks) >= 4.5

    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
    page.close()
