"""A project's own functions, which a study names as "FILE.py:NAME".

Only `extract` and `import` ever run such code. A claims run reads it as text, to compare it with
the lock and the fixture.
"""

import hashlib
import sys
import traceback
import types
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from layerclaims._files import digest, read_text
from layerclaims.claims.registration.code import Code, Tree
from layerclaims.errors import LayerclaimsError, unknown


class ProjectCode:
    """Some functions of a project, and the other files that they read.

    `owner` names what uses them in an error, as in "the measurement norms".
    """

    def __init__(
        self, root: Path, owner: str, references: Sequence[str], files: Sequence[str] = ()
    ) -> None:
        self._root = root
        self._owner = owner
        self._references = references
        self._files = files
        self._modules: dict[Path, types.ModuleType] = {}

    def _path(self, file: str) -> Path:
        path = self._root / file
        if not path.resolve().is_relative_to(self._root.resolve()):
            raise LayerclaimsError(
                f"{path}: the files of {self._owner} must be in the project. Move it."
            )
        return path

    def path_of(self, reference: str) -> Path:
        return self._path(reference.rpartition(":")[0])

    def _digests(self) -> list[tuple[Path, str]]:
        """Digest the functions' files and the other files, whatever their line ends."""
        paths = [self.path_of(reference) for reference in self._references]
        for path in paths:
            read_text(path)  # This says so if the file is absent, or is not text.
        digests = []
        for path in [*paths, *map(self._path, self._files)]:
            if not path.is_file():
                raise LayerclaimsError(f"{path}: no such file. Put it there, or correct `files`.")
            content = path.read_bytes().removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
            digests.append((path, hashlib.sha256(content).hexdigest()))
        return digests

    def digest(self) -> str:
        return digest([file_digest for _, file_digest in self._digests()])

    def code(self) -> Code:
        """Gather the code with the modules that it imports. Other files are there by digest."""
        digests = dict(self._digests())
        code = Tree(self._root).code({path for path in digests if path.suffix == ".py"})
        for path, file_digest in digests.items():
            if path.suffix != ".py":
                code[path.relative_to(self._root).as_posix()] = f"sha256 = {file_digest!r}"
        return code

    @contextmanager
    def running(self, path: Path) -> Iterator[None]:
        """Let a file's code import what lies beside it, and show its errors as Python would."""
        sys.path.insert(0, str(path.parent))
        try:
            yield
        except (Exception, SystemExit) as error:
            trace = error.__traceback__
            while trace and trace.tb_frame.f_code.co_filename != str(path):
                trace = trace.tb_next
            shown = "".join(traceback.format_exception(type(error), error, trace))
            raise LayerclaimsError(
                f"{path}: {self._owner} failed. No states were lost, so mend it and run the same "
                f"command again.\n{shown.rstrip()}"
            ) from error
        finally:
            sys.path.remove(str(path.parent))

    def _forget_imported_modules(self) -> None:
        """Make Python import the project's modules again, since they may have been edited."""
        paths = {str((self._root / name).resolve()) for name in self.code()}
        for name, module in list(sys.modules.items()):
            if getattr(module, "__dict__", {}).get("__file__") in paths:
                del sys.modules[name]

    def _module(self, path: Path) -> types.ModuleType:
        if path not in self._modules:
            if not self._modules:
                self._forget_imported_modules()
            module = types.ModuleType(f"layerclaims_project_{digest(str(path))[:12]}")
            module.__file__ = str(path)
            sys.modules[module.__name__] = module
            source = read_text(path)
            with self.running(path):
                exec(compile(source, path, "exec"), vars(module))
            self._modules[path] = module
        return self._modules[path]

    def function(self, reference: str) -> Callable[..., Any]:
        """Run the file that a reference names, once, and return its function."""
        path, name = self.path_of(reference), reference.rpartition(":")[2]
        functions: dict[str, Callable[..., Any]] = {
            key: value for key, value in vars(self._module(path)).items() if callable(value)
        }
        if name not in functions:
            raise LayerclaimsError(f"{path}: {unknown('function', name, functions)}.")
        return functions[name]
