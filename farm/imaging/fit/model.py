"""A scene in the fit's units, and the model drawn exactly on every one of its pixels."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from farm.errors import InputError
from farm.imaging.fit import parameters as p
from farm.imaging.fit.point_spread import PointSpread
from farm.imaging.fit.render import Renderer
from farm.imaging.fit.sersic import fixed_index_tables, free_index_tables
from farm.imaging.fit.weights import Weights
from farm.imaging.scene import Scene

#: The share of the smallest host's norm that the exact model's pass band may leave out.
EXACT_BAND_LOSS = 1e-3
#: This many times more may be left out where the PSF is itself uncertain by several per cent.
_INEXACT_LOSS = 3.0
_MIN_PIXELS = 25
_NOISE_CORE_PIXELS = 12


class Pixels:
    """The data, in units of their typical noise so that float32 can hold them, and zero where masked."""

    def __init__(self, scene: Scene) -> None:
        image, variance = np.asarray(scene.image, float), np.asarray(scene.variance, float)
        if image.ndim != 2 or variance.shape != image.shape:
            raise InputError(
                f"the image is {image.shape} and its variance {variance.shape}; both must be 2-D and alike"
            )
        self.good = np.isfinite(image) & np.isfinite(variance) & (variance > 0)
        if self.good.sum() < _MIN_PIXELS:
            raise InputError(f"only {self.good.sum()} pixels are not masked; a fit needs {_MIN_PIXELS}")
        unit = float(np.sqrt(np.median(variance[self.good])))
        middle = (image.shape[1] - 1) / 2, (image.shape[0] - 1) / 2
        centre = middle if scene.centre is None else scene.centre
        self.frame = p.Frame(centre, scene.pixel_scale_arcsec, unit, scene.zeropoint - 2.5 * np.log10(unit))
        self.image = np.where(self.good, image / unit, 0)
        self.variance = np.where(self.good, variance / unit**2, np.inf)
        #: Offsets from the scene's centre.
        self.rows, self.columns = np.arange(len(image)) - centre[1], np.arange(image.shape[1]) - centre[0]
        self.psf = PointSpread(scene.psf)
        self.error_factor, self.has_patterns = scene.error_factor, scene.patterns is not None
        self._patterns = None if scene.patterns is None else scene.patterns * (scene.error_factor / unit)

    def weights(self, extra_variance: np.ndarray | float = 0.0) -> Weights:
        """The scene's, with the variance that a model adds to it."""
        return Weights(self.error_factor**-2 / (self.variance + extra_variance), self._patterns)

    def total_flux(self) -> float:
        """Roughly all the light above the sky, and at least ten times a pixel's noise."""
        light = np.abs(self.image[self.good] - np.median(self.image[self.good]))
        return max(float(light[light**2 > 9 * self.variance[self.good]].sum()), 10.0)


@dataclass(frozen=True)
class Drawn:
    """The model at one point. The images are for unit flux; the quasar's is followed by its slopes."""

    point: np.ndarray
    host: np.ndarray
    quasar: np.ndarray
    residual: np.ndarray


class Model:
    """Point source + Sérsic + sky, for any parameters in `box`."""

    def __init__(self, pixels: Pixels, box: p.Box) -> None:
        self.pixels, self.box = pixels, box
        self.has_quasar, self.has_sky = p.QUASAR_FLUX in box.free, p.SKY in box.free
        self.tables = free_index_tables() if p.INDEX in box.free else fixed_index_tables(box.low[p.INDEX])
        self._bands = pixels.psf.band_profile(box.low[p.A], box.high[p.INDEX])
        self.reach = max(np.abs(pixels.rows).max(), np.abs(pixels.columns).max())
        # Beyond five half-light radii only smooth wings are left, and those do not wrap.
        host_margin = min(5 * box.high[p.A], max(4 * self.reach, 128))
        margin = box.high[p.X] + max(host_margin, min(pixels.psf.radius_pixels, self.reach) + 8, 32)
        self.renderer = Renderer(
            pixels.psf, self.tables, pixels.rows, pixels.columns, margin, self.band(EXACT_BAND_LOSS)
        )

    def band(self, loss: float) -> float:
        """The cycles a pixel that hold all but `loss` of the norm of the sharpest host allowed."""
        bands, beyond = self._bands
        loss *= _INEXACT_LOSS if self.pixels.has_patterns else 1
        return float(bands[np.argmax(beyond < loss)])

    def draw(self, point: np.ndarray, slopes: bool = False) -> Drawn:
        pixels = self.pixels
        host = self.renderer.draw(point[None, p.SOURCE])[0][0].astype(float)
        residual = pixels.image - point[p.HOST_FLUX] * host - point[p.SKY]
        quasar = np.zeros((1, *host.shape))
        if self.has_quasar:
            quasar = pixels.psf.images(
                point[p.QUASAR_X], point[p.QUASAR_Y], pixels.rows, pixels.columns, slopes
            )
            residual -= point[p.QUASAR_FLUX] * quasar[0]
        return Drawn(point, host, quasar, residual)

    def weights(self, point: np.ndarray) -> Weights:
        """With the PSF star's noise: the squared unconvolved model ∗ the PSF's variance."""
        pixels = self.pixels
        if pixels.psf.variance is None:
            return pixels.weights()
        # The host is squared on pixels about the quasar. Its faint outskirts' squares add nothing.
        x, y = point[p.QUASAR_POSITION] if self.has_quasar else point[[p.X, p.Y]]
        core = np.arange(-_NOISE_CORE_PIXELS, _NOISE_CORE_PIXELS + 1)
        sharp = Renderer(None, self.tables, core + y, core + x, 48, 0.5).draw(point[None, p.SOURCE])[0][0]
        unconvolved = point[p.HOST_FLUX] * sharp.astype(float)
        unconvolved[_NOISE_CORE_PIXELS, _NOISE_CORE_PIXELS] += point[p.QUASAR_FLUX]
        rows, columns = (
            offsets[0] + core[0] + np.arange(len(offsets) + len(core) - 1)
            for offsets in (pixels.rows, pixels.columns)
        )
        noise = pixels.psf.noise(x, y, rows, columns)
        shape = [fft.next_fast_len(n, real=True) for n in noise.shape]
        spread = fft.irfft2(fft.rfft2(noise, shape) * fft.rfft2(unconvolved**2, shape), shape)
        extra = spread[len(core) - 1 : len(rows), len(core) - 1 : len(columns)]
        return pixels.weights(np.maximum(extra, 0))
