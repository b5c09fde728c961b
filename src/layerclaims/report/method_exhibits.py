"""Give each experiment and each probe of a study its figure, its ranked table and its null.

A study gets these with no code of its own. Each result says what it has to show, as an `Overview`,
and this module lays out the overviews of all the study's models side by side.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from layerclaims._words import counted, listing, number
from layerclaims.claims.registration.basis import NamedTable
from layerclaims.claims.registration.report import ReportSpec
from layerclaims.claims.study import Model, Study
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.catalogue import METHOD_TITLES
from layerclaims.methods.interventions.in_study import overview_of_experiment
from layerclaims.methods.probing.in_study import overview_of_probe
from layerclaims.methods.texts.kind import Texts
from layerclaims.plotting import figures
from layerclaims.plotting.displays import Chart, Table
from layerclaims.plotting.overview import NullComparison, Overview
from layerclaims.report import exhibits
from layerclaims.report.run import RenderedExhibit
from layerclaims.report.views import StudyView
from layerclaims.stats.arrays import Array

_MAX_QUOTED = 400  # the most characters of one text in a table of example rows
NamedDisplay = tuple[str, Chart | Table]  # with the end of its exhibit's name


class _Analysis(NamedTuple):
    """One experiment or probe of a study.

    Attributes
    ----------
    table : Its place in the registration.
    title : Its method and its name, as in "Ablation (experiment “knockout”)".
    overview : A function that describes its result in one model.
    example_rows : A function that lists so many of its first rows, each by column.
    """

    table: NamedTable
    title: str
    overview: Callable[[Model, str], Overview]
    example_rows: Callable[[int], list[dict[str, str]]]


def method_exhibits(view: StudyView) -> list[RenderedExhibit]:
    """Draw each of a study's analyses, as evidence for the claims of this run that read it."""
    study = view.study
    analyses = list(_analyses(study))
    judged_ids = {evidence.model.id for evidence in view.evidence}
    models = [model for model in study.selected if model.id in judged_ids]
    if not (analyses and models):
        return []
    try:
        tables_by_claim = study.tables_read(view.claims)
    except LayerclaimsError:  # The run has already failed with this error.
        return []

    rendered = []
    for analysis in analyses:
        claims = tuple(name for name in view.claims if analysis.table in tables_by_claim[name])
        if view.is_partial and not claims:
            continue
        kind = analysis.table.section.removesuffix("s")
        for ending, display in _displays(analysis, models, study.registration.report):
            name = f"{kind}-{analysis.table.name}{ending}"
            rendered.append(exhibits.render_display(display, study.name, name, claims))
    return rendered


def _analyses(study: Study) -> Iterator[_Analysis]:
    kind = study.kind
    if not isinstance(kind, Texts):
        return
    stimuli = kind.registration.stimuli
    for name, probe in stimuli.probes.items():
        examples = functools.partial(kind.example_rows, probe.set)
        yield _Analysis(NamedTable("probes", name), f"Probe “{name}”", overview_of_probe, examples)
    for name, experiment in stimuli.experiments.items():
        title = f"{METHOD_TITLES[experiment.spec.method]} (experiment “{name}”)"
        examples = functools.partial(kind.example_rows, name)
        yield _Analysis(NamedTable("experiments", name), title, overview_of_experiment, examples)


def _displays(
    analysis: _Analysis, models: list[Model], options: ReportSpec
) -> Iterator[NamedDisplay]:
    """Yield the figures and tables of one analysis, for the models that have its result."""
    overviews = {}
    for model in models:
        try:
            overviews[model.label] = analysis.overview(model, analysis.table.name)
        except LayerclaimsError:
            continue  # The cells of the claims that read it give the reason.
    if not overviews:
        return

    if analysis.table.name not in options.no_default_figure:
        yield from _figures(analysis.title, overviews)
    yield "-results", _results_table(analysis.title, overviews)
    nulls = {label: overview.null for label, overview in overviews.items() if overview.null}
    if nulls:
        sample = next(iter(overviews.values())).sample
        yield "-null", _null_figure(analysis.title, nulls, sample)
    rows = analysis.example_rows(options.example_rows) if options.example_rows else []
    if rows:
        texts = [[_shortened(text) for text in row.values()] for row in rows]
        caption = f"{analysis.title}: the first {counted(len(rows), 'row')} of its data."
        yield "-rows", Table(list(rows[0]), texts, caption)


def _figures(title: str, overviews: Mapping[str, Overview]) -> Iterator[NamedDisplay]:
    """Draw one figure for all the models, or one for each if their results cannot share one."""
    first = next(iter(overviews.values()))
    caption = f"{title}. {first.label}{_over(first.sample)}."
    is_one_number = first.values is not None and first.values.ndim == 0 and len(overviews) == 1
    values_by_model = {}
    for label, overview in overviews.items():
        if overview.draw and (overview.values is None or is_one_number):
            figure = figures.titled(overview.draw(), f"{title}, in {label}")
            yield f"-{label}", Chart(figure, f"{caption.removesuffix('.')}, in {label}.")
        elif overview.values is not None:
            values_by_model[label] = overview.values
    if first.values is None or not values_by_model:
        return

    if first.values.ndim > 1:
        figure = figures.heatmaps(values_by_model, first.label, centred=first.is_change)
        caption += " All the panels have one colour scale." if len(values_by_model) > 1 else ""
    elif first.values.ndim == 1:
        figure = figures.profiles(values_by_model, first.label)
        caption += " A band or a bar is a 95% interval."
    else:
        figure = figures.estimates_among_draws(values_by_model, {}, first.label)
        caption += " A bar is a 95% interval."
    yield "", Chart(figures.titled(figure, title), caption)


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}…"


def _over(sample: str) -> str:
    return f", over {sample}" if sample else ""


def _as_text(value: Array | None, digits: int = 4) -> str:
    """Format a number so that a spreadsheet can read it too. A missing one is left blank."""
    if value is None or math.isnan(value):
        return ""
    return f"{float(value):.{digits}g}"


def _results_table(title: str, overviews: Mapping[str, Overview]) -> Table:
    """List each model's entries in order, with their signs, their intervals and their p-values."""
    rows = []
    for label, overview in overviews.items():
        for name, estimate in overview.entries.items():
            numbers = [_as_text(part) for part in (estimate.value, estimate.low, estimate.high)]
            rows.append([label, name, *numbers, _as_text(estimate.pvalue, digits=2)])
    headings = ["Model", "Result", "Value", "95% low", "95% high", "p"]
    filled = [column for column in range(len(headings)) if any(row[column] for row in rows)]

    first = next(iter(overviews.values()))
    caption = f"{title}. {first.label}{_over(first.sample)}. {first.about_entries}".strip()
    return Table(
        [headings[column] for column in filled],
        [[row[column] for column in filled] for row in rows],
        caption,
    )


def _null_figure(title: str, nulls: Mapping[str, NullComparison], sample: str) -> Chart:
    """Draw each model's result among its random draws, and say what p-value those allow."""
    first = next(iter(nulls.values()))
    estimates = {}
    draws = {}
    for label, null in nulls.items():
        name = label
        if _as_text(null.estimate.pvalue):
            name += f", p = {number(float(null.estimate.pvalue), 2)}"
        estimates[name] = null.estimate
        draws[name] = null.draws
    figure = figures.estimates_among_draws(estimates, draws, first.label)

    counts = sorted({len(null.draws) for null in nulls.values()})
    draws_in_words = f"{listing(f'{count:,}' for count in counts)} random draws"
    sentences = [
        f"{title}, against its null. {first.label}{_over(sample)}.",
        f"The grey dots are {draws_in_words}, each of which is a {first.noun}.",
        "The p-value is the real result's rank among them.",
    ]
    if first.estimate.smallest_pvalue:
        smallest = number(float(first.estimate.smallest_pvalue), 2)
        sentences.append(
            f"With so many draws it cannot be below {smallest}, even for a result beyond them all."
        )
    heading = f"{title}: {listing(filter(None, [sample, draws_in_words]))}"
    return Chart(figures.titled(figure, heading), " ".join(sentences))
