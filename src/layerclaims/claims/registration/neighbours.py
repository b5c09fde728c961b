"""Find the test modules and conftests that are not a study's own, but may change what it uses.

pytest imports every test module before it runs any test. So a `test_plots.py` that sets
`config.LAYER = 5` can decide a claim in another file, and the lock must cover it. A file that only
reads what the study uses is left out.
"""

import functools
import re
from pathlib import Path

from layerclaims.claims.registration.code import (
    Code,
    ProjectFiles,
    imported_names,
    is_collected,
    module_name,
    parse,
)
from layerclaims.claims.registration.reach import Program
from layerclaims.claims.registration.statements import patched_packages

# Parsing every file of a large project is slow. Only one that assigns into a name which it also
# imports can patch a library, and these two patterns find such names in the plain text.
_ASSIGNED_INTO = re.compile(rb"(?m)(?:^[ \t]*|; *)(\w+)[.\[][^=\n(]*=|(?<![.\w])setattr\(\s*(\w+)")
_IMPORTED = re.compile(rb"import (\([^)]*\)|.*)")


@functools.lru_cache(maxsize=1024)
def _imported_modules(source: bytes) -> set[str]:
    """Collect the parts of each dotted name that a file imports, but only "layerclaims" of ours."""
    tree = parse(source)
    if tree is None:
        return set()
    names = set()
    for imported in imported_names(tree):
        parts = imported.dotted_name.split(".")
        names.update(parts[:1] if parts[0] == "layerclaims" else parts)
    return names


@functools.lru_cache(maxsize=1024)
def _patched_packages(source: bytes) -> set[str]:
    """Find the packages into which a file assigns, and parse the file only if it might."""
    assigned_into = {b"".join(groups) for groups in _ASSIGNED_INTO.findall(source)}
    imported = re.findall(rb"\w+", b" ".join(_IMPORTED.findall(source)))
    tree = parse(source) if assigned_into.intersection(imported) else None
    return patched_packages(tree) if tree else set()


def _suspects(project: ProjectFiles, code: Code) -> list[Path]:
    """List the other files that pytest imports and that could get at the study's objects.

    Such a file imports a module of the study, or assigns into a library that the study imports.
    It may do either through further modules.
    """
    study_files = {project.root / path for path in code}
    sources = {path: path.read_bytes() for path in project.files if path not in study_files}
    libraries = set()
    for study_source in code.values():
        libraries |= _imported_modules(study_source.encode())
    # These files have a way to the study's objects. The first are those that patch a library.
    linked = {path for path, source in sources.items() if _patched_packages(source) & libraries}
    modules = {module_name(path.as_posix()) for path in study_files | linked}
    while modules:  # Each round adds the files that import one which the last round added.
        importers = set()
        for path, source in sources.items():
            if path not in linked and any(module.encode() in source for module in modules):
                if modules & _imported_modules(source):
                    importers.add(path)
        linked |= importers
        modules = {module_name(path.as_posix()) for path in importers}
    return sorted(path for path in linked if is_collected(path.as_posix()))


def with_neighbours(project: ProjectFiles, code: Code) -> Code:
    """Add to a study's code the other files that pytest imports and that may change its objects."""
    covered = dict(code)
    for path in _suspects(project, code):
        neighbour = project.code([path])
        if Program(code | neighbour).is_changed_from_outside(code.keys()):
            covered |= neighbour
    return covered
