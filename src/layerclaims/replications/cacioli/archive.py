"""The reader of the per-layer results in the paper's archive. They hold no V(n)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layerclaims.claims.registration.levels import WITH_STATES
from layerclaims.claims.study import Model
from layerclaims.errors import MissingEvidence, one_of
from layerclaims.methods.magnitudes.choices import Choices, Estimator, Measure
from layerclaims.methods.magnitudes.exponents import Scaling
from layerclaims.methods.magnitudes.vectors import covariate, registered
from layerclaims.stats import correlation
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate

_MEASURES: dict[str, str] = {
    Measure.EUCL: "raw",
    Measure.RESIDUAL: "residual",
    Measure.PROJ: "proj",
}
_EXCLUDED = {Measure.EUCL: "n_excluded_raw", Measure.RESIDUAL: "n_excluded_resid"}
_EXPONENTS: dict[str, str] = {Estimator.OLS: "alpha", Estimator.THEIL_SEN: "alpha_ts"}


@dataclass(frozen=True)
class Reader:
    """Each public method stands in for the estimator of its name."""

    model: Model
    content: dict[str, Any]

    def _by_layer(self, rows: list[dict[str, Any]], *path: str) -> Array:
        found = np.full(self.model.blocks + 1, np.nan)
        for row in rows:
            found[row["layer"]] = (row[path[0]] if path[:-1] else row).get(path[-1], np.nan)
        found[0] = np.nan  # V is zero there, so the archive's exponents are fits to rounding noise
        return found

    def _needs_states(self) -> MissingEvidence:
        return self.model.missing(*WITH_STATES)

    def _fit(self, measure: str, field: str) -> Array:
        if measure not in _MEASURES:
            raise self._needs_states()
        return self._by_layer(self.content["layer_details"], _MEASURES[measure], field)

    def _exploratory(self, analysis: str, field: str) -> Array:
        if analysis not in self.content:
            raise self._needs_states()
        return self._by_layer(self.content[analysis]["per_layer"], field)

    def exponents(self, choices: Choices) -> Array:
        rule = registered(self.model.study).analysis.outliers
        if choices.outliers == bool(rule and choices.measure in rule.parts):
            choices = replace(choices, outliers=None)
        if choices != Choices(choices.measure, choices.estimator):
            raise self._needs_states()
        if choices in (Choices(Measure.ON), Choices(Measure.OFF)):
            return self._exploratory("e4", f"alpha_{choices.measure}_axis")
        return self._fit(choices.measure, _EXPONENTS[choices.estimator])

    def scaling(self, measure: str = "eucl") -> Scaling:
        chosen = one_of(Measure, measure, "measure")
        fields = ("alpha", "alpha_ci_lo", "alpha_ci_hi", "alpha_ts")
        value, low, high, robust = (self._fit(chosen, field) for field in fields)
        excluded = np.zeros(len(value))
        if chosen in _EXCLUDED:
            excluded = self._by_layer(self.content["layer_details"], _EXCLUDED[chosen])
        return Scaling(Estimate(value, low, high), robust, excluded)

    def covariate_correlation(self, name: str = "frequency") -> Estimate:
        count = len(covariate(self.model.study, name))
        if name != "frequency":
            raise self._needs_states()
        interval = correlation.fisher(self._exploratory("e5", "rho"), count, ranked=True)
        return replace(interval, pvalue=self._exploratory("e5", "p"))


def reader(model: Model, contents: list[Any]) -> Reader | None:
    """The model's own file, merged with its entry in the file that all models share."""
    assert model.spec.archived
    merged: dict[str, Any] = {}
    for content in contents:
        if isinstance(content, dict):
            merged |= content.get(model.spec.archived.key, content)
    return Reader(model, merged) if "layer_details" in merged else None
