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
WHOLE = (Span, DataFile, RegisteredExperiment)  # which stand for the value of one key
OF_CORPORA = {"stimuli.sets.corpus", "stimuli.sets.sample"}  # which test_corpora.py edits
TEST = """
import pytest
from layerclaims import Estimate

@pytest.mark.claim(*{claims})
def test_it(claim, model{layer}):
    claim.check(Estimate(1, 0, 2))
"""


def keys(annotation, path=""):
    """The dotted keys of a schema, without the names that a user chooses."""
    if isinstance(annotation, type) and issubclass(annotation, Section) and annotation not in WHOLE:
        return {
            key
            for name, field in annotation.model_fields.items()
            for key in keys(field.annotation, f"{path}{name}.") or {path + name}
        }
    return {key for each in typing.get_args(annotation) for key in keys(each, path)}


def states_of(texts):
    """States that depend on the text alone, as a model's do."""
    seeds = (zlib.crc32(text.encode()) for text in texts)
    return np.array([np.random.default_rng(seed).standard_normal((3, 8)) for seed in seeds])


def extract(project):
    return project.add("a", states_of(each.text for each in project.study.kind.stimuli()))


def start(folder, kind):
    return support.start(folder, EXAMPLES[kind].registration, EXAMPLES[kind].files)


@every_kind
def test_the_example_edits_every_key(kind):
    own = keys(KINDS[kind].schema) - keys(Registration)
    assert set(EXAMPLES[kind].edits) == own - (OF_CORPORA if kind == "texts" else set())


@pytest.mark.parametrize(
    ("kind", "key"),
    [(kind, key) for kind in KINDS for key in EXAMPLES[kind].edits],
)
def test_a_key_reaches_the_lock_and_a_fixture_that_it_would_change_is_stale(tmp_path, kind, key):
    project, (old, new, stale) = start(tmp_path, kind), EXAMPLES[kind].edits[key]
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
    project, (name, old, new) = start(tmp_path, kind), edit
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
    status.show(tmp_path, None, console := quiet())
    assert "present  a:" in console.file.getvalue()
    assert "missing  b:" in console.file.getvalue()


@every_kind
def test_init_has_a_scaffold_of_the_kind(tmp_path, kind):
    found = set()
    for name in scaffold.SCAFFOLDS:
        scaffold.init(tmp_path / name, name, quiet())
        (path,) = (tmp_path / name).glob("preregistration/*.toml")
        study = open_study(path.stem, tmp_path / name)
        assert study.kind.stimuli()
        found.add(study.kind.name)
    assert kind in found


@every_kind
def test_the_report_and_the_registry_document_describe_it(preloaded, pytester, kind):
    project = start(pytester.path, kind)
    claims = extract(project).study.registration.claims
    layered = any(claim.layers for claim in claims.values())
    project.tests.write_text(TEST.format(claims=list(claims), layer=", layer" * layered))
    pytester.runpytest()
    for page in ((project.latest / "results.html").read_text("utf-8"), lock(project.study, None)):
        assert [words for words in EXAMPLES[kind].described if words not in page] == []
