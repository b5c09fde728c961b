"""Check that a model does what an experiment relies on, before the experiment runs.

The runner compares fast strategies with plain ones, but both use the same hooks. These checks test
the hooks themselves, on two short texts, against what must be true of any language model.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from layerclaims.errors import LayerclaimsError
from layerclaims.models import devices
from layerclaims.models.hooked_model import HookedModel
from layerclaims.models.metrics import AnswerMetric
from layerclaims.models.network import too_large
from layerclaims.models.passes import Passes
from layerclaims.models.precision import Float32Arithmetic
from layerclaims.models.prompts import Prompt, Scoring, Target, TokenTree
from layerclaims.models.strategies import FULL_PASSES
from layerclaims.models.tolerances import LOGIT_TOLERANCE
from layerclaims.models.work import Condition, EditedTokens, Outcome, Point, SiteEdit, Work

_TEXT = tuple(range(5, 12))
_SOURCE = (5, *range(12, 18))  # It starts as the text does, which shows whether a model is causal.
_ANSWER = 5


def _trial_prompt(ids: tuple[int, ...], source: Prompt | None = None) -> Prompt:
    scoring = Scoring(nodes=(len(ids) - 1,), answers=((Target(0, _ANSWER),),))
    return Prompt("A trial text", TokenTree(ids), [range(len(ids))], scoring, source)


def _copy(point: Point, *, from_source: bool) -> SiteEdit:
    def copied(_: Tensor, tokens: EditedTokens) -> Tensor:
        return tokens.in_source(point) if from_source else tokens.unedited(point)

    return SiteEdit(point, 0, copied)


def _run(model: HookedModel, conditions: Sequence[Condition]) -> Outcome:
    work = Work(conditions, metric=AnswerMetric("logprob"))
    prompt = _trial_prompt(_TEXT, source=_trial_prompt(_SOURCE))
    return Passes(model).execute(work, [prompt], FULL_PASSES, budget=1000)


def _agree(values: object, expected: object) -> bool:
    return bool(np.allclose(np.asarray(values), np.asarray(expected), 1e-5, LOGIT_TOLERANCE))


def _check_logits(model: HookedModel, *, causal: bool) -> None:
    name = model.sites.name
    ids = torch.tensor([_TEXT, _SOURCE], device=model.network.device)
    logits = model.model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits.float()
    if causal != torch.allclose(logits[0, 0], logits[1, 0], rtol=1e-4, atol=1e-5):
        kind = "causal" if causal else "masked"
        raise LayerclaimsError(f"{name} does not read as a {kind} model does. Use another model.")
    outcome = _run(model, [])
    expected = logits[:, -1].log_softmax(dim=-1)[:, _ANSWER].tolist()
    if not _agree([outcome.values[0, 0], outcome.source_values[0]], expected):
        raise LayerclaimsError(
            f"{name} does not make its logits token by token with its output embeddings. Use "
            "another model, or a measurement with hooks of your own."
        )


def _check_site(model: HookedModel, site: str) -> None:
    sites = model.sites
    conditions = []
    for block in sorted({0, sites.depth // 2, sites.depth}):
        conditions.append(Condition([_copy(Point("residual", block), from_source=True)]))
    own_states = [_copy(Point(site, block), from_source=False) for block in range(sites.depth)]
    outcome = _run(model, [*conditions, Condition(own_states)])
    unedited, *patched, with_own_states = outcome.values[0]
    if not _agree(patched, outcome.source_values[0]):
        raise sites.refusal(
            site, "patching the whole residual stream did not reproduce the source prompt's logits"
        )
    if not _agree(with_own_states, unedited):
        raise sites.refusal(site, "patching a prompt with its own states changed its logits")


def check_language_model(model: HookedModel, sites: Iterable[str], *, causal: bool) -> None:
    """Refuse a model whose logits, or any of these sites, fail the check. Each is checked once."""
    if model.head is None:
        raise LayerclaimsError(
            f"{model.sites.name} has no language-model head. Load it with AutoModelForCausalLM or "
            "AutoModelForMaskedLM."
        )
    for site in [None, *sorted(sites)]:
        if site in model.checked_sites:
            continue
        try:
            if site is not None:
                model.sites.require(site)  # The parts are found in the model's own precision.
            with torch.no_grad(), Float32Arithmetic():
                if site is None:
                    _check_logits(model, causal=causal)
                else:
                    _check_site(model, site)
        except LayerclaimsError:
            raise
        except Exception as error:  # Architectures refuse a hook in many ways.
            if devices.is_out_of_memory(error):
                raise too_large() from error
            cause = f"it fails under a hook ({error!s:.100})"
            raise model.sites.refusal(site or "logits", cause) from error
        model.checked_sites.add(site)
