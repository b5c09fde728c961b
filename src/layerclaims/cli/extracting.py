"""The `extract` command: choose the models, name each one, and carry on past a failure."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from layerclaims.claims.pipeline.extracting import Hardware, extract_model
from layerclaims.claims.pipeline.writer import ReadingOptions
from layerclaims.claims.study import Study
from layerclaims.errors import LayerclaimsError
from layerclaims.models.loaded_model import running
from layerclaims.projects import discovery


def extract(
    study: Study,
    models: Sequence[str],
    name: str | None,
    options: ReadingOptions,
    hardware: Hardware,
    console: Console,
    *,
    replace: bool = False,
    runs: Path | None = None,
) -> None:
    """Extract each Hub id or folder in `models`, or the registered models if it is empty.

    `name` is the id to give a single model in the study. `options`, `hardware`, `replace` and
    `runs` hold the command's other options, which `commands.extract` explains. If one of several
    models fails, the others still run, and an error at the end lists the failures.
    """
    if runs:
        study.kind.check_has_runs()
    models = models or _models_to_extract(study, console)
    if not models:
        return
    model_ids = [name or discovery.model_id(model, [study]) for model in models]
    if len(set(model_ids)) < len(set(models)):
        raise LayerclaimsError(
            "Two models would share a name in the study, and so a fixture. Extract each one in a "
            "separate command, with its own --name."
        )
    # Bad data, or the lack of torch, would make every model fail. Report that only once.
    study.kind.stimuli()  # This reads the data.
    running()  # This imports torch. The context that it returns is not needed here.

    from layerclaims.models import devices

    failed_ids = []
    for name_or_path, model_id in zip(models, model_ids, strict=True):
        try:
            model = study.model(model_id)
            extract_model(
                model, name_or_path, options, hardware, console, replace=replace, runs=runs
            )
        except Exception as error:  # A model or its tokenizer can fail in any way.
            if len(models) == 1:
                raise
            console.print(f"{model_id}: failed. {error}")
            failed_ids.append(model_id)
        if model_id in failed_ids:
            devices.release()  # Inside `except`, the traceback would still hold the weights.
    if failed_ids:
        raise LayerclaimsError(
            f"{len(failed_ids)} of {len(models)} models failed: {', '.join(failed_ids)}. The cause "
            "of each failure is printed above."
        )


def _models_to_extract(study: Study, console: Console) -> list[str]:
    """List the registered models, without those whose evidence is archived or was imported."""
    model_ids = []
    for model in study.selected:
        if model.spec.archived:
            continue
        provenance = model.extracted.stored()
        if provenance and provenance.origin == "imported":
            console.print(
                f"{model.id}: left alone, as its states were imported. To run the model instead, "
                f"pass --model {model.id} --replace."
            )
        else:
            model_ids.append(model.id)
    return model_ids
