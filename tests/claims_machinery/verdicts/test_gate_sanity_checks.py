"""A gate is green only if a model that knows nothing would have been red."""

import hashlib
import re

import numpy as np
import pytest
from methods.embeddings.test_retrieval import THREE, embed
from methods.embeddings.test_runs import load
from support import PAIRS, RETRIEVAL, TEXTS, csv_of, start

from layerclaims import LayerclaimsError

QUERY_COUNT = 120
RNG = np.random.default_rng(0)
DOCUMENT_VECTORS = RNG.standard_normal((3 * QUERY_COUNT, 32))
DOCUMENT_IDS = [f"d{number:03}" for number in range(3 * QUERY_COUNT)]
QUERY_IDS = [f"q{number:03}" for number in range(QUERY_COUNT)]
IDS = DOCUMENT_IDS + QUERY_IDS
CHANGE = "retrieval.change_from_baseline(model, **claim.settings)"
PYTEST_OPTIONS = ["-p", "no:hypothesispytest", "-p", "no:html", "--import-mode=importlib"]


def good_vectors():
    """Draw a vector for each of IDS, with each query near the document that has its number."""
    noise = 0.5 * RNG.standard_normal((QUERY_COUNT, 32))
    return np.vstack([DOCUMENT_VECTORS, DOCUMENT_VECTORS[:QUERY_COUNT] + noise])


def collection_files(shift=0, judged=QUERY_COUNT):
    """Write out a collection in which the first `judged` queries have one relevant document each.

    That document has the query's number plus `shift`. Queries from the 80th on are in German.
    """
    documents = [(document, f"text {document}") for document in DOCUMENT_IDS]
    queries = []
    for number, query in enumerate(QUERY_IDS):
        queries.append((query, f"ask {query}", "de" if number >= 80 else "en"))
    judgements = [(QUERY_IDS[number], DOCUMENT_IDS[number + shift], 1) for number in range(judged)]
    return {
        "documents.csv": csv_of("id,text", documents),
        "queries.csv": csv_of("id,text,language", queries),
        "judgements.csv": csv_of("qid,docid,grade", judgements),
    }


@pytest.fixture
def gate(preloaded, pytester):
    """A function that runs a project's gate with a given statistic, and returns its summary."""

    def run(project, statistic=CHANGE, *options):
        (claim,) = project.study.registration.claims
        project.tests.write_text(
            "import pytest\nfrom layerclaims import pairs, retrieval, texts\n"
            f"@pytest.mark.claim({claim!r})\n"
            f"def test_it(claim, model):\n    claim.check({statistic})\n"
        )
        exit_code = pytester.inline_run("--claims-gate", *PYTEST_OPTIONS, *options).ret
        summary = (project.latest / "summary.md").read_text("utf-8").replace("\\", "")
        assert (exit_code == 0) == summary.startswith("## Gate passed")
        return summary

    return run


@pytest.fixture
def search(pytester):
    """A retrieval project in which the candidate `a` and its baseline `b` are equally good."""
    project = start(pytester.path, RETRIEVAL, collection_files())
    for name in "ab":
        embed(project, name, f"{name}.npz", e=good_vectors(), ids=IDS)
    return project


def is_red(summary, *phrases):
    """Tell whether a summary is of a failed gate, and contains all the phrases."""
    return summary.startswith("## Gate failed") and all(phrase in summary for phrase in phrases)


def test_a_sound_gate_passes_and_says_what_it_judged(search, gate):
    summary = gate(search)
    assert summary.startswith("## Gate passed")
    for name in "ab":
        digest = hashlib.sha256((search.root / f"{name}.npz").read_bytes()).hexdigest()[:40]
        assert re.search(rf"{name}: {name}.npz \(digest {digest}\), imported \d{{4}}-\d\d", summary)
    assert "own: 360 documents, 120 queries and 120 judgements" in summary


def test_a_red_summary_opens_with_what_failed_by_how_much_and_on_which_queries(search, gate):
    broken = good_vectors()
    broken[-30:] *= -1
    embed(search, "a", e=broken, ids=IDS)
    title, _, opening, *rest = gate(search).splitlines()
    assert title == "## Gate failed"
    # The last 30 of the 120 queries, from q090 on, fall from 1 to 0, so the mean falls by 0.25.
    assert re.search(
        r"not supported.* -0.25 .*0.7500 against 1.0000.*above -0.1.*q090 \(1.00 to 0.00", opening
    )
    assert "--claims-record" not in "".join(rest)


@pytest.mark.parametrize(
    "statistic",
    [
        CHANGE,
        "retrieval.quality(model) - retrieval.quality(model.baseline)",
        "-(retrieval.quality(model.baseline) - retrieval.quality(model))",
        "retrieval.change_from_full(model, width=4)",
    ],
)
def test_a_baseline_at_chance_gives_no_verdict(pytester, gate, statistic):
    project = start(pytester.path, RETRIEVAL, collection_files(shift=1))
    embed(project, "b", e=good_vectors(), ids=IDS)
    embed(project, "a", e=RNG.standard_normal((4 * QUERY_COUNT, 32)), ids=IDS)
    # In a random order, the one relevant document is at each of the 360 ranks equally often.
    chance = np.sum(1 / np.log2(np.arange(10) + 2)) / (3 * QUERY_COUNT)
    assert is_red(
        gate(project, statistic), "cannot fail", f"ndcg@10 {chance:.4f}", "judgements' ids"
    )


def project_of_candidates(pytester, grades):
    """Start a project of 60 queries, each with five documents of its own that have these grades.

    The documents' ids start with the letters a to e. The project is returned with its table's rows.
    """
    rows = []
    for query in range(60):
        for letter, grade in zip("abcde", grades, strict=True):
            document = f"{letter}{query}"
            rows.append((f"q{query}", f"ask {query}", document, f"doc {document}", grade))
    files = {"t.csv": csv_of("qid,query,docid,document,grade", rows)}
    return start(pytester.path, RETRIEVAL.replace(THREE, 'file = "t.csv"'), files), rows


def run_of(rows, score):
    """Write a TREC run that gives each document `score(document_id, grade)`."""
    lines = []
    for query, _, document, _, grade in rows:
        lines.append(f"{query} Q0 {document} 0 {score(document, grade)} x\n")
    return "".join(lines)


def test_a_table_in_which_no_model_can_lose_is_refused(pytester):
    with pytest.raises(LayerclaimsError, match="no model can lose"):
        project_of_candidates(pytester, [1] * 5)[0].study.kind.stimuli()


def test_ratings_that_are_all_positive_need_a_relevance_level(pytester, gate):
    project, rows = project_of_candidates(pytester, [3, 5, 1, 2, 4])
    project.extend('settings.metric = "mrr@10"')
    load(project, run_of(rows, lambda _, grade: grade), "b")
    load(project, run_of(rows, lambda *_: RNG.random()), "a")
    assert is_red(gate(project), "no model can lose", "relevance_level")
    project.extend("settings.relevance_level = 5")
    assert is_red(gate(project), "is not supported", "relevance_level is 5")


@pytest.mark.parametrize(
    ("grades", "score"),
    [
        ([0, 0, 0, 0, 1], lambda *_: 1),
        ([0, 0, 0, 0, 1], lambda name, _: int(name[0] in "bde")),
        ([0, 0, 0, 0, 1], lambda name, _: ord(name[0])),
        ([1, 0, 0, 0, 0], lambda name, _: -ord(name[0])),
    ],
    ids=["all tie", "some tie", "by id", "by row"],
)
def test_a_run_that_scores_well_only_by_the_order_of_the_ids_fails(pytester, gate, grades, score):
    project, rows = project_of_candidates(pytester, grades)
    load(project, run_of(rows, lambda _, grade: grade + RNG.random() / 2), "b")
    load(project, run_of(rows, score), "a")
    assert is_red(gate(project), "1.0000 against 1.0000", "only by the order of the ids")
    load(project, run_of(rows, lambda _, grade: grade + RNG.random() / 2), "a", replace=True)
    assert "Gate passed" in gate(project)


def test_identical_binary_codes_that_score_well_only_by_the_order_of_the_ids_fail(pytester, gate):
    project, rows = project_of_candidates(pytester, [0, 0, 0, 0, 1])
    project.edit("widths = [4]", 'precisions = ["binary"]')
    project.extend('settings.precision = "binary"')
    load(project, run_of(rows, lambda _, grade: grade + RNG.random() / 2), "b")
    query_ids = {query for query, *_ in rows}
    document_ids = {document for _, _, document, *_ in rows}
    ids = sorted(query_ids | document_ids)
    # Every coordinate is positive, so every vector gets the same binary code.
    embed(project, "a", e=RNG.random((len(ids), 8)), ids=ids)
    assert is_red(gate(project), "only by the order of the ids")


def test_two_ids_with_identical_evidence_pass_only_for_a_cheaper_option(pytester, gate):
    project = start(pytester.path, RETRIEVAL.replace("[4]", "[24]"), collection_files())
    vectors = good_vectors()
    embed(project, "b", e=vectors, ids=IDS)
    embed(project, "a", "copy.npz", e=vectors[::-1], ids=IDS[::-1])
    for statistic in (
        CHANGE,
        "retrieval.by_query(model).mean() - retrieval.by_query(model.baseline).mean()",
    ):
        summary = gate(project, statistic)
        assert is_red(summary, "a and its baseline b have identical evidence, from copy.npz")
    project.extend("settings.width = 32")  # This is the full width, so it is no cheaper.
    assert is_red(gate(project), "identical evidence")
    project.edit("width = 32", "width = 24")
    assert "Gate passed" in gate(project)
    project.edit('baseline = "b"', 'baseline = "a"')
    assert "Gate passed" in gate(project)


def test_a_segment_with_no_judgements_fails(pytester, gate):
    registration = RETRIEVAL.replace(THREE, f'{THREE}\nsegment = "language"')
    project = start(pytester.path, registration, collection_files(judged=80))
    for name in "ab":
        embed(project, name, e=good_vectors(), ids=IDS)
    assert is_red(gate(project), "No query of the segment de of own is judged", "40 of 120 queries")


def test_a_test_that_ignores_its_segment_has_not_judged_it(search, gate):
    search.edit(THREE, f'{THREE}\nsegment = "language"')
    search.edit("above = -0.1", "above = -0.2")
    assert "Gate passed" in gate(search)
    assert is_red(gate(search, "retrieval.change_from_baseline(model)"), "Pass **claim.settings")


def test_the_summary_names_what_the_gate_leaves_out(search, gate):
    search.edit(THREE, f'{THREE}\nsegment = "language"')
    search.edit('parts = "sets"', 'models = ["a"]\nparts.en = { name = "own", segment = "en" }')
    search.edit('tiny]\nmodels = ["a"]', 'tiny]\nmodels = ["a", "c"]')
    summary = gate(search)
    assert "settings.segment leaves out de: 40 queries" in summary
    assert "claims that must hold leave out c" in summary


def test_named_weights_that_cannot_be_checked_fail_until_their_digest_is_given(search, gate):
    search.extend('[models.a]\nload = "nightly"')
    digest = embed(search, "a", "a.npz").fixture().provenance.revision
    assert is_red(gate(search), "nothing shows that a.npz", "is of nightly")
    assert "Gate passed" in gate(search, CHANGE, f"--claims-digest=a={digest}")
    assert is_red(gate(search, CHANGE, f"--claims-digest=a={'0' * 64}"), "--claims-digest asks for")


@pytest.mark.parametrize(
    ("metric", "signal"), [("spearman", 0), ("auc", 0), ("spearman", -1), ("auc", 1)]
)
def test_a_gate_on_pairs_passes_only_if_the_baseline_beats_chance(pytester, gate, metric, signal):
    project = start(pytester.path, PAIRS.replace('"spearman"', f'"{metric}"'), {})
    is_similar = np.arange(600) % 2
    project.write_pairs(5 * is_similar)
    project.edit("above = -0.1", "above = -0.2")
    for name in "ab":
        first, noise = RNG.standard_normal((2, 600, 3, 16))
        second = noise + signal * first * is_similar[:, None, None]
        project.add(name, np.vstack([first, second]))
    summary = gate(project, "pairs.change_from_baseline(model, **claim.settings)")
    if signal > 0:
        assert "Gate passed" in summary
    else:
        assert is_red(summary, "cannot fail")


ACCURACY = 'texts.probe(model, "p", "accuracy")[2]'
EARLIER_ACCURACY = 'texts.probe(model, "p", "accuracy")[1]'
BASELINE_ACCURACY = 'texts.probe(model.baseline, "p", "accuracy")[2]'


@pytest.mark.parametrize(
    ("signal", "statistic", "criterion", "passes"),
    [
        (0, f"{ACCURACY} - {BASELINE_ACCURACY}", "above = -0.1", False),
        (3, f"{ACCURACY} - {BASELINE_ACCURACY}", "above = -0.1", True),
        (3, f"{EARLIER_ACCURACY} - {ACCURACY}", "above = -0.1", True),
        (0, ACCURACY, "above = 0.6", False),  # Guessing the commoner class already gives 0.8.
        (0, ACCURACY, "below = 0.95", True),  # A claim of no effect may hold at chance.
    ],
)
def test_a_gate_on_a_probe_fails_if_guessing_would_show_the_claimed_effect(
    pytester, gate, signal, statistic, criterion, passes
):
    labels = np.arange(400) % 5 == 0
    rows = [(f"t{number:03}", number, int(label)) for number, label in enumerate(labels)]
    registration = TEXTS.replace("above = 0.5 }", f"{criterion} }}\nmust_hold = true")
    project = start(pytester.path, registration, {"rows.csv": csv_of("text,group,label", rows)})
    row_numbers = [int(stimulus.text[1:]) for stimulus in project.study.kind.stimuli()]
    for name in "ab":
        noise = RNG.standard_normal((400, 3, 4))
        project.add(name, noise + signal * labels[row_numbers, None, None])
    summary = gate(project, statistic)
    if passes:
        assert "Gate passed" in summary
    else:
        assert is_red(summary, "cannot fail", "accuracy 0.8")


def reranked(skill, seed, *, size=10, queries=range(QUERY_COUNT), sign=1):
    """Write a TREC run of `size` documents for each query, with normal scores times `sign`.

    The relevant document is among them, and its score is higher by `skill` on average.
    """
    rng = np.random.default_rng(seed)
    lines = []
    for query in queries:
        for offset in range(size):
            score = rng.normal() + (skill if offset == 0 else 0)
            lines.append(f"{QUERY_IDS[query]} Q0 {IDS[query + 7 * offset]} 1 {sign * score} x")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("baseline", "candidate", "metric", "phrase"),
    [
        (reranked(2, 0), reranked(0, 1), "recall@10", "no model can lose"),
        (reranked(0, 0), reranked(0, 1), "ndcg@10", "a model that knows nothing would pass"),
        (reranked(2, 0, sign=-1), reranked(1, 1, size=9), "ndcg@10", "ranks or distances"),
        (reranked(2, 0, sign=0), reranked(1, 1, size=9), "ndcg@10", "no order but"),
        (reranked(3, 0, queries=range(50)), reranked(1, 1, size=9), "ndcg@10", "lacks 70 queries"),
        (reranked(2, 0, size=5), reranked(0, 1, size=30), "recall@30", "stops at 5 documents"),
    ],
    ids=range(6),
)
def test_a_spoilt_run_is_no_baseline(pytester, gate, baseline, candidate, metric, phrase):
    project = start(pytester.path, RETRIEVAL.replace("-0.1", "-0.15"), collection_files())
    project.edit("must_hold", f"settings.metric = '{metric}'\nmust_hold")
    load(project, baseline, "b", "b.run")
    load(project, candidate)
    assert is_red(gate(project), phrase)


def test_a_better_reranker_passes_though_its_baseline_lacks_a_query(pytester, gate):
    project = start(pytester.path, RETRIEVAL, collection_files())
    load(project, reranked(2, 0, queries=range(1, QUERY_COUNT)), "b", "b.run")
    load(project, reranked(3, 1))
    assert gate(project).startswith("## Gate passed")


def test_a_model_alone_cannot_pass_against_itself(search, gate):
    search.edit('models = ["a"]', 'models = ["b"]')
    assert is_red(gate(search), "compared with itself")


def test_a_part_must_measure_the_set_that_it_is_named_for(search):
    search.edit('parts = "sets"', 'parts.own.name = "other"')
    with pytest.raises(LayerclaimsError, match="is named for one set"):
        search.study.model("a")


def test_segments_that_are_judged_are_not_said_to_be_left_out(search):
    search.edit(THREE, f"{THREE}\nsegment = 'language'")
    assert "leaves out" not in " ".join(search.study.kind.data_coverage())


def test_an_interval_that_ends_exactly_at_its_bound_still_holds(project):
    project.extend(
        '[claims.edge]\nstatement = "."\nstatus = "post hoc"\nmust_hold = true\n'
        "criterion = { at_least = 0.1 }",
        "from layerclaims import Estimate\n"
        "@pytest.mark.claim('edge')\ndef test_edge(claim):\n"
        "    claim.check(Estimate(0.7, 0.1, 0.9))",  # In floating point, 0.1 + 0.7 - 0.7 < 0.1.
    )
    assert project.run("-k", "edge").ret == 0
    assert project.verdicts("edge") == ["supported"]
