"""Find a model's weights, from what the user typed and what the registration says."""

import os
from dataclasses import dataclass
from pathlib import Path

from layerclaims.claims.study import Model, identity
from layerclaims.errors import LayerclaimsError


@dataclass(frozen=True)
class ModelLocation:
    """Where a model's weights are: on the Hub, or in a folder.

    A `hub_id` may end in "@revision". With neither attribute, the states came from another tool,
    and we never see the weights.
    """

    hub_id: str | None = None
    folder: Path | None = None

    @property
    def is_imported(self) -> bool:
        return not (self.hub_id or self.folder)

    @property
    def name_or_path(self) -> str:
        """The folder, or the Hub id without its revision, as `from_pretrained` takes it."""
        if self.folder:
            return str(self.folder)
        repository, _, _ = str(self.hub_id).partition("@")
        return repository

    def as_recorded(self, root: Path) -> str | None:
        """Spell this location for a fixture, which must not hold this machine's paths.

        A folder in the project at `root` is written as "./models/mine". Any other folder is
        written as its name alone.
        """
        if not self.folder:
            return self.hub_id
        # Unlike `resolve`, this does not follow a link that leads out of the project.
        folder = Path(os.path.abspath(self.folder))  # noqa: PTH100
        root = root.resolve()
        if folder.is_relative_to(root):
            return f"./{folder.relative_to(root).as_posix()}"
        return folder.name


IMPORTED = ModelLocation()


def locate(model: Model, name_or_path: str) -> tuple[ModelLocation, str | None]:
    """Return where a model's weights are, and the revision that they must have, if any.

    `name_or_path` is a Hub id, "ID@revision", a folder, or the model's id in the study. It is
    refused if the registration names other weights for this model.
    """
    study, spec = model.study, model.spec
    if name_or_path == model.id:
        name_or_path = _weights_of_id(model)

    if Path(name_or_path).is_dir():
        if _may_load_folder(model, name_or_path):
            return ModelLocation(folder=Path(name_or_path)), spec.revision
    elif _may_load_from_hub(model, name_or_path):
        _, _, requested_revision = name_or_path.partition("@")
        revision = study.pinned(model.id) or requested_revision or _registered_revision(model)
        return ModelLocation(hub_id=name_or_path), revision

    registered_weights = spec.load or model.id
    if spec.revision:
        registered_weights += f" at the revision {spec.revision}"
    raise LayerclaimsError(
        f"{study.path}: {model.id} stands for {registered_weights}, not for {name_or_path}. Give "
        "that model another --name, or set `load` and `revision` in the registration."
    )


def _weights_of_id(model: Model) -> str:
    """Return the folder or the Hub id that a model's id stands for.

    Our messages tell users to run `extract --model ID`, so an id must also lead back to the folder
    from which the model was last extracted.
    """
    study, load = model.study, model.spec.load
    if load:
        folder = study.root / load
        return str(folder) if folder.is_dir() else load
    if Path(model.id).is_dir():
        return model.id

    provenance = model.extracted.stored()
    # A fixture of the wrong weights must not lead back to them.
    if provenance and identity.source_mismatch(
        study, model.id, provenance.source, provenance.from_folder
    ):
        provenance = None
    folder = identity.weights_folder(study, model.id, provenance) or study.root / model.id
    return str(folder) if folder.is_dir() else model.id


def _may_load_folder(model: Model, folder: str) -> bool:
    """Tell whether the registration's `load` is this folder, or is not set."""
    load = model.spec.load
    if load is None or load == folder:
        return True
    return (model.study.root / load).resolve() == Path(folder).resolve()


def _registered_revision(model: Model) -> str | None:
    """Return the model's `revision`, or else whatever follows an "@" in its `load` or its id."""
    _, _, revision = (model.spec.load or model.id).partition("@")
    return model.spec.revision or revision or None


def _may_load_from_hub(model: Model, hub_id: str) -> bool:
    """Tell whether a Hub id agrees with any repository and revision that the registration names."""
    repository, _, revision = hub_id.partition("@")
    registered_repository, _, _ = (model.spec.load or model.id).partition("@")
    registered_revision = _registered_revision(model)

    # An id such as "candidate" names no repository, so any repository passes. If the model is
    # registered, `identity.source_mismatch` later asks the user to set a `load`.
    id_is_a_repository = "/" in registered_repository or repository == registered_repository
    names_a_repository = bool(model.spec.load) or (model.registered and id_is_a_repository)
    if names_a_repository and repository != registered_repository:
        return False
    if revision and (names_a_repository or registered_revision):
        return revision == registered_revision
    return True
