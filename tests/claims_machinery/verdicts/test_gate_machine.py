"""Whatever is imported, edited or recorded, a green gate rests on the present data and files."""

import itertools
import json
from dataclasses import dataclass

import numpy as np
import pytrec_eval
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from support import RETRIEVAL, csv_of, quiet, start

from layerclaims import LayerclaimsError
from layerclaims.claims.pipeline.importing import import_states

QUERY_COUNT = 40
MARGIN = 0.3
QUERIES = [f"q{number}" for number in range(QUERY_COUNT)]
DOCUMENTS = [f"d{number}" for number in range(2 * QUERY_COUNT)]
NOISE = {"good": 0.1, "fair": 0.8, "random": 99}
TEST = """
import pytest
from layerclaims import retrieval

@pytest.mark.claim("no-worse")
def test_it(claim, model):
    claim.check(retrieval.change_from_baseline(model, **claim.settings))
"""


@dataclass(frozen=True)
class ImportedFile:
    """What the test knows of the file that a model was last imported from."""

    system: str
    suffix: str
    data_version: tuple[int, int]
    scores: dict[str, dict[str, float]]  # by query and then document

    @property
    def name(self):
        return f"{self.system}.{self.suffix}"


def simulate_vectors(system, wording):
    """Return unit vectors for the documents, and for each query a noisy copy of one of them."""
    rng = np.random.default_rng([wording, *system.encode()])
    documents = rng.standard_normal((2 * QUERY_COUNT, 24))
    documents /= np.linalg.norm(documents, axis=1, keepdims=True)
    queries = documents[:QUERY_COUNT] + NOISE[system] * rng.standard_normal((QUERY_COUNT, 24)) / 5
    return documents, queries


def write_trec_run(path, scores):
    lines = []
    for query, scores_of_query in scores.items():
        for document, score in scores_of_query.items():
            lines.append(f"{query} Q0 {document} 0 {score} x\n")
    path.write_text("".join(lines))


class GateMachine(RuleBasedStateMachine):
    """A user of a retrieval gate, whose candidate is `a` and whose baseline is `b`."""

    def __init__(self, pytester, root, gate_results):
        super().__init__()
        self.pytester = pytester
        self.gate_results = gate_results
        self.project = start(root, RETRIEVAL.replace("-0.1", str(-MARGIN)), {})
        self.project.tests.write_text(TEST)
        self.project.edit("widths = [4]", "")
        self.wording = 0  # which of two versions the documents' texts have
        self.shift = 0  # how far each relevant document's number is from its query's
        self.imported = {}
        self.write_data()
        self.import_file("b", "good", "npz", replace=False)
        self.import_file("a", "fair", "run", replace=False)

    @property
    def data_version(self):
        return self.wording, self.shift

    @property
    def qrels(self):
        return {query: {DOCUMENTS[n + self.shift]: 1} for n, query in enumerate(QUERIES)}

    def write_data(self):
        documents = [(document, f"{document} {self.wording}") for document in DOCUMENTS]
        queries = [(query, f"ask {query}") for query in QUERIES]
        judgements = [(query, *relevant, 1) for query, relevant in self.qrels.items()]
        root = self.project.root
        (root / "documents.csv").write_text(csv_of("id,text", documents))
        (root / "queries.csv").write_text(csv_of("id,text", queries))
        (root / "judgements.csv").write_text(csv_of("qid,docid,grade", judgements))

    def run_pytest(self, flag):
        options = ["-p", "no:hypothesispytest", "-p", "no:html", "--import-mode=importlib"]
        return self.pytester.inline_run(flag, *options, self.project.root).ret

    def reference_ndcg(self, model):
        evaluator = pytrec_eval.RelevanceEvaluator(self.qrels, {"ndcg_cut.10"})
        by_query = evaluator.evaluate(self.imported[model].scores)
        return np.mean([metrics["ndcg_cut_10"] for metrics in by_query.values()])

    @rule(
        model=st.sampled_from("ab"),
        system=st.sampled_from(sorted(NOISE)),
        suffix=st.sampled_from(["npz", "run"]),
        replace=st.booleans(),
    )
    def import_file(self, model, system, suffix, replace):
        documents, queries = simulate_vectors(system, self.wording)
        scores = {}
        for query, row in zip(QUERIES, (queries @ documents.T).tolist(), strict=True):
            scores[query] = dict(zip(DOCUMENTS, row, strict=True))
        new = ImportedFile(system, suffix, self.data_version, scores)
        path = self.project.root / new.name
        if suffix == "npz":
            np.savez(path, e=np.vstack([documents, queries]), ids=DOCUMENTS + QUERIES)
        else:
            write_trec_run(path, scores)

        try:
            import_states(self.project.study.model(model), path, None, {}, quiet(), replace=replace)
        except LayerclaimsError:
            return
        old = self.imported.get(model)
        if old and old.data_version == new.data_version and old.name != new.name:
            assert replace, "Evidence that was still usable was overwritten without --replace."
        self.imported[model] = new

    @rule(edit_texts=st.booleans(), import_again=st.booleans())
    def edit(self, edit_texts, import_again):
        if edit_texts:
            self.wording = 1 - self.wording
        else:
            self.shift = 1 - self.shift
        self.write_data()
        if import_again:
            for model, file in list(self.imported.items()):
                self.import_file(model, file.system, file.suffix, replace=False)

    @rule()
    def record(self):
        self.run_pytest("--claims-record")

    @invariant()
    def green_is_of_what_is_asked_for_now(self):
        is_green = self.run_pytest("--claims-gate") == 0
        self.gate_results.append(is_green)
        if not is_green:
            return
        assert {file.data_version for file in self.imported.values()} == {self.data_version}
        assert self.imported["a"].name != self.imported["b"].name
        assert self.reference_ndcg("b") > MARGIN
        results = json.loads((self.project.latest / "results.json").read_bytes())
        study = results["studies"]["tiny"]
        (cell,) = study["claims"]["no-worse"]["cells"]
        assert np.isclose(cell["value"], self.reference_ndcg("a") - self.reference_ndcg("b"))
        for model in "ab":
            assert study["models"][model]["file"] == self.imported[model].name


def test_a_green_gate_was_computed_from_what_is_asked_for_now(preloaded, offline, pytester):
    roots = (pytester.path / f"project-{number}" for number in itertools.count())
    gate_results = []
    options = {"max_examples": 5, "stateful_step_count": 7, "phases": [Phase.generate]}
    run_state_machine_as_test(
        lambda: GateMachine(pytester, next(roots), gate_results),
        settings=settings(**options, suppress_health_check=list(HealthCheck)),
    )
    assert set(gate_results) == {True, False}
