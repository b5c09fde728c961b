"""What the kinds share whose stimuli are named sets, each from a user's file or a corpus."""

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
from layerclaims._schema import Section, is_stored, table
from layerclaims._words import listing
from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.registration.schema import Prompt, Reference, Registration
from layerclaims.claims.study import Kind
from layerclaims.datasets.tables import Dialect
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.models.layers import BUILT_IN
from layerclaims.stats.arrays import Array
from layerclaims.stats.origins import Origin
from layerclaims.stats.sample import Sample

MAX_SEGMENTS = 100


class FileSet(Section):
    """How a set's files are written."""

    header: bool = True
    delimiter: Annotated[str, StringConstraints(min_length=1, max_length=1)] | None = None
    quotes: bool | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    case: Literal["keep", "ignore"] | None = None
    missing: tuple[str, ...] | None = None

    @property
    def dialect(self) -> Dialect:
        return Dialect(**self.model_dump(include={field.name for field in fields(Dialect)}))


class SetRegistration(Registration):
    @classmethod
    def migrate(cls, content: MutableMapping[str, Any]) -> None:
        super().migrate(content)
        stimuli = table(content.get("stimuli"))
        if "int8" in str(stimuli.get("precisions")) and "int8" not in stimuli:
            stimuli["int8"] = "buckets"

    def _references(self) -> Iterator[Reference]:
        yield from super()._references()
        if isinstance(window := getattr(self.stimuli, "layers", None), str):
            yield "stimuli.layers", "layers", window, self.layers | BUILT_IN

    @model_validator(mode="before")
    @classmethod
    def _a_part_for_each_set(cls, data: Any) -> Any:
        """Write out `parts = "sets"`, so that a lock sees each set that a claim is judged on."""
        try:
            parts = {name: {"name": name} for name in data["stimuli"]["sets"]}
            claims = {
                name: claim | {"parts": parts} if claim.get("parts") == "sets" else claim
                for name, claim in data["claims"].items()
            }
        except (KeyError, TypeError, AttributeError):  # validation says what is wrong
            return data
        return data | {"claims": claims}

    @model_validator(mode="after")
    def _a_part_is_of_its_set(self, info: ValidationInfo) -> Self:
        sets = () if is_stored(info) else getattr(self.stimuli, "sets", ())
        for name, claim in self.claims.items():
            for part in (part for part in claim.part_names if part in sets):
                if (other := claim.settings_for(part).get("name", part)) != part:
                    raise ValueError(
                        f"claims.{name}.parts.{part}: is named for one set, and has name = "
                        f"{other!r}. Correct one of the two"
                    )
        return self

    @model_validator(mode="after")
    def _a_gate_judges_every_segment(self) -> Self:
        gates = [claim for claim in self.claims.values() if claim.must_hold]
        by_set = (claim for claim in gates if isinstance(claim.parts, dict))
        named = {str(claim.settings_for(p).get("name")) for claim in by_set for p in claim.parts}
        for name, spec in getattr(self.stimuli, "sets", {}).items():
            if gates and getattr(spec, "segment", None) and name not in named:
                raise ValueError(
                    f"stimuli.sets.{name}.segment: no claim that must hold judges these segments. "
                    'Give one parts = "sets", or remove segment'
                )
        return self


R = TypeVar("R", bound=SetRegistration)


class SetKind(Kind[R]):
    noun: ClassVar[str]  # what a set holds
    roles: ClassVar[tuple[str, ...]] = ()  # of texts, each of which may have its own prompt

    @property
    @abstractmethod
    def sets(self) -> Mapping[str, Any]: ...

    @property
    def tables(self) -> list[str]:
        """The names of all that has rows to resample."""
        return list(self.sets)

    @abstractmethod
    def members(self, name: str) -> Iterable[Hashable]:
        """Texts and group ids, used to detect overlapping sets."""

    @abstractmethod
    def texts(self, name: str) -> Iterable[str]:
        """Those of a set's own files, in the order of the fixtures."""

    @memoise
    def spaces(self, name: str) -> dict[str, str]:
        """A digest of the spaces around a set's texts, if any has them. No other digest has."""
        found = [
            (place, *text.split(text.strip()))
            for place, text in enumerate(self.texts(name))
            if text != text.strip()
        ]
        return {"spaces": digest(found)} if found else {}

    def segments(self, name: str) -> Sequence[str] | None:
        """The segment of each of a set's rows, if it names a column of them."""
        return None

    def every_segment(self, name: str) -> set[str]:
        return set(self.segments(name) or ())

    def account(self, name: str) -> str:
        """How much of a set is used, and what leaves out the rest."""
        return ""

    def accounts(self) -> Iterator[str]:
        gates = (claim for claim in self.completed().claims.values() if claim.must_hold)
        parts = [claim.settings_for(part) for claim in gates for part in claim.part_names]
        for name in self.sets:
            own = [each for each in parts if each.get("name", name) == name]
            said = [] if own else ["the settings of the claims that must hold leave it out"]
            with suppress(LayerclaimsError):  # as for a corpus that is not here
                said.append(self.account(name))
                judged, rows = {each.get("segment") for each in own}, self.segments(name) or ()
                others = [s for s in self.segment_names(name) if s not in judged]
                if own and others and None not in judged:
                    count = sum(each in others for each in rows)
                    said.append(
                        f"settings.segment leaves out {listing(others)}: {count:,} {self.noun}"
                    )
            if any(said):
                yield f"{name}: {'; '.join(filter(None, said))}"

    def set_name(self, name: str | None) -> str:
        """A set's name, which may be left out if there is only one."""
        if name is None and len(self.sets) == 1:
            return next(iter(self.sets))
        if name is None:
            raise LayerclaimsError(
                f"{self.path}: there are several sets of {self.noun}, so name one. For a verdict "
                'on each, give the claim parts = "sets", and let its test pass **claim.settings.'
            )
        if name not in self.sets:
            cause = unknown(f"set of {self.noun}", name, self.sets)
            raise LayerclaimsError(f"{self.path}: {cause}.")
        return name

    def pooling(self, asked: str | None) -> str:
        return asked or "mean"

    def prompts(self, prompt: Prompt | None) -> tuple[str | None, ...]:
        """The prompt of each role."""
        return tuple(
            prompt.get(role) if isinstance(prompt, dict) else prompt for role in self.roles
        )

    def field_name(self, field: str) -> str:
        for name, spec in self.sets.items():
            if field == f"sets.{name}.digest":
                return f"the digest of {spec.source}"
            if field == f"sets.{name}.rest":
                return f"the digest of the judgements in {spec.source} of documents that it lacks"
            if field == f"sets.{name}.groups":
                return f"the digest of the groups in {spec.source}"
            if field == f"sets.{name}.spaces":
                return f"the digest of the spaces around the texts of {spec.source}"
        return "analysis.seed" if field == "seed" else super().field_name(field)

    def check_reading(self, pooling: str | None, prompt: Prompt | None) -> None:
        for role in prompt if isinstance(prompt, dict) else ():
            if role not in self.roles:
                raise LayerclaimsError(f"{self.path}: prompt: {unknown('side', role, self.roles)}.")

    @memoise
    def _members(self, name: str) -> set[Hashable]:
        return set(self.members(name))

    @memoise
    def first_tied(self, name: str) -> str:
        """One name for all the sets that share data, directly or through another."""
        tied = [name]
        for member in tied:
            others = [other for other in self.tables if other not in tied]
            tied += [o for o in others if not self._members(member).isdisjoint(self._members(o))]
        return min(tied)

    def sample_path(self, name: str) -> tuple[str, ...]:
        return (self.first_tied(name),)

    def sets_behind(self, origins: Iterable[Origin]) -> list[str]:
        paths = {each.path for each in origins}
        found = [name for name in self.tables if self.sample_path(name) in paths]
        return found if paths <= set(map(self.sample_path, found)) else []

    def sampled(self, name: str) -> tuple[str, Array | None]:
        """A digest of what a set's rows stand for, and each one's group if they have any."""
        raise NotImplementedError

    @memoise
    def sample(self, name: str | None, rows: int, *, slow: bool = False) -> Sample:
        """What the intervals of a set of so many rows resample. A slow one gets few resamples."""
        analysis, (content, groups) = self.registration.analysis, self.sampled(self.set_name(name))
        resamples = analysis.slow_resamples if slow else analysis.resamples
        path = self.sample_path(self.set_name(name))
        return Sample(path, content, rows, resamples, analysis.seed, self.noun, groups)

    def within(self, name: str, segment: str | None) -> Array | None:
        """Which of a set's rows are in a segment. None stands for all of them."""
        if segment is None:
            return None
        if segment not in self.segment_names(name):
            cause = unknown("segment", segment, self.segment_names(name))
            raise LayerclaimsError(f"{self.path}: stimuli.sets.{name}: {cause}.")
        return np.array([each == segment for each in self.segments(name) or ()])

    @memoise
    def segment_names(self, name: str) -> list[str]:
        found = sorted(self.every_segment(name))
        if len(found) > MAX_SEGMENTS:
            raise LayerclaimsError(
                f"{self.path}: stimuli.sets.{name}.segment: the column has {len(found):,} values, "
                f"and the limit is {MAX_SEGMENTS}. Name a coarser one."
            )
        for each in found:
            if len(each) > 100 or re.search(r"[|\x00-\x1f\x7f]", each):
                raise LayerclaimsError(
                    f"{self.path}: stimuli.sets.{name}.segment: {each!r:.110} cannot name a "
                    "verdict. Keep a segment to one line of 100 characters, with no |."
                )
        return found

    def _with_segments(self, claim: ClaimSpec) -> ClaimSpec:
        """A claim in which each part about a whole set is followed by one for each segment."""
        if not isinstance(claim.parts, dict):
            return claim
        parts = {}
        for part, own in claim.parts.items():
            parts[part], settings = own, claim.settings_for(part)
            if (name := str(settings.get("name"))) in self.sets and "segment" not in settings:
                parts |= {f"{part}: {s}": own | {"segment": s} for s in self.segment_names(name)}
        return claim.model_copy(update={"parts": parts})

    def completed(self) -> R:
        with suppress(LayerclaimsError):  # whatever reads the data next reports its fault
            claims = {n: self._with_segments(each) for n, each in self.registration.claims.items()}
            return self.registration.model_copy(update={"claims": claims})
        return self.registration
