"""Find the base model of a PEFT adapter, and merge the adapter into it with the peft library."""

import warnings
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers

from layerclaims.errors import LayerclaimsError, option
from layerclaims.models import weights
from layerclaims.models.sources import Source

_CLASS_NAME_BY_TASK = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}


def base(source: Source) -> Source:
    """Return the source of the model that an adapter modifies.

    That is `source` itself if it has no adapter, or if it has full weights beside its adapter.
    """
    adapter_config = source.json(weights.ADAPTER)
    if not adapter_config:
        return source
    if not find_spec("peft"):
        raise LayerclaimsError(f"{source.location} has a PEFT adapter. Run `pip install peft`.")
    if not source.allow_pickle and not source.file("adapter_model.safetensors"):
        raise LayerclaimsError(
            f"{source.location} has no safetensors adapter. If you trust its .bin file, "
            f"pass {option('allow_pickle')}."
        )
    if any(source.file(name) for name in weights.WHOLE_MODEL):
        return source

    base_name = adapter_config.get("base_model_name_or_path") or ""
    base_folder = weights.base_folder(source.folder) if source.folder else None
    base_source = replace(
        source, location=str(base_folder or base_name), revision=adapter_config.get("revision")
    )
    try:
        return base_source.resolved()
    except LayerclaimsError as error:
        raise LayerclaimsError(
            f"{source.location} is a PEFT adapter of {base_name!r}, which is not available. "
            f"Correct base_model_name_or_path in {weights.ADAPTER}.\n{error}"
        ) from error


def without_adapter(source: Source, scratch: Path) -> Source:
    """Return a source with the full weights that lie beside an adapter, but not the adapter.

    transformers applies any adapter that it finds in a model's folder, and we would then apply it
    a second time. So we link to all the other files from a new folder inside `scratch`.
    """
    folder = source.folder
    if folder is None:
        patterns = ["*.json", "*.safetensors"]
        if source.allow_pickle:
            patterns.append("*.bin")
        snapshot = huggingface_hub.snapshot_download(
            source.location, revision=source.revision, allow_patterns=patterns
        )
        folder = Path(snapshot)

    linked_folder = scratch / "base"
    linked_folder.mkdir(exist_ok=True)
    for file in folder.iterdir():
        link = linked_folder / file.name
        if not file.name.startswith("adapter_") and not link.exists():
            link.symlink_to(file.resolve())
    return replace(source, location=str(linked_folder))


def model_class(source: Source) -> Any:
    """Return the transformers class in which an adapter was trained.

    The adapter's weights are named after that class's modules, so they fit no other class.
    """
    adapter_config = source.json(weights.ADAPTER)
    class_name = _CLASS_NAME_BY_TASK.get(adapter_config.get("task_type"))
    if class_name is None:
        auto_mapping = adapter_config.get("auto_mapping") or {}
        class_name = auto_mapping.get("base_model_class", "")
    return getattr(transformers, class_name, None) or transformers.AutoModel


def merged(model: Any, source: Source) -> Any:
    """Add the adapter at `source` into the weights of its base `model`, and return the model."""
    import peft

    options = {} if source.folder else {"revision": source.revision}
    config = peft.PeftConfig.from_pretrained(source.location, **options)
    if config.is_prompt_learning or config.is_adaption_prompt:
        raise LayerclaimsError(
            f"{source.location} is a PEFT adapter that adds virtual tokens, whose states belong "
            "to no text. Import its states instead."
        )
    with warnings.catch_warnings():
        # peft only warns of missing weights, and leaves them random.
        warnings.filterwarnings("error", ".*missing adapter keys")
        adapted = peft.PeftModel.from_pretrained(model, source.location, config=config, **options)
    return adapted.merge_and_unload()
