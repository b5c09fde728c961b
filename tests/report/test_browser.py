"""The published document, and a hostile one, in headless Chromium."""

import re

import pytest
from support import ROOT, planted

browsing = pytest.importorskip("browser", reason="playwright is not installed")
Axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe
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


OPEN_ALL = "document.querySelectorAll('.lc main details').forEach(each => each.open = true)"
CUT_OFF = """[...document.querySelectorAll('.lc main *')].filter(each =>
    each instanceof HTMLElement && (each.getBoundingClientRect().right > innerWidth ||
    (each.matches('li') && each.scrollWidth > each.clientWidth + 1))).length"""


def serious_violations(page):
    found = Axe().run(page, options={"resultTypes": ["violations"]}).response["violations"]
    return [
        (each["id"], each["nodes"][0]["html"][:200])
        for each in found
        if each["impact"] in ("serious", "critical")
    ]


def test_it_is_one_small_file_whose_links_all_lead_somewhere(visit):
    page = visit(PUBLISHED)
    assert PUBLISHED.stat().st_size < 5e6
    assert page.trouble == []
    links = """[...document.querySelectorAll('.lc [href^="#"]')]
        .map(a => a.getAttribute('href').slice(1))"""
    assert page.evaluate(f"{links}.filter(id => !document.getElementById(id))") == []
    ids = page.evaluate("[...document.querySelectorAll('.lc [id]')].map(each => each.id)")
    assert len(set(ids)) == len(ids)
    decoded = """Promise.all([...document.querySelectorAll('.store image')].map(each =>
        Object.assign(new Image(), { src: each.href.baseVal }).decode()))"""
    assert len(page.evaluate(decoded)) > 25
    assert page.evaluate("document.documentElement.scrollHeight") < 15_000


def test_the_first_screen_has_both_sources_answers_before_the_gate(visit):
    page = visit(PUBLISHED, java_script_enabled=False)
    for study, host in (
        ("scalar-variability", "arxiv.org"),
        ("embedding-geometry", "kshivendu.dev"),
    ):
        section = page.locator(f"#{study}--verdicts")
        assert section.bounding_box()["y"] + section.bounding_box()["height"] < 800
        assert host in section.locator("a").first.get_attribute("href")
        assert "Fragile: another fair analysis changes the answer" in section.inner_text()
    answer = page.locator("#scalar-variability--H2--finding").inner_text()
    assert re.match(r"No\s+Does the noise.*Reproduces.*changed after the lock", answer, re.DOTALL)
    assert page.locator("#state").bounding_box()["y"] > 800


def test_without_javascript_a_finding_leads_to_its_figure_and_numbers_and_back(visit):
    page = visit(PUBLISHED, java_script_enabled=False)
    page.locator("#scalar-variability--H2--finding a").click()
    section = page.locator("#scalar-variability--H2")
    assert section.locator(".picture svg").first.is_visible()
    assert re.search(r"16 ✗\s+-0\.\d+", section.locator(".grid li").first.inner_text())
    assert "mean distance" in section.locator(".terms").first.inner_text()
    section.get_by_text("↑ Its finding").click()
    assert 0 < page.locator("#scalar-variability--H2--finding").bounding_box()["y"] < 800


def test_a_failing_claim_opens_on_the_cells_that_fail(visit):
    page = visit(PUBLISHED)
    page.goto(f"{PUBLISHED.as_uri()}#scalar-variability--all-negative")
    section = page.locator("#scalar-variability--all-negative")
    assert "2 of 144 cells are not supported" in section.inner_text()
    assert "142 of 144 cells pass" in section.inner_text()
    assert section.locator("table").first.locator(".verdict.n").count() == 2


def test_the_keyboard_finds_a_cell_by_its_pytest_id_and_a_reload_keeps_the_place(visit):
    page = visit(PUBLISHED)
    entries = page.evaluate("history.length")
    for _ in range(5):
        page.keyboard.press("Tab")
    page.keyboard.type("tests/claims/test_scalar_variability.py::test_x[H1-gpt2-L6-proj]")
    page.keyboard.press("Enter")
    cell = page.locator("#scalar-variability--H1-gpt2-L6-proj")
    assert re.search(r"\[-?\d.*\]", cell.inner_text())
    page.evaluate("scrollBy(0, -50)")
    before = cell.bounding_box()["y"]
    assert 0 < before < 800
    assert 0 <= page.locator(".bar").bounding_box()["y"] < 1
    page.reload()
    place = "document.querySelector(':target').getBoundingClientRect().y"
    page.wait_for_function(f"Math.abs({place} - {before}) < 2")
    assert page.evaluate("history.length") == entries + 1  # the jump to the cell, and no load
    for typed, found in (("pythia", "the model EleutherAI/pythia-410m"), ("frequent vary", "E5: ")):
        page.fill(".search input", typed)
        assert found in page.locator(".search a").first.inner_text()


def test_a_grid_shows_each_value_its_size_and_on_request_its_interval(visit, recorded):
    recorded.add("b", planted(0.25))
    recorded.run()
    page = visit(recorded.latest / "results.html", java_script_enabled=False)
    page.locator("#tiny--grows--finding a").click()
    first, tile = recorded.cells()[0], page.locator("#tiny--grows-a-L1")
    assert tile.inner_text().split() == ["1", "✓", f"{float(first['value']):.3g}"]
    assert re.fullmatch(r"--size:[45]\d%", page.locator("#tiny--grows-b-L1").get_attribute("style"))
    page.locator("#tiny--grows .grid input").check()
    assert f"[{float(first['ci_low']):.4g}, {float(first['ci_high']):.4g}]" in tile.inner_text()
    with page.expect_download() as download:
        page.get_by_role("link", name="cells.csv").click()
    assert download.value.path().read_bytes() == (recorded.latest / "cells.csv").read_bytes()


@pytest.mark.parametrize(("width", "media"), [(390, "screen"), (673, "print")])  # A4 in its margins
def test_nothing_is_cut_off_on_a_phone_or_on_paper(visit, width, media):
    page = visit(PUBLISHED, width=width)
    page.emulate_media(media=media)
    if media == "print":
        assert page.locator("#scalar-variability--H1-gpt2-L6-proj i").is_visible()
        assert not page.locator("#log").is_visible()
    else:
        page.evaluate(OPEN_ALL)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(CUT_OFF) == 0


def test_axe_finds_nothing_serious_in_the_published_page(visit):
    page = visit(PUBLISHED)
    page.goto(f"{PUBLISHED.as_uri()}#embedding-geometry--slice-lowest")
    assert serious_violations(page) == []


@pytest.mark.parametrize(
    ("run", "scheme", "opening"),
    [
        ("failed", "dark", "is not what the project last accepted"),
        ("broken", "light", "a fault, and not a result"),
        ("partial", "dark", "This is a partial run"),
    ],
)
def test_a_run_that_went_wrong_says_so_first_and_is_accessible(
    visit, recorded, run, scheme, opening
):
    if run == "failed":
        for name in "ab":
            recorded.add(name, planted(-0.5))
    elif run == "broken":
        recorded.edit("  # down", "; 1 / 0", recorded.tests)
    recorded.run(*["-k", "grows"] * (run == "partial"))
    page = visit(recorded.latest / "results.html", width=390, color_scheme=scheme)
    assert opening in page.locator("h1 + .state").inner_text()
    page.evaluate(OPEN_ALL)
    assert page.locator("#log-table #results-table").is_visible()
    assert serious_violations(page) == []
    assert page.evaluate(CUT_OFF) == 0
    is_dark = (
        page.evaluate("getComputedStyle(document.body).backgroundColor") != "rgb(255, 255, 255)"
    )
    assert is_dark == (scheme == "dark")


def test_names_stay_text(visit, project):
    project.edit("claims.falls", f'claims."{SCRIPT}"')
    project.edit('"falls"', f'"{SCRIPT}"', project.tests)
    for old in ('"c"', '"Tiny"', '"Variability grows."'):
        project.edit(old, f'"{SCRIPT}"')
    project.extend(f'[report.findings.grows]\nquestion = "{SCRIPT}"\nnumber = "`{SCRIPT}`"')
    project.add(SCRIPT, planted(0.5))
    project.run("--claims-raw")
    page = visit(project.latest / "results.html")
    page.evaluate(OPEN_ALL)
    page.fill(".search input", "script")
    for part in (".answers", "#results-table", ".search"):
        assert SCRIPT in page.locator(part).inner_text()
    assert page.evaluate("window.hacked") is None
    assert page.trouble == []
