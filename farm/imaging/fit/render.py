"""Sérsic hosts, convolved with the PSF, at any rows and columns of an image.

The inverse Fourier transform is done as a quadrature over the PSF's pass band, by two matrix products.
Unlike an FFT's, its wavenumbers crowd towards zero, so a profile's far wings do not wrap round.
"""

import numpy as np

from farm.imaging.fit.point_spread import PointSpread
from farm.imaging.fit.sersic import draw_sources

#: How many wavenumbers are spent on the crowding.
_CROWDING = 3.0
#: The kernel's inner loops work on this many wavenumbers at a time.
_VECTOR = 8


class Waves:
    """Positive wavenumbers up to `band` cycles a pixel, nowhere more than 1 / `period` apart."""

    def __init__(self, period: float, band: float) -> None:
        count = _VECTOR * int(np.ceil((band * period + _CROWDING) / _VECTOR))
        place = np.arange(count) + 0.5
        step = band / (count - _CROWDING * np.tanh(count / _CROWDING))
        self.cycles = step * (place - _CROWDING * np.tanh(place / _CROWDING))
        self.weights = step * np.tanh(place / _CROWDING) ** 2
        self.area = np.outer(self.weights, self.weights).astype(np.float32)

    def at(self, positions: np.ndarray) -> np.ndarray:
        """Each position's cosines, then its sines."""
        phase = (2 * np.pi * np.outer(positions, self.cycles)).astype(np.float32)
        return np.hstack([np.cos(phase), np.sin(phase)])

    def overlaps(self, other: "Waves", width: float) -> np.ndarray:
        """The integrals of these waves times the other's, over `width` pixels about the origin."""
        mine = self.cycles[:, None]
        apart, together = np.sinc((mine - other.cycles) * width), np.sinc((mine + other.cycles) * width)
        return (width / 2 * np.array([apart + together, apart - together])).astype(np.float32)


def _spectrum(sums: np.ndarray) -> np.ndarray:
    """From an image's sums against cosines and sines to its transform at (+ky, kx) and (-ky, kx)."""
    n = len(sums) // 2
    cc, cs, sc, ss = sums[:n, :n], sums[:n, n:], sums[n:, :n], sums[n:, n:]
    return np.array([cc - ss - 1j * (cs + sc), cc + ss - 1j * (cs - sc)])


def _planes(spectrum: np.ndarray) -> np.ndarray:
    return np.array([spectrum[0].real, spectrum[0].imag, spectrum[1].real, spectrum[1].imag], np.float32)


class Renderer:
    """Draws sources (x, y, a, b, angle, index) near the origin, at `rows` and `columns`.

    Light farther than `margin` from the origin, the PSF's included, is lost or blurred. Without a `psf`
    the sources are left unconvolved.
    """

    def __init__(
        self,
        psf: PointSpread | None,
        tables: np.ndarray,
        rows: np.ndarray,
        columns: np.ndarray,
        margin: float,
        band: float,
    ) -> None:
        self.tables = tables
        self.period = max(np.abs(rows).max(), np.abs(columns).max()) + margin
        self.waves = Waves(self.period, band)
        self._k = (2 * np.pi * self.waves.cycles).astype(np.float32)
        self._row_waves = self.waves.at(rows)
        self._column_waves = np.ascontiguousarray(self.waves.at(columns).T)
        # Twice, for the half of the plane that is left out.
        self._transfer = np.array([2 * self.waves.area] * 2, np.complex64)
        if psf is not None:
            samples, ys, xs = psf.within(margin - 4)
            response = psf.pixel_response(self.waves.cycles)
            self._transfer *= _spectrum(self.waves.at(ys).T @ samples @ self.waves.at(xs))
            self._transfer *= np.outer(response, response).astype(np.float32)
        self._transfer_planes = _planes(self._transfer)

    def draw(self, sources: np.ndarray, probe: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Each source's image at unit flux, and its sum against the image that `probe` stands for."""
        images = np.empty((len(sources), len(self._row_waves), self._column_waves.shape[1]), np.float32)
        overlaps = np.empty(len(sources))
        draw_sources(
            np.ascontiguousarray(sources, float),
            self.tables,
            self._k,
            self._transfer_planes,
            self._transfer_planes if probe is None else probe,
            self._row_waves,
            self._column_waves,
            images,
            overlaps,
        )
        return images, overlaps

    def probe(self, image: np.ndarray, other: "Renderer") -> np.ndarray:
        """An image on this renderer's pixels, in the form that lets `other` sum its sources against it.

        The image is correlated with the whole PSF first and cut to the other's period after, so every pixel
        counts, however few the other draws.
        """
        sums = self._row_waves.T @ image.astype(np.float32) @ self._column_waves.T
        up, down = _spectrum(sums) * self._transfer.conj()
        even, odd = up + down, down - up
        cos, sin = other.waves.overlaps(self.waves, other.period)
        blocks = [
            [cos @ even.real @ cos.T, cos @ -even.imag @ sin.T],
            [sin @ odd.imag @ cos.T, sin @ odd.real @ sin.T],
        ]
        return _planes(_spectrum(np.block(blocks)) * (2 * other.waves.area))
