"""From a target's mocks and a measured magnitude to a corrected posterior and its category."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from farm.imaging.correct.paper_method import MAX_RESIDUAL_MAG, paper_density
from farm.imaging.correct.psf_errors import MIN_PSF_ERRORS, PsfErrors
from farm.imaging.correct.result import Correction
from farm.imaging.correct.scatter_model import Response, fit_response
from farm.imaging.mocks.settings import HostBiasSettings
from farm.imaging.mocks.targets import AnyTarget, Target
from farm.imaging.scene import UNCONVERGED, has_flag
from farm.job import DONE
from farm.magnitude_posterior import OPEN_EDGE, MagnitudePosterior
from farm.text import counted

if TYPE_CHECKING:
    import xarray as xr

#: Posteriors are evaluated at multiples of this.
GRID_STEP_MAG = 0.005
#: A limit is where the likelihood first reaches this share of its maximum.
LIMIT_LEVEL = 0.16
#: Category B begins at an offset of this many errors.
BIASED_ERRORS = 0.75
#: It also begins where the corrected interval reaches this many errors from the measurement.
UNDERSTATED_ERRORS = 2.0
#: With these shares of unconverged mocks, a measurement is not confirmed, and then gets no number.
DOUBTFUL_UNCONVERGED, MOST_UNCONVERGED = 0.05, 0.2
#: True magnitudes that span less constrain no trend.
MIN_SPAN_MAG = 0.5
#: The share of fitted truths left off either end of the grid, where they are lone outliers.
_STRAGGLERS = 0.003


class Measured(NamedTuple):
    """A host's AB magnitude and its error, or what it is fainter than."""

    mag: float
    error: float
    is_limit: bool


class Likelihood(NamedTuple):
    """Of a measurement along a grid of true magnitudes, and the scatter of the mocks that are like it."""

    grid: np.ndarray
    density: np.ndarray
    scatter: float


@dataclass(frozen=True)
class Calibration:
    """One target's finished mocks, which can correct any measurement made like theirs.

    Attributes:
        settings: The campaign's.
        target: Whose mocks they are.
        truth: Each mock's true magnitude.
        observed: Its magnitude as fitted under the quasar.
        quantiles: Of each mock's posterior, for the paper's method.
        unfinished: How many mocks are pending or have failed.
        unconverged: Which have a fit that did not converge.
        psf_errors: Which share a PSF's error, if the star's PSF is not the quasar's.
    """

    settings: HostBiasSettings
    target: AnyTarget
    truth: np.ndarray
    observed: np.ndarray
    quantiles: np.ndarray
    unfinished: int = 0
    unconverged: np.ndarray | None = None
    psf_errors: PsfErrors | None = None

    @classmethod
    def from_cube(cls, settings: HostBiasSettings, target: Target, cube: xr.Dataset) -> Calibration:
        """The `target`'s mocks in the `cube` of a store with these `settings`.

        Flagged fits stay in: a real measurement can be one of them, and dropping them would select.
        """
        cells = cube.sel(target=target.label)
        truth, observed = (cells[name].values.astype(float) for name in (settings.truth, "mag_observed"))
        kept = cells["status"].values == DONE
        unfinished = int(np.count_nonzero(~kept))
        if settings.method == "paper":
            kept &= np.abs(truth - observed) < MAX_RESIDUAL_MAG
            quantiles = cells["mag_observed_quantiles"].values[kept].astype(float)
        else:
            quantiles = np.empty(0)
        unconverged = has_flag(cells["flags"].values | cells["flags_truth"].values, UNCONVERGED)[kept]
        choices = np.array([cells[name].values[kept] for name in ("sky_psf", "star_psf")])
        psf_errors = PsfErrors(choices) if np.any(choices[1] >= 0) else None
        return cls(
            settings, target, truth[kept], observed[kept], quantiles, unfinished, unconverged, psf_errors
        )

    @property
    def measured(self) -> Measured:
        """The target's own measurement."""
        assert isinstance(self.target, Target)
        return Measured(self.target.host_mag, self.target.error, self.target.is_limit)

    @property
    def span(self) -> tuple[float, float]:
        """The range of input magnitudes."""
        assert isinstance(self.target, Target)
        return self.settings.mag_range(self.target)

    @cached_property
    def grid(self) -> np.ndarray:
        """The true magnitudes that were simulated, over which the prior is flat."""
        trim = _STRAGGLERS if (self.settings.method, self.settings.truth) == ("default", "mag_truth") else 0
        low, high = np.quantile(self.truth, [trim, 1 - trim]) / GRID_STEP_MAG
        return np.arange(math.ceil(low), math.floor(high) + 1) * GRID_STEP_MAG

    @cached_property
    def response(self) -> Response:
        """The smooth model of the observed magnitude, along `grid`."""
        return fit_response(self.truth, self.observed, self.grid)

    def correct(self, mag: float, error: float, is_limit: bool = False) -> Correction:
        """The correction of `mag` ± `error`, or of a limit if `is_limit`; or why there is none."""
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
        if (unconverged := self._unconverged_share(mag)) > MOST_UNCONVERGED:
            remedy = "use a brighter PSF star or a simpler model, and leave psf_error on"
            return replace(result, message=f"{unconverged:.0%} of the mocks' fits did not converge; {remedy}")
        grid, density, scatter = self._likelihood(mag, error, is_limit)
        if not density.max() > 0:
            return replace(result, message=f"no mock came out near {mag:g}; run more galaxies")
        if density[0] > OPEN_EDGE * density.max():
            reason = f"the posterior runs off the bright end of the mocks, {grid[0]:.2f}"
            return replace(result, message=f"{reason}; {self._rerun(min(mag, grid[0]) - max(2, 4 * error))}")
        posterior = MagnitudePosterior(grid, density)
        result = replace(result, posterior=posterior, scatter=scatter)
        if posterior.is_limit:
            first = grid[np.argmax(density >= LIMIT_LEVEL * density.max())]
            return replace(result, category="D", limit=float(result.corrected[0] if paper else first))
        if is_limit:
            return replace(result, category="C")
        farthest = np.abs(np.subtract(result.corrected, mag)).max()
        biased = abs(result.offset) > BIASED_ERRORS * max(error, scatter)
        grounds = {
            "it is biased": biased,
            "its error is too small": not biased and farthest > UNDERSTATED_ERRORS * (error or np.inf),
            f"{unconverged:.0%} of the mocks' fits did not converge": unconverged > DOUBTFUL_UNCONVERGED,
        }
        doubts = [doubt for doubt, holds in grounds.items() if holds] + self._doubts(mag)
        return replace(result, category="B" if doubts else "A", doubt="; ".join(doubts))

    def _likelihood(self, mag: float, error: float, is_limit: bool) -> Likelihood:
        response = self.response
        scatter = response.scatter_at(mag)
        if self.settings.method == "paper":
            return Likelihood(
                self.grid, paper_density(self.truth, self.quantiles, mag, error, self.grid), scatter
            )
        unseen = self._unseen_variances(mag)
        if is_limit:
            chance = np.mean([response.fainter_than(mag, blur) for blur in np.sqrt(unseen)], axis=0)
            # A fainter host is never easier to detect; any dip is the mocks' own noise.
            return Likelihood(self.grid, np.maximum.accumulate(chance), scatter)
        # The mocks' scatter is the measurement's noise already, so only the rest of the error is added.
        blurs, counts = np.unique(np.sqrt(np.maximum(error**2 - scatter**2, unseen)), return_counts=True)
        return Likelihood(self.grid, counts @ [response.density(mag, blur) for blur in blurs], scatter)

    def _unseen_variances(self, mag: float) -> np.ndarray:
        """What the mocks' few PSF errors leave out, for a host that comes out at `mag`."""
        if self.psf_errors is None:
            return np.zeros(1)
        response = self.response
        median, scatter = (
            np.interp(self.truth, self.grid, each) for each in (response.median, response.scatter)
        )
        scaled = np.clip((self.observed - median) / np.maximum(scatter, GRID_STEP_MAG), -4, 4)
        weights = np.exp(-0.5 * (median - mag) ** 2)
        return self.psf_errors.unseen_variances(scaled, weights) * response.scatter_at(mag) ** 2

    def _unconverged_share(self, mag: float) -> float:
        """Among all the mocks, or among the third that came out nearest, whichever is more."""
        if self.unconverged is None:
            return 0.0
        nearest = np.argsort(np.abs(self.observed - mag))[: max(len(self.observed) // 3, 20)]
        return float(max(self.unconverged.mean(), self.unconverged[nearest].mean()))

    def _doubts(self, mag: float) -> list[str]:
        """Why these mocks could not confirm a measurement, however well they agreed with it."""
        if self.psf_errors and self.psf_errors.count < MIN_PSF_ERRORS:
            return [f"the mocks hold only {counted(self.psf_errors.count, 'PSF error')}"]
        return []

    def shortage(self) -> str:
        """Why these mocks can correct nothing at all, if that is so."""
        needed, found = self.settings.min_galaxies, len(self.truth)
        if found < needed:
            remedy = f"run it again with galaxies = {max(needed, 2 * self.settings.galaxies)} or more"
            if self.unfinished and found + self.unfinished >= needed:
                remedy = "finish it with `farm resume --retry-failed`"
            return f"only {found} of the {needed} galaxies needed; {remedy}"
        low, high = self.span
        if min(high - low, self.grid.size * GRID_STEP_MAG) < MIN_SPAN_MAG:
            return f"the mocks span under {MIN_SPAN_MAG:g} mag; {self._rerun(low - 2, high + 2.5)}"
        return ""

    def _beyond_the_mocks(self, mag: float) -> str:
        low, high = self.span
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
        wanted = (*self.span, *mags)
        return f"run this target into a new store with mag_range = [{min(wanted):.1f}, {max(wanted):.1f}]"
