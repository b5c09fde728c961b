"""Start a project by copying an example study into it, with settings for pytest, Git and CI.

The example is either a scaffold, which is a small study made to be edited, or one of the bundled
studies, which come with their evidence and their verdicts.

For CI, a project gets three files. A workflow for GitHub Actions installs requirements-claims.txt,
and that names a copy of the running layerclaims, which is a wheel in the folder vendor/.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console

from layerclaims._files import read_text, replacing, write_text
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.projects import wheel

_PACKAGE_FOLDER = Path(__file__).parent.parent
_SCAFFOLD_FOLDER = _PACKAGE_FOLDER / "scaffolds"
_REQUIREMENTS_FILE = "requirements-claims.txt"
_REQUIREMENTS_HEADER = """\
# CI installs these packages. Add any others that the tests of your claims import.
# After you upgrade layerclaims, run `layerclaims ci` to renew its copy in vendor/.
"""
_VENDORED_WHEEL = re.compile(r"^\./vendor/layerclaims-[\w.+!-]+\.whl", re.MULTILINE)
_JUDGE_THE_CLAIMS = "pytest  # judge the study's claims"

# The name of each scaffold, with the steps that a user should take after copying it.
SCAFFOLDS = {
    "starter": [_JUDGE_THE_CLAIMS],
    "probe": [_JUDGE_THE_CLAIMS],
    "retrieval-gate": [
        "# put your documents, queries and judgements in data/",
        "layerclaims extract retrieval-gate  # run the models on them",
        _JUDGE_THE_CLAIMS,
    ],
    "upgrade-gate": [
        "# put your pairs in data/pairs.csv",
        "layerclaims extract upgrade-gate  # run the models on them",
        _JUDGE_THE_CLAIMS,
    ],
}


def init(folder: Path, example: str, console: Console) -> None:
    """Copy a scaffold or a bundled study into a folder, and say what to do next.

    Nothing is overwritten. If one of the study's own files exists, nothing at all is written.
    """
    sources = _example_files(example)
    for path in sources:
        if (folder / path).exists():
            raise LayerclaimsError(
                f"{folder / path}: already exists, and nothing was written. Choose another folder."
            )
    for path, source in sources.items():
        _copy(source, folder / path)

    for name, text in _settings_files(folder).items():
        _write_unless_present(folder, name, text, console)
    files_for_ci = [_add_workflow(folder, console)]
    if (folder / _REQUIREMENTS_FILE).exists():
        _report_kept(_REQUIREMENTS_FILE, console)
    else:
        files_for_ci += _vendor_layerclaims(folder, console)

    study_name = next(path.stem for path in sources if path.suffix == ".toml")
    is_current_folder = folder.samefile(Path.cwd())
    location = "this folder" if is_current_folder else folder
    console.print(
        f"Wrote the study {study_name} into {location}. Its claims are in "
        f"preregistration/{study_name}.toml. Next:"
    )
    if not is_current_folder:
        console.print(f"  cd {shlex.quote(str(folder))}")
    for step in _next_steps(example):
        console.print(f"  {step}")
    _warn_of_ignored_files(folder, [*sources, *files_for_ci], console)


def set_up_ci(folder: Path, console: Console) -> None:
    """Give a project the files that its CI needs, and renew its copy of layerclaims."""
    settings = missing_settings_files(folder)
    for name, text in settings.items():
        write_text(folder / name, text)
    files = [*map(Path, settings), _add_workflow(folder, console)]
    files += _vendor_layerclaims(folder, console)
    console.print("Commit these files, and GitHub Actions will run the gate:")
    for path in files:
        console.print(f"  {os.path.relpath(folder / path)}")
    _warn_of_ignored_files(folder, files, console)


def missing_settings_files(folder: Path) -> dict[str, str]:
    """Return the text of each file of settings that a project's folder still lacks, by name."""
    files = _settings_files(folder)
    return {name: text for name, text in files.items() if not (folder / name).exists()}


def _bundled_root() -> Path:
    """Find the bundled studies, which are in the wheel or in an editable install's checkout."""
    in_wheel = _PACKAGE_FOLDER / "bundled"
    return in_wheel if in_wheel.is_dir() else _PACKAGE_FOLDER.parent.parent


def _example_files(example: str) -> dict[Path, Path]:
    """Find an example's files, and map each one's path in a project to the file to copy there."""
    bundled_studies = sorted(path.stem for path in _bundled_root().glob("preregistration/*.toml"))
    if example in bundled_studies:
        root = _bundled_root()
        patterns = [
            f"preregistration/{example}.*",
            f"fixtures/{example}/*.safetensors",
            f"reports/verdicts/{example}.json",
            f"tests/claims/test_{example.replace('-', '_')}.py",
            f"data/{example}/*",
        ]
    elif example in SCAFFOLDS:
        root = _SCAFFOLD_FOLDER / example
        patterns = ["**/*"]
    else:
        examples = [*SCAFFOLDS, *bundled_studies]
        raise LayerclaimsError(f"--from: {unknown('study', example, examples)}.")

    matches: list[Path] = []
    for pattern in patterns:
        matches += root.glob(pattern)
    sources = {}
    for source in sorted(matches):
        if source.is_file() and "__pycache__" not in source.parts:
            sources[source.relative_to(root)] = source
    return sources


def _next_steps(example: str) -> list[str]:
    if example in SCAFFOLDS:
        return SCAFFOLDS[example]
    return [
        "layerclaims fetch  # download any public data that the study uses",
        _JUDGE_THE_CLAIMS,
        f"layerclaims extract {example} --model ID  # run a model of your own choice",
        "pytest --model ID  # judge the claims for that model",
    ]


def _settings_files(folder: Path) -> dict[str, str]:
    """Return the text of the settings for Git and pytest, by file name."""
    files = {".gitignore": read_text(_SCAFFOLD_FOLDER / "gitignore")}
    # pytest prefers a pytest.ini to these, so ours would hide the project's own settings.
    other_settings = ("pyproject.toml", "setup.cfg", "tox.ini")
    if not any((folder / name).exists() for name in other_settings):
        files["pytest.ini"] = read_text(_SCAFFOLD_FOLDER / "pytest.ini")
    return files


def _add_workflow(folder: Path, console: Console) -> Path:
    """Write the workflow for GitHub Actions, which looks only at the root of a repository.

    A project in a subfolder gets a workflow named for it, such as claims-evals-search.yml. Its
    job has that name too, since GitHub tells required checks apart by their jobs' names alone.
    Return the workflow's path from the project's folder.
    """
    project = folder.resolve()
    repository = _repository_root(project)
    subfolder = project.relative_to(repository).as_posix()
    name = "-".join(["claims", *re.findall(r"\w+", subfolder)])

    text = read_text(_SCAFFOLD_FOLDER / "workflow.yml")
    text = text.replace('name: "claims"', f"name: {json.dumps(name, ensure_ascii=False)}")
    text = text.replace('PROJECT: "."', f"PROJECT: {json.dumps(subfolder, ensure_ascii=False)}")
    path = repository / ".github/workflows" / f"{name}.yml"
    path_from_project = os.path.relpath(path, project)
    was_written = _write_unless_present(folder, path_from_project, text, console)
    if was_written and repository != project:
        console.print(
            f"Wrote the CI workflow {os.path.relpath(path)} at the repository's root, where GitHub "
            "looks for it."
        )
    return Path(path_from_project)


def _repository_root(project: Path) -> Path:
    """Return the root of the Git repository around a project, or with none, the project itself."""
    for folder in (project, *project.parents):
        if (folder / ".git").exists():
            return folder
    return project


def _vendor_layerclaims(folder: Path, console: Console) -> list[Path]:
    """Copy the running layerclaims into vendor/, and name that copy in the requirements.

    An earlier copy is replaced, and the other lines of the requirements are kept. If they name no
    copy, the user has chosen another source for layerclaims, and nothing is written. Return the
    paths, from the project's folder, of the files that CI will install from.
    """
    requirements_path = folder / _REQUIREMENTS_FILE
    new_copy = f"./vendor/{wheel.file_name()}"
    if requirements_path.exists():
        requirements = read_text(requirements_path)
    else:
        requirements = f"{_REQUIREMENTS_HEADER}{new_copy}\n"
    named_copy = _VENDORED_WHEEL.search(requirements)
    if not named_copy:
        console.print(
            f"Kept your {_REQUIREMENTS_FILE}, which names no copy of layerclaims in vendor/. To "
            "have CI install one, delete that file and run `layerclaims ci` again."
        )
        return [Path(_REQUIREMENTS_FILE)]

    old_copy = named_copy.group()
    wheel.write(folder / new_copy)
    write_text(requirements_path, requirements.replace(old_copy, new_copy))
    if old_copy != new_copy:
        (folder / old_copy).unlink(missing_ok=True)
    return [Path(_REQUIREMENTS_FILE), Path(new_copy)]


def _warn_of_ignored_files(folder: Path, paths: Iterable[Path], console: Console) -> None:
    """Name the files that CI needs and that Git would leave out, given their paths from `folder`.

    A repository for machine learning often ignores `*.safetensors`, `data/` or `*.whl`.
    """
    if not shutil.which("git"):
        return
    # With -z, a null byte ends each path. Outside a repository, Git prints no paths.
    check = subprocess.run(
        ["git", "check-ignore", "--stdin", "-z"],
        cwd=folder,
        input=b"".join(os.fsencode(path) + b"\0" for path in paths),
        capture_output=True,
    )
    ignored_names = os.fsdecode(check.stdout).split("\0")[:-1]
    if ignored_names:
        console.print("Git ignores some files that CI needs. In the project's folder, run:")
        console.print(f"  git add --force {shlex.join(ignored_names)}")


def _write_unless_present(folder: Path, name: str, text: str, console: Console) -> bool:
    """Write a file unless the project has its own. Return whether it was written."""
    if (folder / name).exists():
        _report_kept(name, console)
        return False
    write_text(folder / name, text)
    return True


def _report_kept(name: str, console: Console) -> None:
    console.print(f"Kept your {name} as it is.")


def _copy(source: Path, target: Path) -> None:
    """Copy a file atomically, and make its folder if that is missing."""
    with replacing(target) as partial_path:
        shutil.copyfile(source, partial_path)
