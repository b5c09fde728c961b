"""Retrieval, from users' files and embeddings to the gate.

The set has 40 documents and 21 queries, of which the first 20 are judged. Expected scores come from
trec_eval, run on similarities that each test computes with NumPy. A row number in a message counts
the header as row 1.
"""

import io
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
from scipy import spatial, stats
from support import PAIRS, RETRIEVAL, ROOT, SEARCH, Project, csv_of, needs_mirror, quiet, start

from layerclaims import LayerclaimsError, pairs, retrieval
from layerclaims.claims.pipeline import importing
from layerclaims.claims.pipeline.extracting import Hardware
from layerclaims.cli import extracting
from layerclaims.datasets import downloads
from layerclaims.methods.embeddings.retrieval import reading
from layerclaims.methods.embeddings.retrieval.corpora import CORPORA

DOCUMENTS, QUERIES, GRADES = (
    pd.read_csv(io.StringIO(text), dtype={"id": str, "document_id": str})
    for text in SEARCH.values()
)
QRELS = {
    query_id: dict(zip(rows.document_id, rows.relevance, strict=True))
    for query_id, rows in GRADES.groupby("query_id")
}
RNG = np.random.default_rng(0)
# The vectors of the 40 documents and of the 20 judged queries. Query n is near document n.
DOCUMENT_VECTORS = RNG.standard_normal((40, 16)).astype(np.float32)
QUERY_VECTORS = DOCUMENT_VECTORS[:20] + 1.5 * RNG.standard_normal((20, 16)).astype(np.float32)
# These three hold the documents first, and then the judged queries.
VECTORS = np.vstack([DOCUMENT_VECTORS, QUERY_VECTORS])
IDS = [*DOCUMENTS.id, *QUERIES.id[:20]]
TEXTS = [*DOCUMENTS.text, *QUERIES.text[:20]]
# The lines of the registration that name the set's three files.
THREE = 'documents = "documents.csv"\nqueries = "queries.csv"\njudgements = "judgements.csv"'


@pytest.fixture
def project(tmp_path):
    """A project whose set "own" is a user's three files, with the model "a" and baseline "b"."""
    return start(tmp_path, RETRIEVAL, SEARCH)


def embed(project, name="a", file="e.npz", options=None, **arrays):
    """Import a file of embeddings as a model, and return it. Any `arrays` are saved there first."""
    path = project.root / file
    if arrays:
        np.savez(path, **arrays)
    model = project.study.model(name)
    importing.import_states(model, path, None, {}, quiet(), replace=True, **(options or {}))
    return project.study.model(name)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def cosines(query_vectors=QUERY_VECTORS, document_vectors=DOCUMENT_VECTORS):
    """Return the cosine similarities, with the shape (queries, documents)."""
    return unit(query_vectors) @ unit(document_vectors).T


def ndcg(scores, queries=slice(None), allowed=None):
    """Return trec_eval's mean nDCG@10 for scores of shape (queries, documents), as an approx.

    `queries` picks those to average. `allowed` maps a query's id to the documents it may rank.
    """
    run = {}
    for query_id, row in zip(QUERIES.id[:20][queries], scores[queries], strict=True):
        run[query_id] = {}
        for document_id, score in zip(DOCUMENTS.id, row, strict=True):
            if not allowed or document_id in allowed[query_id]:
                run[query_id][document_id] = float(score)
    by_query = pytrec_eval.RelevanceEvaluator(QRELS, {"ndcg_cut.10"}).evaluate(run)
    return pytest.approx(np.mean([measures["ndcg_cut_10"] for measures in by_query.values()]))


def test_every_option_scores_as_trec_eval_does_on_sentence_transformers_codes(project):
    quantize = pytest.importorskip("sentence_transformers").quantize_embeddings
    project.edit(
        "widths = [4]", 'widths = [8]\nprecisions = ["int8", "binary"]\nrescore = 2\ndepth = 10'
    )
    project.edit("depth = 10", 'depth = 10\nint8 = "buckets"')
    model = embed(project, embeddings=VECTORS, ids=IDS)
    for width in (8, 16):
        queries = unit(QUERY_VECTORS[:, :width])
        documents = unit(DOCUMENT_VECTORS[:, :width])
        query_codes = quantize(queries, "int8", calibration_embeddings=documents).astype(int)
        document_codes = quantize(documents, "int8", calibration_embeddings=documents).astype(int)
        hamming = np.sum((queries[:, None] > 0) != (documents > 0), axis=-1)
        for precision, scores, stored_documents in (
            ("float32", queries @ documents.T, documents),
            ("int8", query_codes @ document_codes.T, document_codes * np.ptp(documents, axis=0)),
            ("binary", -hamming, documents > 0),
        ):
            quality = retrieval.quality(model, "own", "ndcg@10", -1, width, precision)
            assert quality.value == ndcg(scores)

            # The unquantised query reorders the best `rescore` × `depth` = 20 documents.
            candidates = {
                query_id: set(DOCUMENTS.id[np.argsort(row, stable=True)[-20:]])
                for query_id, row in zip(QRELS, scores, strict=True)
            }
            rescored = retrieval.quality(model, width=width, precision=precision, rescore=True)
            assert rescored.value == ndcg(queries @ stored_documents.T, allowed=candidates)


def test_views_overlap_and_wins_match_their_definitions(project):
    project.edit(THREE, f"{THREE}\nhard_negatives = 2")
    project.extend(
        '[stimuli.views]\nc = { centred = true, dimensions = ["50%", "100%"] }\ne.equalised = 2'
    )
    model = embed(project, embeddings=VECTORS, ids=IDS)

    # The view "c" subtracts the mean document, and keeps the last 8 of the 16 dimensions.
    mean_document = DOCUMENT_VECTORS.mean(0)
    centred = cosines(
        (QUERY_VECTORS - mean_document)[:, 8:], (DOCUMENT_VECTORS - mean_document)[:, 8:]
    )
    assert retrieval.quality(model, view="c").value == ndcg(centred)
    with pytest.raises(LayerclaimsError, match=r"Pass `view` without .* `rescore`"):
        retrieval.quality(model, view="c", rescore=True)

    # The view "e" gives each half of a vector unit norm.
    first_halves = cosines(QUERY_VECTORS[:, :8], DOCUMENT_VECTORS[:, :8])
    second_halves = cosines(QUERY_VECTORS[:, 8:], DOCUMENT_VECTORS[:, 8:])
    assert retrieval.quality(model, view="e").value == ndcg(first_halves + second_halves)

    full = cosines()
    shared_counts = []
    for full_order, centred_order in zip(full.argsort(), centred.argsort(), strict=True):
        shared_counts.append(len(set(full_order[-10:]) & set(centred_order[-10:])))
    overlap = retrieval.quality(model, metric="overlap@10", view="c")
    assert overlap.value == pytest.approx(np.mean(shared_counts) / 10)

    # A win is a relevant document that scores above a hard negative.
    collection = project.study.kind.collection("own")
    wins = []
    for query, positions in enumerate(collection.hard_negatives):
        negatives = [int(collection.documents[position].id) for position in positions]
        grades = QRELS[f"q{query:02}"]
        relevant = [int(document_id) for document_id, grade in grades.items() if grade > 0]
        # Text n ends in the word "t{n % 7}", and BM25 picks documents that share the query's.
        assert {document % 7 for document in negatives} == {query % 7}
        assert not set(negatives) & set(relevant)
        wins.append(np.mean(full[query, relevant][:, None] > full[query, negatives]))
    np.testing.assert_allclose(retrieval.by_query(model, metric="wins"), wins)


def test_beirs_folder_and_trecs_qrels_are_the_same_collection_as_the_tables(project):
    before = project.study.kind.data_digests()
    (project.root / "beir/qrels").mkdir(parents=True)
    corpus = DOCUMENTS.assign(title="doc", text=DOCUMENTS.text.str[4:])
    for name, table in {"corpus": corpus, "queries": QUERIES}.items():
        table = table.rename(columns={"id": "_id"})[::-1]
        table.to_json(project.root / f"beir/{name}.jsonl", orient="records", lines=True)
    GRADES.iloc[:, :3].to_csv(
        project.root / "beir/qrels/test.tsv",
        sep="\t",
        index=False,
        header=["query-id", "corpus-id", "score"],
    )
    lines = [
        f"{query} 0  {document}\t{grade}\r\n" for query, document, grade, _ in GRADES.to_numpy()
    ]
    (project.root / "qrels").write_text("".join(lines))
    project.edit("judgements.csv", "qrels")
    assert project.study.kind.data_digests() == before
    project.edit(THREE.replace("judgements.csv", "qrels"), 'folder = "beir"')
    assert project.study.kind.data_digests() == before


def test_with_a_single_table_a_query_ranks_only_the_documents_listed_for_it(project):
    table = GRADES.assign(query="ask " + GRADES.query_id, document="doc " + GRADES.document_id)
    table[["query", "document", "relevance"]].to_excel(project.root / "table.xlsx", index=False)
    project.edit(THREE, 'file = "table.xlsx"')
    document_texts = [f"doc {document_id}" for document_id in IDS[:40]]
    query_texts = [f"ask {query_id}" for query_id in IDS[40:]]
    model = embed(project, embeddings=VECTORS, texts=document_texts + query_texts)
    assert retrieval.quality(model).value == ndcg(cosines(), allowed=QRELS)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("judgements.csv", "q07,007", "q07,7", "row 16 judges the document '7'.*007 is not 7"),
        ("judgements.csv", "q07,007", "q99,007", "row 16 judges the query 'q99'"),
        (
            "judgements.csv",
            "q07,027",
            "q07,007",
            "row 17 grades a document 0.*earlier row grades 2",
        ),
        ("judgements.csv", "007,2", "007,high", "row 16 has the relevance 'high'"),
        ("documents.csv", "008,", "007,", "row 10 repeats the id '007' of row 9"),
        ("documents.csv", "doc 7 t0", " ", "row 9 has no text.*skip_empty"),
        ("queries.csv", "ask 7 t0", "", "row 9 has no query"),
        ("queries.csv", "q08,", ",", "row 10 has no id"),
    ],
)
def test_a_bad_row_is_named(project, file, old, new, message):
    project.edit(old, new, project.root / file)
    with pytest.raises(LayerclaimsError, match=f"{file}: {message}"):
        project.study.kind.stimuli()


def test_too_many_documents_are_refused(project, monkeypatch):
    monkeypatch.setattr(reading, "DOCUMENT_LIMIT", reading.DOCUMENT_LIMIT._replace(rows=39))
    with pytest.raises(
        LayerclaimsError, match=r"documents\.csv: has more than 39 rows. Set `sample`"
    ):
        project.study.kind.stimuli()


@pytest.mark.parametrize("suffix", ["csv", "jsonl.gz", "parquet"])
@pytest.mark.parametrize("limit", [{"rows": 99}, {"bytes": 999}])
def test_a_corpus_past_the_limit_is_sampled_as_it_is_read(project, monkeypatch, suffix, limit):
    table = pd.DataFrame({"id": [f"{n:03}" for n in range(300)]})
    table = table.assign(text='a "b",\n' + table.id)
    path = project.root / f"many.{suffix}"
    if suffix == "jsonl.gz":
        table.to_json(path, orient="records", lines=True)
    else:
        getattr(table, f"to_{suffix}")(path, index=False)
    project.edit('"documents.csv"', f'"{path.name}"\nsample = 60')
    stimuli_within_limit = project.study.kind.stimuli()
    assert len(stimuli_within_limit) == 60 + 20  # the sampled documents and the judged queries

    monkeypatch.setattr(reading, "DOCUMENT_LIMIT", reading.DOCUMENT_LIMIT._replace(**limit))
    assert project.study.kind.stimuli() == stimuli_within_limit
    assert "sample keeps 60 of 300 documents" in project.study.kind.set_coverage("own")


def test_a_query_with_nothing_relevant_scores_0_and_one_with_no_judgement_is_counted(project):
    project.edit("q00,000,2", "q00,000,0", project.root / "judgements.csv")
    model = embed(project, embeddings=VECTORS, ids=IDS)
    mean_of_other_19 = ndcg(cosines(), slice(1, None)).expected
    assert retrieval.quality(model).value == pytest.approx(mean_of_other_19 * 19 / 20)
    remarks = " ".join(model.remarks())
    assert "skip_unjudged leaves out 1 of 21 queries" in remarks
    assert "1 of 20 queries have nothing relevant" in remarks
    project.edit(THREE, f"{THREE}\nskip_unjudged = false")
    with pytest.raises(LayerclaimsError, match=r"queries\.csv: row 22 has no judgement"):
        project.study.kind.stimuli()


@pytest.mark.parametrize(("row", "key"), [("", "absent_documents"), ("007,,x7\n", "skip_empty")])
def test_a_judged_document_that_cannot_be_searched_is_a_miss(project, row, key):
    project.edit("007,doc 7 t0,x7\n", row, project.root / "documents.csv")
    with pytest.raises(LayerclaimsError, match=f"set {key} = true"):
        project.study.kind.stimuli()
    project.edit(THREE, f"{THREE}\n{key} = true\nsample = 39\nhard_negatives = 1")
    model = embed(project, e=VECTORS, ids=IDS)
    allowed = dict.fromkeys(QRELS, set(IDS) - {"007"})
    assert retrieval.quality(model).value == ndcg(cosines(), allowed=allowed)
    assert any(key in remark and " 1 " in remark for remark in model.remarks())


def move_to_beir_folder(project, query_ids, grades):
    """Move the set to a folder in BEIR's layout, with new query ids. Return the keys of VECTORS."""
    folder = project.root / "beir"
    (folder / "qrels").mkdir(parents=True)
    for name, table in {"corpus": DOCUMENTS, "queries": QUERIES[:20].assign(id=query_ids)}.items():
        records = table.rename(columns={"id": "_id"})
        records.to_json(folder / f"{name}.jsonl", orient="records", lines=True)
    new_ids = dict(zip(QUERIES.id[:20], query_ids, strict=True))
    grades.iloc[:, :3].replace(new_ids).to_csv(folder / "qrels/test.tsv", sep="\t", index=False)
    project.edit(THREE, 'folder = "beir"')

    document_keys = [f"document:{document_id}" for document_id in DOCUMENTS.id]
    return document_keys + [f"query:{query_id}" for query_id in query_ids]


def test_in_beirs_folder_a_query_skips_the_document_of_its_id_whatever_their_texts(project):
    # Every query takes a document's id. Only the first two take that of their relevant document.
    query_ids = [IDS[0], IDS[1], *IDS[3:20], IDS[2]]
    keys = move_to_beir_folder(project, query_ids, GRADES)
    allowed = {old_id: set(IDS) - {new_id} for old_id, new_id in zip(QRELS, query_ids, strict=True)}
    skipping = embed(project, e=VECTORS, ids=keys)
    assert retrieval.quality(skipping).value == ndcg(cosines(), allowed=allowed)

    project.edit('"beir"', '"beir"\nignore_identical_ids = false')
    not_skipping = embed(project, e=VECTORS, ids=keys)
    assert retrieval.quality(not_skipping).value == ndcg(cosines())


def test_beirs_default_is_refused_if_it_would_skip_every_querys_relevant_document(project):
    move_to_beir_folder(project, IDS[:20], GRADES)
    with pytest.raises(LayerclaimsError, match="Set ignore_identical_ids = false"):
        project.study.kind.stimuli()


def test_embeddings_are_found_by_their_keys_in_any_order_and_file(project):
    expected = ndcg(cosines())
    order = RNG.permutation(60)
    table = pd.DataFrame({"id": IDS, "text": TEXTS}).iloc[order]
    np.save(project.root / "e.npy", VECTORS[order])
    table[["id"]].to_csv(project.root / "keys.csv", index=False)
    table = table.assign(embedding=VECTORS[order].tolist())
    table.drop(columns="id").to_json(project.root / "e.jsonl", orient="records", lines=True)
    table.to_parquet(project.root / "e.parquet")
    options_by_file = {"e.npy": {"keys": project.root / "keys.csv"}, "e.jsonl": {}, "e.parquet": {}}
    for file, options in options_by_file.items():
        model = embed(project, file=file, options=options)
        assert retrieval.quality(model).value == expected


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"e": VECTORS}, "nothing says whose each is"),
        ({"e": VECTORS[1:], "ids": IDS[1:]}, "lacks the id 'document:000', of .*row 2"),
        ({"e": VECTORS[1:], "ids": IDS}, "59 embeddings and 60 keys"),
        ({"e": VECTORS, "ids": [IDS[1], *IDS[1:]]}, "rows 1 and 2 share the id '001'"),
        ({"e": VECTORS, "ids": IDS, "texts": [*TEXTS[:-1], "old"]}, "row 60 is of the text 'old'"),
        (
            {"e": np.vstack([DOCUMENT_VECTORS, QUERY_VECTORS[[0] * 20]]), "ids": IDS},
            "every query has the same vector",
        ),
        ({"e": np.stack([VECTORS, VECTORS**0], 1), "ids": IDS}, "every document has the same"),
        ({"e": np.stack([0 * VECTORS, VECTORS], 1), "ids": IDS}, "all zeros at layer 0"),
        ({"e": VECTORS * np.nan, "ids": IDS}, "not finite"),
        ({"e": VECTORS, "ids": np.array(IDS, object)}, "no pickled objects"),
        ({"e": VECTORS * (np.arange(60) != 1)[:, None], "ids": IDS}, "row 3 is all zeros"),
        (
            {"e": np.packbits(VECTORS > 0, axis=1), "ids": IDS},
            "unsigned bytes. Pass --integers bits",
        ),
        (
            {"e": (np.packbits(VECTORS > 0, axis=1) - 128).astype(np.int8), "ids": IDS},
            "holds bytes. Pass --integers values",
        ),
    ],
)
def test_doubtful_embeddings_are_refused(project, arrays, message):
    with pytest.raises(LayerclaimsError, match=message):
        embed(project, **arrays)


def test_an_id_that_a_query_and_a_document_share_must_say_which(project):
    for file in ("queries.csv", "judgements.csv"):
        project.edit("q00,", "000,", project.root / file)
    with pytest.raises(LayerclaimsError, match="would serve both"):
        embed(project, e=VECTORS, ids=IDS)
    model = embed(project, e=VECTORS, ids=[key.replace("q00", "query:000") for key in IDS])
    assert retrieval.quality(model).value == ndcg(cosines())


def test_bytes_are_read_as_values_or_as_bits(project):
    signed = (30 * VECTORS).round().astype(np.int8)
    expected = ndcg(cosines(signed[40:].astype(float), signed[:40].astype(float)))
    model = embed(project, options={"integers": "values"}, e=signed, ids=IDS)
    assert retrieval.quality(model).value == expected

    unsigned = signed.view(np.uint8) ^ 128  # Flipping the top bit adds 128 to each value.
    model = embed(project, options={"integers": "offset"}, e=unsigned, ids=IDS)
    assert retrieval.quality(model).value == expected

    packed = np.packbits(VECTORS > 0, axis=1)
    for stored in (packed, (packed - 128).astype(np.int8)):
        model = embed(project, options={"integers": "bits"}, e=stored, ids=IDS)
        assert retrieval.quality(model).value == ndcg(
            np.sign(QUERY_VECTORS) @ np.sign(DOCUMENT_VECTORS).T
        )
        assert "its states are in binary" in model.remarks()


def test_floats_of_0_and_1_are_read_as_values_and_not_as_bits(project):
    # Every vector has eight ones, so all have one norm and their cosines tie exactly.
    vectors = np.where(np.sort(VECTORS)[:, [7]] < VECTORS, 1.0, 0)
    model = embed(project, e=vectors, ids=IDS)
    assert retrieval.quality(model).value == ndcg(vectors[40:] @ vectors[:40].T)


@pytest.mark.parametrize(
    ("similarity", "metric"),
    [("euclidean", "euclidean"), ("manhattan", "cityblock"), ("dot", None)],
)
def test_imported_vectors_are_compared_as_the_registration_says(project, similarity, metric):
    vectors = VECTORS * np.geomspace(0.1, 10, 60)[:, None]  # Unequal norms set cosines apart.
    documents, queries = np.split(vectors, [40])
    project.extend(f'[models.a]\nsimilarity = "{similarity}"')
    quality = retrieval.quality(embed(project, e=vectors, ids=IDS))
    if similarity == "dot":
        assert quality.value == ndcg(queries @ documents.T)
    else:
        assert quality.value == ndcg(-spatial.distance.cdist(queries, documents, metric))
    assert quality.value != ndcg(cosines(queries, documents))


def test_int8_is_decoded_as_a_vector_store_does(project):
    project.edit("widths = [4]", 'precisions = ["int8"]')
    documents, queries = np.split(unit(VECTORS + 3 * np.eye(16)[0]), [40])
    lowest = documents.min(axis=0)
    bucket_width = np.ptp(documents, axis=0) / 255

    def middle_of_bucket(vectors):
        buckets = np.clip((vectors - lowest) // bucket_width, 0, 255)
        return lowest + bucket_width * (buckets + 0.5)

    model = embed(project, e=np.vstack([documents, queries]), ids=IDS)
    scores = middle_of_bucket(queries) @ middle_of_bucket(documents).T
    assert retrieval.quality(model, precision="int8").value == ndcg(scores)


def test_a_query_that_is_a_document_does_not_find_itself(project):
    with (project.root / "documents.csv").open("a") as file:
        for query_id, text in QUERIES[["id", "text"]][:20].values:
            file.write(f"{query_id},{text},x\n")
    document_keys = [f"document:{document_id}" for document_id in IDS]
    query_keys = [f"query:{query_id}" for query_id in IDS[40:]]
    model = embed(project, e=np.vstack([VECTORS, QUERY_VECTORS]), ids=document_keys + query_keys)

    # Query n is also document 40 + n, which the penalty sends to the end of its ranking.
    scores = cosines(QUERY_VECTORS, VECTORS) - 9 * np.eye(20, 60, 40)
    run = {}
    for query_id, row in zip(QRELS, scores, strict=True):
        run[query_id] = dict(zip(IDS, row.tolist(), strict=True))
    by_query = pytrec_eval.RelevanceEvaluator(QRELS, {"ndcg_cut.10"}).evaluate(run)
    expected = {query_id: measures["ndcg_cut_10"] for query_id, measures in by_query.items()}
    assert dict(retrieval.by_query(model)) == pytest.approx(expected)


def test_a_gate_cannot_leave_its_segments_unjudged(project):
    project.edit(THREE, f'{THREE}\nsegment = "topic"')
    model = embed(project, e=VECTORS, ids=IDS)
    (origin,) = retrieval.quality(model, segment="a").origins
    assert origin.units == 10  # the segment's queries, which a note on sample size would quote
    project.edit('parts = "sets"', 'settings.name = "own"')
    with pytest.raises(LayerclaimsError, match="no claim that must hold judges these segments"):
        project.study.meaning()


def test_the_queries_that_regress_are_those_of_the_claims_segment(project):
    project.edit(THREE, f'{THREE}\nsegment = "topic"')
    project.edit('parts = "sets"', 'parts = "sets"\nsettings.segment = "a"')
    embed(project, "b", e=np.vstack([DOCUMENT_VECTORS, DOCUMENT_VECTORS[:20]]), ids=IDS)
    embed(project, "a", e=np.vstack([DOCUMENT_VECTORS, -DOCUMENT_VECTORS[:20]]), ids=IDS)
    rows = retrieval.regressions(project.study, "no-worse", count=20).rows
    listed_queries = {row[1] for row in rows}
    assert listed_queries == set(QUERIES[:20].query("topic == 'a'").id)


def test_the_pairs_that_regress_are_those_of_the_claims_segment(tmp_path):
    project = Project(tmp_path, PAIRS)
    scores = np.arange(60) % 6
    rows = [(f"first {i:03}", f"second {i:03}", scores[i], "xy"[i >= 30]) for i in range(60)]
    (tmp_path / "pairs.csv").write_text(csv_of("sentence1,sentence2,score,language", rows))
    project.edit("dimensions = true", 'segment = "language"')
    project.edit('metric = "spearman" }', 'segment = "x" }\nparts = "sets"')
    for seed, name in enumerate("ab"):
        project.add(name, np.random.default_rng(seed).standard_normal((120, 3, 16)))
    regressions = pairs.regressions(project.study, "no-worse", count=60)
    row_numbers = [row[1] for row in regressions.rows]
    assert max(row_numbers) <= 31  # The 30 pairs of "x" are rows 2 to 31 of the file.


def test_no_width_passes_while_a_segment_fails(tmp_path):
    project = Project(tmp_path, PAIRS)
    scores = np.arange(400) % 6
    rows = [(f"first {i:03}", f"second {i:03}", scores[i], "xy"[i < 20]) for i in range(400)]
    (tmp_path / "pairs.csv").write_text(csv_of("sentence1,sentence2,score,language", rows))
    project.edit("dimensions = true", 'segment = "language"')
    project.edit("above = -0.1 }", 'above = -0.3, interval = true }\nparts = "sets"')
    first = RNG.standard_normal((400, 3, 16))
    second = first * scores[:, None, None] + RNG.standard_normal(first.shape)
    project.add("b", np.vstack([first, second]))
    second[:20] *= -1  # This spoils the small segment "y", but not the set as a whole.
    model = project.add("a", np.vstack([first, second]))
    assert pairs.change_from_baseline(model).low > -0.3
    assert pairs.cheapest(project.study, "no-worse").lead.startswith("No way to serve a can be")


def test_the_gate_fails_on_the_one_segment_that_got_worse_and_says_how(preloaded, pytester):
    project = start(pytester.path, RETRIEVAL.replace(THREE, f'{THREE}\nsegment = "topic"'), SEARCH)
    project.edit("above = -0.1", "above = -0.4")  # ten queries cannot rule out a smaller loss
    scaffold = ROOT / "src/layerclaims/scaffolds/retrieval-gate/tests/claims/test_retrieval_gate.py"
    project.tests.write_text(scaffold.read_text().replace("non-inferior", "no-worse"))
    # The baseline's query n is document n. The candidate negates the odd ones, whose topic is "b".
    baseline_queries = DOCUMENT_VECTORS[:20]
    worse_queries = baseline_queries * np.where(np.arange(20) % 2, -1, 1)[:, None]
    embed(project, "b", e=np.vstack([DOCUMENT_VECTORS, baseline_queries]), ids=IDS)
    model = embed(project, "a", e=np.vstack([DOCUMENT_VECTORS, worse_queries]), ids=IDS)
    assert pytester.runpytest("-p", "no:hypothesispytest").ret == 1
    verdicts = {cell["part"]: cell["verdict"] for cell in project.cells()}
    assert verdicts == {"own": "inconclusive", "own: a": "supported", "own: b": "inconclusive"}

    topic_b = slice(1, None, 2)
    before = ndcg(cosines(baseline_queries), topic_b).expected
    after = ndcg(cosines(worse_queries), topic_b).expected
    summary = (project.latest / "summary.md").read_text("utf-8")
    assert f"{after:.4f} against {before:.4f}" in summary
    assert f"{after - before:.4g}" in summary
    assert "above -0.4" in summary

    # The text of a query or a document is shown only on request.
    reports = "".join(path.read_text() for path in project.latest.glob("*.*"))
    assert not re.search(r"(ask|doc) \d", reports)
    regressions = retrieval.regressions(model.study, "no-worse", quote=True)
    _, quoted_query, _, _, _, ranked_first = regressions.rows[0]
    query_number = int(quoted_query.split()[2])  # as in "q07: ask 7 t0"
    nearest_document = (worse_queries @ unit(DOCUMENT_VECTORS).T)[query_number].argmax()
    assert ranked_first.startswith(f"{nearest_document:03}: doc")


def test_the_cheapest_option_is_the_smallest_that_passes(project):
    project.edit("widths = [4]", 'widths = [1, 16]\nprecisions = ["binary"]')
    project.edit("above = -0.1", "above = -0.25")
    # Only the first 16 of the 64 dimensions hold anything, and a float32 takes 4 bytes.
    padded = np.hstack([VECTORS, np.zeros((60, 48), np.float32)])
    for name in "ab":
        embed(project, name, e=padded, ids=IDS)
    lead = retrieval.cheapest(project.study, "no-worse").lead
    assert "passes is 16 dimensions in float32." in lead
    assert "takes 64 bytes, where a full one takes 256" in lead


def test_no_change_in_twenty_queries_does_not_pass(project):
    for name in "ab":
        embed(project, name, e=VECTORS, ids=IDS)
    change = retrieval.change_from_baseline(project.study.model("a"))
    assert change.value == 0
    # Seeing no change in 20 queries cannot rule out that this share of all queries changes.
    unseen_share = stats.binomtest(0, 20).proportion_ci().high
    assert change.low < -unseen_share < change.value


def test_extract_leaves_an_imported_model_alone(project):
    for name in "ab":
        embed(project, name, e=VECTORS, ids=IDS)
    console = quiet()
    extracting.extract(project.study, [], None, {}, Hardware(), console)
    assert console.file.getvalue().count("left alone, as its states were imported") == 2


def test_a_stale_import_is_to_be_imported_again(project):
    embed(project, "a", e=VECTORS, ids=IDS)
    project.edit("widths = [4]", "widths = [2]")
    with pytest.raises(LayerclaimsError, match=r"Run `layerclaims import \S+ FILE --model a`"):
        project.study.model("a").fixture()


def test_with_too_few_queries_the_gates_exhibits_say_so_once(project):
    project.edit("min_queries = 5", "min_queries = 21")
    for name in "ab":
        embed(project, name, e=VECTORS, ids=IDS)
    table = retrieval.cheapest(project.study, "no-worse")
    chart = retrieval.tradeoff(project.study, "no-worse")
    assert table.rows == []
    assert "can be judged. Undefined: too few queries: 20, and min_queries is 21" in table.lead
    assert "no score" in chart.figure.axes[0].get_title("left")


def test_pairs_take_an_exit_layer_a_precision_a_segment_and_keyed_embeddings(tmp_path):
    rng = np.random.default_rng(0)
    project = Project(tmp_path, PAIRS)
    scores = rng.integers(0, 6, 60)
    rows = [(f"first {i:03}", f"second {i:03}", scores[i], "xy"[i % 2]) for i in range(60)]
    (tmp_path / "pairs.csv").write_text(csv_of("sentence1,sentence2,score,language", rows))
    project.edit("slices = 3", 'slices = 2\nlayers = [1]\nprecisions = ["binary"]')
    project.edit("dimensions = true", 'segment = "language"')
    project.edit("must_hold = true", 'parts = "sets"')
    states = rng.standard_normal((120, 3, 16)).astype(np.float32)
    # `cheapest` lists nothing unless the model beats chance, so a high score makes a pair alike.
    states[60:] += 0.2 * scores[:, None, None] * states[:60]
    model = project.add("a", states)
    assert project.study.registration.claims["no-worse"].part_names == ["own", "own: x", "own: y"]

    # The segment "y" is the odd pairs, and a binary similarity counts the signs that agree.
    first, second = np.split(states, 2)
    sign_agreement = np.sum(np.sign(first * second)[1::2, 1, :8], axis=1)
    quality = pairs.quality(model, width=8, layer=1, precision="binary", segment="y")
    assert quality.value == pytest.approx(stats.spearmanr(sign_agreement, scores[1::2])[0])

    texts = [row[side] for side in (0, 1) for row in rows]
    baseline = embed(project, "b", e=states[::-1, 2], texts=texts[::-1])
    pair_cosines = np.sum(unit(first[:, 2]) * unit(second[:, 2]), 1)
    assert pairs.quality(baseline).value == pytest.approx(stats.spearmanr(pair_cosines, scores)[0])

    # There is a row for each of two layers, two widths and two precisions.
    assert len(pairs.cheapest(project.study, "no-worse").rows) == 8


@needs_mirror
def test_scifact_is_pinned_by_its_content_whatever_the_archives_line_ends(tmp_path):
    with zipfile.ZipFile(tmp_path / "scifact.zip", "w") as archive:
        for path in downloads.mirror().glob("scifact/**/*.*"):
            text = path.read_text("utf-8").replace("\n", "\r\n")
            archive.writestr(str(path.relative_to(downloads.mirror())), text)
    assert CORPORA["scifact"].download.is_genuine(tmp_path / "scifact.zip")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "scifact.zip").read_bytes()[:9999])
    assert not CORPORA["scifact"].download.is_genuine(tmp_path / "cut.zip")


def test_a_query_that_is_listed_many_times_counts_once(project):
    table = QUERIES.assign(text=np.resize(["a", "b", "A ", "c"], 21))
    table.to_csv(project.root / "queries.csv", index=False)
    quality = retrieval.quality(embed(project, e=VECTORS, ids=IDS))
    assert "there are 3 groups" in str(quality.defect)  # "a" and "A " are one query.
