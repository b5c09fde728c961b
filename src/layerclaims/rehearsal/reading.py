"""What a claim's trials say of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np
from scipy import stats

from layerclaims._words import number
from layerclaims.registration.claims import ClaimSpec, searches
from layerclaims.registration.lock import Rehearsed
from layerclaims.rehearsal.rounds import Trial
from layerclaims.stats import power
from layerclaims.stats.arrays import Array, floats
from layerclaims.verdicts.conditions import is_within_bounds
from layerclaims.verdicts.quorum import Verdict

LEVEL = 0.05


class Sort(Enum):
    EFFECT = auto()
    NO_EFFECT = auto()
    GATE = auto()


def _count(trials: Sequence[Trial], verdict: Verdict = Verdict.SUPPORTED) -> int:
    return sum(each.verdict is verdict for each in trials)


def _values(trials: Sequence[Trial]) -> Array:
    return floats([each.value for each in trials if not np.isnan(each.value)])


def _mean(trials: Sequence[Trial]) -> tuple[float, float]:
    """With three of its standard errors."""
    values = _values(trials)
    return (values.mean(), 3 * values.std() / np.sqrt(len(values))) if len(values) else (np.nan, 0)


@dataclass
class Verdicts:
    """One overall verdict of a claim in every world. The claim has so many `siblings` in all."""

    spec: ClaimSpec
    siblings: int
    placebos: list[Trial]
    steady: list[Trial] = field(default_factory=list)  # a strong effect; for a gate, no regression
    ladder: list[Trial] = field(default_factory=list)  # effects or regressions, in rising order
    near: list[Trial] = field(default_factory=list)  # more of them, about where its verdict turns

    @property
    def chance(self) -> float | None:
        return next((each.chance for each in self.placebos if each.chance is not None), None)

    @property
    def _null_passes(self) -> bool:
        """Whether the criterion's bounds hold the value that no effect gives."""
        mean, reach = _mean(self.placebos)
        is_score = self.chance is not None and abs(mean - self.chance) <= reach + 0.05
        ends = (self.chance or 0,) * 2 if is_score else (mean - reach, mean + reach)
        return any(self.spec.criterion.regions()) and is_within_bounds(self.spec.criterion, *ends)

    @property
    def sort(self) -> Sort:
        criterion = self.spec.criterion
        if any(each.is_gate for each in self.placebos):
            return Sort.GATE
        has_ceiling = any(region.high < np.inf for _, region in criterion.regions())
        if criterion.includes is not None or (has_ceiling and self._null_passes):
            return Sort.NO_EFFECT
        return Sort.EFFECT

    @property
    def can_run(self) -> bool:
        return _count(self.placebos, Verdict.NOT_EVALUATED) < len(self.placebos)

    @property
    def is_too_easy(self) -> bool:
        """Whether placebos support it more often than its level and the luck of these allow."""
        level = self.spec.criterion.p_below or LEVEL
        tail = stats.binom.sf(_count(self.placebos) - 1, len(self.placebos), max(level, LEVEL))
        return self.sort is not Sort.NO_EFFECT and bool(tail < LEVEL / self.siblings)

    def size(self, trial: Trial) -> float:
        world = trial.world
        return world.baselines - world.effect if self.sort is Sort.GATE else world.effect

    def _is_hit(self, trial: Trial) -> bool:
        """Whether it noticed what was planted."""
        return (trial.verdict is Verdict.SUPPORTED) == (self.sort is Sort.EFFECT)

    @property
    def turn(self) -> tuple[float, float] | None:
        """The sizes on the ladder between which its verdict turns for good, if it does."""
        misses = [place for place, each in enumerate(self.ladder) if not self._is_hit(each)]
        if not self.ladder or len(self.ladder) - 1 in misses:
            return None
        if self.sort is Sort.GATE:
            is_red = not is_within_bounds(self.spec.criterion, *[self.ladder[-1].value] * 2)
            if not is_red or _count(self.steady) <= (1 - power.POWER) * len(self.steady):
                return None
        last = max(misses, default=0)
        return self.size(self.ladder[last]), self.size(self.ladder[last + 1])

    @property
    def detectable(self) -> float | None:
        if not (self.turn and self.near):
            return None
        trials = [each for each in (*self.ladder, *self.near) if not np.isnan(each.value)]
        sizes, hits = floats([*map(self.size, trials)]), np.array([*map(self._is_hit, trials)])
        return power.detectable(sizes, _values(trials), hits) if len(trials) > 3 else None

    def _cause(self) -> str:
        spec, (mean, reach), chance = self.spec, _mean(self.placebos), self.chance
        by_value = spec.criterion.interval is False or all(t.is_plain for t in self.placebos)
        if not np.ptp(_values([*self.placebos, *self.steady])):
            return (
                f"a value that is {number(mean)} whatever the evidence. The test may not read its "
                "`model`, or may score the rows that it fits, which is a leak between folds"
            )
        if chance is not None and mean - chance > reach + 0.05:
            return (
                f"a leak between folds, as placebos score {number(mean, 2)} where chance is "
                f"{number(chance, 2)}. Give rows that share a target word or a source one `group`"
            )
        if self._null_passes and chance is not None:
            return f"a threshold under chance, which is {number(chance, 3)}"
        if self._null_passes:
            return f"a threshold under chance, or a leak, as placebos give {number(mean, 2)}"
        if searches(spec.holds.model_dump(exclude_none=True)) and (
            by_value or not spec.holds.adjust
        ):
            how = (
                "Give it an Estimate, and let the interval decide"
                if by_value
                else "Remove adjust = false"
            )
            return f"many layers, parts or models with no correction. {how}"
        if by_value and not spec.criterion.p_below:
            return "a value that is judged with no interval, against a threshold near chance"
        return (
            "a test or an interval that ignores a search, or takes layers or rows to be independent"
        )

    def _of_effect(self) -> str:
        if self.is_too_easy:
            return f"It cannot be trusted as written. The likely cause is {self._cause()}."
        if (found := self.detectable) is not None:
            return (
                f"It is supported four times in five if the true value is about {number(found, 2)}."
            )
        if self.ladder and not self.turn:
            top = self.ladder[-1]
            if top.verdict is Verdict.INCONCLUSIVE and top.value > 0.95:  # a score near perfect
                return f"Even a value of {number(top.value, 2)} leaves it inconclusive. Add data."
            why = top.obstacle or f"The strongest gives {number(top.value, 2)}."
            return f"No effect that is planted alike in every layer supports it. {why}"
        return ""

    def _of_no_effect(self) -> str:
        refuted, (mean, reach), (planted, _) = (
            _count(self.steady, Verdict.NOT_SUPPORTED),
            _mean(self.placebos),
            _mean(self.steady),
        )
        said = "It is a claim of no effect, so placebos are expected to support it."
        if not refuted and not abs(planted - mean) > 2 * reach:
            return f"{said} No effect that can be planted moves its statistic."
        said += f" A strong planted effect refutes it in {refuted} of {len(self.steady)}."
        if (found := self.detectable) is not None and _count(self.placebos):
            said += f" A true value of about {number(found, 2)} undoes it four times in five."
        return said

    def _of_gate(self) -> str:
        if all(each.obstacle for each in self.steady):
            return (
                f"It is a gate that even an equal candidate cannot pass. {self.steady[0].obstacle}"
            )
        passes = _count(self.steady)
        said = f"It is a gate, and passes {passes} of {len(self.steady)} equal candidates."
        if (found := self.detectable) is not None:
            size = number(abs(found), 2)
            return f"{said} It catches a regression of about {size} four times in five."
        if passes <= (1 - power.POWER) * len(self.steady):
            return (
                f"{said} So it is red with or without a regression. Add data, or widen the margin."
            )
        return said

    def rehearsed(self, where: str) -> Rehearsed:
        """`where` names its cohort and part, if the claim has several."""
        first, count = self.placebos[0], _count(self.placebos)
        if not self.can_run:
            return Rehearsed(words=f"cannot be rehearsed. {first.obstacle}")
        if self.is_too_easy or self.sort is Sort.EFFECT:
            meaning = self._of_effect()
        else:
            meaning = self._of_gate() if self.sort is Sort.GATE else self._of_no_effect()
        if self.sort is not Sort.GATE and all(
            t.obstacle for t in (*self.placebos, *self.steady, *self.ladder)
        ):
            meaning = f"It cannot be supported as it stands. {first.obstacle}"
        words = f"supported in {count} of {len(self.placebos)} placebos{where}. {meaning}"
        return Rehearsed(
            supported=count,
            placebos=len(self.placebos),
            is_doubtful=self.is_too_easy,
            power=self.detectable,
            words=words.strip(),
        )
