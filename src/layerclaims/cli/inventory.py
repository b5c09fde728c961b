"""`fetch`: getting third-party data."""

from collections.abc import Sequence

from rich.console import Console

from layerclaims.claims.registration.levels import Level
from layerclaims.claims.study import Study
from layerclaims.datasets.downloads import Download, Unreachable
from layerclaims.errors import LayerclaimsError


def downloads_of(study: Study, *, states: bool, corpora: bool) -> list[Download]:
    levels = [Level.ARCHIVED_RESULTS, *([Level.ARCHIVED_STATES] if states else [])]
    found = [d for level in levels for m in study.selected for d in m.providers[level].downloads()]
    found += study.kind.downloads() if corpora else []
    return list({each.name: each for each in found}.values())


def fetch(studies: Sequence[Study], console: Console, *, states: bool, corpora: bool) -> None:
    wanted = {d.name: d for s in studies for d in downloads_of(s, states=states, corpora=corpora)}
    silent, failures = set(), []
    for download in wanted.values():
        host = download.url.split("/")[2]
        if host in silent and not download.locate():
            continue
        try:
            console.print(f"verified {download.fetch()}")
        except LayerclaimsError as error:
            failures.append(str(error))
            if isinstance(error, Unreachable):
                silent.add(host)
    if failures:
        raise LayerclaimsError("\n".join(failures))
    if not wanted:
        console.print("Nothing to fetch.")
