"""PEFT adapters: finding the base model, and merging the adapter into it through peft."""

import warnings
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers

from layerclaims.errors import LayerclaimsError
from layerclaims.models import weights
from layerclaims.models.sources import Source

# An adapter's weights are named after the model that it was trained in, head and all.
_CLASSES = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}


def base(source: Source) -> Source:
    """The model under an adapter. That is the source itself if it has weights of its own."""
    config = source.json(weights.ADAPTER)
    if not config:
        return source
    if not find_spec("peft"):
        raise LayerclaimsError(f"{source.location} has a PEFT adapter. Run `pip install peft`.")
    if not source.allow_pickle and not source.file("adapter_model.safetensors"):
        raise LayerclaimsError(
            f"{source.location} has no safetensors adapter. If you trust its .bin file, "
            "pass --allow-pickle."
        )
    if any(source.file(name) for name in weights.WHOLE_MODEL):
        return source
    named = config.get("base_model_name_or_path") or ""
    folder = weights.base_folder(source.folder) if source.folder else None
    try:
        return replace(
            source, location=str(folder or named), revision=config.get("revision")
        ).resolved()
    except LayerclaimsError as error:
        raise LayerclaimsError(
            f"{source.location} is a PEFT adapter of {named!r}, which is not to be had. Correct "
            f"base_model_name_or_path in {weights.ADAPTER}.\n{error}"
        ) from error


def without_adapter(source: Source, scratch: Path) -> Source:
    """The weights beside an adapter, in a folder where transformers will not apply it as well."""
    wanted = ["*.json", "*.safetensors", *(["*.bin"] if source.allow_pickle else [])]
    download = partial(huggingface_hub.snapshot_download, allow_patterns=wanted)
    folder = source.folder or Path(download(source.location, revision=source.revision))
    (bare := scratch / "base").mkdir(exist_ok=True)
    for file in folder.iterdir():
        if not file.name.startswith("adapter_") and not (bare / file.name).exists():
            (bare / file.name).symlink_to(file.resolve())
    return replace(source, location=str(bare))


def model_class(source: Source) -> Any:
    config = source.json(weights.ADAPTER)
    named = (config.get("auto_mapping") or {}).get("base_model_class", "")
    found = getattr(transformers, _CLASSES.get(config.get("task_type"), named), None)
    return found or transformers.AutoModel


def merged(model: Any, source: Source) -> Any:
    import peft

    options = {name: value for name, value in source.options.items() if name == "revision"}
    config = peft.PeftConfig.from_pretrained(source.location, **options)
    if config.is_prompt_learning or config.is_adaption_prompt:
        raise LayerclaimsError(
            f"{source.location} is a PEFT adapter that adds virtual tokens, whose states belong "
            "to no text. Import its states instead."
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")  # they would be random
        adapted = peft.PeftModel.from_pretrained(model, source.location, config=config, **options)
    return adapted.merge_and_unload()
