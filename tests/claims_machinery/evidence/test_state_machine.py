"""A project under random edits. The gate is green exactly when a plain model of it says so."""

import itertools
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

pytest.importorskip("torch")

import tiny_models
from support import Project, extract, import_states, quiet

from layerclaims import LayerclaimsError
from layerclaims.cli import status
from layerclaims.projects.locking import lock

REGISTRATION = """
format = 2
title = "Tiny"
stimuli = {{ kind = "pairs", sets.own.file = "pairs.csv" }}
cohorts.tiny.models = ["a"]
[claims.alike]
statement = "s"
status = "registered"
criterion = {{ above = {bound} }}
[models.a]
{keys}
"""
TEST = """
import pytest
from layerclaims import pairs

@pytest.mark.claim("alike")
def test_it(claim, model):
    claim.check(pairs.cosines(model).mean())
"""
FILES = ("one file", "another")
KEYS = {
    "load": '"other"',
    "pooling": '"cls"',
    "prompt": '"q "',
    "max_tokens": "9",
    "random_seed": "3",
}


class Machine(RuleBasedStateMachine):
    """Edit a real project, and keep beside it a plain model of what the gate should say.

    `weights` holds two saved models' folders, by their seed. `seen` collects each combination of
    (fixture is fresh, lock is sound, gate is green) that occurs.
    """

    def __init__(self, pytester, weights, root, seen):
        super().__init__()
        self.pytester, self.saved, self.seen = pytester, weights, seen
        self.project = Project(root, tests=TEST)
        # The plain model. A cosine is above -2 and never above 2, so the bound decides the verdict.
        self.keys, self.bound, self.data = frozenset(), -2, 0
        self.weights = {"a": 0, "other": 1}
        self.fixture = self.locked = self.recorded = None
        self.lock_on_record = False
        for name, seed in self.weights.items():
            shutil.copytree(weights[seed], root / name)
        self.save()
        self.extract()

    @initialize(locked=st.booleans())
    def start(self, locked):
        if locked:
            self.lock_or_amend()

    def save(self):
        keys = "\n".join(f"{key} = {KEYS[key]}" for key in sorted(self.keys))
        self.project.registration.write_text(REGISTRATION.format(bound=self.bound, keys=keys))
        self.project.write_pairs([1, 2, self.data])

    @property
    def folder(self):
        return "other" if "load" in self.keys else "a"

    @property
    def meaning(self):
        return self.keys, self.data, self.bound

    @property
    def fresh(self):
        if self.fixture is None:
            return False
        keys, data, source = self.fixture
        is_of_present_source = source in (self.weights[self.folder], *FILES)
        return (keys, data) == (self.keys, self.data) and is_of_present_source

    @property
    def lock_is_sound(self):
        return self.locked == self.meaning  # as the claim is "registered"

    @rule(key=st.sampled_from(sorted(KEYS)))
    def add_or_remove_a_key(self, key):
        self.keys ^= {key}
        self.save()

    @precondition(lambda self: self.keys)
    @rule()
    def remove_a_key(self):
        self.add_or_remove_a_key(min(self.keys))

    @rule(bound=st.booleans())
    def change_the_bound_or_the_data(self, bound):
        if bound:
            self.bound = -self.bound
        else:
            self.data = 1 - self.data
        self.save()

    @rule(name=st.sampled_from(["a", "other"]))
    def change_the_weights(self, name):
        self.weights[name] = 1 - self.weights[name]
        shutil.copytree(
            self.saved[self.weights[name]], self.project.root / name, dirs_exist_ok=True
        )

    @rule()
    def extract(self):
        extract(self.project, "a", replace=bool(self.fixture) and self.fixture[2] in FILES)
        self.fixture = self.keys, self.data, self.weights[self.folder]

    @rule(file=st.sampled_from(FILES), replace=st.booleans())
    def import_states(self, file, replace):
        states = np.random.default_rng(FILES.index(file)).standard_normal((6, 2, 4))
        model = self.project.study.model("a")
        if not replace and self.fixture[:2] == (self.keys, self.data) and self.fixture[2] != file:
            with pytest.raises(LayerclaimsError, match="--replace"):
                import_states(model, states)
        else:
            import_states(model, states, replace)
            self.fixture = self.keys, self.data, file

    @precondition(lambda self: self.locked or not self.lock_on_record)
    @rule()
    def lock_or_amend(self):
        lock(self.project.study, "A reason." if self.locked not in (None, self.meaning) else None)
        self.locked = self.meaning
        self.lock_on_record = bool(self.recorded)

    @precondition(lambda self: self.locked)
    @rule()
    def delete_the_lock(self):
        self.project.study.lock_path.unlink()
        self.locked = None

    @rule()
    def record(self):
        assert (self.run("--claims-record") == 0) == self.fresh
        if self.fresh:
            self.recorded, self.lock_on_record = self.bound, bool(self.locked)

    @rule(key=st.sampled_from(sorted(KEYS)))
    def change_a_key_properly(self, key):
        self.add_or_remove_a_key(key)
        self.extract()
        if self.locked:
            self.lock_or_amend()

    def run(self, flag):
        plugins = ["-p", "no:hypothesispytest", "-p", "no:html", "--import-mode=importlib"]
        return self.pytester.inline_run(flag, *plugins, self.project.root).ret

    @invariant()
    def the_gate_and_status_agree_with_the_model(self):
        sound = self.fresh and self.lock_is_sound
        green = sound and self.bound == (self.recorded or -2)
        assert (self.run("--claims-gate") == 0) == green
        assert (status.show(self.project.root, None, quiet()).faults == 0) == sound
        self.seen.add((self.fresh, self.lock_is_sound, green))


@pytest.mark.long
def test_the_gate_is_green_only_when_the_plain_model_is(preloaded, offline, pytester):
    weights = [tiny_models.save(pytester.path / f"seed-{seed}", "bert", seed) for seed in (0, 1)]
    extract(Project(pytester.path / "warm"), weights[0])  # pytester forgets later imports
    roots, seen = (pytester.path / f"project-{n}" for n in itertools.count()), set()
    # One fixed walk meets each way to be red, whichever walks Hypothesis then takes.
    machine = Machine(pytester, weights, next(roots), seen)
    for step in (
        machine.lock_or_amend,
        lambda: machine.change_the_weights("a"),
        lambda: machine.change_a_key_properly("load"),
        machine.remove_a_key,
        machine.extract,
    ):
        step()
        machine.the_gate_and_status_agree_with_the_model()
    assert {(True, True, True), (False, True, False), (True, False, False)} <= seen
    options = {"max_examples": 6, "stateful_step_count": 14, "phases": [Phase.generate]}
    run_state_machine_as_test(
        lambda: Machine(pytester, weights, next(roots), seen),
        settings=settings(**options, suppress_health_check=list(HealthCheck)),
    )
