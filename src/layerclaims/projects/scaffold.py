"""`init`: a new project, from a scaffold or from a bundled study."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from rich.console import Console

from layerclaims._files import read_text, replacing, write_text
from layerclaims.errors import LayerclaimsError, unknown

_PACKAGE = Path(__file__).parent.parent
_FOLDER = _PACKAGE / "scaffolds"
_REQUIREMENTS = "requirements-claims.txt"
_COMMON = {"gitignore": ".gitignore", "pytest.ini": "pytest.ini"}
# Each scaffold, and what to run next.
SCAFFOLDS = {
    "starter": ["pytest"],
    "probe": ["pytest"],
    "retrieval-gate": [
        "# put your documents, queries and judgements in data/",
        "layerclaims extract retrieval-gate",
        "pytest",
    ],
    "upgrade-gate": [
        "# put your pairs in data/pairs.csv",
        "layerclaims extract upgrade-gate",
        "pytest",
    ],
}


def _bundled() -> Path:
    """Where the bundled studies are: in the wheel, or in the checkout of an editable install."""
    return _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent.parent


def _files(scaffold: str) -> Iterator[tuple[Path, Path]]:
    """Each file of a study, and its place in a project."""
    studies = sorted(path.stem for path in _bundled().glob("preregistration/*.toml"))
    if scaffold in studies:
        root, module = _bundled(), scaffold.replace("-", "_")
        patterns = [f"preregistration/{scaffold}.*", f"fixtures/{scaffold}/*.safetensors"]
        patterns += [f"reports/verdicts/{scaffold}.json", f"tests/claims/test_{module}.py"]
        patterns.append(f"data/{scaffold}/*")
    elif scaffold in SCAFFOLDS:
        root, patterns = _FOLDER / scaffold, ["**/*"]
    else:
        raise LayerclaimsError(f"--from: {unknown('study', scaffold, [*SCAFFOLDS, *studies])}.")
    for path in sorted(path for pattern in patterns for path in root.glob(pattern)):
        if path.is_file() and "__pycache__" not in path.parts:
            yield path, path.relative_to(root)


def _requirement(folder: Path) -> str:
    """A line that installs this layerclaims in CI. It is not on PyPI, so its name would not do."""
    origin = json.loads(distribution("layerclaims").read_text("direct_url.json") or "{}")
    url = urlsplit(origin.get("url", ""))
    public = url._replace(netloc=url.netloc.rpartition("@")[2], query="").geturl()
    if "vcs_info" in origin and url.scheme == "https":
        return f"layerclaims @ git+{public}@{origin['vcs_info']['commit_id']}\n"
    if "archive_info" in origin and url.scheme == "https":
        return f"layerclaims @ {public}\n"
    wheel = Path(url2pathname(url.path))
    if url.scheme == "file" and wheel.suffix == ".whl" and wheel.is_file():
        with replacing(folder / "vendor" / wheel.name) as scratch:
            shutil.copyfile(wheel, scratch)
        return f"./vendor/{wheel.name}\n"
    return (
        "# CI installs layerclaims from here. Build its wheel in its checkout, with\n"
        "# `pip wheel --no-deps .`, and commit it at this path. Or write instead:\n"
        "# layerclaims @ git+https://HOST/PATH@COMMIT\n"
        f"./vendor/layerclaims-{distribution('layerclaims').version}-py3-none-any.whl\n"
    )


def _has_settings(folder: Path) -> bool:
    """Whether a pytest.ini would take the place of the project's own settings."""
    return any((folder / name).exists() for name in ("pyproject.toml", "setup.cfg", "tox.ini"))


def settings(folder: Path) -> dict[str, str]:
    """The files that a folder still lacks to be a project."""
    names = ["gitignore", *([] if _has_settings(folder) else ["pytest.ini"])]
    return {_COMMON[n]: read_text(_FOLDER / n) for n in names if not (folder / _COMMON[n]).exists()}


def _workflow(folder: Path) -> tuple[Path, str]:
    """Its path and text. GitHub looks only at the root of a repository."""
    folder, text = folder.resolve(), read_text(_FOLDER / "workflow.yml")
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    inner = folder.relative_to(root).as_posix()
    name = "-".join(["claims", *re.findall(r"\w+", inner)])
    for key, default, value in (("name", "claims", name), ("PROJECT", ".", inner)):
        text = text.replace(
            f'{key}: "{default}"', f"{key}: {json.dumps(value, ensure_ascii=False)}"
        )
    return root / ".github/workflows" / f"{name}.yml", text


def init(folder: Path, scaffold: str, console: Console) -> None:
    files = list(_files(scaffold))
    if taken := [each for _, each in files if (folder / each).exists()]:
        raise LayerclaimsError(
            f"{folder / taken[0]}: already exists, and nothing was written. Choose another folder."
        )
    for source, target in files:
        with replacing(folder / target) as scratch:
            shutil.copyfile(source, scratch)
    common = {own: read_text(_FOLDER / name) for name, own in _COMMON.items()}
    if _has_settings(folder):
        del common["pytest.ini"]
    requirement = "" if (folder / _REQUIREMENTS).exists() else _requirement(folder)
    path, workflow = _workflow(folder)
    place = os.path.relpath(path, folder.resolve())
    for name, text in {**common, place: workflow, _REQUIREMENTS: requirement}.items():
        if (folder / name).exists():
            console.print(f"Kept your {name}.")
        else:
            write_text(folder / name, text)
            if name.startswith(".."):
                console.print(f"Wrote {os.path.relpath(path)}, at the repository's root.")
    own_model = [f"layerclaims extract {scaffold} --model ID", "pytest --model ID"]
    bundled = ["layerclaims fetch  # any data that is not ours", "pytest", *own_model]
    steps = [f"cd {shlex.quote(str(folder))}", *SCAFFOLDS.get(scaffold, bundled)]
    study = next(each.stem for _, each in files if each.suffix == ".toml")
    console.print(
        f"Wrote the study {study} into {folder}. Next:", *(f"  {s}" for s in steps), sep="\n"
    )
    if requirement.startswith("#"):
        console.print(f"Before CI can run, do as {_REQUIREMENTS} says.")
