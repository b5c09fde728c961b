"""Judge a model on another author's published results, where its states are not available.

A *reader* knows one author's layout of files. It has a method for each estimator that those files
can answer, with the estimator's name and all its arguments but the model.

Readers are found through the entry points "layerclaims.archives", so this package names no author.
An entry point is a function that takes a Model and the parsed JSON of its archived results. It
returns a reader, or None if it does not know the layout.
"""

import functools
import json
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Concatenate, ParamSpec, TypeVar, cast

from layerclaims._files import read_text
from layerclaims._memo import memoise
from layerclaims.claims.registration.levels import Level
from layerclaims.claims.study.model import Model
from layerclaims.errors import LayerclaimsError

P = ParamSpec("P")
T = TypeVar("T")
ENTRY_POINTS = "layerclaims.archives"


@memoise
def _reader(model: Model) -> object:
    """Find the first reader that knows the layout of a model's archived results."""
    paths = []
    for download in model.providers[Level.ARCHIVED_RESULTS].downloads():
        path = download.find()
        if path:
            paths.append(path)
    try:
        contents = [json.loads(read_text(path)) for path in paths]
    except json.JSONDecodeError:
        contents = []
    for entry_point in entry_points(group=ENTRY_POINTS):
        make_reader = entry_point.load()
        reader = make_reader(model, contents)
        if reader:
            return reader
    raise LayerclaimsError(
        f"{paths[0]}: no reader knows the layout of these results. "
        f"Check models.{model.id}.archived, or import the model's states instead."
    )


def archivable(estimator: Callable[Concatenate[Model, P], T]) -> Callable[Concatenate[Model, P], T]:
    """Decorate an estimator so that a reader answers for a model with only archived results.

    If the reader has no method of the estimator's name, the estimator runs as usual.
    """

    @functools.wraps(estimator)
    def estimate(model: Model, *args: P.args, **kwargs: P.kwargs) -> T:
        if model.level is Level.ARCHIVED_RESULTS:
            read_from_archive = getattr(_reader(model), estimator.__name__, None)
            if read_from_archive:
                return cast(T, read_from_archive(*args, **kwargs))
        return estimator(model, *args, **kwargs)

    return cast(Callable[Concatenate[Model, P], T], estimate)
