"""The built-in metrics. Those that are smooth can be differentiated with respect to the logits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from layerclaims.models.prompts import Prompt, ScoredToken, Scoring
from layerclaims.models.work import Predictions


def scorings_of(prompts: Sequence[Prompt]) -> list[Scoring]:
    """List each prompt's scoring, with an empty one for a prompt that is not scored."""
    return [prompt.scoring or Scoring(()) for prompt in prompts]


def in_float64(values: Tensor) -> Tensor:
    """Convert values to float64 on the CPU, since some devices have no float64."""
    return values.cpu().double()


def sum_by_group(values: Tensor, group_sizes: Sequence[int]) -> Tensor:
    """Sum consecutive groups along the first axis of a tensor on the CPU."""
    groups = torch.from_numpy(np.repeat(np.arange(len(group_sizes)), group_sizes))
    return values.new_zeros(len(group_sizes), *values.shape[1:]).index_add(0, groups, values)


def mean_by_run(values: Tensor, prompts: Sequence[Prompt]) -> Tensor:
    """Average values of shape (scored nodes,) over each run's scored nodes."""
    counts = [len(prompt.scored_nodes) for prompt in prompts]
    return sum_by_group(in_float64(values), counts) / torch.tensor(counts)


class _Continuations:
    """The answers of a batch of runs, or their foils, with where to look up each token.

    Attributes
    ----------
    logit_rows, tokens : For each token of each continuation, its row of the logits and its id.
    lengths : The number of tokens in each continuation.
    counts : The number of continuations in each run.
    """

    def __init__(self, predictions: Predictions, *, foils: bool = False) -> None:
        self._predictions = predictions
        self.logit_rows: list[int] = []
        self.tokens: list[int] = []
        self.lengths: list[int] = []
        self.counts: list[int] = []
        first_row = 0
        for scoring in scorings_of(predictions.prompts):
            continuations = scoring.foils if foils else scoring.answers
            self.counts.append(len(continuations))
            for targets in continuations:
                self._add(targets, first_row)
            first_row += len(scoring.nodes)

    def _add(self, targets: Sequence[ScoredToken], first_row: int) -> None:
        self.lengths.append(len(targets))
        for scored_index, token in targets:
            self.logit_rows.append(first_row + scored_index)
            self.tokens.append(token)

    def _by_run(self, values: Tensor) -> Tensor:
        """Arrange a value for each continuation as (runs, most continuations), filled with -inf."""
        is_present = torch.arange(max(self.counts)) < torch.tensor(self.counts)[:, None]
        return values.new_full(is_present.shape, -torch.inf).masked_scatter(is_present, values)

    def log_probability(self, normalisers: Tensor) -> Tensor:
        """Return the log of each run's total probability of these continuations.

        `normalisers` has the log-sum-exp of each row of the logits, or zeros where that cancels.
        """
        columns = self.tokens
        if self._predictions.columns is not None:
            columns = np.searchsorted(self._predictions.columns, self.tokens).tolist()
        logits = in_float64(self._predictions.logits[self.logit_rows, columns])
        by_continuation = sum_by_group(logits - normalisers[self.logit_rows], self.lengths)
        return self._by_run(by_continuation).logsumexp(dim=1)

    def accuracy(self) -> Tensor:
        """Return the share of tokens that are the top prediction, in each run's best answer."""
        top_tokens = self._predictions.logits.argmax(dim=-1).cpu()
        hits = (top_tokens[self.logit_rows] == torch.tensor(self.tokens)).double()
        shares = sum_by_group(hits, self.lengths) / torch.tensor(self.lengths)
        return self._by_run(shares).amax(dim=1)

    def mean_length(self) -> Tensor:
        """Return the mean number of tokens in each run's continuations."""
        lengths = torch.tensor(self.lengths, dtype=torch.float64)
        return sum_by_group(lengths, self.counts) / torch.tensor(self.counts)


@dataclass(frozen=True)
class AnswerMetric:
    """A metric of the answers' tokens: "logprob", "probability", "loss" or "accuracy".

    The first two subtract the foils' value from the answers', if there are foils.
    """

    name: str
    compares = False

    def tokens_needed(self, prompts: Sequence[Prompt]) -> set[int] | None:
        """Return the answers' and foils' tokens if their logits are enough, or else None.

        They are enough for a difference of log-probabilities at one node, where the softmax's
        normaliser cancels.
        """
        if self.name != "logprob":
            return None
        tokens: set[int] = set()
        for scoring in scorings_of(prompts):
            if len(scoring.nodes) != 1 or not scoring.foils:
                return None
            for targets in (*scoring.answers, *scoring.foils):
                tokens.update(target.token for target in targets)
        return tokens

    def __call__(self, predictions: Predictions) -> Tensor:
        answers = _Continuations(predictions)
        if self.name == "accuracy":
            return answers.accuracy()
        if predictions.columns is None:
            normalisers = in_float64(predictions.logits.logsumexp(dim=-1))
        else:
            normalisers = torch.zeros(len(predictions.logits), dtype=torch.float64)
        values = answers.log_probability(normalisers)
        if self.name == "loss":
            return -values / answers.mean_length()
        foils = _Continuations(predictions, foils=True)
        if not foils.tokens:
            return values.exp() if self.name == "probability" else values
        foil_values = foils.log_probability(normalisers)
        if self.name == "probability":
            return values.exp() - foil_values.exp()
        return values - foil_values


@dataclass(frozen=True)
class ComparingMetric:
    """A comparison with the unedited run, averaged over the scored nodes: "kl" or "agreement"."""

    name: str
    compares = True

    def tokens_needed(self, prompts: Sequence[Prompt]) -> None:
        return None

    def __call__(self, predictions: Predictions) -> Tensor:
        logits, unedited = predictions.logits, predictions.unedited
        assert unedited is not None
        if self.name == "agreement":
            by_node = (logits.argmax(dim=-1) == unedited.argmax(dim=-1)).float()
        else:
            terms = (unedited - logits.log_softmax(dim=-1)).mul_(unedited.exp())
            # A token that the unedited run rules out adds nothing, though its term is NaN.
            by_node = terms.masked_fill_(unedited.isneginf(), 0).sum(dim=-1).clamp_min(0)
        return mean_by_run(by_node, predictions.prompts)


def built_in_metric(name: str) -> AnswerMetric | ComparingMetric:
    if name in ("kl", "agreement"):
        return ComparingMetric(name)
    return AnswerMetric(name)
