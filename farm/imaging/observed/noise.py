"""How much noisier a real image is, on a host's scale, than its error map says."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from farm.imaging.observed.locate import distances

APERTURE_ARCSEC = 0.16
MIN_APERTURE_PIXELS = 2.0
#: Fewer apertures' worth of empty sky than this measure nothing.
MIN_APERTURES = 10
_CLIP_SIGMA = 4.0


@dataclass(frozen=True)
class SkyNoise:
    """The scatter of the light in empty apertures, over what independent pixels would give."""

    ratio: float  # NaN if there was too little empty sky
    relative_error: float

    @property
    def factor(self) -> float:
        """What to multiply the errors by: 1, unless the ratio exceeds 1 by three times its error."""
        return self.ratio if self.ratio > 1 + 3 * self.relative_error else 1.0


def measure_noise(
    residual: np.ndarray, variance: np.ndarray, target: np.ndarray, pixel_scale_arcsec: float
) -> SkyNoise:
    """Place an aperture on every pixel of empty sky. `variance` is NaN where masked.

    Sky is empty where the `target`'s model is under half the noise, or else in the stamp's fainter half.
    """
    good = np.isfinite(variance)
    error = np.sqrt(variance)
    light = np.where(good, target / error, np.inf)
    empty = light <= max(0.5, np.median(light[good]))
    radius = max(APERTURE_ARCSEC / pixel_scale_arcsec, MIN_APERTURE_PIXELS)
    half = int(radius)
    disc = distances((2 * half + 1,) * 2, (half, half)) <= radius
    area = disc.sum()
    sums, counts = _aperture_sums(np.stack([np.where(empty, residual / error, 0), empty]), disc)
    usable = counts > 0.7 * area  # scattered bad pixels do not rule an aperture out
    if usable.sum() < MIN_APERTURES * area:
        return SkyNoise(np.nan, np.nan)
    scores = sums[usable] / np.sqrt(counts[usable])
    low, middle, high = np.percentile(scores, [15.87, 50, 84.13])
    scatter = scores[np.abs(scores - middle) <= _CLIP_SIGMA * (high - low) / 2].std()
    # Overlapping discs are correlated: the sum of their squared correlations is 0.46 of a disc's area.
    return SkyNoise(float(scatter), float(np.sqrt(0.46 * area / (2 * usable.sum()))))


def _aperture_sums(images: np.ndarray, disc: np.ndarray) -> np.ndarray:
    shape = [fft.next_fast_len(length + len(disc), real=True) for length in images.shape[1:]]
    return fft.irfft2(fft.rfft2(images, shape) * fft.rfft2(disc.astype(float), shape), shape)
