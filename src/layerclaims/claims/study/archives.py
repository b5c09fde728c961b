"""Judging a model on another author's results, where its states are not to be had.

A reader knows one author's layout of files. It is found through an entry point, so the library
names no author.
"""

import functools
import json
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from layerclaims._files import read_text
from layerclaims._memo import memoise
from layerclaims.claims.registration.levels import Level
from layerclaims.claims.study.model import Model
from layerclaims.errors import LayerclaimsError

P = ParamSpec("P")
T = TypeVar("T")
ENTRY_POINTS = "layerclaims.archives"


@memoise
def _reader(model: Model) -> Any:
    """Each entry point takes the model and its files' contents, and gives a reader or None."""
    downloads = model.providers[Level.ARCHIVED_RESULTS].downloads()
    paths = [path for each in downloads if (path := each.find())]
    try:
        contents = [json.loads(read_text(path)) for path in paths]
    except json.JSONDecodeError:
        contents = []
    for entry in entry_points(group=ENTRY_POINTS):
        if reader := entry.load()(model, contents):
            return reader
    raise LayerclaimsError(
        f"{paths[0]}: no reader knows the layout of these results. "
        f"Check models.{model.id}.archived, or import the model's states instead."
    )


def archivable(estimator: Callable[Concatenate[Model, P], T]) -> Callable[Concatenate[Model, P], T]:
    """Let a reader's method of the same name answer for a model with only archived results."""

    @functools.wraps(estimator)
    def estimate(model: Model, *args: P.args, **kwargs: P.kwargs) -> T:
        if model.level is Level.ARCHIVED_RESULTS:
            if stand_in := getattr(_reader(model), estimator.__name__, None):
                return cast(T, stand_in(*args, **kwargs))
        return estimator(model, *args, **kwargs)

    return cast(Callable[Concatenate[Model, P], T], estimate)
