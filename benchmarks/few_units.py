"""How often the interval of a mean holds the truth, with as few groups as a verdict allows."""

import numpy as np

from layerclaims import controls

SIMULATIONS, rng = 2000, np.random.default_rng(0)
DRAWS = {"normal": rng.standard_normal, "exponential": lambda size: rng.exponential(size=size) - 1}

for name, draw in DRAWS.items():
    for units in (6, 10, 15, 30):
        data = draw((units, SIMULATIONS))
        found = controls.bootstrap(lambda x: x.mean(axis=0), data, rng=rng)
        print(f"{name}, {units} units: {np.mean((found.low <= 0) & (found.high >= 0)):.1%}")
