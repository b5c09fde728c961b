"""Run a measurement, which is a function that the user writes to analyse a set's states.

As with a pytest fixture, the function asks for what it needs by the names of its parameters. Only
`extract` and `import` ever run it on a real model's states, and the fixture keeps what it returns.
"""

import inspect
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from layerclaims._memo import read_only
from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.claims.registration.code import Code
from layerclaims.datasets.states import Stimulus
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.probing.probes import ProbeResult
from layerclaims.methods.project_code import ProjectCode
from layerclaims.methods.reading.states import HiddenStates, copy_into
from layerclaims.methods.texts.schema import MeasurementSpec
from layerclaims.stats.arrays import Array

if TYPE_CHECKING:
    from layerclaims.models.extraction import ExtractionJob

_NUMERIC_DTYPE_KINDS = "biuf"  # NumPy's codes for bool, int, unsigned int and float


@dataclass(frozen=True)
class MeasurementInputs:
    """All that a measurement of one set can ask for. There is no `job` for imported states."""

    states: HiddenStates
    stimuli: Sequence[Stimulus]
    probes: Mapping[str, ProbeResult]
    seed: int
    job: "ExtractionJob | None"

    def makers(self) -> dict[str, Callable[[], object]]:
        """Map each parameter's name to a function that makes its value, since some are costly."""
        return {
            "rows": lambda: self.states.rows,
            "states": self._state_array,
            "layers": lambda: list(self.states.layers),
            "directions": self._directions,
            "rng": lambda: np.random.default_rng(self.seed),
            "model": self._fresh_model,
            "tokenizer": lambda: self._require_job().checkpoint.tokenizer,
            "tokens": lambda: self._require_job().tokens_read(self.stimuli),
        }

    def _state_array(self) -> Array:
        """Return shape (rows, layers, width). That may be large, so it is mapped from a file."""
        with tempfile.TemporaryFile() as file:
            array = np.memmap(file, np.float32, "w+", shape=self.states.shape)
        return read_only(np.asarray(copy_into(self.states, array)))

    def _directions(self) -> dict[str, dict[int, Array]]:
        """Return each probe's directions at each layer, with shape (directions, width)."""
        directions = {}
        for name, probe in self.probes.items():
            directions[name] = {
                layer: np.atleast_2d(probe.direction[layer]) for layer in probe.layers
            }
        return directions

    def _fresh_model(self) -> object:
        """Load a copy of the model, which the function is free to change."""
        job = self._require_job()
        return job.loader.new_copy(job.reporter.say)

    def _require_job(self) -> "ExtractionJob":
        if not self.job:
            raise LayerclaimsError(
                "A measurement asks for the model or its tokens, which imported states do not "
                "bring. Use `extract`, or measure the states alone."
            )
        return self.job


class Measurer:
    """One measurement of the project at `root`, under its `name` in the registration."""

    def __init__(self, root: Path, name: str, spec: MeasurementSpec) -> None:
        self.name = name
        self.spec = spec
        owner = f"the measurement {name}"
        self._project_code = ProjectCode(root, owner, [spec.function], spec.files)

    @property
    def path(self) -> Path:
        """The file that defines the function."""
        return self._project_code.path_of(self.spec.function)

    def digest(self) -> str:
        """Digest the function's file and its listed `files`, but not the modules it imports."""
        return self._project_code.digest()

    def code(self) -> Code:
        return self._project_code.code()

    def run(self, inputs: MeasurementInputs) -> Arrays:
        """Call the function, and return its results under their keys in the fixture.

        Each array gets a new first axis of length 1, so that a single number keeps its shape when
        the fixture is saved.
        """
        function = self._project_code.function(self.spec.function)
        arguments = self._arguments(function, inputs)
        with self._project_code.running(self.path):
            result = function(**arguments)
        is_a_dict_of_results = isinstance(result, Mapping) and len(result) > 0
        results = result if is_a_dict_of_results else {"result": result}
        arrays = {}
        for key, value in results.items():
            arrays[f"measurements/{self.name}/{key}"] = self._as_array(key, value)[None]
        return arrays

    def _arguments(
        self, function: Callable[..., object], inputs: MeasurementInputs
    ) -> dict[str, object]:
        """Give a function the measurement's `settings`, and the inputs that its parameters name."""
        makers = inputs.makers()
        arguments: dict[str, object] = dict(self.spec.settings)
        for name, parameter in inspect.signature(function).parameters.items():
            if name in arguments:
                continue
            has_default = parameter.default is not parameter.empty
            if name in makers:
                arguments[name] = makers[name]()
            elif not has_default and parameter.kind is not parameter.VAR_KEYWORD:
                cause = unknown("argument", name, [*makers, *self.spec.settings])
                raise LayerclaimsError(f"{self.path}: {cause}. Give any other in `settings`.")
        return arguments

    def _as_array(self, key: object, value: object) -> Array:
        """Convert one result to an array, or refuse it if a fixture could not hold it."""
        array = _finite_array(value)
        if array is None or not isinstance(key, str):
            raise LayerclaimsError(
                f"{self.path}: the measurement {self.name} gave {value!r:.80} for {key!r:.60}. It "
                "must return an array of finite numbers on the CPU, or a dict of them by name."
            )
        return array


def _finite_array(value: object) -> Array | None:
    """Convert a value to an array of finite numbers, or return None if it is not one."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):  # as for a ragged list, or a tensor on a GPU
        return None
    if array.dtype.kind in _NUMERIC_DTYPE_KINDS and np.isfinite(array).all():
        return array
    return None
