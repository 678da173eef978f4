"""The bank of Gaussians that a spectrum is matched against, to find where its fits should start."""

import math
from typing import NamedTuple

import numpy as np

WIDTH_RATIO = 1.5
SPACING_SIGMAS = 1.0
REACH_SIGMAS = 4.0
#: Two templates that overlap by more than this lead to the same fit.
ALIKE = 0.8
#: Lengths are whole multiples of what one pass of a vectorised loop takes.
BLOCK = 32


class Bounds(NamedTuple):
    """Limits of a fitted Gaussian, in channels from the first."""

    min_centre: float
    max_centre: float
    min_sigma: float
    max_sigma: float


class Templates(NamedTuple):
    """Gaussians of unit norm. Number j is `values[offsets[j]:offsets[j + 1]]`, from channel `starts[j]`."""

    centres: np.ndarray
    sigmas: np.ndarray
    starts: np.ndarray
    offsets: np.ndarray
    values: np.ndarray
    distinct: np.ndarray
    overhang: int  # channels by which the longest runs past the spectrum's end, as zeros


def build_templates(channels: int, bounds: Bounds) -> Templates:
    """Cover the bounds so closely that some template gains about 85% of any Gaussian's χ² or more."""
    widths = 1 + math.ceil(math.log(bounds.max_sigma / bounds.min_sigma, WIDTH_RATIO))
    middle, span = (bounds.min_centre + bounds.max_centre) / 2, bounds.max_centre - bounds.min_centre
    lines = []
    for sigma in np.geomspace(bounds.min_sigma, bounds.max_sigma, widths):
        side = round(span / 2 / (SPACING_SIGMAS * sigma) + 0.2)
        lines += [(middle + span / 2 * step / max(side, 1), sigma) for step in range(-side, side + 1)]
    centres, sigmas = np.array(lines).T.copy()

    lengths = BLOCK * np.ceil(np.minimum(2 * REACH_SIGMAS * sigmas, channels) / BLOCK).astype(int)
    starts = np.maximum(np.round(centres - lengths / 2), 0).astype(int)
    values = []
    for centre, sigma, start, length in zip(centres, sigmas, starts, lengths, strict=True):
        channel = start + np.arange(length)
        distance = np.abs(channel - centre) / sigma
        shape = np.exp(-0.5 * distance**2) * ((channel < channels) & (distance < 8))
        values.append(shape / np.linalg.norm(shape))

    variance = sigmas[:, None] ** 2 + sigmas**2
    overlap = np.sqrt(2 * sigmas[:, None] * sigmas / variance)
    overlap *= np.exp(-0.5 * (centres[:, None] - centres) ** 2 / variance)
    return Templates(
        centres,
        sigmas,
        starts.astype(np.uint64),
        np.cumsum([0, *lengths]).astype(np.uint64),
        np.concatenate(values).astype(np.float32),
        overlap < ALIKE,
        max(0, int((starts + lengths).max()) - channels),
    )
