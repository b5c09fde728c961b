"""Where a model's weights are, given what the user typed and what the registration says."""

import os
from dataclasses import dataclass
from pathlib import Path

from layerclaims.claims.study import Model, identity
from layerclaims.errors import LayerclaimsError


@dataclass(frozen=True)
class Origin:
    """Where states come from: a Hub id, a folder, or with neither another tool's file."""

    hub: str | None = None
    folder: Path | None = None

    @property
    def is_imported(self) -> bool:
        return not (self.hub or self.folder)

    @property
    def location(self) -> str:
        return str(self.folder or str(self.hub).partition("@")[0])

    def source(self, root: Path) -> str | None:
        """As a fixture records it, which is without this machine's paths."""
        if not self.folder:
            return self.hub
        folder, root = Path(os.path.abspath(self.folder)), root.resolve()  # noqa: PTH100 - keeps links
        is_inside = folder.is_relative_to(root)
        return f"./{folder.relative_to(root).as_posix()}" if is_inside else folder.name


def _by_id(model: Model) -> str:
    """What a model's own id stands for. It finds a folder again, since remedies name the id."""
    if not model.spec.load and Path(model.id).is_dir():
        return model.id
    made = None if model.spec.load else model.extracted.stored()
    if made and identity.foreign(model.study, model.id, made.source, made.from_folder):
        made = None
    folder = identity.folder(model.study, model.id, made) or model.study.root / model.id
    if model.spec.load and not (model.study.root / model.spec.load).is_dir():
        return model.spec.load
    return str(folder) if folder.is_dir() else model.id


def _hub_revision(model: Model, given: str) -> str | None:
    """The revision to ask for, "" for the default; or None if the registration forbids `given`."""
    repository, _, revision = given.partition("@")
    named, _, pinned = (model.spec.load or model.id).partition("@")
    pinned = model.spec.revision or pinned
    # An id such as "candidate" names no repository. `identity.foreign` asks for one.
    names_repository = model.spec.load or (
        model.registered and ("/" in named or repository == named)
    )
    if names_repository and repository != named:
        return None
    if (names_repository or pinned) and revision not in ("", pinned):
        return None
    return revision or pinned


def locate(model: Model, given: str) -> tuple[Origin, str | None]:
    """A model's origin and the revision to ask for, refusing any that is not the registered one."""
    study, spec = model.study, model.spec
    given = _by_id(model) if given == model.id else given
    if Path(given).is_dir():
        if (
            spec.load in (None, given)
            or (study.root / str(spec.load)).resolve() == Path(given).resolve()
        ):
            return Origin(folder=Path(given)), spec.revision
    elif (revision := _hub_revision(model, given)) is not None:
        return Origin(hub=given), study.pinned(model.id) or revision or None
    wanted = (spec.load or model.id) + (
        f" at the revision {spec.revision}" if spec.revision else ""
    )
    raise LayerclaimsError(
        f"{study.path}: {model.id} stands for {wanted}, not for {given}. "
        "Give that model another --name, or set `load` and `revision` in the registration."
    )
