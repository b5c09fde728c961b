"""The published document, and a hostile one, in headless Chromium."""

import pytest
from support import ROOT, planted

browsing = pytest.importorskip("browser", reason="playwright is not installed")
pytestmark = pytest.mark.skipif(not browsing.CHROMIUM, reason="there is no chromium on PATH")
PUBLISHED = ROOT / "reports/results.html"
SCRIPT = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"


@pytest.fixture(scope="module")
def browser():
    with browsing.chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    pages = []

    def open_page(path, width=1280, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        page.trouble = []
        page.on("pageerror", lambda error: page.trouble.append(error))
        page.on(
            "request",
            lambda r: r.url.startswith((path.as_uri(), "data:")) or page.trouble.append(r.url),
        )
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()


def test_it_is_small_self_contained_and_whole(visit):
    page = visit(PUBLISHED)
    assert PUBLISHED.stat().st_size < 5e6
    assert page.trouble == []
    assert (
        page.evaluate(
            "[...document.querySelectorAll('.lc img')].filter(i => i.naturalWidth).length"
        )
        >= 16
    )
    links = "[...document.querySelectorAll('.lc a')].map(a => a.hash.slice(1))"
    assert page.evaluate(f"{links}.filter(id => !document.getElementById(id))") == []
    assert 0 < page.locator("#results-table tbody").count() < 1000


def test_without_javascript_the_opening_leads_to_a_cells_numbers(visit):
    page = visit(PUBLISHED, java_script_enabled=False)
    for text in ("Gate passed", "statements reproduce", "Under controls"):
        assert page.get_by_text(text).last.is_visible()
    assert page.locator(".lc .key").bounding_box()["y"] < 800
    page.locator(".overview a", has_text="H1").click()
    section = page.locator("#scalar-variability--H1")
    assert "the value is above 0" in section.inner_text()
    assert section.locator("td[tabindex]").first.is_visible()


@pytest.mark.parametrize("action", ["hover", "focus"])
def test_a_cell_shows_its_value_and_interval(visit, recorded, action):
    recorded.run()
    cell = visit(recorded.latest / "results.html").locator("td[tabindex]").first
    shown = "cell => getComputedStyle(cell, '::after').content"
    assert cell.evaluate(shown) == "none"
    getattr(cell, action)()
    first = recorded.cells()[0]
    value, low, high = (f"{float(first[column]):.4g}" for column in ("value", "ci_low", "ci_high"))
    assert f"{value} [{low}, {high}]" in cell.evaluate(shown)


def test_it_fits_a_phone(visit):
    page = visit(PUBLISHED, width=375)
    page.add_style_tag(content=".claim { content-visibility: visible !important }")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_in_print_the_log_is_gone_and_no_grid_is_cut(visit):
    page = visit(PUBLISHED, width=673)  # A4 within its margins
    page.emulate_media(media="print")
    assert not page.locator("#results-table").is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 673


def test_names_stay_text(visit, project):
    project.edit("claims.falls", f'claims."{SCRIPT}"')
    project.edit('"falls"', f'"{SCRIPT}"', project.tests)
    for old in ('"c"', '"Tiny"', '"Variability grows."'):
        project.edit(old, f'"{SCRIPT}"')
    project.add(SCRIPT, planted(0.5))
    project.run("--claims-raw")
    page = visit(project.latest / "results.html")
    assert page.evaluate("window.hacked") is None
    assert page.trouble == []
    assert SCRIPT in page.locator(".overview").inner_text()
    assert SCRIPT in page.locator("#results-table").inner_text()
