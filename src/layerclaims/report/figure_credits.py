"""Add a title and a credit to a figure's SVG, so that the file can be used away from the report.

The credit is written in small print below the figure, which makes the image a little taller. The
HTML page shows the same file, cropped to its original size.
"""

import re
import textwrap
from typing import NamedTuple
from xml.sax.saxutils import escape

from layerclaims._words import listing, printable
from layerclaims.report.escaping import slug
from layerclaims.report.paper import tool_and_version
from layerclaims.report.run import RenderedExhibit
from layerclaims.report.views import StudyView

# The end of the opening <svg> tag, as matplotlib writes it.
_SVG_SIZE = re.compile(
    r'width="[\d.]+pt" height="[\d.]+pt" viewBox="0 0 (?P<width>[\d.]+) (?P<height>[\d.]+)"'
    r"(?P<rest_of_tag>[^>]*>)"
)
# The sizes of the credit's small print, in points.
_FONT_SIZE = 6
_LINE_HEIGHT = 9
_CHARACTER_WIDTH = 3.6


class SvgSize(NamedTuple):
    """The size of an image, in points."""

    width: float
    height: float


def figure_path(figure: RenderedExhibit) -> str:
    """Return the path of a figure's file, relative to the folder of outputs."""
    return f"figures/{slug(figure.study, figure.name)}.svg"


def svg_size(svg: str) -> SvgSize:
    """Read the size of an SVG that matplotlib or `credited_svg` wrote."""
    size_attributes = _find_size_attributes(svg)
    return SvgSize(float(size_attributes["width"]), float(size_attributes["height"]))


def _find_size_attributes(svg: str) -> re.Match[str]:
    size_attributes = _SVG_SIZE.search(svg)
    assert size_attributes, "matplotlib gives every SVG a size"
    return size_attributes


def credited_svg(study: StudyView, figure: RenderedExhibit) -> str:
    """Return a figure's SVG with a title, a description, a white background and a credit."""
    registration = study.registration
    title = f"{registration.title}: {figure.name.replace('-', ' ')}"
    credit = _credit(study, figure, title)
    sources = [f"{source}." for source in registration.sources]
    description = " ".join([figure.caption, credit, *sources, *registration.credits])

    width, figure_height = svg_size(figure.svg)
    credit_lines = textwrap.wrap(credit, max(int(width / _CHARACTER_WIDTH), 20))
    height = figure_height + _LINE_HEIGHT * (len(credit_lines) + 0.5)

    size_attributes = _find_size_attributes(figure.svg)
    before_size = figure.svg[: size_attributes.start()]
    drawing = figure.svg[size_attributes.end() : figure.svg.rindex("</svg>")]
    pieces = [
        before_size,
        f'width="{width:g}pt" height="{height:g}pt" viewBox="0 0 {width:g} {height:g}"',
        f"{size_attributes['rest_of_tag']}\n",
        f" <title>{escape(title)}</title>\n",
        f" <desc>{escape(description)}</desc>\n",
        ' <rect width="100%" height="100%" fill="#fff"/>',
        drawing,
    ]
    for line_number, line in enumerate(credit_lines, start=1):
        baseline = figure_height + _LINE_HEIGHT * line_number
        pieces.append(
            f' <text x="4" y="{baseline:g}" font-size="{_FONT_SIZE}" font-family="sans-serif" '
            f'fill="#555">{escape(line)}</text>\n'
        )
    pieces.append("</svg>\n")
    return printable("".join(pieces))


def _credit(study: StudyView, figure: RenderedExhibit, title: str) -> str:
    """Name the source, the authors, the tool and the licence, and add any rehearsal's warning."""
    report = study.registration.report
    phrases = [
        f"{title}, after {study.source_name}" if study.source_name else title,
        listing(report.authors),
        f"Drawn by {tool_and_version()}",
        report.licence,
    ]
    sentences = [f"{phrase}." for phrase in phrases if phrase]
    for claim in study.claims.values():
        if claim.name in figure.claims and claim.preregistration.warning:
            sentences.append(claim.preregistration.warning_about(f"the claim {claim.name}"))
    return " ".join(sentences)
