"""The direction that an experiment adds or ablates, with what is known about where it belongs."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from layerclaims._files import digest, read_text, write_text
from layerclaims._words import number
from layerclaims.datasets.states import read_array
from layerclaims.errors import LayerclaimsError
from layerclaims.models.request import Site
from layerclaims.stats.arrays import Array, floats

# How messages tell a user to move a probe's direction. The weights alone would steer by another
# amount than the probe does.
PROBE_AS_VECTOR = "the vector `w / (w @ w)`, where `w` is `probe.direction[layer]`"


@dataclass(frozen=True)
class Origin:
    """Where a direction or a circuit was found. A field is None if it is not known.

    Attributes
    ----------
    layers : The layer of each of the direction's vectors, counted from 0.
    layer_count : How many layers the model has at that site.
    site : The site that was read.
    model : The model's name, for messages.
    revision : Its commit, or its folder's digest.
    weights : The fingerprint of its weights, which a model in memory has too.
    """

    layers: tuple[int, ...] | None = None
    layer_count: int | None = None
    site: str | None = None
    model: str | None = None
    revision: str | None = None
    weights: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class SteeringVector:
    """A difference of mean states, which knows its model, site and layer.

    `steering_vector` makes one. `steering_conditions` and `steer` take it, and add it only
    where it was found. You can also scale it, add it to a tensor of states or to another such
    vector, or turn it into an array with ``np.asarray``.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = {"good": ["I love it", "It was great"], "bad": ["I hate it", "It was awful"]}
    >>> model = "distilbert/distilgpt2"
    >>> vector = lc.steering_vector(model, rows, positive="good", negative="bad", layer=3)
    >>> nudge = lc.Edit(vector.site, vector.layer, lambda states: states + 2 * vector, at="reply")
    >>> nudge.site, nudge.block
    ('residual', 3)
    """

    _values: Array
    _origin: Origin

    __array_priority__ = 1  # so that a NumPy number times this is still a SteeringVector

    @property
    def layer(self) -> int:
        """The layer at which it was found, which is also the block whose input that is."""
        assert self._origin.layers is not None
        return self._origin.layers[0]

    @property
    def site(self) -> Site:
        """The site at which it was found."""
        return cast(Site, self._origin.site)

    def to_json(self, path: str | os.PathLike[str]) -> None:
        """Write the vector with its origin, for a study's experiment to name as its `direction`.

        Parameters
        ----------
        path
            The file to write.
        """
        write_text(Path(path), Direction.of_steering_vector(self).to_json())

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Array:
        return np.array(self._values, dtype=dtype)

    def __mul__(self, factor: float) -> Self:
        return replace(self, _values=self._values * float(factor))

    __rmul__ = __mul__

    def __neg__(self) -> Self:
        return self * -1

    def __truediv__(self, divisor: float) -> Self:
        return self * (1 / divisor)

    def __add__(self, other: Any) -> Any:
        """Add it to some states, or to another vector from the same place."""
        if isinstance(other, SteeringVector):
            if other._origin != self._origin:
                raise LayerclaimsError(
                    "The two vectors are from different models, sites or layers. To add them all "
                    "the same, add their `np.asarray`."
                )
            return replace(self, _values=self._values + other._values)
        if hasattr(other, "new_tensor"):
            return other + other.new_tensor(self._values)
        return other + self._values

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __repr__(self) -> str:
        length = number(float(np.linalg.norm(self._values)))
        return f'<SteeringVector of length {length}, at layer {self.layer} of "{self.site}">'


@dataclass(frozen=True, eq=False)
class Direction:
    """A vector for each edited layer, or one vector for them all.

    Attributes
    ----------
    vectors : Shape (layers, width), or (1, width).
    refits : The unit directions of the same probe when it is fitted to shuffled labels, of shape
        (layers, draws, width). Without them, the random directions follow the states' covariance.
    """

    vectors: Array
    refits: Array | None = None
    origin: Origin = Origin()

    @classmethod
    def of_vector(cls, vector: Array, name: object = "The direction") -> Self:
        """Accept one vector that says nothing about where it belongs."""
        is_numeric = vector.ndim == 1 and vector.dtype.kind in "iuf"
        if not (is_numeric and np.isfinite(vector).all()):
            raise LayerclaimsError(
                f"{name} is {vector.dtype} of the shape {vector.shape}. Give one vector of finite "
                "numbers, or a probe of two classes or one quantity."
            )
        if not vector.any():
            raise LayerclaimsError(
                f"{name} is all zero, so editing it cannot matter. Give another vector."
            )
        return cls(floats(vector)[None])

    @classmethod
    def of_steering_vector(cls, vector: SteeringVector) -> Self:
        """Accept a difference of means, which may be added only where it was found."""
        return replace(cls.of_vector(np.asarray(vector)), origin=vector._origin)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a `.npy` vector, a JSON list of numbers, or a JSON object that `to_json` wrote."""
        if path.suffix.lower() == ".npy":
            return cls.of_vector(read_array(path, None), path)
        try:
            content = json.loads(read_text(path))
            if not isinstance(content, dict):
                return cls.of_vector(np.asarray(content), path)
            return cls._of_content(content)
        except (ValueError, TypeError, KeyError) as error:
            raise LayerclaimsError(
                f"{path}: is neither one list of numbers nor a direction that `register` wrote. "
                "Correct it."
            ) from error

    @classmethod
    def _of_content(cls, content: dict[str, Any]) -> Self:
        vectors = floats(content["vectors"])
        refits = None if content["refits"] is None else floats(content["refits"])
        if vectors.ndim != 2 or (refits is not None and refits.shape[::2] != vectors.shape):
            raise ValueError("The arrays do not have the shapes of a direction.")
        origin = dict(content["origin"])
        if origin["layers"] is not None:
            origin["layers"] = tuple(origin["layers"])
        return cls(vectors, refits, Origin(**origin))

    def content(self) -> Any:
        """Describe the direction in JSON's types. A bare vector is just a list of numbers."""
        if self.refits is None and self.origin == Origin():
            return self.vectors[0].tolist()
        return {
            "origin": asdict(self.origin),
            "vectors": self.vectors.tolist(),
            "refits": None if self.refits is None else self.refits.tolist(),
        }

    def to_json(self) -> str:
        return json.dumps(self.content(), separators=(",", ":")) + "\n"

    @property
    def choices(self) -> tuple[()]:
        """A direction does not remember its probe's rows. The probe is asked for those."""
        return ()

    def other_model(self, location: str) -> LayerclaimsError:
        return LayerclaimsError(
            f"The direction was found in {self.origin.model}, whose weights differ from those that "
            f"would be edited ({location}). Find one in this model's states. To carry a direction "
            "over on purpose, give it as a bare vector. Pass `np.asarray(vector)`, or for a probe "
            f"pass {PROBE_AS_VECTOR}."
        )

    @property
    def digest(self) -> str:
        """Digest all that decides an experiment's numbers, for the key of its cache."""
        numbers = hashlib.sha256(self.vectors.tobytes())
        if self.refits is not None:
            numbers.update(self.refits.tobytes())
        return digest([numbers.hexdigest(), self.origin.layers, self.origin.layer_count])
