"""Read the per-layer results that the paper's author archived, in place of a model's states.

The archive has exponents, intervals and correlations, but no spreads V. So it can answer for the
analysis that the paper ran, and anything else is missing evidence. A model's results look like:

    {"layer_details": [{"layer": 1, "raw": {"alpha": ..., ...}, "n_excluded_raw": 0, ...}, ...],
     "e4": {"per_layer": [{"layer": 16, "alpha_on_axis": ..., "alpha_off_axis": ...}, ...]},
     "e5": {"per_layer": [{"layer": 16, "rho": ..., "p": ...}, ...]}}

"e4" and "e5" are two of the paper's exploratory analyses: α on and off the magnitude axis, and the
correlation of V with frequency. The entry point `layerclaims.archives` names `reader`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layerclaims.claims.registration.levels import WITH_STATES
from layerclaims.claims.study import Model
from layerclaims.errors import MissingEvidence, one_of
from layerclaims.methods.magnitudes.choices import Estimator, ExponentChoices, SpreadMeasure
from layerclaims.methods.magnitudes.exponents import ScalingFit
from layerclaims.methods.magnitudes.vectors import covariate, registration_of
from layerclaims.stats import correlation
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate

# The archive's keys, by our names for the same things.
_KEY_OF_MEASURE: dict[str, str] = {
    SpreadMeasure.EUCL: "raw",
    SpreadMeasure.RESIDUAL: "residual",
    SpreadMeasure.PROJ: "proj",
}
_KEY_OF_OUTLIER_COUNT: dict[str, str] = {
    SpreadMeasure.EUCL: "n_excluded_raw",
    SpreadMeasure.RESIDUAL: "n_excluded_resid",
}
_KEY_OF_ESTIMATOR: dict[str, str] = {Estimator.OLS: "alpha", Estimator.THEIL_SEN: "alpha_ts"}


@dataclass(frozen=True)
class CacioliArchive:
    """One model's archived results.

    Each public method stands in for the `archivable` function of the same name in `magnitudes`.
    """

    model: Model
    results: dict[str, Any]

    def exponents(self, choices: ExponentChoices) -> Array:
        """Return α by layer, if these are the choices that the paper made."""
        rule = registration_of(self.model.study).analysis.outliers
        paper_excludes_outliers = rule is not None and choices.measure in rule.parts
        if choices.outliers == paper_excludes_outliers:  # This only spells out the default.
            choices = replace(choices, outliers=None)
        paper_choices = ExponentChoices(choices.measure, choices.estimator)
        if choices != paper_choices:
            raise self._needs_states()
        if choices in (ExponentChoices(SpreadMeasure.ON), ExponentChoices(SpreadMeasure.OFF)):
            return self._exploratory_field("e4", f"alpha_{choices.measure}_axis")
        return self._fit_field(choices.measure, _KEY_OF_ESTIMATOR[choices.estimator])

    def scaling(self, measure: str = "eucl") -> ScalingFit:
        """Return each layer's fit, with the author's own interval."""
        measure = one_of(SpreadMeasure, measure, "measure")
        exponent = Estimate(
            self._fit_field(measure, "alpha"),
            low=self._fit_field(measure, "alpha_ci_lo"),
            high=self._fit_field(measure, "alpha_ci_hi"),
        )
        excluded = np.zeros(self.model.blocks + 1)
        if measure in _KEY_OF_OUTLIER_COUNT:
            entries = {entry["layer"]: entry for entry in self.results["layer_details"]}
            excluded = self._by_layer(entries, _KEY_OF_OUTLIER_COUNT[measure])
        return ScalingFit(exponent, self._fit_field(measure, "alpha_ts"), excluded)

    def covariate_correlation(self, name: str = "frequency") -> Estimate:
        """Return each layer's ρ between V and frequency, and its p-value. We add the interval."""
        value_count = len(covariate(self.model.study, name))
        if name != "frequency":
            raise self._needs_states()
        rho = self._exploratory_field("e5", "rho")
        interval = correlation.fisher(rho, value_count, ranked=True)
        return replace(interval, pvalue=self._exploratory_field("e5", "p"))

    def _needs_states(self) -> MissingEvidence:
        return self.model.missing(*WITH_STATES)

    def _fit_field(self, measure: str, field: str) -> Array:
        """Read one field of a measure's fit at every layer."""
        if measure not in _KEY_OF_MEASURE:
            raise self._needs_states()
        key = _KEY_OF_MEASURE[measure]
        fits = {entry["layer"]: entry[key] for entry in self.results["layer_details"]}
        return self._by_layer(fits, field)

    def _exploratory_field(self, analysis: str, field: str) -> Array:
        """Read one field of an exploratory analysis, such as "e4", at every layer."""
        if analysis not in self.results:
            raise self._needs_states()
        entries = {entry["layer"]: entry for entry in self.results[analysis]["per_layer"]}
        return self._by_layer(entries, field)

    def _by_layer(self, entries: Mapping[int, Mapping[str, float]], field: str) -> Array:
        """Gather a field of each layer's entry, of shape (layers,). It is NaN where absent."""
        numbers = np.full(self.model.blocks + 1, np.nan)
        for layer, entry in entries.items():
            numbers[layer] = entry.get(field, np.nan)
        numbers[0] = np.nan  # V is zero there, so the archive's exponents fit only rounding noise.
        return numbers


def reader(model: Model, contents: list[object]) -> CacioliArchive | None:
    """Merge the parsed JSON files of a model's archive, or return None if they are not Cacioli's.

    One file is the model's own. Another is shared, and has an entry under each model's key.
    """
    assert model.spec.archived
    results: dict[str, Any] = {}
    for content in contents:
        if isinstance(content, dict):
            results |= content.get(model.spec.archived.key, content)
    if "layer_details" not in results:
        return None
    return CacioliArchive(model, results)
