"""Ordinary labels, states, treebanks and runs give the numbers that the field's tools give."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import run_module
from scipy import stats
from scipy.spatial import distance
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import layerclaims as lc
from layerclaims import pairs, retrieval, texts

FAST = {"permutations": 0, "penalty": 1.0}
LABELS = np.arange(400) % 2
SIGNAL = np.random.default_rng(0).normal(size=(400, 32))
SIGNAL[:, 1] += 2 * LABELS
CLAIM = """
[claims.any]
statement = "Anything."
status = "post hoc"
criterion = { above = 0 }
"""


def write_study(root, stimuli):
    """Register a study and a model, both called "own". `stimuli` is the TOML of that table."""
    (root / "preregistration").mkdir(exist_ok=True)
    heading = 'format = 2\ntitle = "Own"\ncohorts.main.models = ["own"]\n[stimuli]\n'
    (root / "preregistration/own.toml").write_text(heading + stimuli + CLAIM)


def import_file(root, name):
    """Run `layerclaims import` on a file, and return the finished process."""
    return run_module("layerclaims", "import", "own", name, "--model", "own", cwd=root)


def imported_model(root, name):
    process = import_file(root, name)
    assert process.returncode == 0, process.stderr
    return lc.open_study("own", root).selected[0]


# Labels of -1


def with_unlabelled_rows(labels):
    """Give 8 of the 400 rows the label -1, as many data sets do where there is no label."""
    return np.where(np.arange(400) % 50 == 0, -1, labels)


@pytest.mark.parametrize(
    "labels",
    [
        with_unlabelled_rows(LABELS),
        with_unlabelled_rows(LABELS).astype(float),
        with_unlabelled_rows(LABELS).astype(str),
        with_unlabelled_rows(np.arange(400) % 5),
        np.array(["bad", "good", "-1"])[with_unlabelled_rows(LABELS)],
    ],
    ids=["integers", "floats", "text", "five classes", "words"],
)
def test_minus_one_is_refused_unless_it_is_declared_a_class(labels):
    with pytest.raises(lc.LayerclaimsError, match=r"is -1 in 8 of 400 rows.*classes=True"):
        lc.probe(SIGNAL, labels, **FAST)
    assert len(lc.probe(SIGNAL, labels, classes=True, **FAST).classes) == len(set(labels))


@pytest.mark.parametrize("mark", [-100, -999, -9999, -99, 255, 999])
@pytest.mark.parametrize("dtype", [int, float, str])
def test_other_marks_of_a_missing_label_are_refused_too(mark, dtype):
    labels = np.where(np.arange(400) < 8, mark, LABELS).astype(dtype)
    with pytest.raises(lc.LayerclaimsError, match=f"is {mark} in 8 of 400 rows"):
        lc.probe(SIGNAL, labels, **FAST)
    with pytest.raises(lc.LayerclaimsError, match=f"is {mark} in 8 of 400 rows"):
        lc.probe(SIGNAL, LABELS.astype(dtype), **FAST).transfer(SIGNAL + 0.1, labels)
    declared = lc.probe(SIGNAL, labels, classes=True, **FAST)
    assert f"the label {mark} counts as a class" in declared.accuracy.note


@pytest.mark.parametrize("labels", [2 * LABELS - 1, np.arange(400), np.linspace(-3, 3, 400)])
def test_a_mark_is_refused_among_signs_and_quantities(labels):
    with pytest.raises(lc.LayerclaimsError, match="is -100 in 8 of 400 rows"):
        lc.probe(SIGNAL, np.where(np.arange(400) < 8, -100, labels), **FAST)


def test_a_quantity_may_pass_through_a_mark():
    for quantity in (np.arange(400) - 100, np.arange(400) % 100, np.arange(400) % 5 * 50 - 100):
        assert np.isfinite(float(lc.probe(SIGNAL, quantity, **FAST).r2[0]))


def test_minus_one_is_refused_in_the_rows_of_a_transfer():
    result = lc.probe(SIGNAL, LABELS, **FAST)
    with pytest.raises(lc.LayerclaimsError, match="is -1 in 8 of 400 rows"):
        result.transfer(SIGNAL + 0.1, with_unlabelled_rows(LABELS))


def test_a_value_of_classes_that_the_labels_rule_out_is_refused():
    two_columns = np.column_stack([LABELS, np.arange(400) % 3])
    with pytest.raises(lc.LayerclaimsError, match="`classes` is true, but several columns"):
        lc.probe(SIGNAL, two_columns, classes=True, **FAST)
    with pytest.raises(lc.LayerclaimsError, match=r"`classes` is false, but the label .* is text"):
        lc.probe(SIGNAL, np.where(LABELS, "noun", "verb"), classes=False, **FAST)


def test_signs_and_quantities_may_hold_minus_one():
    assert lc.probe(SIGNAL, 2 * LABELS - 1, **FAST).classes == (-1, 1)
    for quantity in (np.arange(400) % 5 - 2, np.arange(400) % 40 - 1, np.arange(400) % 5 / 2 - 1):
        assert np.isfinite(float(lc.probe(SIGNAL, quantity, **FAST).r2[0]))
    assert lc.probe(SIGNAL, with_unlabelled_rows(LABELS), classes=False, **FAST).classes == ()


def test_a_study_refuses_minus_one_and_takes_the_remedy(tmp_path):
    table = pd.DataFrame({"text": [f"text {n}" for n in range(400)]})
    table.assign(label=with_unlabelled_rows(LABELS)).to_csv(tmp_path / "rows.csv", index=False)
    np.save(tmp_path / "states.npy", np.stack([SIGNAL, SIGNAL], axis=1))
    stimuli = 'kind = "texts"\nsets.rows.file = "rows.csv"\n[stimuli.probes.label]\nset = "rows"\n'
    stimuli += 'label = "label"\npermutations = 0\n'
    write_study(tmp_path, stimuli)
    assert "is -1 in 8 of 400 rows" in " ".join(import_file(tmp_path, "states.npy").stderr.split())
    write_study(tmp_path, stimuli + "classes = true\n")
    assert texts.probe(imported_model(tmp_path, "states.npy"), "label").classes == (-1, 0, 1)


# Labels and columns as people type them


@pytest.mark.parametrize("slip", ["good.", "ｇｏｏｄ", "GOOD"])
def test_a_slip_in_a_label_is_not_a_new_class(tmp_path, slip):
    labels = [slip, *np.array(["bad", "good"])[LABELS[1:]]]
    with pytest.raises(lc.LayerclaimsError, match="nearly 'good'"):
        lc.probe(SIGNAL, labels, **FAST)
    assert len(lc.probe(SIGNAL, labels, classes=True, **FAST).classes) == 3

    table = pd.DataFrame({"text": [f"text {n}" for n in range(400)], "label": labels})
    table.to_csv(tmp_path / "rows.csv", index=False)
    probe = 'probes.label = { set = "rows", label = "label" }'
    write_study(tmp_path, f'kind = "texts"\nsets.rows.file = "rows.csv"\n{probe}')
    np.save(tmp_path / "states.npy", np.stack([SIGNAL, SIGNAL], axis=1))
    assert "differs from 'good'" in " ".join(import_file(tmp_path, "states.npy").stderr.split())


def test_numbers_with_a_unit_are_not_classes():
    with pytest.raises(lc.LayerclaimsError, match="Leave the unit out"):
        lc.probe(SIGNAL, [f"{n % 40 / 4} kg" for n in range(400)], **FAST)


# Small variation beside a large offset


def offset_states(kind):
    """Return float32 states with a small signal, and a huge constant where `kind` says."""
    states = 0.01 * SIGNAL
    if kind == "a constant dimension":
        states[:, 0] = 8000
    elif kind == "the label's dimension":
        states[:, 1] += 30_000
    else:
        states += 8000
    return states.astype(np.float32)


OFFSETS = ["a constant dimension", "the label's dimension", "every dimension"]


@pytest.mark.parametrize("kind", OFFSETS)
def test_an_offset_does_not_hide_a_label(kind):
    states = offset_states(kind)
    result = lc.probe(states, LABELS, **FAST)
    expected = []
    for fold in range(5):
        held = result.folds == fold
        reference = make_pipeline(StandardScaler(), Ridge(1.0))
        reference.fit(states[~held].astype(float), LABELS[~held])
        expected.append(roc_auc_score(LABELS[held], reference.predict(states[held].astype(float))))
    assert np.mean(expected) > 0.85
    assert float(result.auc[0]) == pytest.approx(np.mean(expected), abs=1e-3)


@pytest.mark.parametrize("kind", OFFSETS)
def test_an_offset_does_not_hide_the_geometry(kind):
    states = offset_states(kind).astype(float)
    result = lc.geometry(states)
    eigenvalues = np.linalg.eigvalsh(np.cov(states.T))
    participation = eigenvalues.sum() ** 2 / np.sum(eigenvalues**2)
    assert float(result.participation_ratio[0]) == pytest.approx(participation)
    nearest = np.sort(distance.cdist(states, states), axis=1)
    two_neighbours = 1 / np.mean(np.log(nearest[:, 2] / nearest[:, 1]))
    assert float(result.intrinsic_dimension[0]) == pytest.approx(two_neighbours)
    chords = distance.pdist(states / np.linalg.norm(states, axis=1, keepdims=True))
    expected = distance.pdist(SIGNAL)
    rho = stats.spearmanr(chords, expected).statistic
    assert float(result.rsa(0, distance.squareform(expected))) == pytest.approx(rho, abs=1e-6)


def test_a_layer_that_differs_only_by_rounding_shows_nothing():
    """Batches of two shapes round one vector in two ways, and the shapes follow the label."""
    vector = np.append(8000, SIGNAL[0]).astype(np.float32)
    rounded = vector * (1 + np.float32(5e-6) * np.sign(vector))
    assert float(lc.probe(np.array([vector, rounded])[LABELS], LABELS, **FAST).auc[0]) == 0.5


def test_a_fixture_keeps_small_variation_beside_an_offset(tmp_path):
    states = offset_states("every dimension")
    pd.DataFrame({"text": [f"text {n}" for n in range(400)]}).to_csv(tmp_path / "rows.csv")
    np.save(tmp_path / "states.npy", np.stack([states, states], axis=1))
    write_study(tmp_path, 'kind = "texts"\nsets.rows = { file = "rows.csv", vectors = "all" }')
    kept = texts.states(imported_model(tmp_path, "states.npy"))
    np.testing.assert_allclose(kept, states, rtol=0, atol=1e-4)


# Treebanks


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_each_newdoc_line_starts_a_document(tmp_path, line_end):
    marks = ["# newdoc\n", "", "# newdoc id = letter\n", "", "# newdoc\n", "#newdoc \n"]
    sentences = [f"{mark}1\tw{n}\t_\tX\t_\t_\t0\troot\t_\t_\n" for n, mark in enumerate(marks)]
    (tmp_path / "words.conllu").write_text("\n".join(sentences), newline=line_end)
    write_study(tmp_path, 'kind = "texts"\nsets.words.file = "words.conllu"')
    documents = texts.table(lc.open_study("own", tmp_path)).doc_id
    assert pd.factorize(documents)[0].tolist() == [0, 0, 1, 1, 2, 3]
    assert documents[2] == "letter"


def test_a_lock_made_without_unnamed_documents_still_holds(tmp_path):
    sentences = [f"1\tw{n}\t_\tX\t_\t_\t0\troot\t_\t_\n" for n in range(3)]
    (tmp_path / "words.conllu").write_text("\n".join(sentences))
    write_study(tmp_path, 'kind = "texts"\nsets.words.file = "words.conllu"')
    run_module("layerclaims", "lock", "own", cwd=tmp_path).check_returncode()
    before = run_module("layerclaims", "status", cwd=tmp_path)
    (tmp_path / "words.conllu").write_text("\n".join(f"# newdoc\n{s}" for s in sentences))
    after = run_module("layerclaims", "status", cwd=tmp_path)
    assert before.returncode == after.returncode == 0
    assert after.stdout == before.stdout


# Runs

QRELS = "q1 0 a 1\nq1 0 c 2\nq1 0 z 1\nq2 0 b 1\nq2 0 a 0\n"
RUN = [
    "q1 Q0 a 1 3 {tag}",
    "q1 Q0 b 2 2 {tag} second try",
    "q1 Q0 c 3 1 {tag} # checked on 3 May 2024 by 2",
    "q2 Q0 a 1 0.9 {tag}\t17",
    "q2 Q0 b 2 0.5 {tag}",
]


def write_run(root, lines):
    (root / "qrels.txt").write_text(QRELS)
    (root / "own.run").write_text("\n".join(lines))
    write_study(root, 'kind = "retrieval"\nsets.own.judgements = "qrels.txt"')


@pytest.mark.parametrize("tag", ["bm25", "2024"])
def test_words_after_the_tag_are_ignored_and_precision_is_trec_evals(tmp_path, tag):
    write_run(tmp_path, [line.format(tag=tag) for line in RUN])
    model = imported_model(tmp_path, "own.run")
    by_hand = {
        "map@10": [(1 + 2 / 3) / 3, 1 / 2],
        "precision@1": [1, 0],
        "precision@2": [1 / 2, 1 / 2],
        "P@5": [2 / 5, 1 / 5],
    }
    for metric, expected in by_hand.items():
        assert retrieval.by_query(model, metric=metric).tolist() == pytest.approx(expected)
    graded = retrieval.by_query(model, metric="precision@5", relevance_level=2)
    assert graded.tolist() == pytest.approx([1 / 5, 0])


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("q2 Q0 part 2 1 0.5 x", "spaces out of its ids"),
        ("q2 Q0 b 1 0.5 x q2 Q0 a 2 0.4 x", "lines that were joined"),
        ("q2 Q0 b 1 0.5 xq2 Q0 a 2 0.4 x", "lines that were joined"),
    ],
)
def test_extra_fields_that_would_change_the_scores_are_refused(tmp_path, line, remedy):
    write_run(tmp_path, ["q1 Q0 a 1 3 x", line])
    assert remedy in " ".join(import_file(tmp_path, "own.run").stderr.split())


# Repeats among pairs and queries


@pytest.mark.parametrize("group", ["", 'group = "item"'])
def test_a_repeated_pair_is_resampled_with_its_repeats(tmp_path, group):
    rows = []
    for number in range(40):
        for mark in ".!?":
            sentences = f"first {number} here{mark}", f"second {number} here{mark}"
            rows.append([*sentences, number % 6, len(rows)])
    table = pd.DataFrame(rows, columns=["sentence1", "sentence2", "score", "item"])
    table.to_csv(tmp_path / "pairs.csv", index=False)
    write_study(tmp_path, f'kind = "pairs"\n[stimuli.sets.own]\nfile = "pairs.csv"\n{group}')
    sentences = [*table.sentence1, *table.sentence2]
    np.savez(tmp_path / "vectors.npz", embeddings=SIGNAL[:240], texts=sentences)
    (origin,) = pairs.quality(imported_model(tmp_path, "vectors.npz")).origins
    assert origin.units == 40


def test_a_repeated_query_is_resampled_with_its_repeats(tmp_path):
    queries = [{"id": f"q{n}", "text": f"find {n // 2}{'?' * (n % 2)}"} for n in range(40)]
    (tmp_path / "queries.jsonl").write_text("\n".join(map(json.dumps, queries)))
    (tmp_path / "qrels.txt").write_text("".join(f"q{n} 0 a 1\n" for n in range(40)))
    lines = [f"q{n} Q0 a 1 {n % 3} x\nq{n} Q0 b 2 0.5 x\n" for n in range(40)]
    (tmp_path / "own.run").write_text("".join(lines))
    files = 'sets.own = { queries = "queries.jsonl", judgements = "qrels.txt" }'
    write_study(tmp_path, f'kind = "retrieval"\n{files}')
    (origin,) = retrieval.quality(imported_model(tmp_path, "own.run")).origins
    assert origin.units == 20
