"""Tiny models with random weights, in the shapes of real architectures."""

import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, processors
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

VOCABULARY = ["<s>", "<pad>", "</s>", "<unk>", *string.ascii_lowercase, *string.digits, " "]
_COMMON = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
_ROTARY = {**_COMMON, "num_key_value_heads": 2}
SHAPES = {
    "bert": _COMMON,
    "roberta": _COMMON,
    "mpnet": _COMMON,
    "albert": {**_COMMON, "embedding_size": 16},
    "t5": {"d_model": 32, "num_layers": 3, "num_heads": 4, "d_ff": 48, "d_kv": 8},
    "gpt2": {"n_embd": 32, "n_layer": 3, "n_head": 4},
    "llama": _ROTARY,
    "phi3": _ROTARY,
    "gpt_neox": _COMMON,
    "mistral": {**_ROTARY, "sliding_window": 4},
    **dict.fromkeys(["qwen2", "granite"], _ROTARY),
    **dict.fromkeys(["qwen3", "gemma", "gemma3_text"], _ROTARY | {"head_dim": 16}),
    "gemma2": {**_ROTARY, "head_dim": 16, "final_logit_softcapping": 2.0},
    "mixtral": {**_ROTARY, "num_local_experts": 4},
    "opt": {**_COMMON, "ffn_dim": 48, "word_embed_proj_dim": 16},
    "bloom": {"hidden_size": 32, "n_layer": 3, "n_head": 4},
    "mpt": {"d_model": 32, "n_layers": 3, "n_heads": 4},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 3, "state_size": 4},
}


def tokenizer(*, special=False):
    """Give each character a token. With `special`, it wraps a text as BERT's does."""
    backend = Tokenizer(
        models.BPE({token: i for i, token in enumerate(VOCABULARY)}, [], unk_token="<unk>")
    )
    backend.decoder = decoders.Fuse()
    if special:
        backend.post_processor = processors.TemplateProcessing(
            single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
        )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", unk_token="<unk>"
    )


def model(kind, seed=0, loader=AutoModel, **shape):
    """Build a model of one of the SHAPES. Any further keywords change its configuration."""
    transformers.logging.set_verbosity_error()
    ids = {"vocab_size": len(VOCABULARY), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(seed)
    return loader.from_config(AutoConfig.for_model(kind, **SHAPES[kind] | ids | shape)).eval()


def with_head(kind, **shape):
    """Build a language model whose weights are so large that any wrong edit shows."""
    loader = transformers.AutoModelForCausalLM
    if kind == "bert":
        loader = transformers.AutoModelForMaskedLM
    language_model = model(kind, loader=loader, **shape)
    for weight in language_model.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    return language_model


def save(folder, kind, seed=0, **shape):
    """Save a model without a head, and its tokenizer. Return the folder as a string."""
    model(kind, seed, **shape).save_pretrained(folder)
    tokenizer(special=kind in ("bert", "roberta", "mpnet")).save_pretrained(folder)
    return str(folder)
