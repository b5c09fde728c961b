"""Every public function has real types, a complete docstring and an example that runs."""

import doctest
import importlib
import inspect
import os
import re
import subprocess
import sys
import typing
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec

import pytest
from support import ROOT

import layerclaims
from layerclaims import MissingEvidence

MODULES = (
    "layerclaims",
    "layerclaims.texts",
    "layerclaims.magnitudes",
    "layerclaims.pairs",
    "layerclaims.retrieval",
    "layerclaims.trends",
    "layerclaims.stats.controls",
    "layerclaims.plots",
    "layerclaims.replications.cacioli",
    "layerclaims.replications.shivendu",
)
# The functions that take any number of arguments of one kind, and the name of that parameter.
VARIADIC = {
    "layerclaims.exhibit": "claims",
    "layerclaims.Estimate.derive": "others",
    "layerclaims.texts.resample": "columns",
    "layerclaims.stats.controls.bootstrap": "columns",
    "layerclaims.GeometryResult.plot": "names",
    "layerclaims.ProbeResult.plot": "names",
    "layerclaims.Model.missing": "levels",
}
# A function's summary starts with a verb. One that starts with any of these is a fragment.
FRAGMENT = re.compile(r"(A|An|The|Of|By|With|For|Each|One|That|Those|This|Whether|How|What)\b")
HUB_MODEL = re.compile(r"""["'](?:[\w.-]+/[\w.-]+|(?:distil)?gpt2)["']""")


def public_objects():
    """Map the dotted name of each public function and class to the object."""
    objects = {}
    for module_name in MODULES:
        module = importlib.import_module(module_name)
        for name in module.__all__:
            member = getattr(module, name)
            if inspect.isclass(member) or inspect.isroutine(member):
                objects[f"{module_name}.{name}"] = member
    return objects


def public_members(cls):
    """Map the name of each public attribute that this package gives a class to its definition."""
    members = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("layerclaims"):
            members |= vars(base)
    return {name: member for name, member in members.items() if not name.startswith("_")}


OBJECTS = public_objects()
FUNCTIONS, METHODS, PROPERTIES = {}, {}, {}
for dotted_name, public in OBJECTS.items():
    if not inspect.isclass(public):
        FUNCTIONS[dotted_name] = public
        continue
    for attribute, definition in public_members(public).items():
        if isinstance(definition, property):
            PROPERTIES[f"{dotted_name}.{attribute}"] = definition.fget
        elif isinstance(definition, cached_property):
            PROPERTIES[f"{dotted_name}.{attribute}"] = definition.func
        elif inspect.isroutine(definition):
            METHODS[f"{dotted_name}.{attribute}"] = getattr(public, attribute)
CALLABLES = FUNCTIONS | METHODS | PROPERTIES


def parameters_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [parameter for parameter in parameters if parameter.name != "self"]


def holds_any(annotation):
    """Say whether `Any` is in an annotation, or in an alias of ours that the annotation uses."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        return bool(re.search(r"\bAny\b", annotation))
    if isinstance(annotation, list):  # the arguments of a Callable
        return any(map(holds_any, annotation))
    origin = typing.get_origin(annotation)
    if getattr(origin, "__module__", "").startswith("numpy"):
        return False  # NumPy's own NDArray and ArrayLike leave the shape and the dtype open
    return annotation is typing.Any or any(map(holds_any, typing.get_args(annotation)))


def section(documented, title):
    """Return the text under one heading of a docstring, or "" if it has no such heading."""
    _, *pieces = re.split(r"(?m)^(\w[\w ]*)\n-{3,}$", inspect.getdoc(documented) or "")
    return dict(zip(pieces[::2], pieces[1::2], strict=True)).get(title, "")


def documented_parameters(function):
    """List the names in a Parameters section, whose entries are `name : ...` or `a, b : ...`."""
    names = []
    for line in section(function, "Parameters").splitlines():
        if line and not line.startswith(" "):
            entry = line.partition(" : ")[0]
            names += [name.lstrip("*") for name in entry.split(", ")]
    return names


@pytest.mark.parametrize("name", CALLABLES)
def test_every_argument_is_listed_with_a_real_type(name):
    function = CALLABLES[name]
    annotations = {"return": inspect.signature(function).return_annotation}
    for parameter in parameters_of(function):
        annotations[parameter.name] = parameter.annotation
        assert parameter.kind is not parameter.VAR_KEYWORD, f"**{parameter.name} hides options"
        if parameter.kind is parameter.VAR_POSITIONAL:
            assert VARIADIC.get(name) == parameter.name, f"*{parameter.name} hides arguments"
    for subject, annotation in annotations.items():
        assert annotation is not inspect.Signature.empty, f"{subject} has no annotation"
        assert not holds_any(annotation), f"{subject} has Any in its type"


@pytest.mark.parametrize("name", OBJECTS | CALLABLES)
def test_the_docstring_starts_with_a_sentence(name):
    docstring = inspect.cleandoc((OBJECTS | CALLABLES)[name].__doc__ or "")
    summary = docstring.partition("\n\n")[0]
    assert re.fullmatch(r"[A-Z`].*\.", summary, re.DOTALL)
    if name in FUNCTIONS or name in METHODS:
        assert not FRAGMENT.match(summary), "start with a verb, as in 'Compute the ...'"


@pytest.mark.parametrize("name", FUNCTIONS | METHODS)
def test_the_docstring_describes_exactly_the_parameters(name):
    function = CALLABLES[name]
    in_signature = [parameter.name for parameter in parameters_of(function)]
    assert sorted(documented_parameters(function)) == sorted(in_signature)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_docstring_says_what_is_returned(name):
    if inspect.signature(FUNCTIONS[name]).return_annotation is not None:
        assert section(FUNCTIONS[name], "Returns").strip()


def test_the_search_for_any_sees_through_aliases_and_quotes():
    assert holds_any(typing.Callable[[dict[str, typing.Any]], int] | None)
    assert holds_any(list["Series[Any]"])  # noqa: F821
    assert not holds_any(list[int] | None)


# Examples


def loads_a_model(documented):
    """Say whether an example names a Hub model, other than to pick a study's stored evidence."""
    example = section(documented, "Examples")
    return bool(HUB_MODEL.search(example)) and "open_study" not in example


def example_cases():
    without_torch = pytest.mark.skipif(not find_spec("torch"), reason="loading a model needs torch")
    for name, documented in OBJECTS.items():
        marks = [pytest.mark.hub, without_torch] if loads_a_model(documented) else []
        yield pytest.param(name, marks=marks)


class ExampleRunner(doctest.DocTestRunner):
    """Run examples, and skip one that needs a corpus on a machine without the data mirror."""

    def report_unexpected_exception(self, out, test, example, exc_info):
        error = exc_info[1]
        lacks_a_corpus = isinstance(error, MissingEvidence) and "layerclaims fetch" in str(error)
        if lacks_a_corpus and not os.environ.get("LAYERCLAIMS_DATA"):
            pytest.skip(str(error))
        super().report_unexpected_exception(out, test, example, exc_info)


def git_status():
    """Return the changed and untracked files. Outside a git checkout, there are none."""
    if not (ROOT / ".git").exists():
        return ""
    command = ["git", "--no-optional-locks", "status", "--porcelain", "--untracked-files=all"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", list(example_cases()))
@pytest.mark.usefixtures("cache")
def test_the_example_runs(name, monkeypatch):
    source = section(OBJECTS[name], "Examples")
    example = doctest.DocTestParser().get_doctest(source, {}, name, filename=None, lineno=None)
    assert example.examples, "the docstring has no Examples section with code"

    monkeypatch.chdir(ROOT)
    status_before = git_status()
    report = []
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    outcome = ExampleRunner(verbose=False, optionflags=flags).run(example, out=report.append)
    assert not outcome.failed, "".join(report)
    assert git_status() == status_before


# The version


def test_the_version_is_that_of_the_installed_package():
    assert layerclaims.__version__ == version("layerclaims")
    assert "__version__" in dir(layerclaims)


def test_importing_the_package_does_not_look_up_its_version():
    program = "import sys, layerclaims; print('importlib.metadata' in sys.modules)"
    # -S leaves out site-packages, whose start-up files may import anything.
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    output = subprocess.check_output([sys.executable, "-S", "-c", program], env=environment)
    assert output.strip() == b"False"
