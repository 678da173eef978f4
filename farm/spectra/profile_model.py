"""A broad line of any profile, with an absorber, as an instrument sees it."""

import math

import numpy as np
from scipy.special import ndtr

from farm.spectra.lines import FWHM_PER_SIGMA
from farm.spectra.search.channels import Channels
from farm.spectra.shapes import FWHM_PER_WING, add_lines

#: By name: "flux0", "centre0", "sigma0" and "wing0" of the first component, and "absorber_depth",
#: "absorber_centre" and "absorber_sigma". Centres are in 1,000 km/s, and the rest are logarithms.
Values = dict[str, float]

#: Absorption is applied before the instrument's blur, on these bins.
FINE_KMS, _FINE_WIDTH_KMS = np.linspace(-2800, 2000, 193, retstep=True)
_FINE_EDGES = FINE_KMS + np.array([[-0.5], [0.5]]) * _FINE_WIDTH_KMS
_COLUMNS = ("flux", "centre", "sigma", "wing")
_STEP, _SHARP_KMS = 1e-4, 0.01


def components(values: Values) -> np.ndarray:
    """A row of flux, centre, σ and wing length for each of a profile's components."""
    lines = np.zeros((sum(name.startswith("flux") for name in values), len(_COLUMNS)))
    for name, value in values.items():
        if name[:-1] in _COLUMNS:
            column = _COLUMNS.index(name[:-1])
            lines[int(name[-1]), column] = 1e3 * value if name[:-1] == "centre" else math.exp(value)
    return lines


def log_width_and_flux(values: Values) -> np.ndarray:
    """The natural logarithms of the FWHM and the flux of the whole profile, unabsorbed and unblurred."""
    lines = components(values)
    widths = FWHM_PER_SIGMA * lines[:, 2] + FWHM_PER_WING * lines[:, 3]
    velocity = lines[0, 1] + (widths.max() + np.ptp(lines[:, 1])) * np.sinh(np.linspace(-3, 3, 401)) / 10
    density = _drawn(np.array([velocity - 0.05, velocity + 0.05]), lines, _SHARP_KMS).sum(axis=0)
    excess = density - density.max() / 2
    first, last = np.flatnonzero(excess > 0)[[0, -1]]
    left = np.interp(0, excess[[first - 1, first]], velocity[[first - 1, first]])
    right = np.interp(0, excess[[last + 1, last]], velocity[[last + 1, last]])
    return np.log([right - left, lines[:, 0].sum()])


class ProfileModel:
    """Draws profiles on `channels.fitted`. An absorber covers the line and a continuum at `level`."""

    def __init__(self, channels: Channels, level: float) -> None:
        places = np.searchsorted(channels.needed, np.maximum.accumulate(channels.fitted))
        self._edges = np.ascontiguousarray(channels.edges_kms[:, places])
        self._blur_kms, self._level = channels.resolution.sigma_kms, max(level, 0.0)

        near = np.abs(self._edges[0] - FINE_KMS.mean()) < np.ptp(FINE_KMS) / 2 + 8 * self._blur_kms
        lower, upper = self._edges[:, near, None]
        shares = ndtr((upper - FINE_KMS) / self._blur_kms) - ndtr((lower - FINE_KMS) / self._blur_kms)
        self._near, self._response = near, (shares * (_FINE_WIDTH_KMS / (upper - lower))).T

    def curve(self, values: Values) -> np.ndarray:
        """The line as it is observed, less what an absorber takes from it and from the continuum."""
        observed = _drawn(self._edges, components(values), self._blur_kms).sum(axis=0)
        if "absorber_depth" in values:
            observed -= self.blurred(self.behind(values) * _absorbed_share(values))
        return observed

    def slopes(self, values: Values) -> np.ndarray:
        """The derivatives of `curve`, as a row for each of `values`."""
        lines = components(values)
        of_lines = np.array([name[:-1] in _COLUMNS for name in values])
        names = [name for name in values if name[:-1] in _COLUMNS]
        # A parameter moves only its own component.
        owners = [int(name[-1]) for name in names]
        moved = lines[owners]
        for line, name in zip(moved, names, strict=True):
            column = _COLUMNS.index(name[:-1])
            line[column] += _STEP * (1e3 if name[:-1] == "centre" else line[column])
        both = np.concatenate([lines, moved])

        changes = np.zeros((len(values), self._edges.shape[1]))
        observed = _drawn(self._edges, both, self._blur_kms)
        changes[of_lines] = observed[len(lines) :] - observed[owners]
        if "absorber_depth" in values:
            fine, share = _drawn(_FINE_EDGES, both, _SHARP_KMS), _absorbed_share(values)
            shares = [
                _absorbed_share(values | {name: values[name] + _STEP}) for name in values if name not in names
            ]
            taken = np.empty((len(values), len(FINE_KMS)))
            taken[of_lines] = (fine[len(lines) :] - fine[owners]) * share
            taken[~of_lines] = (self._level + fine[: len(lines)].sum(axis=0)) * (shares - share)
            changes -= self.blurred(taken)
        return changes / _STEP

    def behind(self, values: Values) -> np.ndarray:
        """What an absorber covers, on the fine bins."""
        return self._level + _drawn(_FINE_EDGES, components(values), _SHARP_KMS).sum(axis=0)

    def blurred(self, fine: np.ndarray) -> np.ndarray:
        """Flux densities on the fine bins, along the last axis, as the channels see them."""
        observed = np.zeros((*fine.shape[:-1], len(self._near)))
        observed[..., self._near] = fine @ self._response
        return observed


def _drawn(edges: np.ndarray, lines: np.ndarray, blur_kms: float) -> np.ndarray:
    blurred, rows = lines.copy(), np.zeros((len(lines), edges.shape[1]))
    blurred[:, 2] = np.hypot(lines[:, 2], blur_kms)
    add_lines(rows, edges, blurred)
    return rows


def _absorbed_share(values: Values) -> np.ndarray:
    distance = (FINE_KMS - 1e3 * values["absorber_centre"]) / math.exp(values["absorber_sigma"])
    return -np.expm1(-np.exp(values["absorber_depth"] - 0.5 * distance**2))
