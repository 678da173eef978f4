"""A spectrum's channels as the search sees them: all that it is given but the fluxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from farm.spectra import lines
from farm.spectra.lines import FWHM_PER_SIGMA, LIGHT_KMS
from farm.spectra.resolution import Resolution
from farm.spectra.search import fits, model, procedure
from farm.spectra.search.cleaning import LAGS, SPIKE_CHANNELS
from farm.spectra.search.lanes import LANES
from farm.spectra.settings import FitBounds

#: Narrow Hα is no wider than this, and broad Hα no narrower, as in Taylor et al. (2025).
NARROW_FWHM_KMS = 700.0
#: Most galaxies' lines are narrower than the first of these, and few are wider than the second.
COMMON_FWHM_KMS, USUAL_FWHM_KMS = 250.0, 500.0
#: Limits of an outflow that forbidden lines show: its FWHM, and its flux over the narrow line's.
OUTFLOW_FWHM_KMS, OUTFLOW_SHARE = (150.0, 2500.0), 5.0
#: Their centres may lie so much further from the redshift than narrow lines'.
OUTFLOW_OFFSET_KMS, BROAD_OFFSET_KMS = 500.0, 2500.0
#: [O III]'s window stops short of Hβ. An instrument's FWHM above the last value blends them all.
OIII_WINDOW_KMS, OIII_BLENDED_KMS = (-5500.0, 4000.0), 1000.0
#: The window has at least so many channels on each side of Hα.
LEAST_CHANNELS = 20
#: The continuum may bend by this share of its level within 10,000 km/s.
CONTINUUM_BEND = 0.03
#: Noise is measured on so many channels nearest Hα, but for those this near a line that may be broad.
NOISE_CHANNELS, BROAD_REACH_KMS = 1024, 5000.0

#: A fit ends when a step promises less than this.
CHI2_TOLERANCE = 0.4

_FITTED_ANGSTROM = [wave for multiplet in lines.MULTIPLETS.values() for wave in multiplet]


class Limits(NamedTuple):
    """How far from Hα the search looks and a centre may move, and the broad line's largest σ, in km/s."""

    window_kms: float
    max_offset_kms: float
    max_sigma_kms: float


class Workspace(NamedTuple):
    """The arrays that the compiled code works in, which hold the last spectrum's fits afterwards."""

    rows: np.ndarray
    works: np.ndarray
    models: np.ndarray


@dataclass(frozen=True, eq=False)
class Channels:
    """Everything about a spectrum but its fluxes. Any number of spectra can be searched on it.

    Attributes:
        velocity_kms: Each channel's place, ascending, as c (λ / λ_Hα (1 + z) − 1).
        error: Each channel's error, in any unit near the noise; NaN where it is masked.
        resolution: The resolving power at Hα.
        oiii_power: The resolving power at [O III], over that at Hα.
        limits: The bounds of the search.
    """

    velocity_kms: np.ndarray
    error: np.ndarray
    resolution: Resolution
    oiii_power: float
    limits: Limits

    @classmethod
    def within(
        cls,
        velocity_kms: np.ndarray,
        error: np.ndarray,
        resolutions: Sequence[Resolution],
        window_kms: float,
        bounds: FitBounds,
    ) -> Self:
        """With the limits widened as a prism's few channels need. `resolutions` are at Hα and [O III]."""
        channel_kms = channel_width_kms(velocity_kms, 0.0)
        limits = Limits(
            max(window_kms, LEAST_CHANNELS * channel_kms),
            max(bounds.max_offset_kms, channel_kms),
            bounds.max_sigma_kms,
        )
        return cls(velocity_kms, error, resolutions[0], resolutions[1].power / resolutions[0].power, limits)

    @cached_property
    def halpha(self) -> np.ndarray:
        """The indices of the channels in Hα's window."""
        return np.flatnonzero(np.abs(self.velocity_kms) <= self.limits.window_kms)

    @cached_property
    def oiii(self) -> np.ndarray:
        """Those in [O III]'s window, or none if it cannot show an outflow."""
        offset = self._offset_kms(lines.OIII_ANGSTROM)
        inside = np.flatnonzero((offset >= OIII_WINDOW_KMS[0]) & (offset <= OIII_WINDOW_KMS[1]))
        valid = offset[inside][np.isfinite(self.error[inside])]
        near = np.count_nonzero(np.abs(valid) < 1500)
        channel_kms = self.channel_kms(lines.OIII_ANGSTROM) * lines.HALPHA_ANGSTROM / lines.OIII_ANGSTROM
        covered = len(valid) >= 2 * LANES and near * channel_kms > 0.7 * 3000
        resolved = LIGHT_KMS / (self.resolution.least * self.oiii_power) < OIII_BLENDED_KMS
        return inside if covered and resolved and inside[-1] < self.halpha[0] else inside[:0]

    @cached_property
    def needed(self) -> np.ndarray:
        """The indices of all the channels that the search reads."""
        middle, count = int(np.searchsorted(self.velocity_kms, 0)), len(self.error)
        start = max(0, min(middle - NOISE_CHANNELS // 2, count - NOISE_CHANNELS))
        return np.union1d(np.arange(start, min(start + NOISE_CHANNELS, count)), self.fitted[self.fitted >= 0])

    @cached_property
    def fitted(self) -> np.ndarray:
        """The channel at each place of the compiled code's rows, or −1 where a window is padded."""
        windows = [np.append(each, [-1] * (-len(each) % LANES)) for each in (self.oiii, self.halpha)]
        return np.concatenate(windows).astype(int)

    @property
    def split(self) -> int:
        """The place in those rows at which Hα's window starts."""
        return -(-len(self.oiii) // LANES) * LANES

    def channel_kms(self, rest_angstrom: float = lines.HALPHA_ANGSTROM) -> float:
        """A channel's width near a line."""
        return channel_width_kms(self.velocity_kms, float(lines.velocity_kms(rest_angstrom)))

    @cached_property
    def edges_kms(self) -> np.ndarray:
        """The lower and the upper edge of each `needed` channel, as two rows."""
        padded = np.pad(self.velocity_kms, 1, "reflect", reflect_type="odd")
        edges = (padded[1:] + padded[:-1]) / 2
        return np.array([edges[self.needed], edges[self.needed + 1]])

    @cached_property
    def narrow_sigmas_kms(self) -> tuple[float, float]:
        """The least and the greatest σ of narrow Hα, with the instrument's."""
        return self._narrow_sigmas(1.0, self.channel_kms())

    def workspace(self) -> Workspace:
        """Fresh arrays for the compiled code."""
        return Workspace(_aligned(self._rows), _aligned(self._works), self._models.copy())

    @cached_property
    def noise_weights(self) -> np.ndarray:
        """For each lag, what gives the second differences of the `needed` channels unit variance, or 0."""
        reach_kms = self.limits.max_offset_kms + 2 * self.narrow_sigmas_kms[1]
        busy = self._near(lines.PERMITTED_ANGSTROM, max(BROAD_REACH_KMS, reach_kms))
        busy |= self._near((*_FITTED_ANGSTROM, *lines.OTHER_ANGSTROM), reach_kms)
        variance = np.where(busy, np.nan, self.error**2)[self.needed]
        variance[1:][np.diff(self.needed) > 1] = np.nan
        count = -(-len(variance) // LANES) * LANES
        padded = np.pad(variance, (LANES, LANES + count - len(variance)), constant_values=np.nan)
        shifted = [padded[LANES + lag :][:count] + padded[LANES - lag :][:count] for lag in LAGS]
        return np.nan_to_num((padded[LANES:-LANES] + np.array(shifted) / 4) ** -0.5).astype(np.float32)

    def _offset_kms(self, rest_angstrom: float) -> np.ndarray:
        return (self.velocity_kms - lines.velocity_kms(rest_angstrom)) * lines.HALPHA_ANGSTROM / rest_angstrom

    def _near(self, rest_angstroms: tuple[float, ...] | list[float], reach_kms: float) -> np.ndarray:
        edges = lines.velocity_kms(np.outer(rest_angstroms, 1 + np.array([-1, 1]) * reach_kms / LIGHT_KMS))
        near = np.zeros(len(self.error), bool)
        for start, stop in np.searchsorted(self.velocity_kms, edges).tolist():
            near[start:stop] = True
        return near

    def _narrow_sigmas(
        self, power: float, channel_kms: float, fwhm_kms: float = NARROW_FWHM_KMS
    ) -> tuple[float, float]:
        per_power = LIGHT_KMS / FWHM_PER_SIGMA / power
        least = max(per_power / self.resolution.most, 0.4 * channel_kms)  # the series for a channel holds
        most = float(np.hypot(per_power / self.resolution.least, fwhm_kms / FWHM_PER_SIGMA))
        return least, max(most, 1.5 * least)

    @cached_property
    def _rows(self) -> np.ndarray:
        rows = np.zeros((model.ROWS, len(self.fitted)), np.float32)
        protected_kms = self.limits.max_offset_kms + self.narrow_sigmas_kms[1]
        on_line = self._near(_FITTED_ANGSTROM, protected_kms)
        for start, window in ((0, self.oiii), (self.split, self.halpha)):
            if not len(window):
                continue
            part = rows[:, start : start + len(window)]
            velocity, error = self.velocity_kms[window], self.error[window]
            rows[model.VELOCITY, start:] = velocity[-1]
            part[model.VELOCITY] = velocity
            part[model.POSITION] = 2 * (velocity - velocity[0]) / (velocity[-1] - velocity[0]) - 1
            part[model.INVERSE_ERROR] = np.nan_to_num(1 / error)

            outer = np.abs(part[model.POSITION]) > 0.5
            quiet = part[model.INVERSE_ERROR] ** 2 * np.where(outer & ~on_line[window], 1, 1e-6)
            part[model.QUIET] = quiet / quiet.sum()

            inner = slice(SPIKE_CHANNELS, -SPIKE_CHANNELS)
            sides = np.maximum(error[: -2 * SPIKE_CHANNELS], error[2 * SPIKE_CHANNELS :])
            part[model.GUARD, inner] = np.nan_to_num(~on_line[window][inner] / np.hypot(error[inner], sides))
        return rows

    @cached_property
    def _works(self) -> np.ndarray:
        works = np.zeros(1, model.WORK)
        work, velocity = works[0], self._rows[model.VELOCITY]
        work["split"], work["end"] = self.split, len(self.fitted)
        work["tolerance"] = CHI2_TOLERANCE
        work["bend"] = CONTINUUM_BEND * self.limits.window_kms / 10_000
        work["common_sigma"] = self._narrow_sigmas(1.0, self.channel_kms(), COMMON_FWHM_KMS)[1]
        work["usual_sigma"] = self._narrow_sigmas(1.0, self.channel_kms(), USUAL_FWHM_KMS)[1]
        work["resolved_sigma"] = 1.5 * self._broad_sigmas[0]
        for own, multiplet in enumerate(lines.MULTIPLETS.values()):
            is_oiii = own == model.OIII
            start, stop = (0, self.split) if is_oiii else (self.split, len(velocity))
            for wave, strength in multiplet.items():
                rest = float(lines.velocity_kms(wave))
                always = is_oiii or own == model.HALPHA
                if start == stop or not (always or velocity[start] < rest < velocity[stop - 1]):
                    continue
                home = min(start + int(np.searchsorted(velocity[start:stop], rest)), stop - 1)
                entries = {
                    "flux": own,
                    "home": home // LANES * LANES,
                    "rest": rest,
                    "stretch": wave / lines.HALPHA_ANGSTROM,
                    "strength": strength,
                    "channel": self.channel_kms(wave),
                    "instrument": self.resolution.sigma_kms / (self.oiii_power if is_oiii else 1),
                }
                for name, value in entries.items():
                    work[f"line_{name}"][work["lines"]] = value
                work["lines"] += 1
        return works

    @cached_property
    def _broad_sigmas(self) -> tuple[float, float]:
        least = float(np.sqrt(self.narrow_sigmas_kms[1] ** 2 - self.resolution.sigma_kms**2))
        return least, max(min(self.limits.max_sigma_kms, self.limits.window_kms), 2 * least)

    @cached_property
    def _models(self) -> np.ndarray:
        offset_kms = self.limits.max_offset_kms
        oiii_channel_kms = self.channel_kms(lines.OIII_ANGSTROM) if self.split else 0.0
        narrow = {
            **dict.fromkeys(range(len(lines.MULTIPLETS)), (0, np.inf)),
            **dict.fromkeys(
                (model.LEVEL, model.SLOPE, model.OIII_LEVEL, model.OIII_SLOPE), (-np.inf, np.inf)
            ),
            **dict.fromkeys((model.CENTRE, model.OIII_CENTRE), (-offset_kms, offset_kms)),
            model.SIGMA: self.narrow_sigmas_kms,
            model.OIII_SIGMA: self._narrow_sigmas(
                self.oiii_power, oiii_channel_kms * lines.HALPHA_ANGSTROM / lines.OIII_ANGSTROM
            ),
        }
        further = (-offset_kms - OUTFLOW_OFFSET_KMS, offset_kms + OUTFLOW_OFFSET_KMS)
        wider = {
            model.BROAD_FLUX: (0, np.inf),
            model.BROAD_CENTRE: (-offset_kms - BROAD_OFFSET_KMS, offset_kms + BROAD_OFFSET_KMS),
            model.BROAD_SIGMA: self._broad_sigmas,
        }
        for outflow in (model.OUTFLOW, model.RIVAL):
            wider |= {
                outflow + share: (0, OUTFLOW_SHARE)
                for share in (model.SHARE, model.MORE_NII, model.MORE_OIII)
            }
            wider[outflow + model.MOTION] = further
            wider[outflow + model.SPREAD] = tuple(np.divide(OUTFLOW_FWHM_KMS, FWHM_PER_SIGMA))
        models = np.zeros(fits.MODELS, model.MODEL)
        for which, bounds in ((fits.BLANK, narrow), (fits.LIMITS, narrow | wider)):
            models["low"][which, list(bounds)], models["high"][which, list(bounds)] = np.transpose(
                list(bounds.values())
            )
        return models


def channel_width_kms(velocity_kms: np.ndarray, near_kms: float) -> float:
    """The median width of the dozen channels nearest a velocity."""
    at = int(np.searchsorted(velocity_kms, near_kms))
    steps = np.sort(np.diff(velocity_kms[max(at - 6, 0) : at + 6]))
    return float(steps[len(steps) // 2])


def _aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a line of the processor's cache."""
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def search(channels: Channels, spectra: np.ndarray, workspace: Workspace | None = None) -> np.ndarray:
    """Search spectra, given as rows over the `needed` channels, and return a `FOUND` record for each."""
    weights = channels.noise_weights
    padded = np.zeros((len(spectra), weights.shape[1] + 2 * LANES), np.float32)
    valid = np.isfinite(channels.error[channels.needed])
    np.copyto(padded[:, LANES : LANES + len(valid)], spectra, where=valid, casting="same_kind")
    sources = np.where(channels.fitted < 0, 0, LANES + np.searchsorted(channels.needed, channels.fitted))
    found = np.zeros(len(spectra), procedure.FOUND)
    scratch = (np.empty_like(weights), *(workspace or channels.workspace()))
    procedure.search_spectra(padded, sources, weights, *scratch, found)
    return found
