"""All the trials of one overall verdict, and the facts about its claim that follow from them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.verdicts.conditions import is_within_bounds
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.rehearsal.trials import Statistic, Trial
from layerclaims.stats import power
from layerclaims.stats.arrays import Array, floats

# Two values differ by more than luck if they are this many standard errors apart. The best of ten
# thousand cells with no effect is about four standard errors above zero.
_BEYOND_LUCK = 5


class Sort(Enum):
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
class History:
    """One overall verdict of a claim, in every world that has been played.

    Attributes
    ----------
    siblings : How many overall verdicts the claim has, over its cohorts and parts.
    restates_source : Whether the criterion is a source's own, or a variant of one that is.
    reads_probe : Whether the test asks for one of the study's probes.
    needs_gap : Whether the statistic divides by a patch's gap, so that its worlds must have one.
    assumptions : How noisy each experiment that the test reads is taken to be, in clauses.
    true_null : For a statistic of experiments, its value with no effect and no noise.
    ladder : Planted effects of many sizes and of either sign. For a gate, regressions.
    uneven : Huge effects that differ between cells or between models, which move a contrast.
    equals : For a gate, candidates that are as good as their baseline.
    near : More planted effects, of about the size at which the verdict turns.
    """

    spec: ClaimSpec
    siblings: int
    restates_source: bool
    reads_probe: bool = False
    needs_gap: bool = False
    assumptions: Sequence[str] = ()
    true_null: float = np.nan
    placebos: list[Trial] = field(default_factory=list)
    ladder: list[Trial] = field(default_factory=list)
    uneven: list[Trial] = field(default_factory=list)
    equals: list[Trial] = field(default_factory=list)
    near: list[Trial] = field(default_factory=list)

    @property
    def is_of_experiments(self) -> bool:
        return bool(self.assumptions)

    @property
    def trials(self) -> list[Trial]:
        return [*self.placebos, *self.ladder, *self.uneven, *self.equals, *self.near]

    @property
    def statistic(self) -> Statistic:
        measured = (trial for trial in self.trials if np.isfinite(trial.value))
        return next(measured, self.placebos[0]).statistic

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
        if self.is_of_experiments or self.reads_probe or self.statistic.scores:
            return True
        # A plain number that planted labels move is most likely a score that lost its Estimate.
        is_plain = np.isnan(self.statistic.standard_error) and self.spec.criterion.interval is None
        return bool(is_plain and self.is_moved_evenly)

    @property
    def placebo_mean(self) -> float:
        values = values_of(self.placebos)
        return float(values.mean()) if len(values) else np.nan

    def differs_from_placebos(self, value: float, standard_error: float = np.nan) -> bool:
        """Whether a value is further from the placebos' mean than luck could take it."""
        values = values_of(self.placebos)
        if not len(values):
            return bool(np.isfinite(value))
        noise = np.nanmax([values.std(), self.statistic.standard_error, standard_error])
        return bool(abs(value - values.mean()) > _BEYOND_LUCK * noise + 1e-12)

    @property
    def null(self) -> float:
        """The statistic's true value when there is no effect.

        The placebos' mean will not do where it can be helped, as a search or a leak biases it.
        """
        chances = [trial.statistic.chance for trial in self.placebos if trial.statistic.scores]
        # The chance level of a maximum or a ratio of scores is unknown, and so varies by placebo.
        if chances and (self.statistic.scores == 1 or np.ptp(chances) < 1e-9):
            return chances[0]
        if np.isfinite(self.true_null):
            return self.true_null
        return self.placebo_mean if self.differs_from_placebos(0) else 0

    @property
    def bounds_hold_null(self) -> bool:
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
            bias = 2 * values.std() if self.is_moved_evenly else 0  # that a search may have added
            return is_within_bounds(criterion, null - error - bias, null + error)
        if null not in bounds_of(criterion):
            return True
        return all(is_within_bounds(criterion, value, value) for value in values_of(self.placebos))

    @property
    def sort(self) -> Sort:
        criterion = self.spec.criterion
        if self.statistic.is_gate:
            return Sort.GATE
        if criterion.p_below or criterion.excludes == self.null:
            return Sort.EFFECT
        if criterion.includes == self.null or self.bounds_hold_null:
            return Sort.NO_EFFECT
        if criterion.excludes is not None and not any(criterion.regions()):
            return Sort.NO_EFFECT  # it excludes some other value than that of no effect
        return Sort.EFFECT

    def _moves(self, trials: Sequence[Trial]) -> bool:
        return any(
            self.differs_from_placebos(trial.value, trial.statistic.standard_error)
            for trial in trials
        )

    @property
    def is_moved_evenly(self) -> bool:
        """Whether an effect that is alike in every cell moves the statistic."""
        if self.ladder and self.statistic.scores == 1:
            return True
        for sign in (1, -1):  # few rows may need the mean of the strongest effects to show it
            strongest = values_of(t for t in self.ladder if sign * t.world.effect > 0)[-3:]
            if len(strongest):
                distance = (strongest.mean() - self.placebo_mean) * np.sqrt(len(strongest))
                if self.differs_from_placebos(self.placebo_mean + distance):
                    return True
        return self._moves(self.ladder)

    @property
    def folds_sign(self) -> bool:
        """Whether the statistic turns or stops at its null, as `abs(effect)` and `effect**2` do."""
        if self.statistic.is_bounded:  # its interval stops at its limits, with no fold
            return False
        if self._intervals_end_at_null():
            return True
        # A KL divergence also grows with effects of either sign. That matters only near the fold.
        bounds = [bound for bound in bounds_of(self.spec.criterion) if np.isfinite(bound)]
        is_near_fold = not all(self.differs_from_placebos(bound) for bound in bounds)
        return is_near_fold and self._opposite_effects_agree()

    def _intervals_end_at_null(self) -> bool:
        """Whether most placebos have an interval with one end exactly at the null."""
        distances = np.stack([trial.cells for trial in self.placebos]) - self.null
        is_at_null = np.abs(distances) < 1e-9  # shape (trials, cells, 3)
        has_one_end_there = is_at_null[..., 1] != is_at_null[..., 2]
        return bool(has_one_end_there.mean(axis=0).max() > 0.5)

    def _opposite_effects_agree(self) -> bool:
        """Whether the strongest effects of either sign move the statistic the same way."""
        if not (self.ladder and self.is_of_experiments):  # a probe reads either sign equally well
            return False
        lowest = min(self.ladder, key=self.size)
        highest = max(self.ladder, key=self.size)
        if self.size(lowest) >= 0 or not (self._moves([lowest]) and self._moves([highest])):
            return False
        return (lowest.value > self.null) == (highest.value > self.null)

    @property
    def _even_range(self) -> tuple[float, float]:
        values = [self.null, *values_of(self.ladder)]
        return min(values), max(values)

    @property
    def is_contrast(self) -> bool:
        """Whether it compares cells, experiments, models or scores with each other."""
        if self.statistic.scores:
            return self.statistic.scores > 1
        if self.is_of_experiments or self.reads_probe:
            if self.spec.criterion.order or not self.is_moved_evenly:
                return True
        low, high = self._even_range
        for trial in self.uneven:
            slack = (high - low) / 4 + _BEYOND_LUCK * np.nan_to_num(trial.statistic.standard_error)
            if trial.value < low - slack or trial.value > high + slack:
                return True
        return False

    @property
    def reach(self) -> tuple[float, float] | None:
        """The least and the greatest true value that an effect can give, if that is known."""
        null = self.null
        if self.statistic.scores > 1:
            return null - self.statistic.span, null + self.statistic.span
        if not self.is_contrast:
            return self._even_range if self.is_moved_evenly else None
        if self._moves(self.uneven):
            # Random signs cancel in a contrast of many cells, so allow twice what they gave.
            distance = 2 * np.abs(values_of(self.uneven) - null).max()
            return null - distance, null + distance
        return None

    @property
    def is_out_of_reach(self) -> bool:
        """Whether the criterion asks for a value that no effect can give."""
        criterion, reach = self.spec.criterion, self.reach
        if reach is None:
            return False
        low, high = reach
        if criterion.absolute:
            low, high = 0, max(-low, high)
        floor, ceiling = bounds_of(criterion)
        return floor >= high or ceiling <= low

    def size(self, trial: Trial) -> float:
        """Return the effect that was planted in a trial; or for a gate, the regression."""
        world = trial.world
        return world.baselines - world.effect if self.sort is Sort.GATE else world.effect

    def noticed(self, trial: Trial) -> bool:
        """Whether the verdict responded to what was planted in a trial."""
        return trial.is_supported != (self.sort is Sort.GATE)

    @property
    def turn(self) -> tuple[float, float] | None:
        """The two sizes on the ladder between which the verdict turns for good, if it does."""
        if self.sort is Sort.GATE:
            if not self.ladder or count_supported(self.equals) <= (1 - power.POWER) * len(
                self.equals
            ):
                return None
            worst = self.ladder[-1].value
            if is_within_bounds(self.spec.criterion, worst, worst):
                return None
        elif self.sort is Sort.NO_EFFECT or not self.is_moved_evenly:
            return None
        for sign in (1, -1):
            rungs = [trial for trial in self.ladder if sign * self.size(trial) > 0]
            if len(rungs) > 1 and self.noticed(rungs[-1]):
                misses = [place for place, trial in enumerate(rungs) if not self.noticed(trial)]
                last_miss = max(misses, default=0)
                return self.size(rungs[last_miss]), self.size(rungs[last_miss + 1])
        return None
