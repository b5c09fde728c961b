"""Check that a model does what an experiment relies on, before the experiment runs.

The runner compares fast strategies with plain ones, but both use the same hooks. These checks test
the hooks themselves, on two short texts, against what must be true of any language model.
"""

from collections.abc import Collection, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from layerclaims.errors import LayerclaimsError
from layerclaims.models import devices
from layerclaims.models.hooked_model import HookedModel
from layerclaims.models.metrics import AnswerMetric
from layerclaims.models.network import too_large
from layerclaims.models.passes import Passes
from layerclaims.models.precision import HALF_PRECISION, Float32Arithmetic, rounding_conditions
from layerclaims.models.prompts import Prompt, ScoredToken, Scoring, TokenTree
from layerclaims.models.strategies import FULL_PASSES, ONE_AT_A_TIME
from layerclaims.models.tolerances import LOGIT_TOLERANCE, edit_sizes
from layerclaims.models.work import Condition, EditedTokens, Point, SiteEdit, Work

_TEXT = tuple(range(5, 12))
_SOURCE = (5, *range(12, 18))  # It starts as the text does, which shows whether a model is causal.
_ANSWER = 5
# A typical error above this leaves too little room for the worst of many cells.
_MOST_ROUNDING = LOGIT_TOLERANCE / 20


def _trial_prompt(ids: tuple[int, ...], source: Prompt | None = None) -> Prompt:
    scoring = Scoring(nodes=(len(ids) - 1,), answers=((ScoredToken(0, _ANSWER),),))
    return Prompt("A trial text", TokenTree(ids), [range(len(ids))], scoring, source)


def trial_prompt() -> Prompt:
    """Make a short prompt with a source. Its one place is all of its tokens."""
    return _trial_prompt(_TEXT, source=_trial_prompt(_SOURCE))


def _patch(point: Point, *, from_source: bool) -> SiteEdit:
    """Make an edit that writes in a point's states from the source, or from the unedited run."""

    def copied(_: Tensor, tokens: EditedTokens) -> Tensor:
        return tokens.in_source(point) if from_source else tokens.unedited(point)

    return SiteEdit(point, 0, copied)


def _agree(values: object, expected: object) -> bool:
    return bool(np.allclose(np.asarray(values), np.asarray(expected), 1e-5, LOGIT_TOLERANCE))


def _check_causality(model: HookedModel, *, causal: bool) -> list[float]:
    """Refuse a model that is not causal, or not masked, as `causal` says it should be.

    This runs the model with no hook. Return that pass's metric for the text and for the source.
    """
    ids = torch.tensor([_TEXT, _SOURCE], device=model.network.device)
    logits = model.model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits.float()
    if causal != torch.allclose(logits[0, 0], logits[1, 0], rtol=1e-4, atol=1e-5):
        kind = "causal" if causal else "masked"
        raise LayerclaimsError(
            f"{model.sites.name} does not read as a {kind} model does. Use another model."
        )
    model.network.is_causal = causal
    return list(logits[:, -1].log_softmax(dim=-1)[:, _ANSWER].tolist())


def _check_site(model: HookedModel, site: str | None, expected: Sequence[float]) -> None:
    """Check the logits, and patches at a site unless it is None. Measure rounding too.

    `expected` has the metric of the text and of the source, from a pass with no hook. Patching a
    prompt with its own states must change nothing, and patching its whole residual stream from the
    source must give the source's metric.
    """
    sites = model.sites
    conditions = []
    if site is not None:
        own_states = [_patch(Point(site, block), from_source=False) for block in range(sites.depth)]
        conditions.append(Condition(own_states))
        for block in sorted({0, sites.depth // 2, sites.depth}):
            conditions.append(Condition([_patch(Point("residual", block), from_source=True)]))
    measures_rounding = model.network.has_block_list and model.network.dtype == torch.float32
    nudges = rounding_conditions(place=0) if measures_rounding else []
    work = Work([*conditions, *nudges], metric=AnswerMetric("logprob"))
    prompt = trial_prompt()
    try:
        outcome = Passes(model).execute(work, [prompt], FULL_PASSES, budget=1000)
    except Exception as error:
        if not devices.is_out_of_memory(error):
            raise
        outcome = Passes(model).execute(work, [prompt], ONE_AT_A_TIME, budget=1)

    if nudges:
        rounding_error = edit_sizes(outcome)[0, len(conditions) :].mean()
        model.amplifies_rounding = bool(rounding_error > _MOST_ROUNDING)
    values = outcome.values[0, : 1 + len(conditions)]
    source_value = outcome.source_values[0]
    if not _agree([values[0], source_value], expected):
        raise LayerclaimsError(
            f"{sites.name} does not make its logits token by token with its output embeddings. Use "
            "another model, or a measurement with hooks of your own."
        )
    if site is not None and not _agree(values[1], values[0]):
        raise sites.refusal(site, "patching a prompt with its own states changed its logits")
    if site is not None and not _agree(values[2:], source_value):
        raise sites.refusal(
            site, "patching the whole residual stream did not reproduce the source prompt's logits"
        )


def check_language_model(model: HookedModel, sites: Collection[str], *, causal: bool) -> None:
    """Refuse a model whose logits, or any of these sites, fail the check. Each is checked once."""
    if model.head is None:
        raise LayerclaimsError(
            f"{model.sites.name} has no language-model head. Load it with AutoModelForCausalLM or "
            "AutoModelForMaskedLM."
        )
    wanted: list[str | None] = [*sorted(sites)] or [None]
    for site in wanted:
        if site in model.checked_sites:
            continue
        try:
            if site is not None:
                model.sites.require(site)  # The parts are found in the model's own precision.
            is_half = model.network.dtype in HALF_PRECISION
            with torch.no_grad(), Float32Arithmetic() if is_half else nullcontext():
                expected = _check_causality(model, causal=causal)
                _check_site(model, site, expected)
        except LayerclaimsError:
            raise
        except Exception as error:  # Architectures refuse a hook in many ways.
            if devices.is_out_of_memory(error):
                raise too_large() from error
            cause = f"it fails under a hook ({error!s:.100})"
            raise model.sites.refusal(site or "logits", cause) from error
        model.checked_sites |= {None, site}
