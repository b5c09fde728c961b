"""Two baselines that show how much of a probe's score could come from memorising words.

Both rest on a registered probe's `control` column, which gives each row's word type. In the control
task (Hewitt and Liang 2019), each type has one random label, which a probe can only memorise. The
lookup table gives each type its commonest training label, and needs no states at all.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from layerclaims.errors import Defect
from layerclaims.methods.probing.design import ProbeDesign
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.units import numbered


@dataclass(frozen=True)
class ControlTask:
    """The baselines of one probe.

    Attributes
    ----------
    probe_design : The design of the probe itself, whose folds the baselines share.
    word_types : Each row's value in the `control` column, in the order of the file.
    """

    probe_design: ProbeDesign
    word_types: Sequence[Hashable]

    @property
    def _type_numbers(self) -> Array:
        """Each row's word type as a number from 0, in the design's order."""
        numbers = np.asarray(numbered([str(word_type) for word_type in self.word_types]))
        return np.asarray(numbers[self.probe_design.order])

    def design(self) -> ProbeDesign:
        """Design the control task, in which each word type takes the label of one random row."""
        design = self.probe_design
        types = self._type_numbers
        rng = np.random.default_rng(design.analysis.seed)
        random_row_of_type = rng.integers(len(types), size=types.max() + 1)
        return replace(
            design,
            labels=design.labels.take(random_row_of_type[types]),
            fold_plan=design.folds,
            spec=design.spec.model_copy(update={"permutations": 0}),
        )

    def find_defect(self) -> Defect | None:
        """Say why the control task cannot be learned, if most scored rows are of unseen types."""
        design = self.probe_design
        types = [self.word_types[row] for row in design.order]
        types_and_folds = set(zip(types, design.folds, strict=True))
        fold_counts = Counter(word_type for word_type, _ in types_and_folds)
        # A type that is in two folds is in the training rows of either.
        is_in_training = [fold_counts[word_type] > 1 for word_type in types]
        share_in_training = np.mean(is_in_training, where=design.is_scored)
        if share_in_training < 0.5:
            return Defect(
                f"only {share_in_training:.0%} of rows have a {design.spec.control} that is in "
                "their training rows too, so the control task cannot be learned",
                f"Name a `group` that spreads each {design.spec.control} over the folds",
            )
        return None

    def lookup_accuracy(self) -> Estimate:
        """Estimate the held-out accuracy of giving each word type its commonest training label."""
        design = self.probe_design
        types, labels = self._type_numbers, design.labels.values
        is_scored = design.is_scored

        hits = np.zeros(len(types))
        for fold in np.unique(design.folds[is_scored]):
            is_held_out = design.folds == fold
            counts = np.zeros((types.max() + 1, labels.max() + 1))
            np.add.at(counts, (types[~is_held_out], labels[~is_held_out]), 1)
            # These shares are below 1, so they only break ties and settle the unseen types.
            overall_shares = counts.sum(axis=0) / (counts.sum() + 1)
            guess_of_type = (counts + overall_shares).argmax(axis=1)
            hits[is_held_out] = guess_of_type[types[is_held_out]] == labels[is_held_out]

        accuracy = hits[is_scored].mean()
        influence = (hits - accuracy) * is_scored / is_scored.sum()
        return design.sample.of_influence(floats([accuracy]), influence[None], is_scored)[0]
