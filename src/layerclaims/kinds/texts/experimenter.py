"""One registered experiment: its prompts, what it takes from others, and its stored arrays."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

from layerclaims._files import digest, read_text
from layerclaims._words import listing
from layerclaims.analyses.effects import EffectResult
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence import prompts
from layerclaims.evidence.columns import Sheet
from layerclaims.evidence.fixtures import Arrays
from layerclaims.evidence.prompts import Prompts
from layerclaims.evidence.states import read_array
from layerclaims.kinds.texts import results
from layerclaims.kinds.texts.corpora import CORPORA
from layerclaims.kinds.texts.reduction import packed, unpacked
from layerclaims.kinds.texts.schema import Experiment
from layerclaims.registration.schema import Analysis
from layerclaims.stats.arrays import Array
from layerclaims.stats.units import Units


def _is_by_row(key: str) -> bool:
    return not key.endswith("draws")


class Experimenter:
    def __init__(self, root: Path, name: str, spec: Experiment, analysis: Analysis) -> None:
        self.root, self.name, self.spec, self.analysis = root, name, spec, analysis
        self.how = spec.procedure

    @functools.cached_property
    def prompts(self) -> Prompts:
        if self.spec.corpus:
            return prompts.read(CORPORA[self.spec.corpus].sheet(self.spec.sample), self.how)
        path, text = self.root / str(self.spec.file), prompts.text_column(self.how)
        return prompts.read(Sheet.read(path, [text], self.spec.dialect), self.how)

    @functools.cached_property
    def vector(self) -> Array | None:
        """Its direction, if that is a file's."""
        if not self.spec.direction_file:
            return None
        path = self.root / self.spec.direction_file
        try:
            given = read_array(path, None) if path.suffix == ".npy" else json.loads(read_text(path))
            return results.direction_of(given, 0, path)
        except ValueError as error:
            raise LayerclaimsError(f"{path}: is not one list of numbers. Correct it.") from error

    @functools.cached_property
    def digest(self) -> str:
        """Of all that it reads from files. A corpus is pinned, and need not be here."""
        vector = None if self.vector is None else self.vector.tolist()
        if self.spec.corpus:
            return digest([self.spec.corpus, self.spec.sample, vector])
        own, names = self.prompts, self.prompts.units.names
        return digest([[(own.rows[row].digest, str(names[row])) for row in own.order], vector])

    def recipe(self) -> dict[str, Any]:
        """List what decides the stored arrays. The side of a test does not."""
        settings = self.how.model_dump(mode="json", exclude={"alternative"}, exclude_defaults=True)
        return settings | {"rows": self.digest}

    def describe(self) -> str:
        settings = self.how.model_dump(mode="json", exclude={"method"}, exclude_defaults=True)
        said = listing(
            f"{key} = {json.dumps(each, ensure_ascii=False)}" for key, each in settings.items()
        )
        return (
            f"The experiment {self.name}: {self.how.method} on {self.spec.source_of_rows}"
            f"{f', with {said}' if said else ''}; the digest is {self.digest}"
        )

    def stored(self, found: Arrays) -> Arrays:
        """Its rows go in an order that does not depend on the file's."""
        order = slice(None) if self.spec.corpus else self.prompts.order
        own = {key: each[order] if _is_by_row(key) else each for key, each in found.items()}
        return packed(f"experiments/{self.name}", own)

    def result(self, arrays: Arrays, path: tuple[str, ...]) -> EffectResult:
        own = unpacked(f"experiments/{self.name}", arrays)
        if self.spec.corpus:
            units = Units([f"{self.digest} {row}" for row in range(len(own["by_row"]))])
            places = None if isinstance(self.how.at, str) else tuple(self.how.at)
        else:
            units, places, order = (
                self.prompts.units,
                self.prompts.places,
                np.argsort(self.prompts.order),
            )
            own = {key: each[order] if _is_by_row(key) else each for key, each in own.items()}
        sample = units.sample(path, self.analysis.resamples, self.analysis.seed)
        return results.result(self.how, places, own, sample)
