"""Where a block's parts write to the residual stream. They are found by watching it run.

A site is believed only if its output is what the stream gains, to within rounding.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from layerclaims.errors import LayerclaimsError
from layerclaims.models.network import Network

Change = Callable[[Tensor], Tensor]  # of one row for each token of a batch
_ATTENTION = re.compile(r"(.*\.)?(self_?)?att(n|ention)")
_MLP = re.compile(r"mlp|ffn?|feed_forward|(block_sparse_)?moe")
_TEXTS, _TOKENS = 2, 7


class _Call(NamedTuple):
    name: str
    module: nn.Module
    given: Tensor | None
    made: Tensor | None

    @property
    def is_linear(self) -> bool:
        return getattr(getattr(self.module, "weight", None), "ndim", 0) == 2


class _Parts(NamedTuple):
    """Of one block. Each chain ends with the module whose output is added to the stream."""

    attention: Sequence[nn.Module] = ()  # from its output projection
    mlp: Sequence[nn.Module] = ()
    width: int = 0  # of that projection's input
    adds_up: bool = False  # whether the block's output is its input plus these two
    scale: float = 1  # by which the block multiplies each of the two before it adds them


def first_input(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else kwargs.get("hidden_states", kwargs.get("x"))


def _first(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) and output else output


def with_first(output: Any, first: Any) -> Any:
    return (first, *output[1:]) if isinstance(output, tuple | list) else first


def _by_token(x: Any) -> Tensor | None:
    is_by_token = isinstance(x, Tensor) and x.shape[:-1] in ((_TEXTS, _TOKENS), (_TEXTS * _TOKENS,))
    return x.reshape(_TEXTS * _TOKENS, -1).cpu().clone() if is_by_token else None


def _is_sum(total: Tensor | None, *terms: Tensor | None) -> bool:
    known = [each for each in terms if each is not None]
    if total is None or len(known) < len(terms) or any(t.shape != total.shape for t in known):
        return False
    rounding = 4 * max(torch.finfo(each.dtype).eps for each in (total, *known))
    stacked = torch.stack([each.float() for each in known])
    error = (stacked.sum(dim=0) - total.float()).norm(dim=-1)
    return bool((error <= rounding * stacked.norm(dim=-1).sum(dim=0)).all())


def _scale_of_sum(block: _Call, attention: Tensor | None, mlp: Tensor | None) -> float | None:
    """Find the factor by which a block scales two parts before it adds them, as Granite does."""
    if block.made is None or block.given is None or attention is None or mlp is None:
        return None
    if not block.made.shape == block.given.shape == attention.shape == mlp.shape:
        return None
    gain, parts = block.made.double() - block.given.double(), attention.double() + mlp.double()
    scale = float((gain * parts).sum() / (parts * parts).sum())  # by least squares
    return scale if _is_sum(block.made, block.given, scale * attention, scale * mlp) else None


def _chains(start: _Call, calls: Sequence[_Call]) -> Iterator[list[_Call]]:
    """A module alone, and then with each norm that takes its output in turn."""
    yield (chain := [start])
    for call in calls[[each.module for each in calls].index(start.module) + 1 :]:
        is_norm = "norm" in type(call.module).__name__.lower()
        if is_norm and _is_sum(call.given, chain[-1].made):
            yield (chain := [*chain, call])


def _parts(calls: Sequence[_Call]) -> _Parts:
    """`calls` are in the order in which they ended, so the last is the block's own."""
    block, names = calls[-1], [each.name for each in calls]
    inner = [c for c in calls[:-1] if names.count(c.name) == 1 and c.made is not None]
    fitting = [c for c in inner if getattr(c.made, "shape", 0) == getattr(block.made, "shape", 1)]
    home = min(filter(_ATTENTION.fullmatch, names), key=len, default="?") + "."
    linear = [each for each in fitting if each.is_linear and each.given is not None]
    projections = [each for each in linear if each.name.startswith(home)][-1:]
    starts = [each for each in fitting if _MLP.fullmatch(each.name)]
    starts += [each for each in linear if not each.name.startswith(home)][-1:]
    attentions, mlps = (
        [c for s in own for c in _chains(s, inner)] for own in (projections, starts)
    )

    def found(attention: Sequence[_Call], mlp: Sequence[_Call], *, adds_up: bool) -> _Parts:
        given = attention[0].given if attention else None
        modules = ([each.module for each in chain] for chain in (attention, mlp))
        return _Parts(
            next(modules), next(modules), 0 if given is None else given.shape[-1], adds_up
        )

    for attention, mlp in itertools.product(attentions, mlps):
        if _is_sum(block.made, block.given, attention[-1].made, mlp[-1].made):
            return found(attention, mlp, adds_up=True)
    for attention, mlp in itertools.product(attentions, mlps):
        scale = _scale_of_sum(block, attention[-1].made, mlp[-1].made)
        if scale is not None:
            return found(attention, mlp, adds_up=True)._replace(scale=scale)
    # As in BERT, a norm may take each sum, and its output is then the stream.
    norms = [each for each in inner if "norm" in type(each.module).__name__.lower()]
    for attention, mlp, (one, two) in itertools.product(
        attentions, mlps, itertools.combinations(norms, 2)
    ):
        if _is_sum(one.given, block.given, attention[-1].made) and _is_sum(block.made, two.made):
            if _is_sum(two.given, one.made, mlp[-1].made):
                return found(attention, mlp, adds_up=False)
    return _Parts()


class Sites:
    """Those of one model. The residual stream at one block past the last is that one's output."""

    def __init__(self, network: Network, name: str) -> None:
        self.network, self.blocks = network, network.blocks
        self.name = f"{name} ({network.config.model_type})"
        self.heads = getattr(network.config, "num_attention_heads", None)
        self.outputs: dict[nn.Module, Any] = {}  # what each block returned

    @functools.cached_property
    @torch.inference_mode()
    def parts(self) -> list[_Parts]:
        calls: list[list[_Call]] = [[] for _ in self.blocks]
        given: dict[nn.Module, Tensor | None] = {}

        def before(module: nn.Module, args: Any, kwargs: Any) -> None:
            given[module] = _by_token(first_input(args, kwargs))

        def after(own: list[_Call], name: str, module: nn.Module, _: Any, output: Any) -> None:
            own.append(_Call(name, module, given[module], _by_token(_first(output))))
            self.outputs |= {} if name else {module: output}

        ids = torch.arange(5, 5 + _TEXTS * _TOKENS, device=self.network.device).view(_TEXTS, -1)
        with ExitStack() as hooks:
            for block, own in zip(self.blocks, calls, strict=True):
                for name, module in block.named_modules():
                    hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                    keep = functools.partial(after, own, name)
                    hooks.enter_context(module.register_forward_hook(keep))
            self.network.call({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
        return [_parts(own) if own else _Parts() for own in calls]

    def refusal(self, site: str, cause: str) -> LayerclaimsError:
        return LayerclaimsError(
            f"{self.name} has no site {site!r} that layerclaims can vouch for, as {cause}. Use "
            "another site or model, or a measurement with hooks of your own."
        )

    def require(self, site: str, *, direct: bool = False) -> None:
        if not self.blocks or len(set(self.blocks)) < len(self.blocks):
            raise self.refusal(site, "it has no list of blocks that each run once")
        if site in ("residual", "block") and not direct:
            return
        if not all(each.attention for each in self.parts):
            raise self.refusal(site, "its attention and MLP do not add up to what a block writes")
        if direct and not all(each.adds_up for each in self.parts):
            raise LayerclaimsError(
                f"{self.name} normalises the stream in each block, so no part reaches the logits "
                "directly. Drop direct."
            )
        widths, heads = {each.width for each in self.parts}, self.heads
        if site == "heads" and not (type(heads) is int and [w % heads for w in widths] == [0]):
            raise self.refusal(site, "its blocks do not all have the same heads")

    def written(self, site: str, block: int, x: Tensor) -> Tensor:
        """What a block adds to the stream for this state of a site."""
        for module in self.parts[block].attention if site == "heads" else ():
            x = module(x)
        return x if site == "block" else x * self.parts[block].scale

    @contextmanager
    def hooked(self, site: str, block: int, change: Change) -> Iterator[None]:
        """Pass a site's state through `change`, in the one forward pass within the context."""
        fired, inputs = [], []

        def changed(x: Tensor) -> Tensor:
            fired.append(True)
            return change(x.reshape(-1, x.shape[-1])).view(x.shape)

        def before(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
            if site == "block":
                return inputs.append(first_input(args, kwargs).clone())
            x, name = changed(first_input(args, kwargs)), "x" if "x" in kwargs else "hidden_states"
            return ((x, *args[1:]), kwargs) if args else (args, kwargs | {name: x})

        def after(_: nn.Module, args: Any, output: Any) -> Any:
            x = _first(output)
            return with_first(output, inputs[0] + changed(x - inputs[0]) if inputs else changed(x))

        is_last = block == len(self.blocks)
        module = self.blocks[block - is_last]
        if site not in ("residual", "block"):
            own = self.parts[block]
            module = own.mlp[-1] if site == "mlp" else own.attention[0 if site == "heads" else -1]
        is_input = site in ("residual", "heads") and not is_last
        with ExitStack() as hooks:
            if is_input or site == "block":
                hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
            if not is_input:
                hooks.enter_context(module.register_forward_hook(after))
            yield
        if len(fired) != 1:
            raise self.refusal(site, f"the hook of block {block} fired {len(fired)} times")


class AtSite(Network):
    """A model whose layers are the states of one site, block by block."""

    def __init__(self, network: Network, site: str, name: str) -> None:
        vars(self).update(vars(network))
        self._sites, self._site = Sites(network, name), site
        self._sites.require(site)
        self.depth, self.blocks, self.projects = len(network.blocks) - 1, (), False

    def hidden(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        found: list[Tensor] = []

        def keep(x: Tensor) -> Tensor:
            found.append(x.view(*inputs["input_ids"].shape, -1).clone())
            return x

        with ExitStack() as hooks:
            for block in range(self.depth + 1):
                hooks.enter_context(self._sites.hooked(self._site, block, keep))
            self.call(inputs)
        return found
