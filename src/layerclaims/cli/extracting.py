"""`extract` and `stimuli`: which models to run, and what to print."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from layerclaims.claims.pipeline import extracting
from layerclaims.claims.pipeline.extracting import Hardware
from layerclaims.claims.study import Study
from layerclaims.errors import LayerclaimsError
from layerclaims.models.loaded_model import running
from layerclaims.projects import discovery


def described(
    study: Study, given: str | None, *, tokens: bool, console: Console
) -> Iterator[dict[str, Any]]:
    """Each text as a model gets it; with `tokens`, also its tokens and those that will be read."""
    model = study.model(discovery.model_id(given, [study])) if given else None
    if tokens and not (model and given):
        raise LayerclaimsError("--tokens needs --model, whose tokenizer it uses.")
    stimuli = study.kind.stimuli(model.spec.prompt if model else None)
    details: Iterable[dict[str, Any]] = [{}] * len(stimuli)
    if tokens and model and given:
        details = extracting.tokens(model, given, console)
    for each, detail in zip(stimuli, details, strict=True):
        parts = {"id": each.id, "text": each.text, "span": each.span, "prompt": each.prompt}
        yield {name: value for name, value in parts.items() if value is not None} | detail


def _registered(study: Study, console: Console) -> Iterator[str]:
    """The registered models, but for those whose evidence comes from elsewhere."""
    for model in (each for each in study.selected if not each.spec.archived):
        if (made := model.extracted.stored()) and made.origin == "imported":
            console.print(f"{model.id}: left alone, as its states were imported")
        else:
            yield model.id


def extract(
    study: Study,
    models: Sequence[str],
    name: str | None,
    chosen: dict[str, str | None],
    hardware: Hardware,
    console: Console,
    *,
    replace: bool = False,
    runs: Path | None = None,
) -> None:
    """Extract each model, going on past one that fails."""
    models = models or list(_registered(study, console))
    ids = [name or discovery.model_id(given, [study]) for given in models]
    if len(set(ids)) < len(set(models)):
        raise LayerclaimsError("Two models would share a name. Extract each with its own --name.")
    if models:  # what would fail for every model is said once
        study.kind.stimuli()
        running()
    failed = []
    for given, model in zip(models, ids, strict=True):
        try:
            extracting.extract(
                study.model(model),
                given,
                chosen=chosen,
                hardware=hardware,
                console=console,
                replace=replace,
                runs=runs,
            )
        except Exception as error:  # a model or its tokenizer can fail in any way
            if len(models) == 1:
                raise
            console.print(f"{model}: failed. {error}")
            failed.append(model)
        if model in failed:  # its traceback is gone only now
            extracting.release()
    if failed:
        raise LayerclaimsError(
            f"{len(failed)} of {len(models)} models failed: {', '.join(failed)}."
        )
