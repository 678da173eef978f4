"""How wrong a PSF is, and what that does to a host's flux.

A PSF's error has one measured size, ε: the scatter of a point source's pixels about it, as a share of their
light. It enters the likelihood as a variance and as a blur of unknown amount. It is coherent besides, which
moves a host much further than those allow; `flux_error` says how far.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, ndimage

from farm.imaging.fit.influence import Influence
from farm.imaging.fit.point_spread import PointSpread
from farm.imaging.psf.combine import MIN_CALIBRATING_STARS, FieldPsf
from farm.imaging.psf.width import core_fwhm

#: The share of ε that goes into the variance. All of it would free the core, and with it the total flux.
VARIANCE_SHARE = 0.6
#: The variance of the blur between two point sources, in FWHM², has this scatter.
BLUR = 0.004
#: The light of each ring round the core is off by this times ε, as measured on simulated wavefronts.
ALLOWANCE = 0.85
#: The natural logarithm of one field's error scatters by this much about the allowance.
_ALLOWANCE_SCATTER = 0.6
_RING_SPACING = 0.8
#: Missing wings err together over patches about this many pixels across.
_COHERENT_PIXELS = 10
_ENVELOPE_FWHM = 0.35
#: A quasar's ε² may be this many times its stars' by chance. Only the rest needs an allowance.
_LIKE_THE_STARS = 2.0
#: Noiseless PSFs leave at least this share of the quasar's allowance.
_MODELS_FLOOR = 0.7


@dataclass(frozen=True)
class FluxError:
    """What a PSF's error does to a host, in the image's unit.

    Attributes:
        sigma: The scatter of the host's flux.
        planted: With enough stars, the error of the same host planted on each, fitted with the others.
    """

    sigma: float
    planted: np.ndarray


class PlacedPsf:
    """A field's PSF on a stamp of that `shape`, for a point source of unit flux at (x, y)."""

    def __init__(self, psf: FieldPsf, shape: tuple[int, ...], x: float, y: float) -> None:
        self.psf, self.position, self._shape = psf, (x, y), shape
        self._place = x, y, np.arange(shape[0]), np.arange(shape[1])
        spread = PointSpread(psf.sampled)
        self.image, self.noise = spread.images(*self._place)[0], spread.noise(*self._place)
        self.fwhm_pixels = core_fwhm(self.image, (x, y))
        across, down = np.abs(np.arange(shape[1]) - x), np.abs(np.arange(shape[0]) - y)[:, None]
        self._radius = np.hypot(across, down)
        height, width = np.array(spread.samples.shape) / spread.oversampling
        self._reach = min(height, width) / 2
        self._inside = (across <= width / 2) & (down <= height / 2)

    @cached_property
    def envelope(self) -> np.ndarray:
        """The light that ε is a share of. It is smoothed, since a dark ring is no surer than a bright one."""
        return np.sqrt(ndimage.gaussian_filter(self.image**2, _ENVELOPE_FWHM * self.fwhm_pixels))

    def _missing_wings(self) -> np.ndarray:
        """The light beyond the PSF's edge, where diffraction falls as r⁻³."""
        rim = (self._radius > 0.7 * self._reach) & (self._radius < self._reach - 1)
        if self._inside.all() or not rim.any():
            return np.zeros(self._shape)
        strength = max(np.mean(self.image[rim] * self._radius[rim] ** 3), 0)
        return np.where(self._inside, 0, strength / np.maximum(self._radius, 1) ** 3)

    def variance(self, fraction: float) -> np.ndarray:
        """What an error of ε adds to each pixel's variance."""
        return (VARIANCE_SHARE * fraction * self.envelope) ** 2 + (
            _COHERENT_PIXELS * self._missing_wings()
        ) ** 2

    @cached_property
    def blurs(self) -> np.ndarray:
        """The changes that one standard deviation of blur makes, along x, along y and diagonally."""
        smooth = ndimage.gaussian_filter(self.image, 0.5)
        along = [ndimage.correlate1d(smooth, [1, -2, 1], axis) for axis in (1, 0)]
        diagonal = np.gradient(np.gradient(smooth, axis=0), axis=1)
        return BLUR * self.fwhm_pixels**2 * np.array([*along, diagonal])

    @cached_property
    def differences(self) -> tuple[np.ndarray, np.ndarray]:
        """Each star less the mean of the others, at this place and at unit flux; and its variance."""
        spreads = [PointSpread(star) for star in self.psf.stars]
        images = np.reshape([spread.images(*self._place)[0] for spread in spreads], (-1, *self._shape))
        noise = np.reshape([spread.noise(*self._place) for spread in spreads], images.shape)
        return images - self.image, noise

    def flux_error(
        self,
        influence: Influence,
        fluxes: tuple[float, float],
        own: float,
        of_stars: float,
        noise_factor: float,
    ) -> FluxError:
        """The PSF's part of a host's error.

        Args:
            influence: Of the image on the host's flux.
            fluxes: The quasar's and the host's.
            own: The quasar's ε; `of_stars` is that of the stars about each other.
            noise_factor: What correlation multiplies the stars' noise by.
        """
        response = self._response(influence, *fluxes)
        per_fraction = ALLOWANCE * float(np.linalg.norm(self._ring_sums(response * self.image)))
        if len(self.psf.stars) < MIN_CALIBRATING_STARS:
            return FluxError(per_fraction * max(own, of_stars), np.empty(0))
        images, noise = self.differences
        planted, planted_noise = np.tensordot(images, response, 2), np.tensordot(noise, response**2, 2)
        measured = _scatter(planted, planted_noise * noise_factor**2, per_fraction * of_stars)
        if self.psf.sampled.variance is None:  # models may agree with each other where all are wrong
            measured = max(measured, _MODELS_FLOOR * per_fraction * own)
        unlike_stars = max(own**2 - _LIKE_THE_STARS * of_stars**2, 0)
        return FluxError(float(np.sqrt(measured**2 + unlike_stars * per_fraction**2)), planted)

    def _response(self, influence: Influence, quasar_flux: float, host_flux: float) -> np.ndarray:
        """The host's error is Σ response × the PSF's error, which acts on the host's light too."""
        x, y = (round(place) for place in self.position)
        padded = [fft.next_fast_len(3 * length // 2, real=True) for length in self._shape]
        spectrum = fft.rfft2(influence.image, padded) * fft.rfft2(influence.host, padded).conj()
        through_host = np.roll(fft.irfft2(spectrum, padded), (y, x), (0, 1))[
            : self._shape[0], : self._shape[1]
        ]
        response = quasar_flux * influence.image + host_flux * through_host
        # Every PSF sums to one, so light that is added anywhere is taken from everywhere.
        return np.where(self._inside, response - np.vdot(response, self.image), 0)

    def _ring_sums(self, image: np.ndarray) -> np.ndarray:
        """Sums over overlapping rings, each wider than the last by a constant factor."""
        place = np.log(np.hypot(2 * self._radius / self.fwhm_pixels, 1)).ravel() / _RING_SPACING
        fine = np.bincount((8 * place + 0.5).astype(int), image.ravel())
        apart = np.arange(len(fine)) / 8 - np.arange(place.max())[:, None]
        return np.exp(-(apart**2)) @ fine


def _scatter(errors: np.ndarray, noise: np.ndarray, allowance: float) -> float:
    """The rms that a further error would have, given these and their `noise` variances.

    A few stars measure a scatter poorly, so the allowance is its prior.
    """
    if not allowance > 0:
        return 0.0
    steps = np.linspace(-6, 6, 121)
    variances = (allowance * np.exp(_ALLOWANCE_SCATTER * steps)) ** 2
    total = variances[:, None] + noise
    deviance = steps**2 + np.sum(errors**2 / total + np.log(total), axis=1)
    return float(np.sqrt(np.average(variances, weights=np.exp((deviance.min() - deviance) / 2))))
