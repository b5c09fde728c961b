"""A project: a folder with registrations in `preregistration/`."""

from pathlib import Path

from layerclaims.claims.evidence.stamps import nearest_root
from layerclaims.claims.study import Study
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.registry import KINDS


def find_root(start: Path) -> Path:
    if root := nearest_root(start):
        return root
    raise LayerclaimsError(
        f"{start}: no preregistration/*.toml here or above. "
        "Change to a project's folder, or start one with `layerclaims init DIR`."
    )


def registrations(root: Path, names: list[str] | None = None) -> dict[str, Path]:
    """The files of the named studies, or of all of them."""
    paths = {path.stem: path for path in sorted(root.glob("preregistration/[!.]*.toml"))}
    for name in names or ():
        if name not in paths:
            raise LayerclaimsError(f"{root / 'preregistration'}: {unknown('study', name, paths)}.")
    return {name: paths[name] for name in names or paths}


def load(root: Path, names: list[str] | None = None) -> dict[str, Study]:
    return {name: Study(path, KINDS) for name, path in registrations(root, names).items()}


def open_study(name: str, root: str | Path = ".") -> Study:
    """Open a study, to use its statistics outside pytest.

    Parameters
    ----------
    name : The name of a file in the project's `preregistration/` folder, without `.toml`.
    root : The project's folder, or any folder inside it.

    Returns
    -------
    The Study. Its models read their fixtures only when a statistic needs them.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-carriers")
    >>> [model.label for model in study.cohort("trained")]
    ['SmolLM2-360M', 'pythia-410m', 'gpt2']
    """
    return load(find_root(Path(root).resolve()), [name])[name]


def model_id(given: str, studies: list[Study]) -> str:
    """The id that a `--model` value stands for. A folder goes by its own name, not its path."""
    if any(given in study.registration.model_ids for study in studies):
        return given
    if Path(given).is_dir() or Path(given).is_absolute() or given.startswith("."):
        return Path(given).resolve().name
    return given
