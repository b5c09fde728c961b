"""Choose the worlds of a rehearsal, stage by stage, in the light of what earlier stages showed.

A *world* is one draw of simulated evidence. Its *effect* is 0 for a placebo, and about 1 for a
working model. Running the tests in one world is a *round*, which gives a *trial* for each overall
verdict. (A claim has one overall verdict for each cohort, and perhaps for each part.) `history`
defines the terms for what the trials reveal, such as the ladder, the null and the turning point.

An *experiment* needs a running model, as patching does, so its results are simulated directly. All
other statistics are computed from simulated hidden states. A patch's *gap* is the difference in the
metric between a text and its source. A statistic that divides by the gap, as `restored` does, needs
worlds that have a gap even where no effect is planted. A *cell* here is one entry of an
experiment's results, such as one head of one block.

A *gate* is a claim that one model, the *candidate*, is no worse than another, its *baseline*. A
*regression* is how far the candidate's effect falls short of the baseline's, which is 1. So a
regression of 1 leaves the candidate with no effect at all.
"""

import dataclasses
import math
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from layerclaims._progress import Reporter
from layerclaims._words import counted
from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.results import grouped
from layerclaims.errors import LayerclaimsError
from layerclaims.pytest_plugin.rehearsing import Crash
from layerclaims.rehearsal import doubtful_claims, power_analysis
from layerclaims.rehearsal.history import ClaimType, TrialHistory
from layerclaims.rehearsal.rounds import PlayRounds, Round, VerdictKey
from layerclaims.rehearsal.simulated_evidence import SimulatedShapes, World
from layerclaims.rehearsal.trials import Trial
from layerclaims.stats.noise import STRONG_EFFECT

_MAX_BATCHES = 5  # of placebos, for a claim that they support a little too often
_EFFECTS: list[float] = np.geomspace(0.03, STRONG_EFFECT, 12).tolist()
# An experiment's metric may have no bounds, as a loss has none, so its ladder goes on to these.
_HUGE_EFFECTS = [2 * STRONG_EFFECT, 4 * STRONG_EFFECT, 8 * STRONG_EFFECT]
_REGRESSIONS: list[float] = np.geomspace(0.01, 1, 10).tolist()
_UNEVEN_ROUNDS = 10
_OVERSHOOT = 1.3  # Follow-up effects reach this factor beyond each side of a turning point.


def _restates_source(claims: Mapping[str, ClaimSpec], name: str) -> bool:
    """Whether a replicated publication gave a verdict on a claim, or on the one that it varies."""
    spec = claims[name]
    original = claims[spec.variant_of] if spec.variant_of else spec
    return bool(spec.reported_verdict or original.reported_verdict)


def _crash_as_error(claim: str, crash: Crash, shapes: SimulatedShapes) -> LayerclaimsError:
    """Word a test's error, with a hint if the guessed size of the placebo may be to blame."""
    message = (
        f"{crash}. The test of {claim} raised this error, so nothing was rehearsed. Mend the test, "
        "and run the command again."
    )
    if crash.error.startswith("IndexError") or " is not one of " in crash.error:
        shape = min(shapes.values(), key=lambda shape: shape.blocks)
        message += (
            f" The placebo has {counted(shape.blocks, 'block')} of width {shape.width}. If the "
            "model is larger, set its `blocks` under [models], or pass its --width."
        )
    return LayerclaimsError(message)


class RehearsalStages:
    """Play the stages of a rehearsal, and gather each overall verdict's trials in `histories`.

    Call the public methods in the order in which they are defined. A stage's name is shown with its
    progress and also seeds its worlds, so to rename a stage is to change every rehearsal's results.

    Wherever a method takes `count`, that is the number of placebos that the user asked for. The
    later stages play a number of rounds in proportion to it.

    Parameters
    ----------
    play : The function that runs some claims' tests in some worlds, and yields a round for each.
    shapes : The size of each simulated model, by the model's id.
    """

    def __init__(
        self, study: Study, play: PlayRounds, shapes: SimulatedShapes, reporter: Reporter, seed: int
    ) -> None:
        self._claims = study.registration.claims
        # By each experiment's name, a clause that says how noisy its simulation is.
        self._assumptions = study.kind.simulation_assumptions()
        self._has_experiments = bool(self._assumptions)
        self._probes = getattr(study.registration.stimuli, "probes", {})
        self._play = play
        self._shapes = shapes
        self._reporter = reporter
        self._seed = seed
        self.histories: dict[VerdictKey, TrialHistory] = {}

    def _worlds(self, stage: str, effects: Iterable[float]) -> list[World]:
        """Make a world for each effect. Each stage has its own seeds, whatever came before it."""
        stage_number = zlib.crc32(stage.encode())
        return [
            World((self._seed, stage_number, number), effect)
            for number, effect in enumerate(effects)
        ]

    def _regressions(self, stage: str, sizes: Iterable[float]) -> list[World]:
        """Make worlds in which a candidate falls short of a working baseline by these sizes."""
        candidates = self._worlds(stage, [1 - size for size in sizes])
        return [world._replace(baseline_effect=1) for world in candidates]

    def _play_stage(
        self, stage: str, keys: Sequence[VerdictKey], stage_worlds: Sequence[World]
    ) -> dict[VerdictKey, list[Trial]]:
        """Play the worlds, and return each verdict's trials in the order of those worlds.

        The verdicts that need a gap are played apart from the rest, in worlds that are given one.
        So are the verdicts whose effect belongs in one cell.
        """

        def world_needed(key: VerdictKey) -> tuple[bool, bool]:
            return self.histories[key].needs_gap, self.histories[key].needs_one_cell

        trials: dict[VerdictKey, list[Trial]] = {key: [] for key in keys}
        reporter = Reporter(f"{self._reporter.name}, {stage}", self._reporter.console)
        for (has_gap, is_in_one_cell), group in grouped(keys, world_needed).items():
            claims = dict.fromkeys(key.claim for key in group)
            group_worlds = [
                world._replace(has_gap=has_gap, is_in_one_cell=is_in_one_cell)
                for world in stage_worlds
            ]
            with reporter.counting(len(group_worlds)) as advance:
                for played in self._play(self._shapes, claims, group_worlds):
                    advance(1)
                    for key in group:
                        trials[key].append(played[key])
        return trials

    def _lasting_crashes(self, placebo_round: Round) -> dict[str, Crash]:
        """Find the errors in a round that are the tests' own, by the id of the claim.

        A test may fail on a placebo just because it has no effect, as by taking the maximum of no
        heads. So an error counts only if the test also fails with a strong effect of either sign.
        """
        crashes = {key: trial.crash for key, trial in placebo_round.items() if trial.crash}
        if crashes:
            worlds = self._worlds("check", [STRONG_EFFECT, -STRONG_EFFECT])
            strong = [world._replace(has_gap=True) for world in worlds]
            for played in self._play(self._shapes, {key.claim for key in crashes}, strong):
                crashes = {key: crash for key, crash in crashes.items() if played[key].crash}
        return {key.claim: crash for key, crash in crashes.items()}

    def check_tests(self, claims: Sequence[str]) -> None:
        """Run every test once, raise any error of its own, and start each verdict's history."""
        (world,) = self._worlds("first", [0])
        world = world._replace(has_gap=True)
        (first_round,) = self._play(self._shapes, claims, [world])
        crashes = self._lasting_crashes(first_round)
        if crashes and self._has_experiments:
            # The test may be right to name a head or a position beyond those that were guessed.
            self._shapes = {name: shape.enlarged() for name, shape in self._shapes.items()}
            (first_round,) = self._play(self._shapes, claims, [world])
            crashes = self._lasting_crashes(first_round)
            if not crashes:
                self._reporter.say(
                    "a test reads a head or a position that the usual placebo lacks, so a larger "
                    "placebo is used. Check that the model has that head or position"
                )
        if crashes:
            claim = next(iter(crashes))
            raise _crash_as_error(claim, crashes[claim], self._shapes)

        verdict_count = Counter(key.claim for key in first_round)
        for key, trial in first_round.items():
            restates_source = _restates_source(self._claims, key.claim)
            reads_probe = not trial.names_read.isdisjoint(self._probes)
            spec = self._claims[key.claim]
            self.histories[key] = TrialHistory(
                spec, verdict_count[key.claim], restates_source, reads_probe
            )
        if self._has_experiments:
            self._find_true_nulls(claims, world, first_round)

    def _find_true_nulls(self, claims: Sequence[str], world: World, noisy: Round) -> None:
        """Set `assumptions`, `needs_gap` and `true_null` for each verdict that reads experiments.

        `noisy` is the round that the placebo `world` gave. That world is replayed with no noise in
        its experiments, which gives each statistic's exact value when there is no effect. A
        statistic that then has no finite value without a gap must be one that divides by the gap.
        """
        noiseless = world._replace(is_noiseless=True)
        replayed = [noiseless, noiseless._replace(has_gap=False)]
        with_gap, without_gap = self._play(self._shapes, claims, replayed)
        for key, history in self.histories.items():
            names = [name for name in self._assumptions if name in noisy[key].names_read]
            # A helper of the user's may have remembered a result, and so have asked for no name.
            # The states are as they were, so only a statistic of experiments has a new value.
            if not names and abs(with_gap[key].value - noisy[key].value) > 0:
                names = list(self._assumptions)
            # A score, such as an AUC, needs none of this, since its null is its chance level.
            if not names or noisy[key].statistic.score_count:
                continue
            history.assumptions = list(dict.fromkeys(self._assumptions[name] for name in names))
            history.needs_gap = not np.isfinite(without_gap[key].value)
            exact = with_gap[key] if history.needs_gap else without_gap[key]
            history.true_null = round(exact.value, 9)  # so that a null of 0 is exactly 0

    def play_placebos(self, count: int) -> None:
        """Play `count` placebos, and more for any claim that they leave in question."""
        keys = list(self.histories)
        every_world = self._worlds("placebos", [0] * (count * _MAX_BATCHES))
        for start in range(0, len(every_world), count):
            batch = every_world[start : start + count]
            for key, trials in self._play_stage("placebos", keys, batch).items():
                self.histories[key].placebos += trials
            keys = [key for key in keys if doubtful_claims.needs_more_placebos(self.histories[key])]

    def _runnable(self, *, gates: bool) -> dict[VerdictKey, TrialHistory]:
        """Select the verdicts that can be rehearsed: either the gates, or all the others."""
        histories = {}
        for key, history in self.histories.items():
            if history.can_run and (history.claim_type is ClaimType.GATE) == gates:
                histories[key] = history
        return histories

    def _extend_ladders(
        self, stage: str, keys: Sequence[VerdictKey], effects: Sequence[float]
    ) -> None:
        """Plant each of the effects once, and add the trials to these verdicts' ladders."""
        for key, trials in self._play_stage(stage, keys, self._worlds(stage, effects)).items():
            self.histories[key].ladder += trials

    def plant_ladders(self) -> None:
        """Plant effects of rising size, and negative or uneven ones where those say too little.

        An *even* effect is the same in every cell, such as every layer or head. An *uneven* effect
        differs between cells or between models. Gates get their ladder from `plant_regressions`.
        """
        histories = self._runnable(gates=False)
        effects = _EFFECTS + _HUGE_EFFECTS if self._has_experiments else _EFFECTS
        self._extend_ladders("planted effects", list(histories), effects)

        keys = []
        for key, history in histories.items():
            # A score does not tell an effect from its opposite.
            may_need_opposite = (
                history.responds_to_even_effects and not history.statistic.score_count
            )
            if history.reads_experiments or (may_need_opposite and history.turning_point is None):
                keys.append(key)
        self._extend_ladders("negative effects", keys, [-effect for effect in effects])
        self._plant_uneven_effects(histories, size=effects[-1])

    def _plant_uneven_effects(
        self, histories: Mapping[VerdictKey, TrialHistory], size: float
    ) -> None:
        """Plant huge effects that differ between cells or models, since those move a contrast.

        In most of these worlds, each cell gets an effect of `size` with a random sign. In the other
        two, the models have no effect and their baselines have `size` or its opposite.
        """
        keys = []
        for key, history in histories.items():
            if history.reads_experiments and (history.is_contrast or history.is_out_of_reach):
                keys.append(key)
            elif history.claim_type is ClaimType.NO_EFFECT and not history.statistic.score_count:
                # The claim may seem unable to fail just because only a better baseline refutes it.
                if doubtful_claims.cause_for_doubt(history):
                    keys.append(key)
        worlds = self._worlds("uneven effects", [size] * _UNEVEN_ROUNDS)
        better_baseline, worse_baseline, *uneven_cells = worlds
        uneven = [world._replace(is_uneven=True) for world in uneven_cells]
        # In the last two worlds it is the baseline that differs, for the better and for the worse.
        uneven.append(better_baseline._replace(effect=0, baseline_effect=size))
        uneven.append(worse_baseline._replace(effect=0, baseline_effect=-size))
        for key, trials in self._play_stage("uneven effects", keys, uneven).items():
            self.histories[key].uneven = trials

    def plant_in_one_cell(self) -> None:
        """Give each claim that searches a grid a new ladder, with the effect in only one cell.

        An even effect gives a search as many chances as there are cells, and so overstates its
        power. A claim that one cell cannot support, such as that the `smallest` effect is positive,
        keeps its even ladder.
        """
        histories = {}
        for key, history in self._runnable(gates=False).items():
            is_search = history.reads_experiments and history.statistic.searches_cells
            if is_search and history.turning_point and not doubtful_claims.cause_for_doubt(history):
                # `_play_stage` reads this. It is undone below if one cell proves too little.
                history.needs_one_cell = True
                histories[key] = history
        sizes = _EFFECTS + _HUGE_EFFECTS
        stage = "effects in one cell"
        worlds = self._worlds(stage, sizes + [-size for size in sizes])
        for key, ladder in self._play_stage(stage, list(histories), worlds).items():
            history = histories[key]
            if dataclasses.replace(history, ladder=ladder).turning_point:
                history.ladder = ladder
            else:
                history.needs_one_cell = False

    def plant_regressions(self, count: int) -> None:
        """Show each gate candidates that equal their baseline, and then ones that fall short."""
        keys = list(self._runnable(gates=True))
        equal = self._regressions("equal candidates", [0] * math.ceil(count / 2))
        for key, trials in self._play_stage("equal candidates", keys, equal).items():
            self.histories[key].equal_candidates = trials
        worse = self._regressions("regressions", _REGRESSIONS)
        for key, trials in self._play_stage("regressions", keys, worse).items():
            self.histories[key].ladder = trials

    def plant_near_turning_points(self, count: int) -> None:
        """Plant more effects of about the size at which each claim's verdict changes.

        A turning point is a pair of sizes on the ladder: the last that was missed, and the next,
        which was detected. The new sizes span that pair, and their trials become the `follow_ups`.
        """
        turning_points = {}
        for key, history in self.histories.items():
            if history.turning_point and power_analysis.uses_turning_point(history):
                if not doubtful_claims.cause_for_doubt(history):
                    turning_points[key] = history.turning_point

        def kind_of_world(key: VerdictKey) -> tuple[bool, float]:
            """Verdicts share their rounds if they are alike in being gates, and in their sign."""
            missed_size, _ = turning_points[key]
            return self.histories[key].claim_type is ClaimType.GATE, math.copysign(1, missed_size)

        for (is_gate, sign), keys in grouped(turning_points, kind_of_world).items():
            distinct_points = sorted({turning_points[key] for key in keys})
            # Each point gets a third of `count`, or two thirds if there is no other to learn from.
            rounds_per_point = math.ceil(max(2 / len(distinct_points), 1) * count / 3)
            largest_size = _REGRESSIONS[-1] if is_gate else np.inf
            sizes = []
            for missed_size, detected_size in np.abs(distinct_points):
                lowest = missed_size / _OVERSHOOT
                highest = min(detected_size * _OVERSHOOT, largest_size)
                sizes += (sign * np.geomspace(lowest, highest, rounds_per_point)).tolist()
            if is_gate:
                stage = "more regressions"
                worlds = self._regressions(stage, sizes)
            else:
                stage = "more planted effects"
                worlds = self._worlds(stage, sizes)
            for key, trials in self._play_stage(stage, keys, worlds).items():
                self.histories[key].follow_ups = trials

    def plant_near_bounds(self, count: int) -> None:
        """For each claim whose power is found by shifting, plant one size of effect many times.

        Shifting adds a constant to a trial's value and interval, to see what the verdict would have
        been at another true value (see `power_by_shifting`). The size is chosen so that the
        statistic is about as precise as it would be near the criterion's bounds.

        The trials become the `follow_ups`. A size of 0 needs no rounds, since the placebos will do.
        """
        sizes = {}
        for key, history in self._runnable(gates=False).items():
            size = power_analysis.size_to_shift_from(history)
            if size and not doubtful_claims.cause_for_doubt(history):
                sizes[key] = size
        for size, keys in grouped(sizes, lambda key: sizes[key]).items():
            stage = "effects near the bound"
            worlds = self._worlds(stage, [size] * math.ceil(2 * count / 3))
            for key, trials in self._play_stage(stage, keys, worlds).items():
                self.histories[key].follow_ups = trials
