"""One experiment of a study: its table, what decides its numbers, and its stored arrays."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from layerclaims._files import digest
from layerclaims._words import listing
from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.claims.registration.code import Code
from layerclaims.claims.registration.schema import Analysis
from layerclaims.datasets.table_files import read_table
from layerclaims.errors import Remark
from layerclaims.methods.interventions import results, tables
from layerclaims.methods.interventions.plans import Attachment, ResultContext
from layerclaims.methods.interventions.registered import RegisteredExperiment
from layerclaims.methods.interventions.spec import ExperimentSpec, ScoredSpec
from layerclaims.methods.interventions.tables import PromptRow, PromptTable
from layerclaims.methods.project_code import ProjectCode
from layerclaims.methods.texts.corpora import CORPORA
from layerclaims.methods.texts.reduction import pack_arrays, unpack_arrays
from layerclaims.stats.choices import RowSet
from layerclaims.stats.sample import Sample
from layerclaims.stats.units import Units

if TYPE_CHECKING:
    from layerclaims.models.job import Job


def _answer_depends_on_the_mask(row: PromptRow) -> bool:
    """Tell whether an answer may have another token where the mask is than it has by itself."""
    text = row.text.text
    if re.search(r"\w(\[MASK\]|<mask>)", text):
        return bool(row.answers)
    lacks_space = any(not answer.startswith(" ") for answer in (*row.answers, *row.foils))
    return " <mask>" in text and lacks_space


@dataclass(frozen=True, eq=False)
class _CorpusRows(RowSet):
    """Some rows of a corpus. Two such sets overlap, unless `only` tells them apart."""

    only: Mapping[str, object] = field(default_factory=dict)

    def shared_with(self, other: RowSet) -> str:
        others_only = other.only if isinstance(other, _CorpusRows) else {}
        for column in self.only.keys() & others_only.keys():
            if str(self.only[column]) != str(others_only[column]):
                return ""
        return super().shared_with(other)


class Experimenter:
    """Run one registered experiment for its study, and read its result back from a fixture.

    `root` is the project's folder, and `name` is the experiment's key in the registration.
    """

    def __init__(
        self, root: Path, name: str, registered: RegisteredExperiment, analysis: Analysis
    ) -> None:
        self.root = root
        self.name = name
        self.registered = registered
        self.spec = registered.spec
        self.analysis = analysis

    @functools.cached_property
    def table(self) -> PromptTable:
        registered, columns = self.registered, self.spec.columns
        if registered.corpus:
            data = CORPORA[registered.corpus].sample(registered.sample)
        else:
            path = self.root / str(registered.file)
            data = read_table(path, [columns.text_column], registered.dialect)
        return tables.read(tables.rows_where(data, registered.only), columns)

    @functools.cached_property
    def attachment(self) -> Attachment | None:
        """The direction or the circuit that it acts on, if that is in a file."""
        file = self.spec.attachment_file
        return self.spec.read_attachment(self.root / file) if file else None

    @property
    def _project_code(self) -> ProjectCode | None:
        references = [str(function) for function in self.spec.functions]
        if not references:
            return None
        owner = f"the experiment {self.name}"
        return ProjectCode(self.root, owner, references, self.registered.files)

    def code(self) -> Code:
        """Gather the user's code that it runs, with the modules which that imports."""
        return self._project_code.code() if self._project_code else {}

    @functools.cached_property
    def row_set(self) -> RowSet:
        """Its rows. Those of a corpus are known without the corpus."""
        if self.registered.corpus:
            name = f"the corpus {self.registered.corpus}"
            return _CorpusRows([], groups=[name], only=self.registered.only)
        return self.table.row_set

    @property
    def placed_spec(self) -> ExperimentSpec:
        """The spec with its default place, as far as that can be told without the model."""
        has_mask = not self.registered.corpus and self.table.have_masks
        return self.spec.with_default_place(has_mask=has_mask)

    @functools.cached_property
    def digest(self) -> str:
        """A digest of all the data that it reads. A corpus is pinned, and need not be here."""
        content: list[Any] = [self.registered.corpus, self.registered.sample]
        if not self.registered.corpus:
            table, groups = self.table, self.table.units.names
            content = [[(table.rows[row].digest, str(groups[row])) for row in table.order]]
        elif self.registered.only:
            content.append(self.registered.only)
        content.append(None if self.attachment is None else self.attachment.content())
        if self.spec.ordered_names:  # A lock compares tables by their keys, in any order.
            content.append(self.spec.ordered_names)
        return digest(content)

    def _scores_whole_strings(self) -> bool:
        """Tell whether an answer's tokens in the whole string may differ from its own tokens."""
        if self.registered.corpus:
            return False
        may_glue = isinstance(self.spec, ScoredSpec) and self.spec.glue
        for row in self.table.rows:
            passages = filter(None, (row.text, row.source))
            if may_glue and any(passage.text[-1].isspace() for passage in passages):
                return True
            if _answer_depends_on_the_mask(row):
                return True
        return False

    def recipe(self, *, chat: bool) -> dict[str, Any]:
        """List what decides the stored arrays. The side of a test does not.

        Some keys name a rule of ours. Each is present only where that rule decides the numbers, so
        a fixture that was made under another rule is stale, and no other fixture is.
        """
        spec = self.placed_spec
        recipe = spec.model_dump(mode="json", exclude={"alternative"}, exclude_defaults=True)
        if recipe.get("at") == "last":
            del recipe["at"]
        recipe["rows"] = self.digest
        recipe |= spec.rules_used()
        if self.registered.bos is not None:
            recipe["bos"] = self.registered.bos
        if chat and spec.scored.is_whole_text:
            recipe["scored_tokens"] = "of the user's text"
        elif self._scores_whole_strings():
            recipe["scored_tokens"] = "of the whole string"
        return recipe

    def describe(self) -> str:
        """Describe the experiment exactly, for the report and for a registry."""
        keys = self.spec.model_dump(mode="json", exclude={"method"}, exclude_defaults=True)
        settings = [
            f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()
        ]
        words = (
            f"The experiment {self.name}: {self.spec.method} on {self.registered.source_of_rows}"
        )
        if settings:
            words += f", with {listing(settings)}"
        return f"{words}; the digest is {self.digest}"

    def run(
        self, job: "Job", spec: ExperimentSpec | None = None, attachment: Attachment | None = None
    ) -> Arrays:
        """Run it on a model, and return the arrays of a fixture, or none in a later process.

        `spec` and `attachment` take the place of its own, where those come from other results.
        """
        from layerclaims.methods.interventions.experiment import Experiment

        if self.registered.bos is not None:
            job = job.with_start_token(self.registered.bos)
        experiment = Experiment(
            job,
            spec or self.spec,
            self.table,
            seed=self.analysis.seed,
            attachment=attachment or self.attachment,
            code=self._project_code,
        )
        arrays = experiment.run(self.analysis.max_unknown)
        if arrays is None:
            return {}
        return self.stored(self.spec.for_fixture(arrays, self.sample(())))

    def sample(self, path: tuple[str, ...]) -> Sample:
        """Say how the table's rows are resampled. `path` names the sample."""
        return self.table.units.sample(path, self.analysis.resamples, self.analysis.seed)

    def stored(self, arrays: Arrays) -> Arrays:
        """Name arrays for a fixture, and order the rows in a way that ignores the file's order."""
        order = slice(None) if self.registered.corpus else self.table.order
        ordered = {}
        for name, array in arrays.items():
            ordered[name] = array[order] if results.is_by_row(name) else array
        return pack_arrays(f"experiments/{self.name}", ordered)

    def remarks(self, arrays: Arrays) -> Iterator[Remark]:
        """Yield what the extraction remarked on, from a fixture's arrays."""
        stored = unpack_arrays(f"experiments/{self.name}", arrays)
        if results.REMARKS in stored:
            for line in stored[results.REMARKS].tobytes().decode().split("\n"):
                yield Remark(f"in the experiment {self.name}, {line}")
        if stored and self.spec.allows_same_rows:
            yield Remark(
                f"the experiment {self.name} may test a circuit on the rows that chose it, "
                "which flatters the circuit"
            )
        if results.PRECISION_ERROR in stored:
            yield Remark(
                f"in the experiment {self.name}, rounding moves a row's result by about "
                f"{stored[results.PRECISION_ERROR][0]:.2g}, and no smaller effect supports a claim"
            )

    def result(
        self, arrays: Arrays, path: tuple[str, ...], chosen: Attachment | None = None
    ) -> object:
        """Build the result from a fixture's arrays.

        `path` names the sample that it resamples. `chosen` is the circuit that it took from another
        experiment, if it took one.
        """
        stored = unpack_arrays(f"experiments/{self.name}", arrays)
        if self.registered.corpus:
            row_count = len(stored["by_row" if "by_row" in stored else "unedited"])
            units = Units([f"{self.digest} {row}" for row in range(row_count)])
            at = self.spec.columns.at
            places = tuple(map(str, at)) if isinstance(at, tuple | dict) else None
        else:
            units, places = self.table.units, self.table.places
            file_order = np.argsort(self.table.order)
            for name in filter(results.is_by_row, list(stored)):
                stored[name] = stored[name][file_order]
        sample = units.sample(path, self.analysis.resamples, self.analysis.seed)
        context = ResultContext(places, sample, self.row_set, chosen or self.attachment)
        return results.labelled(self.spec, stored, context)


def makes_a_choice(experimenter: Experimenter) -> bool:
    """Tell whether an experiment takes heads or edges from another, and so must run later."""
    return experimenter.spec.choice is not None
