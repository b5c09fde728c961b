"""A metric of each run, from the logits at its spots."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from layerclaims.methods.interventions.aligning import Run
from layerclaims.stats.arrays import Array, floats


def columns_needed(metric: str, runs: Sequence[Run]) -> Array | None:
    """The few tokens whose logits are enough, if the softmax's normaliser cancels. Else None."""
    cancels = all(len(run.spots) == 1 and len(run.sizes) > run.answers for run in runs)
    if metric != "logprob" or not cancels:
        return None
    return np.unique([token for run in runs for _, token in run.terms])


def _starts(sizes: Sequence[int]) -> Array:
    return np.asarray(np.cumsum(sizes) - sizes)


def _numpy(values: Tensor) -> Array:
    return floats(values.float().cpu().numpy())


def compared(metric: str, runs: Sequence[Run], logits: Tensor, unedited: Tensor) -> Array:
    """The mean over each run's spots. `unedited` holds log-probabilities."""
    if metric == "agreement":
        each = logits.argmax(dim=-1) == unedited.argmax(dim=-1)
    else:
        gaps = logits.log_softmax(dim=-1, dtype=torch.float32).neg_().add_(unedited)
        each = gaps.mul_(unedited.exp_()).nan_to_num_(0, torch.inf).sum(dim=-1).clamp_min(0)
    counts = [len(run.spots) for run in runs]
    return floats(np.add.reduceat(_numpy(each), _starts(counts)) / counts)


def scored(metric: str, runs: Sequence[Run], logits: Tensor, columns: Array | None) -> Array:
    """`logits` has a row for each spot; and a column for each token, or for each of `columns`."""
    spots, tokens = np.array([term for run in runs for term in run.terms]).T
    spots += np.repeat(_starts([len(r.spots) for r in runs]), [len(r.terms) for r in runs])
    sizes, firsts = [n for run in runs for n in run.sizes], _starts([len(r.sizes) for r in runs])
    if metric == "accuracy":
        hits = floats(logits.argmax(dim=-1).cpu().numpy()[spots] == tokens)
        return floats(np.maximum.reduceat(np.add.reduceat(hits, _starts(sizes)) / sizes, firsts))
    terms = _numpy(logits[spots, tokens if columns is None else np.searchsorted(columns, tokens)])
    if columns is None:
        terms -= _numpy(logits.float().logsumexp(dim=-1))[spots]
    each = np.add.reduceat(terms, _starts(sizes))
    is_foil = np.array([place >= run.answers for run in runs for place in range(len(run.sizes))])
    answer, foil = (
        np.logaddexp.reduceat(np.where(others, -np.inf, each), firsts)
        for others in (is_foil, ~is_foil)
    )
    if metric == "probability":
        return floats(np.exp(answer) - np.exp(foil))
    if metric == "loss":
        return floats(-answer / [np.mean(run.sizes) for run in runs])
    return floats(answer - np.where(np.isneginf(foil), 0, foil))
