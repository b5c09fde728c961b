"""What a model's sentence-transformers files declare, for a reading with another pooling."""

from collections.abc import Collection, Iterator
from typing import Any

from layerclaims._files import digest
from layerclaims.models.sources import Source

_POOLINGS = {"mean": "mean-special", "cls": "cls", "lasttoken": "last"}


def _modes(config: dict[str, Any]) -> list[str]:
    """A pooling module's modes, in either of the ways that the library has saved them."""
    if mode := config.get("pooling_mode"):
        return [mode] if isinstance(mode, str) else list(mode)
    chosen = (key for key, value in config.items() if key.startswith("pooling_mode_") and value)
    return [
        key.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token")
        for key in chosen
    ]


def digests(source: Source) -> dict[str, str]:
    """Of each of those files. sentence-transformers takes one that it cannot fetch to be absent."""
    names = ["modules.json", "config_sentence_transformers.json", "sentence_bert_config.json"]
    modules = (each for each in source.json(names[0]) if not each["type"].endswith(".Normalize"))
    names += [f"{each['path']}/config.json" for each in modules if each["path"]]
    return {name: digest(source.json(name)) for name in names}


def limit(source: Source) -> int | None:
    return int(source.json("sentence_bert_config.json").get("max_seq_length") or 0) or None


def similarity(source: Source) -> str:
    """For vectors of unit length, any similarity ranks as the cosine does."""
    if any(module["type"].endswith(".Normalize") for module in source.json("modules.json")):
        return "cosine"
    name = source.json("config_sentence_transformers.json").get("similarity_fn_name")
    return str(name or "cosine").removesuffix("_product")


def differences(
    source: Source, pooling: str, prompts: Collection[str | None], longest: int, cut_at: int | None
) -> Iterator[str]:
    """What the user's own choices leave out. `longest` is the most tokens that a text kept."""
    modules = source.json("modules.json")
    for module in modules:
        name = module["type"].rpartition(".")[2]
        if name == "Pooling":
            config = source.json(f"{module['path']}/config.json")
            if (modes := [_POOLINGS.get(each, each) for each in _modes(config)]) != [pooling]:
                yield f"the pooling “{' and '.join(modes)}”"
            if any(prompts) and not config.get("include_prompt", True):
                yield "a pooling that leaves out the prompt"
        elif name not in ("Transformer", "Normalize", "Dropout"):
            yield f"a {name} module"
    if not modules:
        return
    own = source.json("config_sentence_transformers.json")
    text = source.json("sentence_bert_config.json")
    if None in prompts:
        named = dict.fromkeys(filter(None, (own.get("prompts") or {}).values()))
        yield from (f"the prompt {text!r}" for text in named)
    if own.get("truncate_dim"):
        yield f"a cut to {own['truncate_dim']} dimensions"
    if (most := limit(source)) and (longest > most or (cut_at and cut_at < most)):
        yield f"a limit of {most} tokens"
    if text.get("do_lower_case"):
        yield "lower case"
    if "message" in (text.get("modality_config") or {}):
        yield "a chat template"
