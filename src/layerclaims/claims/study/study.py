"""A study with its models."""

import functools
from collections.abc import Mapping

from layerclaims._memo import memoise
from layerclaims._schema import Section
from layerclaims.claims.study.design import Design
from layerclaims.claims.study.model import Model


class Study(Design):
    """One registration of a project.

    Attributes
    ----------
    name : The registration's file name, without `.toml`.
    registration : Its validated content.
    selected : The models of this run: the registered ones, or those named with `--model`.
    """

    def __repr__(self) -> str:
        return f"<Study {self.name}>"

    @functools.cached_property
    def selected(self) -> list[Model]:
        return [self.model(each) for each in self.registration.model_ids]

    @property
    def sets(self) -> Mapping[str, Section]:
        """The tables of the registration's `stimuli.sets` by name, if the study has any."""
        return getattr(self.registration.stimuli, "sets", {})

    @memoise
    def model(self, name: str) -> Model:
        """The model of this id, registered or not."""
        return Model(self, name, peers=self.model)

    def cohort(self, name: str) -> list[Model]:
        return [self.model(each) for each in self.registration.cohorts[name].models]
