"""A measurement of the user's own. Only `extract` and `import` ever run its code."""

import hashlib
import inspect
import sys
import tempfile
import traceback
import types
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from layerclaims._files import digest, read_text
from layerclaims._memo import read_only
from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.claims.registration.code import Code, Tree
from layerclaims.datasets.states import LoadedModel, Stimulus
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.probing.probes import ProbeResult
from layerclaims.methods.reading.states import HiddenStates, copy_into
from layerclaims.methods.texts.schema import Measurement
from layerclaims.stats.arrays import Array


@dataclass(frozen=True)
class MeasurementInputs:
    """What a measurement's parameters may name. Each is made only if it is asked for."""

    states: HiddenStates
    stimuli: Sequence[Stimulus]
    probes: Mapping[str, ProbeResult]
    seed: int
    loaded: LoadedModel | None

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

    def _extracted(self) -> LoadedModel:
        if not self.loaded:
            raise LayerclaimsError(
                "A measurement asks for the model or its tokens, which imported states do not "
                "bring. Use `extract`, or measure the states alone."
            )
        return self.loaded

    def by_name(self) -> dict[str, Callable[[], Any]]:
        return {
            "rows": lambda: self.states.rows,
            "states": self._states,
            "layers": lambda: list(self.states.layers),
            "directions": self._directions,
            "rng": lambda: np.random.default_rng(self.seed),
            "model": lambda: self._extracted().whole_model(),
            "tokenizer": lambda: self._extracted().tokenizer(),
            "tokens": lambda: self._extracted().read(self.stimuli),
        }


@dataclass(frozen=True)
class Measurer:
    root: Path
    name: str
    spec: Measurement

    def _path(self, file: str) -> Path:
        if not (path := self.root / file).resolve().is_relative_to(self.root.resolve()):
            raise LayerclaimsError(
                f"{path}: a measurement's files must be in the project. Move it."
            )
        return path

    @property
    def path(self) -> Path:
        return self._path(self.spec.function.rpartition(":")[0])

    def _contents(self) -> dict[Path, str]:
        """The digests of the function's file and its other `files`, whatever their line ends."""
        read_text(self.path)  # which says so if it is absent, or not text
        paths = [self.path, *map(self._path, self.spec.files)]
        if absent := [path for path in paths if not path.is_file()]:
            raise LayerclaimsError(f"{absent[0]}: no such file. Put it there, or correct `files`.")
        contents = (
            path.read_bytes().removeprefix(BOM_UTF8).replace(b"\r\n", b"\n") for path in paths
        )
        return {
            p: hashlib.sha256(each).hexdigest() for p, each in zip(paths, contents, strict=True)
        }

    def digest(self) -> str:
        contents = self._contents()
        return digest([contents[each] for each in (self.path, *map(self._path, self.spec.files))])

    def code(self) -> Code:
        """With the modules that it imports. A file that is not Python is there by its digest."""
        contents = self._contents()
        data = {p: f"sha256 = {own!r}" for p, own in contents.items() if p.suffix != ".py"}
        found = Tree(self.root).code(contents.keys() - data.keys())
        return found | {path.relative_to(self.root).as_posix(): own for path, own in data.items()}

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Let the user's code import what lies beside it, and show its errors as Python would."""
        sys.path.insert(0, str(self.path.parent))
        try:
            yield
        except (Exception, SystemExit) as error:
            trace = error.__traceback__
            while trace and trace.tb_frame.f_code.co_filename != str(self.path):
                trace = trace.tb_next
            said = "".join(traceback.format_exception(type(error), error, trace))
            raise LayerclaimsError(
                f"{self.path}: the measurement {self.name} failed. No states were lost, so mend "
                f"it and run the same command again.\n{said.rstrip()}"
            ) from error
        finally:
            sys.path.remove(str(self.path.parent))

    def _function(self) -> Callable[..., Any]:
        source = read_text(self.path)
        own = {str((self.root / name).resolve()) for name in self.code()}
        for name, loaded in list(sys.modules.items()):  # or a notebook would run them as they were
            if getattr(loaded, "__dict__", {}).get("__file__") in own:
                del sys.modules[name]
        module = types.ModuleType(f"layerclaims_measurement_{self.name}")
        module.__file__, sys.modules[module.__name__] = str(self.path), module
        with self._running():
            exec(compile(source, self.path, "exec"), vars(module))
        functions: dict[str, Callable[..., Any]] = {
            name: each for name, each in vars(module).items() if callable(each)
        }
        if (wanted := self.spec.function.rpartition(":")[2]) not in functions:
            raise LayerclaimsError(f"{self.path}: {unknown('function', wanted, functions)}.")
        return functions[wanted]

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
        function = self._function()
        arguments = self._arguments(function, inputs.by_name())
        with self._running():
            result = function(**arguments)
        named = result if isinstance(result, Mapping) and result else {"result": result}
        return {f"measurements/{self.name}/{k}": self._array(k, v)[None] for k, v in named.items()}
