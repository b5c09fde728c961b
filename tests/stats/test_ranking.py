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
    # trec_eval breaks ties by comparing ids as strings, so some of these ids sort awkwardly.
    document_ids = [*map(str, rng.choice(200, 27, replace=False)), "007", "é", "Z"]
    query_ids = "abcd"
    vectors = {}
    for name in [*document_ids, *query_ids]:
        vectors[name] = rng.integers(-1, 2, 3).astype(np.float32)  # Many scores will tie.
    qrels = {}
    grades = {}
    for query in query_ids:
        judged = rng.choice(document_ids, 6)
        qrels[query] = {str(document): int(rng.integers(-1, 4)) for document in judged}
        qrels[query][document_ids[0]] = int(query < "d")  # Only d may have no relevant document.
        for document, grade in qrels[query].items():
            grades[query, document] = grade

    collection = RetrievalCollection.of(
        [RetrievalText(name, "", 0) for name in document_ids],
        [RetrievalText(name, "", 0) for name in query_ids],
        grades,
        ("", ""),
    )
    documents = np.array([vectors[document.id] for document in collection.documents])
    queries = np.array([vectors[query.id] for query in collection.queries])
    ranking = searching.search(queries, np.array_split(documents, blocks), k)
    owners, relevant, gains = collection.relevant
    ranks, _, _ = ranking.locate(owners, relevant, np.full(4, 30))
    ranked = RelevantRanks(owners, gains, ranks, np.ones_like(ranks), 4)

    run = {}
    for query in query_ids:
        run[query] = {name: float(vectors[query] @ vectors[name]) for name in document_ids}
    measures = {f"ndcg_cut.{k}", f"recall.{k}", f"map_cut.{k}", "recip_rank"}
    trec_eval = pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(run)

    def expected(measure):
        return np.array([trec_eval[query][measure] for query in query_ids])

    np.testing.assert_allclose(ranked.ndcg(k), expected(f"ndcg_cut_{k}"))
    np.testing.assert_allclose(ranked.recall(k), expected(f"recall_{k}"))
    np.testing.assert_allclose(ranked.map(k), expected(f"map_cut_{k}"))
    reciprocal_ranks = expected("recip_rank")  # trec_eval does not cut these off at k.
    np.testing.assert_allclose(
        ranked.mrr(k), np.where(reciprocal_ranks >= 1 / k, reciprocal_ranks, 0)
    )


@given(seeds, st.integers(1, 12))
def test_listed_pairs_are_scored_and_ordered_as_a_sort_would(seed, depth):
    rng = np.random.default_rng(seed)
    queries = rng.integers(-2, 3, (3, 3)).astype(np.float32)
    vectors = rng.integers(-2, 3, (15, 3)).astype(np.float32)
    # List 25 of the 45 pairs of a query (the owner) and a document.
    owners, documents = np.divmod(rng.permutation(45)[:25], 15)
    scores = searching.pair_scores(queries, np.array_split(vectors, 4), owners, documents)
    for query, top in enumerate(Ranking.of(owners, documents, scores, 3).top(depth)):
        listed = documents[owners == query]
        best_first = sorted((-queries[query] @ vectors[document], document) for document in listed)
        assert list(top[top >= 0]) == [document for _, document in best_first[:depth]]


@given(seeds, st.integers(1, 7))
def test_a_measure_with_ties_is_its_mean_over_every_way_to_break_them(seed, k):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, 3, 5)
    grades = np.append(rng.integers(0, 3, 4), 1)

    # trec_eval gets one query for each order. Adding less than 1 to a score only breaks its ties.
    runs = {}
    qrels = {}
    for order in itertools.permutations(range(5)):
        untied_scores = scores + np.array(order) / 9
        runs[str(order)] = dict(zip("abcde", untied_scores.tolist(), strict=True))
        qrels[str(order)] = dict(zip("abcde", grades.tolist(), strict=True))
    measures = {f"ndcg_cut.{k}", f"recall.{k}", f"map_cut.{k}", "recip_rank"}
    by_order = pd.DataFrame(pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(runs)).T
    by_order.loc[by_order.recip_rank < 1 / k, "recip_rank"] = 0
    expected = by_order.mean()

    owners = np.zeros(5, int)
    relevant = np.flatnonzero(grades)
    ranking = Ranking.of(owners, np.arange(5), scores, 1)
    _, tie_starts, tie_sizes = ranking.locate(owners[relevant], relevant, np.array([5]))
    ranked = RelevantRanks(owners[relevant], grades[relevant], tie_starts, tie_sizes, 1)
    np.testing.assert_allclose(ranked.ndcg(k), [expected[f"ndcg_cut_{k}"]], atol=1e-12)
    np.testing.assert_allclose(ranked.recall(k), [expected[f"recall_{k}"]], atol=1e-12)
    np.testing.assert_allclose(ranked.map(k), [expected[f"map_cut_{k}"]], atol=1e-12)
    np.testing.assert_allclose(ranked.mrr(k), [expected["recip_rank"]], atol=1e-12)


def test_equal_documents_tie_wherever_they_lie_in_the_blocks():
    rng = np.random.default_rng(0)
    documents = rng.standard_normal((8192 + 61, 383), np.float32)
    documents[8192:] = documents[:61]
    queries = documents[:61] + rng.standard_normal((61, 383), np.float32) / 9
    top = searching.search(queries, np.split(documents, [8192, 8252]), 2).top(2)
    assert top.tolist() == [[place, 8192 + place] for place in range(61)]


def test_bm25_is_its_formula():
    documents = ["The cat sat", "cat, CAT and dog", "a dog", "?"]
    tokenised = [["the", "cat", "sat"], ["cat", "cat", "and", "dog"], ["a", "dog"], []]
    query = "cat dog cat mouse"
    k1 = 1.2
    b = 0.75
    mean_length = 2.25

    def term_score(word, document):
        document_frequency = sum(word in words for words in tokenised)
        idf = math.log(1 + (4 - document_frequency + 0.5) / (document_frequency + 0.5))
        count = document.count(word)
        return idf * count * (k1 + 1) / (count + k1 * (1 - b + b * len(document) / mean_length))

    expected = []
    for document in tokenised:
        expected.append(sum(term_score(word, document) for word in query.split()))
    (scores,) = searching.bm25([query], documents)
    np.testing.assert_allclose(scores, expected)


def test_codes_are_those_of_sentence_transformers():
    quantize = pytest.importorskip("sentence_transformers").quantize_embeddings
    documents, queries = np.random.default_rng(0).standard_normal((2, 200, 16)).astype(np.float32)
    documents[:, 0] = queries[:5, 1] = 0
    blocks = np.split(documents, 4)
    int8 = Quantiser.calibrated("int8", "buckets", "cosine", blocks)
    binary = Quantiser.calibrated("binary", "buckets", "cosine", blocks)
    decoded = Quantiser.calibrated("int8", "decoded", "cosine", blocks)
    half_a_bucket = np.ptp(documents, axis=0) / 510  # A dimension's range has 255 steps.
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
    estimates = [Estimate.from_percentiles(0, replicates) for replicates in draws]
    widened = resampling.simultaneous(estimates)
    np.testing.assert_allclose([estimate.low for estimate in widened], -reach, atol=0.15)
    np.testing.assert_allclose([estimate.high for estimate in widened], reach, atol=0.15)
