"""Mock NIRCam images (Berger et al. §2.2). Nothing here uses the fit's model or its renderer."""

from dataclasses import dataclass

import numpy as np
import scipy.fft

from farm.imaging.filters import PIXEL_ARCSEC
from farm.imaging.scene import NJY_ZEROPOINT, SampledPsf, Scene

#: Above this many electrons a Poisson draw is a Gaussian one, and NumPy's would overflow in the end.
_MAX_POISSON = 1e12


def flux_njy(mag: float) -> float:
    return 10 ** (0.4 * (NJY_ZEROPOINT - mag))


@dataclass(frozen=True)
class Exposure:
    """The noise of one observation."""

    sky_rms_njy: float  # of one pixel
    electrons_per_njy: float

    def shot(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw of the image's shot noise (eq. 4). An empirical PSF's negative pixels have none."""
        electrons = np.maximum(image, 0, dtype=float) * self.electrons_per_njy
        drawn = np.minimum(electrons, _MAX_POISSON)
        scale = np.sqrt(np.maximum(electrons / _MAX_POISSON, 1))
        return (rng.poisson(drawn) - drawn) * scale / self.electrons_per_njy

    def variance(self, image: np.ndarray, oversampling: int = 1) -> np.ndarray:
        return (self.sky_rms_njy / oversampling) ** 2 + np.maximum(image, 0) / self.electrons_per_njy


class Camera:
    """Convolves oversampled scenes with one PSF, and bins them into `side` × `side` pixels."""

    def __init__(self, psf: np.ndarray, oversampling: int, side: int) -> None:
        self.oversampling, self.side = oversampling, side
        fine = side * oversampling
        # No light travels further than across the field, and the padding keeps all of it from wrapping.
        reach = min(len(psf) // 2, fine)
        middle = len(psf) // 2
        self._padded = scipy.fft.next_fast_len(max(fine + reach + 2 * oversampling, 2 * reach + 1), real=True)
        kernel = np.zeros((self._padded, self._padded), np.float32)
        kept = slice(middle - reach, middle + reach + 1)
        kernel[: 2 * reach + 1, : 2 * reach + 1] = psf[kept, kept]
        self._transfer = scipy.fft.rfft2(np.roll(kernel, (-reach, -reach), axis=(0, 1)))

    def extended(self, scene: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """The image of an oversampled `scene`, moved by `offset` (x, y) pixels."""
        rows = scipy.fft.rfft(scene, self._padded, axis=1)
        spectrum = scipy.fft.fft(rows, self._padded, axis=0, overwrite_x=True)
        return self._binned(spectrum * self._transfer, offset * self.oversampling)

    def point(self, offset: np.ndarray) -> np.ndarray:
        """The image of a unit point source, `offset` (x, y) pixels from the middle."""
        middle = (self.side * self.oversampling - 1) / 2
        return self._binned(self._transfer, offset * self.oversampling + middle)

    def _binned(self, spectrum: np.ndarray, shift: np.ndarray) -> np.ndarray:
        across, down = (
            np.exp(-2j * np.pi * frequencies(self._padded) * samples).astype(np.complex64)
            for frequencies, samples in zip((scipy.fft.rfftfreq, scipy.fft.fftfreq), shift, strict=True)
        )
        step, fine = self.oversampling, self.side * self.oversampling
        # Rows are cropped and binned between the two transforms, which leaves the second a third of the work.
        rows = scipy.fft.ifft(spectrum * down[:, None], axis=0, overwrite_x=True)
        rows = sum(rows[start:fine:step] for start in range(step))
        image = scipy.fft.irfft(rows * across, self._padded, axis=1)
        return np.asarray(sum(image[:, start:fine:step] for start in range(step)), float)


@dataclass(frozen=True)
class Mock:
    """One galaxy, observed without and with its quasar."""

    alone: Scene
    with_quasar: Scene
    #: The (x, y) of the quasar and of the galaxy's centre.
    position: np.ndarray


def observe_star(
    psf: np.ndarray, oversampling: int, mag: float, exposure: Exposure, rng: np.random.Generator
) -> SampledPsf:
    """The PSF star, oversampled as by dithering; binned, it has the noise of any other image.

    Under the sky's noise, shot noise is Gaussian to far better than matters, and that is quicker to draw.
    """
    star = psf * np.float32(flux_njy(mag))
    variance = exposure.variance(star, oversampling)
    noise = np.sqrt(variance) * rng.standard_normal(star.shape, np.float32)
    return SampledPsf(star + noise, oversampling, variance)


def observe(
    galaxy_njy: np.ndarray,
    quasar_mag: float,
    camera: Camera,
    star: SampledPsf,
    exposure: Exposure,
    rng: np.random.Generator,
) -> Mock:
    """Both images of a galaxy. They share its shot noise and the sky's (eq. 3)."""
    offset = rng.uniform(-0.5, 0.5, 2)
    host = camera.extended(galaxy_njy, offset)
    quasar = flux_njy(quasar_mag) * camera.point(offset)
    alone = host + rng.normal(0, exposure.sky_rms_njy, host.shape) + exposure.shot(host, rng)
    both = alone + quasar + exposure.shot(quasar, rng)
    return Mock(
        Scene(alone, exposure.variance(host), star, PIXEL_ARCSEC),
        Scene(both, exposure.variance(host + quasar), star, PIXEL_ARCSEC),
        (camera.side - 1) / 2 + offset,
    )
