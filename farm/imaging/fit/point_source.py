"""The hostless fit: a point source and, if wanted, the sky."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from farm.errors import InputError
from farm.imaging.fit.model import Pixels
from farm.imaging.fit.weights import Weights
from farm.imaging.scene import PointSourceFit

_SEARCH_CORE_PIXELS = 6
_MAX_STEPS = 40
_MAX_STEP_PIXELS = 0.7
_CHI2_TOLERANCE, _MISFIT_TOLERANCE = 0.01, 1e-6


def brightest_position(pixels: Pixels, max_offset: float) -> np.ndarray:
    """The (x, y) of the pixel near the centre where a point source is the most significant."""
    rows, columns = (
        np.flatnonzero(np.abs(along) <= max_offset + 0.5) for along in (pixels.rows, pixels.columns)
    )
    if not (rows.size and columns.size):
        raise InputError("the fit's centre lies outside the image")
    core = np.arange(-_SEARCH_CORE_PIXELS, _SEARCH_CORE_PIXELS + 1.0)
    template = pixels.psf.images(0, 0, core, core)[0]

    def correlate(image: np.ndarray, pattern: np.ndarray) -> np.ndarray:
        windows = sliding_window_view(np.pad(image, _SEARCH_CORE_PIXELS), pattern.shape)
        return np.einsum("ijkl,kl", windows[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], pattern)

    signal, norm = (
        correlate(pixels.image / pixels.variance, template),
        correlate(1 / pixels.variance, template**2),
    )
    if not norm.any():
        raise InputError("every pixel near the fit's centre is masked")
    row, column = np.unravel_index(np.argmax(signal / np.sqrt(norm + 1e-9 * norm.max())), norm.shape)
    return np.clip([pixels.columns[columns[column]], pixels.rows[rows[row]]], -max_offset, max_offset)


def fit_hostless(
    pixels: Pixels,
    weights: Weights,
    start: np.ndarray,
    max_offset: float,
    sky: bool,
    tolerance: float = _CHI2_TOLERANCE,
) -> PointSourceFit:
    """Newton steps in position from `start`, halved if they fail. The result is in the fit's units."""
    data, flat = weights.whitened(pixels.image.ravel()), weights.whitened(np.ones((1, pixels.image.size)))
    linear = [0, 3] if sky else [0]
    best, position, step, last_gradient = None, start, np.zeros(2), np.zeros(2)
    for _ in range(_MAX_STEPS):
        stack = pixels.psf.images(position[0], position[1], pixels.rows, pixels.columns, slopes=True)
        design = np.concatenate([weights.whitened(stack.reshape(3, -1)), flat])
        gram, pull = design @ design.T, design @ data
        amplitudes = np.zeros(4)
        amplitudes[linear] = np.linalg.solve(gram[np.ix_(linear, linear)], pull[linear])
        chi2 = float(data @ data - amplitudes @ pull)
        if best is not None and chi2 > best.chi2:
            if chi2 < best.chi2 + tolerance:
                break
            step = step / 2
            position = position - step
            continue
        flux, level = amplitudes[0], amplitudes[3]
        flux_error = np.sqrt(np.linalg.inv(gram[np.ix_(linear, linear)])[0, 0])
        position_error = 1 / np.sqrt(flux**2 * gram[1, 1] + max_offset**-2)
        best = PointSourceFit(
            flux, position[0], position[1], level, flux * stack[0], chi2, flux_error, position_error
        )
        gradient = amplitudes[0] * (pull - gram @ amplitudes)[1:3]
        curvature = amplitudes[0] ** 2 * gram[1:3, 1:3] + 1e-9 * np.eye(2)
        # Under a bright host χ² is much flatter than Gauss-Newton expects; the last step shows by how much.
        flatness = step @ (last_gradient - gradient) / (step @ curvature @ step) if step.any() else 1.0
        step = np.linalg.solve(curvature, gradient) / np.clip(flatness, 0.1, 2)
        step *= _MAX_STEP_PIXELS / max(np.hypot(*step), _MAX_STEP_PIXELS)
        step = np.clip(position + step, -max_offset, max_offset) - position
        # A point source that fits badly is not worth placing finely.
        if step @ gradient < max(tolerance, _MISFIT_TOLERANCE * (chi2 - data.size)):
            break
        position, last_gradient = position + step, gradient
    assert best is not None
    return replace(best, image=best.image + weights.explained(pixels.image - best.image - best.sky))


def fit_sky_alone(pixels: Pixels, weights: Weights, sky: bool) -> PointSourceFit:
    """The hostless fit of a scene without a quasar."""
    level = float(np.average(pixels.image, weights=weights.inverse_variance)) if sky else 0.0
    return PointSourceFit(0, 0, 0, level, np.zeros_like(pixels.image), weights.chi2(pixels.image - level))


def in_scene_units(fit: PointSourceFit, pixels: Pixels) -> PointSourceFit:
    """From the fit's units."""
    unit, (x, y) = pixels.frame.flux_unit, pixels.frame.centre
    scaled = {name: getattr(fit, name) * unit for name in ("flux", "flux_error", "sky", "image")}
    return replace(fit, x=float(fit.x + x), y=float(fit.y + y), **scaled)
