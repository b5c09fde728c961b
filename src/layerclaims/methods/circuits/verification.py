"""The result of `faithfulness`: the tests of a circuit, each as an Estimate that a claim can check.

Every test is a share of one *gap*: the mean metric of the whole model, less that of the empty
circuit. Such a share is a ratio of two means over the same rows, just as `restored` is for a patch,
so each is computed as the `restored` of a `PatchResult`.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from layerclaims._words import counted, number
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import Defect, LayerclaimsError, unknown
from layerclaims.methods.circuits import figures
from layerclaims.methods.circuits.circuit import Circuit
from layerclaims.methods.interventions.effects import EditResult, PatchResult, display
from layerclaims.methods.interventions.effects.data import EffectData
from layerclaims.methods.interventions.plans import SUMMARY, Arrays
from layerclaims.methods.texts.drafts import ALREADY_IN_A_STUDY, Cell, Draft
from layerclaims.plotting.overview import RANKED_ENTRIES, NullComparison, Overview, describe_sample
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.labels import Axes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The shares of all edges at which MIB measures a circuit (Mueller et al. 2025).
CURVE_SHARES = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1])
# The trapezoid rule is a weighted sum of the curve's points.
_AREA_WEIGHTS = np.convolve(np.diff(CURVE_SHARES), [0.5, 0.5])
CURVE_SIZES = f"{SUMMARY}curve_sizes"
KNOCKOUT_DRAWS = f"{SUMMARY}knockout_draws"
SAME_ROWS = "measured on the rows that chose the circuit"
_SPREAD_PERCENTILES = (5, 25, 50, 75, 95)

# The array that each optional test needs, and the attributes that it gives.
_OPTIONAL_TESTS = {
    "necessity": ("knocked_out", ["necessity", "knocked_out"]),
    "minimality": ("without_part", ["minimality"]),
    "curve": ("by_size", ["curve", "curve_sizes", "cpr", "cmd"]),
}
# The tests that the report lists after the faithfulness, if they were run.
_FURTHER_ENTRIES = {
    "necessity": "lost when it is knocked out",
    "cpr": "area under the curve (CPR)",
    "cmd": "area between the curve and 1 (CMD)",
}
_STATISTICS_IN_WORDS = {
    "faithfulness": "the circuit's faithfulness",
    "share_of_model": "the circuit's mean {} as a share of the model's",
    "effect": "the circuit's mean {} less the model's",
    "mean": "the circuit's mean {}",
    "necessity": "the share of the model's performance that is lost without the circuit",
    "minimality": "the share of the model's performance that the circuit loses without {part}",
    "cpr": "the area under faithfulness against size (CPR)",
    "cmd": "the area between 1 and faithfulness against size (CMD)",
}


@dataclass(frozen=True)
class CircuitUnderTest:
    """A circuit, the names of its parts, and whether it is tested on the rows that chose it."""

    circuit: Circuit
    part_names: Sequence[str]
    is_on_same_rows: bool = False


class FaithfulnessResult(EditResult):
    """How well a circuit performs a task by itself. `faithfulness` makes one.

    `by_row` is the metric with everything outside the circuit ablated, and `unedited` is that of
    the whole model. So `effect` is the circuit's mean shortfall, and an interval of it that lies
    inside a stated margin shows that the circuit is equivalent to the model on average.

    It has `necessity`, `minimality` and the `curve` only if you asked for those tests.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = [
    ...     {"text": f"The {noun}s", "source": f"The {noun}", "answer": " are", "foil": " is"}
    ...     for noun in ("key", "dog", "cat", "car", "hat", "cup", "pen", "map")
    ... ]
    >>> task = {"source": "source", "answer": "answer", "foil": "foil"}
    >>> nothing = lc.Circuit.from_edges([])
    >>> result = lc.faithfulness("distilbert/distilgpt2", rows, nothing, draws=0, **task)
    >>> abs(round(float(result.faithfulness.value), 3))
    0.0
    """

    def __init__(self, data: EffectData, runs: Arrays, tested: CircuitUnderTest) -> None:
        super().__init__(data)
        # `data` has only the circuit's run and the model's. `runs` also has these, if they ran:
        #
        #     empty, knocked_out       (rows,)         the metric of each row
        #     without_part             (rows, parts)   the metric without each edge or head
        #     by_size                  (rows, sizes)   the metric at each of the `CURVE_SHARES`
        #     draws, KNOCKOUT_DRAWS    (1 + draws,)    the circuit's mean, then each random one's
        self._runs = runs
        self._tested = tested

    @property
    def circuit(self) -> Circuit:
        """The circuit that was tested.

        A circuit of edges comes back with the graph and the width of the model that it ran on, even
        if it was built from the names of its edges alone.
        """
        return self._tested.circuit

    @property
    def empty(self) -> Array:
        """Each row's metric when the circuit's own parts are ablated too, of the shape (rows,)."""
        return floats(self._runs["empty"])

    @functools.cached_property
    def gap(self) -> Estimate:
        """The mean of `unedited` less `empty`: the performance that there is to explain."""
        return self._reported(self._as_patch(self.empty, self.unedited, self.by_row).gap)

    # Sufficiency.

    @functools.cached_property
    def faithfulness(self) -> Estimate:
        """The share of `gap` that the circuit recovers by itself.

        0 means that it does no better than the empty circuit, and 1 that it does as well as the
        model. It is a ratio of means, and is undefined unless the gap is clearly other than zero.
        Its p-value is the circuit's rank among the random ones, counted from the most faithful.
        """
        return self._ranked_share(self.empty, self.unedited, self.by_row, self._runs.get("draws"))

    @property
    def null(self) -> Array:
        """The faithfulness of each random circuit, of the shape (draws,)."""
        self._require("null")
        gap = np.mean(self.unedited - self.empty)
        return floats(ratio(self._runs["draws"][1:] - self.empty.mean(), gap))

    @functools.cached_property
    def share_of_model(self) -> Estimate:
        """The circuit's mean metric divided by the model's, as Wang et al. (2022) report it."""
        share: Estimate = self.mean / self.mean_of(self.unedited)
        return self._reported(share)

    @property
    def faithfulness_by_row(self) -> Array:
        """Each row's share of its own gap, of the shape (rows,). It is NaN where that gap is 0."""
        return floats(ratio(self.by_row - self.empty, self.unedited - self.empty))

    @property
    def spread(self) -> dict[int, float]:
        """The 5th, 25th, 50th, 75th and 95th percentiles of `faithfulness_by_row`.

        A circuit can be faithful on average and yet far from the model in most rows.
        """
        by_row = self.faithfulness_by_row
        defined = by_row[np.isfinite(by_row)]
        percentiles = np.percentile(defined if len(defined) else by_row, _SPREAD_PERCENTILES)
        return dict(zip(_SPREAD_PERCENTILES, percentiles.tolist(), strict=True))

    # Necessity and minimality.

    @property
    def knocked_out(self) -> Array:
        """Each row's metric with only the circuit ablated, of the shape (rows,)."""
        self._require("knocked_out")
        return floats(self._runs["knocked_out"])

    @functools.cached_property
    def necessity(self) -> Estimate:
        """The share of `gap` that is lost when the circuit is knocked out of the whole model.

        Its p-value is the circuit's rank among the random ones, when each is knocked out in turn.
        """
        self._require("necessity")
        draws = self._runs.get(KNOCKOUT_DRAWS)
        return self._ranked_share(self.unedited, self.empty, self.knocked_out, draws)

    @functools.cached_property
    def minimality(self) -> Estimate:
        """The faithfulness that the circuit loses without each of its edges or heads.

        The intervals hold for all of them at once. A part that works against the task has a
        negative entry, and one whose interval holds zero may not be needed.
        """
        self._require("minimality")
        # Leaving out a part is a patch from the circuit's metric towards one whole gap below it.
        start = self.by_row
        end = start - (self.unedited - self.empty)
        axes = {"part": list(self._tested.part_names)}
        patch = self._as_patch(start, end, self._runs["without_part"], axes)
        return self._share(patch.simultaneous_restored)

    # Size.

    @functools.cached_property
    def _by_size(self) -> PatchResult:
        axes = {"size": [f"{100 * share:g}% of edges" for share in CURVE_SHARES]}
        return self._as_patch(self.empty, self.unedited, self._runs["by_size"], axes)

    @functools.cached_property
    def curve(self) -> Estimate:
        """The faithfulness of the strongest 0.1%, 0.2%, 0.5% and so on, up to all, of the edges."""
        self._require("curve")
        return self._share(self._by_size.restored)

    @property
    def curve_sizes(self) -> Array:
        """The number of edges at each point of the `curve`, after pruning.

        Pruning drops every node that lacks an incoming or an outgoing edge, along with its edges.
        """
        self._require("curve_sizes")
        return self._runs[CURVE_SIZES]

    @functools.cached_property
    def cpr(self) -> Estimate:
        """The area under the `curve`, by the trapezoid rule. Higher is better."""
        self._require("cpr")
        gains = floats(self._runs["by_size"]) - self.empty[:, None]
        weighted = self.empty + gains @ _AREA_WEIGHTS
        return self._share(self._as_patch(self.empty, self.unedited, weighted).restored)

    @functools.cached_property
    def cmd(self) -> Estimate:
        """The area between the `curve` and 1, by the trapezoid rule. Lower is better.

        Noise can only add to such a distance. So its interval runs from the least to the greatest
        area of any curve within intervals that hold for all the sizes at once.
        """
        self._require("cmd")
        curve = self._share(self._by_size.simultaneous_restored)
        value = np.abs(1 - curve.value) @ _AREA_WEIGHTS
        if curve.defect:
            return Estimate(value, defect=curve.defect)
        nearest = np.abs(1 - np.clip(1, curve.low, curve.high))
        furthest = np.maximum(np.abs(1 - curve.low), np.abs(1 - curve.high))
        area = Estimate(
            value, nearest @ _AREA_WEIGHTS, furthest @ _AREA_WEIGHTS, origins=curve.origins
        )
        return self._reported(area)

    # Shares of the gap.

    def _as_patch(
        self,
        start: Array,
        end: Array,
        runs: Array,
        axes: Axes | None = None,
        draws: Array | None = None,
    ) -> PatchResult:
        """Treat some runs as patches that move the metric from `start` towards `end`.

        `start` and `end` have the shape (rows,). So has `runs`, unless `axes` names and labels a
        second axis of it. `draws` is the circuit's mean metric and then each random circuit's.
        """
        data = self._data
        arrays = dict(data.arrays) | {"unedited": start, "source": end, "by_row": runs}
        if draws is not None:
            arrays["draws"] = draws
        # A patch of these two metrics is taken to start from the model's own run, with a KL of 0 or
        # an agreement of 1. `start` may be another run, so they go by the names of plain metrics.
        metric = {"kl": "custom", "agreement": "accuracy"}.get(data.metric, data.metric)
        alternative: Any = "greater" if np.mean(end - start) >= 0 else "less"
        return PatchResult(
            replace(data, arrays=arrays, axes=axes or {}, metric=metric, alternative=alternative)
        )

    def _share(self, restored: Estimate, note: str = "") -> Estimate:
        """Report a share of the gap, and explain in a circuit's terms why one is undefined."""
        if np.isnan(restored.value).all() and not self.gap.defect:
            reason = (
                f"the model's {self.quantity}, {number(self.unedited.mean())}, is not clearly "
                f"other than the empty circuit's, {number(self.empty.mean())}, so there is nothing "
                "for a circuit to recover"
            )
            remedy = "Corrupt what decides the answer, or add rows"
            restored = replace(restored, defect=Defect(reason, remedy))
        return self._reported(replace(restored, note=note))

    def _ranked_share(self, start: Array, end: Array, runs: Array, draws: Array | None) -> Estimate:
        """Report how far `runs` go from `start` to `end`, with the circuit's rank as the p-value.

        Those three have the shape (rows,). `draws` has the mean metric of the circuit and then that
        of each random one, or is None if none were drawn.
        """
        patch = self._as_patch(start, end, runs, draws=draws)
        if draws is None or np.isnan(patch.restored.value):
            return self._share(patch.restored)
        direction = np.sign(np.mean(end - start))
        beaten = np.sum(direction * draws[0] > direction * draws[1:])
        note = f"above {beaten:,} of {counted(len(draws) - 1, 'random circuit')}"
        rank = patch.effect
        return self._share(
            replace(patch.restored, pvalue=rank.pvalue, smallest_pvalue=rank.smallest_pvalue), note
        )

    def _reported(self, estimate: Estimate) -> Estimate:
        """Add the warning to each Estimate, if the circuit was tested on the rows that chose it."""
        if self._tested.is_on_same_rows and SAME_ROWS not in estimate.note:
            notes = filter(None, [estimate.note, SAME_ROWS])
            estimate = replace(estimate, note="; ".join(notes))
        return super()._reported(estimate)

    def _reasons_for_missing(self) -> dict[str, str]:
        """Map each attribute that this result lacks to the advice that its error gives."""
        reasons = super()._reasons_for_missing()
        del reasons["gap"], reasons["null"]
        for name in ("source", "restored", "simultaneous_restored"):
            reasons[name] = "Read its `faithfulness`"
        if "draws" not in self._runs:
            reasons["null"] = "It drew no random circuits. Set `draws` above 0"
        for test, (array_name, attributes) in _OPTIONAL_TESTS.items():
            if array_name not in self._runs:
                reasons |= dict.fromkeys(attributes, f"Set `{test}` to true to run that test")
        return reasons

    # Showing the result.

    def plot(self) -> "Figure":
        """Draw faithfulness against size, or the circuit among the random ones.

        Returns
        -------
        Figure
            A matplotlib Figure. It has the `curve` if that was measured. Otherwise it is a
            histogram of the random circuits' faithfulness, or of the rows' if none were drawn.
        """
        if "by_size" in self._runs:
            return faithfulness_curves({"": self})
        value = float(self.faithfulness.value)
        if "draws" in self._runs:
            return figures.distribution(self.null, "random circuits", value)
        return figures.distribution(self.faithfulness_by_row, "rows", value)

    def _overview(self) -> Overview:
        entries = {"faithfulness": self.faithfulness}
        for name, words in _FURTHER_ENTRIES.items():
            if hasattr(self, name):
                entries[words] = getattr(self, name)
        if hasattr(self, "minimality"):
            losses = self.minimality
            for part in np.argsort(-np.abs(losses.value), kind="stable")[:RANKED_ENTRIES]:
                entries[f"lost without {self._tested.part_names[part]}"] = losses[int(part)]

        null = None
        if hasattr(self, "null") and np.isfinite(self.faithfulness.value):
            null = NullComparison("Faithfulness", self.faithfulness, self.null, "random circuit")
        values = None
        draw = None
        if hasattr(self, "curve"):
            sizes = {"edges kept before pruning": [f"{100 * share:g}%" for share in CURVE_SHARES]}
            values = replace(self.curve, axes=sizes, draws=None)
        elif null is None:
            values = self.faithfulness
            draw = self.plot if np.isfinite(values.value) else None
        about_entries = (
            "A faithfulness of 1 is the whole model's performance, and 0 is the empty circuit's."
        )
        if self._tested.is_on_same_rows:
            about_entries += f" It is {SAME_ROWS}."
        sample = describe_sample(self._data.sample)
        return Overview(
            "Faithfulness", sample, entries, about_entries, values, draw=draw, null=null
        )

    def _repr_html_(self) -> str:
        is_defined = np.isfinite(self.faithfulness.value)
        return display.as_html(repr(self), self.plot() if is_defined else None)

    def __repr__(self) -> str:
        means = [number(runs.mean()) for runs in (self.by_row, self.unedited, self.empty)]
        lines = [
            f"A {repr(self.circuit)[1:-1].lower()}, over {len(self.by_row):,} rows. Its mean "
            f"{self.quantity} is {means[0]}, against {means[1]} for the model and {means[2]} for "
            "the empty circuit."
        ]
        for name in ("faithfulness", "necessity", "cpr", "cmd"):
            if hasattr(self, name):
                estimate = getattr(self, name)
                note = f" ({estimate.note})" if estimate.note else ""
                lines.append(f"  {name}: {estimate.brief}{note}")
        defect = self.faithfulness.defect
        if defect:
            reason, remedy = defect.args
            return "\n".join([*lines, f"It has no interval, as {reason}. {remedy}."])
        lines.append(
            f"  in the middle half of the rows, faithfulness is from "
            f"{number(self.spread[25])} to {number(self.spread[75])}"
        )
        if hasattr(self, "minimality"):
            needed = np.sum((self.minimality.low > 0) | (self.minimality.high < 0))
            lines.append(f"  parts that clearly matter: {needed:,} of {len(self.minimality):,}")
        return "\n".join(lines)

    def _draft(
        self, name: str, metric: str | None, cell: Cell | None, rows: TableLike | None, root: Path
    ) -> Draft:
        """Draft a study of one of the tests, for `register`.

        `name` is the study's name. `metric` names the test, such as "necessity", and not the
        model's metric. `cell` names a part of the circuit, and is only for "minimality". `rows` are
        any new rows to test on in place of this result's own.
        """
        if self._data.call is None:
            raise LayerclaimsError(ALREADY_IN_A_STUDY)
        metric = metric or "faithfulness"
        if metric not in _STATISTICS_IN_WORDS:
            raise LayerclaimsError(f"{unknown('metric', metric, _STATISTICS_IN_WORDS)}.")
        self._require(metric)
        statistic = f'texts.faithfulness(model, "{name}").{metric}'
        if metric == "minimality":
            if cell not in self._tested.part_names:
                raise LayerclaimsError(
                    "A claim about minimality is about one part of the circuit. Name it as the "
                    f"`cell`, such as {self._tested.part_names[0]!r}."
                )
            statistic += f"[{str(cell)!r}]"
        elif cell is not None:
            raise LayerclaimsError(
                f"The {metric} is one number, so it has no cells. Remove `cell`."
            )
        words = _STATISTICS_IN_WORDS[metric].format(self.quantity, part=cell)
        is_ranked = metric in ("faithfulness", "necessity") and "draws" in self._runs
        draws = len(self._runs["draws"]) - 1 if is_ranked else None
        draft: Draft = self._data.call.draft(
            name, rows, root, lambda _: (statistic, words), draws=draws, tails=1
        )
        return draft


def faithfulness_curves(results: Mapping[str, FaithfulnessResult]) -> "Figure":
    """Draw faithfulness against the size of the circuit, for several results at once.

    Parameters
    ----------
    results
        Results of `faithfulness` that have a `curve`, by their name in the legend.

    Returns
    -------
    Figure
        A matplotlib Figure.

    Examples
    --------
    >>> import layerclaims as lc
    >>> model = lc.open_study("held-out-circuits").model("openai-community/gpt2")
    >>> result = lc.texts.faithfulness(model, "further-tests")
    >>> lc.plots.faithfulness_curves({model.label: result}).axes[0].get_ylabel()
    'Faithfulness'
    """
    curves = {name: result.curve for name, result in results.items()}
    return figures.curves(100 * CURVE_SHARES, curves)
