"""Draw a study's exhibits for the document."""

from layerclaims.claims.exhibits import Exhibit
from layerclaims.claims.study import Study
from layerclaims.errors import LayerclaimsError
from layerclaims.plotting import charts
from layerclaims.plotting.displays import Chart, Table
from layerclaims.report.run import Drawn


def draw(exhibit: Exhibit, study: Study) -> Drawn:
    """Call an exhibit's function, and turn its figure into SVG or its table into text."""
    with charts.style():
        display = exhibit.draw(study)
        if not isinstance(display, Chart | Table):
            raise LayerclaimsError(f"{exhibit.name} must return Chart(figure, caption) or a Table.")
        drawn = Drawn(
            study=study.name, name=exhibit.name, claims=exhibit.claims, caption=display.caption
        )
        if isinstance(display, Chart):
            drawn.svg = charts.svg(display.figure)
            drawn.points = list(charts.points(display.figure))
        else:
            drawn.columns = list(display.columns)
            drawn.lead = display.lead
            drawn.rows = [[str(cell) for cell in row] for row in display.rows]
    return drawn
