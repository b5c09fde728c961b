"""Imported and exported TREC runs have the scores that trec_eval gives them."""

import gzip

import numpy as np
import pytest
import pytrec_eval
from methods.embeddings.test_retrieval import IDS, QRELS, THREE, VECTORS, embed
from support import RETRIEVAL, SEARCH, quiet, start

from layerclaims import LayerclaimsError, retrieval
from layerclaims.claims.pipeline import importing
from layerclaims.models import weights

TREC_NAMES = {
    "ndcg@10": "ndcg_cut_10",
    "recall@5": "recall_5",
    "map@10": "map_cut_10",
    "mrr@100": "recip_rank",
}


@pytest.fixture
def project(tmp_path):
    """A project whose set "own" is a user's three files, with the model "a" and baseline "b"."""
    return start(tmp_path, RETRIEVAL, SEARCH)


def random_run(seed=0):
    """Make a run with many ties, missing and unjudged queries, and documents that the set lacks.

    A run maps each query's id to the scores of its documents.
    """
    rng = np.random.default_rng(seed)
    documents = [*IDS[:40], "zzz", "01", "é"]
    run = {}
    for query in [*IDS[42:], "q20", "other"]:
        listed = rng.choice(documents, rng.integers(1, 40))
        run[query] = {str(document): float(rng.integers(4)) for document in listed}
    return run


def lines_of(run):
    """Write a run as TREC's lines, in a random order."""
    lines = []
    for query, scores in run.items():
        for document, score in scores.items():
            lines.append(f"{query} Q0 {document} 1 {score!r} tag")
    return np.random.default_rng(0).permutation(lines).tolist()


def load(project, text, name="a", file="x.run", **options):
    """Save the text of a run, import it as a model, and return that model."""
    path = project.root / file
    content = text.encode()
    path.write_bytes(gzip.compress(content) if file.endswith(".gz") else content)
    importing.import_states(project.study.model(name), path, None, {}, quiet(), **options)
    return project.study.model(name)


def trec_eval(run, level=1, judged_only=False):
    """Return trec_eval's values by metric and by query. As with -c, a missing query scores 0."""
    evaluator = pytrec_eval.RelevanceEvaluator(QRELS, set(TREC_NAMES.values()), level, judged_only)
    by_query = evaluator.evaluate(run)
    by_metric = {}
    for metric, trec_name in TREC_NAMES.items():
        by_metric[metric] = {query: by_query.get(query, {}).get(trec_name, 0) for query in QRELS}
    return by_metric


def assert_scores(model, run, level=1, judged_only=False):
    """Check that a model has trec_eval's scores for a run, for each query and on average."""
    options = {"relevance_level": level, "judged_only": judged_only}
    for metric, expected in trec_eval(run, level, judged_only).items():
        assert dict(retrieval.by_query(model, None, metric, **options)) == pytest.approx(expected)
        quality = retrieval.quality(model, None, metric, **options)
        assert quality.value == pytest.approx(np.mean(list(expected.values())))


@pytest.mark.parametrize("files", [THREE, 'judgements = "judgements.csv"'])
@pytest.mark.parametrize("seed", range(3))
def test_a_run_scores_as_trec_eval_does(project, files, seed):
    project.edit(THREE, files)
    run = random_run(seed)
    model = load(project, "\n".join(lines_of(run)))
    for level, judged_only in ((1, False), (2, False), (1, True), (2, True)):
        assert_scores(model, run, level, judged_only)
    remarks = " ".join(model.remarks())
    assert "lacks 2 of the 20 judged queries" in remarks  # q00 and q01
    assert "has 2 queries that are not judged" in remarks  # q20 and "other"


@pytest.mark.parametrize(
    ("file", "spell"),
    [
        ("x.run.gz", "\n".join),
        ("run.bm25.txt", lambda lines: "\ufeff" + "\r\n".join(lines) + "\r\n\r\n"),
        ("x", lambda lines: "# made by hand\n\n" + "\n".join(lines).replace(" ", " \t ")),
        ("x.tsv", lambda lines: "".join(f"  {line} more words\n" for line in lines)),
        (
            "x.trec",
            lambda lines: "\n".join(f"query:{s.replace('Q0 ', 'Q0 document:')}" for s in lines),
        ),
    ],
)
def test_a_run_has_the_same_scores_however_it_is_saved(project, file, spell):
    run = random_run()
    model = load(project, spell(lines_of(run)), file=file)
    assert_scores(model, run)


def test_scores_keep_double_precision(project):
    """In float32 the two would tie, and the greater id would win."""
    model = load(project, "q00 Q0 000 1 1.000000001 x\nq00 Q0 039 2 1 x\nq00 Q0 038 3 -inf x")
    assert retrieval.by_query(model, metric="mrr@10")["q00"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("q01 Q0 001 1 2.5", "line 3 has 5 fields"),
        ("q01 Q0 a b 1 2.5 x", "line 3 has 7 fields, and its score is not the fifth"),
        ("q01 Q0 001 1 2,5 x", "line 3 has the score '2,5'"),
        ("q01 Q0 001 1 nan x", "line 3 has the score 'nan'"),
        (
            "q00 Q0 000 9 0.5 x",
            "line 3 lists the document '000' for the query 'q00' again, after line 2",
        ),
    ],
)
def test_a_malformed_run_names_its_line_and_changes_nothing(project, text, message):
    model = load(project, "\n".join(lines_of(random_run())))
    before = model.extracted.path.read_bytes()
    with pytest.raises(LayerclaimsError, match=f"x.run: {message}"):
        load(project, f"# a comment\nq00 Q0 000 1 1 x\n{text}\n", replace=True)
    assert project.study.model("a").extracted.path.read_bytes() == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "ranks nothing"),
        ("0 Q0 000 1 1 x", "no query of"),
        ("q00 Q0 0 1 1 x", "007 is not 7"),
    ],
)
def test_a_run_of_something_else_is_refused(project, text, message):
    with pytest.raises(LayerclaimsError, match=message):
        load(project, text)


def test_a_run_that_ranks_a_document_outside_the_sample_is_refused(project):
    project.edit("039,doc", "040,more,x\n039,doc", project.root / "documents.csv")
    project.edit(THREE, f"{THREE}\nsample = 40")
    with pytest.raises(
        LayerclaimsError, match="line 2 ranks a document that the set own leaves out"
    ):
        load(project, "q00 Q0 000 1 2 x\nq00 Q0 040 2 1 x")


def test_our_rankings_are_runs_that_trec_eval_scores_alike_and_that_import_again(project):
    project.edit("widths = [4]", 'precisions = ["binary"]')
    project.edit("[analysis]", f"[stimuli.sets.other]\n{THREE}\n[analysis]")
    ids = []
    for set_name in ("own", "other"):
        ids += [f"{set_name}:document:{document_id}" for document_id in IDS[:40]]
        ids += [f"{set_name}:query:{query_id}" for query_id in IDS[40:]]
    model = embed(
        project, options={"runs": project.root / "runs"}, e=np.tile(VECTORS, (2, 1)), ids=ids
    )
    # A serving option's folder is named for its layer, its width and its precision.
    for folder, precision in (("a", "float32"), ("a/0-16-binary", "binary")):
        importing.import_states(
            project.study.model("b"),
            project.root / "runs" / folder,
            None,
            {},
            quiet(),
            replace=True,
        )
        with (project.root / "runs" / folder / "own.run").open() as file:
            expected = trec_eval(pytrec_eval.parse_run(file))["ndcg@10"]
        from_embeddings = retrieval.by_query(model, "own", precision=precision)
        assert dict(from_embeddings) == pytest.approx(expected)
        from_imported_run = retrieval.by_query(project.study.model("b"), "other")
        assert dict(from_imported_run) == pytest.approx(expected)
    with pytest.raises(LayerclaimsError, match=r"Import a folder that holds own\.run, other\.run"):
        load(project, "q00 Q0 000 1 2 x", "c")


def test_embeddings_have_a_level_and_judged_only_scores_too(project):
    model = embed(project, options={"runs": project.root / "runs"}, e=VECTORS, ids=IDS)
    with (project.root / "runs/a/own.run").open() as file:
        assert_scores(model, pytrec_eval.parse_run(file), level=2, judged_only=True)


def test_importing_a_different_run_needs_replace_but_the_same_run_does_not(project):
    lines = lines_of(random_run())
    load(project, "\n".join(lines))
    load(project, "\n".join(lines[::-1]), file="again.run.gz")

    other_run = random_run(1)
    other_text = "\n".join(lines_of(other_run))
    with pytest.raises(LayerclaimsError, match=r"holds the evidence of again\.run\.gz.*--replace"):
        load(project, other_text)
    assert_scores(load(project, other_text, replace=True), other_run)


def test_a_file_with_no_texts_cannot_serve_again_once_a_text_is_rewritten(project):
    text = "\n".join(lines_of(random_run()))
    load(project, text)
    embed(project, "b", e=VECTORS, ids=IDS)
    project.edit("doc 7 ", "doc seven ", project.root / "documents.csv")
    with pytest.raises(LayerclaimsError, match="when the study had other texts"):
        load(project, text)
    with pytest.raises(LayerclaimsError, match="when the study had other texts"):
        importing.import_states(project.study.model("b"), project.root / "e.npz", None, {}, quiet())


def test_a_querys_own_id_is_skipped_even_with_no_documents_to_tell_it_by(project):
    project.edit(THREE, 'judgements = "judgements.csv"')
    run = random_run()
    self_matches = [f"{query} Q0 {query} 1 9 x" for query in run]  # No other score is above 3.
    text = "\r".join(lines_of(run) + self_matches)
    with pytest.raises(LayerclaimsError, match="rank the document of their own id first"):
        load(project, text)
    project.edit("[analysis]", "ignore_identical_ids = true\n[analysis]")
    assert_scores(load(project, text), run)
    assert "layerclaims import tiny FILE --model b" in str(project.study.model("b").missing())


def test_our_runs_never_replace_another_systems(project):
    path = project.root / "runs/a/own.run"
    path.parent.mkdir(parents=True)
    path.write_text("q00 Q0 000 1 1 mine\n")
    with pytest.raises(LayerclaimsError, match="another system's run"):
        embed(project, options={"runs": project.root / "runs"}, e=VECTORS, ids=IDS)
    assert path.read_text().endswith("mine\n")


def test_a_folders_digest_covers_its_modules(tmp_path):
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "modules.json").write_text('[{"path": ""}, {"path": "1_Pooling"}]')
    config = tmp_path / "1_Pooling/config.json"
    config.write_text('{"pooling_mode": "cls"}')
    revision = weights.revision(tmp_path)
    parts = weights.parts(tmp_path, served=True)
    assert weights.is_of(importing.revision(tmp_path), revision, parts)
    assert not weights.is_of(revision, revision, parts)  # A bare revision omits the modules.
    config.write_text('{"pooling_mode": "mean"}')
    assert not weights.is_of(importing.revision(tmp_path), revision, parts)
