"""`register` writes drafts for several models, and knows which rows some weights have read."""

import itertools
import tomllib

import pytest
from user_project import UserProject

import layerclaims as lc

tiny_models = pytest.importorskip("tiny_models")

COLUMNS = {"text": "text", "answer": "answer", "foil": "foil"}


def prompts(letters):
    """Make a row such as "a b a", with the answer " b", for each ordered pair of the letters."""
    pairs = itertools.permutations(letters, 2)
    return [{"text": f"{a} {b} {a}", "answer": f" {b}", "foil": f" {a}"} for a, b in pairs]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder with two tiny models in it, which is also the notebook's working folder."""
    for name, kind in {"first": "gpt2", "second": "llama"}.items():
        tiny_models.with_head(kind).save_pretrained(tmp_path / name)
        tiny_models.tokenizer().save_pretrained(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAYERCLAIMS_CACHE", str(tmp_path / ".cache"))
    return UserProject(tmp_path, "prefers")


def test_a_draft_for_two_models_is_locked_later_with_no_amendment(project):
    result = lc.score("first", prompts("abcd"), **COLUMNS)
    lc.register(
        result, "prefers", above=0, rows=prompts("efgh"), models=["first", "second"], lock=False
    )
    assert not (project.root / "preregistration/prefers.lock").exists()
    assert not (project.root / "fixtures").exists()
    registration = tomllib.loads(project.read(project.registration))
    assert registration["cohorts"]["main"]["models"] == ["first", "second"]

    project.replace(project.registration, "above = 0", "above = -50")
    assert "Amendments" not in project.layerclaims("lock", "prefers")
    project.layerclaims("extract", "prefers")
    project.pytest("--claims-gate")
    assert project.statuses() == {"prefers": "registered"}
    assert [cell["model"] for cell in project.cells()] == ["first", "second"]


def test_one_name_in_place_of_a_list_of_models_is_refused(project):
    result = lc.score("first", prompts("abcd"), **COLUMNS)
    with pytest.raises(lc.LayerclaimsError, match="`models` must be a list"):
        lc.register(result, "prefers", above=0, rows=prompts("efgh"), models="second")
    assert not (project.root / "preregistration").exists()


@pytest.mark.parametrize("method", ["score", "read"])
def test_rows_that_a_loaded_copy_of_the_weights_has_read_are_post_hoc(project, method, capsys):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    loaded = AutoModelForCausalLM.from_pretrained("first"), AutoTokenizer.from_pretrained("first")
    if method == "score":
        lc.score(loaded, prompts("efgh"), **COLUMNS)
    else:
        lc.read(loaded, prompts("efgh"), text="text")

    result = lc.score("first", prompts("abcd"), **COLUMNS)
    study = lc.register(result, "prefers", above=-50, rows=prompts("efgh"))
    assert study.registration.claims["prefers"].status == "post hoc"
    assert "have already read 12 of the new texts" in " ".join(capsys.readouterr().err.split())


def test_the_sources_of_an_earlier_patch_are_post_hoc(project):
    rows = [row | {"other": row["text"].replace("a", "e")} for row in prompts("abcd")]
    lc.patch("first", rows, source="other", **COLUMNS)
    result = lc.score("first", prompts("ijkl"), **COLUMNS)
    study = lc.register(result, "prefers", above=0, rows=prompts("ebfg"))
    assert study.registration.claims["prefers"].status == "post hoc"


def test_rows_that_another_of_the_models_has_read_are_post_hoc(project):
    lc.score("second", prompts("efgh"), **COLUMNS)
    result = lc.score("first", prompts("abcd"), **COLUMNS)
    study = lc.register(result, "both", above=0, rows=prompts("efgh"), models=["first", "second"])
    assert study.registration.claims["both"].status == "post hoc"
    for _ in range(2):  # The notebook can be run again after the study's own model read the rows.
        study = lc.register(result, "prefers", above=0, rows=prompts("efgh"))
        assert study.registration.claims["prefers"].status == "registered"
        lc.score("first", prompts("efgh"), **COLUMNS)


def test_rows_that_a_loaded_copy_reads_before_a_draft_is_locked_are_post_hoc(project):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    result = lc.score("first", prompts("abcd"), **COLUMNS)
    lc.register(result, "prefers", above=-50, rows=prompts("efgh"), lock=False)
    loaded = AutoModelForCausalLM.from_pretrained("first"), AutoTokenizer.from_pretrained("first")
    lc.score(loaded, prompts("efgh"), **COLUMNS)
    project.layerclaims("lock", "prefers")
    project.layerclaims("extract", "prefers")
    project.pytest("--claims-gate")
    assert project.statuses() == {"prefers": "post hoc"}
    assert "before this lock" in project.claims()["prefers"]["post_hoc_because"]
