"""Time one model's scaling exponents and their intervals, against `linregress` in a loop.

The loop bootstraps only one fit, which stands for all the primary ones. Its interval must equal
ours.
"""

import numpy as np
from common import ROOT, timed
from scipy import stats

from layerclaims import magnitudes, open_study

MODEL = "HuggingFaceTB/SmolLM2-360M"
MEASURES = ("eucl", "residual", "proj")


def open_model():
    return open_study("scalar-variability", ROOT).model(MODEL)


def fit_with_layerclaims():
    """Go from the fixture on disk to every layer's exponent and interval, for each measure."""
    model = open_model()
    return [magnitudes.scaling(model, measure) for measure in MEASURES]


def interval_by_loop(log_values, log_dispersions, analysis):
    """Bootstrap one slope, and return the expanded percentile interval of Hesterberg (2015)."""
    count = len(log_values)
    rng = np.random.default_rng(analysis.seed)
    slopes = []
    for rows in rng.integers(count, size=(analysis.resamples, count)):
        slopes.append(stats.linregress(log_values[rows], log_dispersions[rows]).slope)
    tail = stats.norm.sf(np.sqrt(count / (count - 1)) * stats.t.ppf(0.975, count - 1))
    return np.quantile(slopes, [tail, 1 - tail])


def main():
    our_times = []
    for _ in range(3):
        seconds, fits = timed(fit_with_layerclaims)
        our_times.append(seconds)

    model = open_model()
    layers = model.layers("primary")
    log_values = np.log(magnitudes.values(model.study))
    log_dispersions = np.log(magnitudes.dispersion(model)[layers[0]])
    analysis = model.study.registration.analysis
    seconds_per_fit, interval = timed(interval_by_loop, log_values, log_dispersions, analysis)
    exponent = fits[0].exponent[layers[0]]
    np.testing.assert_allclose([exponent.low, exponent.high], interval, rtol=1e-9)

    fit_count = len(layers) * len(MEASURES)
    loop_seconds = seconds_per_fit * fit_count
    print(f"layerclaims takes {min(our_times):.2f} s for all {model.blocks + 1} layers.")
    print(f"The loop would take {loop_seconds:.0f} s for the {fit_count} primary fits.")
    print(f"layerclaims is {loop_seconds / min(our_times):.0f} times as fast.")


main()
