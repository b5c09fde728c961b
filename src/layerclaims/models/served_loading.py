"""Loading a model through sentence-transformers, with the checks that that library leaves out."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel

from layerclaims.errors import LayerclaimsError
from layerclaims.models.loading import Checkpoint, needed
from layerclaims.models.sources import NEEDS_CODE, Source


def _modules(source: Source) -> Iterator[tuple[str, str]]:
    """Each module's class and folder, with those inside a router. A plain model has one."""
    plain = [{"type": "sentence_transformers.Transformer", "path": ""}]
    for module in source.json("modules.json") or plain:
        yield module["type"], module["path"]
        if module["type"].endswith((".Router", ".Asym")):
            folder = f"{module['path']}/".lstrip("/")
            config = source.json(f"{folder}router_config.json")
            config = config or source.json(f"{folder}config.json")
            yield from ((kind, folder + name) for name, kind in config["types"].items())


def _refuse_code(source: Source, kind: str, folder: str) -> None:
    config = source.json(f"{folder}/config.json") if kind.endswith(".Dense") else {}
    activation = config.get("activation_function") or "torch.nn."
    if not (kind.startswith("sentence_transformers.") and activation.startswith("torch.nn.")):
        raise LayerclaimsError(f"{source.location} {NEEDS_CODE}")


def _refuse_pickle(source: Source, kind: str, folder: str) -> None:
    if source.allow_pickle or kind.endswith((".Pooling", ".Normalize")):
        return
    prefix = f"{folder}/".lstrip("/")
    if not source.file(f"{prefix}model.safetensors") and source.file(f"{prefix}pytorch_model.bin"):
        raise LayerclaimsError(
            f"{source.location} has no safetensors weights in {folder or 'its top folder'}. "
            "If you trust its .bin file, pass --allow-pickle."
        )


def _refuse_incomplete(checkpoint: Checkpoint, scratch: Path) -> None:
    """The library would make up a missing tokenizer or missing weights, and say nothing."""
    assert checkpoint.tokenizer
    model, missing = checkpoint.pretrained(AutoModel, scratch, dtype="auto")  # only mapped
    if missing := needed(missing, model, model.encoder if hasattr(model, "decoder") else model):
        raise checkpoint.incomplete(missing)


def load(
    checkpoint: Checkpoint, device: torch.device, scratch: Path, say: Callable[[str], None]
) -> Any:
    source, modules = checkpoint.source, list(_modules(checkpoint.source))
    for kind, folder in modules:
        _refuse_code(source, kind, folder)
        _refuse_pickle(source, kind, folder)
    options: dict[str, Any] = {"dtype": getattr(torch, source.dtype)}
    options["use_safetensors"] = None if source.allow_pickle else True
    for folder in (folder for kind, folder in modules if kind.endswith(".Transformer")):
        if not folder:
            _refuse_incomplete(checkpoint, scratch)
            placement = checkpoint.placement(device, scratch, say)
            options |= placement if "max_memory" in placement else {}
        elif source.folder:
            inner = replace(source, location=str(source.folder / folder))
            _refuse_incomplete(Checkpoint(inner), scratch)
    with source.explained():
        from sentence_transformers import SentenceTransformer

        logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
        where = None if "device_map" in options else str(device)
        model = SentenceTransformer(
            source.location, device=where, model_kwargs=options, **source.options
        )
    return model.eval()
