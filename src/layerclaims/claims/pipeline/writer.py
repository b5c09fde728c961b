"""Check that a model's fixture may be written, and save it.

The writer decides nothing about staleness itself, but asks `identity.staleness`. The fields of a
fixture's provenance are explained on `Provenance`.
"""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from rich.console import Console

from layerclaims._files import digest, exclusive, local_folder
from layerclaims._schema import from_arguments
from layerclaims._words import printable
from layerclaims.claims.evidence import fixtures, stamps
from layerclaims.claims.evidence.fixtures import Fixture, Provenance
from layerclaims.claims.pipeline.origins import ModelLocation
from layerclaims.claims.registration.schema import Extraction
from layerclaims.claims.study import Model, identity, seen
from layerclaims.claims.study.providers import FixtureProvider
from layerclaims.errors import LayerclaimsError
from layerclaims.models import weights
from layerclaims.models.ledger import Ledger, Stamp

MAX_FIXTURE_BYTES = 600_000_000  # A claims run holds a whole fixture in memory.
_GITHUB_LIMIT = 100 * 2**20  # GitHub refuses a file of more bytes than this.

# The options that say how to read a model, such as {"dtype": "float16"}. None means "not given".
ReadingOptions = Mapping[str, str | None]


class FixtureWriter:
    """The writer of one model's fixture.

    Make it before running the model. Its constructor refuses whatever can be seen to be wrong at
    that point, so that nobody waits for states that cannot be saved. Then call `provenance` when
    the states exist, and `write` when the fixture's arrays have been computed from them.

    Parameters
    ----------
    model : The model in its study. `model.extracted` gives access to its fixture's file.
    location : Where the model's weights are.
    options : What the user asked for on the command line. It must agree with the registration.
    replace : Whether to write over a valid fixture that came from other weights or another file.
    default_pooling : The pooling to use if neither the registration nor `options` has one.

    Attributes
    ----------
    recipe : How the model must be read: the registration's settings, completed by the `options`.
    """

    def __init__(
        self,
        model: Model,
        location: ModelLocation,
        options: ReadingOptions,
        *,
        replace: bool,
        default_pooling: str = "mean",
    ) -> None:
        self.model = model
        self.location = location
        self.replace = replace
        self._default_pooling = default_pooling
        self._options = from_arguments(Extraction, options).model_dump(exclude_none=True)

        model.study.kind.check_design()
        self._refuse_unregistered_location()
        self.recipe = identity.recipe(model.study, model.id, self._options, default_pooling)
        self._refuse_conflicting_options()
        self._refuse_to_overwrite_other_evidence()

    @property
    def pooling(self) -> str:
        """The rule that makes one vector of a text's states. The recipe always has one."""
        return str(self.recipe.pooling)

    def check_expected_size(self, blocks: int, width: int) -> int:
        """Estimate the fixture's bytes for a model of this shape, and refuse too many."""
        size, remedy = self.model.study.kind.size(self.model.id, blocks, width)
        self.check_size(size, remedy)
        return size

    def check_size(self, size: int, remedy: str) -> None:
        """Refuse a fixture of too many bytes. `remedy` tells the user how to make it smaller."""
        if size > MAX_FIXTURE_BYTES:
            raise LayerclaimsError(
                f"{self.model.study.path}: the fixture of {self.model.id} would take "
                f"{size / 1e6:,.0f} MB, and the limit is {MAX_FIXTURE_BYTES / 1e6:.0f} MB. "
                f"{remedy}."
            )

    def provenance(self, facts: Mapping[str, Any]) -> Provenance:
        """Build the fixture's provenance, and refuse one that contradicts the registration.

        `facts` holds the fields of `Provenance` that only the maker of the states can know, such as
        their `revision`, `dtype` and `width`, and the `versions` of the libraries.
        """
        model, study = self.model, self.model.study
        open_settings = identity.command_line_choices(study, model.id)
        provenance = Provenance(
            kind=study.kind.name,
            model=model.id,
            source=self.location.as_recorded(study.root),
            from_folder=bool(self.location.folder),
            recipe=dataclasses.asdict(self.recipe),
            chosen=sorted(self._options.keys() & open_settings),
            stimuli_digest=digest(self.recipe.stimuli),
            default_pooling=self._default_pooling,
            code=study.kind.code(model.id),
            extracted_at="",  # `write` fills this in.
            **facts,
        )
        staleness = identity.staleness(study, model.id, provenance, check_weights=False)
        if staleness:
            raise LayerclaimsError(
                f"{study.path}: the fixture of {model.id} was not written, as {staleness}. "
                "Check the model, or correct the registration."
            )
        self._refuse_to_overwrite_other_evidence(provenance)
        return provenance

    def write(self, fixture: Fixture, console: Console) -> None:
        """Save a finished fixture, and tell the user whatever they should know about it."""
        model, study = self.model, self.model.study
        with exclusive(study.root):
            # Another process may have written a fixture while this one ran the model.
            self._refuse_to_overwrite_other_evidence(fixture.provenance)
            provenance = self._with_first_readings(fixture.provenance)
            has_changed = fixtures.write(model.extracted.path, provenance, fixture.arrays)
            seen.note_fixture(study, provenance)  # An amendment lists the evidence seen before it.
            if provenance.origin == "hub":
                study.pin(model.id, provenance.revision)
            if self.location.folder:
                weights.note(study.root, identity.note_name(study, model.id), self.location.folder)
        self._report(console, has_changed=has_changed)

    def _refuse_unregistered_location(self) -> None:
        """Refuse to save one model's weights under the id of another that is registered."""
        study = self.model.study
        source = self.location.as_recorded(study.root)
        mismatch = identity.source_mismatch(
            study, self.model.id, source, bool(self.location.folder)
        )
        if mismatch:
            raise LayerclaimsError(f"{study.path}: {mismatch}. Or give it another --name.")

    def _refuse_conflicting_options(self) -> None:
        """Refuse a pooling or prompt that does not suit the stimuli, and any overruled option."""
        model, study = self.model, self.model.study
        pooling = model.spec.pooling or self._options.get("pooling")
        prompt = model.spec.prompt or self._options.get("prompt")
        study.kind.check_reading(pooling, prompt)
        for name, requested in self._options.items():
            registered = getattr(self.recipe, name)
            if registered != requested:
                raise LayerclaimsError(
                    f"{study.path}: {name} is {registered!r} for {model.id}, not {requested!r}. "
                    f"A registered model is read as the registration says. Drop --{name}, or set "
                    "it in the registration."
                )

    def _refuse_to_overwrite_other_evidence(self, new: Provenance | None = None) -> None:
        """Refuse to write over a fixture that is still valid, and came from another source.

        Two ids can have one file name. The fixture of another id is protected even if it is stale.
        `new` is the provenance of the fixture to be written, once that is known.
        """
        if self.replace:
            return
        model = self.model
        old = model.extracted.stored()
        if old is None:
            return
        if old.model == model.id:
            is_stale = identity.staleness(model.study, model.id, old, check_weights=False)
            if is_stale or self._has_the_same_source(old, new):
                return
        flag = "--model (--name, for `extract`)" if self.location.is_imported else "--name"
        raise LayerclaimsError(
            f"{model.extracted.path}: already holds the evidence of {old.description}. "
            f"To keep both, give this model another id with {flag}. To write over it, pass "
            "--replace."
        )

    def _has_the_same_source(self, old: Provenance, new: Provenance | None) -> bool:
        """Tell whether the existing fixture came from the weights or the file that we are reading.

        An import is identified by its `content`, a digest of its numbers, so the same states in
        another type of file are the same source. Without that, its `revision` is compared.
        """
        was_imported = old.origin == "imported"
        if was_imported != self.location.is_imported:
            return False
        if was_imported:
            if new is None:  # The file has not been read yet. We check again when it has.
                return True
            if old.content:
                return new.content == old.content
            return new.revision == old.revision

        if self.recipe.load:  # The registration says where the weights are.
            return True
        folder = self.location.folder
        if folder is None:
            old_hub_ids = (old.source or old.model, f"{old.model}@{self.recipe.revision}")
            return not old.from_folder and self.location.hub_id in old_hub_ids
        old_folder = identity.weights_folder(self.model.study, self.model.id, old)
        if old_folder and old_folder.samefile(folder):
            return True
        return old.revision == weights.revision(folder)

    def _with_first_readings(self, new: Provenance) -> Provenance:
        """Date each set's evidence from the first time that it existed.

        A claim counts as registered only if it was locked before that time. So writing the same
        evidence again must not give it a later date.

        A set is a named group of the study's texts, as `Kind.samples` lists them. The result is a
        copy of `new` whose `first` has a stamp for each set: a time, and the locks that existed
        then.
        """
        study = self.model.study
        old = self.model.extracted.stored()
        shares_a_source = old is not None and bool(_source_digests(old) & _source_digests(new))
        # An extraction brings its own stamps. A file has none, so we date it from its first import.
        import_stamps = [] if new.first else self._note_import(new)

        first_readings = {}
        for set_name in study.kind.samples():
            candidates = list(import_stamps) or [new.first[set_name]]
            if old and shares_a_source and _set_digest(old, set_name) == _set_digest(new, set_name):
                # The same source has already read the same data.
                candidates.append(old.stamp(set_name, study.root))
            first_readings[set_name] = Stamp.earliest(candidates)
        extracted_at = min(stamp.at for stamp in first_readings.values())
        return new.model_copy(update={"first": first_readings, "extracted_at": extracted_at})

    def _note_import(self, provenance: Provenance) -> list[Stamp]:
        """Record that a file was imported. Return when it, and its content, first were."""
        root = self.model.study.root
        whole_file = [""]  # A ledger lists texts. This one entry stands for all of a file's.
        first_imports = []
        for source_digest in _source_digests(provenance):
            ledger = Ledger(local_folder(root), source_digest)
            ledger.note(whole_file, stamps.now(root))
            first_imports.append(ledger.first(whole_file))
        return first_imports

    def _report(self, console: Console, *, has_changed: bool) -> None:
        """Print the fixture's path and size, and the remarks and defects that a check finds."""
        model = self.model
        size = model.extracted.path.stat().st_size
        file = f"{os.path.relpath(model.extracted.path)} ({_megabytes(size)})"
        if has_changed:
            console.print(f"{model.id}: wrote {file}")
        else:
            console.print(f"{model.id}: {file} is already up to date")
        if size > _GITHUB_LIMIT:
            console.print(
                f"{model.id}: GitHub blocks a file of over 100 MiB. Before you commit it, run "
                '`git lfs track "fixtures/**/*.safetensors"`. The CI workflow fetches such files.'
            )
        # `model.extracted` may remember the old file, so the new one is opened afresh.
        for remark_or_defect in FixtureProvider(model.study, model.id).inspect():
            console.print(printable(f"{model.id}: {remark_or_defect}"))


def _source_digests(provenance: Provenance) -> set[str]:
    """Return the digests that identify where some evidence came from: its files and its numbers."""
    if provenance.content is None:
        return {provenance.revision}
    return {provenance.revision, provenance.content}


def _set_digest(provenance: Provenance, set_name: str) -> str | None:
    """Return the digest of one set's data. The name "" stands for all of a study's stimuli."""
    if not set_name:
        return provenance.stimuli_digest
    sets: dict[str, dict[str, str]] = provenance.recipe["stimuli"].get("sets", {})
    return sets.get(set_name, {}).get("digest")


def _megabytes(size: int) -> str:
    return "under 0.1 MB" if size < 100_000 else f"{size / 1e6:.1f} MB"
