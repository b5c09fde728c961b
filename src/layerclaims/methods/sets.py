"""The base classes for the kinds of study whose data come in named sets.

A set is one table under `stimuli.sets`, from a user's file or from a public corpus. Studies of
texts, of pairs and of retrieval all have sets.

A set may name a column that divides its rows into *segments*, such as topics. A claim that has a
part for that set then also gets a part, and so a verdict, for each segment.
"""

import re
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import numpy as np
from pydantic import StringConstraints, ValidationInfo, model_validator

from layerclaims._files import digest
from layerclaims._memo import memoise
from layerclaims._schema import Section, is_stored, table_or_empty
from layerclaims._words import listing
from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.registration.schema import Prompt, Reference, Registration
from layerclaims.claims.study import Kind
from layerclaims.datasets.tables import Dialect
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.models.layers import BUILT_IN
from layerclaims.stats.arrays import Array
from layerclaims.stats.origins import SampleOrigin
from layerclaims.stats.sample import Sample

MAX_SEGMENTS = 100
_MAX_SEGMENT_NAME_LENGTH = 100

# What a message calls each digest in a set's recipe. The set's file or corpus goes in the braces.
_DIGEST_NAMES = {
    "digest": "the digest of {}",
    "rest": "the digest of the judgements in {} of documents that it lacks",
    "groups": "the digest of the groups in {}",
    "spaces": "the digest of the spaces around the texts of {}",
}


class FileSet(Section):
    """The keys of a set that say how its files are written. Most are guessed if left out.

    Attributes
    ----------
    header
        Whether the file has a row of column names. Without one, the columns are taken in their
        usual order, or by the positions that you give.
    delimiter
        The character that separates the fields of a row. By default it is detected.
    quotes
        `true` if quotation marks enclose fields, and `false` if they belong to the texts. By
        default this is detected.
    decimal
        The decimal mark of the file's numbers. By default it is detected.
    sheet
        The name of the sheet to read from an xlsx workbook that has several.
    case
        What to do with labels or segments that differ only in capitals: `"keep"` them apart, or
        `"ignore"` the difference. Until you set this, such labels are refused as a likely slip, and
        so are labels that differ only in a final period or in full-width letters.
    missing
        The entries that mean that a label or a score is missing. The default is `NA`, `N/A`, `NaN`,
        `NULL`, `None` and their like. Give `[]` if those are real labels.
    """

    header: bool = True
    delimiter: Annotated[str, StringConstraints(min_length=1, max_length=1)] | None = None
    quotes: bool | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    case: Literal["keep", "ignore"] | None = None
    missing: tuple[str, ...] | None = None

    @property
    def dialect(self) -> Dialect:
        dialect_keys = {field.name for field in fields(Dialect)}
        return Dialect(**self.model_dump(include=dialect_keys))


class SetRegistration(Registration):
    """A registration with `stimuli.sets`. Each kind of study declares its own type of set."""

    @classmethod
    def migrate(cls, content: MutableMapping[str, Any]) -> None:
        """Also write out the older default way to quantise to int8, if the study does that."""
        super().migrate(content)
        stimuli = table_or_empty(content.get("stimuli"))
        if "int8" in str(stimuli.get("precisions")) and "int8" not in stimuli:
            stimuli["int8"] = "buckets"

    def _references(self) -> Iterator[Reference]:
        yield from super()._references()
        layers = getattr(self.stimuli, "layers", None)
        if isinstance(layers, str):
            yield "stimuli.layers", "layers", layers, self.layers | BUILT_IN

    @model_validator(mode="before")
    @classmethod
    def _write_out_a_part_for_each_set(cls, content: Any) -> Any:
        """Expand `parts = "sets"`, so that a lock sees each set on which a claim is judged."""
        try:
            parts = {name: {"name": name} for name in content["stimuli"]["sets"]}
            claims = {}
            for name, claim in content["claims"].items():
                claims[name] = claim | {"parts": parts} if claim.get("parts") == "sets" else claim
        except (KeyError, TypeError, AttributeError):  # Validation will say what is wrong.
            return content
        return content | {"claims": claims}

    @model_validator(mode="after")
    def _check_parts_named_for_sets(self, info: ValidationInfo) -> Self:
        """Refuse a part that is named for one set, but would be judged on another."""
        if is_stored(info):
            return self
        set_names = getattr(self.stimuli, "sets", {})
        for claim_name, claim in self.claims.items():
            for part in claim.part_names:
                if part not in set_names:
                    continue
                judged_set = claim.settings_for(part).get("name", part)
                if judged_set != part:
                    raise ValueError(
                        f"claims.{claim_name}.parts.{part}: is named for one set, and has name = "
                        f"{judged_set!r}. Correct one of the two"
                    )
        return self

    @model_validator(mode="after")
    def _check_that_gates_judge_segments(self) -> Self:
        """Refuse segments that no gate judges, since the user would believe them to be guarded."""
        gates = [claim for claim in self.claims.values() if claim.must_hold]
        if not gates:
            return self
        judged_sets = set()
        for claim in gates:
            if isinstance(claim.parts, dict):
                judged_sets |= {str(claim.settings_for(part).get("name")) for part in claim.parts}
        for name, spec in getattr(self.stimuli, "sets", {}).items():
            if getattr(spec, "segment", None) and name not in judged_sets:
                raise ValueError(
                    f"stimuli.sets.{name}.segment: no claim that must hold judges these segments. "
                    'Give one parts = "sets", or remove segment'
                )
        return self


R = TypeVar("R", bound=SetRegistration)


class SetKind(Kind[R]):
    """A kind of study with named sets. In its methods, `name` is the name of a set.

    Attributes
    ----------
    noun : What a set's rows are, in the plural, such as "pairs".
    roles : The roles that a text can have, such as "query". Each may have a prompt of its own.
    """

    noun: ClassVar[str]
    roles: ClassVar[tuple[str, ...]] = ()

    @property
    @abstractmethod
    def sets(self) -> Mapping[str, Any]:
        """Each set's table in the registration, by name."""

    @abstractmethod
    def members(self, name: str) -> Iterable[Hashable]:
        """List a set's texts and group ids. Two sets that share any are not independent."""

    @abstractmethod
    def texts(self, name: str) -> Iterable[str]:
        """List the texts in a set's own files, in the order that fixtures keep them."""

    def set_name(self, name: str | None) -> str:
        """Check the name of a set, which a test may leave out if there is only one."""
        if name is None:
            if len(self.sets) == 1:
                return next(iter(self.sets))
            raise LayerclaimsError(
                f"{self.path}: there are several sets of {self.noun}, so name one. For a verdict "
                'on each, give the claim parts = "sets", and let its test pass **claim.settings.'
            )
        if name not in self.sets:
            cause = unknown(f"set of {self.noun}", name, self.sets)
            raise LayerclaimsError(f"{self.path}: {cause}.")
        return name

    # How a model reads the sets.

    def pooling(self, requested: str | None) -> str:
        return requested or "mean"

    def prompts(self, prompt: Prompt | None) -> tuple[str | None, ...]:
        """Return the prompt for each of the `roles`. A single prompt serves them all."""
        if isinstance(prompt, dict):
            return tuple(prompt.get(role) for role in self.roles)
        return (prompt,) * len(self.roles)

    def check_reading(self, pooling: str | None, prompt: Prompt | None) -> None:
        if not isinstance(prompt, dict):
            return
        for role in prompt:
            if role not in self.roles:
                raise LayerclaimsError(f"{self.path}: prompt: {unknown('side', role, self.roles)}.")

    @memoise
    def whitespace_digest(self, name: str) -> dict[str, str]:
        """Digest the spaces before and after a set's texts, as an entry for its recipe.

        A set's other digests ignore those spaces, but a model reads them. The result is empty if no
        text has any.
        """
        padding = []
        for position, text in enumerate(self.texts(name)):
            stripped = text.strip()
            if text != stripped:
                before, after = text.split(stripped)
                padding.append((position, before, after))
        return {"spaces": digest(padding)} if padding else {}

    def field_name(self, field: str) -> str:
        """Word a dotted field of `recipe` for the message that says why a fixture is stale."""
        for name, spec in self.sets.items():
            for key, words in _DIGEST_NAMES.items():
                if field == f"sets.{name}.{key}":
                    return words.format(spec.source)
        if field == "seed":
            return "analysis.seed"
        return super().field_name(field)

    # What the intervals resample.

    @property
    def table_names(self) -> list[str]:
        """The name of each set, and of anything else in the study that has rows to resample."""
        return list(self.sets)

    @memoise
    def _member_set(self, name: str) -> set[Hashable]:
        return set(self.members(name))

    @memoise
    def first_overlapping_set(self, name: str) -> str:
        """Return one name for all the sets that share data, directly or through another set.

        If a shares a text with b, and b shares a group with c, then this is "a" for all three.
        """
        tied = {name}
        unvisited = [name]
        while unvisited:
            current = unvisited.pop()
            for other in self.table_names:
                if other in tied:
                    continue
                if not self._member_set(current).isdisjoint(self._member_set(other)):
                    tied.add(other)
                    unvisited.append(other)
        return min(tied)

    def sample_path(self, name: str) -> tuple[str, ...]:
        """Name the sample that a set belongs to. Estimates of different samples are independent."""
        return (self.first_overlapping_set(name),)

    def sets_behind(self, origins: Iterable[SampleOrigin]) -> list[str]:
        """Name the sets that an Estimate with these origins resampled.

        The list is empty if some origin belongs to no set, since it may then have been any of them.
        """
        paths = {origin.path for origin in origins}
        names = [name for name in self.table_names if self.sample_path(name) in paths]
        explained_paths = {self.sample_path(name) for name in names}
        return names if paths <= explained_paths else []

    def rows_digest_and_groups(self, name: str) -> tuple[str, Array | None]:
        """Return a digest of a set's rows, and each row's group if they come in groups.

        A kind must implement this if it uses `sample`.
        """
        raise NotImplementedError

    @memoise
    def sample(self, name: str | None, rows: int, *, slow: bool = False) -> Sample:
        """Describe how to resample a set that has so many rows.

        A statistic that is `slow` to compute gets fewer resamples.
        """
        name = self.set_name(name)
        analysis = self.registration.analysis
        rows_digest, groups = self.rows_digest_and_groups(name)
        resamples = analysis.slow_resamples if slow else analysis.resamples
        path = self.sample_path(name)
        return Sample(path, rows_digest, rows, resamples, analysis.seed, self.noun, groups)

    # Segments.

    def segments(self, name: str) -> Sequence[str] | None:
        """Return the segment of each of a set's rows, or None if the set has no segments."""
        return None

    def every_segment(self, name: str) -> set[str]:
        """Collect a set's segments. A kind may add those whose rows it had to leave out."""
        return set(self.segments(name) or ())

    @memoise
    def segment_names(self, name: str) -> list[str]:
        """List a set's segments in order, after checking that each can label a verdict."""
        segments = sorted(self.every_segment(name))
        key = f"{self.path}: stimuli.sets.{name}.segment"
        if len(segments) > MAX_SEGMENTS:
            raise LayerclaimsError(
                f"{key}: the column has {len(segments):,} values, and the limit is {MAX_SEGMENTS}. "
                "Name a coarser one."
            )
        for segment in segments:
            if len(segment) > _MAX_SEGMENT_NAME_LENGTH or re.search(r"[|\x00-\x1f\x7f]", segment):
                raise LayerclaimsError(
                    f"{key}: {segment!r:.110} cannot name a verdict. Keep a segment to one line of "
                    f"{_MAX_SEGMENT_NAME_LENGTH} characters, with no |."
                )
        return segments

    def segment_mask(self, name: str, segment: str | None) -> Array | None:
        """Return a mask of shape (rows,) that selects a segment. None stands for every row."""
        if segment is None:
            return None
        if segment not in self.segment_names(name):
            cause = unknown("segment", segment, self.segment_names(name))
            raise LayerclaimsError(f"{self.path}: stimuli.sets.{name}: {cause}.")
        return np.array([row_segment == segment for row_segment in self.segments(name) or ()])

    def completed(self) -> R:
        """Return the registration with a part for each segment, which only the data can list."""
        claims = {}
        try:
            for name, claim in self.registration.claims.items():
                claims[name] = self._with_segment_parts(claim)
        except LayerclaimsError:  # Whatever reads the data next will report the error.
            return self.registration
        return self.registration.model_copy(update={"claims": claims})

    def _with_segment_parts(self, claim: ClaimSpec) -> ClaimSpec:
        """Follow each part that is about a whole set with a part for each of the set's segments."""
        if not isinstance(claim.parts, dict):
            return claim
        parts = {}
        for part, part_settings in claim.parts.items():
            parts[part] = part_settings
            settings = claim.settings_for(part)
            set_name = str(settings.get("name"))
            if set_name in self.sets and "segment" not in settings:
                for segment in self.segment_names(set_name):
                    parts[f"{part}: {segment}"] = part_settings | {"segment": segment}
        return claim.model_copy(update={"parts": parts})

    # How much of the data a gate is judged on.

    def set_coverage(self, name: str) -> str:
        """Say how much of a set is used, and which of its keys leave out the rest."""
        return ""

    def data_coverage(self) -> Iterator[str]:
        """Yield a line for each set that the claims that must hold do not judge in full."""
        gate_settings = []
        for claim in self.completed().claims.values():
            if claim.must_hold:
                gate_settings += [claim.settings_for(part) for part in claim.part_names]

        for name in self.sets:
            # The segment that each part of a gate judges in this set. None means the whole set.
            judged_segments = set()
            for settings in gate_settings:
                if settings.get("name", name) == name:
                    judged_segments.add(settings.get("segment"))
            clauses = []
            if not judged_segments:
                clauses.append("the settings of the claims that must hold leave it out")
            with suppress(LayerclaimsError):  # The set may be a corpus that was not downloaded.
                clauses.append(self.set_coverage(name))
                clauses.append(self._unjudged_segments(name, judged_segments))
            if any(clauses):
                yield f"{name}: {'; '.join(filter(None, clauses))}"

    def _unjudged_segments(self, name: str, judged_segments: set[Any]) -> str:
        """Say which segments are left out, if the gates judge only some of a set's segments."""
        if not judged_segments or None in judged_segments:
            return ""
        segments = self.segment_names(name)
        left_out = [segment for segment in segments if segment not in judged_segments]
        if not left_out:
            return ""
        row_count = sum(segment in left_out for segment in self.segments(name) or ())
        return f"settings.segment leaves out {listing(left_out)}: {row_count:,} {self.noun}"
