"""Find a project, and open its studies. Each study is a file `preregistration/NAME.toml`."""

from pathlib import Path

from layerclaims.claims.evidence.stamps import nearest_root
from layerclaims.claims.study import Study
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.registry import KINDS


def find_root(start: Path) -> Path:
    """Return the project's folder, which is `start` or the nearest one above it with a study."""
    root = nearest_root(start)
    if root is None:
        raise LayerclaimsError(
            f"{start}: no preregistration/*.toml here or above. "
            "Change to a project's folder, or start one with `layerclaims init DIR`."
        )
    return root


def registrations(root: Path, names: list[str] | None = None) -> dict[str, Path]:
    """Map the name of each of these studies, or of every study, to its registration's file."""
    paths = {path.stem: path for path in sorted(root.glob("preregistration/[!.]*.toml"))}
    if not names:
        return paths
    for name in names:
        if name not in paths:
            raise LayerclaimsError(f"{root / 'preregistration'}: {unknown('study', name, paths)}.")
    return {name: paths[name] for name in names}


def load(root: Path, names: list[str] | None = None) -> dict[str, Study]:
    """Open the named studies of the project at `root`, or all of its studies."""
    return {name: Study(path, KINDS) for name, path in registrations(root, names).items()}


def open_study(name: str, root: str | Path = ".") -> Study:
    """Open a study, to use its statistics outside pytest.

    Parameters
    ----------
    name
        The name of a file in the project's `preregistration/` folder, without `.toml`.
    root
        The project's folder, or any folder inside it.

    Returns
    -------
    Study
        The Study. Its models read their fixtures only when a statistic needs them.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-carriers")
    >>> [model.label for model in study.cohort("trained")]
    ['SmolLM2-360M', 'pythia-410m', 'gpt2']
    """
    project_root = find_root(Path(root).resolve())
    return load(project_root, [name])[name]


def model_id(name_or_path: str, studies: list[Study]) -> str:
    """Return the id in a study of the model that a `--model` option names.

    A registered id or a Hub id is used as it is. A folder is known by its name, without its path.
    """
    if any(name_or_path in study.registration.model_ids for study in studies):
        return name_or_path
    path = Path(name_or_path)
    if path.is_dir() or path.is_absolute() or name_or_path.startswith("."):
        return path.resolve().name
    return name_or_path
