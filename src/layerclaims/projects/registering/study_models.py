"""List the models of a new study, as its registration will name them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from layerclaims.errors import LayerclaimsError
from layerclaims.methods.texts.drafts import Draft

_ID_OF_UNNAMED_MODEL = "notebook"


@dataclass(frozen=True)
class StudyModel:
    """One model of a new study.

    Attributes
    ----------
    id : Its name in the study, which is its Hub id or the name of its folder.
    name_or_path : Its Hub id or its folder's absolute path. It is None for states that came from an
        array, or from a model that the user loaded.
    is_folder : Whether `name_or_path` is a folder.
    revision, blocks : Its revision and its depth, where we know them without asking the Hub.
    gave_the_result : Whether the notebook ran exactly this model.
    weights : The fingerprint of its weights, if the notebook knows it.
    """

    id: str
    name_or_path: str | None = None
    is_folder: bool = False
    revision: str | None = None
    blocks: int | None = None
    gave_the_result: bool = False
    weights: str | None = None

    def registration_table(self, root: Path) -> dict[str, object]:
        """Build its table under `models`, for a project at `root`. The table may be empty."""
        table: dict[str, object]
        if self.is_folder:
            relative_folder = Path(os.path.relpath(str(self.name_or_path), root)).as_posix()
            table = {"blocks": self.blocks, "revision": self.revision, "load": relative_folder}
        else:
            table = {"revision": self.revision, "blocks": self.blocks}
        return {key: value for key, value in table.items() if value is not None}


def list_models(
    draft: Draft, requested: Sequence[str | Path] | None, *, has_new_rows: bool
) -> list[StudyModel]:
    """Describe the `requested` Hub ids and folders, or by default the notebook's own model."""
    if requested is None:
        if draft.reading and draft.reading.model:
            return [_describe(draft.reading.model, draft)]
        return [StudyModel(_ID_OF_UNNAMED_MODEL)]

    if isinstance(requested, str | Path) or not requested:
        raise LayerclaimsError(
            f"`models` must be a list of Hub ids or folders, but got {requested!r:.80}. Write it "
            'as in models=["openai-community/gpt2", "distilbert/distilgpt2"].'
        )
    if not (has_new_rows or draft.reading):
        raise LayerclaimsError(
            "These states came from no Hub id or folder, so `models` cannot be read in the same "
            "way. Leave `models` out, or give `layerclaims.read` the model's name."
        )
    models: dict[str, StudyModel] = {}
    for name_or_path in requested:
        model = _describe(os.fspath(name_or_path), draft)
        if model.id in models:
            raise LayerclaimsError(
                f"models: two of them would have the id {model.id!r}, so nothing was written. List "
                "each model once, and give each folder a name of its own."
            )
        models[model.id] = model
    if len(models) > 1 and draft.fits_one_model:
        raise LayerclaimsError(
            "A direction or a circuit belongs to one model, so nothing was written. Leave `models` "
            "out, or write a study that finds one in each model, with a probe as its `direction` "
            "or with an attribution as its `circuit`."
        )
    return list(models.values())


def _describe(name_or_path: str, draft: Draft) -> StudyModel:
    """Describe a folder, a Hub id or "ID@revision", with whatever the notebook learnt about it."""
    if Path(name_or_path).is_dir():
        folder = Path(name_or_path).resolve()
        model = StudyModel(folder.name, str(folder), is_folder=True)
    else:
        hub_id, _, revision = name_or_path.partition("@")
        model = StudyModel(hub_id, hub_id, revision=revision or None)

    reading = draft.reading
    if reading is None or model.name_or_path != reading.model:
        return model
    model = replace(model, blocks=reading.blocks)
    if model.revision:  # The user asks for a revision, which may not be the one that was read.
        return model
    return replace(model, revision=reading.revision, gave_the_result=True, weights=reading.weights)
