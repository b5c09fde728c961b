"""Build a tiny model of any architecture, and compare its extraction with a plain reference."""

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
_TEXT_TASKS = (
    "CAUSAL_LM",
    "MASKED_LM",
    "SEQ_TO_SEQ_CAUSAL_LM",
    "SEQUENCE_CLASSIFICATION",
    "TEXT_ENCODING",
)
# Each small value, with the names that configurations have for settings which should take it.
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
    """List every type of model that has a head for text, or that is the encoder of one."""
    names = {"dpr"}
    for task in _TEXT_TASKS:
        names.update(getattr(auto, f"MODEL_FOR_{task}_MAPPING_NAMES"))
    return sorted(names & set(auto.MODEL_MAPPING_NAMES))


def _small_settings(config):
    """Return the arguments that make a configuration small."""
    depth = getattr(config, "num_hidden_layers", None)
    settings = {}
    for name, value in vars(config).items():
        if isinstance(value, PretrainedConfig):
            settings[name] = {"model_type": value.model_type, **_small_settings(value)}
        elif name in SMALL and type(value) is int and value > 0:
            settings[name] = SMALL[name]
        elif name.endswith(("token_id", "token_index")) and isinstance(value, int | list):
            settings[name] = {"bos": 0, "pad": 1, "eos": 2}.get(name[:3], VOCABULARY - 1)
        elif isinstance(value, list) and len(value) == depth and name.endswith("types"):
            kinds = list(dict.fromkeys(value))  # The four blocks are divided among these.
            settings[name] = [kinds[block * len(kinds) // 4] for block in range(4)]
    return settings


def small_config(name):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    settings = _small_settings(AutoConfig.for_model(name)) | PARTICULAR.get(name, {})
    return AutoConfig.for_model(name, **settings)


def with_large_weights(loader, config):
    """Build a model whose random weights are so large that a wrong mask would show."""
    with torch.device("meta"):
        weight_count = loader.from_config(config).num_parameters()
    if weight_count > 6e7:
        raise ValueError(f"it still has {weight_count:,} weights")
    torch.manual_seed(0)
    model = loader.from_config(config).eval()
    for weight in model.parameters():
        if weight.ndim > 1 and weight.is_floating_point():
            weight.data += 0.1 * torch.randn_like(weight)
    return model


def build(name, folder):
    """Save a tiny model with its tokenizer, and load it again."""
    with_large_weights(AutoModel, small_config(name)).save_pretrained(folder)
    is_causal = name in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    tiny_models.tokenizer(special=not is_causal).save_pretrained(folder)
    return AutoModel.from_pretrained(folder, dtype=torch.float32).eval()


def _text_reader(model):
    """Find the part of a model that gives hidden states for token ids."""
    parts = [model.get_encoder() if model.config.is_encoder_decoder else model]
    for name in ("language_model", "text_model"):
        if hasattr(model, name):
            parts.append(getattr(model, name))
    for part in parts:
        try:
            _forward(part, range(5, 13))
        except Exception as error:
            failure = error
        else:
            return part
    raise failure


@torch.no_grad()
def _forward(model, ids):
    ids = torch.tensor([list(ids)])
    options = {"use_cache": False} if hasattr(getattr(model, "config", None), "use_cache") else {}
    return model(
        input_ids=ids, attention_mask=torch.ones_like(ids), output_hidden_states=True, **options
    )


def _starts_after_a_block(model):
    """Tell whether a model's first hidden state depends on the weights of its first block."""
    changed = copy.deepcopy(model)
    for name, weight in changed.named_parameters():
        if ".0." in name and "embed" not in name:
            weight.data = weight.data * 2
    before = _forward(model, [5, 6, 7]).hidden_states[0]
    after = _forward(changed, [5, 6, 7]).hidden_states[0]
    return not torch.allclose(before, after)


def reference(model, ids, lacks_embeddings):
    """Return one text's states, of shape (layers, tokens, width), without any hook."""
    output = _forward(model, ids)
    layers = list(output.hidden_states)
    if lacks_embeddings:
        blocks = model.config.get_text_config().num_hidden_layers
        embeddings = model.get_input_embeddings()(torch.tensor([ids]))
        layers = [embeddings, *layers[: blocks - 1], layers[-1]]
    last_state = getattr(output, "last_hidden_state", layers[-1])
    if last_state.shape == layers[-1].shape:  # Otherwise it is projected to another width.
        layers[-1] = last_state
    return torch.cat(layers).detach().numpy()


def _trials():
    """Yield a pooling and some stimuli: targets, short texts, mixed lengths and a text too long."""
    targets = []
    for start in ("", "there are ", "so the count of them all is "):
        for number in ("1", "10", "257"):
            span = (len(start), len(start + number))
            targets.append(Stimulus(f"{start}{number} more", span, "a text"))
    yield "target", targets

    rng = np.random.default_rng(0)
    for lengths in ([1, 2, 2, 3], [4, 9, 9, 17, 30, 31, 45], [5, 3 * POSITIONS]):
        texts = ["".join(rng.choice(list(string.ascii_lowercase), length)) for length in lengths]
        yield "mean", [Stimulus(text, None, "a text") for text in texts]


def _largest_error(job, stimuli, states, reader):
    """Return the largest error of any pooled vector, as a share of its length."""
    lacks_embeddings = _starts_after_a_block(reader)
    largest = 0.0
    for row, text in enumerate(job.tokens.encode(stimuli)):
        layers = reference(reader, text.ids, lacks_embeddings)
        for pooling, positions in zip(states.poolings, text.pools, strict=True):
            vectors = states.read(np.array([row]), pooling, slice(None))[0]
            expected = layers[:, list(positions)].mean(axis=1)
            if vectors.shape != expected.shape:
                return np.inf
            lengths = np.linalg.norm(expected, axis=-1).clip(1e-30)
            errors = np.linalg.norm(vectors - expected, axis=-1) / lengths
            largest = max(largest, float(errors.max()))
    return largest


def compare(name, folder):
    """Return "exact", "refused", "wrong" or "not built", with the error or the cause."""
    warnings.simplefilter("ignore")
    try:
        model = build(name, folder)
    except Exception as error:
        return "not built", f"{type(error).__name__}: {error}"
    try:
        reader = _text_reader(model)
    except Exception as error:
        reader, failure = None, f"{type(error).__name__}: {error}"

    largest_error = 0.0
    for pooling, stimuli in _trials():
        try:
            loader = ModelLoader(Checkpoint(Source(str(folder), device="cpu")))
            job = ExtractionJob(loader, pooling, None, Reporter(name, quiet()))
            states = job.extract(stimuli).states
        except LayerclaimsError as refusal:
            message = str(refusal).replace(str(folder), name)
            if reader is None:
                return "not built", f"{failure} (ours: {message})"
            return "refused", message
        if reader is None:
            return "wrong", f"there is no reference: {failure}"
        largest_error = max(largest_error, _largest_error(job, stimuli, states, reader))
    return "exact" if largest_error < 1e-4 else "wrong", f"{largest_error:.0e}"
