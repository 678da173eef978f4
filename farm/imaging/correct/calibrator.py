"""From a target's mocks and a measured magnitude to a corrected posterior and its category."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from farm.imaging.correct.paper_method import MAX_RESIDUAL_MAG, paper_density
from farm.imaging.correct.result import Correction
from farm.imaging.correct.scatter_model import Response, fit_response
from farm.imaging.mocks.settings import HostBiasSettings, Target
from farm.job import DONE
from farm.magnitude_posterior import OPEN_EDGE, MagnitudePosterior

if TYPE_CHECKING:
    import xarray as xr

#: Posteriors are evaluated at multiples of this.
GRID_STEP_MAG = 0.005
#: A limit is where the likelihood first reaches this share of its maximum.
LIMIT_LEVEL = 0.16
#: Category B begins at an offset of this many errors.
BIASED_ERRORS = 0.75
#: True magnitudes that span less constrain no trend.
MIN_SPAN_MAG = 0.5
#: The share of fitted truths left off either end of the grid, where they are lone outliers.
_STRAGGLERS = 0.003


@dataclass(frozen=True)
class Calibration:
    """One target's finished mocks, which can correct any measurement made like theirs."""

    settings: HostBiasSettings
    target: Target
    truth: np.ndarray
    observed: np.ndarray
    #: Of each mock's posterior, for the paper's method.
    quantiles: np.ndarray
    #: Mocks that are pending or failed.
    unfinished: int = 0

    @classmethod
    def from_cube(cls, settings: HostBiasSettings, target: Target, cube: xr.Dataset) -> Calibration:
        """Flagged fits stay in: a real measurement can be one of them, and dropping them would select."""
        cells = cube.sel(target=target.label)
        truth, observed = (cells[name].values.astype(float) for name in (settings.truth, "mag_observed"))
        kept = cells["status"].values == DONE
        unfinished = int(np.count_nonzero(~kept))
        if settings.method == "paper":
            kept &= np.abs(truth - observed) < MAX_RESIDUAL_MAG
            quantiles = cells["mag_observed_quantiles"].values[kept].astype(float)
        else:
            quantiles = np.empty(0)
        return cls(settings, target, truth[kept], observed[kept], quantiles, unfinished)

    @cached_property
    def grid(self) -> np.ndarray:
        """The true magnitudes that were simulated, over which the prior is flat."""
        trim = _STRAGGLERS if (self.settings.method, self.settings.truth) == ("default", "mag_truth") else 0
        low, high = np.quantile(self.truth, [trim, 1 - trim]) / GRID_STEP_MAG
        return np.arange(math.ceil(low), math.floor(high) + 1) * GRID_STEP_MAG

    @cached_property
    def response(self) -> Response:
        return fit_response(self.truth, self.observed, self.grid)

    def correct(self, mag: float, error: float, is_limit: bool = False) -> Correction:
        """The correction of one measurement, or a message saying why there is none."""
        target, paper = self.target, self.settings.method == "paper"
        result = Correction(
            name=target.name,
            filter=target.filter,
            z=target.z,
            measured=mag,
            measured_err=error,
            is_limit=is_limit,
            method=self.settings.method,
            galaxies=len(self.truth),
        )
        if message := self.shortage() or self._beyond_the_mocks(mag):
            return replace(result, message=message)
        scatter = self.response.scatter_at(mag)
        if paper:
            density = paper_density(self.truth, self.quantiles, mag, error, self.grid)
        elif is_limit:
            # A fainter host is never easier to detect; any dip is the mocks' own noise.
            density = np.maximum.accumulate(self.response.fainter_than(mag))
        else:
            # The mocks' scatter is the measurement's noise already, so only the rest of the error is added.
            density = self.response.density(mag, math.sqrt(max(error**2 - scatter**2, 0)))
        if not density.max() > 0:
            return replace(result, message=f"no mock came out near {mag:g}; run more galaxies")
        if density[0] > OPEN_EDGE * density.max():
            reason = f"the posterior runs off the bright end of the mocks, {self.grid[0]:.2f}"
            return replace(
                result, message=f"{reason}; {self._rerun(min(mag, self.grid[0]) - max(2, 4 * error))}"
            )
        posterior = MagnitudePosterior(self.grid, density)
        result = replace(result, posterior=posterior, scatter=scatter)
        if posterior.is_limit:
            first = self.grid[np.argmax(density >= LIMIT_LEVEL * density.max())]
            return replace(result, category="D", limit=float(result.corrected[0] if paper else first))
        biased = abs(result.offset) > BIASED_ERRORS * max(error, scatter)
        return replace(result, category="C" if is_limit else "B" if biased else "A")

    def shortage(self) -> str:
        """Why these mocks can correct nothing at all, if that is so."""
        needed, found = self.settings.min_galaxies, len(self.truth)
        if found < needed:
            remedy = f"run it again with galaxies = {max(needed, 2 * self.settings.galaxies)} or more"
            if self.unfinished and found + self.unfinished >= needed:
                remedy = "finish it with `farm resume --retry-failed`"
            return f"only {found} of the {needed} galaxies needed; {remedy}"
        low, high = self.settings.mag_range(self.target)
        if min(high - low, self.grid.size * GRID_STEP_MAG) < MIN_SPAN_MAG:
            return f"the mocks span under {MIN_SPAN_MAG:g} mag; {self._rerun(low - 2, high + 2.5)}"
        return ""

    def _beyond_the_mocks(self, mag: float) -> str:
        low, high = self.settings.mag_range(self.target)
        brightest, faintest = self.observed.min(), self.observed.max()
        if brightest <= mag <= faintest:
            return ""
        reason = f"{mag:g} is outside the {brightest:.2f} to {faintest:.2f} at which the mocks were measured"
        if mag < brightest:
            return f"{reason}; {self._rerun(min(mag, low) - 2)}"
        if high > mag + 1:  # faint enough hosts were simulated, and none looked it
            return f"{reason}, though they reach {high:g}; check the PSFs and the depth against your image"
        return f"{reason}; {self._rerun(mag + 2.5)}"

    def _rerun(self, *mags: float) -> str:
        wanted = (*self.settings.mag_range(self.target), *mags)
        return f"run this target into a new store with mag_range = [{min(wanted):.1f}, {max(wanted):.1f}]"
