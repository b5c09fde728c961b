"""Render a study's figures and tables, and draw a default figure for a claim that has layers."""

from layerclaims.claims.exhibits import Exhibit
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell, grouped
from layerclaims.errors import LayerclaimsError
from layerclaims.plotting import charts, figures
from layerclaims.plotting.displays import Chart, Table
from layerclaims.plotting.plotted_points import plotted_points
from layerclaims.report.claim_view import ClaimView
from layerclaims.report.run import RenderedExhibit
from layerclaims.stats.arrays import floats
from layerclaims.stats.estimate import Estimate


def draw(exhibit: Exhibit, study: Study) -> RenderedExhibit:
    """Call an exhibit's function, and turn its figure into SVG or its table into text."""
    with charts.style():
        display = exhibit.draw(study)
        if not isinstance(display, Chart | Table):
            raise LayerclaimsError(
                f"The exhibit {exhibit.name} must return Chart(figure, caption) or Table(columns, "
                f"rows, caption), but it returned an object of type {type(display).__name__}."
            )
    return render_display(display, study.name, exhibit.name, exhibit.claims)


def render_display(
    display: Chart | Table, study: str, name: str, claims: tuple[str, ...]
) -> RenderedExhibit:
    """Turn a figure into SVG or a table into text, as evidence for some claims of a study."""
    rendered = RenderedExhibit(study=study, name=name, claims=claims, caption=display.caption)
    if isinstance(display, Chart):
        with charts.style():
            rendered.svg = charts.to_svg(display.figure)
            rendered.points = plotted_points(display.figure)
    else:
        rendered.columns = list(display.columns)
        rendered.rows = [list(map(str, row)) for row in display.rows]
        rendered.lead = display.lead
    return rendered


def default_figure(claim: ClaimView) -> RenderedExhibit | None:
    """Draw the values of a claim's first part by layer, if it has values at several layers."""
    first_part = claim.cells[0].part
    cells = []
    for cell in claim.cells:
        is_evaluated = cell.verdict != Verdict.NOT_EVALUATED
        if cell.part == first_part and cell.layer is not None and is_evaluated:
            cells.append(cell)
    if len({cell.layer for cell in cells}) < 2:
        return None
    exhibit = Exhibit(claim.name, (claim.name,), lambda _study: _values_by_layer(claim, cells))
    return draw(exhibit, claim.study.study)


def _values_by_layer(claim: ClaimView, cells: list[Cell]) -> Chart:
    """Draw a curve of these cells' values for each model, with a band for their intervals."""
    figure, (axes,) = charts.new_figure()
    cells_by_model = grouped(cells, lambda cell: cell.model or cell.cohort)
    for index, (model, model_cells) in enumerate(cells_by_model.items()):
        layers = floats([cell.layer for cell in model_cells])
        values = floats([cell.value for cell in model_cells])
        lows = floats([cell.low for cell in model_cells])
        highs = floats([cell.high for cell in model_cells])
        label = claim.study.label(model)
        charts.draw_curve(axes, layers, Estimate(values, lows, highs), index, label)
    charts.use_layer_axis(axes, "Value")
    charts.add_legend(figure)

    quantity = claim.spec.quantity or "the value"
    if cells[0].part:
        quantity += f" ({cells[0].part})"
    figures.titled(figure, claim.spec.statement)
    return Chart(
        figure, f"{claim.name}: {quantity}, by layer. A band is an interval of 95% or more."
    )
