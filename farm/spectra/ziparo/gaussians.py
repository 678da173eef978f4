"""Least-squares fits of one and of two Gaussians to spectra with white noise, in microseconds.

Fluxes are in units of the noise and lengths in channels. A matched filter finds where each fit should
start. Damped Newton steps then move the centres and widths, with the amplitudes solved exactly at each
step (variable projection). With g = exp(−t²/2) and t = (x − centre)/σ, every derivative of a Gaussian is
g times a polynomial in t, so one pass over the channels collects all that a step needs.
A fit's `gain` is how far it lowers χ² from that of no line.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from farm.jit import FAST, kernel
from farm.spectra.ziparo.templates import Bounds, Templates

#: The columns that `fit_spectra` fills. Of the two Gaussians, `broad` is the wider.
COLUMNS = (
    *("host_gain", "single_gain", "double_gain"),
    *("single_amplitude", "single_centre", "single_sigma"),
    *("narrow_amplitude", "narrow_centre", "narrow_sigma"),
    *("broad_amplitude", "broad_centre", "broad_sigma"),
)
#: Beyond this signal-to-noise in a channel, rounding in the sums could pass for a second line.
MAX_PEAK = 1e7

_REACH_SIGMAS = 6.0
_STRIDE = 8
_MAX_STEPS = 60
_MAX_STARTS = 5
_CHI2_TOLERANCE = 0.01
#: A further start is tried if its template promises this share of the best gain so far.
_PROMISING = 0.75

# Parameters are numbered (amplitude, centre, σ) for the first Gaussian, then the second. Steps are in
# amplitude × Δcentre/σ and amplitude × Δlog σ, by which the model's derivatives are just g t and g t².
_SCRATCH = np.dtype(
    [
        *((name, float, (6,)) for name in ("trial", "now", "gradient", "step", "frozen")),
        *((name, float, (6, 6)) for name in ("gauss_newton", "curvature", "factor")),
        ("data", float, (2, 5)),  # Σ flux g tᵏ
        ("own", float, (2, 5)),  # Σ g² tᵏ
        ("joint", float, (5, 5)),  # Σ g₀ t₀ʲ g₁ t₁ᵏ
    ]
)
Scratch = Any  # one record of that type
Line = tuple[float, float, float]  # amplitude, centre, σ


class _Fit(NamedTuple):
    gain: float
    first: Line
    second: Line


# These allocate nothing, so they can do without counting references, which costs as much as a narrow line.
_inner = kernel(fastmath=FAST, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
#: Numba would compile another copy of a function for each literal that it is called with.
_index: Any = np.int64


@_inner
def _project(
    flux: np.ndarray, lines: np.ndarray, work: Scratch, which: int, centre: float, sigma: float
) -> tuple[int, int]:
    """Draw one Gaussian into `lines[which]`, take its sums, and return the channels that it covers."""
    low = max(0, int(centre - _REACH_SIGMAS * sigma + 1))
    high = min(flux.size, low + (int(centre + _REACH_SIGMAS * sigma) - low + _STRIDE) // _STRIDE * _STRIDE)
    dt = 1 / sigma
    t = (low - centre) * dt

    # The ratio of a Gaussian's values a fixed distance apart is geometric, so two products replace each exp.
    value, ratio, shrink = math.exp(-0.5 * t * t), math.exp(-dt * (t + 0.5 * dt)), math.exp(-dt * dt)
    leap, leap_ratio, leap_shrink = ratio**8 * shrink**28, shrink**8, shrink**64
    shape, leaps, data = lines[which, low:], lines[2], flux[low:high]
    for i in range(_STRIDE):
        shape[i], leaps[i] = value, leap
        value, ratio, leap = value * ratio, ratio * shrink, leap * leap_ratio

    d0 = d1 = d2 = d3 = d4 = m0 = m1 = m2 = m3 = m4 = 0.0
    for i in range(data.size):
        g, leap, y = shape[i], leaps[i], data[i]
        shape[i + _STRIDE], leaps[i + _STRIDE] = g * leap, leap * leap_shrink
        g1, y1 = g * t, y * t
        g2, y2 = g1 * t, y1 * t
        d0, d1, d2, d3, d4 = d0 + y * g, d1 + y * g1, d2 + y * g2, d3 + y1 * g2, d4 + y2 * g2
        m0, m1, m2, m3, m4 = m0 + g * g, m1 + g * g1, m2 + g1 * g1, m3 + g1 * g2, m4 + g2 * g2
        t += dt
    for k in range(5):
        work.data[which, k], work.own[which, k] = (d0, d1, d2, d3, d4)[k], (m0, m1, m2, m3, m4)[k]
    return low, high


@_inner
def _join(lines: np.ndarray, work: Scratch, low: int, high: int) -> None:
    """The sums over both Gaussians of the trial, on the channels that they share."""
    trial, joint = work.trial, work.joint
    dt = 1 / trial[2]
    t = (low - trial[1]) * dt
    first, second = lines[0, low:high], lines[1, low:high]
    c0 = c1 = c2 = c3 = c4 = 0.0
    for i in range(first.size):
        p, tt = first[i] * second[i], t * t
        p2 = p * tt
        c0, c1, c2, c3, c4 = c0 + p, c1 + p * t, c2 + p2, c3 + p2 * t, c4 + p2 * tt
        t += dt
    for j in range(5):
        joint[j, 0] = (c0, c1, c2, c3, c4)[j]
    slope, offset = trial[2] / trial[5], (trial[1] - trial[4]) / trial[5]  # t₁ = slope t₀ + offset
    for k in range(4):
        for j in range(4 - k):
            joint[j, k + 1] = slope * joint[j + 1, k] + offset * joint[j, k]


@_inner
def _try(flux: np.ndarray, lines: np.ndarray, work: Scratch, count: int) -> float:
    """Solve for the trial's amplitudes and return its gain, which is 0 unless they are all positive."""
    trial, low, high = work.trial, 0, flux.size
    for which in range(count):
        start, stop = _project(flux, lines, work, which, trial[3 * which + 1], trial[3 * which + 2])
        low, high = max(low, start), min(high, stop)
    first, second = work.data[0, 0] / work.own[0, 0], 0.0
    gain = first * work.data[0, 0]
    if count == 2:
        _join(lines, work, low, high)
        shared = work.joint[0, 0] / work.own[0, 0]
        rest, rest_norm = (
            work.data[1, 0] - shared * work.data[0, 0],
            work.own[1, 0] - shared * work.joint[0, 0],
        )
        if rest <= 0 or rest_norm < 1e-7 * work.own[1, 0]:
            return 0.0
        second = rest / rest_norm
        first, gain = first - shared * second, gain + rest * second
    trial[0], trial[3] = first, second
    return gain if first > 0 else 0.0


@_inner
def _accept(work: Scratch, count: int) -> None:
    """Move to the trial, and set the gradient of χ² and the upper triangles of its Hessian's two parts."""
    for i in range(6):
        work.now[i] = work.trial[i]
    for which in range(count):
        at = 3 * which
        own, other = work.now[at], work.now[3 - at]
        r = work.step  # Σ residual g tᵏ
        for k in range(5):
            joint = work.joint[0, k] if which else work.joint[k, 0]
            r[k] = work.data[which, k] - own * work.own[which, k] - other * joint
        for j in range(3):
            work.gradient[at + j] = r[j]
            for k in range(3):
                work.gauss_newton[at + j, at + k] = work.own[which, j + k]
                work.gauss_newton[j, 3 + k] = work.joint[j, k]
        curvature, scale = work.curvature, 1 / own
        curvature[at, at + 1], curvature[at, at + 2] = r[1] * scale, r[2] * scale
        curvature[at + 1, at + 1], curvature[at + 1, at + 2] = r[2] * scale, (r[3] - 2 * r[1]) * scale
        curvature[at + 2, at + 2] = (r[4] - 2 * r[2]) * scale


@_inner
def _solve(work: Scratch, size: int, damping: float, newton: float) -> float:
    """Set the step, by elimination, and return the gain that it promises, or −1 if χ² curves downward."""
    factor, step = work.factor, work.step
    for i in range(size):
        for j in range(size):
            factor[i, j] = work.gauss_newton[i, j] - newton * work.curvature[i, j]
        factor[i, i] += work.gauss_newton[i, i] * ((damping if i % 3 else 1e-12) + 1e30 * work.frozen[i])
        step[i] = work.gradient[i]
    promise = 0.0
    for i in range(size):
        if not factor[i, i] > 0:
            return -1.0
        inverse = 1 / factor[i, i]
        for j in range(i + 1, size):
            ratio = factor[i, j] * inverse
            for k in range(j, size):
                factor[j, k] -= ratio * factor[i, k]
            step[j] -= ratio * step[i]
        promise += step[i] ** 2 * inverse
        factor[i, i] = inverse
    for i in range(size - 1, 0, -1):
        for j in range(i + 1, size):
            step[i] -= factor[i, j] * step[j]
        step[i] *= factor[i, i]
    return promise


@_inner
def _freeze(work: Scratch, direction: np.ndarray, count: int, bounds: Bounds) -> bool:
    """Hold each parameter that is on a bound and would cross it, and say whether there was a new one."""
    changed = False
    for at in range(0, 3 * count, 3):
        for i in (1, 2):
            low, high = bounds[:2] if i == 1 else bounds[2:]
            outward = work.now[at + i] <= low if direction[at + i] < 0 else work.now[at + i] >= high
            if outward and not work.frozen[at + i]:
                work.frozen[at + i], changed = 1.0, True
    return changed


@_inner
def _propose(work: Scratch, count: int, damping: float, bounds: Bounds) -> float:
    """Set the next trial within the bounds, and return the gain that it promises."""
    for i in range(6):
        work.frozen[i] = 0.0
    _freeze(work, work.gradient, count, bounds)
    newton = 1.0
    while True:
        promise = _solve(work, 3, damping, newton) if count == 1 else _solve(work, 6, damping, newton)
        if promise < 0 and newton:
            newton = 0.0  # Gauss–Newton always leads downhill
        elif not _freeze(work, work.step, count, bounds):
            break
    for at in range(0, 3 * count, 3):
        amplitude, centre, sigma = work.now[at], work.now[at + 1], work.now[at + 2]
        shift, stretch = work.step[at + 1], work.step[at + 2]
        scale = 1 / max(amplitude, abs(shift), abs(stretch) / 0.7)  # at most one σ aside, or twice as wide
        centre, sigma = centre + scale * shift * sigma, sigma * (2 + scale * stretch) / (2 - scale * stretch)
        work.trial[at + 1] = min(max(centre, bounds.min_centre), bounds.max_centre)
        work.trial[at + 2] = min(max(sigma, bounds.min_sigma), bounds.max_sigma)
    return promise


@_inner
def _refine(
    flux: np.ndarray, lines: np.ndarray, work: Scratch, count: int, bounds: Bounds, ideal: float
) -> _Fit:
    """Descend from the trial to a minimum of χ². `ideal` is the gain that would leave only noise."""
    gain, damping = 0.0, 1e-6
    for _ in range(_MAX_STEPS):
        trial_gain = _try(flux, lines, work, count)
        if trial_gain > gain:
            gain, damping = trial_gain, max(damping * 0.2, 1e-9)
            _accept(work, count)
        elif gain:
            damping = max(damping * 8, 0.02)
        else:
            break
        promise = _propose(work, count, damping, bounds)
        # A model that misses by thousands in χ² need not be placed to a hundredth.
        if not promise > max(_CHI2_TOLERANCE, 1e-4 * (ideal - gain)):
            break
    now = work.now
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
        distance, width = templates.centres[j] - centre, templates.sigmas[j]
        inverse = 1 / (sigma * sigma + width * width)
        x = distance * distance * inverse / 8
        overlap2 = (
            2 * sigma * width * inverse / (1 + x * (1 + x * (0.5 + x / 6))) ** 8
        )  # an exp that vectorises
        mean2 = (distance * sigma * inverse) ** 2
        shared = overlap2 * (1 + 2 * mean2 + 2 * (mean2 + width * width * inverse - 0.5) ** 2)
        gains[j] /= max(1 - shared, 0.003)


@_inner
def _search(
    flux: np.ndarray,
    lines: np.ndarray,
    work: Scratch,
    count: int,
    bounds: Bounds,
    ideal: float,
    templates: Templates,
    gains: np.ndarray,
    base: _Fit,
) -> _Fit:
    """Add a Gaussian to `base`, from each distinct template that could lead to the best fit."""
    best, trial = base, work.trial
    for _ in range(_MAX_STARTS):
        top, needed = -1, _PROMISING * (best.gain - base.gain)
        for j in range(gains.size):
            if gains[j] > needed:
                top, needed = j, gains[j]
        if top < 0:
            break
        trial[1], trial[2] = base.first[1], base.first[2]
        trial[3 * count - 2], trial[3 * count - 1] = templates.centres[top], templates.sigmas[top]
        fit = _refine(flux, lines, work, count, bounds, ideal)
        if fit.gain > best.gain:
            best = fit
        for j in range(gains.size):
            gains[j] *= templates.distinct[top, j]
    return best


@kernel(fastmath=FAST)
def _add_lines(
    spectra: np.ndarray, amplitudes: np.ndarray, sigmas: np.ndarray, lines: np.ndarray, scratch: np.ndarray
) -> None:
    middle = (spectra.shape[1] - 1) / 2
    for cell in range(len(spectra)):
        low, high = _project(spectra[cell], lines, scratch[0], _index(0), middle, sigmas[cell])
        flux, shape, amplitude = spectra[cell, low:high], lines[0, low:high], amplitudes[cell]
        for i in range(flux.size):
            flux[i] += amplitude * shape[i]


@kernel(fastmath=FAST)
def _fit_spectra(
    spectra: np.ndarray,
    host_sigmas: np.ndarray,
    bounds: Bounds,
    templates: Templates,
    out: np.ndarray,
    residual: np.ndarray,
    gains: np.ndarray,
    lines: np.ndarray,
    scratch: np.ndarray,
) -> None:
    channels, work = spectra.shape[1], scratch[0]
    middle, one, two = (channels - 1) / 2, _index(1), _index(2)
    nothing = (0.0, middle, bounds.min_sigma)
    for cell in range(len(spectra)):
        flux, ideal = spectra[cell], -float(channels)
        for i in range(channels):
            ideal += flux[i] * flux[i]
            residual[i] = flux[i]
        work.trial[1], work.trial[2] = middle, host_sigmas[cell]
        host_gain = _try(flux, lines, work, one)

        _match(residual, templates, gains)
        single = _search(flux, lines, work, one, bounds, ideal, templates, gains, _Fit(0.0, nothing, nothing))
        if single.gain < host_gain:
            work.trial[1], work.trial[2] = middle, min(host_sigmas[cell], bounds.max_sigma)
            from_host = _refine(flux, lines, work, one, bounds, ideal)
            single = from_host if from_host.gain > single.gain else single

        amplitude, centre, sigma = single.first
        low, high = _project(flux, lines, work, _index(0), centre, sigma)
        left, shape, data = residual[low:high], lines[0, low:high], flux[low:high]
        for i in range(left.size):
            left[i] = data[i] - amplitude * shape[i]
        _match(residual, templates, gains)
        _allow_refit(templates, gains, single.first)
        base = _Fit(single.gain, single.first, nothing)
        double = _search(flux, lines, work, two, bounds, ideal, templates, gains, base)

        narrow, broad = double.first, double.second
        if narrow[2] >= broad[2]:
            narrow, broad = broad, narrow
        for k in range(3):
            out[cell, k] = (host_gain, single.gain, double.gain)[k]
            out[cell, 3 + k], out[cell, 6 + k], out[cell, 9 + k] = single.first[k], narrow[k], broad[k]


def _scratch(channels: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((3, channels + 2 * _STRIDE)), np.zeros(1, _SCRATCH)


def add_lines(spectra: np.ndarray, amplitudes: np.ndarray, sigmas: np.ndarray) -> None:
    """Add to each spectrum a Gaussian on its middle channel."""
    _add_lines(spectra, amplitudes, sigmas, *_scratch(spectra.shape[1]))


def fit_spectra(
    spectra: np.ndarray, host_sigmas: np.ndarray, bounds: Bounds, templates: Templates
) -> np.ndarray:
    """The `COLUMNS` of each spectrum. The host's line is on the middle channel."""
    out, gains = np.empty((len(spectra), len(COLUMNS))), np.empty(len(templates.centres))
    residual = np.zeros(spectra.shape[1] + templates.overhang, np.float32)
    _fit_spectra(spectra, host_sigmas, bounds, templates, out, residual, gains, *_scratch(spectra.shape[1]))
    return out
