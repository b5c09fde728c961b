"""Start a project by copying an example study into it, with settings for pytest, Git and CI.

The example is either a scaffold, which is a small study made to be edited, or one of the bundled
studies, which come with their evidence and their verdicts.
"""

import json
import os
import re
import shlex
import shutil
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from rich.console import Console

from layerclaims._files import read_text, replacing, write_text
from layerclaims.errors import LayerclaimsError, unknown

_PACKAGE_FOLDER = Path(__file__).parent.parent
_SCAFFOLD_FOLDER = _PACKAGE_FOLDER / "scaffolds"
_REQUIREMENTS_FILE = "requirements-claims.txt"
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
    _add_workflow(folder, console)
    ci_can_install = _add_requirements(folder, console)

    study_name = next(path.stem for path in sources if path.suffix == ".toml")
    console.print(
        f"Wrote the study {study_name} into {folder}. Its claims are in "
        f"preregistration/{study_name}.toml. Next:"
    )
    console.print(f"  cd {shlex.quote(str(folder))}")
    for step in _next_steps(example):
        console.print(f"  {step}")
    if not ci_can_install:
        console.print(
            f"Before CI can run, it needs a copy of layerclaims to install. {_REQUIREMENTS_FILE} "
            "says how to give it one."
        )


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


def _add_workflow(folder: Path, console: Console) -> None:
    """Write the workflow for GitHub Actions, which looks only at the root of a repository.

    A project in a subfolder gets a workflow named for it, such as claims-evals-search.yml.
    """
    project = folder.resolve()
    repository = _repository_root(project)
    subfolder = project.relative_to(repository).as_posix()
    name = "-".join(["claims", *re.findall(r"\w+", subfolder)])

    text = read_text(_SCAFFOLD_FOLDER / "workflow.yml")
    text = text.replace('name: "claims"', f"name: {json.dumps(name, ensure_ascii=False)}")
    text = text.replace('PROJECT: "."', f"PROJECT: {json.dumps(subfolder, ensure_ascii=False)}")
    path = repository / ".github/workflows" / f"{name}.yml"
    was_written = _write_unless_present(folder, os.path.relpath(path, project), text, console)
    if was_written and repository != project:
        console.print(
            f"Wrote the CI workflow {os.path.relpath(path)} at the repository's root, where GitHub "
            "looks for it."
        )


def _repository_root(project: Path) -> Path:
    """Return the root of the Git repository around a project, or with none, the project itself."""
    for folder in (project, *project.parents):
        if (folder / ".git").exists():
            return folder
    return project


def _add_requirements(folder: Path, console: Console) -> bool:
    """Write the file from which CI installs layerclaims. Return False if the user must fill it in.

    layerclaims is not on PyPI, so its name alone would not do.
    """
    if (folder / _REQUIREMENTS_FILE).exists():
        _report_kept(_REQUIREMENTS_FILE, console)
        return True
    requirement = _requirement_for_this_install(folder)
    if requirement:
        write_text(folder / _REQUIREMENTS_FILE, f"{requirement}\n")
        return True
    write_text(
        folder / _REQUIREMENTS_FILE,
        "# CI installs layerclaims from here. Build its wheel in its checkout, with\n"
        "# `pip wheel --no-deps .`, and commit it at this path. Or write instead:\n"
        "# layerclaims @ git+https://HOST/PATH@COMMIT\n"
        f"./vendor/layerclaims-{distribution('layerclaims').version}-py3-none-any.whl\n",
    )
    return False


def _requirement_for_this_install(folder: Path) -> str | None:
    """Return a pip requirement for the source that this layerclaims was installed from.

    pip records that source in direct_url.json (PEP 610). If it is a local wheel, the wheel is
    copied into the project. Return None if CI could not install from it, as with a local checkout.
    """
    install_record = json.loads(distribution("layerclaims").read_text("direct_url.json") or "{}")
    url = urlsplit(install_record.get("url", ""))
    if url.scheme == "https":
        _, _, host = url.netloc.rpartition("@")
        url_without_secrets = url._replace(netloc=host, query="").geturl()
        if "vcs_info" in install_record:
            commit = install_record["vcs_info"]["commit_id"]
            return f"layerclaims @ git+{url_without_secrets}@{commit}"
        if "archive_info" in install_record:
            return f"layerclaims @ {url_without_secrets}"
    if url.scheme == "file":
        wheel = Path(url2pathname(url.path))
        if wheel.suffix == ".whl" and wheel.is_file():
            _copy(wheel, folder / "vendor" / wheel.name)
            return f"./vendor/{wheel.name}"
    return None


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
