"""Read how a model's sentence-transformers files say that it should embed a text.

A user may read such a model with a pooling of their own. We then follow its declared token limit
and similarity, and tell the user which other declared steps their reading leaves out.
"""

from collections.abc import Collection, Iterator
from typing import Any

from layerclaims._files import digest
from layerclaims.models.sources import Source

_MODULES = "modules.json"
_MODEL_CONFIG = "config_sentence_transformers.json"
_TRANSFORMER_CONFIG = "sentence_bert_config.json"
_OUR_POOLING_NAMES = {"mean": "mean-special", "cls": "cls", "lasttoken": "last"}


def digests(source: Source) -> dict[str, str]:
    """Return the digest of each declaration file by its name, for the key of the cache.

    Reading them here also makes sure that they can be fetched. sentence-transformers would take a
    file that it cannot fetch to be absent, and silently use a default.
    """
    file_names = [_MODULES, _MODEL_CONFIG, _TRANSFORMER_CONFIG]
    for module in source.json(_MODULES):
        if not _is_normalisation(module) and module["path"]:
            file_names.append(f"{module['path']}/config.json")
    return {name: digest(source.json(name)) for name in file_names}


def limit(source: Source) -> int | None:
    """Return the number of tokens at which the model cuts a text, if it declares one."""
    max_length = source.json(_TRANSFORMER_CONFIG).get("max_seq_length") or 0
    return int(max_length) or None


def similarity(source: Source) -> str:
    """Name the similarity by which the model's embeddings are compared, such as "dot"."""
    # Among vectors of unit length, every similarity gives the same ranking as the cosine.
    if any(_is_normalisation(module) for module in source.json(_MODULES)):
        return "cosine"
    name = source.json(_MODEL_CONFIG).get("similarity_fn_name") or "cosine"
    return str(name).removesuffix("_product")


def differences(
    source: Source, pooling: str, prompts: Collection[str | None], longest: int, cut_at: int | None
) -> Iterator[str]:
    """Yield a phrase, such as "a Dense module", for each declared step that a reading leaves out.

    Parameters
    ----------
    source : The model.
    pooling : The pooling that the user chose.
    prompts : The prompts that were put before the texts, with None if the user set none.
    longest : The most tokens that any text kept.
    cut_at : The number of tokens at which we cut texts, or None if no text was cut.
    """
    modules = source.json(_MODULES)
    if not modules:
        return
    for module in modules:
        class_name = module["type"].rpartition(".")[2]
        if class_name == "Pooling":
            pooling_config = source.json(f"{module['path']}/config.json")
            modes = [_OUR_POOLING_NAMES.get(mode, mode) for mode in _pooling_modes(pooling_config)]
            if modes != [pooling]:
                yield f"the pooling “{' and '.join(modes)}”"
            if any(prompts) and not pooling_config.get("include_prompt", True):
                yield "a pooling that leaves out the prompt"
        elif class_name not in ("Transformer", "Normalize", "Dropout"):
            yield f"a {class_name} module"

    model_config = source.json(_MODEL_CONFIG)
    if None in prompts:
        prompts_by_name = model_config.get("prompts") or {}
        for prompt in dict.fromkeys(prompts_by_name.values()):
            if prompt:
                yield f"the prompt {prompt!r}"
    if model_config.get("truncate_dim"):
        yield f"a cut to {model_config['truncate_dim']} dimensions"

    declared_limit = limit(source)
    if declared_limit:
        was_cut_sooner = cut_at and cut_at < declared_limit
        if longest > declared_limit or was_cut_sooner:
            yield f"a limit of {declared_limit} tokens"

    transformer_config = source.json(_TRANSFORMER_CONFIG)
    if transformer_config.get("do_lower_case"):
        yield "lower case"
    if "message" in (transformer_config.get("modality_config") or {}):
        yield "a chat template"


def _is_normalisation(module: dict[str, Any]) -> bool:
    return bool(module["type"].endswith(".Normalize"))


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    """List the modes of a pooling module, such as ["mean"].

    Newer releases of the library save `"pooling_mode": "mean"`, or a list of modes. Older ones save
    a flag for each mode, such as `"pooling_mode_mean_tokens": true`.
    """
    stated = config.get("pooling_mode")
    if stated:
        return [stated] if isinstance(stated, str) else list(stated)
    modes = []
    for key, is_on in config.items():
        if key.startswith("pooling_mode_") and is_on:
            mode = key.removeprefix("pooling_mode_")
            modes.append(mode.removesuffix("_tokens").removesuffix("_token"))
    return modes
