"""The checks that every kind of stimuli must pass. A new kind adds its entry to examples.py."""

import json
import typing
import zlib

import numpy as np
import pytest
import support
from methods.examples import EXAMPLES
from support import layerclaims, quiet

from layerclaims import open_study
from layerclaims._schema import Section
from layerclaims.claims.registration.schema import Registration
from layerclaims.cli import status
from layerclaims.errors import StaleEvidence
from layerclaims.methods.embeddings.retrieval.schema import DataFile
from layerclaims.methods.interventions.registered import RegisteredExperiment
from layerclaims.methods.registry import KINDS
from layerclaims.models.layers import Span
from layerclaims.projects import scaffold
from layerclaims.projects.locking import lock

every_kind = pytest.mark.parametrize("kind", KINDS)
# These tables count as the value of one key, so an example need not edit the keys inside them.
SINGLE_VALUES = (Span, DataFile, RegisteredExperiment)
CORPUS_KEYS = {"stimuli.sets.corpus", "stimuli.sets.sample"}  # test_corpora.py edits these.
TEST = """
import pytest
from layerclaims import Estimate

@pytest.mark.claim(*{claims})
def test_it(claim, model{layer}):
    claim.check(Estimate(1, 0, 2))
"""


def dotted_keys(annotation, prefix=""):
    """Collect a schema's keys, such as "stimuli.sets.file", without the names that users choose."""
    keys = set()
    is_a_table = isinstance(annotation, type) and issubclass(annotation, Section)
    if is_a_table and annotation not in SINGLE_VALUES:
        for name, field in annotation.model_fields.items():
            inner_keys = dotted_keys(field.annotation, f"{prefix}{name}.")
            keys |= inner_keys or {prefix + name}
    else:  # It may be a union or a dict with tables inside.
        for argument in typing.get_args(annotation):
            keys |= dotted_keys(argument, prefix)
    return keys


def states_of(texts):
    """Make states of shape (texts, 3, 8) that depend on the text alone, as a model's do."""
    seeds = (zlib.crc32(text.encode()) for text in texts)
    return np.array([np.random.default_rng(seed).standard_normal((3, 8)) for seed in seeds])


def extract(project):
    """Give the project's model "a" a fixture, and return that model."""
    texts = [stimulus.text for stimulus in project.study.kind.stimuli()]
    return project.add("a", states_of(texts))


def start(folder, kind):
    """Write the example project of one kind into a folder."""
    return support.start(folder, EXAMPLES[kind].registration, EXAMPLES[kind].files)


@every_kind
def test_the_example_edits_every_key(kind):
    added_keys = dotted_keys(KINDS[kind].schema) - dotted_keys(Registration)
    assert set(EXAMPLES[kind].edits) == added_keys - (CORPUS_KEYS if kind == "texts" else set())


@pytest.mark.parametrize(
    ("kind", "key"),
    [(kind, key) for kind in KINDS for key in EXAMPLES[kind].edits],
)
def test_a_key_reaches_the_lock_and_a_fixture_that_it_would_change_is_stale(tmp_path, kind, key):
    project = start(tmp_path, kind)
    old, new, stale = EXAMPLES[kind].edits[key]
    before = extract(project).fixture().provenance
    lock(project.study, None)
    project.edit(old, new)
    changed = {change.field for change in project.study.changes_since_lock()}
    assert any(set(key.split(".")[-2:]) & set(field.split(".")[1:]) for field in changed)
    if stale:
        with pytest.raises(StaleEvidence):
            project.study.model("a").fixture()
    else:
        assert project.study.model("a").fixture().provenance == before
        assert extract(project).fixture().provenance.checksum == before.checksum


@pytest.mark.parametrize(
    ("kind", "edit"), [(kind, edit) for kind in KINDS for edit in EXAMPLES[kind].data_edits]
)
def test_a_data_file_reaches_the_lock_and_makes_a_fixture_stale(tmp_path, kind, edit):
    project = start(tmp_path, kind)
    name, old, new = edit
    extract(project)
    lock(project.study, None)
    project.edit(old, new, tmp_path / name)
    changed = {change.field.split(".")[0] for change in project.study.changes_since_lock()}
    assert changed == {"code" if name.endswith(".py") else "data"}
    with pytest.raises(StaleEvidence, match=name):
        project.study.model("a").fixture()


@every_kind
def test_stimuli_lists_what_import_takes_and_status_then_finds_it(tmp_path, kind):
    project = start(tmp_path, kind)
    lines = layerclaims("stimuli", "tiny", cwd=tmp_path).stdout.splitlines()
    np.save(tmp_path / "states.npy", states_of(json.loads(line)["text"] for line in lines))
    layerclaims("import", "tiny", "states.npy", "--model", "a", cwd=tmp_path)
    assert project.study.model("a").fixture().provenance.kind == kind
    console = quiet()
    status.show(tmp_path, None, console)
    assert "present  a:" in console.file.getvalue()
    assert "missing  b:" in console.file.getvalue()


@every_kind
def test_init_has_a_scaffold_of_the_kind(tmp_path, kind):
    scaffolded_kinds = set()
    for name in scaffold.SCAFFOLDS:
        scaffold.init(tmp_path / name, name, quiet())
        (path,) = (tmp_path / name).glob("preregistration/*.toml")
        study = open_study(path.stem, tmp_path / name)
        assert study.kind.stimuli()
        scaffolded_kinds.add(study.kind.name)
    assert kind in scaffolded_kinds


@every_kind
def test_the_report_and_the_registry_document_describe_it(preloaded, pytester, kind):
    project = start(pytester.path, kind)
    claims = extract(project).study.registration.claims
    layered = any(claim.layers for claim in claims.values())
    project.tests.write_text(TEST.format(claims=list(claims), layer=", layer" * layered))
    pytester.runpytest()
    for page in ((project.latest / "results.html").read_text("utf-8"), lock(project.study, None)):
        assert [words for words in EXAMPLES[kind].described if words not in page] == []
