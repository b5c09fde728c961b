"""A model as sentence-transformers serves it. That library tokenizes, pools and runs its modules.

The last layer is the served embedding. The earlier ones take the same pooling, and none of the
later modules. A layer that is narrower than another is filled out with zeros.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerclaims.datasets.states import Stimulus
from layerclaims.errors import LayerclaimsError
from layerclaims.models import layout, loading, served_loading
from layerclaims.models.execution import Progress
from layerclaims.models.layout import Run
from layerclaims.models.network import Network
from layerclaims.models.prompts import Prompt
from layerclaims.models.strategies import PLAIN_STRATEGIES, Strategy
from layerclaims.models.tokens import Counts, Encoded
from layerclaims.models.tolerances import STATE_TOLERANCE, relative_errors
from layerclaims.models.work import Outcome, Work
from layerclaims.stats.arrays import Array

_TOKENIZED_AT_ONCE = 256
# The prompts that encode_query and encode_document look for, in order.
_PROMPT_NAMES: dict[str | None, tuple[str, ...]] = {
    "query": ("query",),
    "document": ("document", "passage", "corpus"),
}
_ROLE_NAMES = {name for names in _PROMPT_NAMES.values() for name in names}
# The greatest relative error against the library. Half precision agrees only as it rounds.
_TOLERANCES = {torch.float32: STATE_TOLERANCE, torch.float16: 5e-3, torch.bfloat16: 4e-2}


def _task(stimulus: Stimulus) -> dict[str, str]:
    """Return the keyword argument that tells the library a text's role, if it has one."""
    return {"task": stimulus.role} if stimulus.role else {}


def _rows_by_prompt(stimuli: Sequence[Stimulus]) -> list[list[int]]:
    """Group the stimuli that have one prompt and role, which the library can run together."""
    groups: dict[tuple[str | None, str | None], list[int]] = {}
    for row, stimulus in enumerate(stimuli):
        groups.setdefault((stimulus.prompt, stimulus.role), []).append(row)
    return list(groups.values())


class Served:
    """A backend of the runner that can do one kind of work: read the layers of whole texts.

    `select_layers` lists the layers to keep, given the number of the last.
    """

    checks_itself = False

    def __init__(
        self,
        checkpoint: loading.Checkpoint,
        max_tokens: int | None,
        device: torch.device,
        offload_folder: Path,
        say: Callable[[str], None],
        select_layers: Callable[[int], list[int]],
    ) -> None:
        self._source = checkpoint.source
        self.name = checkpoint.source.location
        self.model = served_loading.load(checkpoint, device, offload_folder, say)
        self.device = self.model.device
        self.dtype = getattr(torch, self._source.dtype)
        if max_tokens and max_tokens < (self.model.max_seq_length or max_tokens + 1):
            self.model.max_seq_length = max_tokens
        self._select_layers = select_layers
        self._widths: list[int] = []  # of every layer, once a text has run
        self._networks: list[Network] = []
        with suppress(LayerclaimsError):  # Only the served embedding can then be kept.
            transformers = self._modules("Transformer")
            self._networks = [Network.within(module.auto_model, "") for module in transformers]
        self._refuse_idle_adapter()

    def _refuse_idle_adapter(self) -> None:
        """Refuse a LoRA adapter whose weights are still the zeros with which it starts."""
        adapter_weights = []
        for name, weight in self.model.named_parameters():
            if "lora_B" in name and not weight.is_meta:
                adapter_weights.append(weight)
        if adapter_weights and not any(weight.any() for weight in adapter_weights):
            raise LayerclaimsError(
                f"{self.name}: its adapter changes nothing, as sentence-transformers loads it. "
                "Merge it into its base and save that, or name another pooling."
            )

    @property
    def transformer(self) -> Any:
        """The one transformer in the model, or the whole model if it has none or several."""
        return self._networks[0].model if len(self._networks) == 1 else self.model

    def facts(self) -> dict[str, Any]:
        """Gather what is known of the model once a text has run."""
        limit = self.model.max_seq_length
        last_layer = len(self._widths) - 1
        return {
            "widths": self._widths,
            "blocks": last_layer,
            "layers": self._select_layers(last_layer),
            "router": bool(self._modules("Router")),
            "limit": limit if limit and limit < loading.NO_LIMIT else None,
            "remarks": [] if last_layer else ["only its served embedding can be read, as layer 0"],
        }

    def _modules(self, class_name: str) -> list[Any]:
        return [module for module in self.model.modules() if type(module).__name__ == class_name]

    def _prompt(self, stimulus: Stimulus) -> str | None:
        """Choose a text's prompt. The library's empty ones must not hide declared ones."""
        if stimulus.prompt is not None:
            return stimulus.prompt
        names = list(_PROMPT_NAMES.get(stimulus.role, ()))
        if not (stimulus.role and self.model.default_prompt_name in _ROLE_NAMES):
            names.append(self.model.default_prompt_name)
        return next(filter(None, map(self.model.prompts.get, names)), None)

    def _features(self, stimuli: Sequence[Stimulus]) -> dict[str, Any]:
        """Tokenize texts that share a prompt and a role, into the library's own inputs."""
        texts = [stimulus.text for stimulus in stimuli]
        prompt = self._prompt(stimuli[0])
        return dict(self.model.preprocess(texts, prompt=prompt, **_task(stimuli[0])))

    def _ids(self, stimuli: Sequence[Stimulus]) -> list[list[int]]:
        """List the token ids that the library gives each text, without padding."""
        features = self._features(stimuli)
        if "attention_mask" not in features:  # Static embeddings pack all the texts into one row.
            return [self._features([stimulus])["input_ids"].tolist() for stimulus in stimuli]
        rows = zip(features["input_ids"], features["attention_mask"], strict=True)
        return [ids[mask > 0].tolist() for ids, mask in rows]

    def _was_cut(self, stimulus: Stimulus, ids: list[int]) -> bool:
        """Tell whether the library cut a text to its limit, given the ids that it kept."""
        if len(ids) < (self.model.max_seq_length or len(ids) + 1):
            return False
        text = (self._prompt(stimulus) or "") + stimulus.text
        uncut_ids = self.model.tokenizer(text, verbose=False)["input_ids"]
        if len(uncut_ids) > len(ids):
            return True
        # The library may add tokens of its own. The text was then cut if more words change nothing.
        longer = replace(stimulus, text=f"{stimulus.text} a")
        return uncut_ids != ids and self._ids([longer]) == [ids]

    def _refuse_unprompted(self, role: str | None) -> None:
        """Refuse texts with no prompt, if the model has some and does not say which is theirs."""
        prompts = {name: text for name, text in self.model.prompts.items() if text}
        is_told = self.model.default_prompt_name or (role and prompts.keys() & _ROLE_NAMES)
        if (self._modules("Router") and not role) or (prompts and not is_told):
            means = f"the prompts {prompts}" if prompts else "a router"
            raise LayerclaimsError(
                f"{self.name} embeds a text by its role, with {means}. Set its prompt: to a text, "
                'to a table with one for each side, or to "" for none.'
            )

    def encode(self, stimuli: Sequence[Stimulus]) -> list[Encoded]:
        """Tokenize as the library will, to count the tokens and to sort the texts by length."""
        for role in {stimulus.role for stimulus in stimuli if stimulus.prompt is None}:
            self._refuse_unprompted(role)
        unknown_token: Any = getattr(self.model.tokenizer, "unk_token_id", None)
        if unknown_token == getattr(self.model.tokenizer, "eos_token_id", None):
            unknown_token = None
        encoded = {}
        with self._source.explained():
            for rows in _rows_by_prompt(stimuli):
                for start in range(0, len(rows), _TOKENIZED_AT_ONCE):
                    chunk = [stimuli[row] for row in rows[start : start + _TOKENIZED_AT_ONCE]]
                    for stimulus, ids in zip(chunk, self._ids(chunk), strict=True):
                        was_cut = self._was_cut(stimulus, ids)
                        counts = Counts(len(ids), len(ids), was_cut, ids.count(unknown_token))
                        key = stimulus.key
                        encoded[stimulus] = Encoded(key, tuple(ids), ((0,),), counts, stimulus)
        return [encoded[stimulus] for stimulus in stimuli]

    def _layers(self, stimuli: Sequence[Stimulus]) -> Array:
        """Read texts that share a prompt, and return the shape (texts, layers, width)."""
        features = self._features(stimuli)
        for name, value in features.items():
            if isinstance(value, Tensor):
                features[name] = value.to(self.device)
        hidden_states: list[Tensor] = []
        poolings_used: list[Any] = []  # A router has a pooling on each of its routes.
        with ExitStack() as hooks:
            for network in self._networks:
                hooks.enter_context(network.capture_hidden_states(hidden_states.extend))
            for pooling in self._modules("Pooling"):
                note_use = pooling.register_forward_hook(
                    lambda used, *_: poolings_used.append(used)
                )
                hooks.enter_context(note_use)
            output = self.model(features, **_task(stimuli[0]))

        layers = []
        if poolings_used:
            for states in hidden_states[:-1]:
                pooled = poolings_used[0].forward(features | {"token_embeddings": states.float()})
                layers.append(pooled["sentence_embedding"])
        layers.append(output["sentence_embedding"][:, : self.model.truncate_dim].float())
        self._widths = [layer.shape[-1] for layer in layers]
        kept_layers = self._select_layers(len(layers) - 1)
        kept = np.zeros((len(stimuli), len(kept_layers), max(self._widths)), np.float32)
        for column, number in enumerate(kept_layers):
            kept[:, column, : self._widths[number]] = layers[number].cpu().numpy()
        return kept

    def _check_against_library(self, stimulus: Stimulus, layers: Array) -> None:
        """Raise unless the last of a text's layers is the embedding that the library gives it."""
        encode = getattr(self.model, f"encode_{stimulus.role}" if stimulus.role else "encode")
        prompt = self._prompt(stimulus) or ""
        expected = encode(stimulus.text, prompt=prompt, convert_to_tensor=True)
        error = relative_errors(layers[-1, : self._widths[-1]], expected.float().cpu().numpy())
        if error > _TOLERANCES[self.dtype]:
            raise LayerclaimsError(
                f"{self.name}: its embedding of {stimulus.where} differs from that of "
                f"sentence-transformers by {error:.1g}. Import that library's embeddings instead."
            )

    def strategies(self, work: Work, longest: int) -> list[Strategy]:
        return list(PLAIN_STRATEGIES)

    def execute(
        self,
        work: Work,
        prompts: Sequence[Prompt],
        strategy: Strategy,
        budget: int,
        progress: Progress = lambda _: None,
    ) -> Outcome:
        """Read each prompt's text. Texts that run alone must give the library's own embedding."""
        stimuli = [prompt.stimulus for prompt in prompts if prompt.stimulus]
        layers: dict[int, Array] = {}
        for rows in _rows_by_prompt(stimuli):
            runs = [Run(row, prompts[row], 0, ()) for row in rows]
            for batch in layout.plain_sequences(runs, strategy, budget, share_runs=False):
                batch_rows = [run.prompt_index for run in batch.runs]
                states = self._layers([stimuli[row] for row in batch_rows])
                layers.update(zip(batch_rows, states, strict=True))
        if not strategy.batches:
            self._check_against_library(stimuli[0], layers[0])
        count = len(prompts)
        states = np.stack([layers[row] for row in range(count)])[:, None, None]
        no_metric = np.full((count, 1), np.nan)
        return Outcome(no_metric, no_metric[:, 0], np.zeros((count, 1, 0)), [states])
