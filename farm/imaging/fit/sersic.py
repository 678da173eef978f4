"""The Fourier transform of a Sérsic profile (Berger et al. eq. 5), and the loop that draws sources from it.

A profile drawn from its transform has the right flux however sharp its cusp is.
"""

from functools import cache, lru_cache

import numpy as np
from scipy import special

from farm.imaging.scene import SERSIC_INDEX_LIMITS
from farm.jit import FAST, kernel

# The transform is tabulated against (k r_eff)², at the float32 numbers whose low bits are zero: 64 to an
# octave. A number's high bits are then its place in the table, with no logarithm to take.
_LOW_BITS = 17
_SMALLEST, _LARGEST = np.float32(2.0**-24), np.float32(2.0**24)
_FIRST, _LAST = (int(value.view(np.int32)) >> _LOW_BITS for value in (_SMALLEST, _LARGEST))
_INDEX_NODES = 128


def sersic_transform(k_r_eff: np.ndarray, index: float) -> np.ndarray:
    """The transform of a round profile of unit flux, at wavenumbers in radians per half-light radius.

    Its Mellin transform is 2^(s-1) Γ(s/2) / Γ(1-s/2) × b^(ns) Γ(2n-ns) / Γ(2n), which one FFT inverts.
    """
    step, size = 0.15, 2**14
    s = 1 + 1j * step * np.arange(400)
    log_b = np.log(special.gammaincinv(2 * index, 0.5))
    bessel = (s - 1) * np.log(2) + special.loggamma(s / 2) - special.loggamma(1 - s / 2)
    profile = index * s * log_b + special.loggamma(index * (2 - s)) - special.loggamma(2 * index)
    log_k = np.fft.fftshift(np.fft.fftfreq(size, step / (2 * np.pi)))
    times_k = np.fft.fftshift(np.fft.hfft(np.exp(bessel + profile), size)) * step / (2 * np.pi)
    return np.interp(np.log(k_r_eff), log_k, times_k * np.exp(-log_k))


def _table(index: float) -> np.ndarray:
    squares = (np.arange(_FIRST, _LAST + 2, dtype=np.int32) << _LOW_BITS).view(np.float32)
    return sersic_transform(np.sqrt(squares.astype(float)), index).astype(np.float32)


@lru_cache(maxsize=16)
def fixed_index_tables(index: float) -> np.ndarray:
    """The `tables` of `draw_sources` when every source has this index."""
    return np.array([_table(index)] * 2)


@cache
def free_index_tables() -> np.ndarray:
    """The `tables` of `draw_sources` for any index."""
    return np.array([_table(index) for index in np.geomspace(*SERSIC_INDEX_LIMITS, _INDEX_NODES)])


_LOG_LOWEST_INDEX = float(np.log(SERSIC_INDEX_LIMITS[0]))
_LOG_INDEX_RANGE = float(np.log(SERSIC_INDEX_LIMITS[1])) - _LOG_LOWEST_INDEX


@kernel(fastmath=FAST)
def _blend(tables: np.ndarray, index: float, table: np.ndarray) -> None:
    place = (np.log(index) - _LOG_LOWEST_INDEX) / _LOG_INDEX_RANGE * (len(tables) - 1)
    row = min(max(int(place), 0), len(tables) - 2)
    share = np.float32(place - row)
    below, above = tables[row], tables[row + 1]
    for i in range(len(table)):
        table[i] = below[i] + share * (above[i] - below[i])


@kernel(fastmath=FAST)
def _profile(
    source: np.ndarray,
    table: np.ndarray,
    kx: np.ndarray,
    ky: np.ndarray,
    squares: np.ndarray,
    out: np.ndarray,
) -> None:
    """The transform of one elliptical source, centred on the origin."""
    sin, cos = np.sin(source[4]), np.cos(source[4])
    ax, ay = np.float32(-source[2] * sin), np.float32(source[2] * cos)
    bx, by = np.float32(source[3] * cos), np.float32(source[3] * sin)
    for i in range(len(kx)):
        along, across = ax * kx[i] + ay * ky[i], bx * kx[i] + by * ky[i]
        square = along * along + across * across + _SMALLEST
        squares[i] = square if square < _LARGEST else _LARGEST
    bits = squares.view(np.uint32)
    for i in range(len(kx)):
        place = np.uint32((bits[i] >> _LOW_BITS) - _FIRST)
        share = np.float32(np.int32(bits[i] & (2**_LOW_BITS - 1))) * np.float32(2.0**-_LOW_BITS)
        out[i] = table[place] + share * (table[place + np.uint32(1)] - table[place])


@kernel(fastmath=FAST)
def draw_sources(
    sources: np.ndarray,
    tables: np.ndarray,
    k: np.ndarray,
    transfer: np.ndarray,
    probe: np.ndarray,
    row_waves: np.ndarray,
    column_waves: np.ndarray,
    images: np.ndarray,
    overlaps: np.ndarray,
) -> None:
    """Fill `images` with sources of unit flux, and `overlaps` with their spectra's sums against `probe`.

    A source is (x, y, a, b, angle in radians, index); a = b = 0 is a point. `transfer` and `probe` hold the
    real and imaginary parts at (+ky, kx), then those at (-ky, kx), for the positive wavenumbers `k`. The
    waves are cosines, then sines, so that an image is `row_waves @ coefficients @ column_waves`.
    """
    n = len(k)
    kx, ky = np.empty(2 * n * n, np.float32), np.empty(2 * n * n, np.float32)
    for j in range(n):
        for i in range(n):
            kx[j * n + i] = kx[(n + j) * n + i] = k[i]
            ky[j * n + i], ky[(n + j) * n + i] = k[j], -k[j]
    squares, flat = np.empty(2 * n * n, np.float32), np.empty(2 * n * n, np.float32)
    profile = flat.reshape(2, n, n)
    table = np.empty(tables.shape[1], np.float32)
    cos_x, sin_x, sums = np.empty(n, np.float32), np.empty(n, np.float32), np.empty(n, np.float32)
    parts = np.empty((4, n), np.float32)
    coefficients = np.empty((2, n, 2, n), np.float32)
    half_done = np.empty((len(row_waves), 2 * n), np.float32)
    for s in range(len(sources)):
        source = sources[s]
        if s == 0 or source[5] != sources[s - 1, 5]:
            _blend(tables, source[5], table)
        _profile(source, table, kx, ky, squares, flat)
        for i in range(n):
            phase = k[i] * np.float32(source[0])
            cos_x[i], sin_x[i], sums[i] = np.cos(phase), np.sin(phase), 0
        for j in range(n):
            phase = k[j] * np.float32(source[1])
            cos_y, sin_y = np.cos(phase), np.sin(phase)
            for side in range(2):
                re, im = 2 * side, 2 * side + 1
                for i in range(n):
                    real = profile[side, j, i] * (cos_x[i] * cos_y - sin_x[i] * sin_y)
                    imag = -profile[side, j, i] * (sin_x[i] * cos_y + cos_x[i] * sin_y)
                    sums[i] += real * probe[re, j, i] + imag * probe[im, j, i]
                    parts[re, i] = real * transfer[re, j, i] - imag * transfer[im, j, i]
                    parts[im, i] = real * transfer[im, j, i] + imag * transfer[re, j, i]
                sin_y = -sin_y
            for i in range(n):
                coefficients[0, j, 0, i] = parts[0, i] + parts[2, i]
                coefficients[0, j, 1, i] = -parts[1, i] - parts[3, i]
            for i in range(n):
                coefficients[1, j, 0, i] = parts[3, i] - parts[1, i]
                coefficients[1, j, 1, i] = parts[2, i] - parts[0, i]
        overlaps[s] = 0.0
        for i in range(n):
            overlaps[s] += sums[i]
        np.dot(row_waves, coefficients.reshape(2 * n, 2 * n), half_done)
        np.dot(half_done, column_waves, images[s])
