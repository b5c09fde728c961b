"""What a paper takes from a run: a paragraph of methods, credited figures and a citation."""

import functools
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from xml.sax.saxutils import escape

from layerclaims._files import digest
from layerclaims._words import counted, listing, printable
from layerclaims.claims.registration.lock import Lock
from layerclaims.claims.verdicts.results import grouped
from layerclaims.report.claims import ClaimView
from layerclaims.report.rendering import latex
from layerclaims.report.run import Drawn
from layerclaims.report.views import StudyView

_BOX = r'width="[\d.]+pt" height="[\d.]+pt" viewBox="0 0 ([\d.]+) ([\d.]+)"([^>]*>)'
_LINE = 9  # points, for a line of the credit


@functools.cache
def _tool() -> str:
    return f"layerclaims {version('layerclaims')}"


def title(studies: Sequence[StudyView]) -> str:
    return (
        studies[0].registration.title if len(studies) == 1 else "Claims about hidden states, tested"
    )


def _models(view: StudyView) -> Iterator[str]:
    for model, level, made in view.evidence:
        if not made:
            yield f"{model.id} (from its author's {level})"
        elif model.spec.random_seed is not None:
            yield f"{model.spec.load or model.id} with random weights"
        else:
            what = "imported, digest" if made.origin == "imported" else f"{made.dtype}, revision"
            named = (
                f"{model.spec.load}, as {model.id}"
                if model.spec.load and made.origin == "hub"
                else model.id
            )
            yield f"{named} ({what} {made.revision[:12]})"


def _intervals(view: StudyView) -> Iterator[str]:
    cells = [
        cell for claim in view.claims.values() if not claim.spec.calibrates for cell in claim.cells
    ]
    used = sorted({each for cell in cells for each in cell.resampled})
    for method, own in grouped(used, lambda each: each[0]).items():
        sizes = []
        for noun, same in grouped(own, lambda each: each[2]).items():
            ends = dict.fromkeys(f"{each[1]:,}" for each in (same[0], same[-1]))
            sizes.append(f"{' to '.join(ends)} {noun}")
        yield f"{method} over {listing(sizes)}"


def _amendments(view: StudyView, lock: Lock) -> str:
    """List the lock's amendments as the end of a sentence, or return "" if it has none."""
    entries = []
    for amendment, is_early in zip(lock.amendments, view.early_amendments, strict=True):
        timing = ", before any evidence" if is_early else ""
        entries.append(f"“{amendment.reason.rstrip('.')}” ({amendment.at[:10]}{timing})")
    if not entries:
        return ""
    return f", and has {counted(len(entries), 'amendment')}: {listing(entries)}"


def _share_registered(view: StudyView) -> str:
    """Say how many of the claims that were judged were registered before their evidence."""
    judged = [claim for claim in view.claims.values() if claim.level]
    registered = sum(claim.status == "registered" for claim in judged)
    if not judged:
        return ""
    if len(judged) == 1:
        subject = "Its claim was" if registered else "Its claim was not"
    elif registered == len(judged):
        subject = "All its claims were"
    else:
        verb = "was" if registered < 2 else "were"
        subject = f"Of its {len(judged):,} claims, {registered or 'none'} {verb}"
    return f"{subject} registered before the evidence."


def _quoted(claims: Iterable[ClaimView]) -> str:
    statements = (f"“{claim.spec.statement.rstrip('.')}”" for claim in claims)
    return listing(dict.fromkeys(statements))


def _lock(view: StudyView) -> Iterator[str]:
    """Yield the sentences on the lock, and on each claim that lost its place in it."""
    lock, unamended, _ = view.lock
    if not lock:
        yield "The study was not locked, so every claim is post hoc."
        return
    date, short_digest = lock.locked_at[:10], lock.digest[:12]
    yield f"The study was locked on {date} (SHA-256 {short_digest}){_amendments(view, lock)}."
    if unamended:
        yield "It has since changed, with no amendment."
    yield _share_registered(view)
    post_hoc = [claim for claim in view.claims.values() if claim.level and claim.unearned]
    for reason, claims in grouped(post_hoc, lambda claim: claim.unearned).items():
        yield f"We report {_quoted(claims)} as post hoc, because {reason}."
    for claim in view.claims.values():
        if claim.original_rule:
            yield f"As first registered, {_quoted([claim])} was supported if {claim.original_rule}."


def _warnings(view: StudyView) -> Iterator[str]:
    for claim in view.claims.values():
        if claim.warning:
            yield claim.warning.replace("this claim", _quoted([claim]))


def _rule(claim: ClaimView) -> str:
    spec, is_several = claim.spec, len(claim.study.registration.model_ids) > 1
    said = [claim.criterion.describe(spec.quantity or ""), spec.scope(models=is_several)]
    return ", ".join(filter(None, said))


def methods(view: StudyView) -> str:
    """Models, data, estimators, the main claims' criteria, and the lock."""
    analysis, models = view.registration.analysis, listing(_models(view)) or "no model"
    said = [f"We tested {models} on {view.description.data}, with {_tool()}."]
    said.append(view.description.methods)
    if intervals := "; or ".join(_intervals(view)):
        said.append(f"Confidence intervals are at 95%, by {intervals}.")
        said.append(f"Resampling used {analysis.resamples:,} draws and the seed {analysis.seed}.")
    for rule, claims in grouped(view.findings, _rule).items():
        said.append(f"We took {_quoted(claims)} as supported if {rule}.")
    return " ".join(filter(None, [*said, *_lock(view), *_warnings(view)]))


def box(svg: str) -> tuple[float, float]:
    """A figure's width and height."""
    found = re.search(_BOX, svg)
    assert found  # as matplotlib wrote it
    return float(found[1]), float(found[2])


def credited(view: StudyView, drawn: Drawn) -> str:
    """A figure with its title and credits, and a line of credit below its `box`."""
    registration, (width, height) = view.registration, box(drawn.svg)
    name = f"{registration.title}: {drawn.name.replace('-', ' ')}"
    credit = [f"{name}{f', after {view.source}' if view.source else ''}"]
    credit += [
        listing(registration.report.authors),
        f"Drawn by {_tool()}",
        registration.report.licence,
    ]
    line = ". ".join(filter(None, credit)) + "."
    for claim in view.claims.values():
        if claim.warning and claim.name in drawn.claims:
            line += " " + claim.warning.replace("this claim", f"the claim {claim.name}")
    lines = textwrap.wrap(line, max(int(width / 3.6), 20))
    about = " ".join(
        [drawn.caption, line, *(f"{s}." for s in registration.sources), *registration.credits]
    )
    below = height + _LINE * (len(lines) + 0.5)

    def opening(found: re.Match[str]) -> str:
        return (
            f'width="{width:g}pt" height="{below:g}pt" viewBox="0 0 {width:g} {below:g}"'
            f"{found[3]}\n"
            f" <title>{escape(name)}</title>\n <desc>{escape(about)}</desc>\n"
            ' <rect width="100%" height="100%" fill="#fff"/>'
        )

    texts = (
        f' <text x="4" y="{height + _LINE * n:g}" font-size="6" font-family="sans-serif" '
        f'fill="#555">{escape(each)}</text>\n'
        for n, each in enumerate(lines, 1)
    )
    body = re.sub(_BOX, opening, drawn.svg, count=1).rpartition("</svg>")[0]
    return printable(f"{body}{''.join(texts)}</svg>\n")


def citation(studies: Sequence[StudyView], cells: str) -> tuple[str, str]:
    """The page's, in words and as BibTeX. A digest of `cells` says which results it had."""
    authors = [*dict.fromkeys(a for view in studies for a in view.registration.report.authors)]
    years = (made.extracted_at[:4] for view in studies for *_, made in view.evidence if made)
    year, key = max(years, default=""), digest(cells)[:12]
    note = f"Results computed with {_tool()}, digest {key}"
    opening = " ".join(filter(None, [listing(authors), year and f"({year})"]))
    fields = {
        "author": " and ".join(map(latex, authors)),
        "title": f"{{{latex(title(studies))}}}",
        "year": year,
        "note": note,
    }
    lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
    words = " ".join(f"{each.rstrip('.')}." for each in (opening, title(studies), note) if each)
    return words, f"@misc{{results-{key},\n{lines}}}\n"
