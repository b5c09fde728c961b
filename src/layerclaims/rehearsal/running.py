"""A whole rehearsal: a check of the tests, then placebos, then the effects that claims need."""

import dataclasses
import math
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from layerclaims._progress import Reporter
from layerclaims._words import counted
from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.registration.levels import Level
from layerclaims.claims.registration.lock import Rehearsed
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.results import grouped
from layerclaims.errors import LayerclaimsError
from layerclaims.pytest_plugin.rehearsing import Crash
from layerclaims.rehearsal import answers, doubts, rounds, worlds
from layerclaims.rehearsal.history import History, Sort, count_supported
from layerclaims.rehearsal.rounds import Key, Round, Shapes
from layerclaims.rehearsal.trials import Trial
from layerclaims.rehearsal.worlds import Shape, World
from layerclaims.stats.noise import STRONG

COUNT = 40
_MOST_BATCHES = 5  # of placebos, for a claim that they support a little too often
_EFFECTS: list[float] = np.geomspace(0.03, STRONG, 12).tolist()
_HUGE_EFFECTS = [2 * STRONG, 4 * STRONG, 8 * STRONG]  # for metrics with no bounds, such as a loss
_REGRESSIONS: list[float] = np.geomspace(0.01, 1, 10).tolist()
_UNEVEN_ROUNDS = 10
_BEYOND = 1.3  # how much further than its turn on the ladder a claim's own sizes reach


def _why_not_rehearsed(spec: ClaimSpec) -> str | None:
    if spec.calibrates:
        return "It is a simulation, which reads no model."
    return None if Level.EXTRACTION in spec.evidence else "It is about an author's archive alone."


def _restates_source(claims: Mapping[str, ClaimSpec], name: str) -> bool:
    """Whether a claim repeats a source's own analysis, or is a variant of a claim that does."""
    spec = claims[name]
    original = claims[spec.variant_of] if spec.variant_of else spec
    return bool(spec.source_says or original.source_says)


def _shapes(study: Study, width: int | None, reporter: Reporter) -> Shapes:
    """Choose the size of each model's placebo, and say where that size is a guess."""
    registered_widths = getattr(study.registration.stimuli, "widths", None) or [0]
    guess = Shape(width=max(Shape.width, *registered_widths))
    shapes = {}
    for model in study.selected:
        known = worlds.known_shape(model)
        shape = known or guess
        shape = dataclasses.replace(
            shape, blocks=model.spec.blocks or shape.blocks, width=width or shape.width
        )
        if not known and not (width and model.spec.blocks):
            reporter.say(
                f"a placebo for {model.label} has {shape.blocks} blocks of width {shape.width}"
            )
        shapes[model.id] = shape
    return shapes


def _crash_as_error(claim: str, crash: Crash, shapes: Shapes) -> LayerclaimsError:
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


class _Rehearsal:
    """Plays the stages of a rehearsal in turn, and gathers each overall verdict's history."""

    def __init__(
        self, study: Study, play: rounds.Play, shapes: Shapes, reporter: Reporter, seed: int
    ) -> None:
        self._claims = study.registration.claims
        self._assumptions = study.kind.simulation_assumptions()
        self._has_experiments = bool(self._assumptions)
        self._probes = getattr(study.registration.stimuli, "probes", {})
        self._play = play
        self._shapes = shapes
        self._reporter = reporter
        self._seed = seed
        self.histories: dict[Key, History] = {}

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
        return [world._replace(baselines=1) for world in candidates]

    def _stage(
        self, stage: str, keys: Sequence[Key], stage_worlds: Sequence[World]
    ) -> dict[Key, list[Trial]]:
        """Play some worlds for some verdicts, and show the progress."""
        trials: dict[Key, list[Trial]] = {key: [] for key in keys}
        by_gap = grouped(keys, lambda key: self.histories[key].needs_gap)
        reporter = Reporter(f"{self._reporter.name}, {stage}", self._reporter.console)
        for has_gap, group in by_gap.items():
            claims = dict.fromkeys(key.claim for key in group)
            group_worlds = [world._replace(has_gap=has_gap) for world in stage_worlds]
            with reporter.counting(len(group_worlds)) as advance:
                for played in self._play(self._shapes, claims, group_worlds):
                    advance(1)
                    for key in group:
                        trials[key].append(played[key])
        return trials

    def _lasting_crashes(self, first: Round) -> dict[str, Crash]:
        """Find the errors that are the tests' own.

        A test may fail on a placebo just because it has no effect, as by taking the maximum of no
        heads. So an error counts only if the test also fails with a strong effect of either sign.
        """
        crashes = {key: trial.crash for key, trial in first.items() if trial.crash}
        if crashes:
            strong = [
                each._replace(has_gap=True) for each in self._worlds("check", [STRONG, -STRONG])
            ]
            for played in self._play(self._shapes, {key.claim for key in crashes}, strong):
                crashes = {key: crash for key, crash in crashes.items() if played[key].crash}
        return {key.claim: crash for key, crash in crashes.items()}

    def check_tests(self, claims: Sequence[str]) -> None:
        """Run every test once, raise any error of its own, and start each verdict's history."""
        (world,) = self._worlds("first", [0])
        world = world._replace(has_gap=True)
        (first,) = self._play(self._shapes, claims, [world])
        crashes = self._lasting_crashes(first)
        if crashes and self._has_experiments:
            # The test may be right to name a head or a position beyond those that were guessed.
            self._shapes = {name: shape.enlarged() for name, shape in self._shapes.items()}
            (first,) = self._play(self._shapes, claims, [world])
            crashes = self._lasting_crashes(first)
            if not crashes:
                self._reporter.say(
                    "a test reads a head or a position that the usual placebo lacks, so a larger "
                    "placebo is used. Check that the model has that head or position"
                )
        if crashes:
            claim = next(iter(crashes))
            raise _crash_as_error(claim, crashes[claim], self._shapes)

        siblings = Counter(key.claim for key in first)
        for key, trial in first.items():
            restates_source = _restates_source(self._claims, key.claim)
            reads_probe = not trial.names_read.isdisjoint(self._probes)
            spec = self._claims[key.claim]
            self.histories[key] = History(spec, siblings[key.claim], restates_source, reads_probe)
        if self._has_experiments:
            self._find_true_nulls(claims, world, first)

    def _find_true_nulls(self, claims: Sequence[str], world: World, noisy: Round) -> None:
        """Replay a placebo with no noise in its experiments, both with and without a gap."""
        noiseless = world._replace(is_noiseless=True)
        replayed = [noiseless, noiseless._replace(has_gap=False)]
        with_gap, without_gap = self._play(self._shapes, claims, replayed)
        for key, history in self.histories.items():
            names = [name for name in self._assumptions if name in noisy[key].names_read]
            # A helper of the user's may have remembered a result, and so have asked for no name.
            # The states are as they were, so only a statistic of experiments has a new value.
            if not names and abs(with_gap[key].value - noisy[key].value) > 0:
                names = list(self._assumptions)
            if not names or noisy[key].statistic.scores:
                continue
            history.assumptions = list(dict.fromkeys(self._assumptions[name] for name in names))
            history.needs_gap = not np.isfinite(without_gap[key].value)
            exact = with_gap[key] if history.needs_gap else without_gap[key]
            history.true_null = round(exact.value, 9)

    def play_placebos(self, count: int) -> None:
        """Play `count` placebos, and more for any claim that they leave in question."""
        keys = list(self.histories)
        every_world = self._worlds("placebos", [0] * count * _MOST_BATCHES)
        for start in range(0, len(every_world), count):
            batch = every_world[start : start + count]
            for key, trials in self._stage("placebos", keys, batch).items():
                self.histories[key].placebos += trials
            keys = [key for key in keys if doubts.is_unsettled(self.histories[key])]

    def _runnable(self, *, gates: bool) -> dict[Key, History]:
        return {
            key: history
            for key, history in self.histories.items()
            if history.can_run and (history.sort is Sort.GATE) == gates
        }

    def _climb(self, stage: str, keys: Sequence[Key], effects: Sequence[float]) -> None:
        for key, trials in self._stage(stage, keys, self._worlds(stage, effects)).items():
            self.histories[key].ladder += trials

    def plant_ladders(self) -> None:
        """Plant effects of rising size, and negative or uneven ones where those say too little."""
        histories = self._runnable(gates=False)
        effects = _EFFECTS + _HUGE_EFFECTS if self._has_experiments else _EFFECTS
        self._climb("planted effects", list(histories), effects)

        keys = []
        for key, history in histories.items():
            # A score does not tell an effect from its opposite.
            may_need_opposite = history.is_moved_evenly and not history.statistic.scores
            if history.is_of_experiments or (may_need_opposite and history.turn is None):
                keys.append(key)
        self._climb("negative effects", keys, [-effect for effect in effects])

        keys = []
        for key, history in histories.items():
            if history.is_of_experiments and (history.is_contrast or history.is_out_of_reach):
                keys.append(key)
            elif history.sort is Sort.NO_EFFECT and not history.statistic.scores:
                if doubts.doubt(history):  # only a better baseline may be able to refute it
                    keys.append(key)
        huge = effects[-1]
        first, second, *others = self._worlds("uneven effects", [huge] * _UNEVEN_ROUNDS)
        uneven = [world._replace(is_uneven=True) for world in others]
        uneven.append(first._replace(effect=0, baselines=huge))
        uneven.append(second._replace(effect=0, baselines=-huge))
        for key, trials in self._stage("uneven effects", keys, uneven).items():
            self.histories[key].uneven = trials

    def plant_regressions(self, count: int) -> None:
        """Show each gate candidates that equal their baseline, and then ones that fall short."""
        keys = list(self._runnable(gates=True))
        equal = self._regressions("equal candidates", [0] * math.ceil(count / 2))
        for key, trials in self._stage("equal candidates", keys, equal).items():
            self.histories[key].equals = trials
        worse = self._regressions("regressions", _REGRESSIONS)
        for key, trials in self._stage("regressions", keys, worse).items():
            self.histories[key].ladder = trials

    def plant_near_turns(self, count: int) -> None:
        """Plant more effects of about the size at which each claim's verdict turns."""
        turns = {}
        for key, history in self.histories.items():
            if history.turn and answers.uses_turn(history) and not doubts.doubt(history):
                turns[key] = history.turn

        def family(key: Key) -> tuple[bool, float]:
            return self.histories[key].sort is Sort.GATE, math.copysign(1, turns[key][0])

        for (is_gate, sign), keys in grouped(turns, family).items():
            distinct_turns = sorted({turns[key] for key in keys})
            rounds_each = math.ceil(max(2 / len(distinct_turns), 1) * count / 3)
            sizes = []
            for low, high in np.abs(distinct_turns):
                highest = min(high * _BEYOND, _REGRESSIONS[-1] if is_gate else np.inf)
                sizes += (sign * np.geomspace(low / _BEYOND, highest, rounds_each)).tolist()
            stage = "more regressions" if is_gate else "more planted effects"
            make_worlds = self._regressions if is_gate else self._worlds
            near = make_worlds(stage, sizes)
            for key, trials in self._stage(stage, keys, near).items():
                self.histories[key].near = trials

    def plant_near_bounds(self, count: int) -> None:
        """For each claim whose power is found by shifting, plant one size of effect many times."""
        sizes = {}
        for key, history in self._runnable(gates=False).items():
            size = answers.size_to_shift_from(history)
            if size and not doubts.doubt(history):
                sizes[key] = size
        for size, keys in grouped(sizes, sizes.__getitem__).items():
            stage = "effects near the bound"
            near = self._worlds(stage, [size] * math.ceil(2 * count / 3))
            for key, trials in self._stage(stage, keys, near).items():
                self.histories[key].near = trials


def _outcome(history: History, where: str) -> Rehearsed:
    """Put a verdict's history into words. `where` names its cohort and part, if need be."""
    placebos = history.placebos
    if not history.can_run:
        return Rehearsed(words=f"cannot be rehearsed. {placebos[0].obstacle}")
    supported = count_supported(placebos)
    sentences = [f"supported in {supported} of {len(placebos)} placebos{where}."]
    cause = doubts.doubt(history)
    powered_value = None
    if cause:
        sentences.append(f"It cannot be trusted as written. The likely cause is {cause}.")
    else:
        if history.sort is Sort.EFFECT and doubts.passes_too_often(history):
            sentences.append(
                "Noise passes it often, so read its verdict as a description, and not as evidence "
                "of an effect."
            )
        answer = answers.answer(history)
        sentences.append(answer.words)
        powered_value = answer.powered_value
    crashes = [trial.crash for trial in placebos if trial.crash]
    if crashes:
        sentences.append(
            f"On {len(crashes)} of the placebos its test raised an error, at {crashes[0]}."
        )
    return Rehearsed(
        supported=supported,
        placebos=len(placebos),
        is_doubtful=cause is not None,
        power=powered_value,
        words=" ".join(sentences),
    )


def _worst_outcome(histories: Mapping[Key, History]) -> Rehearsed:
    """Of the overall verdicts of one claim, report the one that most needs attention."""
    has_cohorts = len({key.cohort for key in histories}) > 1
    has_parts = len({key.part for key in histories}) > 1
    outcomes = {}
    for key, history in histories.items():
        names = [key.cohort] if has_cohorts else []
        if has_parts:
            names.append(key.part)
        outcomes[key] = _outcome(history, f", for {', '.join(names)}" if names else "")

    def concern(key: Key) -> tuple[bool, bool, float]:
        history, outcome = histories[key], outcomes[key]
        if outcome.is_doubtful:
            severity = outcome.supported / outcome.placebos
        elif history.sort is not Sort.EFFECT:
            severity = -count_supported(history.equals or history.placebos)
        else:
            severity = np.inf if outcome.power is None else abs(outcome.power - history.null)
        return outcome.is_doubtful, history.can_run, severity

    return outcomes[max(outcomes, key=concern)]


def rehearse(
    study: Study,
    reporter: Reporter,
    count: int = COUNT,
    seed: int | None = None,
    width: int | None = None,
) -> dict[str, Rehearsed]:
    """Rehearse a study, and return the outcome of each claim by the claim's id.

    Nothing is written. `count` is the number of placebos, and about as many further rounds find the
    power. `seed` defaults to the registration's, and `width` to each model's own.

    A test that raises an error of its own ends the rehearsal with a LayerclaimsError, which names
    the file and the line.
    """
    claims = study.registration.claims
    study.kind.data_digests()  # so that bad data is refused before any worker starts
    if not study.test_files():
        raise LayerclaimsError(
            f"{study.path}: no file tests its claims. Write one in tests/claims."
        )
    outcomes = {}
    for name, spec in claims.items():
        reason = _why_not_rehearsed(spec)
        if reason:
            outcomes[name] = Rehearsed(words=f"cannot be rehearsed. {reason}")
    if seed is None:
        seed = study.registration.analysis.seed
    with rounds.players(study) as play:
        rehearsal = _Rehearsal(study, play, _shapes(study, width, reporter), reporter, seed)
        rehearsal.check_tests([name for name in claims if name not in outcomes])
        rehearsal.play_placebos(count)
        rehearsal.plant_ladders()
        rehearsal.plant_regressions(count)
        rehearsal.plant_near_turns(count)
        rehearsal.plant_near_bounds(count)
    for name, keys in grouped(rehearsal.histories, lambda key: key.claim).items():
        outcomes[name] = _worst_outcome({key: rehearsal.histories[key] for key in keys})
    return {name: outcomes[name] for name in claims if name in outcomes}
