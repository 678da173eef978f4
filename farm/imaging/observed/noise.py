"""The noise of a real image, measured about a fit: how far its map is off, and what the map leaves out."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import fft

from farm.errors import InputError
from farm.imaging.observed.excess import fit_excess
from farm.imaging.observed.locate import distances
from farm.imaging.observed.neighbours import Neighbours
from farm.imaging.observed.observation import Observation
from farm.imaging.psf.error import PlacedPsf
from farm.imaging.scene import BestFit
from farm.imaging.settings import HostSettings
from farm.inputs.images.noise_maps import pixel_scatter

APERTURE_ARCSEC = 0.16
MIN_APERTURE_PIXELS = 2.0
#: Fewer apertures' worth of empty sky than this measure nothing.
MIN_APERTURES = 10
_CLIP_SIGMA = 4.0
#: The excess is measured on up to so many of the brightest pixels, and so many of the others.
_BRIGHT_PIXELS, _FAINT_PIXELS = 2500, 1500
#: A map holds the source's shot noise if its variance at the peak is this many times the sky's.
_RISE = 2.0
#: In simulations a wrong PSF explains over this share of what structure does, and clumps mostly less.
_PSF_BLAME = 0.55
#: The largest ε, by whether the quasar outshines its host. If not, the rest is the host's own structure.
_MOST_FRACTION = {True: 1.0, False: 0.2}
#: The least ε between two real stars that an unweighted fit leaves.
_STARS_DIFFER_BY = 0.045
#: 0.1 MJy/sr in AB mag arcsec⁻², which is about the least that zodiacal light gives in the near infrared.
_DARKEST_SKY_MAG = 23.0


@dataclass(frozen=True)
class SkyNoise:
    """The scatter of the light in empty apertures, over what independent pixels would give."""

    ratio: float = np.nan  # NaN if there was too little empty sky
    relative_error: float = np.nan

    @property
    def factor(self) -> float:
        """What to multiply the errors by: 1, unless the ratio exceeds 1 by three times its error."""
        return self.ratio if self.ratio > 1 + 3 * self.relative_error else 1.0


@dataclass(frozen=True)
class NoiseModel:
    """A pixel's variance is factor² × (map_scale × the map + shot × the light), or + the light over the gain.

    Attributes:
        first_scale: The `map_scale` that neighbouring pixels gave, before any fit.
        factor: The given one, or that of `apertures`.
        correlation: The part of it that single pixels do not show.
        psf_fraction: The ε of the quasar about its model, which gains `mismatch_gain` in −2 ln L.
        stars_fraction: That of the stars about each other.
        structure: The scatter of the host about its Sérsic profile, as a share of its light.
    """

    map_scale: float = 1.0
    first_scale: float = 1.0
    shot: float = 0.0
    factor: float = 1.0
    correlation: float = 1.0
    apertures: SkyNoise = SkyNoise()
    psf_fraction: float = 0.0
    mismatch_gain: float = 0.0
    stars_fraction: float = 0.0
    structure: float = 0.0

    def variance(self, observation: Observation, best: BestFit) -> np.ndarray:
        """Of each pixel, with the shot noise of that fit's light."""
        per_light = self.factor**2 * self.shot + (1 / observation.gain if observation.gain else 0)
        light = np.maximum(best.quasar_image + best.host_image, 0)
        return self.factor**2 * self.map_scale * observation.variance + per_light * light

    def text(self, observation: Observation) -> str:
        """What was done to the map, to follow its name."""
        parts = [f", scaled to the sky (variances × {self.map_scale:.3g})"] * (self.map_scale != 1)
        parts += [", with shot noise from --gain"] * bool(observation.gain)
        return "".join(parts + [", with shot noise fitted to the residuals"] * bool(self.shot))


def first_noise(observation: Observation, settings: HostSettings) -> NoiseModel:
    """Before any fit. A map that is only relative is scaled to the fainter half of the stamp."""
    if settings.noise_factor or not observation.relative:
        return NoiseModel(factor=settings.noise_factor or 1.0)
    good = np.isfinite(observation.variance)
    scores = (observation.image - np.median(observation.image[good])) / np.sqrt(observation.variance)
    radius = distances(good.shape, observation.centre)
    scatter = pixel_scatter(scores, good & (radius >= np.median(radius[good])))
    if not scatter > 0:
        raise InputError("the image's sky has no noise to measure; give --error, as a map or as one number")
    return NoiseModel(map_scale=scatter**2, first_scale=scatter**2)


def measure_noise_model(
    observation: Observation,
    settings: HostSettings,
    placed: PlacedPsf,
    best: BestFit,
    neighbours: Neighbours,
    earlier: NoiseModel,
) -> NoiseModel:
    """Split the residuals' scatter among the map, shot noise, the PSF's error and the host's structure."""
    residual = observation.image - neighbours.light - best.model_image + best.blur_image
    light = np.maximum(best.quasar_image + best.host_image, 0)
    good = np.isfinite(observation.variance) & ~neighbours.mask
    quasar_flux = observation.flux(best.best.get("quasar_mag", np.inf))
    rescaled = observation.relative and not settings.noise_factor
    # Amounts are never negative, so a scale that may fall starts from well below.
    least_scale = earlier.first_scale / 4 if rescaled else (settings.noise_factor or 1.0) ** 2
    known = quasar_flux**2 * placed.noise + (light / observation.gain if observation.gain else 0)
    terms = {"map": observation.variance, "psf": (quasar_flux * placed.envelope) ** 2}
    if settings.psf_error:
        terms["structure"] = best.host_image**2
    if not observation.gain and not _has_shot_noise(observation.variance, light, good):
        terms["shot"] = light
    chosen = _sample(light, good)
    quasar_leads = quasar_flux > best.host_image.sum()
    sky_variance = np.median(observation.variance[good]) * (earlier.first_scale if rescaled else least_scale)
    most = {"shot": sky_variance / _darkest_sky(observation), "psf": _MOST_FRACTION[bool(quasar_leads)] ** 2}
    fit = partial(
        fit_excess,
        residual.ravel()[chosen],
        (least_scale * observation.variance + known).ravel()[chosen],
        most=most,
    )
    terms = {name: term.ravel()[chosen] for name, term in terms.items()}
    amounts, gains = fit(terms)
    if amounts.get("structure") and not amounts["psf"]:
        rival, rival_gains = fit({name: term for name, term in terms.items() if name != "structure"})
        least_share, least_fraction = _doubt(observation, earlier, quasar_leads)
        if rival_gains["psf"] > least_share * gains["structure"] and rival["psf"] > least_fraction**2:
            amounts, gains = rival | {"structure": 0.0 if quasar_leads else amounts["structure"]}, rival_gains

    pixel_scale = least_scale + amounts["map"]
    # Weights that are true inverse variances are left as they are.
    map_scale = pixel_scale if rescaled and abs(pixel_scale - 1) > 4 * np.sqrt(2 / len(chosen)) else 1.0
    expected = np.where(good, map_scale * observation.variance + known, np.nan)
    apertures = measure_noise(residual, expected, light, observation.pixel_scale_arcsec)
    factor = settings.noise_factor or apertures.factor
    return replace(
        earlier,
        map_scale=map_scale,
        shot=amounts.get("shot", 0.0) * map_scale / pixel_scale,
        factor=factor,
        correlation=max(factor * np.sqrt(map_scale / pixel_scale), 1.0),
        apertures=apertures,
        psf_fraction=float(np.sqrt(amounts["psf"])),
        mismatch_gain=gains["psf"],
        structure=float(np.sqrt(amounts.get("structure", 0.0))),
    )


def scatter_of_stars(placed: PlacedPsf) -> float:
    """The ε of a field's stars, each about the mean of the others."""
    differences, noise = placed.differences
    if not len(differences):
        return 0.0
    chosen = _sample(placed.image, placed.image != 0)[:: max(len(differences) // 3, 1)]
    envelope = placed.envelope.ravel()[chosen]
    # Models have no noise, and a part in 10⁴ is the accuracy of their interpolation.
    variance = (noise.reshape(len(noise), -1)[:, chosen] + (1e-4 * envelope) ** 2 + 1e-30).ravel()
    terms = {"map": variance, "psf": np.tile(envelope**2, len(differences))}
    amounts, _ = fit_excess(differences.reshape(len(noise), -1)[:, chosen].ravel(), variance, terms)
    return float(np.sqrt(amounts["psf"]))


def _doubt(observation: Observation, earlier: NoiseModel, quasar_leads: bool) -> tuple[float, float]:
    """When the host's structure explains the residuals, what it takes to blame the PSF all the same.

    That is the share of the structure's gain that the PSF's error has to make alone, and its least ε. Taking
    a wrong PSF for exact costs far more than the reverse, so a star has no benefit of the doubt.
    """
    psf = observation.psf.sampled
    is_native = psf.oversampling == 1 or psf.includes_pixel
    if earlier.psf_fraction or (is_native and psf.variance is not None):
        return 0.0, 0.0
    if is_native:
        return 0.0, _STARS_DIFFER_BY
    return _PSF_BLAME if quasar_leads else np.inf, 0.0


def _darkest_sky(observation: Observation) -> float:
    """The light of the darkest sky in one pixel. A source of that light can at most double the variance."""
    return observation.flux(_DARKEST_SKY_MAG) * observation.pixel_scale_arcsec**2


def _has_shot_noise(variance: np.ndarray, light: np.ndarray, good: np.ndarray) -> bool:
    peak = good & (light >= 0.5 * light[good].max())
    return bool(np.median(variance[peak]) > _RISE * np.median(variance[good]))


def _sample(light: np.ndarray, good: np.ndarray) -> np.ndarray:
    """The flat places of the brightest good pixels, and of evenly spread others."""
    places = np.flatnonzero(good)
    if len(places) <= _BRIGHT_PIXELS + _FAINT_PIXELS:
        return places
    values = light.ravel()[places]
    bright = values > np.partition(values, -_BRIGHT_PIXELS)[-_BRIGHT_PIXELS]
    faint = places[~bright]
    return np.concatenate([places[bright], faint[:: len(faint) // _FAINT_PIXELS]])


def measure_noise(
    residual: np.ndarray, variance: np.ndarray, target: np.ndarray, pixel_scale_arcsec: float
) -> SkyNoise:
    """Place an aperture on every pixel of empty sky. `variance` is NaN where masked.

    Sky is empty where the `target`'s model is under half the noise, or else in the stamp's fainter half.
    """
    good = np.isfinite(variance)
    error = np.sqrt(variance)
    light = np.where(good, target / error, np.inf)
    empty = light <= max(0.5, np.median(light[good]))
    radius = max(APERTURE_ARCSEC / pixel_scale_arcsec, MIN_APERTURE_PIXELS)
    half = int(radius)
    disc = distances((2 * half + 1,) * 2, (half, half)) <= radius
    area = disc.sum()
    sums, counts = _aperture_sums(np.stack([np.where(empty, residual / error, 0), empty]), disc)
    usable = counts > 0.7 * area  # scattered bad pixels do not rule an aperture out
    if usable.sum() < MIN_APERTURES * area:
        return SkyNoise()
    scores = sums[usable] / np.sqrt(counts[usable])
    low, middle, high = np.percentile(scores, [15.87, 50, 84.13])
    scatter = scores[np.abs(scores - middle) <= _CLIP_SIGMA * (high - low) / 2].std()
    # Overlapping discs are correlated: the sum of their squared correlations is 0.46 of a disc's area.
    return SkyNoise(float(scatter), float(np.sqrt(0.46 * area / (2 * usable.sum()))))


def _aperture_sums(images: np.ndarray, disc: np.ndarray) -> np.ndarray:
    shape = [fft.next_fast_len(length + len(disc), real=True) for length in images.shape[1:]]
    return fft.irfft2(fft.rfft2(images, shape) * fft.rfft2(disc.astype(float), shape), shape)
