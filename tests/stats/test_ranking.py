"""Search, measures and quantising against trec_eval, sentence-transformers and plain loops."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from layerclaims import Estimate
from layerclaims.methods.embeddings.retrieval.collection import RetrievalCollection, RetrievalText
from layerclaims.stats import resampling, searching
from layerclaims.stats.quantising import Quantiser
from layerclaims.stats.ranking import Ranking, RelevantRanks

seeds = st.integers(0, 10**6)


@given(seeds, st.sampled_from([1, 3, 10, 50]), st.integers(1, 9))
def test_the_measures_are_trec_evals_with_ties_and_any_grades(seed, k, blocks):
    rng = np.random.default_rng(seed)
    names = [*map(str, rng.choice(200, 27, replace=False)), "007", "é", "Z"]
    vectors = {name: rng.integers(-1, 2, 3).astype(np.float32) for name in [*names, *"abcd"]}
    qrels = {q: {str(d): int(rng.integers(-1, 4)) for d in rng.choice(names, 6)} for q in "abcd"}
    qrels = {query: own | {names[0]: int(query < "d")} for query, own in qrels.items()}
    grades = {(query, d): grade for query, own in qrels.items() for d, grade in own.items()}
    sides = ([RetrievalText(name, "", 0) for name in side] for side in (names, "abcd"))
    found = RetrievalCollection.of(*sides, grades, ("", ""))
    documents, queries = (
        np.array([vectors[e.id] for e in s]) for s in (found.documents, found.queries)
    )
    ranking = searching.search(queries, np.array_split(documents, blocks), k)
    owners, relevant, grades = found.relevant
    ranks = ranking.locate(owners, relevant, np.full(4, 30))[0]
    ranked = RelevantRanks(owners, grades, ranks, np.ones_like(ranks), 4)

    run = {q: {d: float(vectors[q] @ vectors[d]) for d in names} for q in "abcd"}
    measures = {f"ndcg_cut.{k}", f"recall.{k}", f"map_cut.{k}", "recip_rank"}
    theirs = pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(run)
    for name, ours in {
        "ndcg_cut": ranked.ndcg,
        "recall": ranked.recall,
        "map_cut": ranked.map,
    }.items():
        np.testing.assert_allclose(ours(k), [theirs[q][f"{name}_{k}"] for q in "abcd"])
    reciprocal = np.array([theirs[q]["recip_rank"] for q in "abcd"])
    np.testing.assert_allclose(ranked.mrr(k), reciprocal * (reciprocal >= 1 / k))


@given(seeds, st.integers(1, 12))
def test_listed_pairs_are_scored_and_ordered_as_a_sort_would(seed, depth):
    rng = np.random.default_rng(seed)
    queries, vectors = (rng.integers(-2, 3, (n, 3)).astype(np.float32) for n in (3, 15))
    owners, documents = np.divmod(rng.permutation(45)[:25], 15)
    scores = searching.pair_scores(queries, np.array_split(vectors, 4), owners, documents)
    for query, top in enumerate(Ranking.of(owners, documents, scores, 3).top(depth)):
        own = sorted((-queries[query] @ vectors[d], d) for d in documents[owners == query])
        assert list(top[top >= 0]) == [d for _, d in own[:depth]]


@given(seeds, st.integers(1, 7))
def test_a_measure_with_ties_is_its_mean_over_every_way_to_break_them(seed, k):
    rng = np.random.default_rng(seed)
    scores, grades = rng.integers(0, 3, 5), np.append(rng.integers(0, 3, 4), 1)
    orders = {str(o): np.array(o) for o in itertools.permutations(range(5))}
    runs = {
        name: dict(zip("abcde", (scores + o / 9).tolist(), strict=True))
        for name, o in orders.items()
    }
    qrels = {name: dict(zip("abcde", grades.tolist(), strict=True)) for name in runs}
    names = {f"ndcg_cut.{k}", f"recall.{k}", f"map_cut.{k}", "recip_rank"}
    theirs = pd.DataFrame(pytrec_eval.RelevanceEvaluator(qrels, names).evaluate(runs)).T
    theirs["recip_rank"] *= theirs.recip_rank >= 1 / k

    owners, relevant = np.zeros(5, int), np.flatnonzero(grades)
    ranking = Ranking.of(owners, np.arange(5), scores, 1)
    _, starts, sizes = ranking.locate(owners[relevant], relevant, np.array([5]))
    ours = RelevantRanks(owners[relevant], grades[relevant], starts, sizes, 1)
    expected = theirs.mean()[[f"ndcg_cut_{k}", f"recall_{k}", f"map_cut_{k}", "recip_rank"]]
    np.testing.assert_allclose(
        np.ravel([f(k) for f in (ours.ndcg, ours.recall, ours.map, ours.mrr)]), expected, atol=1e-12
    )


def test_equal_documents_tie_wherever_they_lie_in_the_blocks():
    rng = np.random.default_rng(0)
    documents = rng.standard_normal((8192 + 61, 383), np.float32)
    documents[8192:] = documents[:61]
    queries = documents[:61] + rng.standard_normal((61, 383), np.float32) / 9
    top = searching.search(queries, np.split(documents, [8192, 8252]), 2).top(2)
    assert top.tolist() == [[place, 8192 + place] for place in range(61)]


def test_bm25_is_its_formula():
    documents, query = ["The cat sat", "cat, CAT and dog", "a dog", "?"], "cat dog cat mouse"
    words = [["the", "cat", "sat"], ["cat", "cat", "and", "dog"], ["a", "dog"], []]

    def term(word, own):
        having, count = sum(word in each for each in words), own.count(word)
        idf = math.log(1 + (4 - having + 0.5) / (having + 0.5))
        return idf * count * 2.2 / (count + 1.2 * (0.25 + 0.75 * len(own) / 2.25))

    expected = [sum(term(word, own) for word in query.split()) for own in words]
    np.testing.assert_allclose(*searching.bm25([query], documents), expected)


def test_codes_are_those_of_sentence_transformers():
    quantize = pytest.importorskip("sentence_transformers").quantize_embeddings
    documents, queries = np.random.default_rng(0).standard_normal((2, 200, 16)).astype(np.float32)
    documents[:, 0] = queries[:5, 1] = 0
    int8, binary, decoded = (
        Quantiser.calibrated(*how, "cosine", np.split(documents, 4))
        for how in (("int8", "buckets"), ("binary", "buckets"), ("int8", "decoded"))
    )
    half_a_bucket = np.ptp(documents, axis=0) / 510
    assert (np.abs(decoded.codes(documents) - documents) <= 1.001 * half_a_bucket).all()
    assert np.array_equal(
        int8.codes(queries), quantize(queries, "int8", calibration_embeddings=documents)
    )
    assert np.array_equal(
        binary.codes(queries) > 0, np.unpackbits(quantize(queries, "ubinary"), axis=1)
    )


@pytest.mark.parametrize(("distinct", "reach"), [(1, 1.96), (10, 2.80)])  # by Šidák's formula
def test_simultaneous_intervals_widen_with_the_number_of_independent_tries(distinct, reach):
    draws = np.tile(np.random.default_rng(0).standard_normal((distinct, 20_000)), (3, 1))
    found = resampling.simultaneous([Estimate.from_percentiles(0, each) for each in draws])
    np.testing.assert_allclose([(-each.low, each.high) for each in found], reach, atol=0.15)
