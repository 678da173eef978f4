"""A smooth estimate of P(observed magnitude | true magnitude) from a target's mocks.

    observed = truth + bias(truth) + width(truth) × ε

`bias` and ln `width` are penalised splines, fitted under a Student-t so that failed subtractions do not
drag them. The distribution of ε is the mocks' own, outliers included, and varies slowly with the truth.
Since all of it is conditional on the truth, it does not matter how the mocks' truths are distributed.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

KNOT_SPACING_MAG = 0.3
#: The curvatures, per mag², that the penalties expect. The mocks choose the bias's, within these limits.
BIAS_CURVATURE, LOG_WIDTH_CURVATURE = (0.02, 1.0), 0.7
DEGREES_OF_FREEDOM = 4
#: No width is taken to be less; it is about what a posterior median's sampling leaves.
MIN_WIDTH_MAG = 0.002
#: The distribution of ε pools about this many mocks of similar truth, and is held as quantiles.
POOLED_MOCKS, KERNELS = 100, 96
_MIN_POOLING_MAG = 0.15
#: A hundred mocks may well hold none of the rare failures. So many wider kernels allow for them.
_RARE_KERNELS, _RARE_WIDTH = 2, 4.0
#: Of the variance that kernels add, this much over the number of pooled mocks is kept, since the shape is
#: itself uncertain. It makes 68% intervals cover 68% on toy models. Campaigns under the full size keep less,
#: since their quantiles' own positions widen them.
_ESTIMATION_VARIANCE, _FULL_SIZE = 7, 300


@dataclass(frozen=True)
class Response:
    """For each true magnitude of `grid`, a mixture of equally weighted Gaussians in the observed one."""

    grid: np.ndarray
    centres: np.ndarray
    widths: np.ndarray
    #: Half of the 16–84% range of the observed magnitudes.
    scatter: np.ndarray

    @property
    def median(self) -> np.ndarray:
        """The typical observed magnitude along the grid."""
        return self.centres[:, KERNELS // 2]

    def density(self, observed: float, blur: float) -> np.ndarray:
        """P(observed | truth) along the grid, with a further Gaussian error of `blur`."""
        precision = 1 / (self.widths**2 + blur**2)
        exponent = np.minimum(0.5 * precision * (observed - self.centres) ** 2, 600)  # underflow is slow
        return np.mean(np.exp(-exponent) * np.sqrt(precision), axis=1) / np.sqrt(2 * np.pi)

    def fainter_than(self, limit: float, blur: float) -> np.ndarray:
        """P(observed > limit | truth) along the grid, with a further Gaussian error of `blur`."""
        return np.mean(ndtr((self.centres - limit) / np.hypot(self.widths, blur)), axis=1)

    def scatter_at(self, observed: float) -> float:
        """The scatter of those mocks that typically come out at `observed`."""
        return float(self.scatter[np.argmin(np.abs(self.median - observed))])


def fit_response(truth: np.ndarray, observed: np.ndarray, grid: np.ndarray) -> Response:
    """Fit the mocks, and evaluate the result on a `grid` within the range of their truths."""
    low, high = truth.min(), truth.max()
    intervals = max(1, round((high - low) / KNOT_SPACING_MAG))
    step = (high - low) / intervals
    basis, on_grid = (_spline_basis((mags - low) / step, intervals) for mags in (truth, grid))
    bias, log_width, residuals = _fit_splines(basis, observed - truth, step)

    nodes = np.linspace(grid[0], grid[-1], intervals + 1)
    shapes, pooled = zip(*(_local_quantiles(truth - node, residuals) for node in nodes), strict=True)
    shape = np.stack([np.interp(grid, nodes, column) for column in np.transpose(shapes)], axis=1)
    mocks = np.interp(grid, nodes, pooled)[:, None]
    bandwidth = 0.9 * mocks**-0.2  # Silverman's rule
    middle = shape[:, KERNELS // 2, None]
    spread = (shape[:, round(0.84 * KERNELS - 0.5), None] - shape[:, round(0.16 * KERNELS - 0.5), None]) / 2
    # Kernels are wider in the tails, so that single outliers do not become peaks.
    kernel = bandwidth * np.hypot(spread, (shape - middle) / 3)
    kept = _ESTIMATION_VARIANCE / mocks * min(len(truth) / _FULL_SIZE, 1)
    shrink = np.sqrt(np.minimum((1 + kept) / (1 + bandwidth**2), 1))
    centres = np.hstack([middle + shrink * (shape - middle), *[middle] * _RARE_KERNELS])
    kernels = np.hstack([shrink * kernel, *[_RARE_WIDTH * spread] * _RARE_KERNELS])
    width = np.exp(on_grid @ log_width)[:, None]
    return Response(
        grid,
        (grid + on_grid @ bias)[:, None] + width * centres,
        np.maximum(width * kernels, MIN_WIDTH_MAG),
        (width * spread)[:, 0],
    )


def _spline_basis(position: np.ndarray, intervals: int) -> np.ndarray:
    """Uniform cubic B-splines at positions from 0 to `intervals`."""
    distance = np.abs(position[:, None] - np.arange(-1, intervals + 2))
    return (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6


def _fit_splines(
    basis: np.ndarray, error: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients of the bias and of ln width, and each mock's ε as the other mocks predict it."""
    nu, terms = DEGREES_OF_FREEDOM, basis.shape[1]
    bend = np.diff(np.eye(terms), 2, axis=0) / step**2
    roughness = bend.T @ bend * step
    bias = np.full(terms, np.median(error))
    log_width = np.full(terms, np.log(np.std(error) + MIN_WIDTH_MAG))
    width_penalty = roughness / LOG_WIDTH_CURVATURE**2
    width_information = 2 * nu / (nu + 3) * basis.T @ basis + width_penalty
    curvature = BIAS_CURVATURE[1]
    for _ in range(200):
        width = np.exp(basis @ log_width)
        squared = ((error - basis @ bias) ** 2 + MIN_WIDTH_MAG**2) / width**2
        weight = (nu + 1) / (nu + squared)
        weighted = basis * (weight / width**2)[:, None]
        covariance = np.linalg.inv(basis.T @ weighted + roughness / curvature**2)
        bias = covariance @ (weighted.T @ error)
        # Schall (1991): the curvature found, over the degrees of freedom that the fit spent on bending.
        spent = terms - 2 - np.sum(covariance * roughness) / curvature**2
        curvature = np.clip(np.sqrt(np.sum((bend @ bias) ** 2) * step / max(spent, 1e-9)), *BIAS_CURVATURE)
        score = basis.T @ (weight * squared - 1) - width_penalty @ log_width
        change = np.linalg.solve(width_information, score)  # Fisher scoring
        log_width += change / max(1, np.abs(change).max())
        if np.abs(change).max() < 1e-4:
            break
    # A mock pulls both curves towards itself; leaving it out keeps the scatter honest when mocks are few.
    leverage = np.minimum(np.sum((basis @ covariance) * weighted, axis=1), 0.5)
    pull = np.sum((basis @ np.linalg.inv(width_information)) * basis, axis=1) * (weight * squared - 1)
    return bias, log_width, (error - basis @ bias) / (1 - leverage) / np.exp(basis @ log_width - pull)


def _local_quantiles(distance: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, float]:
    """Evenly spaced quantiles of the residuals near a true magnitude, and the mocks that they rest on."""
    reach = max(np.sort(np.abs(distance))[:POOLED_MOCKS][-1] / 1.8, _MIN_POOLING_MAG)
    order = np.argsort(residuals)
    weights = np.exp(-0.5 * (distance[order] / reach) ** 2)
    weights /= weights.sum()
    levels = (np.arange(KERNELS) + 0.5) / KERNELS
    mocks = 1 / np.sum(weights**2)
    # A new mock falls below the i-th of n with a chance of i / (n + 1), which is more than its own share.
    below = ((np.cumsum(weights) - weights / 2) * mocks + 0.5) / (mocks + 1)
    return np.interp(levels, below, residuals[order]), mocks
