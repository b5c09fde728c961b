"""Read the pairs' similarities with a model served at another width, layer or precision."""

import numpy as np

from layerclaims.claims.study import Model
from layerclaims.methods.embeddings.comparison import options
from layerclaims.methods.embeddings.comparison.options import ServingOption
from layerclaims.methods.embeddings.pairs.kind import Pairs
from layerclaims.methods.embeddings.pairs.similarity import cosines, set_name
from layerclaims.stats.arrays import Array, floats


def widths(model: Model) -> list[int]:
    """List the widths to which a model's embeddings were cut, as `stimuli.widths` asks.

    Parameters
    ----------
    model
        A model of a study of sentence pairs, such as a test's `model` argument.

    Returns
    -------
    list[int]
        The numbers of leading dimensions in increasing order, ending with the full width.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> model = study.model("sentence-transformers/all-MiniLM-L6-v2")
    >>> from layerclaims.replications import shivendu
    >>> shivendu.widths(model)
    [24, 48, 96, 192, 384]
    """
    stimuli = model.study.require(Pairs).registration.stimuli
    return stimuli.prefix_widths(model.fixture().provenance.width)


def stored_options(model: Model, name: str | None = None) -> list[ServingOption]:
    """List, in order, the ways to serve a model whose similarities its fixture holds for a set.

    The last layer's cosines in float32 are in the view "widths". Any other has its own array.
    """
    of_last_layer = [ServingOption(model.blocks, width) for width in widths(model)]
    return sorted({*of_last_layer, *options.in_fixture(model, set_name(model.study, name))})


def find_option(
    model: Model,
    name: str,
    layer: int | str = -1,
    width: int | str = "full",
    precision: str = "float32",
) -> ServingOption:
    """Find the stored option that a user's arguments name. By default it is the full model."""
    return options.find(model, stored_options(model, name), layer, width, precision)


def similarities(model: Model, name: str, option: ServingOption) -> Array:
    """Return each pair's similarity under an option, or NaN if it has none: shape (pairs,)."""
    key = f"{name}/options/{option.key}"
    arrays = model.arrays()
    if key in arrays:
        is_undefined = arrays.get(f"{key}/undefined", False)
        return np.where(is_undefined, np.nan, floats(arrays[key]))
    by_width = cosines(model, name, "widths", "hash")
    return floats(by_width[widths(model).index(option.width)])
