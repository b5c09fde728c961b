"""A measurement of the user's own. Only `extract` and `import` ever run its code."""

import inspect
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from layerclaims._memo import read_only
from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.claims.registration.code import Code
from layerclaims.datasets.states import Stimulus
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.probing.probes import ProbeResult
from layerclaims.methods.project_code import ProjectCode
from layerclaims.methods.reading.states import HiddenStates, copy_into
from layerclaims.methods.texts.schema import Measurement
from layerclaims.stats.arrays import Array

if TYPE_CHECKING:
    from layerclaims.models.extraction import ExtractionJob


@dataclass(frozen=True)
class MeasurementInputs:
    """What a measurement's parameters may name. Each is made only if it is asked for."""

    states: HiddenStates
    stimuli: Sequence[Stimulus]
    probes: Mapping[str, ProbeResult]
    seed: int
    job: "ExtractionJob | None"

    def _states(self) -> Array:
        """Mapped from a scratch file, as they may be large."""
        with tempfile.TemporaryFile() as file:
            found = np.memmap(file, np.float32, "w+", shape=self.states.shape)
        return read_only(np.asarray(copy_into(self.states, found)))

    def _directions(self) -> dict[str, dict[int, Array]]:
        return {
            name: {layer: np.atleast_2d(each.direction[layer]) for layer in each.layers}
            for name, each in self.probes.items()
        }

    def _extracted(self) -> "ExtractionJob":
        if not self.job:
            raise LayerclaimsError(
                "A measurement asks for the model or its tokens, which imported states do not "
                "bring. Use `extract`, or measure the states alone."
            )
        return self.job

    def by_name(self) -> dict[str, Callable[[], Any]]:
        return {
            "rows": lambda: self.states.rows,
            "states": self._states,
            "layers": lambda: list(self.states.layers),
            "directions": self._directions,
            "rng": lambda: np.random.default_rng(self.seed),
            "model": lambda: self._extracted().loader.new_copy(self._extracted().reporter.say),
            "tokenizer": lambda: self._extracted().checkpoint.tokenizer,
            "tokens": lambda: self._extracted().tokens_read(self.stimuli),
        }


@dataclass(frozen=True)
class Measurer:
    root: Path
    name: str
    spec: Measurement

    @property
    def _project_code(self) -> ProjectCode:
        owner = f"the measurement {self.name}"
        return ProjectCode(self.root, owner, [self.spec.function], self.spec.files)

    @property
    def path(self) -> Path:
        return self._project_code.path_of(self.spec.function)

    def digest(self) -> str:
        return self._project_code.digest()

    def code(self) -> Code:
        return self._project_code.code()

    def _arguments(
        self, function: Callable[..., Any], offered: Mapping[str, Callable[[], Any]]
    ) -> dict[str, Any]:
        found: dict[str, Any] = dict(self.spec.settings)
        for name, each in inspect.signature(function).parameters.items():
            if name in offered and name not in found:
                found[name] = offered[name]()
            elif (
                name not in found
                and each.default is each.empty
                and each.kind is not each.VAR_KEYWORD
            ):
                cause = unknown("argument", name, [*offered, *self.spec.settings])
                raise LayerclaimsError(f"{self.path}: {cause}. Give any other in `settings`.")
        return found

    def _array(self, key: object, given: Any) -> Any:
        try:
            array = np.asarray(given)
        except (TypeError, ValueError, RuntimeError):
            array = np.asarray(None)
        if (
            not isinstance(key, str)
            or array.dtype.kind not in "biuf"
            or not np.isfinite(array).all()
        ):
            raise LayerclaimsError(
                f"{self.path}: the measurement {self.name} gave {given!r:.80} for {key!r:.60}. It "
                "must return an array of finite numbers on the CPU, or a dict of them by name."
            )
        return array

    def run(self, inputs: MeasurementInputs) -> Arrays:
        """Call the function with what its parameters name. Each array gets a new first axis."""
        function = self._project_code.function(self.spec.function)
        arguments = self._arguments(function, inputs.by_name())
        with self._project_code.running(self.path):
            result = function(**arguments)
        named = result if isinstance(result, Mapping) and result else {"result": result}
        return {f"measurements/{self.name}/{k}": self._array(k, v)[None] for k, v in named.items()}
