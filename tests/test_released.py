"""What users stored with a release opens whole, and a correction of ours says that it is one.

Each folder of tests/released was written by that release's own commands, with real models, and is
never updated. Its gate passed there. The fixtures of `bundled` are those in fixtures/.
"""

import hashlib
import importlib
import json
import os
import re
import shutil

import pytest
from support import ROOT, layerclaims, quiet

from layerclaims import load_results, open_study
from layerclaims._schema import Section
from layerclaims.claims.evidence import fixtures
from layerclaims.claims.evidence.migration import migrated
from layerclaims.claims.pipeline.extracting import Hardware
from layerclaims.cli import extracting
from layerclaims.methods.circuits.specs import GraphSpec
from layerclaims.methods.generation.spec import ReplySpec
from layerclaims.methods.interventions.registered import RegisteredExperiment
from layerclaims.methods.interventions.spec import ExperimentSpec
from layerclaims.methods.registry import KINDS
from layerclaims.projects import discovery

RELEASED = ROOT / "tests/released"
BUNDLED = RELEASED / "0.1.0/bundled"
each_release = pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])


@pytest.fixture
def restore(preloaded, offline, pytester):
    """A function that copies a released project into pytester's folder and opens its studies."""

    def copy(name):
        shutil.copytree(RELEASED / name, pytester.path, dirs_exist_ok=True)
        return discovery.load(pytester.path)

    return copy


@pytest.fixture(scope="module")
def with_torch():
    """Import torch before pytester starts, as that forgets any module that a test imports."""
    pytest.importorskip("torch")
    importlib.import_module("layerclaims.models.extraction")


def stored(root):
    """Read every registration, lock, fixture and record of a project, by its path."""
    contents = {}
    for pattern in ("preregistration/**/*.*", "fixtures/**/*.*", "reports/verdicts/*"):
        for path in root.glob(pattern):
            contents[path] = path.read_bytes()
    return contents


def test_the_released_fixtures_are_unchanged():
    for line in (BUNDLED / "fixtures.sha256").read_text().splitlines():
        digest, name = line.split()
        assert hashlib.sha256((ROOT / name).read_bytes()).hexdigest() == digest, name


@pytest.mark.parametrize("name", [path.stem for path in BUNDLED.glob("*/*.toml")])
def test_a_copy_of_a_bundled_study_keeps_its_lock_and_its_fixtures(tmp_path, name):
    shutil.copytree(BUNDLED, tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures", copy_function=os.symlink)
    study = open_study(name, tmp_path)
    assert (bool(study.lock()), study.changes_since_lock()) == (True, [])
    assert all(model.arrays() for model in study.selected if not model.spec.archived)


@each_release
def test_what_no_correction_affects_passes_the_gate_with_the_same_values(
    restore, pytester, release
):
    kinds = {study.kind.name for study in restore(f"{release}/unaffected").values()}
    assert kinds == ({"templates", "pairs"} if release == "0.1.0" else set(KINDS))
    before = stored(pytester.path)
    assert pytester.runpytest("--claims-gate").ret == 0
    assert stored(pytester.path) == before
    old, new = load_results("results.json").cells, load_results("reports/latest").cells
    both = old.merge(new, on=["study", "claim", "model", "layer", "part"])
    assert len(both) == len(old) > 0
    assert list(both.value_y) == pytest.approx(list(both.value_x))


@each_release
def test_upgrade_keeps_the_comments_the_meaning_and_the_lock(restore, pytester, release):
    for name, old in restore(f"{release}/unaffected").items():
        text = old.path.read_text("utf-8")
        layerclaims("upgrade", name, "--yes", cwd=pytester.path)
        new = open_study(name, pytester.path)
        assert "format = 2" in new.path.read_text("utf-8")
        assert re.findall("#.*", new.path.read_text("utf-8")) == re.findall("#.*", text)
        assert (new.registration, new.changes_since_lock()) == (old.registration, [])
    assert pytester.runpytest("--claims-gate").ret == 0


def test_upgrade_shows_the_change_and_writes_nothing_unless_told_to(restore, pytester):
    restore("0.2.0/unaffected")
    before = stored(pytester.path)
    output = layerclaims("upgrade", "search", cwd=pytester.path, input="n\n").stdout
    assert stored(pytester.path) == before
    for line in (
        "-format = 1",
        '+int8 = "buckets"',
        "+criterion = { above = 0.5.*interval = false",
    ):
        assert re.search("(?m)^" + line.replace("+", r"\+"), output), output


def test_dropping_a_kept_default_is_a_change_to_the_lock(restore, pytester):
    path = restore("0.2.0/unaffected")["similar"].path
    path.write_text(path.read_text("utf-8").replace("format = 1", "format = 2"), "utf-8")
    assert [change.field for change in open_study("similar").changes_since_lock()] == [
        "claims.tracks.criterion.interval",
        "claims.tracks.holds.adjust",
    ]


def test_each_correction_is_named_with_the_command_that_accepts_it(restore, pytester):
    restore("0.2.0/corrected")
    assert all(fixtures.read(path).arrays for path in pytester.path.glob("fixtures/*/*"))
    output = pytester.runpytest("--claims-gate").stdout.str().rpartition("Gate failed")[2]
    for subject, correction, command in [
        ("fixtures/decoder", "gets a start token", "layerclaims extract decoder"),
        ("fixtures/dot", "compared as their model declares", "layerclaims extract dot"),
        ("fixtures/spaces", "keeps the spaces", "layerclaims extract spaces"),
        ("fixtures/unset", "embeds as it is served", "layerclaims extract unset"),
        ("fixtures/nouns", "folds are stratified", "layerclaims extract nouns"),
    ]:
        assert re.search(f"{subject}.*correction.*0.3.0.*{correction}.*`{command}", output), subject
    # This claim must hold, so no record can accept its new verdict.
    assert re.search("alike: .*Name another model.*correction.*knows nothing would pass", output)


@pytest.mark.hub
def test_those_commands_do_accept_them(with_torch, restore, pytester):
    restore("0.2.0/corrected")
    for path in [*pytester.path.glob("*/**/*dot.*"), *pytester.path.glob("*/**/*alike.*")]:
        path.unlink()  # one model's folder is gone, and the other gate needs more queries
    for name in ("decoder", "nouns", "spaces", "unset"):
        extracting.extract(open_study(name), [], None, {}, Hardware(), quiet())
    assert pytester.runpytest("--claims-record").ret == 0
    assert pytester.runpytest("--claims-gate").ret == 0


def test_the_locks_of_0_3_0_keep_their_claims_registered_and_their_rehearsals(restore, pytester):
    restore("0.3.0/unaffected")
    assert pytester.runpytest("--claims-gate").ret == 0
    old, new = (
        json.loads((pytester.path / name).read_text("utf-8"))["studies"]
        for name in ("results.json", "reports/latest/results.json")
    )
    assert old["names"]["claims"]["moved"]["rehearsal"]["placebos"] == 10
    for study in old:
        for name, claim in old[study]["claims"].items():
            assert new[study]["claims"][name]["status"] == claim["status"], name
            for key, value in (claim["rehearsal"] or {}).items():
                assert new[study]["claims"][name]["rehearsal"][key] == value


def test_an_older_lock_that_spelled_out_the_last_place_holds_after_it_is_rewritten(restore):
    study = restore("0.3.0/unaffected")["names"]
    assert 'at = "last"' in study.path.read_text("utf-8")
    study.lock().write(study.lock_path)  # as pinning the commit of one more model does
    assert open_study("names").changes_since_lock() == []


def test_a_lock_that_covered_no_code_cannot_show_that_a_claim_is_unchanged(restore, pytester):
    restore("0.2.0/unaffected")
    pytester.runpytest("--claims-gate")
    assert "registered" not in set(load_results("reports/latest").verdicts.status)


def test_each_correction_of_0_4_0_is_named_with_the_command_that_accepts_it(restore, pytester):
    restore("0.3.0/corrected")
    assert all(fixtures.read(path).arrays for path in pytester.path.glob("fixtures/*/*"))
    assert set(load_results("results.json").verdicts.status) == {"registered"}
    output = pytester.runpytest("--claims-gate").stdout.str()
    problems = output.rpartition("Gate failed")[2]
    for subject, correction, command in [
        ("fixtures/direction", "random directions follow", "layerclaims extract direction"),
        ("fixtures/loss", "positions that are scored", "layerclaims extract loss"),
        ("fixtures/masked", "positions that are scored", "layerclaims extract masked"),
        ("fixtures/stops", "rows stay together", "layerclaims extract stops"),
        ("fixtures/words", "rows stay together", "layerclaims extract words"),
        ("agreement: harmless", "interval", "pytest --claims-record"),
        ("chosen: matters", "rows that chose", "pytest --claims-record"),
    ]:
        pattern = f"{subject}.*correction.*0.4.0.*{correction}.*`{command}"
        assert re.search(pattern, problems), subject
    assert "changed since its lock" not in problems
    lowered = load_results("reports/latest").verdicts.set_index("study").loc["lowered"]
    assert lowered.status == "post hoc"
    assert "above 20" in lowered.original_criterion


@pytest.mark.hub
def test_the_commands_for_0_4_0_do_accept_its_corrections(with_torch, restore, pytester):
    restore("0.3.0/corrected")
    for name in ("direction", "loss", "masked", "stops", "words"):
        extracting.extract(open_study(name), [], None, {}, Hardware(), quiet())
    assert pytester.runpytest("--claims-record").ret == 0
    assert pytester.runpytest("--claims-gate").ret == 0
    verdicts = load_results("reports/latest").verdicts.set_index("study").verdict
    assert "supported" not in (verdicts["stops"], verdicts["words"])  # Their labels are coin flips.


@pytest.mark.parametrize(("dtype", "is_stale"), [("bfloat16", True), ("float32", False)])
def test_an_experiment_whose_logits_were_in_half_precision_is_outdated(dtype, is_stale):
    (path,) = RELEASED.glob("0.3.0/unaffected/fixtures/names/*")
    stored_provenance = fixtures.read(path).provenance.model_dump(mode="json")
    content = migrated(stored_provenance | {"dtype": dtype, "format": 3, "release": "0.3.0"})
    assert (content.get("outdated") == "FLOAT32_HEAD") == is_stale


def subclasses_of(base):
    for child in base.__subclasses__():
        yield child
        yield from subclasses_of(child)


def defaults():
    """Gather every key's default. The specs of the experiments of 0.3.0 count as one table."""
    by_key = {}
    for table in subclasses_of(Section):
        is_experiment = issubclass(table, ExperimentSpec | RegisteredExperiment)
        table_name = "Experiment" if is_experiment else table.__name__
        if issubclass(table, GraphSpec | ReplySpec):
            table_name = table.__name__
        for name, field in table.model_fields.items():
            if field.is_required() or isinstance(field.default, Section | None):
                continue
            key = f"{table_name}.{name}"
            default = json.loads(json.dumps(field.default))
            assert by_key.setdefault(key, default) == default, key
    return by_key


def test_no_default_changes_within_a_format():
    """A lock leaves the defaults out, so it would not see the change."""
    pinned = json.loads((RELEASED / "defaults-of-format-2.json").read_bytes())
    # This default was a mistake wherever the last token is not scored: see Correction.EDITED_PLACE.
    del pinned["Experiment.at"]
    pinned["ReportSpec.example_rows"] = 0  # This key is newer, and no lock covers it.
    assert {key: value for key, value in defaults().items() if value not in ([], {}, "")} == pinned
