"""The other sources in a stamp. All are masked, and those whose wings reach the host are fitted too."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from farm.errors import InputError
from farm.imaging.fit import best_fit
from farm.imaging.observed.locate import distances, smoothed
from farm.imaging.observed.observation import Observation, near_pixels
from farm.imaging.scene import BestFit, FitOptions, Priors

#: In the smoothed image's own noise: the outline of a source, and the peak that it has to reach.
OUTLINE_SIGMA, PEAK_SIGMA = 2.0, 5.0
#: Higher outlines part a neighbour from a host that it touches.
_LEVELS = (1, 3, 9, 27, 81, 243)
#: A source that touches the host is a neighbour only if it stands this far above the bridge between them, and
#: has this share of the host's light. Arms and clumps do not.
_MIN_CONTRAST, _MIN_SHARE = 3.0, 0.15
#: Less contrast will do for one this many times brighter than the host's opposite side.
_MIN_ASYMMETRY, _MIN_LONE_CONTRAST = 4.0, 1.4
#: A neighbour is fitted if its wings put this many σ into an aperture of that radius on the target.
_MATTERS_SIGMA, _HOST_ARCSEC = 1.0, 0.5
MAX_FITTED = 3
#: Real galaxies depart from a Sérsic profile by about this share. Allowing for it makes the fit heed the
#: wings.
_STRUCTURE = 0.1


@dataclass(frozen=True, eq=False)
class Source:
    """A neighbour: its peak's (x, y), the light in its outline, its rough radius in pixels, and its mask."""

    peak: tuple[float, float]
    flux: float
    radius: float
    mask: np.ndarray


@dataclass(frozen=True, eq=False)
class Neighbours:
    """What lies round the target.

    Attributes:
        mask: The pixels that are left out.
        fits: The best fit of each neighbour that is subtracted, and `light` their sum.
        settled: The fits were made beside a model of the host, and not of the quasar alone.
    """

    mask: np.ndarray
    light: np.ndarray
    fits: tuple[BestFit, ...] = ()
    settled: bool = True

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> "Neighbours":
        """An empty field."""
        return cls(np.zeros(shape, bool), np.zeros(shape))

    def agrees_with(self, other: "Neighbours") -> bool:
        """Whether a fit with the one would do for the other."""
        changed = np.count_nonzero(self.mask != other.mask)
        same_fits = other.settled and len(self.fits) == len(other.fits)
        return same_fits and bool(changed <= max(0.2 * self.mask.sum(), 0.003 * self.mask.size))


def survey_neighbours(
    observation: Observation,
    target: BestFit,
    fwhm_pixels: float,
    earlier: Neighbours | None,
    rng: np.random.Generator | None,
) -> Neighbours:
    """Find a modelled `target`'s neighbours. With an `rng`, fit those that matter, from `earlier` on."""
    sources = find_neighbours(observation, target, fwhm_pixels)
    empty = Neighbours.none(observation.image.shape)
    mask = np.any([empty.mask, *(source.mask for source in sources)], axis=0)
    reaching = sorted(sources, key=lambda source: -_wings_sigma(source, observation))[:MAX_FITTED]
    reaching = [source for source in reaching if _wings_sigma(source, observation) > _MATTERS_SIGMA]
    if rng is None or not reaching:
        return Neighbours(mask, empty.light)
    fits = [_nearest(earlier or empty, source) for source in reaching]
    for place, source in enumerate(reaching):
        others = _light([*fits[:place], *fits[place + 1 :]])
        rest = observation.image - target.quasar_image - target.host_image - others
        fits[place] = _fit_source(observation, source, rest, mask & ~source.mask, target, rng)
    found = tuple(fit for fit in fits if fit)
    return Neighbours(mask, empty.light + _light(fits), found, settled=bool(target.host_image.any()))


def find_neighbours(observation: Observation, target: BestFit, fwhm_pixels: float) -> list[Source]:
    """The sources that outshine the target's model, and are no part of its host.

    Since they have to outshine the model, a poorly subtracted diffraction spike is not taken for one.
    """
    good, error = np.isfinite(observation.variance), np.sqrt(observation.variance)
    residual, own = observation.image - target.model_image, target.quasar_image + target.host_image
    sigma = max(fwhm_pixels / 2.355, 1.5)
    excess = smoothed(residual / error, good, sigma)
    # Measured, since correlated noise survives smoothing; but never less than white noise leaves.
    low, middle = np.percentile(excess[good], [15.87, 50])  # sources only spoil the upper side
    noise = max(middle - low, 1 / np.sqrt(4 * np.pi * sigma**2))
    significance = (excess - middle - np.abs(smoothed(own / error, good, sigma))) / noise
    if significance.max() < PEAK_SIGMA:
        return []

    from_target = distances(good.shape, observation.centre)
    core = from_target <= near_pixels(observation.pixel_scale_arcsec)
    galaxies = smoothed(residual + target.host_image, good, sigma)
    visible = OUTLINE_SIGMA * noise * np.nanmedian(error)
    sources: list[Source] = []
    for inside in _outlines(significance, core):
        y, x = np.unravel_index(np.where(inside, galaxies, -np.inf).argmax(), inside.shape)
        if any(source.mask[y, x] for source in sources):
            continue
        flux = float(np.sum(residual, where=inside & good))
        bridge = _bridge(galaxies, (int(x), int(y)), observation)
        host_flux = max(target.host_image.sum(), galaxies[core].sum())
        opposite = ndimage.map_coordinates(
            galaxies, 2 * np.c_[observation.centre[::-1]] - [[y], [x]], order=0
        )
        is_alone = galaxies[y, x] > _MIN_ASYMMETRY * opposite[0]
        least_contrast = _MIN_LONE_CONTRAST if is_alone else _MIN_CONTRAST
        stands_out = galaxies[y, x] > least_contrast * bridge and flux > _MIN_SHARE * host_flux
        if bridge < visible or stands_out:
            radius = np.sqrt(max(flux, 0) / (2 * np.pi * max(galaxies[y, x], visible)))
            mask = _with_margin(inside, sigma) & good & ~core
            sources.append(Source((float(x), float(y)), flux, float(radius), mask))
    return sources


def _outlines(significance: np.ndarray, core: np.ndarray) -> Iterator[np.ndarray]:
    """The pixels of each source that does not touch the `core`, at one level after another."""
    for level in _LEVELS:
        if significance.max() <= PEAK_SIGMA * level:
            return
        segments, _ = ndimage.label(significance > OUTLINE_SIGMA * level, np.ones((3, 3)))
        for label in np.setdiff1d(segments[significance > PEAK_SIGMA * level], segments[core]):
            yield segments == label


def _bridge(light: np.ndarray, peak: tuple[int, int], observation: Observation) -> float:
    """The least light on the line from a peak to the target's core."""
    towards = np.subtract(observation.centre, peak)
    length = np.hypot(*towards)
    steps = np.arange(max(length - near_pixels(observation.pixel_scale_arcsec), 1)) / length
    x, y = np.rint(np.array(peak)[:, None] + towards[:, None] * steps).astype(int)
    return float(light[y, x].min())


def _with_margin(inside: np.ndarray, sigma: float) -> np.ndarray:
    """A source's faint outskirts reach further the larger it is."""
    margin = sigma + 0.3 * np.sqrt(inside.sum() / np.pi)
    (tight,) = ndimage.find_objects(inside.view(np.uint8))
    box = tuple(slice(max(part.start - int(margin), 0), part.stop + int(margin)) for part in tight)
    grown = np.zeros_like(inside)
    grown[box] = ndimage.distance_transform_edt(~inside[box]) <= margin
    return grown


def _wings_sigma(source: Source, observation: Observation) -> float:
    """What wings that fall as r⁻³ would put on the host, in that aperture's noise."""
    distance = np.hypot(*np.subtract(source.peak, observation.centre))
    area = np.pi * (_HOST_ARCSEC / observation.pixel_scale_arcsec) ** 2
    brightness = source.flux * source.radius / (2 * np.pi * distance**3)
    return float(brightness * np.sqrt(area / np.nanmedian(observation.variance)))


def _nearest(earlier: Neighbours, source: Source) -> BestFit | None:
    for fit in earlier.fits:
        if np.hypot(fit.best["quasar_x"] - source.peak[0], fit.best["quasar_y"] - source.peak[1]) < 5:
            return fit
    return None


def _light(fits: list[BestFit | None]) -> np.ndarray:
    return np.sum([fit.quasar_image + fit.host_image for fit in fits if fit], axis=0)


def _fit_source(
    observation: Observation,
    source: Source,
    rest: np.ndarray,
    masked: np.ndarray,
    target: BestFit,
    rng: np.random.Generator,
) -> BestFit | None:
    """A galaxy of free index with a nucleus, which serves for a star too, fitted to the image's `rest`."""
    scale, shape = observation.pixel_scale_arcsec, rest.shape
    radius = near_pixels(scale)
    if not target.host_image.any():  # the host is not yet known, and would pass for this one's wings
        radius = max(radius, 0.6 * np.hypot(*np.subtract(source.peak, observation.centre)))
    masked = masked | (distances(shape, observation.centre) <= radius)
    light = smoothed(rest - target.sky_level, np.isfinite(rest), 1.0)
    doubt = _STRUCTURE**2 * (light**2 + (target.quasar_image + target.host_image) ** 2)
    variance = np.where(masked, np.nan, observation.variance + doubt)
    sizes = [scale / 2, max(4 * source.radius, 4) * scale]
    options = FitOptions(Priors(semi_axis_arcsec=sizes), sky="sky" in target.best, sersic_index="free")
    try:
        return best_fit(observation.scene(image=rest, variance=variance, centre=source.peak), options, rng)
    except InputError:  # too little of it is in view, so its mask has to do
        return None
