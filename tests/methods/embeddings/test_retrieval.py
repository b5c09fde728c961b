"""Retrieval, from users' files and embeddings to the gate."""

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
D = RNG.standard_normal((40, 16)).astype(np.float32)
Q = D[:20] + 1.5 * RNG.standard_normal((20, 16)).astype(np.float32)
IDS, VECTORS = [*DOCUMENTS.id, *QUERIES.id[:20]], np.vstack([D, Q])
TEXTS = [*DOCUMENTS.text, *QUERIES.text[:20]]
# The lines of the registration that name the set's three files.
THREE = 'documents = "documents.csv"\nqueries = "queries.csv"\njudgements = "judgements.csv"'


@pytest.fixture
def own(tmp_path):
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


def test_every_option_scores_as_trec_eval_does_on_sentence_transformers_codes(own):
    quantize = pytest.importorskip("sentence_transformers").quantize_embeddings
    own.edit(
        "widths = [4]", 'widths = [8]\nprecisions = ["int8", "binary"]\nrescore = 2\ndepth = 10'
    )
    own.edit("depth = 10", 'depth = 10\nint8 = "buckets"')
    model = embed(own, embeddings=VECTORS, ids=IDS)
    for width in (8, 16):
        q, d = unit(Q[:, :width]), unit(D[:, :width])
        q8, d8 = (quantize(each, "int8", calibration_embeddings=d).astype(int) for each in (q, d))
        hamming = np.sum((q[:, None] > 0) != (d > 0), axis=-1)
        for precision, scores, stored in (
            ("float32", q @ d.T, d),
            ("int8", q8 @ d8.T, d8 * np.ptp(d, axis=0)),
            ("binary", -hamming, d > 0),
        ):
            assert retrieval.quality(model, "own", "ndcg@10", -1, width, precision).value == ndcg(
                scores
            )
            found = {
                name: set(DOCUMENTS.id[np.argsort(row, stable=True)[-20:]])
                for name, row in zip(QRELS, scores, strict=True)
            }
            rescored = retrieval.quality(model, width=width, precision=precision, rescore=True)
            assert rescored.value == ndcg(q @ stored.T, allowed=found)


def test_views_overlap_and_wins_are_their_definitions(own):
    own.edit(THREE, f"{THREE}\nhard_negatives = 2")
    own.extend(
        '[stimuli.views]\nc = { centred = true, dimensions = ["50%", "100%"] }\ne.equalised = 2'
    )
    model, full = embed(own, embeddings=VECTORS, ids=IDS), unit(Q) @ unit(D).T
    centred = unit((Q - D.mean(0))[:, 8:]) @ unit((D - D.mean(0))[:, 8:]).T
    assert retrieval.quality(model, view="c").value == ndcg(centred)
    with pytest.raises(LayerclaimsError, match=r"Pass `view` without .* `rescore`"):
        retrieval.quality(model, view="c", rescore=True)
    assert retrieval.quality(model, view="e").value == ndcg(
        sum(unit(Q[:, s]) @ unit(D[:, s]).T for s in (slice(8), slice(8, 16)))
    )
    shared = [
        len(set(a[-10:]) & set(b[-10:]))
        for a, b in zip(full.argsort(), centred.argsort(), strict=True)
    ]
    assert retrieval.quality(model, metric="overlap@10", view="c").value == pytest.approx(
        np.mean(shared) / 10
    )
    found, wins = own.study.kind.collection("own"), []
    for query, places in enumerate(found.hard_negatives):
        negatives = [int(found.documents[place].id) for place in places]
        relevant = [int(d) for d, grade in QRELS[f"q{query:02}"].items() if grade > 0]
        assert {each % 7 for each in negatives} == {query % 7}  # they share its rarest word
        assert not set(negatives) & set(relevant)
        wins.append(np.mean(full[query, relevant][:, None] > full[query, negatives]))
    np.testing.assert_allclose(retrieval.by_query(model, metric="wins"), wins)


def test_beirs_folder_and_trecs_qrels_are_the_same_collection_as_the_tables(own):
    before = own.study.kind.data_digests()
    (own.root / "beir/qrels").mkdir(parents=True)
    corpus = DOCUMENTS.assign(title="doc", text=DOCUMENTS.text.str[4:])
    for name, table in {"corpus": corpus, "queries": QUERIES}.items():
        table = table.rename(columns={"id": "_id"})[::-1]
        table.to_json(own.root / f"beir/{name}.jsonl", orient="records", lines=True)
    GRADES.iloc[:, :3].to_csv(
        own.root / "beir/qrels/test.tsv",
        sep="\t",
        index=False,
        header=["query-id", "corpus-id", "score"],
    )
    (own.root / "qrels").write_text(
        "".join(f"{q} 0  {d}\t{g}\r\n" for q, d, g, _ in GRADES.to_numpy())
    )
    own.edit("judgements.csv", "qrels")
    assert own.study.kind.data_digests() == before
    own.edit(THREE.replace("judgements.csv", "qrels"), 'folder = "beir"')
    assert own.study.kind.data_digests() == before


def test_one_table_is_ranked_within_each_query(own):
    table = GRADES.assign(query="ask " + GRADES.query_id, document="doc " + GRADES.document_id)
    table[["query", "document", "relevance"]].to_excel(own.root / "table.xlsx", index=False)
    own.edit(THREE, 'file = "table.xlsx"')
    names = [f"{'ask' if 'q' in each else 'doc'} {each}" for each in IDS]
    model = embed(own, embeddings=VECTORS, texts=names)
    assert retrieval.quality(model).value == ndcg(unit(Q) @ unit(D).T, allowed=QRELS)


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
def test_a_bad_row_is_named(own, file, old, new, message):
    own.edit(old, new, own.root / file)
    with pytest.raises(LayerclaimsError, match=f"{file}: {message}"):
        own.study.kind.stimuli()


def test_too_many_documents_are_refused(own, monkeypatch):
    monkeypatch.setattr(reading, "DOCUMENT_LIMIT", reading.DOCUMENT_LIMIT._replace(rows=39))
    with pytest.raises(
        LayerclaimsError, match=r"documents\.csv: has more than 39 rows. Set `sample`"
    ):
        own.study.kind.stimuli()


@pytest.mark.parametrize("suffix", ["csv", "jsonl.gz", "parquet"])
@pytest.mark.parametrize("limit", [{"rows": 99}, {"bytes": 999}])
def test_a_corpus_past_the_limit_is_sampled_as_it_is_read(own, monkeypatch, suffix, limit):
    table = pd.DataFrame({"id": [f"{n:03}" for n in range(300)]})
    table, path = table.assign(text='a "b",\n' + table.id), own.root / f"many.{suffix}"
    if suffix == "jsonl.gz":
        table.to_json(path, orient="records", lines=True)
    else:
        getattr(table, f"to_{suffix}")(path, index=False)
    own.edit('"documents.csv"', f'"{path.name}"\nsample = 60')
    whole = own.study.kind.stimuli()
    monkeypatch.setattr(reading, "DOCUMENT_LIMIT", reading.DOCUMENT_LIMIT._replace(**limit))
    assert (len(whole), own.study.kind.stimuli()) == (60 + 20, whole)
    assert "sample keeps 60 of 300 documents" in own.study.kind.set_coverage("own")


def test_a_query_with_nothing_relevant_scores_0_and_one_with_no_judgement_is_counted(own):
    own.edit("q00,000,2", "q00,000,0", own.root / "judgements.csv")
    model = embed(own, embeddings=VECTORS, ids=IDS)
    others = ndcg(unit(Q) @ unit(D).T, slice(1, None)).expected
    assert retrieval.quality(model).value == pytest.approx(others * 19 / 20)
    for said in (
        "skip_unjudged leaves out 1 of 21 queries",
        "1 of 20 queries have nothing relevant",
    ):
        assert said in " ".join(model.remarks())
    own.edit(THREE, f"{THREE}\nskip_unjudged = false")
    with pytest.raises(LayerclaimsError, match=r"queries\.csv: row 22 has no judgement"):
        own.study.kind.stimuli()


@pytest.mark.parametrize(("row", "key"), [("", "absent_documents"), ("007,,x7\n", "skip_empty")])
def test_a_judged_document_that_cannot_be_searched_is_a_miss(own, row, key):
    own.edit("007,doc 7 t0,x7\n", row, own.root / "documents.csv")
    with pytest.raises(LayerclaimsError, match=f"set {key} = true"):
        own.study.kind.stimuli()
    own.edit(THREE, f"{THREE}\n{key} = true\nsample = 39\nhard_negatives = 1")
    model, allowed = embed(own, e=VECTORS, ids=IDS), dict.fromkeys(QRELS, set(IDS) - {"007"})
    assert retrieval.quality(model).value == ndcg(unit(Q) @ unit(D).T, allowed=allowed)
    assert any(key in each and " 1 " in each for each in model.remarks())


def beir(project, query_ids, grades):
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


def test_in_beirs_folder_a_query_skips_the_document_of_its_id_whatever_their_texts(own):
    scores = unit(Q) @ unit(D).T
    ids = [IDS[n if n < 2 else (n + 1) % 20] for n in range(20)]
    ids[19] = IDS[2]
    keys, allowed = (
        beir(own, ids, GRADES),
        {q: set(IDS) - {n} for q, n in zip(QRELS, ids, strict=True)},
    )
    assert retrieval.quality(embed(own, e=VECTORS, ids=keys)).value == ndcg(scores, allowed=allowed)
    own.edit('"beir"', '"beir"\nignore_identical_ids = false')
    assert retrieval.quality(embed(own, e=VECTORS, ids=keys)).value == ndcg(scores)


def test_but_not_unasked_if_that_is_how_its_relevant_document_is_named(own):
    beir(own, IDS[:20], GRADES)
    with pytest.raises(LayerclaimsError, match="Set ignore_identical_ids = false"):
        own.study.kind.stimuli()


def test_embeddings_are_found_by_their_keys_in_any_order_and_file(own):
    expected, order = ndcg(unit(Q) @ unit(D).T), RNG.permutation(60)
    table = pd.DataFrame({"id": IDS, "text": TEXTS}).iloc[order]
    np.save(own.root / "e.npy", VECTORS[order])
    table[["id"]].to_csv(own.root / "keys.csv", index=False)
    table = table.assign(embedding=VECTORS[order].tolist())
    table.drop(columns="id").to_json(own.root / "e.jsonl", orient="records", lines=True)
    table.to_parquet(own.root / "e.parquet")
    for file, options in {
        "e.npy": {"keys": own.root / "keys.csv"},
        "e.jsonl": {},
        "e.parquet": {},
    }.items():
        assert retrieval.quality(embed(own, file=file, options=options)).value == expected


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"e": VECTORS}, "nothing says whose each is"),
        ({"e": VECTORS[1:], "ids": IDS[1:]}, "lacks the id 'document:000', of .*row 2"),
        ({"e": VECTORS[1:], "ids": IDS}, "59 embeddings and 60 keys"),
        ({"e": VECTORS, "ids": [IDS[1], *IDS[1:]]}, "rows 1 and 2 share the id '001'"),
        ({"e": VECTORS, "ids": IDS, "texts": [*TEXTS[:-1], "old"]}, "row 60 is of the text 'old'"),
        ({"e": np.vstack([D, Q[[0] * 20]]), "ids": IDS}, "every query has the same vector"),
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
def test_doubtful_embeddings_are_refused(own, arrays, message):
    with pytest.raises(LayerclaimsError, match=message):
        embed(own, **arrays)


def test_an_id_that_a_query_and_a_document_share_must_say_which(own):
    for file in ("queries.csv", "judgements.csv"):
        own.edit("q00,", "000,", own.root / file)
    with pytest.raises(LayerclaimsError, match="would serve both"):
        embed(own, e=VECTORS, ids=IDS)
    model = embed(own, e=VECTORS, ids=[each.replace("q00", "query:000") for each in IDS])
    assert retrieval.quality(model).value == ndcg(unit(Q) @ unit(D).T)


def test_bytes_are_read_as_values_or_as_bits(own):
    values, packed = (30 * VECTORS).round().astype(np.int8), np.packbits(VECTORS > 0, axis=1)
    cosines = unit(values[40:] * 1.0) @ unit(values[:40] * 1.0).T
    assert retrieval.quality(
        embed(own, options={"integers": "values"}, e=values, ids=IDS)
    ).value == ndcg(cosines)
    shifted = embed(own, options={"integers": "offset"}, e=values.view(np.uint8) ^ 128, ids=IDS)
    assert retrieval.quality(shifted).value == ndcg(cosines)
    for stored in (packed, (packed - 128).astype(np.int8)):
        model = embed(own, options={"integers": "bits"}, e=stored, ids=IDS)
        assert retrieval.quality(model).value == ndcg(np.sign(Q) @ np.sign(D).T)
        assert "its states are in binary" in model.remarks()


def test_floats_of_0_and_1_are_numbers_as_they_are(own):
    ones = np.where(np.sort(VECTORS)[:, [7]] < VECTORS, 1.0, 0)  # eight in each, so ties are exact
    assert retrieval.quality(embed(own, e=ones, ids=IDS)).value == ndcg(ones[40:] @ ones[:40].T)


@pytest.mark.parametrize(
    ("similarity", "metric"),
    [("euclidean", "euclidean"), ("manhattan", "cityblock"), ("dot", None)],
)
def test_imported_vectors_are_compared_as_the_registration_says(own, similarity, metric):
    vectors = VECTORS * np.geomspace(0.1, 10, 60)[:, None]
    d, q = np.split(vectors, [40])
    own.extend(f'[models.a]\nsimilarity = "{similarity}"')
    found = retrieval.quality(embed(own, e=vectors, ids=IDS)).value
    assert found == ndcg(-spatial.distance.cdist(q, d, metric) if metric else q @ d.T)
    assert found != ndcg(unit(q) @ unit(d).T)


def test_int8_is_decoded_as_a_vector_store_does(own):
    own.edit("widths = [4]", 'precisions = ["int8"]')
    d, q = np.split(unit(VECTORS + 3 * np.eye(16)[0]), [40])
    low, step = d.min(axis=0), np.ptp(d, axis=0) / 255
    d8, q8 = (low + step * (np.clip((each - low) // step, 0, 255) + 0.5) for each in (d, q))
    model = embed(own, e=np.vstack([d, q]), ids=IDS)
    assert retrieval.quality(model, precision="int8").value == ndcg(q8 @ d8.T)


def test_a_query_that_is_a_document_does_not_find_itself(own):
    with (own.root / "documents.csv").open("a") as file:
        file.writelines(f"{name},{text},x\n" for name, text in QUERIES[["id", "text"]][:20].values)
    ids = [*(f"document:{each}" for each in IDS), *(f"query:{each}" for each in IDS[40:])]
    model = embed(own, e=np.vstack([VECTORS, Q]), ids=ids)
    scores = unit(Q) @ unit(VECTORS).T - 9 * np.eye(20, 60, 40)
    run = {
        q: dict(zip(IDS, row.tolist(), strict=True)) for q, row in zip(QRELS, scores, strict=True)
    }
    found = pytrec_eval.RelevanceEvaluator(QRELS, {"ndcg_cut.10"}).evaluate(run)
    expected = {query: each["ndcg_cut_10"] for query, each in found.items()}
    assert dict(retrieval.by_query(model)) == pytest.approx(expected)


def test_a_gate_cannot_leave_its_segments_unjudged(own):
    own.edit(THREE, f'{THREE}\nsegment = "topic"')
    (origin,) = retrieval.quality(embed(own, e=VECTORS, ids=IDS), segment="a").origins
    assert origin.units == 10  # which a note on how much more data would quote
    own.edit('parts = "sets"', 'settings.name = "own"')
    with pytest.raises(LayerclaimsError, match="no claim that must hold judges these segments"):
        own.study.meaning()


def test_the_queries_that_regress_are_those_of_the_claims_segment(own):
    own.edit(THREE, f'{THREE}\nsegment = "topic"')
    own.edit('parts = "sets"', 'parts = "sets"\nsettings.segment = "a"')
    embed(own, "b", e=np.vstack([D, D[:20]]), ids=IDS)
    embed(own, "a", e=np.vstack([D, -D[:20]]), ids=IDS)
    rows = retrieval.regressions(own.study, "no-worse", count=20).rows
    assert {row[1] for row in rows} == set(QUERIES[:20].query("topic == 'a'").id)


def test_the_pairs_that_regress_are_those_of_the_claims_segment(tmp_path):
    project, scores = Project(tmp_path, PAIRS), np.arange(60) % 6
    rows = [(f"first {i:03}", f"second {i:03}", scores[i], "xy"[i >= 30]) for i in range(60)]
    (tmp_path / "pairs.csv").write_text(csv_of("sentence1,sentence2,score,language", rows))
    project.edit("dimensions = true", 'segment = "language"')
    project.edit('metric = "spearman" }', 'segment = "x" }\nparts = "sets"')
    for seed, name in enumerate("ab"):
        project.add(name, np.random.default_rng(seed).standard_normal((120, 3, 16)))
    listed = [row[1] for row in pairs.regressions(project.study, "no-worse", count=60).rows]
    assert max(listed) <= 31  # the last row of "x", after the header


def test_no_width_passes_while_a_segment_fails(tmp_path):
    own, scores = Project(tmp_path, PAIRS), np.arange(400) % 6
    rows = [(f"first {i:03}", f"second {i:03}", scores[i], "xy"[i < 20]) for i in range(400)]
    (tmp_path / "pairs.csv").write_text(csv_of("sentence1,sentence2,score,language", rows))
    own.edit("dimensions = true", 'segment = "language"')
    own.edit("above = -0.1 }", 'above = -0.3, interval = true }\nparts = "sets"')
    first = RNG.standard_normal((400, 3, 16))
    second = first * scores[:, None, None] + RNG.standard_normal(first.shape)
    own.add("b", np.vstack([first, second]))
    second[:20] *= -1
    model = own.add("a", np.vstack([first, second]))
    assert pairs.change_from_baseline(model).low > -0.3
    assert pairs.cheapest(own.study, "no-worse").lead.startswith("No way to serve a can be")


def test_the_gate_fails_on_the_one_segment_that_got_worse_and_says_how(preloaded, pytester):
    own = start(pytester.path, RETRIEVAL.replace(THREE, f'{THREE}\nsegment = "topic"'), SEARCH)
    own.edit("above = -0.1", "above = -0.4")  # ten queries cannot rule out a smaller loss
    scaffold = ROOT / "src/layerclaims/scaffolds/retrieval-gate/tests/claims/test_retrieval_gate.py"
    own.tests.write_text(scaffold.read_text().replace("non-inferior", "no-worse"))
    worse = D[:20] * np.where(np.arange(20) % 2, -1, 1)[:, None]
    embed(own, "b", e=np.vstack([D, D[:20]]), ids=IDS)
    model = embed(own, "a", e=np.vstack([D, worse]), ids=IDS)
    assert pytester.runpytest("-p", "no:hypothesispytest").ret == 1
    cells = {cell["part"]: cell["verdict"] for cell in own.cells()}
    assert cells == {"own": "inconclusive", "own: a": "supported", "own: b": "inconclusive"}
    before, after = (ndcg(unit(q) @ unit(D).T, slice(1, None, 2)).expected for q in (D[:20], worse))
    summary = (own.latest / "summary.md").read_text("utf-8")
    for said in (f"{after:.4f} against {before:.4f}", f"{after - before:.4g}", "above -0.4"):
        assert said in summary
    assert not re.search(r"(ask|doc) \d", "".join(p.read_text() for p in own.latest.glob("*.*")))
    _, query, _, _, _, first = retrieval.regressions(model.study, "no-worse", quote=True).rows[0]
    assert first.startswith(f"{(worse @ unit(D).T)[int(query.split()[2])].argmax():03}: doc")


def test_the_cheapest_option_is_the_smallest_that_passes(own):
    own.edit("widths = [4]", 'widths = [1, 16]\nprecisions = ["binary"]')
    own.edit("above = -0.1", "above = -0.25")
    padded = np.hstack([VECTORS, np.zeros((60, 48), np.float32)])
    for name in "ab":
        embed(own, name, e=padded, ids=IDS)
    lead = retrieval.cheapest(own.study, "no-worse").lead
    assert "passes is 16 dimensions in float32." in lead
    assert "takes 64 bytes, where a full one takes 256" in lead


def test_no_change_in_twenty_queries_does_not_pass(own):
    for name in "ab":
        embed(own, name, e=VECTORS, ids=IDS)
    found = retrieval.change_from_baseline(own.study.model("a"))
    assert found.low < -stats.binomtest(0, 20).proportion_ci().high < found.value == 0


def test_extract_leaves_an_imported_model_alone(own):
    for name in "ab":
        embed(own, name, e=VECTORS, ids=IDS)
    extracting.extract(own.study, [], None, {}, Hardware(), console := quiet())
    assert console.file.getvalue().count("left alone, as its states were imported") == 2


def test_a_stale_import_is_to_be_imported_again(own):
    embed(own, "a", e=VECTORS, ids=IDS)
    own.edit("widths = [4]", "widths = [2]")
    with pytest.raises(LayerclaimsError, match=r"Run `layerclaims import \S+ FILE --model a`"):
        own.study.model("a").fixture()


def test_with_too_few_queries_the_gates_exhibits_say_so_once(own):
    own.edit("min_queries = 5", "min_queries = 21")
    for name in "ab":
        embed(own, name, e=VECTORS, ids=IDS)
    table, chart = (f(own.study, "no-worse") for f in (retrieval.cheapest, retrieval.tradeoff))
    assert table.rows == []
    assert "can be judged. Undefined: too few queries: 20, and min_queries is 21" in table.lead
    assert "no score" in chart.figure.axes[0].get_title("left")


def test_pairs_take_an_exit_layer_a_precision_a_segment_and_keyed_embeddings(tmp_path):
    rng = np.random.default_rng(0)
    own, scores = Project(tmp_path, PAIRS), rng.integers(0, 6, 60)
    rows = [(f"first {i:03}", f"second {i:03}", scores[i], "xy"[i % 2]) for i in range(60)]
    (tmp_path / "pairs.csv").write_text(csv_of("sentence1,sentence2,score,language", rows))
    own.edit("slices = 3", 'slices = 2\nlayers = [1]\nprecisions = ["binary"]')
    own.edit("dimensions = true", 'segment = "language"')
    own.edit("must_hold = true", 'parts = "sets"')
    states = rng.standard_normal((120, 3, 16)).astype(np.float32)
    # `cheapest` lists nothing unless the model beats chance, so a high score makes a pair alike.
    states[60:] += 0.2 * scores[:, None, None] * states[:60]
    model, (a, b) = own.add("a", states), np.split(states, 2)
    assert own.study.registration.claims["no-worse"].part_names == ["own", "own: x", "own: y"]
    agree = np.sum(np.sign(a * b)[1::2, 1, :8], axis=1)
    found = pairs.quality(model, width=8, layer=1, precision="binary", segment="y")
    assert found.value == pytest.approx(stats.spearmanr(agree, scores[1::2])[0])
    texts = [row[side] for side in (0, 1) for row in rows]
    found = pairs.quality(embed(own, "b", e=states[::-1, 2], texts=texts[::-1]))
    assert found.value == pytest.approx(
        stats.spearmanr(np.sum(unit(a[:, 2]) * unit(b[:, 2]), 1), scores)[0]
    )
    assert len(pairs.cheapest(own.study, "no-worse").rows) == 8


@needs_mirror
def test_scifact_is_pinned_by_its_content_whatever_the_archives_line_ends(tmp_path):
    with zipfile.ZipFile(tmp_path / "scifact.zip", "w") as archive:
        for path in downloads.mirror().glob("scifact/**/*.*"):
            text = path.read_text("utf-8").replace("\n", "\r\n")
            archive.writestr(str(path.relative_to(downloads.mirror())), text)
    assert CORPORA["scifact"].download.is_genuine(tmp_path / "scifact.zip")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "scifact.zip").read_bytes()[:9999])
    assert not CORPORA["scifact"].download.is_genuine(tmp_path / "cut.zip")


def test_a_query_that_is_listed_many_times_counts_once(own):
    table = QUERIES.assign(text=np.resize(["a", "b", "A ", "c"], 21))
    table.to_csv(own.root / "queries.csv", index=False)
    found = retrieval.quality(embed(own, e=VECTORS, ids=IDS))
    assert "there are 3 groups" in str(found.defect)
