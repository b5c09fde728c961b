"""Load a model through sentence-transformers, with the checks that the library leaves out.

Such a model is a pipeline of modules, which its modules.json lists: usually a transformer, a
pooling and a normalisation. We call it "served" when we run that whole pipeline as published.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoModel

from layerclaims.errors import LayerclaimsError, option
from layerclaims.models.loading import Checkpoint, needed
from layerclaims.models.sources import NEEDS_CODE, Source


class _PipelineModule(NamedTuple):
    class_name: str  # in full, such as "sentence_transformers.models.Pooling"
    folder: str  # relative to the model's top folder, for which it is ""

    def path_of(self, file_name: str) -> str:
        """Return the path of one of this module's files, relative to the model's top folder."""
        return f"{self.folder}/{file_name}".lstrip("/")


def load(
    checkpoint: Checkpoint, device: torch.device, scratch: Path, say: Callable[[str], None]
) -> Any:
    """Check a model's files, and load it as a `SentenceTransformer` in evaluation mode.

    Weights that do not fit may be offloaded to the folder `scratch`, and `say` reports that.
    """
    source = checkpoint.source
    modules = _list_modules(source)
    for module in modules:
        _refuse_custom_code(source, module)
        _refuse_pickle(source, module)

    model_options: dict[str, Any] = {
        "dtype": getattr(torch, source.dtype),
        "use_safetensors": None if source.allow_pickle else True,
    }
    for module in modules:
        if not module.class_name.endswith(".Transformer"):
            continue
        if not module.folder:
            _refuse_incomplete(checkpoint, scratch)
            placement = checkpoint.placement(device, scratch, say)
            if "max_memory" in placement:
                model_options.update(placement)
        elif source.folder:
            module_source = replace(source, location=str(source.folder / module.folder))
            _refuse_incomplete(Checkpoint(module_source), scratch)

    with source.explained():
        from sentence_transformers import SentenceTransformer

        logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
        is_offloaded = "device_map" in model_options
        model = SentenceTransformer(
            source.location,
            device=None if is_offloaded else str(device),
            model_kwargs=model_options,
            **source.options,
        )
    return model.eval()


def _list_modules(source: Source) -> list[_PipelineModule]:
    """List a model's modules, including those inside a router."""
    entries = source.json("modules.json")
    if not entries:  # It is a plain transformers model.
        return [_PipelineModule("sentence_transformers.Transformer", "")]

    modules = []
    for entry in entries:
        module = _PipelineModule(entry["type"], entry["path"])
        modules.append(module)
        if module.class_name.endswith((".Router", ".Asym")):
            router_config = source.json(module.path_of("router_config.json"))
            if not router_config:
                router_config = source.json(module.path_of("config.json"))
            for subfolder, class_name in router_config["types"].items():
                modules.append(_PipelineModule(class_name, module.path_of(subfolder)))
    return modules


def _refuse_custom_code(source: Source, module: _PipelineModule) -> None:
    """Raise if loading a module would import a class from outside the library and torch."""
    is_standard = module.class_name.startswith("sentence_transformers.")
    if module.class_name.endswith(".Dense"):
        activation = source.json(f"{module.folder}/config.json").get("activation_function")
        if activation and not activation.startswith("torch.nn."):
            is_standard = False
    if not is_standard:
        raise LayerclaimsError(f"{source.location} {NEEDS_CODE}")


def _refuse_pickle(source: Source, module: _PipelineModule) -> None:
    """Raise if a module's only weights are a pickle, unless the user allows that."""
    if source.allow_pickle or module.class_name.endswith((".Pooling", ".Normalize")):
        return
    if source.file(module.path_of("model.safetensors")):
        return
    if source.file(module.path_of("pytorch_model.bin")):
        raise LayerclaimsError(
            f"{source.location} has no safetensors weights in {module.folder or 'its top folder'}. "
            f"If you trust its .bin file, pass {option('allow_pickle')}."
        )


def _refuse_incomplete(checkpoint: Checkpoint, scratch: Path) -> None:
    """Raise if the tokenizer or some weights are missing. The library would make them up."""
    assert checkpoint.tokenizer  # Loading the tokenizer raises if it has no files.
    # In their stored dtype the weights are only memory-mapped, so this extra load is cheap.
    model, missing = checkpoint.pretrained(AutoModel, scratch, dtype="auto")
    encoder = model.encoder if hasattr(model, "decoder") else model
    missing = needed(missing, model, encoder)
    if missing:
        raise checkpoint.incomplete(missing)
