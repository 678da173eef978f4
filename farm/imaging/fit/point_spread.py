"""The PSF as the detector sees it: at any sub-pixel position, and in Fourier space."""

import numpy as np
from scipy import fft

from farm.errors import InputError
from farm.imaging.fit.sersic import sersic_transform
from farm.imaging.scene import SampledPsf
from farm.jit import FAST, kernel

# A windowed sinc, which is true to 10⁻⁴ up to 0.41 cycles a sample.
_HALF_WIDTH, _WINDOW_SHARPNESS = 16, 9.0
_SLOPE_STEP_PIXELS = 1e-4
_CORE_PIXELS = 16


@kernel(fastmath=FAST)
def _filter_rows(array: np.ndarray, taps: np.ndarray, first: int, stride: int, count: int) -> np.ndarray:
    """Sums of `taps` times consecutive rows, starting every `stride` rows, and transposed."""
    out = np.empty((array.shape[1], count), np.float32)
    total = np.empty(array.shape[1], np.float32)
    for i in range(count):
        start = first + i * stride
        for column in range(len(total)):
            total[column] = 0
        for t in range(max(0, -start), min(len(taps), len(array) - start)):
            tap, row = taps[t], array[start + t]
            for column in range(len(total)):
                total[column] += tap * row[column]
        for column in range(len(total)):
            out[column, i] = total[column]
    return out


class PointSpread:
    """A `SampledPsf` of unit sum. `rows` and `columns` are runs of pixels, as offsets from any origin."""

    def __init__(self, psf: SampledPsf) -> None:
        total = float(np.sum(psf.image))
        if np.ndim(psf.image) != 2 or not 0 < total < np.inf:
            raise InputError("the PSF must be a 2-D image of finite values with a positive sum")
        self.oversampling = int(psf.oversampling)
        self.samples = np.ascontiguousarray(psf.image / total, np.float32)
        self.radius_pixels = max(self.samples.shape) / (2 * self.oversampling)
        self.variance = None
        if psf.variance is not None:
            self.variance = np.ascontiguousarray(psf.variance / total**2, np.float32)
            if (
                self.variance.shape != self.samples.shape
                or not 0 <= self.variance.min() <= self.variance.sum() < np.inf
            ):
                raise InputError(
                    "the PSF's variance must have the PSF's shape, and be finite and not negative"
                )
        # The places, in samples from a detector pixel's centre, whose values add up to that pixel.
        count = 1 if psf.includes_pixel else self.oversampling
        self._sub_pixels = np.arange(count) - (count - 1) / 2

    def _taps(self, offset: float, axis: int) -> tuple[int, np.ndarray, np.ndarray]:
        """The first sample in the pixel at `offset` from the source, and all its weights and slopes."""
        centre = offset * self.oversampling + (self.samples.shape[axis] - 1) / 2
        first = int(np.floor(centre + self._sub_pixels[0])) - _HALF_WIDTH + 1
        nudges = np.array([0, -1, 1]) * _SLOPE_STEP_PIXELS * self.oversampling
        places = np.add.outer(centre + nudges, self._sub_pixels)[..., None]
        lags = places - (first + np.arange(2 * _HALF_WIDTH + len(self._sub_pixels)))
        window = np.exp(_WINDOW_SHARPNESS * np.sqrt(np.maximum(1 - (lags / _HALF_WIDTH) ** 2, 0))) - 1
        taps = (np.sinc(lags) * window).sum(axis=1)
        taps *= self.oversampling / taps.sum(axis=1, keepdims=True)
        slopes = (taps[1] - taps[2]) / (2 * _SLOPE_STEP_PIXELS)
        return first, taps[0].astype(np.float32), slopes.astype(np.float32)

    def images(
        self, x: float, y: float, rows: np.ndarray, columns: np.ndarray, slopes: bool = False
    ) -> np.ndarray:
        """A stack: a point source of unit flux, then with `slopes` its derivatives in x and in y."""
        top, y_taps, y_slopes = self._taps(rows[0] - y, 0)
        left, x_taps, x_slopes = self._taps(columns[0] - x, 1)
        down, across = (top, self.oversampling, len(rows)), (left, self.oversampling, len(columns))
        level = _filter_rows(self.samples, y_taps, *down)
        stack = [_filter_rows(level, x_taps, *across)]
        if slopes:
            stack.append(_filter_rows(level, x_slopes, *across))
            stack.append(_filter_rows(_filter_rows(self.samples, y_slopes, *down), x_taps, *across))
        return np.array(stack, float)

    def noise(self, x: float, y: float, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The variance that the PSF's own noise gives to a point source of unit flux."""
        if self.variance is None:
            return np.zeros((len(rows), len(columns)))
        top, y_taps, _ = self._taps(rows[0] - y, 0)
        left, x_taps, _ = self._taps(columns[0] - x, 1)
        level = _filter_rows(self.variance, y_taps**2, top, self.oversampling, len(rows))
        return _filter_rows(level, x_taps**2, left, self.oversampling, len(columns)).astype(float)

    def within(self, radius_pixels: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The samples within a square, with their rows' and columns' offsets in pixels."""
        ys, xs = ((np.arange(n) - (n - 1) / 2) / self.oversampling for n in self.samples.shape)
        top, left = (int(np.sum(offsets < -radius_pixels)) for offsets in (ys, xs))
        rows, columns = slice(top, len(ys) - top), slice(left, len(xs) - left)
        return self.samples[rows, columns], ys[rows], xs[columns]

    def pixel_response(self, cycles: np.ndarray) -> np.ndarray:
        """The factor, along one axis, between the samples' transform and the detector's."""
        return np.cos(2 * np.pi / self.oversampling * np.outer(cycles, self._sub_pixels)).mean(axis=1)

    def band_profile(self, r_eff_pixels: float, index: float) -> tuple[np.ndarray, np.ndarray]:
        """Bands in cycles a pixel, and the share of a round source's norm that lies beyond each."""
        size = (2 * _CORE_PIXELS + 2) * self.oversampling
        cycles = np.abs(fft.fftfreq(size, 1 / self.oversampling))
        half = slice(size // 2 + 1)
        response = self.pixel_response(cycles)
        spectrum = np.abs(fft.rfft2(self.within(_CORE_PIXELS)[0], (size, size))) * np.outer(
            response, response[half]
        )
        if r_eff_pixels:
            k = 2 * np.pi * np.hypot(cycles[:, None], cycles[half])
            spectrum *= sersic_transform(k * r_eff_pixels + 1e-3, index)
        ring = np.rint(np.maximum(cycles[:, None], cycles[half]) / cycles[1]).astype(int)
        power = np.bincount(ring.ravel(), spectrum.ravel() ** 2)
        bands = np.minimum(cycles[half] + cycles[1] / 2, self.oversampling / 2)
        return bands, np.sqrt(np.maximum(1 - np.cumsum(power) / power.sum(), 0))
