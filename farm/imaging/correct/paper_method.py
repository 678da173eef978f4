"""The correction of Berger et al. §3, as printed."""

import numpy as np

from farm.imaging.mocks.cube import LEVELS

TRUTH_BINS, OBSERVED_BINS, OBSERVED_SIGMAS = 20, 10, 5
#: Mocks whose magnitude moves by more are dropped (step 1).
MAX_RESIDUAL_MAG = 3.0
#: The least step over which a CDF is differentiated, for a measurement with next to no error.
MIN_STEP_MAG = 0.02


def paper_density(
    truth: np.ndarray, quantiles: np.ndarray, measured: float, error: float, grid: np.ndarray
) -> np.ndarray:
    """Eqs. 8–10 on `grid`, from each mock's truth and the `LEVELS` quantiles of its observed magnitude."""
    steps = np.linspace(-OBSERVED_SIGMAS, OBSERVED_SIGMAS, OBSERVED_BINS + 1)
    weights = np.exp(-0.5 * ((steps[1:] + steps[:-1]) / 2) ** 2)
    edges = measured + error * steps
    if error < MIN_STEP_MAG:  # stop at step 5
        edges, weights = measured + MIN_STEP_MAG * np.array([-0.5, 0.5]), np.ones(1)
    # The CDF of a bin's pooled samples is the mean of its galaxies' CDFs (eq. 8).
    shares = np.diff([np.interp(edges, points, LEVELS) for points in quantiles], axis=1)
    inner_edges = np.linspace(truth.min(), truth.max(), TRUTH_BINS + 1)[1:-1]
    members = np.digitize(truth, inner_edges) == np.arange(TRUTH_BINS)[:, None]
    likelihood = members @ shares / np.maximum(members.sum(axis=1, keepdims=True), 1)  # eq. 9
    evidence = likelihood.sum(axis=0)
    posteriors = likelihood / np.where(evidence > 0, evidence, 1)
    return (posteriors @ weights)[np.digitize(grid, inner_edges)]  # eq. 10
