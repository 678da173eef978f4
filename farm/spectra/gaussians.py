"""Least-squares fits of one and of two Gaussians to spectra with white noise, in microseconds.

Fluxes are in units of the noise and lengths in channels. A matched filter finds where each fit should
start. Levenberg–Marquardt then moves the centres and widths, with the amplitudes solved exactly at each
step (variable projection). With g = exp(−t²/2) and t = (x − centre)/σ, the derivatives by amplitude,
centre and log σ go as g, g t and g t², so the normal equations are sums that one pass collects.
A fit's `gain` is how far it lowers χ² from that of no line.
"""

import math
from typing import NamedTuple

import numpy as np

from farm.jit import FAST, kernel
from farm.spectra.templates import Bounds, Templates

#: The columns that `fit_spectra` fills. Of the two Gaussians, `broad` is the wider.
COLUMNS = (
    *("host_gain", "single_gain", "double_gain"),
    *("single_amplitude", "single_centre", "single_sigma"),
    *("narrow_amplitude", "narrow_centre", "narrow_sigma"),
    *("broad_amplitude", "broad_centre", "broad_sigma"),
)
#: Beyond this signal-to-noise in a channel, rounding in the sums would show in χ².
MAX_PEAK = 1e7

_REACH_SIGMAS = 6.0
_STRIDE = 8
_MAX_STEPS = 60
_MAX_STARTS = 4
_CHI2_TOLERANCE = 0.01
#: Another start is tried while its template's gain, times this, would beat the best fit.
_HOPE = 1.25

Line = tuple[float, float, float]  # amplitude, centre, σ


class _Fit(NamedTuple):
    gain: float
    first: Line
    second: Line


_inner = kernel(fastmath=FAST, no_cpython_wrapper=True, no_cfunc_wrapper=True)

# Rows of the two scratch arrays. `lines` has a value a channel; `sums` has one a parameter, in the order
# (amplitude, centre, log σ) of each Gaussian.
_LEAPS = 2
_GRAM, _DATA, _FACTOR, _STEP, _GRADIENT, _FROZEN, _NOW, _TRIAL = 0, 6, 7, 13, 14, 15, 16, 17


@_inner
def _project(
    flux: np.ndarray, lines: np.ndarray, sums: np.ndarray, which: int, centre: float, sigma: float
) -> tuple[int, int]:
    """Draw one Gaussian into `lines[which]`, take its sums, and return the channels that it covers."""
    low = max(0, int(centre - _REACH_SIGMAS * sigma + 1))
    high = min(flux.size, low + (int(centre + _REACH_SIGMAS * sigma) - low + _STRIDE) // _STRIDE * _STRIDE)
    dt = 1 / sigma
    t = (low - centre) * dt

    # The ratio of a Gaussian's values a fixed distance apart is geometric, so two products replace each exp.
    value, ratio, shrink = math.exp(-0.5 * t * t), math.exp(-dt * (t + 0.5 * dt)), math.exp(-dt * dt)
    leap, leap_ratio, leap_shrink = ratio**8 * shrink**28, shrink**8, shrink**64
    shape, leaps, data = lines[which, low:], lines[_LEAPS], flux[low:high]
    for i in range(_STRIDE):
        shape[i], leaps[i] = value, leap
        value, ratio, leap = value * ratio, ratio * shrink, leap * leap_ratio

    d0 = d1 = d2 = m0 = m1 = m2 = m3 = m4 = 0.0
    for i in range(data.size):
        g, leap, y = shape[i], leaps[i], data[i]
        shape[i + _STRIDE], leaps[i + _STRIDE] = g * leap, leap * leap_shrink
        g1 = g * t
        g2 = g1 * t
        d0, d1, d2 = d0 + y * g, d1 + y * g1, d2 + y * g2
        m0, m1, m2, m3, m4 = m0 + g * g, m1 + g * g1, m2 + g1 * g1, m3 + g1 * g2, m4 + g2 * g2
        t += dt
    at, moments = 3 * which, (m0, m1, m2, m3, m4)
    sums[_DATA, at], sums[_DATA, at + 1], sums[_DATA, at + 2] = d0, d1, d2
    for j in range(3):
        for k in range(3):
            sums[_GRAM + at + j, at + k] = moments[j + k]
    return low, high


@_inner
def _cross(lines: np.ndarray, sums: np.ndarray, low: int, high: int) -> None:
    """The sums that join the two Gaussians of the trial, over the channels that they share."""
    ds, dt = 1 / sums[_TRIAL, 2], 1 / sums[_TRIAL, 5]
    s, t = (low - sums[_TRIAL, 1]) * ds, (low - sums[_TRIAL, 4]) * dt
    first, second = lines[0, low:high], lines[1, low:high]
    c00 = c01 = c02 = c10 = c11 = c12 = c20 = c21 = c22 = 0.0
    for i in range(first.size):
        p0 = first[i] * second[i]
        p1 = p0 * s
        p2, tt = p1 * s, t * t
        c00, c01, c02 = c00 + p0, c01 + p0 * t, c02 + p0 * tt
        c10, c11, c12 = c10 + p1, c11 + p1 * t, c12 + p1 * tt
        c20, c21, c22 = c20 + p2, c21 + p2 * t, c22 + p2 * tt
        s += ds
        t += dt
    products = (c00, c01, c02, c10, c11, c12, c20, c21, c22)
    for j in range(3):
        for k in range(3):
            sums[_GRAM + j, 3 + k] = sums[_GRAM + 3 + k, j] = products[3 * j + k]


@_inner
def _try(flux: np.ndarray, lines: np.ndarray, sums: np.ndarray, count: int) -> float:
    """Solve for the trial's amplitudes and return its gain, which is 0 unless they are all positive."""
    low, high = 0, flux.size
    for which in range(count):
        start, stop = _project(
            flux, lines, sums, which, sums[_TRIAL, 3 * which + 1], sums[_TRIAL, 3 * which + 2]
        )
        low, high = max(low, start), min(high, stop)
    norm, data = sums[_GRAM, 0], sums[_DATA, 0]
    first, gain = data / norm, data * data / norm
    if count == 2:
        _cross(lines, sums, low, high)
        shared = sums[_GRAM, 3] / norm
        rest, rest_norm = sums[_DATA, 3] - shared * data, sums[_GRAM + 3, 3] - shared * sums[_GRAM, 3]
        if rest <= 0 or rest_norm < 1e-7 * sums[_GRAM + 3, 3]:
            return 0.0
        second = sums[_TRIAL, 3] = rest / rest_norm
        first, gain = first - shared * second, gain + rest * second
    sums[_TRIAL, 0] = first
    return gain if first > 0 else 0.0


@_inner
def _solve(normal: np.ndarray, sums: np.ndarray, size: int, damping: float) -> float:
    """The damped Gauss–Newton step, by elimination, and the gain that it promises."""
    for i in range(size):
        for j in range(6):
            sums[_FACTOR + i, j] = normal[i, j]
        sums[_FACTOR + i, i] *= 1 + (damping if i % 3 else 1e-12) + 1e30 * sums[_FROZEN, i]
        sums[_STEP, i] = sums[_GRADIENT, i]
    promise = 0.0
    for i in range(size):
        inverse = 1 / sums[_FACTOR + i, i]
        for j in range(i + 1, size):
            factor = sums[_FACTOR + i, j] * inverse
            for k in range(6):
                sums[_FACTOR + j, k] -= factor * sums[_FACTOR + i, k]
            sums[_STEP, j] -= factor * sums[_STEP, i]
        promise += sums[_STEP, i] ** 2 * inverse
        sums[_FACTOR + i, i] = inverse
    for i in range(size - 1, 0, -1):
        step = sums[_STEP, i]
        for j in range(i + 1, size):
            step -= sums[_FACTOR + i, j] * sums[_STEP, j]
        sums[_STEP, i] = step * sums[_FACTOR + i, i]
    return promise


@_inner
def _propose(normal: np.ndarray, sums: np.ndarray, count: int, damping: float, bounds: Bounds) -> float:
    """Set the next trial within the bounds, and return the gain that it promises."""
    for i in range(6):
        sums[_FROZEN, i] = 0.0
    while True:
        promise = _solve(normal, sums, 3 * count, damping)
        blocked = False
        for at in range(0, 3 * count, 3):
            for i, low, high in (
                (at + 1, bounds.min_centre, bounds.max_centre),
                (at + 2, bounds.min_sigma, bounds.max_sigma),
            ):
                outward = sums[_NOW, i] <= low if sums[_STEP, i] < 0 else sums[_NOW, i] >= high
                if outward and not sums[_FROZEN, i]:
                    sums[_FROZEN, i], blocked = 1.0, True
        if not blocked:
            break
    for at in range(0, 3 * count, 3):
        amplitude, centre, sigma = sums[_NOW, at], sums[_NOW, at + 1], sums[_NOW, at + 2]
        shift, stretch = sums[_STEP, at + 1] / amplitude, sums[_STEP, at + 2] / amplitude
        scale = 1 / max(1.0, abs(shift), abs(stretch) / 0.7)  # the model is far from linear beyond that
        shift, stretch = shift * scale, stretch * scale
        sums[_TRIAL, at + 1] = min(max(centre + shift * sigma, bounds.min_centre), bounds.max_centre)
        sums[_TRIAL, at + 2] = min(
            max(sigma * (2 + stretch) / (2 - stretch), bounds.min_sigma), bounds.max_sigma
        )
    return promise


@_inner
def _refine(
    flux: np.ndarray,
    lines: np.ndarray,
    sums: np.ndarray,
    normal: np.ndarray,
    count: int,
    bounds: Bounds,
    perfect: float,
) -> _Fit:
    """Levenberg–Marquardt from the trial. `perfect` is the gain that leaves only noise."""
    gain, damping = 0.0, 1e-6
    for _ in range(_MAX_STEPS):
        trial_gain = _try(flux, lines, sums, count)
        if trial_gain > gain:
            gain, damping = trial_gain, max(damping * 0.2, 1e-9)
            second = sums[_TRIAL, 3] if count == 2 else 0.0
            for i in range(6):
                sums[_NOW, i] = sums[_TRIAL, i]
                model = sums[_TRIAL, 0] * sums[_GRAM + i, 0] + second * sums[_GRAM + i, 3]
                sums[_GRADIENT, i] = sums[_DATA, i] - model
                for j in range(6):
                    normal[i, j] = sums[_GRAM + i, j]
        elif gain:
            damping = max(damping * 8, 0.02)
        else:
            break
        # A model that misses by thousands in χ² need not be placed to a hundredth.
        if not _propose(normal, sums, count, damping, bounds) > max(_CHI2_TOLERANCE, 1e-4 * (perfect - gain)):
            break
    now = sums[_NOW]
    return _Fit(gain, (now[0], now[1], now[2]), (now[3], now[4], now[5]))


@_inner
def _match(residual: np.ndarray, templates: Templates, gains: np.ndarray) -> None:
    """What each template alone would gain."""
    values, offsets = templates.values, templates.offsets
    for j in range(gains.size):
        start, offset, total = templates.starts[j], offsets[j], np.float32(0)
        for i in range(offsets[j + 1] - offset):
            total += values[offset + i] * residual[start + i]
        gains[j] = max(float(total), 0.0) ** 2


@_inner
def _allow_refit(templates: Templates, gains: np.ndarray, line: Line) -> None:
    """Raise each gain to what it becomes when `line`, fitted already, may adjust to the newcomer.

    The part of a template that lies along the line's three derivatives costs no χ², as in a score test.
    """
    _, centre, sigma = line
    for j in range(gains.size):
        if gains[j] > 0:
            distance, width = templates.centres[j] - centre, templates.sigmas[j]
            inverse = 1 / (sigma * sigma + width * width)
            overlap2 = 2 * sigma * width * inverse * math.exp(-distance * distance * inverse)
            mean2 = (distance * sigma * inverse) ** 2
            shared = overlap2 * (1 + 2 * mean2 + 2 * (mean2 + width * width * inverse - 0.5) ** 2)
            gains[j] /= max(1 - shared, 0.003)


@_inner
def _search(
    flux: np.ndarray,
    lines: np.ndarray,
    sums: np.ndarray,
    normal: np.ndarray,
    count: int,
    bounds: Bounds,
    perfect: float,
    templates: Templates,
    gains: np.ndarray,
    base: _Fit,
) -> _Fit:
    """Add a Gaussian to `base`, from each distinct template that could lead to the best fit."""
    best = base
    for _ in range(_MAX_STARTS):
        top = 0
        for j in range(gains.size):
            if gains[j] > gains[top]:
                top = j
        if gains[top] * _HOPE <= best.gain - base.gain or perfect - best.gain < -1e30:
            break
        sums[_TRIAL, 1], sums[_TRIAL, 2] = base.first[1], base.first[2]
        sums[_TRIAL, 3 * count - 2], sums[_TRIAL, 3 * count - 1] = (
            templates.centres[top],
            templates.sigmas[top],
        )
        fit = _refine(flux, lines, sums, normal, count, bounds, perfect)
        if fit.gain > best.gain:
            best = fit
        for j in range(gains.size):
            gains[j] = 0.0 if templates.alike[top, j] else gains[j]
    return best


@kernel(fastmath=FAST)
def add_lines(spectra: np.ndarray, amplitudes: np.ndarray, sigmas: np.ndarray) -> None:
    """Add to each spectrum a Gaussian on its middle channel."""
    lines, sums = np.zeros((3, spectra.shape[1] + 2 * _STRIDE)), np.zeros((_TRIAL + 1, 6))
    for cell in range(len(spectra)):
        low, high = _project(
            spectra[cell], lines, sums, np.int64(0), (spectra.shape[1] - 1) / 2, sigmas[cell]
        )
        flux, shape, amplitude = spectra[cell, low:high], lines[0, low:high], amplitudes[cell]
        for i in range(flux.size):
            flux[i] += amplitude * shape[i]


@kernel(fastmath=FAST)
def fit_spectra(
    spectra: np.ndarray, host_sigmas: np.ndarray, bounds: Bounds, templates: Templates, out: np.ndarray
) -> None:
    """Fill a row of `out` with the `COLUMNS` of each spectrum. The host's line is on the middle channel."""
    channels = spectra.shape[1]
    lines, sums = np.zeros((3, channels + 2 * _STRIDE)), np.zeros((_TRIAL + 1, 6))
    normal, gains = np.zeros((6, 6)), np.zeros(templates.centres.size)
    residual = np.zeros(channels + templates.values.size, np.float32)  # templates may overhang the end
    middle, one, two = (channels - 1) / 2, np.int64(1), np.int64(2)
    nothing = (0.0, middle, bounds.min_sigma)
    for cell in range(len(spectra)):
        flux = spectra[cell]
        perfect = -float(channels)
        for i in range(channels):
            perfect += flux[i] * flux[i]
            residual[i] = flux[i]
        sums[_TRIAL, 1], sums[_TRIAL, 2] = middle, host_sigmas[cell]
        host_gain = _try(flux, lines, sums, one)

        _match(residual, templates, gains)
        single = _search(
            flux, lines, sums, normal, one, bounds, perfect, templates, gains, _Fit(0.0, nothing, nothing)
        )
        if single.gain < host_gain:
            sums[_TRIAL, 1], sums[_TRIAL, 2] = middle, min(host_sigmas[cell], bounds.max_sigma)
            single = _refine(flux, lines, sums, normal, one, bounds, perfect)

        amplitude, centre, sigma = single.first
        low, high = _project(flux, lines, sums, np.int64(0), centre, sigma)
        left, shape, data = residual[low:high], lines[0, low:high], flux[low:high]
        for i in range(left.size):
            left[i] = data[i] - amplitude * shape[i]
        _match(residual, templates, gains)
        _allow_refit(templates, gains, single.first)
        base = _Fit(single.gain, single.first, nothing)
        double = _search(flux, lines, sums, normal, two, bounds, perfect, templates, gains, base)

        narrow, broad = double.first, double.second
        if narrow[2] >= broad[2]:
            narrow, broad = broad, narrow
        for column, value in enumerate((host_gain, single.gain, double.gain) + single.first + narrow + broad):  # noqa: RUF005
            out[cell, column] = value
