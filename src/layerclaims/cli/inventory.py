"""The `fetch` command, which downloads the third-party files that studies use."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from rich.console import Console

from layerclaims.claims.registration.levels import Level
from layerclaims.claims.study import Study
from layerclaims.datasets.downloads import Download, Unreachable
from layerclaims.errors import LayerclaimsError


def downloads_of(study: Study, *, states: bool, corpora: bool) -> dict[str, Download]:
    """Gather a study's third-party files, by name.

    The results that a paper's authors archived are always among them. `states` adds their archived
    hidden states, and `corpora` adds the public corpora that the study reads.
    """
    levels = [Level.ARCHIVED_RESULTS]
    if states:
        levels.append(Level.ARCHIVED_STATES)
    downloads: list[Download] = []
    for level in levels:
        for model in study.selected:
            downloads += model.providers[level].downloads()
    if corpora:
        downloads += study.kind.downloads()
    return {download.name: download for download in downloads}


def fetch(studies: Sequence[Study], console: Console, *, states: bool, corpora: bool) -> None:
    """Download and verify every file that can be had, and then report those that could not."""
    downloads: dict[str, Download] = {}
    for study in studies:
        downloads |= downloads_of(study, states=states, corpora=corpora)
    if not downloads:
        console.print("Nothing to fetch.")
        return

    unreachable_hosts = set()
    failures = []
    for download in downloads.values():
        host = urlsplit(download.url).netloc
        if host in unreachable_hosts and not download.locate():
            continue  # Waiting for the same host again would only repeat its error.
        try:
            path = download.fetch()
        except LayerclaimsError as error:
            failures.append(str(error))
            if isinstance(error, Unreachable):
                unreachable_hosts.add(host)
        else:
            console.print(f"verified {path}")
    if failures:
        raise LayerclaimsError("\n".join(failures))
