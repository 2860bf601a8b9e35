"""The HTML report, rendered in a real browser."""

import json
import shutil

import pytest
from support.red_runs import build_drci_report, build_entry, build_large_report, build_wheel_page, run_triage

from pytest_cireplay.report.html import render_results, render_triage

MARKUP = "</pre><script>document.title='x'</script><img src=x>\"'{{ 7 * 7 }}\x1b[31m"
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

# The lowest WCAG contrast of any text on the page, and the luminance of the page itself.
CONTRAST = """() => {
  const luminance = colour => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map(v => v / 255)
      .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const behind = node => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === 'rgba(0, 0, 0, 0)' ? behind(node.parentElement) : luminance(colour);
  };
  const ratios = [...document.querySelectorAll('main *')].map(node => {
    const pair = [luminance(getComputedStyle(node).color), behind(node)];
    return (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
  });
  return [Math.min(...ratios), behind(document.body)];
}"""


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("no Chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def load_page(browser, tmp_path):
    page = browser.new_page()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    path = tmp_path / "report.html"

    def open_page(html):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert set(requests) == {path.as_uri()}, "the page is not self-contained"


@pytest.fixture
def pages(make_results):
    runs = json.dumps(build_large_report()), build_wheel_page(lambda python, index: python == "3.9")
    return [render_results(make_results("long" * 90)), *(render_triage(run_triage(run)) for run in runs)]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_is_legible_in_both_schemes(load_page, pages, scheme):
    for html in pages:
        page = load_page(html)
        page.emulate_media(color_scheme=scheme)
        contrast, background = page.evaluate(CONTRAST)
        assert contrast >= 4.5
        assert (background < 0.1) == (scheme == "dark")


def test_page_has_no_horizontal_scrolling_at_phone_width(load_page, pages):
    for html in pages:
        page = load_page(html)
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_grid_entry_links_to_traceback_and_differences(load_page, make_results):
    page = load_page(render_results(make_results("Boom")))
    entries = [" ".join(text.split()) for text in page.locator(".grid td").all_inner_texts()]
    assert entries == [
        "CI passed here passed confirmed",
        "skipped",
        "CI failed here failed reproduced",
        "CI failed here error inconclusive",
    ]
    page.locator(".grid").get_by_text("reproduced").click()
    section_text = page.locator(":target").inner_text()
    assert [
        text for text in ("CI saw Boom", "t.py:3\nE Boom", "2.1.0\t2.1.3\tyanked") if text not in section_text
    ] == []


def test_failed_cell_links_to_cause_and_click_selects_command(load_page):
    triage = run_triage(build_wheel_page(lambda python, index: python == "3.9"))
    page = load_page(render_triage(triage))
    page.locator(".grid a").first.click()
    page.locator(":target .command").click()
    assert page.evaluate("getSelection().toString()").strip() == triage.groups[0].replay.command


def test_source_text_is_escaped(load_page, make_results):
    malicious_triage = run_triage(
        build_drci_report(build_entry(MARKUP, MARKUP, html_url="javascript:alert(1)"))
    )
    for html in (render_results(make_results(MARKUP)), render_triage(malicious_triage)):
        page = load_page(html)
        assert MARKUP.removesuffix("\x1b[31m") in page.locator("main").inner_text()
        assert page.locator("script, img, a:not([href^='#'])").count() == 0
        assert "\x1b" not in html
