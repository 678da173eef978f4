"""The correction of a real image's own fit, from galaxies that were planted in that image.

The fit's error already holds the noise and the PSF's error, and so does each mock's. So the mocks give only
an offset, and whatever scatter their own errors do not account for. Nothing is counted twice:

    true − measured = offset + √(error² + excess²) × Student's t
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from farm.imaging.correct.calibrator import GRID_STEP_MAG, Calibration, Likelihood, Measured
from farm.imaging.correct.psf_errors import MIN_PSF_ERRORS, PsfErrors
from farm.imaging.mocks.ranges import planted_range
from farm.imaging.mocks.settings import HostBiasSettings
from farm.imaging.mocks.targets import ImageTarget
from farm.imaging.scene import UNCONVERGED, has_flag
from farm.job import DONE, decoded

if TYPE_CHECKING:
    import xarray as xr

#: Mocks count less as they come out further than this from the measurement.
REACH_MAG = 0.7
#: The widths of the normal priors on the offset and on the excess, which matter only with a few mocks.
OFFSET_PRIOR_MAG, EXCESS_PRIOR_MAG = 0.3, 0.2
#: Of Student's t for the mocks. That for the measurement has fewer with few stars.
DEGREES_OF_FREEDOM = 8
#: With fewer detections' worth of mocks near it, a measurement is not confirmed.
MIN_NEARBY = 8
#: A fit's limit is about so many times its flux error.
_LIMIT_ERRORS = 3.0
#: Of the magnitude of a source in which no host is seen.
_WHOLE_ERROR_MAG = 0.1
#: Mocks on the quasar itself share its noise and its PSF error, so their own errors hardly show.
_SHARED_ERROR_MAG = 0.01


class RealFit(NamedTuple):
    """What the store holds of a real image. Without a fit, `message` says why."""

    measured: Measured
    span: tuple[float, float]
    quasar_mag: float = np.nan
    stars: int = 0
    psf_error: str = ""
    flags: str = ""
    message: str = ""

    @classmethod
    def from_cell(cls, target: ImageTarget, cell: xr.Dataset) -> RealFit:
        """From the target's cell of the cube `images`."""
        psf_error, flags, message = decoded(
            np.array([cell[n].values for n in ("psf_error", "flags", "message")])
        )
        if cell["status"] != DONE:
            message = "its image has not been fitted; see `farm status`, and `farm resume --retry-failed`"
        if message:
            return cls(Measured(np.nan, np.nan, False), (np.nan, np.nan), message=message)
        low, middle, high = points = cell["host_mag"].values.tolist()
        limit = None if cell["host_detected"] else float(cell["host_mag_limit"])
        # A limit is as soft as the noise of its flux.
        softness = 2.5 / np.log(10) / _LIMIT_ERRORS
        measured = (
            Measured(middle, (high - low) / 2, False) if limit is None else Measured(limit, softness, True)
        )
        quasar_mag = float(cell["quasar_mag"][1])
        brightest, faintest = target.mag_range or planted_range(points, limit, quasar_mag)
        return cls(measured, (brightest, faintest), quasar_mag, int(cell["stars"]), psf_error, flags)


@dataclass(frozen=True, kw_only=True)
class PlantedCalibration(Calibration):
    """The finished mocks of a target that has an image.

    Attributes:
        real: The fit of the image itself.
        detected: Whether each mock's host passed every test.
        errors: Each mock's own quoted error, mag.
    """

    real: RealFit
    detected: np.ndarray
    errors: np.ndarray

    @classmethod
    def from_cubes(
        cls, settings: HostBiasSettings, target: ImageTarget, cube: xr.Dataset, images: xr.Dataset
    ) -> PlantedCalibration:
        """From the root `cube` and the cube `images` of the store that has these `settings` and `target`."""
        cells = cube.sel(target=target.label)
        done = cells["status"].values == DONE
        kept = done & np.isfinite(cells["mag_input"].values)
        low, middle, high = cells["observed_host_mag"].values[kept].astype(float).T
        stars = cells["sky_psf"].values[kept]
        return cls(
            settings,
            target,
            truth=cells["mag_input"].values[kept].astype(float),
            observed=middle,
            quantiles=np.empty(0),
            unfinished=int(np.count_nonzero(~done)),
            unconverged=has_flag(cells["flags"].values[kept], UNCONVERGED),
            psf_errors=PsfErrors(stars[None]),
            real=RealFit.from_cell(target, images.sel(target=target.label)),
            detected=cells["detected"].values[kept].astype(bool),
            errors=np.where(stars < 0, _SHARED_ERROR_MAG, (high - low) / 2),
        )

    @property
    def measured(self) -> Measured:
        return self.real.measured

    @property
    def span(self) -> tuple[float, float]:
        return self.real.span

    @cached_property
    def p_detect(self) -> np.ndarray:
        """Along `grid`, how often such a host would be found."""
        return _falling_chance(self.truth, self.detected, self.grid, ceilings=np.linspace(0.2, 1, 17))

    def shortage(self) -> str:
        return self.real.message or super().shortage()

    def _beyond_the_mocks(self, mag: float) -> str:
        if self.grid[0] <= mag <= self.grid[-1]:
            return ""
        return f"{mag:g} is outside the magnitudes that were planted; {self._rerun(mag - 1.5, mag + 2)}"

    def _likelihood(self, mag: float, error: float, is_limit: bool) -> Likelihood:
        assert self.psf_errors is not None
        if is_limit:
            return self._undetected(mag)
        weights = np.exp(-0.5 * ((self.observed - mag) / REACH_MAG) ** 2) * self.detected
        # The input magnitudes are flat, so among mocks that came out alike, these are draws of the posterior.
        moves = self.truth - self.observed
        offset, offset_variance, excess = _offset_and_excess(moves, self.errors, weights)
        precision = weights / (self.errors**2 + excess**2)
        offset_variance += sum(
            variance / count for variance, count in self.psf_errors.between(moves, precision)
        )
        typical = np.sum(precision * self.errors) / np.sum(precision) if precision.any() else error
        width = np.sqrt((error or typical) ** 2 + excess**2 + offset_variance)
        freedom = min(self.psf_errors.count + 3, DEGREES_OF_FREEDOM)
        reach = np.array([-1, 1]) * max(8 * width, 1)
        grid = np.arange(*np.round((mag + offset + reach) / GRID_STEP_MAG)) * GRID_STEP_MAG
        density = np.exp(_ln_student(grid - mag - offset, width, freedom))
        return Likelihood(grid, density, float(np.hypot(typical, excess)))

    def _undetected(self, limit: float) -> Likelihood:
        """The chance that a host is missed and fitted fainter than the limit, as the real one was."""
        seen = self.detected | (self.observed < limit)
        whole = self.real.quasar_mag
        brightest = min(self.grid[0], whole - 5 * _WHOLE_ERROR_MAG)
        grid = np.arange(*np.round(np.array([brightest, self.grid[-1]]) / GRID_STEP_MAG)) * GRID_STEP_MAG
        missed = 1 - _falling_chance(self.truth, seen, grid, ceilings=np.ones(1))
        # The quasar may match its PSF less well than the stars do, so the fit's own limit is never deepened.
        own = ndtr(_LIMIT_ERRORS * (1 - 10 ** (-0.4 * (grid - limit))) - 1)
        # Even where no host would be found, none outshines the whole source.
        return Likelihood(grid, np.maximum(missed, own) * ndtr((grid - whole) / _WHOLE_ERROR_MAG), np.nan)

    def _doubts(self, mag: float) -> list[str]:
        nearby = np.sum(np.exp(-0.5 * ((self.observed - mag) / REACH_MAG) ** 2) * self.detected)
        doubts = {
            "the image's own fit did not converge": UNCONVERGED in self.real.flags.split(),
            "too few stars; the PSF's error is the fit's allowance": self.real.stars < MIN_PSF_ERRORS,
            "few planted hosts of this magnitude were detected": nearby < MIN_NEARBY,
        }
        return [doubt for doubt, holds in doubts.items() if holds]


def _ln_student(distance: np.ndarray, width: np.ndarray | float, freedom: float) -> np.ndarray:
    return -np.log(width) - (freedom + 1) / 2 * np.log1p((distance / width) ** 2 / freedom)


def _offset_and_excess(
    moves: np.ndarray, errors: np.ndarray, weights: np.ndarray
) -> tuple[float, float, float]:
    """The posterior mean and variance of the offset, and the posterior rms of the excess."""
    moves, errors, weights = (values[weights > 0.01] for values in (moves, errors, weights))
    # Steps are finest about the typical move, where the posterior can be a few thousandths wide.
    steps = np.linspace(-1, 1, 121)
    offsets = (np.median(moves) if len(moves) else 0) + np.sinh(5 * steps) / np.sinh(5)
    excesses = np.geomspace(0.002, 1, 24)
    ln_posterior = np.array(
        [
            _ln_student(moves - offsets[:, None], np.hypot(errors, s), DEGREES_OF_FREEDOM) @ weights
            for s in excesses
        ]
    )
    ln_posterior -= (offsets / OFFSET_PRIOR_MAG) ** 2 / 2 + (excesses[:, None] / EXCESS_PRIOR_MAG) ** 2 / 2
    posterior = np.exp(ln_posterior - ln_posterior.max()) * np.cosh(5 * steps) * excesses[:, None]
    posterior /= posterior.sum()
    offset = posterior.sum(axis=0) @ offsets
    variance = posterior.sum(axis=0) @ (offsets - offset) ** 2
    return float(offset), float(variance), float(np.sqrt(posterior.sum(axis=1) @ excesses**2))


def _falling_chance(
    truth: np.ndarray, happened: np.ndarray, grid: np.ndarray, ceilings: np.ndarray
) -> np.ndarray:
    """The posterior mean, along `grid`, of ceiling × a logistic curve that falls towards faint magnitudes."""
    halfway, width = np.meshgrid(np.linspace(grid[0] - 1, grid[-1] + 1, 60), np.geomspace(0.05, 1, 9))
    halfway, width = halfway.reshape(-1, 1), width.reshape(-1, 1)
    curves = expit((halfway - truth) / width).clip(1e-9, 1 - 1e-9)
    ln_likelihood = np.array(
        [
            np.log(np.where(happened, ceiling * curves, 1 - ceiling * curves)).sum(axis=1)
            for ceiling in ceilings
        ]
    )
    posterior = np.exp(ln_likelihood - ln_likelihood.max())
    return (ceilings @ posterior / posterior.sum()) @ expit((halfway - grid) / width)
