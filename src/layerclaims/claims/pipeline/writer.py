"""What extracting and importing share: the recipe to follow, and writing the fixture."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from rich.console import Console

from layerclaims._files import digest, exclusive, local_folder
from layerclaims._words import printable
from layerclaims.claims.evidence import fixtures, stamps
from layerclaims.claims.evidence.fixtures import Arrays, Provenance
from layerclaims.claims.pipeline.origins import Origin
from layerclaims.claims.registration.schema import Extraction
from layerclaims.claims.study import Model, identity, seen
from layerclaims.claims.study.providers import Extracted
from layerclaims.datasets.states import SERVED, TARGET, States
from layerclaims.errors import LayerclaimsError
from layerclaims.models import weights
from layerclaims.models.ledger import Ledger, Stamp

if TYPE_CHECKING:
    from layerclaims.models.extraction import ExtractionJob

MAX_BYTES = 600_000_000  # of a fixture, which a claims run holds in memory
_GITHUB_LIMIT = 100 * 2**20
RULES = {
    TARGET: "the last token that overlaps the value",
    SERVED: "sentence-transformers' embedding as the last layer, and its pooling of the others",
    "mean": "the mean over tokens, without the special ones",
    "mean-special": "the mean over all tokens",
    "cls": "the first token",
    "last": "the last token",
}


def _valid(chosen: Mapping[str, str | None]) -> dict[str, Any]:
    try:
        return Extraction.model_validate(chosen).model_dump(exclude_none=True)
    except ValidationError as error:
        problem = error.errors()[0]
        raise LayerclaimsError(f"--{problem['loc'][0]}: {problem['msg']}.") from error


def _data(made: Provenance, name: str) -> Any:
    """What tells a set's data apart, as the recipe has it."""
    stimuli = made.recipe["stimuli"]
    return stimuli.get("sets", {}).get(name, {}).get("digest") if name else made.stimuli_digest


class FixtureWriter:
    """One model's fixture, from the checks before its states are made to the written file."""

    def __init__(
        self,
        model: Model,
        origin: Origin,
        chosen: Mapping[str, str | None],
        *,
        replace: bool,
        default_pooling: str = "mean",
        runs: Path | None = None,
    ) -> None:
        """`runs` is a folder to write the model's rankings into as well."""
        self.model, self.origin, self.replace, self.runs = model, origin, replace, runs
        study, choices = model.study, _valid(chosen)
        study.kind.check_design()
        if other := identity.foreign(
            study, model.id, origin.source(study.root), bool(origin.folder)
        ):
            raise LayerclaimsError(f"{study.path}: {other}. Or give it another --name.")
        self.default_pooling = default_pooling
        self.recipe = identity.recipe(study, model.id, choices, default_pooling)
        self.chosen = sorted(choices.keys() & identity.open_to_choice(study, model.id))
        study.kind.check_reading(
            model.spec.pooling or choices.get("pooling"), model.spec.prompt or choices.get("prompt")
        )
        for key, value in choices.items():
            if (registered := getattr(self.recipe, key)) != value:
                raise LayerclaimsError(
                    f"{study.path}: {key} is {registered!r} for {model.id}, not {value!r}. "
                    f"Drop --{key}, or set it in the registration."
                )
        self._keep_other_evidence()

    def _is_the_same_source(self, old: Provenance, made: Provenance | None) -> bool:
        study, new = self.model.study, self.origin
        if new.is_imported or old.origin == "imported":
            is_same = not made or (
                made.content == old.content if old.content else made.revision == old.revision
            )
            return new.is_imported and old.origin == "imported" and is_same
        if self.recipe.load:  # the registration says where the weights are
            return True
        if not new.folder:
            return not old.from_folder and new.hub in (
                old.source or old.model,
                f"{old.model}@{self.recipe.revision}",
            )
        before = identity.folder(study, self.model.id, old)
        return bool(before and before.samefile(new.folder)) or old.revision == weights.revision(
            new.folder
        )

    def _keep_other_evidence(self, made: Provenance | None = None) -> None:
        """Refuse to write over a fixture of other weights that the registration can still use."""
        model = self.model
        if self.replace or not (old := model.extracted.stored()):
            return
        if old.model == model.id:
            if identity.staleness(
                model.study, model.id, old, weighed=False
            ) or self._is_the_same_source(old, made):
                return
        how = "--model (--name, for `extract`)" if self.origin.is_imported else "--name"
        raise LayerclaimsError(
            f"{model.extracted.path}: holds the evidence of {old.named}. Give this model another "
            f"id with {how}, or pass --replace to replace it."
        )

    def check_size(self, blocks: int, width: int) -> int:
        """The bytes that the fixture will take, if that is within the limit."""
        return self._within_limit(*self.model.study.kind.size(self.model.id, blocks, width))

    def _within_limit(self, size: int, remedy: str) -> int:
        if size > MAX_BYTES:
            raise LayerclaimsError(
                f"{self.model.study.path}: the fixture of {self.model.id} would take "
                f"{size / 1e6:,.0f} MB, and the limit is {MAX_BYTES / 1e6:.0f} MB. {remedy}."
            )
        return size

    def provenance(self, **made: Any) -> Provenance:
        model, study, recipe = self.model, self.model.study, self.recipe
        provenance = Provenance(
            kind=study.kind.name,
            model=model.id,
            source=self.origin.source(study.root),
            from_folder=bool(self.origin.folder),
            recipe=dataclasses.asdict(recipe),
            chosen=self.chosen,
            stimuli_digest=digest(recipe.stimuli),
            default_pooling=self.default_pooling,
            code=study.kind.code(model.id),
            extracted_at="",
            **made,
        )
        if cause := identity.staleness(study, model.id, provenance, weighed=False):
            raise LayerclaimsError(
                f"{study.path}: the fixture of {model.id} was not written, as {cause}. "
                "Check the model, or correct the registration."
            )
        self._keep_other_evidence(provenance)
        return provenance

    def write(
        self, states: States, console: Console, job: "ExtractionJob | None" = None, **made: Any
    ) -> None:
        model, kind, recipe = self.model, self.model.study.kind, self.recipe
        self.check_size(states.blocks, states.width)
        states = dataclasses.replace(states, similarity=recipe.similarity or states.similarity)
        provenance = self.provenance(
            similarity=states.similarity, blocks=states.blocks, width=states.width, **made
        )
        if self.runs:
            kind.write_runs(
                states, str(recipe.pooling), folder := self.runs / model.extracted.path.stem
            )
            console.print(printable(f"{model.id}: wrote its runs into {folder}"))
        reading = model.id, states, str(recipe.pooling), recipe.prompt
        arrays = kind.reduce(*reading)
        if measured := kind.measure(*reading, arrays, job):
            arrays |= measured
            self._within_limit(
                sum(each.nbytes for each in arrays.values()),
                "Let the measurements return less, or capture less",
            )
        self.store(provenance, arrays, console)

    def _stamped(self, made: Provenance) -> Provenance:
        """With each set's first stamp, which a file or a fixture that was here before may hold."""
        study, sources = self.model.study, {made.revision, made.content} - {None}
        ledgers = [Ledger(local_folder(study.root), each) for each in sources if not made.first]
        for ledger in ledgers:
            ledger.note([""], stamps.now(study.root))
        old, first = self.model.extracted.stored(), {}
        for name in study.kind.samples():
            candidates = [each.first([""]) for each in ledgers] or [made.first[name]]
            if (
                old
                and sources & {old.revision, old.content}
                and _data(old, name) == _data(made, name)
            ):
                candidates.append(old.stamp(name, study.root))
            first[name] = Stamp.earliest(candidates)
        return made.model_copy(
            update={"first": first, "extracted_at": min(s.at for s in first.values())}
        )

    def store(self, provenance: Provenance, arrays: Arrays, console: Console) -> None:
        model, study, path = self.model, self.model.study, self.model.extracted.path
        with exclusive(study.root):
            self._keep_other_evidence(provenance)  # another process may have written it since
            stamped = self._stamped(provenance)
            changed = fixtures.write(path, stamped, arrays)
            seen.note_fixture(study, stamped)
            if provenance.origin == "hub":
                study.pin(model.id, provenance.revision)
            if self.origin.folder:
                weights.note(study.root, identity.note_name(study, model.id), self.origin.folder)
        verb, size = "wrote" if changed else "kept the identical", path.stat().st_size
        console.print(f"{model.id}: {verb} {os.path.relpath(path)} ({size / 1e6:.1f} MB)")
        if size > _GITHUB_LIMIT:
            console.print(
                f"{model.id}: GitHub blocks a file of over 100 MiB. Before you commit it, run "
                '`git lfs track "fixtures/**/*.safetensors"`; the workflow fetches such files.'
            )
        for each in Extracted(study, model.id).inspect():
            console.print(printable(f"{model.id}: {each}"))
