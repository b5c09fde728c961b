"""The published document in Firefox. test_browser.py has the rest, in Chromium."""

import base64
import io

import pytest
from support import ROOT

browsing = pytest.importorskip("browser", reason="playwright is not installed")
PdfReader = pytest.importorskip("pypdf").PdfReader
pytestmark = pytest.mark.skipif(not browsing.FIREFOX, reason="there is no firefox on PATH")
PUBLISHED = ROOT / "reports/results.html"
ENTER = "\ue007"


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with browsing.firefox(tmp_path_factory.mktemp("firefox")) as client:
        client.set_window_rect(width=1280, height=800)
        yield client


def follow(firefox, selector, index=0):
    """Click a link, and return the id of its target, which must then be in sight."""
    firefox.find_elements("css selector", selector)[index].click()
    return in_sight(firefox)


def in_sight(firefox):
    """Check that the target of the page's address is on the screen, and return its id."""
    name, is_shown, top, height = firefox.execute_script(
        """const target = document.querySelector(":target");
        const { top } = target.getBoundingClientRect();
        return [target.id, target.checkVisibility(), top, innerHeight]"""
    )
    assert is_shown
    assert 0 < top < height
    return name


def test_a_finding_leads_to_its_check_and_its_figure_and_back(firefox):
    firefox.navigate(PUBLISHED.as_uri())
    claim = "embedding-geometry--attractor-peak"
    check = "embedding-geometry--attractor-views"
    assert follow(firefox, "#embedding-geometry--abstract .quiet") == f"{claim}--finding"
    assert follow(firefox, f'#{claim}--finding [href="#{check}"]') == check
    assert follow(firefox, f'#{check} [href="#{claim}"]') == claim
    assert follow(firefox, f'#{claim} [href$="--finding"]') == f"{claim}--finding"
    figure = follow(firefox, f'#{claim}--finding [href*="--exhibit--"]')
    assert follow(firefox, f'#{figure} [href="#{claim}"]') == claim


def test_an_entry_of_the_atlas_opens_its_cell_and_a_narrow_page_does_not_scroll_sideways(firefox):
    firefox.navigate(PUBLISHED.as_uri())
    entry = '[aria-label^="Induction heads exist, in pythia-160m"]'
    assert follow(firefox, entry) == "induction-heads--exist-pythia-160m"
    for width in (768, 1024, 1280):
        firefox.set_window_rect(width=width, height=800)
        overflow = (
            "const page = document.documentElement; return page.scrollWidth - page.clientWidth"
        )
        assert firefox.execute_script(overflow) == 0


@pytest.mark.long
def test_the_search_finds_a_cell(firefox):
    firefox.navigate(PUBLISHED.as_uri())
    firefox.find_element("css selector", ".search input").send_keys(f"H1 gpt2 layer 6{ENTER}")
    assert in_sight(firefox).startswith("scalar-variability--H1-gpt2-L6-")


def test_print_has_the_closed_sections_and_no_menu(firefox, recorded):
    firefox.navigate((recorded.latest / "results.html").as_uri())
    printed = firefox._send_message("WebDriver:Print", {}, key="value")
    text = " ".join(
        page.extract_text() for page in PdfReader(io.BytesIO(base64.b64decode(printed))).pages
    )
    cell = recorded.cells()[0]
    assert f"{float(cell['ci_low']):.4g}" in text
    assert "Supported if" in text
    assert "Show the log" not in text
    assert "Download the SVG" not in text
