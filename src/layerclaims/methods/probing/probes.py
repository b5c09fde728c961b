"""`probe` and its result: how well each layer predicts a label, and along which direction."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from layerclaims._memo import memoise, read_only
from layerclaims._schema import from_arguments
from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.claims.registration.schema import Analysis
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import Defect, LayerclaimsError, unknown
from layerclaims.methods.optional_attributes import MissingAttribute
from layerclaims.methods.probing import diagnostics, drafting, fitting, inference
from layerclaims.methods.probing.design import ProbeDesign
from layerclaims.methods.probing.labels import label_names
from layerclaims.methods.probing.planning import design_notebook_probe
from layerclaims.methods.probing.spec import DEFAULT_FOLDS, ProbeMethod, ProbeSpec
from layerclaims.methods.probing.transfer import (
    design_transfer,
    label_follows_groups,
    named_by_vectors,
)
from layerclaims.methods.reading.inputs import NotebookInputs
from layerclaims.methods.reading.results import LayerResult
from layerclaims.methods.reading.states import (
    ColumnLike,
    HiddenStates,
    StatesLike,
    states_indexed_like,
    with_repeats_joined,
)
from layerclaims.methods.texts.drafts import ALREADY_IN_A_STUDY, MAIN_SET, Draft
from layerclaims.stats import metrics
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.scenarios import Score


def probe(
    states: StatesLike,
    labels: ColumnLike,
    *,
    method: ProbeMethod = "ridge",
    penalty: float | None = None,
    group: ColumnLike | None = None,
    folds: int | ColumnLike = DEFAULT_FOLDS,
    split: ColumnLike | None = None,
    classes: bool | None = None,
    same_words: bool | None = None,
    permutations: int = 200,
    seed: int = 0,
) -> "ProbeResult":
    """Fit a linear probe at each layer, and score it on rows that it never saw.

    Each of `labels`, `group`, `folds` and `split` may be a value for each row or, if the states
    came from `layerclaims.read`, the name of a column of the table that was read.

    Parameters
    ----------
    states : HiddenStates or array_like
        What `layerclaims.read` returned, or any array of the shape (rows, layers, width). An array
        of the shape (rows, width) is one layer.
    labels : str, list of str or array_like
        What to predict: a class or a number for each row, or several columns of numbers.
    method : Literal["ridge", "logistic", "mass-mean"], default "ridge"
        Ridge and logistic regression are fitted on features that are standardised within the
        training rows. A mass-mean probe picks the nearest class mean, so it is a nearest-centroid
        classifier. Only ridge can predict a quantity.
    penalty : float, optional
        The strength of the L2 penalty: scikit-learn's `alpha` for ridge, or its ``1 / C`` for
        logistic regression. By default it is chosen by cross-validation within the training rows.
        A mass-mean probe takes none.
    group : str or array_like, optional
        Each row's group. The rows of a group were sampled together, so they stay together in
        folds, shuffles and intervals. Rows that repeat a text always do, whatever their case,
        spaces and punctuation. Without a group, so do the rows of one target word if the label
        follows that word.
    folds : int, str or array_like, default 5
        The number of stratified folds, from 2 to 100, or each row's fold.
    split : str or array_like, optional
        True for the held-out rows, or "train" and one other word. The probe is then fitted once,
        in place of cross-validation, so leave `folds` out.
    classes : bool, optional
        Whether labels that are numbers are classes. By default, two values or up to 20 integers
        are. A -1 beside other classes may mean "no label", so it is refused unless this is given.
    same_words : bool, optional
        Whether a held-out row may have a target word of the training rows, though the label
        follows the word. By default it may only in a word-level task, or if the words cut across
        a `group`. False keeps the words apart, or refuses the probe if that cannot be done.
    permutations : int, default 200
        How many shuffles of the labels give the p-value, up to 10,000. Each is a whole new fit.
        With 0 there is no p-value.
    seed : int, default 0
        The seed of the folds, the shuffles and the resamples.

    Returns
    -------
    ProbeResult
        Each metric by layer, with its 95% interval and p-value; each row's prediction; and each
        layer's direction.

    Examples
    --------
    Plant a label in the last of three layers of noise:

    >>> import numpy as np
    >>> import layerclaims as lc
    >>> states = np.random.default_rng(0).standard_normal((100, 3, 8))
    >>> labels = np.arange(100) % 2
    >>> states[:, 2, 0] += 4 * labels
    >>> result = lc.probe(states, labels, permutations=99)

    Only that layer's whole interval lies above chance, and no shuffle of the labels did as well:

    >>> (result.auc.low > 0.5).tolist()
    [False, False, True]
    >>> float(result.auc[2].pvalue)
    0.01
    """
    analysis = from_arguments(Analysis, {"seed": seed})
    hidden_states = states_indexed_like(states, labels)
    if not isinstance(states, HiddenStates):
        hidden_states = with_repeats_joined(hidden_states)

    labels = hidden_states.column(labels, "labels")
    columns = {"labels": labels, "group": group, "split": split}

    # The spec names columns as the study that `register` writes will name them.
    names = label_names(labels)
    spec_keys: dict[str, object] = {
        "set": MAIN_SET,
        "label": names[0] if len(names) == 1 else names,
        "method": method,
        "classes": classes,
        "penalty": penalty,
        "permutations": permutations,
        "same_words": same_words,
    }
    if split is not None:
        spec_keys["split"] = drafting.SPLIT_COLUMN
    if not isinstance(folds, int | np.integer):
        columns["folds"] = hidden_states.column(folds, "folds")
        spec_keys["folds"] = drafting.FOLD_COLUMN
    elif split is None or folds != DEFAULT_FOLDS:  # The spec refuses a split with other folds.
        spec_keys["folds"] = folds
    spec = from_arguments(ProbeSpec, spec_keys)

    inputs = NotebookInputs.of(hidden_states, columns)
    design = design_notebook_probe(inputs, spec, analysis)
    arrays = fitting.fit_layers(inputs.states, design, "probe")
    return ProbeResult(design, arrays, hidden_states.layers, hidden_states.depth, inputs)


@dataclass(frozen=True, eq=False, repr=False)
class ProbeResult(LayerResult):
    """A probe at each layer, scored on rows that it was not fitted on.

    `layerclaims.probe` and `texts.probe` return this. Each metric is an Estimate by layer, with a
    95% interval and a one-sided p-value against shuffled labels. Anything by layer is indexed by
    the layer's own number, and is NaN where the layer was not read. Rows are in the order that was
    given.

    A result has only the attributes that suit its labels. Classes have `auc`, `accuracy`, `f1` and
    `predicted`. A quantity has `r2`, `r2_by_column` and `quintiles`. A ridge probe of two classes,
    or of a few whole numbers, has an `r2` as well.

    Attributes
    ----------
    layers : sequence of int
        The numbers of the layers that were probed. Layer 0 is the embeddings.
    depth : int
        The number of layers that the model has, counting the embeddings.

    Examples
    --------
    >>> import numpy as np
    >>> import layerclaims as lc
    >>> states = np.random.default_rng(0).standard_normal((100, 3, 8))
    >>> mass = 2 * states[:, 1, 0] + 10
    >>> result = lc.probe(states, mass, permutations=19)
    >>> result.best_layer("r2").note
    'at layer 1, the best of 3'
    >>> round(float(result.direction[1, 0]), 1)
    2.0
    >>> hasattr(result, "r2"), hasattr(result, "auc")
    (True, False)
    """

    design: ProbeDesign
    _arrays: Arrays  # The docstring of `fitting` lists them.
    layers: Sequence[int]
    depth: int
    _inputs: NotebookInputs | None = None  # The call's data in a notebook, and None in a study.
    _training_result: "ProbeResult | None" = None  # For a transfer, the result that it came from.
    _model_id: str = ""  # It is known only in a study.

    def __dir__(self) -> list[str]:
        """List the attributes, without those that only layerclaims' own modules use."""
        return [name for name in super().__dir__() if name not in ("design", "scored")]

    @property
    def spec(self) -> ProbeSpec:
        """The probe's settings, under the keys of a study's `[stimuli.probes.NAME]` table."""
        return self.design.spec

    @property
    def names(self) -> list[str]:
        """The metrics that the table and the plot show."""
        if len(self.classes) == 2:
            return [name for name in self._metric_names if name != "r2"]
        return self._metric_names

    @property
    def auc(self) -> Estimate:
        """The mean of the folds' AUCs, by layer. Each of many classes is set against the rest."""
        self._require("auc")
        return self.estimate("auc")

    @property
    def accuracy(self) -> Estimate:
        """The share of the held-out rows whose class was predicted, by layer."""
        self._require("accuracy")
        return self.estimate("accuracy")

    @property
    def f1(self) -> Estimate:
        """The F1 of the second of two `classes`, or the mean of many classes' F1, by layer.

        It is computed from the counts of all the folds together.
        """
        self._require("f1")
        return self.estimate("f1")

    @property
    def r2(self) -> Estimate:
        """The R² of all the held-out predictions, by layer. Of several columns, it is the mean."""
        self._require("r2")
        return self.estimate("r2")

    @property
    def r2_by_column(self) -> Estimate:
        """Each column's R², of the shape (columns, layers) and labelled by the columns' names."""
        self._require("r2_by_column")
        keys = [name for name in self.design.metrics if name.startswith("r2/")] or ["r2"]
        estimates = [self.estimate(key) for key in keys]
        return Estimate.stack(estimates).labelled(self.design.labels.names)

    @memoise
    def estimate(self, name: str) -> Estimate:
        """Return a metric by its name.

        Parameters
        ----------
        name : Literal["auc", "accuracy", "f1", "r2"]
            A metric that these labels have.

        Returns
        -------
        Estimate of shape (layers,)
            The metric, with its 95% interval and its p-value against shuffled labels.
        """
        values = self._metric_values(name)
        scores = self.by_layer(self._arrays["scores"])
        agreement = self._arrays["agreement"]
        estimate = inference.estimate_metric(self.design, name, scores, values, agreement)
        return self._as_score(self.explained(estimate), name)

    def shuffled(self, metric: str) -> Array:
        """Return the null distribution of a metric.

        Parameters
        ----------
        metric : Literal["auc", "accuracy", "f1", "r2"]
            A metric that these labels have.

        Returns
        -------
        ndarray of shape (layers, permutations)
            The metric under each shuffle of the labels.
        """
        return read_only(self._metric_values(metric)[:, 1:])

    def best_layer(self, metric: str, layers: Iterable[int] | None = None) -> Estimate:
        """Test whether any layer beats chance, allowing for the search over the layers.

        Parameters
        ----------
        metric : Literal["auc", "accuracy", "f1", "r2"]
            A metric that these labels have.
        layers : iterable of int, optional
            The layers to search, by default all. Any that was not read is left out.

        Returns
        -------
        Estimate
            The metric at the best layer, which its `note` names. The p-value compares it with each
            shuffle's own best layer. The best was partly lucky, so it has no interval.
        """
        if layers is None:
            layers = self.layers
        searched = [layer for layer in layers if layer in self.layers]
        values = self._metric_values(metric)[searched]
        if not searched:
            return Estimate.undefined(
                Defect("none of these layers was read", "Add one to `layers`")
            )
        defect = diagnostics.find_defect(self.design, metric)
        if defect:
            return Estimate.undefined(defect)
        best = inference.shuffle_test(values.max(axis=0), self._arrays["agreement"])
        true_values = values[:, 0]
        note = f"at layer {searched[true_values.argmax()]}, the best of {len(searched)}"
        origins = self.design.sample.origins(self.design.is_scored)
        return self._as_score(replace(best, note=note, origins=origins), metric)

    @property
    def classes(self) -> tuple[str | float, ...]:
        """The classes that the probe tells apart, in sorted order. It is empty for a quantity."""
        labels = self.design.labels
        return labels.classes[: labels.training_class_count]

    @property
    def folds(self) -> Array:
        """Each row's fold, of the shape (rows,). Without cross-validation, 1 means held out."""
        return np.asarray(self.design.folds[self.design.given_order])

    @property
    def held_out(self) -> Array:
        """Whether each row counts towards the metrics, of the shape (rows,)."""
        return np.asarray(self.design.is_scored[self.design.given_order])

    @property
    def predictions(self) -> Array:
        """Each row's score from a probe that never saw it, of the shape (rows, layers).

        Many classes or columns add a last axis. A logistic probe gives probabilities, and two
        classes always part at 0.5. With more, a mass-mean probe gives each class's margin over its
        best rival. The training rows of a split have NaN.
        """
        scores, labels = self._scores, self.design.labels
        has_one_column = labels.score_columns == 1
        if self.spec.method == "logistic":
            scores = special.expit(scores) if has_one_column else np.exp(scores)
        elif labels.classes and has_one_column:
            scores += 0.5  # The raw scores of two classes part at 0.
        predictions = scores * labels.scale + labels.centre
        return np.asarray(predictions[..., 0] if has_one_column else predictions)

    @property
    def predicted(self) -> Array:
        """Each row's predicted class, or None where it has none, of the shape (rows, layers)."""
        self._require("predicted")
        scores = self._scores
        predicted = np.array(self.classes, object)[metrics.predicted(scores)]
        predicted[np.isnan(scores[..., 0])] = None
        return predicted

    @property
    def quintiles(self) -> Array:
        """The fifth, from 0 to 4, in which each true label lies, of the shape (rows, columns)."""
        self._require("quintiles")
        values = self.design.labels.values[self.design.given_order].reshape(len(self.folds), -1)
        edges = np.quantile(values, [0.2, 0.4, 0.6, 0.8], axis=0)
        return np.asarray((values > edges[:, None]).sum(axis=0), np.uint8)

    @property
    def direction(self) -> Array:
        """The weights of the probe that is fitted on all its training rows.

        They are in the states' own basis. The shape is (layers, width), or (layers, columns, width)
        for many classes or columns.
        """
        weights = self._arrays["weights"] / self._arrays["unit"][:, None, None]
        weights = self.by_layer(weights) * np.reshape(self.design.labels.scale, (-1, 1))
        return np.asarray(weights[:, 0] if weights.shape[1] == 1 else weights)

    @property
    def penalty(self) -> Array:
        """The penalty with which `direction` was fitted, by layer. It is 0 for mass-mean."""
        return self.by_layer(self._arrays["penalty"])

    def transfer(
        self,
        states: StatesLike,
        labels: ColumnLike,
        *,
        group: ColumnLike | None = None,
        same_groups: bool = False,
    ) -> "ProbeResult":
        """Score other rows with the probe that is fitted on all its training rows.

        Rows that repeat a training text are left out, and each Estimate's `note` counts them.

        Parameters
        ----------
        states : HiddenStates or array_like
            The other rows' states in the same model, of the shape (rows, layers, width).
        labels : str, list of str or array_like
            Their labels, or the name of that column. A class that training lacks counts as an
            error.
        group : str or array_like, optional
            Their groups, or the name of that column. By default, a column with the name of the
            training group serves for the intervals, and leaves rows out only if the label follows
            it.
        same_groups : bool, default False
            Whether to keep the rows whose group is a training group, and those whose target is a
            training word that gives the label away.

        Returns
        -------
        ProbeResult
            The metrics and the predictions of the other rows. Its `direction` is this result's.

        Examples
        --------
        A probe that reads a label well is wrong where the label is written the other way round:

        >>> import numpy as np
        >>> import layerclaims as lc
        >>> plain, negated = np.random.default_rng(0).standard_normal((2, 60, 8))
        >>> labels = np.arange(60) % 2
        >>> plain[:, 0] += 9 * labels
        >>> negated[:, 0] -= 9 * labels
        >>> result = lc.probe(plain, labels, permutations=0)
        >>> result.auc.value, result.transfer(negated, labels).auc.value
        (array([1.]), array([0.]))
        """
        trained = trained_probe(self)
        other_states = states_indexed_like(states, labels)
        trained_states = training_states(trained)
        is_training_a_bare_array = trained_states is not None and trained_states.source is None
        if other_states.source is None or is_training_a_bare_array:
            other_states = named_by_vectors(other_states, trained_states)

        inherited_group = None
        if group is None:
            group = inherited_group = trained._group_column_in(other_states)
        other_labels = other_states.column(labels, "labels")
        inputs = NotebookInputs.of(other_states, {"labels": other_labels, "group": group})
        other_units = inputs.states.units
        if inherited_group is not None and not same_groups:
            groups_leak = label_follows_groups(trained.design, other_labels, other_units)
            same_groups = not groups_leak

        transfer_keys = {"transfer": (drafting.TRANSFER_SET,), "same_groups": bool(same_groups)}
        spec = trained.spec.model_copy(update=transfer_keys)
        design = design_transfer(trained.design, other_labels, other_units, spec)
        result = trained.scored(inputs.states, design)
        return replace(result, _inputs=inputs, _training_result=trained)

    def scored(self, states: HiddenStates, design: ProbeDesign) -> "ProbeResult":
        """Score other rows under a design that is already made. `transfer` makes one for you.

        Parameters
        ----------
        states : HiddenStates
            The other rows' states in the same model.
        design : ProbeDesign
            Their labels, and which of them count.

        Returns
        -------
        ProbeResult
            The metrics and the predictions of the other rows.
        """
        width = self._arrays["weights"].shape[-1]
        if states.depth != self.depth or states.width != width:
            raise LayerclaimsError(
                f"The probe is of {self.depth} layers of width {width}, and these states have "
                f"{states.depth} of width {states.width}. Use the same model."
            )
        scored_arrays = fitting.score_layers(self._arrays, self.layers, states, design)
        return replace(self, design=design, _arrays=self._arrays | scored_arrays)

    def _group_column_in(self, other: HiddenStates) -> ColumnLike | None:
        """Return the name of this probe's column of groups, if the other rows have it too."""
        if self._inputs is None or other.rows is None:
            return None
        name = self._inputs.column_name("group")
        return name if name is not None and name in other.rows else None

    @property
    def _title(self) -> str:
        design = self.design
        scoring = "held out"
        if design.is_cross_validated:
            scoring = f"{design.folds.max() + 1}-fold cross-validation"
        subject = f"{self.spec.method.capitalize()} probe of {', '.join(design.labels.names)}"
        return f"{subject}: {design.is_scored.sum():,} rows, {scoring}. Intervals are 95%."

    @property
    def _metric_names(self) -> list[str]:
        """The metrics that these labels have, without the R² of single columns such as "r2/0"."""
        return [name for name in self.design.metrics if "/" not in name]

    def _missing_attribute(self, name: str) -> MissingAttribute:
        reason = self._reasons_for_missing()[name]
        return MissingAttribute(f"This probe has no `{name}`, because {reason}.")

    def _reasons_for_missing(self) -> dict[str, str]:
        """Map each attribute that does not suit these labels to the reason and the remedy."""
        labels = self.design.labels
        if not labels.classes:
            reason = (
                "its label is a quantity. Use `r2` and `predictions`. If its numbers are classes, "
                "set `classes` to true"
            )
            return dict.fromkeys(["auc", "accuracy", "f1", "predicted"], reason)
        reason = "its labels are classes. Use `auc`, `accuracy` or `f1`"
        if not labels.has_r2:
            return dict.fromkeys(["r2", "r2_by_column", "quintiles"], reason)
        missing = {}
        if isinstance(labels.classes[0], str):
            missing["quintiles"] = reason
        if "r2" not in self.design.metrics:
            reason = "only a ridge probe has an R². Use `auc`, `accuracy` or `f1`"
            missing["r2"] = missing["r2_by_column"] = reason
        return missing

    def _metric_values(self, name: str) -> Array:
        """Return a metric of the shape (layers, labellings). Labelling 0 is the true one."""
        self._require(name)
        if name not in self.design.metrics:
            cause = unknown("metric for these labels", name, self._metric_names)
            raise LayerclaimsError(f"{cause}.")
        position = list(self.design.metrics).index(name)
        return self.by_layer(self._arrays["metrics"][:, position])

    def _as_score(self, estimate: Estimate, metric: str) -> Estimate:
        """Call `as_score` with this probe's model, and the metric's chance level in its design."""
        chance = diagnostics.chance_level(self.design, metric)
        return as_score(estimate, self._model_id, metric, chance)

    @property
    def _scores(self) -> Array:
        """The probe's raw scores, of the shape (rows, layers, columns)."""
        scores = self.by_layer(self._arrays["scores"]).astype(np.float64).swapaxes(0, 1)
        if not self.design.is_cross_validated:
            scores[self.design.folds == 0] = np.nan  # These rows were trained on.
        return np.asarray(scores[self.design.given_order])

    def _probed_rows(self) -> drafting.ProbedRows:
        if self._inputs is None:
            raise LayerclaimsError(ALREADY_IN_A_STUDY)
        return drafting.ProbedRows(self._inputs, self.design)

    def _draft_of_metric(self, name: str, metric: str, rows: TableLike | None) -> Draft:
        training = self._training_result._probed_rows() if self._training_result else None
        return drafting.draft(name, metric, self._probed_rows(), training, rows)


def trained_probe(result: ProbeResult) -> ProbeResult:
    """Return the result on the probe's own rows, which for a transfer is another result."""
    return result._training_result or result


def training_states(result: ProbeResult) -> HiddenStates | None:
    """Return the states that a notebook's probe was given. A study's result keeps none."""
    inputs = trained_probe(result)._inputs
    return None if inputs is None else inputs.states


def as_score(estimate: Estimate, model_id: str, metric: str, chance: float) -> Estimate:
    """Mark a probe's metric as a model's score, so that a gate knows what chance would give."""
    advice = (
        f"Chance gives the {metric} {chance:.4g}, which a bound or a baseline must beat by more "
        "than any margin. Check that each label is of its own row, and that the layer has it"
    )
    return estimate.as_score(Score(model_id, advice), chance)
