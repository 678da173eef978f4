"""What share of broad lines a census could have found, at any luminosity and width or black-hole mass."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from statistics import NormalDist

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from farm.errors import InputError
from farm.settings import resolve
from farm.spectra import physics
from farm.spectra.grid import interpolate, locate
from farm.spectra.settings import Agn

AXES = ("spectrum", "log_luminosity", "fwhm_kms")
#: The galaxies to average: one name, several, or None for the whole survey.
Galaxies = str | Sequence[str] | np.ndarray | None

#: Completeness goes from nothing to everything over about this range of luminosity, dex.
_RISE_DEX = 0.6
#: A wider line must be brighter by the root of its width. Beyond this FWHM it starts to pass for the
#: continuum, and planted lines show that it must be brighter by the square.
_CONFUSED_KMS = 8000.0
#: A normal distribution is averaged over so many equally likely values.
_QUANTILES = 48


class Completeness:
    """A `line-census`'s probability of detection, interpolated linearly in log luminosity and log FWHM.

    For example, `Completeness("census.zarr").p_detect(42.3, 2000)` is the share of the survey's galaxies in
    which a line of 10^42.3 erg/s and 2,000 km/s would have been found.

    Args:
        source: The store, or its group `completeness`.

    Attributes:
        dataset: That group.
        names: The galaxies that have a completeness. Unusable ones have none, and count in no mean.
    """

    def __init__(self, source: str | PathLike[str] | xr.Dataset) -> None:
        dataset = source if isinstance(source, xr.Dataset) else _load(source)
        if "p_detect" not in dataset or set(dataset.p_detect.dims) != set(AXES):
            raise InputError(f"a completeness needs p_detect over {', '.join(AXES)}")
        self.dataset = dataset.transpose(*AXES, ...).compute()
        self._known = np.isfinite(self.dataset.p_detect.values).all(axis=(1, 2))
        self.names: list[str] = self.dataset.spectrum.values[self._known].tolist()

    def __repr__(self) -> str:
        return f"Completeness({len(self.names):,} galaxies)"

    def p_detect(
        self, log_luminosity: ArrayLike, fwhm_kms: ArrayLike, spectrum: Galaxies = None
    ) -> np.ndarray:
        """The probability that a broad line is detected, false positives included. Arguments broadcast.

        Beyond the grid, a fainter line or one under the rule's cut in width is found as often as no line is,
        a brighter one is found, and a wider one is found as the widest is, at the same signal-to-noise ratio.

        Args:
            log_luminosity: Of broad Hα, log10 erg/s.
            fwhm_kms: Its FWHM before the instrument blurs it, km/s.
            spectrum: A galaxy's name, or several to average. The default is the whole survey.
        """
        luminosity, width = np.broadcast_arrays(
            np.asarray(log_luminosity, float), np.asarray(fwhm_kms, float)
        )
        if (luminosity > 100).any():
            raise InputError(
                f"log_luminosity = {np.nanmax(luminosity):g}: give log10 of the luminosity in erg/s"
            )
        luminosities, widths, grid = self._continued(self._chosen(spectrum))
        log_width = np.log10(np.maximum(width, 1.0))
        dimmed = luminosity - _handicap_dex(np.maximum(log_width, widths[-1])) + _handicap_dex(widths[-1])
        found = interpolate(grid, [locate(luminosities, dimmed), locate(widths, log_width)])
        return np.where(np.isnan(luminosity + width), np.nan, found)[()]

    __call__ = p_detect

    def against_mass(
        self,
        log_mbh: ArrayLike,
        spectrum: Galaxies = None,
        *,
        log_eddington_mean: float = -1.0,
        log_eddington_sigma: float = 0.4,
        virial_scatter: float = 0.0,
        calibration: str = "reines15",
    ) -> np.ndarray:
        """The probability of detecting an active black hole, whose Eddington ratio is log-normal.

        Args:
            log_mbh: Its mass, log10 M☉.
            spectrum: A galaxy's name, or several to average. The default is the whole survey.
            log_eddington_mean: The mean of log10 of the Eddington ratio.
            log_eddington_sigma: Its standard deviation, dex.
            virial_scatter: The scatter of virial masses about true ones, dex. With 0, `log_mbh` is virial.
            calibration: The virial one: "reines15", "reines13" or "greene05".
        """
        ratios = {"log_eddington_mean": log_eddington_mean, "log_eddington_sigma": log_eddington_sigma}
        agn = resolve(Agn, {"calibration": calibration, "eddington_distribution": "log-normal", **ratios})
        masses = np.asarray(log_mbh, float)[..., None, None]
        if (masses > 15).any():
            raise InputError(f"log_mbh = {np.nanmax(masses):g}: give log10 of the mass in M☉")
        normal = np.array([NormalDist().inv_cdf((each + 0.5) / _QUANTILES) for each in range(_QUANTILES)])
        normal /= normal.std()
        ratio = 10.0 ** (log_eddington_mean + log_eddington_sigma * normal[:, None])
        luminosity = physics.broad_luminosity(masses, ratio, agn)
        virial = masses + (virial_scatter * normal if virial_scatter else 0.0)
        fwhm_kms = physics.broad_fwhm_kms(virial, luminosity, agn)
        return self.p_detect(np.log10(luminosity), fwhm_kms, spectrum).mean(axis=(-2, -1))

    def like_detections(self) -> Completeness:
        """The completeness to lines shaped like the survey's own, on the scale of the catalogue's values.

        The rule acts on one Gaussian, which for a line with exponential wings is twice as wide as the line
        and holds less of its light. The axes are moved by the detections' median ratios of the two.
        """
        attrs = dict(self.dataset.attrs)
        wider, brighter = (attrs.pop(name, 1.0) for name in ("fit_width_ratio", "fit_luminosity_ratio"))
        attrs["min_fwhm_kms"] = attrs.get("min_fwhm_kms", np.inf) / wider
        moved = self.dataset.assign_coords(
            log_luminosity=self.dataset.log_luminosity - np.log10(brighter),
            fwhm_kms=self.dataset.fwhm_kms / wider,
        )
        moved.attrs = attrs
        return Completeness(moved)

    def false_positive(self, spectrum: Galaxies = None) -> float:
        """The probability of a detection where there is no broad line.

        Args:
            spectrum: A galaxy's name, or several to average. The default is the whole survey.
        """
        return float(self.dataset.false_positive.values[self._chosen(spectrum)].mean())

    @staticmethod
    def depths(dataset: xr.Dataset, fwhm_kms: float) -> np.ndarray:
        """For each galaxy, the log luminosity at which half of such lines are found; NaN if off the grid.

        Args:
            dataset: The group `completeness`.
            fwhm_kms: The lines' FWHM, km/s.
        """
        luminosities, grids = dataset.log_luminosity.values, dataset.p_detect.values
        column = float(locate(np.log(dataset.fwhm_kms.values), np.log(fwhm_kms)))
        low, share = int(column), column % 1
        curves = (1 - share) * grids[..., low] + share * grids[..., low + (share > 0)]
        after = np.argmax(curves >= 0.5, axis=1)
        below, above = (curves[np.arange(len(curves)), at] for at in (after - 1, after))
        with np.errstate(all="ignore"):
            step = (luminosities[after] - luminosities[after - 1]) * (above - 0.5) / (above - below)
        return np.where(after > 0, luminosities[after] - step, np.nan)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.dataset.spectrum.values.tolist())}

    def _chosen(self, spectrum: Galaxies) -> np.ndarray:
        """The places of these galaxies."""
        if spectrum is None:
            places = np.flatnonzero(self._known)
        else:
            try:
                places = np.array([self._places[str(name)] for name in np.ravel(spectrum).tolist()], int)
            except KeyError as error:
                raise InputError(f"the census has no galaxy named {error}; see `names`") from None
            if (unknown := places[~self._known[places]]).size:
                name = self.dataset.spectrum.values[unknown[0]]
                raise InputError(f"{name} has no completeness; the catalogue's `reason` says why")
        if not places.size:
            raise InputError("there is no usable galaxy to give the completeness of")
        return places

    def _continued(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Log luminosities, log widths and these galaxies' mean, with more nodes beyond the grid."""
        luminosities, widths = self.dataset.log_luminosity.values, self.dataset.fwhm_kms.values
        grids = self.dataset.p_detect.values
        pieces = np.array_split(places, -(-len(places) // 1024))
        grid = np.sum([grids[piece].sum(axis=0, dtype=float) for piece in pieces], axis=0) / len(places)
        floor = self.dataset.false_positive.values[places].mean()
        cut_kms = self.dataset.attrs.get("min_fwhm_kms", np.inf)

        brightest = np.where(widths > cut_kms, 1.0, grid[-1])
        grid = np.vstack([np.full(len(widths), floor), grid, brightest])
        luminosities = np.array([luminosities[0] - _RISE_DEX, *luminosities, luminosities[-1] + _RISE_DEX])
        narrowest = max(min(cut_kms, widths[0]), 1.0)
        grid = np.column_stack([np.full(len(luminosities), floor), grid[:, 0], grid])
        return luminosities, np.log10([0.99 * narrowest, 0.999 * narrowest, *widths]), grid


def _handicap_dex(log_fwhm: np.ndarray) -> np.ndarray:
    """How much brighter a line of this width has to be, but for a constant."""
    return 0.5 * log_fwhm + 1.5 * np.maximum(log_fwhm - np.log10(_CONFUSED_KMS), 0)


def _load(path: str | PathLike[str]) -> xr.Dataset:
    from farm.store import Store

    store = Store.open(str(path))
    store.require_kind("line-census")
    return store.reduction("completeness")
