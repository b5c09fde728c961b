"""What a reader should know beside the verdicts of a study of texts."""

from collections.abc import Iterator, Mapping

import numpy as np

from layerclaims._words import listing
from layerclaims.evidence.fixtures import Arrays
from layerclaims.kinds.texts import spans
from layerclaims.kinds.texts.reduction import Prober
from layerclaims.kinds.texts.rows import Rows


def of_states(name: str, arrays: Arrays, massive: float) -> Iterator[str]:
    if (ratios := arrays[f"sets/{name}/norm"]).max() > massive:
        layer = arrays["layers"][ratios.argmax()]
        yield f"massive activation in {name}, {ratios.max():.0f}× the median norm (layer {layer})"


def of_spans(rows: Rows) -> Iterator[str]:
    if rows.spec.span and not rows.spec.target:  # with which they would have been checked
        both = zip(rows.texts, rows.spans, strict=True)
        if cut := sum(spans.cuts_a_word(text, span) for text, span in both if span):
            yield f"{cut:,} spans in {rows.spec.file} start or end inside a word"


def of_probe(name: str, prober: Prober, sets: Mapping[str, Rows]) -> Iterator[str]:
    probe, task = prober.probe, prober.tasks[0]
    for other in probe.transfer:
        if shared := len(set(prober.rows.texts) & set(sets[other].texts)):
            yield f"the probe {name} was fitted on {shared:,} of the texts of {other}"
    if len(task.classes) > 2 and len(prober.tasks) == 1:
        members = zip(task.classes, prober.targets[task.name, probe.set].T > 0, strict=True)
        if unseen := [repr(label) for label, own in members if np.ptp(prober.folds[own]) == 0]:
            yield f"the probe {name} cannot learn {listing(unseen):.200}: each is in one fold"
    if probe.control:
        types = prober.rows.column("control", probe.control)
        if len(set(zip(types, prober.folds, strict=True))) == len(set(types)):
            yield (
                f"no {probe.control} of the probe {name} is in two folds, so its control task "
                "cannot be learned and any selectivity is too high (name another group)"
            )
