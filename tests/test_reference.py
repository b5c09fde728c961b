"""The manual's reference covers the code, and a reader can find its entries in the built site."""

import copy
import functools
import http.server
import importlib.util
import inspect
import re
import subprocess
import sys
import threading
import tomllib

import pytest
import tomlkit
from support import ROOT

import layerclaims
from layerclaims._schema import Section
from layerclaims.claims.registration import loading
from layerclaims.claims.registration.schema import Registration
from layerclaims.methods.registry import KINDS

pytest.importorskip("mkdocs", reason="the extra `docs` is not installed")
griffe = pytest.importorskip("griffe")
REFERENCE = ROOT / "docs/reference"
PHONE_WIDTH = 390  # pixels


@pytest.fixture(scope="module")
def make_keys():
    """Import the MkDocs hook that fills the page of the registration."""
    spec = importlib.util.spec_from_file_location("make_keys", REFERENCE / "make_keys.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def public_objects():
    """Map each public name, such as "patch" or "texts.probe", to its function or class."""
    objects = {}
    for name in layerclaims.__all__:
        public = getattr(layerclaims, name)
        if inspect.ismodule(public):
            objects |= {f"{name}.{member}": getattr(public, member) for member in public.__all__}
        else:
            objects[name] = public
    return objects


def test_every_public_name_is_on_exactly_one_page():
    pages = "\n".join(page.read_text(encoding="utf-8") for page in REFERENCE.rglob("*.md"))
    listed_names = re.findall(r"(?m)^::: layerclaims\.(\S+)$", pages)
    assert sorted(listed_names) == sorted(public_objects())


def test_mkdocstrings_finds_a_description_for_every_entry_of_a_docstring():
    """In "name : Some words", NumPy's format takes the words for a type. They go on a new line."""
    documented = public_objects()
    for name, public in public_objects().items():
        if inspect.isclass(public) and not issubclass(public, Exception):
            for member_name, member in inspect.getmembers(public, inspect.isroutine):
                if not member_name.startswith("_"):
                    documented[f"{name}.{member_name}"] = member

    undescribed = []
    for name, public in documented.items():
        for section in griffe.Docstring(public.__doc__ or "").parse("numpy", warnings=False):
            if section.kind.value in ("parameters", "attributes", "returns"):
                if not all(entry.description.strip() for entry in section.value):
                    undescribed.append(f"{name}: {section.kind.value}")
    assert undescribed == []


# The registration


def test_every_key_is_described_on_the_page(make_keys):
    page = make_keys.KeysPage((REFERENCE / "registration.md").read_text(encoding="utf-8"))
    page.filled()  # This raises if a key that it shows has no description.
    missing = []
    for table in make_keys.subclasses(Section):
        # A base class is never written in a file, and a kind's registration only narrows types.
        if table.__subclasses__() or issubclass(table, Registration):
            continue
        for key in make_keys.keys_of(table):
            if (key, make_keys.owner_of(table, key)) not in page.key_anchors:
                missing.append(f"{table.__name__}.{key}")
    assert missing == []


def test_no_description_outlives_its_key(make_keys):
    for table in make_keys.subclasses(Section):
        assert make_keys.descriptions(table).keys() <= table.model_fields.keys(), table


def test_a_key_with_no_description_stops_the_build(make_keys):
    class Undescribed:
        """A table."""

        size: int

    with pytest.raises(ValueError, match="The key `size` has no description"):
        make_keys.description_of(Undescribed, "size")


def merge(content, addition):
    for key, value in addition.items():
        if isinstance(value, dict) and isinstance(content.get(key), dict):
            merge(content[key], value)
        else:
            content[key] = value


def test_the_examples_make_a_valid_study_of_each_kind(tmp_path):
    """An example adds to those before it. One that names a kind starts that kind's own study."""
    page = (REFERENCE / "registration.md").read_text(encoding="utf-8")
    first, *others = map(tomllib.loads, re.findall(r"```toml\n(.*?)```", page, re.DOTALL))
    studies = [first, copy.deepcopy(first)]
    for example in others:
        if "kind" in example.get("stimuli", {}):
            studies.append(copy.deepcopy(studies[1]) | {"stimuli": {}})
        merge(studies[-1], example)

    assert {study["stimuli"]["kind"] for study in studies} == KINDS.keys()
    schemas = {name: kind.schema for name, kind in KINDS.items()}
    for study in studies:
        path = tmp_path / "study.toml"
        path.write_text(tomlkit.dumps(study), encoding="utf-8")
        loading.load(path, schemas)


# The built site


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def browser():
    browsing = pytest.importorskip("browser", reason="playwright is not installed")
    if not browsing.CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    with browsing.chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    """Build the manual. `make docs` is what checks its links."""
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--no-strict", "--site-dir", folder]
    subprocess.run(command, cwd=ROOT, check=True)
    return folder


@pytest.fixture(scope="module")
def address(site):
    """Serve the site on a free local port, since its search does not work from files."""
    handler = functools.partial(QuietHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def search(browser, address):
    """Give a function that types a query, and lists the best entry of the first three pages."""
    page = browser.new_page(viewport={"width": 1280, "height": 1600})
    page.goto(f"{address}/index.html")
    field = page.locator("[data-md-component=search-query]")
    results = page.locator(".md-search-result__item")

    def best_entries(query):
        field.fill("")
        field.press("End")
        results.first.wait_for(state="detached")
        field.fill(query)
        field.press("End")  # The theme searches when a key is released.
        results.first.wait_for(timeout=120_000)
        links = []
        for result in results.all()[:3]:
            for link in result.locator("> a").all():
                links.append(link.get_attribute("href").removeprefix(f"{address}/"))
        return links

    yield best_entries
    page.close()


@pytest.mark.parametrize(
    ("query", "entry"),
    [
        ("--claims-gate", "reference/command-line.html#pytest-claims-gate"),
        ("layerclaims rehearse", "reference/command-line.html#layerclaims-rehearse"),
        ("lc.patch", "reference/python/interventions.html#layerclaims.patch"),
        ("texts.probe", "reference/python/texts.html#layerclaims.texts.probe"),
        ("must_hold", "reference/registration.html#claim.must_hold"),
    ],
)
def test_search_finds_the_entry(search, query, entry):
    assert entry in search(query)


@pytest.fixture
def phone(browser):
    page = browser.new_page(viewport={"width": PHONE_WIDTH, "height": 800})
    page.route("**/search_index.json", lambda route: route.abort())  # Indexing is slow.
    yield page
    page.close()


# Between them, these pages have each kind of wide content: tables, code, signatures and a notebook.
@pytest.mark.parametrize(
    "name", ["index", "tutorial", "reference/formats", "reference/python/generation"]
)
def test_the_page_does_not_scroll_sideways_on_a_phone(phone, address, name):
    phone.goto(f"{address}/{name}.html")
    assert phone.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH


def test_the_plots_of_the_tutorial_fill_a_phone(phone, address):
    phone.goto(f"{address}/tutorial.html")
    plots = phone.locator(".jp-OutputArea img").all()
    assert min(plot.bounding_box()["width"] for plot in plots) > 0.9 * PHONE_WIDTH
