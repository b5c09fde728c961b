"""Define the study that a user opens: its design, together with its models."""

import functools
from collections.abc import Mapping

from layerclaims._memo import memoise
from layerclaims._schema import Section
from layerclaims.claims.study.design import StudyDesign
from layerclaims.claims.study.model import Model


class Study(StudyDesign):
    """One registration of a project, with its models.

    Get one from `open_study`, or in a test from `claim.study` or `model.study`.

    Attributes
    ----------
    name
        The registration's file name, without `.toml`.
    registration
        The file's validated content.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> study.name, list(study.registration.claims)
    ('months', ['readable'])
    >>> study.selected
    [<Model distilbert/distilgpt2>, <Model openai-community/gpt2>]
    """

    def __repr__(self) -> str:
        return f"<Study {self.name}>"

    @functools.cached_property
    def selected(self) -> list[Model]:
        """The models of this run: the registered ones, or those named with `--model`."""
        return [self.model(model_id) for model_id in self.registration.model_ids]

    @property
    def sets(self) -> Mapping[str, Section]:
        """The tables of the registration's `stimuli.sets` by name, if the study has any."""
        return getattr(self.registration.stimuli, "sets", {})

    @memoise
    def model(self, name: str) -> Model:
        """Return the model with a given id, whether or not the study registers it.

        Parameters
        ----------
        name
            The model's id, such as its name on the Hub.
        """
        return Model(self, name, peers=self.model)

    def cohort(self, name: str) -> list[Model]:
        """List the models of a cohort, in the registration's order.

        Parameters
        ----------
        name
            The cohort's key in the registration's `cohorts`.
        """
        return [self.model(model_id) for model_id in self.registration.cohorts[name].models]
