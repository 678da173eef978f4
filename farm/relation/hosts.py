"""The true stellar masses of a sample, as a mixture of Gaussians that is fitted to it (Kelly 2007)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse
from scipy.special import softmax

from farm.relation.nodes import Entries
from farm.relation.sample import Sample

_MOST_COMPONENTS = 4
#: Every component is blurred by this, in dex, so that the nodes resolve it.
_LEAST_WIDTH = 0.15
#: The priors of a mixture's shift and stretch are this many times as wide as the data leave them.
_PRIOR_BREADTH = 4.0


@dataclass(frozen=True, eq=False)
class HostMixture:
    """A density over true log M★, with the `shares`, `means` and `widths` of its components."""

    shares: np.ndarray
    means: np.ndarray
    widths: np.ndarray

    @property
    def label(self) -> str:
        """The mixture in words."""
        return f"fitted, as {len(self.shares)} Gaussian{'s' * (len(self.shares) > 1)}"

    def log_density(
        self, log_mstar: np.ndarray, shift: ArrayLike = 0.0, stretch: ArrayLike = 0.0
    ) -> np.ndarray:
        """Once moved by `shift` dex and widened about its mean by exp(`stretch`). All three broadcast."""
        centre, factor, density = self.shares @ self.means, np.exp(stretch), 1e-300
        for share, mean, width in zip(self.shares, self.means, self.widths, strict=True):
            moved = centre + np.asarray(shift) + factor * (mean - centre)
            density = density + share * _normal(log_mstar - moved, np.hypot(_LEAST_WIDTH, factor * width))
        return np.log(density)

    def prior_widths(self, sample: Sample) -> tuple[float, float]:
        """The σ of weak normal priors on `shift` and `stretch`, about 0."""
        variance = (
            self.shares @ (self.widths**2 + (self.means - self.shares @ self.means) ** 2) + _LEAST_WIDTH**2
        )
        errors = np.where(sample.mstar_is_limit, 1.0, sample.mstar_errors.mean(axis=1))
        reliability = variance / (variance + errors**2)
        shift, stretch = math.sqrt(variance / reliability.sum()), (2 * reliability @ reliability) ** -0.5
        return min(_PRIOR_BREADTH * shift, 1.5), min(_PRIOR_BREADTH * stretch, 0.7)


def fit_hosts(entries: Entries, observed: np.ndarray) -> HostMixture:
    """The likeliest mixture, with as many components as Akaike's criterion allows.

    Args:
        entries: Each galaxy's errors, at its nodes of true log M★.
        observed: The observed log M★, from which the search starts.
    """
    nodes, node = np.unique(entries.log_mstar, return_inverse=True)
    errors = sparse.csr_array((np.exp(entries.log_weight), (entries.owner, node)))
    best, least = None, math.inf
    for count in range(1, _MOST_COMPONENTS + 1):
        means = np.quantile(observed, (np.arange(count) + 0.5) / count)
        widths = np.full(count, max(observed.std() / count**0.5, 0.1))
        bounds = [(-8, 8)] * count + [(nodes[0], nodes[-1])] * count + [(0.1, 3)] * count
        start = np.concatenate([np.zeros(count), means, widths])
        found = optimize.minimize(
            _cost, start, (nodes, errors), "L-BFGS-B", jac=True, bounds=bounds, options={"ftol": 1e-7}
        )
        if (akaike := 2 * found.fun + 6 * count) > least:
            break
        best, least = found.x.reshape(3, -1), akaike
    assert best is not None
    return HostMixture(softmax(best[0]), best[1], best[2])


def _cost(packed: np.ndarray, nodes: np.ndarray, errors: sparse.csr_array) -> tuple[float, np.ndarray]:
    """−ln L of the observed masses, and its gradient, for log shares, means and widths."""
    log_shares, means, widths = packed.reshape(3, -1, 1)
    shares, blurred = softmax(log_shares), np.hypot(_LEAST_WIDTH, widths)
    components = shares * _normal(nodes - means, blurred)
    each = errors @ components.sum(axis=0) + 1e-100
    members = components * ((1 / each) @ errors)
    scaled = (nodes - means) / blurred
    gradient = [
        members.sum(axis=1) - shares[:, 0] * members.sum(),
        (members * scaled / blurred).sum(axis=1),
        (members * (scaled**2 - 1) * widths / blurred**2).sum(axis=1),
    ]
    return -float(np.log(each).sum()), -np.concatenate(gradient)


def _normal(offset: np.ndarray, width: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * np.minimum((offset / width) ** 2, 1000)) / (math.sqrt(math.tau) * width)
