"""Emission lines integrated exactly over channels: Gaussians, and exponential wings blurred by a Gaussian."""

import math

import numpy as np

from farm.jit import kernel

#: An exponential line exp(−|v| / w) has this FWHM over w.
FWHM_PER_WING = 2 * math.log(2)


@kernel()
def _below(x: float) -> float:
    """The share of a unit Gaussian below x."""
    return 0.5 * math.erfc(-x / math.sqrt(2))


@kernel()
def _tail(distance: float, sigma: float, wing: float) -> float:
    """The share of a line that lies more than this far to one side."""
    t = distance / sigma
    if wing == 0:
        return _below(-t)
    ratio = sigma / wing
    near = math.exp(0.5 * ratio**2 - distance / wing)
    if t > 6 + ratio:
        return 0.5 * near
    far = math.exp(0.5 * ratio**2 + distance / wing)
    return _below(-t) + 0.5 * (near * _below(t - ratio) - far * _below(-t - ratio))


@kernel()
def add_lines(spectra: np.ndarray, edges: np.ndarray, lines: np.ndarray) -> None:
    """Add to each of `spectra` its row of `lines`: a flux, a centre, a Gaussian's σ and a wing's length or 0.

    `edges` holds the channels' lower and upper edges, as two ascending rows.
    """
    for which in range(len(spectra)):
        flux, centre, sigma, wing = lines[which, 0], lines[which, 1], lines[which, 2], lines[which, 3]
        if flux == 0:
            continue
        if wing < sigma / 15:  # as good as a Gaussian, and the exponentials would overflow
            sigma, wing = math.sqrt(sigma**2 + 2 * wing**2), 0.0
        reach = 6 * sigma + 16 * wing
        start, stop = np.searchsorted(edges[1], centre - reach), np.searchsorted(edges[0], centre + reach)
        previous, share = np.nan, 0.0
        for i in range(start, stop):
            for side in range(2):
                before, offset = share, edges[side, i] - centre
                if offset != previous:
                    tail = _tail(abs(offset), sigma, wing)
                    previous, share = offset, tail if offset < 0 else 1 - tail
            spectra[which, i] += flux * (share - before) / (edges[1, i] - edges[0, i])
