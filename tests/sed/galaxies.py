"""A made-up simulated galaxy, saved as SynthObs saves one."""

import numpy as np


def write_synthobs(folder, count=4000, seed=0, dust=True):
    rng = np.random.default_rng(seed)
    radius, angle = rng.gamma(2, 0.5, count), rng.uniform(0, 2 * np.pi, count)
    arrays = {
        "X": 300 + radius * np.cos(angle),
        "Y": -40 + 0.7 * radius * np.sin(angle),
        "Ages": rng.exponential(100, count),
        "Metallicities": rng.uniform(0.001, 0.01, count),
    }
    if dust:
        arrays["MetSurfaceDensities"] = 1e-5 * np.exp(-radius)
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in arrays.items():
        np.save(folder / f"{name}.npy", values)
