"""Finding the good stars of a mosaic. `cutting` turns them into PSFs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from farm.imaging.psf.combine import combine
from farm.imaging.psf.cutting import cut_star, half_turned, star_side
from farm.imaging.psf.error import PlacedPsf
from farm.imaging.psf.width import core_fwhm
from farm.inputs.images.noise_maps import pixel_scatter
from farm.inputs.images.psf import Psf, window_centroid
from farm.inputs.images.stamp import Image, Stamp

MAX_STARS = 30
#: The search covers this many pixels each way from the target, and looks at so many of the brightest peaks.
SEARCH_PIXELS, _MAX_CANDIDATES = 10_000, 200
#: A star's peak over the noise of one pixel: for one that is found, and for one that is given.
MIN_PEAK_SIGMA, _MIN_GIVEN_SIGMA = 150.0, 10.0
#: A star so many times fainter than both the brightest star and the target would only add noise.
_UNDER_THE_BRIGHTEST, _UNDER_THE_TARGET = 15.0, 3.0
#: The widest star, in pixels, where the target is too faint to say.
_UNKNOWN_FWHM = 5.0
_STRIP_ROWS, _BLOCK = 256, 4
#: A star's FWHM may exceed the others' by this share, and by this many pixels, which sampling can do.
_WIDER_SHARE, _WIDER_PIXELS = 0.08, 0.2
#: The least share of the best star's concentration: its light within 1 FWHM over that within 4.
_MIN_CONCENTRATION = 0.9
#: A second peak of this share of the star's, within `_NEAR_FWHM`, makes a blend.
_BLEND_SHARE, _NEAR_FWHM = 0.06, 5.0
#: A star may differ from the rest by this many times as much as they do.
_UNLIKE = 3.0


@dataclass(frozen=True, eq=False)
class Star:
    """A point source that was looked at.

    Attributes:
        x: Its column in the image, from 0; `y` is its row.
        fault: Why it is not used, or "".
        psf: If it is used, its pixels without sky and neighbours; `flux` is their sum in the image's unit.
    """

    x: float
    y: float
    fault: str = ""
    psf: Psf | None = None
    flux: float = np.nan


@dataclass(frozen=True, eq=False)
class _Source:
    """A star's first look: a small cut without its sky, with the core at `centre`."""

    star: Star
    light: np.ndarray
    centre: tuple[float, float] = (0.0, 0.0)
    noise: float = np.nan
    peak: float = 0.0
    fwhm: float = np.nan

    def faulted(self, fault: str) -> "_Source":
        return self if self.star.fault or not fault else replace(self, star=replace(self.star, fault=fault))

    def radii(self) -> np.ndarray:
        rows, columns = np.indices(self.light.shape)
        return np.hypot(columns - self.centre[0], rows - self.centre[1])

    def concentration(self, fwhm: float) -> float:
        inner, outer = (np.nansum(self.light * np.clip(r * fwhm + 0.5 - self.radii(), 0, 1)) for r in (1, 4))
        return float(inner / outer)

    def is_blend(self, fwhm: float) -> bool:
        """A PSF is nearly the same after half a turn, and a companion is not."""
        lopsided = np.nan_to_num(self.light - half_turned(self.light, self.centre))
        near = (self.radii() > 1.2 * fwhm) & (self.radii() < _NEAR_FWHM * fwhm)
        return bool(lopsided[near].max(initial=0) > _BLEND_SHARE * self.peak + 3 * self.noise)


def find_stars(
    image: Image,
    target: Stamp,
    centre: tuple[float, float],
    places: Sequence[tuple[float, float]] | None = None,
) -> list[Star]:
    """The stars of a mosaic, or those at `places`, each with its PSF or its fault.

    The target, at `centre` in its stamp, sets the scale: no star is wider than a quasar with a host.
    """
    x, y = np.add(centre, target.corner)
    light = target.image - np.nanmedian(target.image)
    is_plain = light[round(centre[1]), round(centre[0])] > _MIN_GIVEN_SIGMA * target.pixel_noise
    rough_fwhm = core_fwhm(light, centre) if is_plain else _UNKNOWN_FWHM
    side = max(2 * round(6 * min(rough_fwhm, 12)) + 1, 21)
    own = _look(image, x, y, side, rough_fwhm, MIN_PEAK_SIGMA / 3)
    least_sigma = MIN_PEAK_SIGMA if places is None else _MIN_GIVEN_SIGMA
    sources: list[_Source] = []
    for place in _peaks(image, x, y, side / 2) if places is None else places:
        source = _look(image, *place, side, rough_fwhm, least_sigma)
        is_target = np.hypot(source.star.x - x, source.star.y - y) < side / 2
        repeats = any(np.hypot(source.star.x - old.star.x, source.star.y - old.star.y) < 2 for old in sources)
        sources.append(source.faulted("the target" if is_target else "listed twice" if repeats else ""))
    fwhm = _stellar_fwhm(sources, rough_fwhm)
    sources = _judged(sources, own, fwhm)
    if places is None:  # galaxies and faint things are of no interest
        sources = [each for each in sources if _is_worth_listing(each, fwhm)]
        brightest = max((each.peak for each in sources if not each.star.fault), default=0)
        least = min(brightest / _UNDER_THE_BRIGHTEST, own.peak / _UNDER_THE_TARGET)
        sources = [each.faulted("too faint" if each.peak < least else "") for each in sources]
    good = sorted((each for each in sources if not each.star.fault), key=lambda each: -each.peak)
    rejected = [each.star for each in sources if each.star.fault]
    if not good:
        return rejected
    side = star_side(image.pixel_scale_arcsec, fwhm, float(np.nansum(good[0].light)) / good[0].noise)
    stars = [_cut(image, each.star, side, fwhm) for each in good[:MAX_STARS]]
    return _without_odd_ones(stars, image.pixel_scale_arcsec) + rejected


def _peaks(image: Image, x: float, y: float, apart: float) -> list[tuple[float, float]]:
    """The brightest peaks, no two of them nearer than `apart`. The mosaic is read in strips."""
    from photutils.detection import find_peaks

    height, width = image.plane.shape
    columns = slice(max(int(x) - SEARCH_PIXELS, 0), min(int(x) + SEARCH_PIXELS, width))
    found: list[tuple[float, float, float]] = []
    for top in range(max(int(y) - SEARCH_PIXELS, 0), min(int(y) + SEARCH_PIXELS, height), _STRIP_ROWS):
        strip = image.plane.read((slice(top, min(top + _STRIP_ROWS, height)), columns), np.float32)
        sample = strip[::5, ::5]
        sample = sample[np.isfinite(sample) & (sample != 0)]
        if sample.size < 10 or min(strip.shape) < _BLOCK:
            continue
        low, sky = np.percentile(sample, [15.87, 50])
        blocks = np.nan_to_num(_block_maxima(_block_maxima(strip).T).T - sky, posinf=0)
        threshold = MIN_PEAK_SIGMA / 3 * (sky - low)
        if blocks.max() > threshold and (peaks := find_peaks(blocks, threshold, box_size=3)):
            middles = [_BLOCK * (peaks[name].value + 0.5) - 0.5 for name in ("x_peak", "y_peak")]
            found += zip(peaks["peak_value"].value, middles[0] + columns.start, middles[1] + top, strict=True)
    places: list[tuple[float, float]] = []
    for _, column, row in sorted(found, reverse=True):
        if len(places) < _MAX_CANDIDATES and all(np.hypot(column - a, row - b) > apart for a, b in places):
            places.append((column, row))
    return places


def _block_maxima(rows: np.ndarray) -> np.ndarray:
    whole = len(rows) // _BLOCK * _BLOCK
    return np.fmax.reduce(rows[:whole].reshape(-1, _BLOCK, rows.shape[1]), axis=1)


def _look(image: Image, x: float, y: float, side: int, rough_fwhm: float, least_sigma: float) -> _Source:
    """The source whose peak is near (x, y), with any fault that shows without the others."""
    if not (0 <= x < image.plane.shape[1] and 0 <= y < image.plane.shape[0]):
        return _Source(Star(x, y, "outside the image"), np.empty((0, 0)))
    stamp = image.cut(x, y, side)
    light = np.where(np.isfinite(stamp.variance), stamp.image, np.nan)
    source = _Source(Star(x, y), light, stamp.position)
    radii = source.radii()
    outer = np.isfinite(light) & (radii > 0.35 * side)
    if light.shape != (side, side) or outer.sum() < 0.25 * light.size:
        return source.faulted("at the edge")
    light, noise = light - np.median(light[outer]), pixel_scatter(light, outer)
    near = np.where((radii <= max(rough_fwhm, _BLOCK)) & np.isfinite(light), light, -np.inf)
    row, column = np.unravel_index(near.argmax(), light.shape)
    peak = float(near.max())
    source = replace(source, light=light, centre=(float(column), float(row)), noise=noise, peak=peak)
    if not peak > least_sigma * noise:
        return source.faulted("too faint" if np.isfinite(peak) else "saturated")
    core = source.radii() <= rough_fwhm + 1
    if (holes := core & (np.isnan(light) | (stamp.image == 0) & (peak > 1000 * noise))).any():
        rows, columns = np.nonzero(holes)
        hole = Star(columns.mean() + stamp.corner[0], rows.mean() + stamp.corner[1])
        return replace(source, star=hole).faulted("saturated")
    fwhm = core_fwhm(light, source.centre)
    centre = window_centroid(np.nan_to_num(light), source.centre, max(fwhm / 2, 1.0))
    if not np.hypot(centre[0] - column, centre[1] - row) < fwhm + 1:
        return source.faulted("blended")
    source = replace(source, star=Star(*np.add(centre, stamp.corner)), centre=centre, fwhm=fwhm)
    if (
        light[round(centre[1]), round(centre[0])] < 0.7 * peak
        or np.sum(light > 0.995 * peak) > 4 + 0.03 * fwhm**2
    ):
        return source.faulted("saturated")
    around = np.nansum(light[row - 1 : row + 2, column - 1 : column + 2]) - peak
    return source.faulted("a cosmic ray or hot pixel" if around < 0.5 * peak else "")


def _widest(fwhm: float) -> float:
    return fwhm * (1 + _WIDER_SHARE) + _WIDER_PIXELS


def _stellar_fwhm(sources: Sequence[_Source], target_fwhm: float) -> float:
    """Stars are a cluster of bright, sharp sources of one width."""
    compact = [each for each in sources if not each.star.fault and each.fwhm < _widest(target_fwhm)]
    if not compact:
        return target_fwhm
    widths, peaks = np.array([(each.fwhm, each.peak) for each in compact]).T
    alike = (widths >= widths[:, None]) & (widths < np.array([_widest(width) for width in widths])[:, None])
    return float(np.median(widths[alike[np.argmax(alike @ np.sqrt(peaks) / widths**6)]]))


def _judged(sources: Sequence[_Source], target: _Source, fwhm: float) -> list[_Source]:
    sources = [each.faulted("extended" if each.fwhm > _widest(fwhm) else "") for each in sources]
    sources = [
        each.faulted("a cosmic ray or hot pixel" if _widest(_widest(each.fwhm)) < fwhm else "")
        for each in sources
    ]
    sources = [
        each if each.star.fault else each.faulted("blended" if each.is_blend(fwhm) else "")
        for each in sources
    ]
    concentrations = {each: each.concentration(fwhm) for each in sources if not each.star.fault}
    if not concentrations:
        return sources
    best = np.quantile(list(concentrations.values()), 0.75)
    if not target.star.fault:  # so that the most compact galaxies do not pass where there is no star
        best = max(best, target.concentration(fwhm))
    return [
        each.faulted("extended" if concentrations.get(each, 1) < _MIN_CONCENTRATION * best else "")
        for each in sources
    ]


def _is_worth_listing(source: _Source, fwhm: float) -> bool:
    if source.star.fault == "saturated":
        return source.peak > 3 * MIN_PEAK_SIGMA * source.noise
    return source.fwhm < _widest(_widest(fwhm)) and source.star.fault not in ("the target", "listed twice")


def _cut(image: Image, star: Star, side: int, fwhm: float) -> Star:
    psf, flux = cut_star(image, star.x, star.y, side, fwhm)
    return replace(star, psf=psf, flux=flux, fault="" if psf else "lost in its surroundings")


def _without_odd_ones(stars: list[Star], pixel_scale_arcsec: float) -> list[Star]:
    """Mild saturation, a close companion or a faint host shows only against the other stars."""
    cut = [star for star in stars if star.psf]
    if len(cut) < 4:
        return stars
    field = combine([star.psf for star in cut if star.psf], pixel_scale_arcsec)
    half = min(len(field.sampled.image) // field.sampled.oversampling // 2, 20)
    placed = PlacedPsf(field, (2 * half + 1,) * 2, half, half)
    differences, noise = placed.differences
    core = placed.envelope > 0.003 * placed.envelope.max()
    # The sum of a faint star is noisy, so each is scaled to the others by its core.
    scales = differences[:, core].sum(axis=1) / placed.image[core].sum()
    left = differences[:, core] - scales[:, None] * placed.image[core]
    smooth = ndimage.uniform_filter(placed.envelope, 3)[core]
    misfits = np.sqrt(np.mean(left**2 / (4 * noise[:, core] + (0.02 * smooth) ** 2), axis=1))
    odd = [
        star
        for star, misfit in zip(cut, misfits, strict=True)
        if misfit > _UNLIKE * max(np.median(misfits), 0.5)
    ]
    return [Star(star.x, star.y, "unlike the other stars") if star in odd else star for star in stars]
