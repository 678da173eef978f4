"""Galaxies planted on a real image's own stars, at its quasar's brightness and in its noise."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import signal

from farm.imaging.mocks.galaxies import array_key, galaxy_source
from farm.imaging.mocks.ranges import input_mag, planted_range
from farm.imaging.mocks.settings import HostBiasSettings, SourceSettings
from farm.imaging.mocks.targets import ImageTarget
from farm.imaging.observed.measure import Measurement, measure
from farm.imaging.observed.observation import Observation
from farm.imaging.psf.combine import MIN_CALIBRATING_STARS, FieldPsf
from farm.imaging.settings import HostSettings
from farm.inputs.images.noise_maps import pixel_scatter
from farm.inputs.images.psf import Psf
from farm.job import Arrays

#: Each star that is planted on needs a PSF of the others, so only the least noisy are taken.
MOST_STARS = 10
#: A star that would bring this many times the real fit's variance stands in badly for its quasar.
_NOISIEST = 2.0
#: Built-in discs scatter by this about a detected host's size.
_SIZE_SCATTER_DEX = 0.12


@dataclass(frozen=True)
class Planted:
    """A mock, and the choices that made it."""

    observation: Observation
    inputs: dict[str, Any]


class Field:
    """Makes and measures the mocks of one image. Raises `InputError` if that cannot be fitted.

    Attributes:
        fit: Of the real quasar.
        stars: The places in `fit.band.psfs` of those that stand in for the quasar. A star is never its own
            PSF, so with only one there are none, and galaxies are planted on the quasar itself.
    """

    def __init__(self, settings: HostBiasSettings, target: ImageTarget, prepared: Arrays) -> None:
        fit = target.fit(settings)
        self.target, self.fit, self._prepared = target, fit, prepared
        self._real, appraisal = fit.band.observation, fit.measurement.appraisal
        self._settings: HostSettings = appraisal.settings
        self._quasar_flux = self._real.flux(fit["quasar_mag"][1])
        self._masked = appraisal.neighbours.mask | np.isnan(self._real.variance)
        self._variance = appraisal.noise.variance(self._real, fit.best)
        self._kpc_per_arcsec = float(prepared[array_key("kpc", target.z)][0])
        self._source = galaxy_source(self._like_the_host(settings.source), target)
        self._range = target.mag_range or planted_range(
            fit["host_mag"], fit.host_mag_limit, fit["quasar_mag"][1]
        )
        self._others: dict[int, FieldPsf] = {}
        self._native = [self._on_the_images_pixels(psf) for psf in fit.band.psfs]
        self.stars = self._quietest_stars() if len(self._native) > 1 else []

    def trial(self, galaxy: int, rng: np.random.Generator) -> tuple[Planted, Measurement]:
        """The mock of that number, measured as the real image was. The stars take turns."""
        galaxy_rng, noise_rng, fit_rng = rng.spawn(3)
        mag, side = input_mag(self._range, galaxy), 2 * max(self._real.image.shape) + 1
        kpc_per_pixel = self._kpc_per_arcsec * self._real.pixel_scale_arcsec
        shape, library_index = self._source.draw(self._prepared, mag, kpc_per_pixel, side, galaxy_rng)
        host = shape.astype(float) * self._real.flux(mag)
        star = self.stars[galaxy % len(self.stars)] if self.stars else -1
        observation = self._on_star(host, star, noise_rng) if self.stars else self._on_quasar(host)
        inputs = {"mag_input": mag, "library_index": library_index, "sky_psf": star, "star_psf": -1}
        return Planted(observation, inputs), measure(observation, self._settings, fit_rng)

    def _on_star(self, host: np.ndarray, place: int, rng: np.random.Generator) -> Observation:
        """The star is never shifted, which would smooth its error away."""
        star = self._native[place]
        quasar, centre = self._placed(self._quasar_flux * star.image, star.centre)
        brought, _ = self._placed(self._star_variance(star), star.centre)
        variance = np.fmax(self._variance, brought)
        image = quasar + self._seen(host, star) + rng.normal(0, np.sqrt(variance - brought))
        if place not in self._others:
            self._others[place] = self.fit.band.psf_without(place)
        # The fit applies a given noise_factor itself.
        noise_map = np.where(self._masked, np.nan, variance / (self._settings.noise_factor or 1) ** 2)
        changes = {"psf": self._others[place], "centre": centre, "relative": False, "gain": None}
        return replace(self._real, image=image, variance=noise_map, **changes)  # type: ignore[arg-type]

    def _on_quasar(self, host: np.ndarray) -> Observation:
        """The real residuals stay, so the fit makes the same allowance for the PSF as it did there."""
        psf, scale = self.fit.band.psfs[0], self._real.pixel_scale_arcsec
        core = np.add(self._real.centre, self._real.psf.core)
        shift = (core - np.round(core)) * scale / psf.pixel_scale_arcsec
        moved = replace(psf, centre=tuple(psf.centre - shift)).resampled(scale)
        bare = self._real.image - self.fit.neighbour_image - self.fit.best.host_image
        noise_map = np.where(self._masked, np.nan, self._real.variance)
        return replace(self._real, image=bare + self._seen(host, moved), variance=noise_map)

    def _seen(self, host: np.ndarray, psf: Psf) -> np.ndarray:
        """The stamp's image of a galaxy that lies in the middle of its own array."""
        blurred = signal.fftconvolve(host, psf.image)
        return self._placed(blurred, tuple(np.add(psf.centre, len(host) // 2)))[0]

    def _placed(self, image: np.ndarray, centre: tuple[float, ...]) -> tuple[np.ndarray, tuple[float, float]]:
        """Moved onto the stamp by whole pixels, with its `centre` near the quasar's; and where that lands."""
        core = np.add(self._real.centre, self._real.psf.core)
        left, top = np.round(core - centre).astype(int)
        height, width = self._real.image.shape
        part = image[max(-top, 0) : height - top, max(-left, 0) : width - left]
        stamp = np.zeros((height, width))
        stamp[max(top, 0) :, max(left, 0) :][: part.shape[0], : part.shape[1]] = part
        return stamp, (float(centre[0] + left), float(centre[1] + top))

    def _on_the_images_pixels(self, psf: Psf) -> Psf:
        scale = self._real.pixel_scale_arcsec
        return psf if abs(psf.pixel_scale_arcsec / scale - 1) < 1e-3 else psf.resampled(scale)

    def _star_variance(self, star: Psf) -> np.ndarray:
        """What a star that is scaled to the quasar brings with it."""
        variance = star.variance
        if variance is None:
            variance = np.full(star.image.shape, pixel_scatter(star.image, star.outskirts) ** 2)
        return variance * (self._quasar_flux * self.fit.measurement.appraisal.noise.correlation) ** 2

    def _quietest_stars(self) -> list[int]:
        brought = np.array([np.median(self._star_variance(star)) for star in self._native])
        # The real fit has the image's noise, and that of the stars' mean.
        real = np.nanmedian(self._variance) + 1 / np.sum(1 / np.maximum(brought, 1e-300))
        count = np.clip(np.sum(brought < _NOISIEST * real), MIN_CALIBRATING_STARS + 2, MOST_STARS)
        return sorted(np.argsort(brought, kind="stable")[:count].tolist())

    def _like_the_host(self, source: SourceSettings) -> SourceSettings:
        """Unless the job chooses its galaxies, they have about the size that was measured."""
        if source != SourceSettings() or not self.fit.host_detected:
            return source
        r_eff_kpc = self.fit["r_eff_arcsec"][1] * self._kpc_per_arcsec
        sizes = {"r_eff_kpc": r_eff_kpc, "r_eff_scatter_dex": _SIZE_SCATTER_DEX}
        return source.model_copy(update={"discs": source.discs.model_copy(update=sizes)})
