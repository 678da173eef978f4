"""All that has to be known of an observation before its posterior: its noise, neighbours and PSF error."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from farm.imaging.fit import best_fit, fit_point_source, host_influence
from farm.imaging.observed.neighbours import Neighbours, survey_neighbours
from farm.imaging.observed.noise import NoiseModel, first_noise, measure_noise_model, scatter_of_stars
from farm.imaging.observed.observation import Observation
from farm.imaging.psf.combine import MIN_CALIBRATING_STARS
from farm.imaging.psf.error import FluxError, PlacedPsf
from farm.imaging.scene import BestFit, FitOptions, Scene
from farm.imaging.settings import HostSettings

#: The most best fits that are made while the noise and the neighbours settle.
_ROUNDS = 3
#: A semi-axis under this × FWHM × √ε cannot be told from an error of the PSF.
_SIZE_FLOOR = 1.0
#: A host that is fitted at less than this has no shape to speak of. A typical one stands in for it.
_SHAPELY_SIGNAL_TO_NOISE = 3.0
#: The radius of such a host, and of one that a limit has to hold for: the larger of arcsec and FWHM.
_TYPICAL_SIZE, _COMPACT_SIZE, _TYPICAL_CONTRAST_MAG = (0.2, 1.2), (0.125, 0.75), 2.0


@dataclass(frozen=True, eq=False)
class Appraisal:
    """An observation as the fit should see it.

    Attributes:
        best: The latest best fit, which everything else was measured about.
        error_factor: What all errors are multiplied by, so that the host's allows for the PSF's coherent
            error.
        host_error: The whole error of the host's flux, in the image's unit; `flux_error` is the PSF's part.
    """

    observation: Observation
    settings: HostSettings
    given_options: FitOptions
    placed: PlacedPsf
    noise: NoiseModel
    neighbours: Neighbours
    best: BestFit
    error_factor: float = 1.0
    host_error: float = 0.0
    flux_error: FluxError = field(default_factory=lambda: FluxError(0.0, np.empty(0)))

    @property
    def psf_fraction(self) -> float:
        """The ε that the fit allows for; 0 for an exact PSF."""
        return max(self.noise.psf_fraction, self.noise.stars_fraction) if self.settings.psf_error else 0.0

    @property
    def fwhm_arcsec(self) -> float:
        """Of the PSF."""
        return self.placed.fwhm_pixels * self.observation.pixel_scale_arcsec

    @property
    def psf_error(self) -> Literal["calibrated", "allowance", "none", "ignored"]:
        """How the PSF's error is allowed for."""
        if not self.psf_fraction:
            return "none" if self.settings.psf_error and self.given_options.quasar else "ignored"
        return "calibrated" if len(self.observation.psf.stars) >= MIN_CALIBRATING_STARS else "allowance"

    @cached_property
    def options(self) -> FitOptions:
        """The given ones, with the least size that the PSF's accuracy allows."""
        low, high = self.given_options.priors.semi_axis_arcsec
        floor = float(
            np.clip(_SIZE_FLOOR * self.fwhm_arcsec * np.sqrt(self.psf_fraction), low, max(low, high / 3))
        )
        return self.given_options.options(self.given_options.quasar, semi_axis_arcsec=[floor, high])

    @cached_property
    def scene(self) -> Scene:
        """Without its neighbours, and with every source of error."""
        observation, quasar_flux = self.observation, self.flux("quasar")
        variance = self.noise.variance(observation, self.best)
        psf, patterns, centre = observation.psf.sampled, None, observation.centre
        if self.psf_fraction:
            variance = variance + quasar_flux**2 * self.placed.variance(self.psf_fraction)
            patterns, centre = quasar_flux * self.placed.blurs, self.placed.position
        if self.settings.psf_error and psf.variance is not None:
            psf = replace(psf, variance=psf.variance * self.noise.correlation**2)
        return observation.scene(
            image=observation.image - self.neighbours.light,
            variance=np.where(self.neighbours.mask, np.nan, variance),
            psf=psf,
            patterns=patterns,
            centre=centre,
            error_factor=self.error_factor,
        )

    def flux(self, part: str) -> float:
        """The best fit's "quasar" or "host", in the image's unit."""
        return self.observation.flux(self.best.best.get(f"{part}_mag", np.inf))

    def calibrated(self, values: dict[str, float] | None = None) -> "Appraisal":
        """With the `error_factor` for the best fit's host, or for one whose shape other bands help to fix."""
        if not self.psf_fraction:
            return self
        plain = replace(self, error_factor=1.0)
        if values is not None:
            choices = [plain._for_host(values, free_shape) for free_shape in (True, False)]
            return max(choices, key=lambda choice: choice.error_factor)
        fitted = plain._for_host(self.best.best)
        if self.flux("host") > _SHAPELY_SIGNAL_TO_NOISE * fitted.host_error:
            return fitted
        return plain._for_host(self._round_host(*_TYPICAL_SIZE))

    def compact_host_error(self) -> float:
        """The error of the flux of a host that hides well under the quasar, in the image's unit."""
        return replace(self, error_factor=1.0)._for_host(self._round_host(*_COMPACT_SIZE)).host_error

    def _for_host(self, values: dict[str, float], free_shape: bool = True) -> "Appraisal":
        influence = host_influence(self.scene, self.options, values, free_shape)
        quasar_flux, host_flux = (self.observation.flux(values[name]) for name in ("quasar_mag", "host_mag"))
        noise = self.noise
        error = self.placed.flux_error(
            influence, (quasar_flux, host_flux), noise.psf_fraction, noise.stars_fraction, noise.correlation
        )
        of_pixels = _pixel_variance(self.observation, self.placed, noise, self.best)
        sigma = float(np.sqrt(np.nansum(influence.image**2 * of_pixels) + error.sigma**2))
        factor = max(sigma / influence.flux_error, 1.0)
        return replace(self, error_factor=factor, host_error=factor * influence.flux_error, flux_error=error)

    def _round_host(self, arcsec: float, in_fwhm: float) -> dict[str, float]:
        values = self.best.best
        size = max(arcsec, in_fwhm * self.fwhm_arcsec)
        low, high = self.options.priors.semi_axis_arcsec
        size = min(max(size, low), high)
        return values | {
            "host_mag": values["quasar_mag"] + _TYPICAL_CONTRAST_MAG,
            "host_x": values["quasar_x"],
            "host_y": values["quasar_y"],
            "r_eff_arcsec": size,
            "r_minor_arcsec": size,
        }

    def _revised(self, best: BestFit, rng: np.random.Generator) -> "Appraisal":
        """With the neighbours and the noise measured about a new best fit."""
        neighbours = _neighbours(
            self.observation, self.settings, self.placed, self.noise, best, self.neighbours, rng
        )
        noise = measure_noise_model(
            self.observation, self.settings, self.placed, best, neighbours, self.noise
        )
        return replace(self, best=best, noise=noise, neighbours=neighbours)

    def _agrees_with(self, other: "Appraisal") -> bool:
        if bool(self.psf_fraction) != bool(other.psf_fraction) or not self.neighbours.agrees_with(
            other.neighbours
        ):
            return False
        # Under an inexact PSF, the residuals hardly depend on the weights.
        return bool(
            self.psf_fraction or np.nanmax(np.abs(np.log(self.scene.variance / other.scene.variance))) < 0.7
        )


def appraise(
    observation: Observation, settings: HostSettings, options: FitOptions, rng: np.random.Generator
) -> Appraisal:
    """Fit, measure the neighbours and the noise about that fit, and repeat until they settle."""
    noise = first_noise(observation, settings)
    start = _hostless(observation, options, noise)
    place = (
        start.best.get("quasar_x", observation.centre[0]),
        start.best.get("quasar_y", observation.centre[1]),
    )
    placed = PlacedPsf(observation.psf, observation.image.shape, *place)
    if settings.psf_error and options.quasar:
        noise = replace(noise, stars_fraction=scatter_of_stars(placed))
    neighbours = _neighbours(observation, settings, placed, noise, start, None, rng)
    appraisal = Appraisal(observation, settings, options, placed, noise, neighbours, start)
    for _ in range(_ROUNDS):
        previous = appraisal
        appraisal = previous._revised(best_fit(previous.scene, previous.options, rng), rng)
        if appraisal._agrees_with(previous):
            break
    return appraisal


def _hostless(observation: Observation, options: FitOptions, noise: NoiseModel) -> BestFit:
    empty = np.zeros(observation.image.shape)
    values, quasar = {"sky": float(np.nanmedian(observation.image)) * options.fit_sky}, empty
    if options.quasar:
        scene = observation.scene(variance=observation.variance * noise.map_scale)
        point = fit_point_source(
            scene, options.fit_sky, options.priors.offset_pixels(scene.pixel_scale_arcsec)
        )
        magnitude = observation.zeropoint - 2.5 * np.log10(max(point.flux, 1e-300))
        values |= {"quasar_mag": magnitude, "quasar_x": point.x, "quasar_y": point.y}
        quasar = point.image
    return BestFit(
        best=values, quasar_image=quasar, host_image=empty, variance=observation.variance, chi2=np.nan
    )


def _pixel_variance(
    observation: Observation, placed: PlacedPsf, noise: NoiseModel, best: BestFit
) -> np.ndarray:
    """The image's own and the PSF star's."""
    quasar_flux = observation.flux(best.best.get("quasar_mag", np.inf))
    return noise.variance(observation, best) + (quasar_flux * noise.correlation) ** 2 * placed.noise


def _neighbours(
    observation: Observation,
    settings: HostSettings,
    placed: PlacedPsf,
    noise: NoiseModel,
    best: BestFit,
    earlier: Neighbours | None,
    rng: np.random.Generator,
) -> Neighbours:
    if settings.neighbours == "keep":
        return Neighbours.none(observation.image.shape)
    noisy = replace(observation, variance=_pixel_variance(observation, placed, noise, best))
    return survey_neighbours(
        noisy, best, placed.fwhm_pixels, earlier, rng if settings.neighbours == "fit" else None
    )
