"""Load and run the functions that a user writes for a study, which it names as "FILE.py:NAME".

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
from layerclaims.claims.registration.code import Code, ProjectFiles
from layerclaims.errors import LayerclaimsError, unknown


class ProjectCode:
    """Some functions of a project, and the other files that they read.

    Parameters
    ----------
    root : The project's folder. Every path is relative to it, and must stay inside it.
    owner : What uses the functions, as an error should name it, such as "the measurement norms".
    references : Each function, as "FILE.py:NAME".
    files : Any other files that the functions read.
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
                f"{path}: the files of {self._owner} must be in the project, so that the lock can "
                "cover them. Move this one there."
            )
        return path

    def path_of(self, reference: str) -> Path:
        """Return the file that holds the function "FILE.py:NAME"."""
        file, _, _ = reference.rpartition(":")
        return self._path(file)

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
        """Digest the content of all the files, without the modules that they import."""
        return digest([file_digest for _, file_digest in self._digests()])

    def code(self) -> Code:
        """Gather the code with the modules that it imports. Other files are there by digest."""
        digests = dict(self._digests())
        code = ProjectFiles(self._root).code({path for path in digests if path.suffix == ".py"})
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
            trace = error.__traceback__  # Our own frames come first, and are skipped.
            while trace and trace.tb_frame.f_code.co_filename != str(path):
                trace = trace.tb_next
            user_traceback = "".join(traceback.format_exception(type(error), error, trace))
            raise LayerclaimsError(
                f"{path}: {self._owner} failed. No states were lost, so fix it and run the same "
                f"command again.\n{user_traceback.rstrip()}"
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
        """Run a file from its source, since Python's cached bytecode can miss a quick edit."""
        if path in self._modules:
            return self._modules[path]
        if not self._modules:
            self._forget_imported_modules()
        module = types.ModuleType(f"layerclaims_project_{digest(str(path))[:12]}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module  # A dataclass in the file looks its module up here.
        source = read_text(path)
        with self.running(path):
            exec(compile(source, path, "exec"), module.__dict__)
        self._modules[path] = module
        return module

    def function(self, reference: str) -> Callable[..., Any]:
        """Run the file that a reference names, once, and return its function."""
        path = self.path_of(reference)
        _, _, name = reference.rpartition(":")
        namespace = self._module(path).__dict__
        functions: dict[str, Callable[..., Any]] = {
            key: value for key, value in namespace.items() if callable(value)
        }
        if name not in functions:
            raise LayerclaimsError(f"{path}: {unknown('function', name, functions)}.")
        return functions[name]
