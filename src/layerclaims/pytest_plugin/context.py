"""What every part of the plugin knows about a run."""

import os
import re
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


def relative(root: Path, text: str) -> str:
    """A message whose paths start from the project's root, or from the user's home."""
    return text.replace(f"{root}{os.sep}", "").replace(f"{Path.home()}{os.sep}", f"~{os.sep}")


@dataclass(frozen=True)
class Context:
    root: Path
    mode: Mode
    studies: dict[str, Study]
    records: dict[str, Record]
    by_model: bool  # whether --model was given

    @classmethod
    def load(cls, root: Path, mode: Mode, models: list[str]) -> Self:
        downloads.mirror()
        studies = discovery.load(root)
        wanted = list(dict.fromkeys(discovery.model_id(m, list(studies.values())) for m in models))
        for study in studies.values():
            study.kind.data_digests()  # a bad data file is one message, not a failure in every cell
            if wanted:
                found = (study.model(name) for name in wanted)
                study.selected = [model for model in found if model.registered or model.level]
        for given in wanted:
            if not any(model.id == given for s in studies.values() for model in s.selected):
                known = dict.fromkeys(m for s in studies.values() for m in s.registration.model_ids)
                saved = (p for s in studies.values() for p in fixtures.saved(s.fixture_folder))
                known |= dict.fromkeys(map(fixtures.model_name, saved))
                raise LayerclaimsError(
                    f"--model: {unknown('model', given, known)}. "
                    f"For a new one, run `layerclaims extract STUDY --model {given}`."
                )
        if wanted and not any(plan.every_case(studies.values(), by_model=True)):
            raise LayerclaimsError(f"--model: no claim concerns {', '.join(wanted)}. Name another.")
        records = {
            name: Record(study.record_path) if mode is Mode.RAW else Record.read(study.record_path)
            for name, study in studies.items()
        }
        return cls(root, mode, studies, records, bool(wanted))

    def expect(self, digests: list[str]) -> None:
        """Hold models to the digests of --claims-digest."""
        for given in digests:
            model, _, digest = given.rpartition("=")
            homes = [s for s in self.studies.values() if s.model(model).registered] if model else []
            if not (homes and re.fullmatch(r"[0-9a-f]{40,64}", digest)):
                raise LayerclaimsError(
                    f"--claims-digest {given}: give a registered model's id, =, and what "
                    "`layerclaims digest` prints for its folder or file."
                )
            for study in homes:
                study.expected[model] = digest

    def relative(self, text: str) -> str:
        return relative(self.root, text)
