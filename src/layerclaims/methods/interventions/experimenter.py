"""One registered experiment: its prompts, what it takes from others, and its stored arrays."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from layerclaims._files import digest
from layerclaims._words import listing
from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.claims.registration.schema import Analysis
from layerclaims.datasets.columns import Sheet
from layerclaims.errors import Remark
from layerclaims.methods.interventions import prompts, results
from layerclaims.methods.interventions.directions import Direction
from layerclaims.methods.interventions.effects import EffectResult
from layerclaims.methods.interventions.prompts import Prompt, Prompts
from layerclaims.methods.interventions.specs import Places
from layerclaims.methods.texts.corpora import CORPORA
from layerclaims.methods.texts.reduction import packed, unpacked
from layerclaims.methods.texts.schema import Experiment
from layerclaims.stats.choices import RowSet
from layerclaims.stats.units import Units


def _is_by_row(key: str) -> bool:
    return not key.endswith("draws") and key != results.REMARKS


def _answer_depends_on_the_mask(prompt: Prompt) -> bool:
    """Whether an answer may have another token where the mask is than it has by itself."""
    text = prompt.text.text
    if re.search(r"\w(\[MASK\]|<mask>)", text):
        return bool(prompt.answers)
    lacks_space = any(not answer.startswith(" ") for answer in (*prompt.answers, *prompt.foils))
    return " <mask>" in text and lacks_space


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
    def direction(self) -> Direction | None:
        """The direction that it edits, if that is in a file and is not a probe of the study."""
        if not self.spec.direction_file:
            return None
        return Direction.read(self.root / self.spec.direction_file)

    @functools.cached_property
    def row_set(self) -> RowSet:
        """Its rows. A corpus need not be here, and any two samples of one are taken to overlap."""
        if self.spec.corpus:
            return RowSet([], groups=[f"the corpus {self.spec.corpus}"])
        return self.prompts.row_set

    @property
    def place(self) -> Places:
        """Where it edits or attends from, as far as that can be told without the model."""
        has_mask = not self.spec.corpus and self.prompts.have_masks
        return self.how.resolved_place(has_mask=has_mask)

    @functools.cached_property
    def digest(self) -> str:
        """Of all that it reads from files. A corpus is pinned, and need not be here."""
        vector = None if self.direction is None else self.direction.content()
        if self.spec.corpus:
            return digest([self.spec.corpus, self.spec.sample, vector])
        own, names = self.prompts, self.prompts.units.names
        return digest([[(own.rows[row].digest, str(names[row])) for row in own.order], vector])

    def _scores_whole_strings(self) -> bool:
        """Whether an answer's tokens in the whole string may differ from its tokens by itself."""
        if self.spec.corpus:
            return False
        for prompt in self.prompts.rows:
            passages = filter(None, (prompt.text, prompt.source))
            if self.how.glue and any(passage.text[-1].isspace() for passage in passages):
                return True
            if _answer_depends_on_the_mask(prompt):
                return True
        return False

    def recipe(self, *, chat: bool) -> dict[str, Any]:
        """List what decides the stored arrays. The side of a test does not.

        The last few keys name a rule of ours. Each is present only where that rule decides the
        numbers, so a fixture that was made under another rule is stale, and no other fixture is.
        """
        how = self.how
        resolved = how.model_copy(update={"at": None if self.place == "last" else self.place})
        recipe = resolved.model_dump(mode="json", exclude={"alternative"}, exclude_defaults=True)
        recipe["rows"] = self.digest
        if how.direction and how.draws:
            recipe["random_directions"] = "like the chosen one"
        counts_from_the_end = any(isinstance(layer, str) or layer < 0 for layer in how.layers)
        if how.site != "residual" and counts_from_the_end:
            recipe["layer_numbers"] = "of blocks"
        if chat and how.scores_whole_text:
            recipe["scored_tokens"] = "of the user's text"
        elif self._scores_whole_strings():
            recipe["scored_tokens"] = "of the whole string"
        return recipe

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

    def remarks(self, arrays: Arrays) -> Iterator[Remark]:
        """Yield what the extraction remarked on, from a fixture's arrays."""
        stored = arrays.get(f"experiments/{self.name}/{results.REMARKS}")
        if stored is not None:
            for line in stored.tobytes().decode().split("\n"):
                yield Remark(f"in the experiment {self.name}, {line}")

    def result(self, arrays: Arrays, path: tuple[str, ...]) -> EffectResult:
        own = unpacked(f"experiments/{self.name}", arrays)
        if self.spec.corpus:
            units = Units([f"{self.digest} {row}" for row in range(len(own["by_row"]))])
            at = self.how.at
            places = tuple(map(str, at)) if isinstance(at, tuple | dict) else None
        else:
            units, places, order = (
                self.prompts.units,
                self.prompts.places,
                np.argsort(self.prompts.order),
            )
            own = {key: each[order] if _is_by_row(key) else each for key, each in own.items()}
        sample = units.sample(path, self.analysis.resamples, self.analysis.seed)
        return results.result(self.how, places, own, sample, row_set=self.row_set)
