"""A search gate under random imports, edits and records."""

import itertools
import json
from contextlib import suppress

import numpy as np
import pytrec_eval
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from support import RETRIEVAL, csv_of, quiet, start

from layerclaims import LayerclaimsError
from layerclaims.claims.pipeline.importing import import_states

N, MARGIN = 40, 0.3
QUERIES, DOCUMENTS = [f"q{n}" for n in range(N)], [f"d{n}" for n in range(2 * N)]
NOISE = {"good": 0.1, "fair": 0.8, "random": 99}
TEST = """
import pytest
from layerclaims import retrieval

@pytest.mark.claim("no-worse")
def test_it(claim, model):
    claim.check(retrieval.change_from_baseline(model, **claim.settings))
"""
models, systems = st.sampled_from("ab"), st.sampled_from(sorted(NOISE))


class Machine(RuleBasedStateMachine):
    def __init__(self, pytester, root, seen):
        super().__init__()
        self.pytester, self.seen = pytester, seen
        self.project = start(root, RETRIEVAL.replace("-0.1", str(-MARGIN)), {})
        self.project.tests.write_text(TEST)
        self.project.edit("widths = [4]", "")
        self.wording, self.shift, self.held = 0, 0, {}
        self.save()
        self.import_file("b", "good", "npz", False)
        self.import_file("a", "fair", "run", False)

    def save(self):
        files = {
            "documents": csv_of("id,text", [(d, f"{d} {self.wording}") for d in DOCUMENTS]),
            "queries": csv_of("id,text", [(q, f"ask {q}") for q in QUERIES]),
            "judgements": csv_of(
                "qid,docid,grade", [(q, *own, 1) for q, own in self.qrels.items()]
            ),
        }
        for name, text in files.items():
            (self.project.root / f"{name}.csv").write_text(text)

    @property
    def qrels(self):
        return {query: {DOCUMENTS[n + self.shift]: 1} for n, query in enumerate(QUERIES)}

    @rule(
        name=models, system=systems, suffix=st.sampled_from(["npz", "run"]), replace=st.booleans()
    )
    def import_file(self, name, system, suffix, replace):
        rng = np.random.default_rng([self.wording, *system.encode()])
        d = rng.standard_normal((2 * N, 24))
        d /= np.linalg.norm(d, axis=1, keepdims=True)
        q = d[:N] + NOISE[system] * rng.standard_normal((N, 24)) / 5
        run = {
            a: dict(zip(DOCUMENTS, row, strict=True))
            for a, row in zip(QUERIES, (q @ d.T).tolist(), strict=True)
        }
        if (path := self.project.root / f"{system}.{suffix}").suffix == ".npz":
            np.savez(path, e=np.vstack([d, q]), ids=DOCUMENTS + QUERIES)
        else:
            path.write_text(
                "".join(f"{a} Q0 {b} 0 {s} x\n" for a in run for b, s in run[a].items())
            )
        old, now = self.held.get(name), (self.wording, self.shift)
        with suppress(LayerclaimsError):
            import_states(self.project.study.model(name), path, None, {}, quiet(), replace=replace)
            assert replace or not old or old["for"] != now or old["file"] == path.name
            self.held[name] = {"for": now, "file": path.name, "run": run}

    @rule(texts=st.booleans(), again=st.booleans())
    def edit(self, texts, again):
        self.wording, self.shift = self.wording ^ texts, self.shift ^ (not texts)
        self.save()
        for name, held in list(self.held.items()) if again else ():
            self.import_file(name, *held["file"].split("."), False)

    @rule()
    def record(self):
        self.run("--claims-record")

    def run(self, flag):
        plugins = ["-p", "no:hypothesispytest", "-p", "no:html", "--import-mode=importlib"]
        return self.pytester.inline_run(flag, *plugins, self.project.root).ret

    def score(self, name):
        found = pytrec_eval.RelevanceEvaluator(self.qrels, {"ndcg_cut.10"}).evaluate(
            self.held[name]["run"]
        )
        return np.mean([each["ndcg_cut_10"] for each in found.values()])

    @invariant()
    def green_is_of_what_is_asked_for_now(self):
        self.seen.append(is_green := self.run("--claims-gate") == 0)
        if is_green:
            assert {each["for"] for each in self.held.values()} == {(self.wording, self.shift)}
            assert self.held["a"]["file"] != self.held["b"]["file"]
            assert self.score("b") > MARGIN
            study = json.loads((self.project.latest / "results.json").read_bytes())["studies"][
                "tiny"
            ]
            (cell,) = study["claims"]["no-worse"]["cells"]
            assert np.isclose(cell["value"], self.score("a") - self.score("b"))
            assert [study["models"][n]["file"] for n in "ab"] == [
                self.held[n]["file"] for n in "ab"
            ]


def test_a_green_gate_was_computed_from_what_is_asked_for_now(preloaded, offline, pytester):
    roots, seen = (pytester.path / f"project-{n}" for n in itertools.count()), []
    options = {"max_examples": 5, "stateful_step_count": 7, "phases": [Phase.generate]}
    run_state_machine_as_test(
        lambda: Machine(pytester, next(roots), seen),
        settings=settings(**options, suppress_health_check=list(HealthCheck)),
    )
    assert set(seen) == {True, False}
