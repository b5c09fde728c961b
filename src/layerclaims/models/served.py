"""A model as sentence-transformers serves it. That library tokenizes, pools and runs its modules.

The last layer is the served embedding. The earlier ones take the same pooling, and none of the
later modules. A layer that is narrower than another is filled out with zeros.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from layerclaims.datasets.states import Stimulus
from layerclaims.errors import LayerclaimsError, Remark
from layerclaims.models import loading, served_loading
from layerclaims.models.batching import Batch
from layerclaims.models.network import Network
from layerclaims.models.passes import Pass
from layerclaims.models.request import Request
from layerclaims.models.runner import TOLERANCES, relative_error
from layerclaims.models.tokens import Counts, Encoded

_CHUNK = 256  # texts that are tokenized at once
# The prompts that encode_query and encode_document look for, in order.
_PROMPT_NAMES: dict[str | None, tuple[str, ...]] = {
    "query": ("query",),
    "document": ("document", "passage", "corpus"),
}
_ROLE_NAMES = {name for names in _PROMPT_NAMES.values() for name in names}


def _task(stimulus: Stimulus) -> dict[str, str]:
    return {"task": stimulus.role} if stimulus.role else {}


class Served:
    def __init__(
        self,
        checkpoint: loading.Checkpoint,
        max_tokens: int | None,
        device: torch.device,
        scratch: Path,
        say: Callable[[str], None],
        request: Request | None = None,
    ) -> None:
        self.source = checkpoint.source
        self.model = served_loading.load(checkpoint, device, scratch, say)
        self.device, self.dtype = self.model.device, getattr(torch, self.source.dtype)
        if max_tokens and max_tokens < (self.model.max_seq_length or max_tokens + 1):
            self.model.max_seq_length = max_tokens
        self.request = request
        self.widths: list[int] = []  # these two are known once a text has run
        self.layers: list[int] = []
        self._poolings = self._of_type("Pooling")
        self._networks: list[Network] = []
        with suppress(LayerclaimsError):  # then only the served embedding is kept
            self._networks = [
                Network.within(each.auto_model, "") for each in self._of_type("Transformer")
            ]
        self.network = self._networks[0] if len(self._networks) == 1 else None
        adapter = [p for n, p in self.model.named_parameters() if "lora_B" in n and not p.is_meta]
        if adapter and not any(each.any() for each in adapter):
            raise LayerclaimsError(
                f"{self.source.location}: its adapter changes nothing, as sentence-transformers "
                "loads it. Merge it into its base and save that, or name another pooling."
            )

    def facts(self) -> dict[str, Any]:
        """What is known once a text has run."""
        limit = self.model.max_seq_length
        return {
            "widths": self.widths,
            "blocks": len(self.widths) - 1,
            "router": bool(self._of_type("Router")),
            "limit": limit if limit and limit < loading.NO_LIMIT else None,
        }

    def _of_type(self, name: str) -> list[Any]:
        return [each for each in self.model.modules() if type(each).__name__ == name]

    def _prompt(self, stimulus: Stimulus) -> str | None:
        """The library fills in empty prompts for both roles, which must not hide those declared."""
        if stimulus.prompt is not None:
            return stimulus.prompt
        names, default = [*_PROMPT_NAMES.get(stimulus.role, ())], self.model.default_prompt_name
        if not (stimulus.role and default in _ROLE_NAMES):
            names.append(default)
        return next(filter(None, map(self.model.prompts.get, names)), None)

    def _features(self, stimuli: Sequence[Stimulus]) -> dict[str, Any]:
        texts = [each.text for each in stimuli]
        return dict(
            self.model.preprocess(texts, prompt=self._prompt(stimuli[0]), **_task(stimuli[0]))
        )

    def _by_prompt(self, stimuli: Sequence[Stimulus]) -> Iterator[list[int]]:
        for way in dict.fromkeys((each.prompt, each.role) for each in stimuli):
            yield [row for row, each in enumerate(stimuli) if (each.prompt, each.role) == way]

    def _ids(self, stimuli: Sequence[Stimulus]) -> list[list[int]]:
        found = self._features(stimuli)
        if "attention_mask" not in found:  # static embeddings pack all the texts into one row
            return [self._features([each])["input_ids"].tolist() for each in stimuli]
        return [
            ids[mask > 0].tolist()
            for ids, mask in zip(found["input_ids"], found["attention_mask"], strict=True)
        ]

    def _was_cut(self, stimulus: Stimulus, ids: list[int]) -> bool:
        if len(ids) < (self.model.max_seq_length or len(ids) + 1):
            return False
        longer = replace(stimulus, text=f"{stimulus.text} a")
        whole = self.model.tokenizer((self._prompt(stimulus) or "") + stimulus.text, verbose=False)
        if len(whole["input_ids"]) > len(ids):
            return True
        return whole["input_ids"] != ids and self._ids([longer]) == [ids]

    def _refuse_unprompted(self, role: str | None) -> None:
        """For texts with no prompt, if the model has some and does not say which is theirs."""
        named = {name: text for name, text in self.model.prompts.items() if text}
        is_told = self.model.default_prompt_name or (role and named.keys() & _ROLE_NAMES)
        if (self._of_type("Router") and not role) or (named and not is_told):
            raise LayerclaimsError(
                f"{self.source.location} embeds a text by its role, with "
                f"{f'the prompts {named}' if named else 'a router'}. Set its prompt: to a text, "
                'to a table with one for each side, or to "" for none.'
            )

    def encode(self, stimuli: Sequence[Stimulus]) -> list[Encoded]:
        for role in {each.role for each in stimuli if each.prompt is None}:
            self._refuse_unprompted(role)
        unknown: Any = getattr(self.model.tokenizer, "unk_token_id", None)
        found = {}
        if unknown == getattr(self.model.tokenizer, "eos_token_id", None):
            unknown = None
        with self.source.explained():
            for rows in self._by_prompt(stimuli):
                for start in range(0, len(rows), _CHUNK):
                    own = [stimuli[row] for row in rows[start : start + _CHUNK]]
                    for each, ids in zip(own, self._ids(own), strict=True):
                        counts = Counts(
                            len(ids), len(ids), self._was_cut(each, ids), ids.count(unknown)
                        )
                        found[each] = Encoded(each.key, tuple(ids), ((0,),), counts, each)
        return [found[each] for each in stimuli]

    def _layers(self, stimuli: Sequence[Stimulus]) -> Tensor:
        """Shape (texts, layers, width), for texts that share a prompt."""
        hidden: list[Tensor] = []
        ran: list[Any] = []
        features = self._features(stimuli)
        features = {
            k: v.to(self.device) if isinstance(v, Tensor) else v for k, v in features.items()
        }
        with ExitStack() as hooks:
            for network in self._networks:
                hooks.enter_context(network.capture_hidden_states(hidden.extend))
            for pooling in self._poolings:
                hooks.enter_context(
                    pooling.register_forward_hook(lambda module, *_: ran.append(module))
                )
            output = self.model(features, **_task(stimuli[0]))
        embedding = output["sentence_embedding"][:, : self.model.truncate_dim]
        layers = [
            ran[0].forward({**features, "token_embeddings": each.float()})["sentence_embedding"]
            for each in (hidden[:-1] if ran else ())
        ]
        layers.append(embedding.float())
        self.widths = [each.shape[-1] for each in layers]
        last = len(layers) - 1  # which is always kept, to be checked against the library
        self.layers = (
            self.request.including(-1).select(last) if self.request else [*range(last + 1)]
        )
        filled = (
            torch.nn.functional.pad(layers[n], (0, max(self.widths) - self.widths[n]))
            for n in self.layers
        )
        return torch.stack([each.cpu() for each in filled], dim=1)

    def candidates(self, *, targets: bool) -> list[Pass]:
        return [self.padded, self.alone]

    def padded(self, batch: Batch) -> Tensor:
        stimuli = [each.stimulus for each in batch]
        groups = list(self._by_prompt(stimuli))
        found = torch.cat([self._layers([stimuli[row] for row in rows]) for rows in groups])
        return found[torch.tensor([row for rows in groups for row in rows]).argsort(), None]

    def alone(self, batch: Batch) -> Tensor:
        """Each text by itself, which must give what the library's own `encode` gives."""
        found = torch.cat([self.padded([each]) for each in batch])
        stimulus = batch[0].stimulus
        encode = getattr(self.model, f"encode_{stimulus.role}" if stimulus.role else "encode")
        expected = encode(
            stimulus.text, prompt=self._prompt(stimulus) or "", convert_to_tensor=True
        )
        error = relative_error(found[0, 0, -1, : self.widths[-1]], expected.float().cpu())
        if error > TOLERANCES[self.dtype]:
            raise LayerclaimsError(
                f"{self.source.location}: its embedding of {stimulus.where} differs from that of "
                f"sentence-transformers by {error:.1g}. Import that library's embeddings instead."
            )
        return found

    def remarks(self) -> Iterator[Remark]:
        if len(self.widths) == 1:
            yield Remark("only its served embedding can be read, as layer 0")
