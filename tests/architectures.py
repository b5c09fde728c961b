"""A tiny model of any architecture, and a comparison of its extraction with a plain reference."""

import copy
import string
import warnings

import numpy as np
import tiny_models
import torch
import transformers
from support import quiet
from transformers import AutoConfig, AutoModel, PretrainedConfig
from transformers.models.auto import modeling_auto as auto

from layerclaims import LayerclaimsError
from layerclaims._progress import Reporter
from layerclaims.datasets.states import Stimulus
from layerclaims.models.extraction import ExtractionJob
from layerclaims.models.loader import ModelLoader
from layerclaims.models.loading import Checkpoint
from layerclaims.models.sources import Source

POSITIONS, VOCABULARY = 64, 64
_SMALL = {
    32: "hidden_size d_model n_embd dim emb_dim embedding_size embed_dim word_embed_proj_dim "
    "lru_width attention_hidden_size pooler_hidden_size true_hidden_size intra_bottleneck_size "
    "input_embedding_size output_embedding_size embedding_dim entity_emb_size",
    48: "intermediate_size d_ff ffn_dim n_inner hidden_dim encoder_ffn_dim decoder_ffn_dim d_inner "
    "dff dim_ff ffn_hidden_size feed_forward_size intermediate_size_mlp dense_intermediate_size "
    "mlp_intermediate_size prefix_dense_intermediate_size",
    16: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "expert_ffn_hidden_size kv_lora_rank q_lora_rank moe_shared_expert_intermediate_size "
    "mamba_chunk_size chunk_size hidden_size_per_layer_input entity_vocab_size",
    8: "head_dim d_kv d_head dim_head kv_channels v_head_dim qk_rope_head_dim qk_nope_head_dim "
    "state_size mamba_d_state ssm_state_size linear_key_head_dim linear_value_head_dim rotary_dim "
    "attention_head_size global_head_dim sliding_window attention_window index_head_dim",
    4: "num_attention_heads n_head n_heads num_heads encoder_attention_heads "
    "decoder_attention_heads num_key_value_heads num_local_experts num_experts n_routed_experts "
    "moe_num_experts linear_num_key_heads linear_num_value_heads num_encoder_attention_heads "
    "num_decoder_attention_heads num_hidden_layers n_layer n_layers num_layers encoder_layers "
    "decoder_layers num_decoder_layers num_encoder_layers depth num_blocks zero_expert_num",
    2: "num_experts_per_tok moe_k moe_topk top_k",
    1: "n_group topk_group n_groups first_k_dense_replace",
    0: "num_kv_shared_layers",
    POSITIONS: "max_position_embeddings n_positions max_seq_len max_encoder_position_embeddings",
    VOCABULARY: "vocab_size src_vocab_size tgt_vocab_size vocab_size_per_layer_input",
}
SMALL = {name: value for value, names in _SMALL.items() for name in names.split()}
_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 8}
# What the rules above cannot guess.
PARTICULAR = {
    "bailing_hybrid": {"n_group": 1, "topk_group": 1},
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "esm": {"vocab_size": VOCABULARY, "pad_token_id": 1},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 64},
    "funnel": {"block_sizes": [1, 1], "architectures": ["FunnelModel"]},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]], "window_size": 8},
    "granitemoehybrid": _MAMBA,
    "hunyuan_v1_dense": {"head_dim": 8},
    "hunyuan_v1_moe": {"head_dim": 8},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kimi_linear": {"num_experts_per_token": 2},
    "kolibri1_1": {"head_dim": 16},
    "layoutlmv3": {"coordinate_size": 6, "shape_size": 4},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "lilt": {"hidden_size": 48},
    "mamba2": {"num_heads": 8},
    "ministral": {"head_dim": 8},
    "nemotron": {"num_key_value_heads": 2},
    "nemotron_h": {"mamba_num_heads": 8, "mamba_head_dim": 8},
    "reformer": {
        "axial_pos_embds_dim": [16, 16],
        "axial_pos_shape": [8, 8],
        "hash_seed": 0,
        "max_position_embeddings": POSITIONS,
    },
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
}


def text_architectures():
    """Every type of model that has a text head, or that is the encoder of one."""
    tasks = (
        "CAUSAL_LM",
        "MASKED_LM",
        "SEQ_TO_SEQ_CAUSAL_LM",
        "SEQUENCE_CLASSIFICATION",
        "TEXT_ENCODING",
    )
    found = {name for task in tasks for name in getattr(auto, f"MODEL_FOR_{task}_MAPPING_NAMES")}
    return sorted((found | {"dpr"}) & set(auto.MODEL_MAPPING_NAMES))


def _shrunk(config):
    """The arguments that make a configuration small."""
    given, depth = {}, getattr(config, "num_hidden_layers", None)
    for name, value in vars(config).items():
        if isinstance(value, PretrainedConfig):
            given[name] = {"model_type": value.model_type, **_shrunk(value)}
        elif name in SMALL and type(value) is int and value > 0:
            given[name] = SMALL[name]
        elif name.endswith(("token_id", "token_index")) and isinstance(value, int | list):
            given[name] = {"bos": 0, "pad": 1, "eos": 2}.get(name[:3], VOCABULARY - 1)
        elif isinstance(value, list) and len(value) == depth and name.endswith("types"):
            kinds = list(dict.fromkeys(value))
            given[name] = [kinds[min(i * len(kinds) // 4, len(kinds) - 1)] for i in range(4)]
    return given


def small_config(name):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    given = _shrunk(AutoConfig.for_model(name)) | PARTICULAR.get(name, {})
    return AutoConfig.for_model(name, **given)


def with_large_weights(loader, config):
    """Random ones, so large that a wrong mask would show."""
    with torch.device("meta"):
        if (size := loader.from_config(config).num_parameters()) > 6e7:
            raise ValueError(f"it still has {size:,} weights")
    torch.manual_seed(0)
    model = loader.from_config(config).eval()
    for weight in model.parameters():
        if weight.ndim > 1 and weight.is_floating_point():
            weight.data += 0.1 * torch.randn_like(weight)
    return model


def build(name, folder):
    """Save a tiny model."""
    model = with_large_weights(AutoModel, small_config(name))
    model.save_pretrained(folder)
    tiny_models.tokenizer(
        special=name not in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    ).save_pretrained(folder)
    return AutoModel.from_pretrained(folder, dtype=torch.float32).eval()


def _reader(model):
    """The part that gives hidden states for token ids."""
    parts = [model.get_encoder()] if model.config.is_encoder_decoder else [model]
    parts += [
        getattr(model, name) for name in ("language_model", "text_model") if hasattr(model, name)
    ]
    for part in parts:
        try:
            _call(part, range(5, 13))
        except Exception as error:
            failure = error
        else:
            return part
    raise failure


@torch.no_grad()
def _call(model, ids):
    ids = torch.tensor([list(ids)])
    options = {"use_cache": False} if hasattr(getattr(model, "config", None), "use_cache") else {}
    return model(
        input_ids=ids, attention_mask=torch.ones_like(ids), output_hidden_states=True, **options
    )


def _starts_after_a_block(model):
    """Whether the first hidden state depends on the weights of any numbered block."""
    spoiled = copy.deepcopy(model)
    for name, weight in spoiled.named_parameters():
        if ".0." in name and "embed" not in name:
            weight.data = weight.data * 2
    return not torch.allclose(*(_call(m, [5, 6, 7]).hidden_states[0] for m in (model, spoiled)))


def reference(model, ids, shifted):
    """Shape (layers, tokens, width), from one text, with no hook."""
    output = _call(model, list(ids))
    layers = list(output.hidden_states)
    if shifted:
        blocks = model.config.get_text_config().num_hidden_layers
        layers = [
            model.get_input_embeddings()(torch.tensor([ids])),
            *layers[: blocks - 1],
            layers[-1],
        ]
    last = getattr(output, "last_hidden_state", layers[-1])
    return (
        torch.cat([*layers[:-1], last if last.shape == layers[-1].shape else layers[-1]])
        .detach()
        .numpy()
    )


def _trials():
    rng = np.random.default_rng(0)

    def text(length):
        return "".join(rng.choice(list(string.ascii_lowercase), length))

    def whole(*lengths):
        return "mean", [Stimulus(text(length), None, "a text") for length in lengths]

    targets = [
        Stimulus(f"{start}{n} more", (len(start), len(start + n)), "a text")
        for start in ("", "there are ", "so the count of them all is ")
        for n in ("1", "10", "257")
    ]
    return [
        ("target", targets),
        whole(1, 2, 2, 3),
        whole(4, 9, 9, 17, 30, 31, 45),
        whole(5, 3 * POSITIONS),
    ]


def compare(name, folder):
    """("exact", "refused", "wrong" or "not built", and the error or the cause)."""
    warnings.simplefilter("ignore")
    try:
        model = build(name, folder)
    except Exception as error:
        return "not built", f"{type(error).__name__}: {error}"
    try:
        reader = _reader(model)
    except Exception as error:
        reader, failure = None, f"{type(error).__name__}: {error}"
    worst = 0.0
    for pooling, stimuli in _trials():
        try:
            job = ExtractionJob(
                ModelLoader(Checkpoint(Source(str(folder), device="cpu"))),
                pooling,
                None,
                Reporter(name, quiet()),
            )
            states = job.extract(stimuli).states
        except LayerclaimsError as refusal:
            said = str(refusal).replace(str(folder), name)
            return ("refused", said) if reader else ("not built", f"{failure} (ours: {said})")
        if not reader:
            return "wrong", f"there is no reference: {failure}"
        shifted = _starts_after_a_block(reader)
        for row, each in enumerate(job.tokens.encode(stimuli)):
            layers = reference(reader, each.ids, shifted)
            for rule, places in zip(states.poolings, each.pools, strict=True):
                found, expected = (
                    states.read(np.array([row]), rule, slice(None))[0],
                    layers[:, list(places)].mean(axis=1),
                )
                if found.shape != expected.shape:
                    return "wrong", f"the shape is {found.shape}, not {expected.shape}"
                error = np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(
                    expected, axis=-1
                ).clip(1e-30)
                worst = max(worst, float(error.max()))
    return "exact" if worst < 1e-4 else "wrong", f"{worst:.0e}"
