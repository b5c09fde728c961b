"""Load what every part of the plugin needs to know about a run: its studies and their records."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from layerclaims.claims.evidence import fixtures
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts import plan
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.claims.verdicts.record import Record
from layerclaims.datasets import downloads
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.projects import discovery


@dataclass(frozen=True)
class RunContext:
    """The project that a run is of, and how it is to be run.

    Attributes
    ----------
    root : The project's folder.
    mode : Which of `--claims-gate`, `--claims-raw` and `--claims-record` was given, if any.
    studies, records : Each study and its record of accepted verdicts, by the study's name.
    by_model : Whether `--model` was given, so that each model gets overall verdicts of its own.
    """

    root: Path
    mode: Mode
    studies: dict[str, Study]
    records: dict[str, Record]
    by_model: bool

    @classmethod
    def load(cls, root: Path, mode: Mode, *, models: Sequence[str], digests: Sequence[str]) -> Self:
        """Open a project. `models` and `digests` are the values of --model and --claims-digest.

        Bad settings and bad data files are refused here, with one message, since they would
        otherwise fail every cell.
        """
        downloads.mirror()  # This refuses a mirror that does not exist.
        studies = discovery.load(root)
        study_list = list(studies.values())
        requested_ids = [discovery.model_id(name, study_list) for name in models]
        model_ids = list(dict.fromkeys(requested_ids))
        for study in study_list:
            study.kind.data_digests()  # This refuses a bad data file.
        if model_ids:
            _select_models(study_list, model_ids)

        records = {}
        for name, study in studies.items():
            if mode is Mode.RAW:
                records[name] = Record(study.record_path)  # an empty one
            else:
                records[name] = Record.read(study.record_path)
        for argument in digests:
            _expect_digest(study_list, argument)
        return cls(root, mode, studies, records, by_model=bool(model_ids))

    def shorten_paths(self, message: str) -> str:
        """Make the paths in a message relative to the project, or else to the user's home."""
        message = message.replace(f"{self.root}{os.sep}", "")
        return message.replace(f"{Path.home()}{os.sep}", f"~{os.sep}")


def _select_models(studies: Sequence[Study], model_ids: Sequence[str]) -> None:
    """Restrict each study to those of these models that it registers or has evidence for."""
    selected_ids: set[str] = set()
    for study in studies:
        models = [study.model(model_id) for model_id in model_ids]
        study.selected = [model for model in models if model.registered or model.level]
        selected_ids.update(model.id for model in study.selected)
    for model_id in model_ids:
        if model_id not in selected_ids:
            raise LayerclaimsError(
                f"--model: {unknown('model', model_id, _known_model_ids(studies))}. "
                f"For a new model, first run `layerclaims extract STUDY --model {model_id}`."
            )
    if not any(plan.every_case(studies, by_model=True)):
        raise LayerclaimsError(
            f"--model: no claim can be judged on {', '.join(model_ids)} alone, because each is "
            "about other models or about a whole cohort. Name another model, or leave out --model."
        )


def _known_model_ids(studies: Sequence[Study]) -> list[str]:
    """List the models that are registered, and then any others that have a fixture."""
    model_ids: list[str] = []
    for study in studies:
        model_ids += study.registration.model_ids
    for study in studies:
        model_ids += [
            fixtures.model_name(path) for path in fixtures.list_fixtures(study.fixture_folder)
        ]
    return list(dict.fromkeys(model_ids))


def _expect_digest(studies: Sequence[Study], argument: str) -> None:
    """Hold a model to a digest in each study that registers it. `argument` is "ID=DIGEST"."""
    model_id, _, digest = argument.rpartition("=")
    studies_of_model = [study for study in studies if model_id in study.registration.model_ids]
    if not studies_of_model or not re.fullmatch(r"[0-9a-f]{40,64}", digest):
        raise LayerclaimsError(
            f"--claims-digest {argument}: expected ID=DIGEST, where ID is a registered model and "
            "DIGEST is what `layerclaims digest PATH` prints for that model's folder or file."
        )
    for study in studies_of_model:
        study.expected[model_id] = digest
