"""The published document, and a hostile one, in headless Chromium."""

import io
import re

import pytest
from support import ROOT, planted

browsing = pytest.importorskip("browser", reason="playwright is not installed")
Axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe
PdfReader = pytest.importorskip("pypdf").PdfReader
pytestmark = pytest.mark.skipif(not browsing.CHROMIUM, reason="there is no chromium on PATH")
PUBLISHED = ROOT / "reports/results.html"
SCRIPT = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"


@pytest.fixture(scope="module")
def browser():
    with browsing.chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Give a function that opens a file in a new tab.

    The page's `trouble` lists its scripts' errors, and any request for something outside the file.
    """
    pages = []

    def open_page(path, width=1280, height=800, **options):
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.trouble = []

        def note_outside_request(request):
            if not request.url.startswith((path.as_uri(), "data:")):
                page.trouble.append(request.url)

        page.on("pageerror", lambda error: page.trouble.append(error))
        page.on("request", note_outside_request)
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()


OPEN_ALL = "document.querySelectorAll('.lc main details').forEach(section => section.open = true)"
# This counts the elements that run off the screen, and the tiles whose text does not fit.
CUT_OFF = """[...document.querySelectorAll('.lc main *')].filter(element => {
    if (!(element instanceof HTMLElement)) return false;
    if (element.getBoundingClientRect().right > innerWidth) return true;
    return element.matches('li') && element.scrollWidth > element.clientWidth + 1;
}).length"""


def serious_violations(page):
    """List each serious fault of accessibility that axe finds, with the first markup at fault."""
    response = Axe().run(page, options={"resultTypes": ["violations"]}).response
    serious = []
    for violation in response["violations"]:
        if violation["impact"] in ("serious", "critical"):
            serious.append((violation["id"], violation["nodes"][0]["html"][:200]))
    return serious


def test_the_report_is_one_small_file_whose_links_all_lead_somewhere(visit):
    page = visit(PUBLISHED)
    assert PUBLISHED.stat().st_size < 8e6
    assert page.trouble == []
    links = """[...document.querySelectorAll('.lc [href^="#"]')]
        .map(a => a.getAttribute('href').slice(1))"""
    assert page.evaluate(f"{links}.filter(id => !document.getElementById(id))") == []
    ids = page.evaluate("[...document.querySelectorAll('.lc [id]')].map(node => node.id)")
    assert len(set(ids)) == len(ids)
    decoded = """Promise.all([...document.querySelectorAll('.store image')].map(image =>
        Object.assign(new Image(), { src: image.href.baseVal }).decode()))"""
    assert len(page.evaluate(decoded)) > 25
    assert page.evaluate("document.documentElement.scrollHeight") < 25_000


def test_the_first_screen_has_every_study_and_the_caveats_in_type_of_full_size(visit):
    page = visit(PUBLISHED, height=720, java_script_enabled=False)
    abstract = page.locator(".abstract")
    assert abstract.bounding_box()["y"] + abstract.bounding_box()["height"] < 720
    for path in ROOT.glob("preregistration/*.toml"):
        assert abstract.locator(f'[href="#{path.stem}--verdicts"]').count() == 1
    assert abstract.evaluate("element => parseFloat(getComputedStyle(element).fontSize)") >= 14
    assert "linear map, but its control is inconclusive in gpt2 and" in abstract.inner_text()
    assert page.title() == page.locator(".lc h1").inner_text()
    verdict = page.locator("#scalar-variability--H2--finding .verdict")
    assert verdict.inner_text() == "No, as reported"
    assert verdict.get_attribute("class") == "verdict supported"
    fonts = """[...document.querySelectorAll('.lc :is(p, h2, td, a)')]
        .map(element => getComputedStyle(element).fontFamily)"""
    assert len(set(page.evaluate(fonts))) == 1


def test_figures_are_numbered_as_they_stand_and_each_downloads_with_its_credit(visit):
    page = visit(PUBLISHED)
    titles = page.locator("figure:has(.picture) figcaption > b").all_text_contents()
    assert titles == [f"Figure {n + 1}." for n in range(len(titles))]
    page.goto(f"{PUBLISHED.as_uri()}#world-map--exhibit--world-maps")
    with page.expect_download() as download:
        page.locator(":target").get_by_text("Download the SVG").click()
    assert download.value.suggested_filename == "world-map--world-maps.svg"
    assert "after Gurnee and Tegmark (2023)" in download.value.path().read_text()


def test_a_reader_goes_from_the_atlas_and_from_a_finding_to_the_evidence_and_back(visit):
    page = visit(PUBLISHED, java_script_enabled=False)

    def follow(link):
        link.click()
        assert 0 < page.locator(":target").bounding_box()["y"] < 800
        return page.locator(":target")

    rows = follow(page.locator(".abstract").get_by_role("link", name="Induction heads", exact=True))
    cell = follow(rows.get_by_role("link", name="Induction heads exist, in SmolLM2-360M"))
    assert cell.get_attribute("id") == "induction-heads--exist-SmolLM2-360M"
    back = page.locator("#induction-heads--exist").get_by_text("↑ Its row")
    assert follow(back).get_attribute("id") == "induction-heads--verdicts"
    finding = page.locator("#embedding-geometry--attractor-peak--finding")
    check = follow(finding.get_by_role("link", name="attractor-views"))
    assert "This overturns attractor-peak" in check.inner_text()
    claim = follow(check.get_by_role("link", name="attractor-peak").first)
    assert follow(claim.get_by_text("↑ Its finding")).inner_text() == finding.inner_text()


@pytest.mark.long
def test_the_truncation_claims_name_their_data_and_each_other(visit):
    page = visit(PUBLISHED)
    page.evaluate(OPEN_ALL)
    loses = page.locator("#retrieval-advice--truncation-loses-recall")
    assert "SciFact" in loses.locator("p:has-text('What decided it')").inner_text()
    verdicts = loses.locator("table").first.locator(".verdict").all_inner_texts()
    assert set(verdicts) == {"✓ supported"}
    separates = "retrieval-advice--truncation-separates"
    discriminates = "embedding-geometry--truncation-discriminates"
    assert page.locator(f'#{separates} [href="#{discriminates}"]').count() == 1
    assert page.locator(f'#{discriminates} [href="#{separates}"]').count() == 1


def test_each_entry_of_the_atlas_leads_to_a_cell_of_its_own_model_with_its_own_verdict(visit):
    page = visit(PUBLISHED)
    entries = page.evaluate(
        """[...document.querySelectorAll(".by-model a.verdict")].map(link => {
            const cell = document.getElementById(decodeURIComponent(link.hash.slice(1)));
            const badge = cell.querySelector(".verdict") ?? cell;
            const model = link.closest("td").dataset.column ?? link.nextElementSibling.textContent;
            return [model, link.classList[1], cell.id, [...badge.classList]];
        })"""
    )
    assert len(entries) > 90
    for model, verdict, cell_id, cell_classes in entries:
        assert re.search(rf"-{re.escape(model)}(-L\d+)?(-(?!medium).*)?$", cell_id)
        assert verdict in cell_classes


def test_one_table_has_all_that_did_not_reproduce_and_tells_our_criteria_from_printed_figures(
    visit,
):
    page = visit(PUBLISHED)
    table = page.locator("#embedding-geometry--differences")
    advice = table.locator('tbody:has([href="#retrieval-advice--truncation-separates"])')
    assert re.search(r"-?0\.\d+ \[", advice.text_content())
    assert table.locator('[href^="#embedding-geometry--"]').count() > 0
    names = page.locator("#indirect-objects--differences").text_content()
    assert "Our criterion: at least 0.95" in names
    assert "Printed" not in names


def test_the_search_finds_methods_sources_terms_and_amendments(visit):
    page = visit(PUBLISHED)
    for typed, expected in {
        "ablation": "Ablation",
        "Wang": "Indirect objects, after Wang",
        "IOI": "(indirect-objects)",
        "amendment": "Amendment 1: ",
        "patching heads": "Activation patching (experiment “heads”)",
    }.items():
        page.fill(".search input", typed)
        assert expected in " ".join(page.locator(".search a").all_inner_texts())
    page.fill(".search input", "ablation null induction")
    page.keyboard.press("Enter")
    assert page.locator("figure:target .picture").is_visible()


def test_a_link_has_a_name_in_words_and_no_two_downloads_or_entries_share_one(visit):
    page = visit(PUBLISHED)
    names_of = """selector => [...document.querySelectorAll(selector)]
        .map(link => (link.ariaLabel ?? link.textContent).trim())"""
    assert [name for name in page.evaluate(names_of, ".lc a") if not re.search(r"\w", name)] == []
    names = page.evaluate(names_of, ".lc a[download], .by-model a.verdict")
    assert len(names) > 200
    assert len(set(names)) == len(names)


def test_a_finger_reaches_a_cell_a_menu_and_a_search_result(visit):
    page = visit(PUBLISHED, width=390, has_touch=True, is_mobile=True)
    smallest_side = """Math.min(...[...document.querySelectorAll(".bar > a, .by-model a.verdict")]
        .flatMap(link => [link.offsetWidth, link.offsetHeight]))"""
    assert page.evaluate(smallest_side) >= 24  # WCAG 2.2, criterion 2.5.8
    page.locator(".by-model").get_by_role("link", name="Induction heads exist, in gpt2:").tap()
    assert page.locator("#induction-heads--exist-original-gpt2").is_visible()
    page.locator(".menu summary").tap()
    page.locator(".menu").get_by_role("link", name="Depth").tap()
    assert page.url.endswith("#depth")
    page.locator(".search input").tap()
    page.keyboard.type("H1 gpt2 layer 6")
    page.locator(".search a").first.tap()
    assert page.locator(":target i").is_visible()


@pytest.mark.long
def test_the_search_stays_still_and_takes_what_a_reader_has_at_hand(visit):
    page = visit(PUBLISHED)
    page.evaluate("scrollTo(0, 3000)")
    page.locator(".search input").focus()
    before = page.evaluate("scrollY")
    page.keyboard.type("H1 gpt2 layer 1")
    assert page.evaluate("scrollY") == before > 2000
    item = "beats-untrained-overall-original"  # which two studies have
    first_hit_patterns = {
        "H1 gpt2 layer 6": r"H1-gpt2-L6-",
        "fragile": r".+",
        "scifact truncation": r"truncation.*retrieval-advice",
        f"tests/claims/test_depth.py::test_x[{item}]": rf"{item} \(depth",
        f"tests/claims/test_parts_of_speech.py::test_x[{item}]": rf"{item} \(parts",
        "depth,middle,a/b,,,0.8,,,,supported,,,others,test_depth.py::t[middle-gpt2-medium]": (
            r"middle-gpt2-medium \(depth"
        ),
    }
    for typed, pattern in first_hit_patterns.items():
        page.fill(".search input", typed)
        assert re.match(pattern, page.locator(".search a").first.inner_text())
    page.locator(".menu summary").click()
    page.keyboard.press("Escape")
    assert page.locator(".bar div a:visible").count() == 0


def test_in_print_a_model_stays_with_its_tiles(visit, project):
    names = [f"model{n}" for n in range(40)]
    project.edit('["a", "b", "c"]', str(names))
    for name in names:
        project.add(name, planted(0.5))
    project.run("--claims-record")
    pages = PdfReader(io.BytesIO(visit(project.latest / "results.html").pdf())).pages
    last_words = [page.extract_text().split()[-1] for page in pages]
    assert len(last_words) > 5
    assert not set(last_words) & set(names)


def test_without_javascript_a_finding_leads_to_its_figure_and_numbers_and_back(visit):
    page = visit(PUBLISHED, java_script_enabled=False)
    page.locator("#scalar-variability--H2--finding a").first.click()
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
    assert section.locator("table").first.locator(".verdict.not-supported").count() == 2


@pytest.mark.long
def test_the_keyboard_finds_a_cell_by_its_pytest_id_and_a_reload_keeps_the_place(visit):
    page = visit(PUBLISHED)
    entries = page.evaluate("history.length")
    for _ in range(6):  # The search box is the sixth stop.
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
    first_hits = {"pythia": "the model EleutherAI/pythia-410m", "frequent vary": "E5: "}
    for typed, expected in first_hits.items():
        page.fill(".search input", typed)
        assert expected in page.locator(".search a").first.inner_text()


def test_a_grid_shows_each_value_its_size_and_on_request_its_interval(visit, recorded):
    recorded.add("b", planted(0.25))
    recorded.run()
    page = visit(recorded.latest / "results.html", java_script_enabled=False)
    page.locator("#tiny--grows--finding a").first.click()
    first = recorded.cells()[0]
    tile = page.locator("#tiny--grows-a-L1")
    assert tile.inner_text().split() == ["1", "✓", f"{float(first['value']):.3g}"]
    # The exponent of "b" is 0.25, about half of the largest, which is 0.5.
    assert re.fullmatch(r"--size:[45]\d%", page.locator("#tiny--grows-b-L1").get_attribute("style"))
    assert not tile.locator("i").is_visible()
    tile.click()
    assert tile.locator("i").is_visible()
    page.locator("#tiny--grows .grid input").check()
    assert f"[{float(first['ci_low']):.4g}, {float(first['ci_high']):.4g}]" in tile.inner_text()
    with page.expect_download() as download:
        page.get_by_role("link", name="cells.csv").click()
    assert download.value.path().read_bytes() == (recorded.latest / "cells.csv").read_bytes()


@pytest.mark.parametrize(
    ("width", "media"),
    [(390, "screen"), (768, "screen"), (1024, "screen"), (673, "print")],  # A4 within its margins
)
def test_nothing_is_cut_off_on_a_phone_a_tablet_or_paper(visit, width, media):
    page = visit(PUBLISHED, width=width)
    page.emulate_media(media=media)
    if media == "print":
        assert page.locator("#scalar-variability--H1-gpt2-L6-proj i").is_visible()
        assert not page.locator("#log").is_visible()
    else:
        page.evaluate(OPEN_ALL)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(CUT_OFF) == 0


@pytest.mark.long
def test_axe_finds_nothing_serious_in_the_published_page(visit):
    page = visit(PUBLISHED)
    page.goto(f"{PUBLISHED.as_uri()}#embedding-geometry--slice-lowest")
    assert serious_violations(page) == []


@pytest.mark.parametrize(
    ("run", "scheme", "opening"),
    [
        ("failed", "dark", "has changed since the project last recorded its results"),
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
    arguments = ["-k", "grows"] if run == "partial" else []
    recorded.run(*arguments)
    page = visit(recorded.latest / "results.html", width=390, color_scheme=scheme)
    assert opening in page.locator("h1 + .state").inner_text()
    page.evaluate(OPEN_ALL)
    assert page.locator("#log-table #results-table").is_visible()
    assert serious_violations(page) == []
    assert page.evaluate(CUT_OFF) == 0
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    is_dark = background != "rgb(255, 255, 255)"
    assert is_dark == (scheme == "dark")


def test_markup_in_a_name_is_shown_as_text_and_never_runs(visit, project):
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
