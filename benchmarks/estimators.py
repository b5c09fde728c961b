"""One model's exponents and intervals, against `scipy.stats.linregress` in a loop."""

import numpy as np
from common import ROOT, timed
from scipy import stats

from layerclaims import magnitudes, open_study

MODEL, MEASURES = "HuggingFaceTB/SmolLM2-360M", ("eucl", "residual", "proj")


def ours():
    """From the fixture on disk to every layer's V, α, Theil-Sen α and interval."""
    model = open_study("scalar-variability", ROOT).model(MODEL)
    return model, [magnitudes.scaling(model, measure) for measure in MEASURES]


seconds, (model, fits) = min((timed(ours) for _ in range(3)), key=lambda each: each[0])
analysis, layers = model.study.registration.analysis, model.layers("primary")
x, y = np.log(magnitudes.values(model.study)), np.log(magnitudes.dispersion(model)[layers[0]])


def loop():
    picks = np.random.default_rng(analysis.seed).integers(len(x), size=(analysis.resamples, len(x)))
    count = len(x)  # for the expanded percentiles of Hesterberg (2015)
    tail = stats.norm.sf(np.sqrt(count / (count - 1)) * stats.t.ppf(0.975, count - 1))
    return np.quantile([stats.linregress(x[i], y[i]).slope for i in picks], [tail, 1 - tail])


one_fit, interval = timed(loop)
found, fits_needed = fits[0].exponent[layers[0]], len(layers) * len(MEASURES)
np.testing.assert_allclose([found.low, found.high], interval, rtol=1e-9)
print(f"layerclaims, all {model.blocks + 1} layers: {seconds:.2f} s")
print(
    f"the loop: {one_fit:.1f} s for one fit, so {one_fit * fits_needed:.0f} s for the "
    f"{fits_needed} primary ones"
)
print(f"ratio: {one_fit * fits_needed / seconds:.0f}")
