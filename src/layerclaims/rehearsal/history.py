"""Gather the trials of one overall verdict, and infer from them how its statistic behaves.

A rehearsal sees only the numbers that a test checks, and not how the test computes them. So it has
to learn from the trials what the statistic is when there is no effect (its *null*), which effects
move it, and how far. The *ladder* is the series of trials with planted effects of rising size, and
each of those trials is a *rung*. The *turning point* is the pair of rungs at which the verdict
changes.

An *even* effect is alike in every cell, as those of the ladder are. A *contrast* is a statistic
that compares cells, experiments, models or scores, so it may take an *uneven* effect to move it. A
*score* is a statistic with a known chance level and a known best value, such as an AUC. A
statistic's `score_count` is 1 for an AUC, 2 for a difference of AUCs, and 0 if it uses no score.

In these definitions a cell is one entry of an experiment's results, such as one head. The cells of
`Trial.numbers` are the claim's own, one for each model, layer and part.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.verdicts.conditions import is_within_bounds
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.rehearsal.trials import HIGH, LOW, StatisticTraits, Trial
from layerclaims.stats import power
from layerclaims.stats.arrays import Array, floats

# Two values differ by more than luck if they are this many standard errors apart. The best of ten
# thousand cells with no effect is about four standard errors above zero.
_BEYOND_LUCK = 5


class ClaimType(Enum):
    """What a claim asserts, which decides what its placebos should do."""

    EFFECT = auto()  # placebos should not support it
    NO_EFFECT = auto()  # its bounds hold the value of no effect, so placebos should support it
    GATE = auto()  # one model is no worse than another


def count_supported(trials: Iterable[Trial]) -> int:
    return sum(trial.is_supported for trial in trials)


def values_of(trials: Iterable[Trial]) -> Array:
    """Return the values of the trials that have one, with the shape (trials,)."""
    return floats([trial.value for trial in trials if np.isfinite(trial.value)])


def bounds_of(criterion: Criterion) -> tuple[float, float]:
    """Return the floor and the ceiling of a criterion. One that it lacks is infinite."""
    regions = [region for _, region in criterion.regions()]
    floor = max((region.low for region in regions), default=-np.inf)
    ceiling = min((region.high for region in regions), default=np.inf)
    return floor, ceiling


@dataclass
class TrialHistory:
    """One overall verdict of a claim, in every world that has been played.

    Attributes
    ----------
    verdict_count : How many overall verdicts the claim has, over its cohorts and parts.
    restates_source : Whether a replicated publication gave a verdict on this claim, or on the claim
        of which this is a variant.
    reads_probe : Whether the test asks for one of the study's probes.
    needs_gap : Whether the statistic divides by a patch's gap, so that its worlds must have one.
    needs_one_cell : Whether an effect in one cell is enough to support the claim. The ladder and
        the follow-ups then have the effect in only one, since that is the hardest case.
    assumptions : How noisy each experiment that the test reads is taken to be, in clauses.
    true_null : For a statistic of experiments, its value with no effect and no noise.
    placebos : The trials with no effect.
    ladder : Planted effects of rising size, first positive and then perhaps negative. For a gate,
        regressions of rising size.
    uneven : Huge effects that differ between cells or between models, which move a contrast.
    equal_candidates : For a gate, candidates that are as good as their baseline.
    follow_ups : More planted effects, of about the size at which the verdict changes.
    """

    spec: ClaimSpec
    verdict_count: int
    restates_source: bool
    reads_probe: bool = False
    needs_gap: bool = False
    needs_one_cell: bool = False
    assumptions: Sequence[str] = ()
    true_null: float = np.nan
    placebos: list[Trial] = field(default_factory=list)
    ladder: list[Trial] = field(default_factory=list)
    uneven: list[Trial] = field(default_factory=list)
    equal_candidates: list[Trial] = field(default_factory=list)
    follow_ups: list[Trial] = field(default_factory=list)

    @property
    def reads_experiments(self) -> bool:
        """Whether the statistic comes from experiments, such as patching, and not from states."""
        return bool(self.assumptions)

    @property
    def trials(self) -> list[Trial]:
        """Every trial, starting with the placebos."""
        return [
            *self.placebos,
            *self.ladder,
            *self.uneven,
            *self.equal_candidates,
            *self.follow_ups,
        ]

    @property
    def statistic(self) -> StatisticTraits:
        """The traits of the statistic, from the first trial that has a value."""
        for trial in self.trials:
            if np.isfinite(trial.value):
                return trial.statistic
        return self.placebos[0].statistic

    @property
    def can_run(self) -> bool:
        """Whether simulated evidence can stand in for what the test reads."""
        return any(
            trial.verdict is not Verdict.NOT_EVALUATED or trial.crash for trial in self.placebos
        )

    @property
    def has_known_null(self) -> bool:
        """Whether a placebo is a model of "no effect" for this statistic.

        It is for a score and for an experiment. A statistic that describes the states, such as
        their anisotropy, has some value on Gaussian noise, but that value means nothing.
        """
        if self.reads_experiments or self.reads_probe or self.statistic.score_count:
            return True
        # A plain number that planted labels move is most likely a score that lost its Estimate.
        is_plain = np.isnan(self.statistic.standard_error) and self.spec.criterion.interval is None
        return bool(is_plain and self.responds_to_even_effects)

    @property
    def placebo_mean(self) -> float:
        """The statistic's mean over the placebos, or NaN if it has a value in none of them."""
        values = values_of(self.placebos)
        return float(values.mean()) if len(values) else np.nan

    def differs_from_placebos(self, value: float, standard_error: float = np.nan) -> bool:
        """Whether a value is further from the placebos' mean than luck could take it.

        `standard_error` is that of `value`, if it has one.
        """
        values = values_of(self.placebos)
        if not len(values):
            return bool(np.isfinite(value))
        noise = np.nanmax([values.std(), self.statistic.standard_error, standard_error])
        return bool(abs(value - values.mean()) > _BEYOND_LUCK * noise + 1e-12)

    @property
    def null(self) -> float:
        """The statistic's true value when there is no effect.

        This is the chance level of its scores, or else an experiment's `true_null`. Failing those,
        it is 0, unless the placebos' mean clearly differs from 0, and then it is that mean. The
        mean is the last resort because a search or a leak biases it.
        """
        chances = [trial.statistic.chance for trial in self.placebos if trial.statistic.score_count]
        # The chance level of a maximum or a ratio of scores is unknown, and so varies by placebo.
        if chances and (self.statistic.score_count == 1 or np.ptp(chances) < 1e-9):
            return chances[0]
        if np.isfinite(self.true_null):
            return self.true_null
        return self.placebo_mean if self.differs_from_placebos(0) else 0

    @property
    def null_meets_bounds(self) -> bool:
        """Whether the value of no effect meets the criterion's bounds.

        A bound that only just does so, as `at_least = 0` does, asks for an effect, unless no
        placebo ever crosses it.
        """
        criterion, null = self.spec.criterion, self.null
        if not any(criterion.regions()) or not is_within_bounds(criterion, null, null):
            return False
        if null and null == self.placebo_mean:  # which is then only an estimate of the null
            values = values_of(self.placebos)
            error = 3 * values.std() / np.sqrt(len(values))
            # A search for the best cell may have raised the placebos' mean above the true null.
            bias = 2 * values.std() if self.responds_to_even_effects else 0
            return is_within_bounds(criterion, null - error - bias, null + error)
        if null not in bounds_of(criterion):
            return True
        return all(is_within_bounds(criterion, value, value) for value in values_of(self.placebos))

    @property
    def claim_type(self) -> ClaimType:
        """What the claim asserts, as shown by where its criterion lies relative to the null."""
        criterion = self.spec.criterion
        if self.statistic.is_gate:
            return ClaimType.GATE
        if criterion.p_below or criterion.excludes == self.null:
            return ClaimType.EFFECT
        if criterion.includes == self.null or self.null_meets_bounds:
            return ClaimType.NO_EFFECT
        if criterion.excludes is not None and not any(criterion.regions()):
            return ClaimType.NO_EFFECT  # it excludes some other value than that of no effect
        return ClaimType.EFFECT

    def _any_differs_from_placebos(self, trials: Sequence[Trial]) -> bool:
        return any(
            self.differs_from_placebos(trial.value, trial.statistic.standard_error)
            for trial in trials
        )

    @property
    def responds_to_even_effects(self) -> bool:
        """Whether an effect that is alike in every cell moves the statistic."""
        if self.ladder and self.statistic.score_count == 1:
            return True
        # With few rows, no one rung may show it. The mean of the top three is more precise.
        for sign in (1, -1):
            rungs = [trial for trial in self.ladder if sign * trial.world.effect > 0]
            strongest = values_of(rungs)[-3:]
            if len(strongest):
                distance = (strongest.mean() - self.placebo_mean) * np.sqrt(len(strongest))
                if self.differs_from_placebos(self.placebo_mean + distance):
                    return True
        return self._any_differs_from_placebos(self.ladder)

    @property
    def folds_sign(self) -> bool:
        """Whether the statistic turns or stops at its null, as `abs(effect)` and `effect**2` do.

        Such a fold cuts short the intervals near the null, so the power cannot be found by sliding
        those intervals to other values, as `power_by_shifting` does.
        """
        if self.statistic.is_bounded:  # its interval stops at its limits, with no fold
            return False
        if self._intervals_end_at_null():
            return True
        # A KL divergence also grows with effects of either sign. That matters only near the fold.
        bounds = [bound for bound in bounds_of(self.spec.criterion) if np.isfinite(bound)]
        is_near_fold = not all(self.differs_from_placebos(bound) for bound in bounds)
        return is_near_fold and self._opposite_effects_agree()

    def _intervals_end_at_null(self) -> bool:
        """Whether some cell of the claim has one end of its interval at the null in most placebos.

        An interval with both ends there does not count.
        """
        distances = np.stack([trial.numbers for trial in self.placebos]) - self.null
        is_at_null = np.abs(distances) < 1e-9  # shape (trials, cells, 3)
        has_one_end_there = is_at_null[..., LOW] != is_at_null[..., HIGH]
        return bool(has_one_end_there.mean(axis=0).max() > 0.5)

    def _opposite_effects_agree(self) -> bool:
        """Whether the strongest effects of either sign move the statistic the same way."""
        if not (self.ladder and self.reads_experiments):  # a probe reads either sign equally well
            return False
        lowest = min(self.ladder, key=self.planted_size)
        highest = max(self.ladder, key=self.planted_size)
        if self.planted_size(lowest) >= 0:
            return False
        for trial in (lowest, highest):
            if not self.differs_from_placebos(trial.value, trial.statistic.standard_error):
                return False
        return (lowest.value > self.null) == (highest.value > self.null)

    @property
    def _even_range(self) -> tuple[float, float]:
        """The least and the greatest value among the null and the rungs of the ladder."""
        values = [self.null, *values_of(self.ladder)]
        return min(values), max(values)

    @property
    def is_contrast(self) -> bool:
        """Whether the statistic compares cells, experiments, models or scores with each other."""
        if self.statistic.score_count:
            return self.statistic.score_count > 1
        if self.reads_experiments or self.reads_probe:
            if self.spec.criterion.order or not self.responds_to_even_effects:
                return True
        # It is a contrast too if an uneven effect takes it well beyond what any even one does.
        low, high = self._even_range
        for trial in self.uneven:
            slack = (high - low) / 4 + _BEYOND_LUCK * np.nan_to_num(trial.statistic.standard_error)
            if trial.value < low - slack or trial.value > high + slack:
                return True
        return False

    @property
    def attainable_range(self) -> tuple[float, float] | None:
        """The least and the greatest true value that an effect can give, if that is known.

        A contrast of scores can leave its null by its `span`, which is how far it would move if
        each score in turn went from chance to perfect. Other ranges come from the planted effects.
        """
        null = self.null
        if self.statistic.score_count > 1:
            return null - self.statistic.span, null + self.statistic.span
        if not self.is_contrast:
            return self._even_range if self.responds_to_even_effects else None
        if self._any_differs_from_placebos(self.uneven):
            # Random signs cancel in a contrast of many cells, so allow twice what they gave.
            distance = 2 * np.abs(values_of(self.uneven) - null).max()
            return null - distance, null + distance
        return None

    @property
    def is_out_of_reach(self) -> bool:
        """Whether the criterion asks for a value that no effect can give."""
        criterion, attainable = self.spec.criterion, self.attainable_range
        if attainable is None:
            return False
        low, high = attainable
        if criterion.absolute:
            low, high = 0, max(-low, high)
        floor, ceiling = bounds_of(criterion)
        return floor >= high or ceiling <= low

    def planted_size(self, trial: Trial) -> float:
        """Return the effect that was planted in a trial; or for a gate, the regression."""
        if self.claim_type is ClaimType.GATE:
            return trial.world.baseline_effect - trial.world.effect
        return trial.world.effect

    def was_detected(self, trial: Trial) -> bool:
        """Whether a planted effect supported the claim, or a planted regression failed the gate."""
        if self.claim_type is ClaimType.GATE:
            return not trial.is_supported
        return trial.is_supported

    @property
    def passes_equal_candidates(self) -> bool:
        """Whether a gate lets enough equal candidates pass for its failures to mean anything.

        A gate that failed them at the rate `power.POWER` would seem to detect any regression with
        that power, so it must fail them less often.
        """
        passes = count_supported(self.equal_candidates)
        return passes > (1 - power.POWER) * len(self.equal_candidates)

    @property
    def _can_turn(self) -> bool:
        """Whether the verdict should change somewhere on the way up the ladder."""
        if self.claim_type is ClaimType.GATE:
            if not self.ladder or not self.passes_equal_candidates:
                return False
            worst = self.ladder[-1].value
            return not is_within_bounds(self.spec.criterion, worst, worst)
        return self.claim_type is ClaimType.EFFECT and self.responds_to_even_effects

    @property
    def turning_point(self) -> tuple[float, float] | None:
        """The sizes of the two rungs between which the verdict changes for good, if it does.

        The first is the last rung that went undetected, and the second is the rung above it. If
        every rung was detected, they are the two smallest. Both sizes are negative if it takes
        negative effects to change the verdict.
        """
        if not self._can_turn:
            return None
        for sign in (1, -1):
            rungs = [trial for trial in self.ladder if sign * self.planted_size(trial) > 0]
            if len(rungs) < 2 or not self.was_detected(rungs[-1]):
                continue
            misses = [index for index, trial in enumerate(rungs) if not self.was_detected(trial)]
            last_miss = max(misses, default=0)
            return self.planted_size(rungs[last_miss]), self.planted_size(rungs[last_miss + 1])
        return None
