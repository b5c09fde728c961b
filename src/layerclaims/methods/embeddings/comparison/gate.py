"""Explain a gate on an embedding model: the cheapest option that passes, and what each costs.

A gate is a claim that a candidate model is no worse than its baseline. Its settings are of two
sorts. The task settings say what is measured, such as the set and the metric. The serving settings
say how the candidate is served, such as its width. The tables here keep the first sort as the claim
gives them, and try every option in place of the second.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from layerclaims._words import number
from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.study import Model, Study
from layerclaims.claims.verdicts import gate_sanity_checks
from layerclaims.claims.verdicts.judging import Judgement, judge
from layerclaims.claims.verdicts.quorum import Verdict, combine
from layerclaims.methods.embeddings.comparison.differences import require_evidence
from layerclaims.methods.embeddings.comparison.options import IMPORTED_RUN, ServingOption
from layerclaims.plotting import figures
from layerclaims.plotting.displays import Chart, Table
from layerclaims.plotting.figures import Panel
from layerclaims.stats import resampling
from layerclaims.stats.estimate import Estimate

Settings = dict[str, Any]

_TASK_KEYS = ("name", "metric", "segment", "relevance_level", "judged_only")
_OPTION_COLUMNS = ("Bytes", "Layer", "Width", "Precision")
_RESULT_COLUMNS = ("Score", "Change", "95% interval", "Verdict")


def task_settings(settings: Settings) -> Settings:
    """Pick the settings that say what is measured."""
    return {key: value for key, value in settings.items() if key in _TASK_KEYS}


def serving_settings(settings: Settings) -> Settings:
    """Pick the settings that say how the candidate is served."""
    return {key: value for key, value in settings.items() if key not in _TASK_KEYS}


def _first_task(spec: ClaimSpec) -> Settings:
    """Return the task settings of a claim's first part, which is the one that is displayed."""
    return task_settings(spec.settings_for(spec.part_names[0]))


def _as_settings(option: ServingOption) -> Settings:
    """Write an option as the serving settings that `quality` takes as keywords."""
    settings: Settings = {
        "layer": option.layer,
        "width": option.width,
        "precision": option.precision,
    }
    if option.rescore:  # The statistics of pairs have no such argument.
        settings["rescore"] = True
    return settings


def candidates(study: Study, claim: str) -> list[Model]:
    """List the selected models that a claim covers. They and their baselines must have evidence.

    A model that the registration does not list was named for this run, and always counts.
    """
    cohorts = study.registration.members(study.registration.claims[claim])
    covered_ids = set(itertools.chain.from_iterable(cohorts.values()))
    models = [model for model in study.selected if model.id in covered_ids or not model.registered]
    for model in models:
        baseline = model.baseline
        require_evidence(model)
        require_evidence(baseline)
    return models


class CandidateOnSet(NamedTuple):
    """One candidate on one set, with the claim's settings for that set and a label for tables."""

    label: str
    model: Model
    settings: Settings


def candidates_on_sets(study: Study, claim: str) -> Iterator[CandidateOnSet]:
    """Yield each candidate on each set of a claim. Of a set's parts, the first one counts."""
    spec = study.registration.claims[claim]
    settings_by_set: dict[str | None, Settings] = {}
    for part in spec.part_names:
        settings = spec.settings_for(part)
        settings_by_set.setdefault(settings.get("name"), settings)

    for model in candidates(study, claim):
        for set_name, settings in settings_by_set.items():
            label = f"{model.label} on {set_name}" if len(settings_by_set) > 1 else model.label
            yield CandidateOnSet(label, model, settings)


@dataclass(frozen=True)
class Gate:
    """Build a gate's table and chart from the statistics of one kind of study.

    Attributes
    ----------
    stored_options : Lists the options that a model's fixture holds for a set.
    quality, change_from_baseline : The kind's public functions of those names. Each takes a model,
        and a claim's settings as keywords.
    """

    stored_options: Callable[[Model, str | None], list[ServingOption]]
    quality: Callable[..., Estimate]
    change_from_baseline: Callable[..., Estimate]

    def cheapest(self, study: Study, claim: str) -> Table:
        """Judge each candidate's options by a claim's criterion, and name the cheapest to pass."""
        spec = study.registration.claims[claim]
        task = _first_task(spec)
        rows = []
        conclusions = []
        for model in candidates(study, claim):
            options = sorted(self.stored_options(model, task.get("name")), key=_cost)
            if options == [IMPORTED_RUN]:
                continue

            by_part = [self._judge_options(model, spec, part, options) for part in spec.part_names]
            first_part = by_part[0]
            if not any(np.isfinite(judgement.numbers.value) for judgement in first_part):
                reason = first_part[-1].note
                conclusions.append(f"No way to serve {model.label} can be judged. {reason}")
                continue

            passing = []
            for index, option in enumerate(options):
                verdict = combine([judgements[index].verdict for judgements in by_part], "all")
                score = float(self.quality(model, **task, **_as_settings(option)))
                rows.append(_table_row(model, option, score, first_part[index], verdict))
                if verdict is Verdict.SUPPORTED:
                    passing.append(option)
            conclusions.append(_recommendation(model, options, passing))

        columns = ["Model", *_OPTION_COLUMNS, *_RESULT_COLUMNS]
        return Table(columns, rows, _caption(spec), " ".join(conclusions).strip())

    def _judge_options(
        self, model: Model, spec: ClaimSpec, part: str, options: list[ServingOption]
    ) -> list[Judgement]:
        """Judge each option on one part of a claim, with intervals that hold for all at once."""
        task = task_settings(spec.settings_for(part))
        changes = []
        for option in options:
            changes.append(self.change_from_baseline(model, **task, **_as_settings(option)))

        judgements = []
        for change in _widened_together(changes):
            judgement = judge(spec.criterion, change)
            # As for the claim itself, there is no verdict if chance alone would have passed.
            overruled = gate_sanity_checks.overrule_if_chance_passes(
                spec.criterion, model, change, judgement
            )
            judgements.append(overruled or judgement)
        return judgements

    def tradeoff(self, study: Study, claim: str) -> Chart:
        """Plot a claim's metric against the bytes of a vector, and against the layer."""
        task = _first_task(study.registration.claims[claim])
        panels = []
        for model in candidates(study, claim):
            panels += self._tradeoff_panels(model, task)
        caption = (
            "Quality against the size of a vector (left), and against the layer that gives it "
            "(right). Each band is the 95% interval of one score. Bands may overlap even where two "
            "scores clearly differ, because both scores come from the same rows."
        )
        return Chart(figures.curves(panels, 2, sharey=True), caption)

    def _tradeoff_panels(self, model: Model, task: Settings) -> list[Panel]:
        """Build one candidate's two panels, each of which has a curve for every precision."""
        if not np.isfinite(float(self.quality(model, **task))):
            return [Panel({}, title=f"{model.label} has no score to plot."), Panel({})]
        options = self.stored_options(model, task.get("name"))
        if options == [IMPORTED_RUN]:
            title = f"{model.label} is an imported run, with no vectors to shrink."
            return [Panel({}, title=title), Panel({})]

        full_widths: dict[int, int] = {}
        for option in options:
            full_widths[option.layer] = max(option.width, full_widths.get(option.layer, 0))

        curves_by_size = {}
        curves_by_layer = {}
        for label in sorted({option.precision_label for option in options}):
            in_precision = [option for option in options if option.precision_label == label]
            last_layer = [option for option in in_precision if option.layer == model.blocks]
            sizes = [option.bytes_per_vector for option in last_layer]
            curves_by_size[label] = sizes, self._scores(model, task, last_layer)

            uncut = [option for option in in_precision if option.width == full_widths[option.layer]]
            layers = [option.layer for option in uncut]
            curves_by_layer[label] = layers, self._scores(model, task, uncut)

        baseline = {"the baseline": float(self.quality(model.baseline, **task))}
        by_size = Panel(
            curves_by_size,
            "Bytes for each vector",
            task.get("metric", "Score"),
            f"{model.label}: the last layer",
            log=True,
            references=baseline,
        )
        return [by_size, Panel(curves_by_layer, title="At full width", references=baseline)]

    def _scores(self, model: Model, task: Settings, options: list[ServingOption]) -> Estimate:
        """Return the model's quality under each option, with the shape (options,)."""
        scores = [self.quality(model, **task, **_as_settings(option)) for option in options]
        return Estimate.stack(scores)


def _cost(option: ServingOption) -> tuple[int, int, bool]:
    """Order options by their size, then by their depth, and then by the need to rescore."""
    return option.bytes_per_vector, option.layer, option.rescore


def _widened_together(changes: list[Estimate]) -> list[Estimate]:
    """Widen intervals until they all hold at once, so that no option passes by a lucky try.

    A change that is undefined, or is the same in every resample, is left as it is.
    """
    varying = [index for index, change in enumerate(changes) if change.se and not change.defect]
    widened = list(changes)
    if varying:
        simultaneous = resampling.simultaneous([changes[index] for index in varying])
        for index, change in zip(varying, simultaneous, strict=True):
            widened[index] = change
    return widened


def _table_row(
    model: Model, option: ServingOption, score: float, judgement: Judgement, verdict: Verdict
) -> list[object]:
    """Build an option's row. `judgement` is of the claim's first part, and `verdict` of all."""
    change = judgement.numbers
    if change.low is None:
        interval = judgement.note  # This says why there is none.
    else:
        interval = f"[{number(change.low)}, {number(change.high)}]"
    serving = [option.bytes_per_vector, option.layer, option.width, option.precision_label]
    return [model.label, *serving, number(score), number(change.value), interval, verdict]


def _recommendation(
    model: Model, options: list[ServingOption], passing: list[ServingOption]
) -> str:
    """Say which option to serve, if there is a choice. Both lists start with the cheapest."""
    if len(options) == 1:
        return ""
    if not passing:
        return (
            f"No way to serve {model.label} can be recommended. None of the {len(options)} "
            "combinations of layer, width and precision passes once the intervals are widened to "
            "allow for trying so many. A claim that names just one of them may still pass."
        )
    cheapest = passing[0]
    description = f"{cheapest.width} dimensions in {cheapest.precision_label}"
    if model.blocks:  # Imported embeddings have no layers.
        description += f", from layer {cheapest.layer}"
    return (
        f"The cheapest way to serve {model.label} that passes is {description}. Each vector then "
        f"takes {cheapest.bytes_per_vector:,} bytes, where a full one takes "
        f"{options[-1].bytes_per_vector:,}."
    )


def _caption(spec: ClaimSpec) -> str:
    caption = (
        "Each row is one way to serve the model, cheapest first. Change is its score minus that of "
        f"the unchanged baseline, and a row is supported if {spec.criterion.describe()}. The "
        "intervals are widened to hold for all of a model's rows at once, so trying many does not "
        "make a pass likelier."
    )
    if len(spec.part_names) > 1:
        caption += (
            f" The numbers are those of the part {spec.part_names[0]}, but a row is supported "
            "only if it passes on every part of the claim."
        )
    return caption
