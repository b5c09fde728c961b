"""What explains a gate on an embedding model: the cheapest option that passes, and the trade."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from layerclaims._words import number
from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.study import Model, Study
from layerclaims.claims.verdicts import vacuity
from layerclaims.claims.verdicts.judging import Judgement, judge
from layerclaims.claims.verdicts.quorum import Verdict, combine
from layerclaims.methods.embeddings.comparison.options import RUN, Option
from layerclaims.plotting import figures
from layerclaims.plotting.displays import Chart, Table
from layerclaims.plotting.figures import Panel
from layerclaims.stats import resampling
from layerclaims.stats.estimate import Estimate

Settings = dict[str, Any]
# The settings that say what is measured, and not how a model is served.
_SCOPE = ("name", "metric", "segment", "relevance_level", "judged_only")
_OPTION = ("Model", "Bytes", "Layer", "Width", "Precision")
JUDGED = ("Change", "95% interval", "Verdict")


def candidates(study: Study, claim: str) -> list[Model]:
    members = study.registration.members(study.registration.claims[claim]).values()
    named = set(itertools.chain(*members))
    found = [model for model in study.selected if model.id in named or not model.registered]
    for model in (each for candidate in found for each in (candidate, candidate.baseline)):
        if not model.level:
            raise model.missing()
    return found


def subjects(study: Study, claim: str) -> Iterator[tuple[str, Model, Settings]]:
    """Each candidate on each set of the claim: a name for the two, and the settings."""
    spec = study.registration.claims[claim]
    by_set = {each.get("name"): each for each in map(spec.settings_for, reversed(spec.part_names))}
    for model in candidates(study, claim):
        for name, settings in reversed(by_set.items()):
            yield f"{model.label} on {name}" if len(by_set) > 1 else model.label, model, settings


def scope(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key in _SCOPE}


def serving(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key not in _SCOPE}


def _served(option: Option) -> Settings:
    return {key: value for key, value in option._asdict().items() if value is not False}


def judged(spec: ClaimSpec, model: Model, change: Estimate) -> Judgement:
    """One way to serve a model, by a gate's criterion."""
    found = judge(spec.criterion, change)
    return vacuity.by_chance(spec.criterion, model, change, found) or found


def interval(judged: Judgement) -> str:
    found = judged.found
    return judged.note if found.low is None else f"[{number(found.low)}, {number(found.high)}]"


def _conclusion(model: Model, options: list[Option], passing: list[Option]) -> str:
    """Both lists are in order of cost."""
    if len(options) == 1:
        return ""
    if not passing:
        return (
            f"No option of {model.label} can be recommended. None of the {len(options)} passes "
            "with its interval widened for so many tries, though one that is judged alone may."
        )
    best = passing[0]
    layer = f"layer {best.layer}, " if model.blocks else ""  # imported embeddings have no layers
    return (
        f"The cheapest option of {model.label} that passes is {layer}{best.width} dimensions, "
        f"{best.storage}: {best.bytes:,} bytes for each vector, against {options[-1].bytes:,}."
    )


@dataclass(frozen=True)
class Gate:
    """One kind's statistics. Each takes a model and, by keyword, a claim's settings."""

    kept: Callable[[Model, str | None], list[Option]]
    quality: Callable[..., Estimate]
    change_from_baseline: Callable[..., Estimate]

    def _judged(
        self, model: Model, spec: ClaimSpec, part: str, options: list[Option]
    ) -> list[Judgement]:
        own = scope(spec.settings_for(part))
        changes = [self.change_from_baseline(model, **own, **_served(each)) for each in options]
        if varying := [place for place, each in enumerate(changes) if each.se and not each.defect]:
            together = resampling.simultaneous([changes[place] for place in varying])
            for place, widened in zip(varying, together, strict=True):
                changes[place] = widened
        return [judged(spec, model, each) for each in changes]

    def cheapest(self, study: Study, claim: str) -> Table:
        """Judge every layer, width and precision by a claim's criterion, allowing for the tries."""
        spec, rows, leads = study.registration.claims[claim], [], []
        first = scope(spec.settings_for(spec.part_names[0]))
        for model in candidates(study, claim):
            options = sorted(
                self.kept(model, first.get("name")), key=lambda o: (o.bytes, o.layer, o.rescore)
            )
            if options == [RUN]:
                continue
            parts = [self._judged(model, spec, part, options) for part in spec.part_names]
            if not any(np.isfinite(each.found.value) for each in parts[0]):
                leads.append(f"No option of {model.label} can be judged. {parts[0][-1].note}")
                continue
            verdicts = [
                combine((each.verdict for each in own), "all") for own in zip(*parts, strict=True)
            ]
            for option, verdict, found in zip(options, verdicts, parts[0], strict=True):
                score = float(self.quality(model, **first, **_served(option)))
                numbers = number(score), number(found.found.value), interval(found)
                rows.append(
                    [model.label, option.bytes, *option[:2], option.storage, *numbers, verdict]
                )
            passing = [o for o, v in zip(options, verdicts, strict=True) if v is Verdict.SUPPORTED]
            leads.append(_conclusion(model, options, passing))
        caption = (
            "Each option against the baseline as it is served, cheapest first. An option is "
            f"supported if {spec.criterion.describe()}. The intervals are widened to hold for all "
            "the options at once, so trying many does not make a pass likelier."
        )
        if len(spec.part_names) > 1:
            caption += (
                f" The figures are of {spec.part_names[0]}, and an option must pass on every part."
            )
        return Table([*_OPTION, "Score", *JUDGED], rows, caption, " ".join(leads).strip())

    def _panels(self, model: Model, own: Settings) -> list[Panel]:
        if not np.isfinite(float(self.quality(model, **own))):
            return [Panel({}, title=f"{model.label} has no score to plot."), Panel({})]
        if self.kept(model, own.get("name")) == [RUN]:
            return [Panel({}, title=f"{model.label} is a run, so has no options."), Panel({})]

        def curve(options: list[Option], field: str) -> tuple[list[int], Estimate]:
            scores = [self.quality(model, **own, **_served(each)) for each in options]
            return [getattr(each, field) for each in options], Estimate.stack(scores)

        kept, by_bytes, by_depth = self.kept(model, own.get("name")), {}, {}
        full = {option.layer: option.width for option in sorted(kept)}
        for storage in sorted({option.storage for option in kept}):
            alike = [option for option in kept if option.storage == storage]
            by_bytes[storage] = curve([o for o in alike if o.layer == model.blocks], "bytes")
            by_depth[storage] = curve([o for o in alike if o.width == full[o.layer]], "layer")
        line = {"the baseline": float(self.quality(model.baseline, **own))}
        title, score = f"{model.label}: the last layer", own.get("metric", "Score")
        return [
            Panel(by_bytes, "Bytes for each vector", score, title, log=True, references=line),
            Panel(by_depth, title="At full width", references=line),
        ]

    def tradeoff(self, study: Study, claim: str) -> Chart:
        """A claim's metric against the bytes of a vector, and against depth."""
        spec = study.registration.claims[claim]
        own = scope(spec.settings_for(spec.part_names[0]))
        panels = [each for model in candidates(study, claim) for each in self._panels(model, own)]
        return Chart(
            figures.curves(panels, 2, sharey=True),
            "Quality against the size of a vector, and against depth. A band is the 95% interval "
            "of one score; that of a difference is narrower, as it is paired.",
        )
