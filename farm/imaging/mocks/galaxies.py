"""The three sources of galaxies behind one interface: built-in discs, FITS stamps and star particles."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from farm.cosmology import Cosmology
from farm.errors import InputError
from farm.imaging.mocks.clumpy import clumpy_image
from farm.imaging.mocks.settings import SourceSettings, for_filter
from farm.imaging.mocks.targets import AnyTarget
from farm.imaging.scene import NJY_ZEROPOINT
from farm.inputs.images import galaxy_library
from farm.job import Arrays

#: A library galaxy is picked among those this close to the wanted magnitude, or else the nearest few.
PICK_WITHIN_MAG, PICK_AMONG = 0.25, 20
#: The centre of a stamp is that of its light within each of these radii in turn, so as to shed neighbours.
CENTRING_RADII_KPC = (np.inf, 8, 5, 3, 2, 2)


def kpc_per_arcsec(cosmology: Cosmology, z: Any) -> np.ndarray:
    return cosmology.build().kpc_proper_per_arcmin(z).value / 60


def array_key(kind: str, *parts: Any) -> str:
    """The name of a prepared array. It tells the contents, and so holds when a campaign grows."""
    return "_".join(map(str, (kind, *parts))).replace(".", "p").replace("-", "m")


class GalaxySource(ABC):
    """The galaxies for one target."""

    def __init__(self, settings: SourceSettings, target: AnyTarget) -> None:
        self.settings, self.target = settings, target

    def prepare(self, prepared: Arrays, cosmology: Cosmology) -> None:
        """Add what `draw` needs to `prepared`, unless another target has done so."""
        return None

    @abstractmethod
    def draw(
        self, prepared: Arrays, mag: float, kpc_per_pixel: float, side: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, int]:
        """A galaxy of unit flux, without a PSF, in the middle of a square; and its place in the library."""

    def _pick(self, fluxes_njy: np.ndarray, mag: float, rng: np.random.Generator) -> int:
        pool = np.flatnonzero(fluxes_njy > 0)
        if self.settings.pick_by_mag:
            distance = np.abs(NJY_ZEROPOINT - 2.5 * np.log10(fluxes_njy[pool]) - mag)
            pool = pool[distance <= max(PICK_WITHIN_MAG, np.sort(distance)[:PICK_AMONG][-1])]
        return int(rng.choice(pool))


class DiscSource(GalaxySource):
    def draw(
        self, prepared: Arrays, mag: float, kpc_per_pixel: float, side: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, int]:
        return clumpy_image(self.settings.discs, kpc_per_pixel, side, rng), -1


class StampSource(GalaxySource):
    """Stamps keep their size in kpc. One whose scale is only an angle, with no redshift, keeps that."""

    @cached_property
    def _files(self) -> dict[str, Path]:
        band = self.target.filter if isinstance(self.settings.stamps, dict) else "all"
        paths = for_filter(self.settings.stamps, self.target.filter)
        return {array_key("stamps", band, number): path for number, path in enumerate(paths)}

    def prepare(self, prepared: Arrays, cosmology: Cosmology) -> None:
        for key, path in self._files.items():
            if key not in prepared:
                index = prepared[key] = galaxy_library.index_stamps(path, self.settings.stamp_pixel_kpc)
                for z in np.unique(
                    index[np.isfinite(index[:, galaxy_library.REDSHIFT]), galaxy_library.REDSHIFT]
                ):
                    rows = index[:, galaxy_library.REDSHIFT] == z
                    scale = kpc_per_arcsec(cosmology, z)
                    index[rows, galaxy_library.PIXEL_KPC] = index[rows, galaxy_library.PIXEL_ARCSEC] * scale

    def draw(
        self, prepared: Arrays, mag: float, kpc_per_pixel: float, side: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, int]:
        indices = [prepared[key] for key in self._files]
        rows = np.concatenate(indices)
        chosen = self._pick(rows[:, galaxy_library.FLUX], mag, rng)
        file = np.searchsorted(np.cumsum([len(index) for index in indices]), chosen, side="right")
        stamp = galaxy_library.read_stamp(list(self._files.values())[file], rows[chosen])
        pixel_kpc = rows[chosen, galaxy_library.PIXEL_KPC]
        if np.isnan(pixel_kpc):
            pixel_kpc = (
                rows[chosen, galaxy_library.PIXEL_ARCSEC] * prepared[array_key("kpc", self.target.z)][0]
            )
        return _finished(regridded(stamp, pixel_kpc, kpc_per_pixel, side), rng), chosen


class ParticleSource(GalaxySource):
    @cached_property
    def _catalogue(self) -> Any:
        from farm.inputs.particles import open_particles

        assert self.settings.particles is not None
        return open_particles(self.settings.particles)

    def _key(self, kind: str) -> str:
        return array_key(kind, self.target.filter, self.target.z)

    def prepare(self, prepared: Arrays, cosmology: Cosmology) -> None:
        from farm.sed.particles import band_table, particle_fluxes

        if self._key("band") in prepared:
            return
        galaxies = self._catalogue
        table = prepared[self._key("band")] = band_table(self.target.filter, self.target.z, cosmology)
        fluxes = np.array([particle_fluxes(galaxies[i], table).sum() for i in range(len(galaxies))], float)
        if not np.any(fluxes > 0):
            raise InputError(
                f"{self.target.label}: no galaxy of {self.settings.particles} shines in this band"
            )
        prepared[self._key("fluxes")] = fluxes
        prepared["ism_dust"] = np.array([galaxies.has_ism_dust])

    def draw(
        self, prepared: Arrays, mag: float, kpc_per_pixel: float, side: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, int]:
        from farm.sed.particles import particle_image

        chosen = self._pick(prepared[self._key("fluxes")], mag, rng)
        image = particle_image(self._catalogue[chosen], prepared[self._key("band")], kpc_per_pixel, side)
        return _finished(image, rng), chosen


def galaxy_source(settings: SourceSettings, target: AnyTarget) -> GalaxySource:
    kind = StampSource if settings.stamps else ParticleSource if settings.particles else DiscSource
    return kind(settings, target)


def regridded(stamp: np.ndarray, pixel_kpc: float, new_pixel_kpc: float, side: int) -> np.ndarray:
    """The stamp's light shared out by area over another grid, with the galaxy in its middle."""
    y, x = (np.arange(length) * pixel_kpc for length in stamp.shape)
    centre = np.zeros(2)
    for radius in CENTRING_RADII_KPC:
        near = np.where((y[:, None] - centre[0]) ** 2 + (x - centre[1]) ** 2 <= radius**2, stamp, 0).clip(0)
        if near.any():
            centre = np.array([near.sum(axis=1) @ y, near.sum(axis=0) @ x]) / near.sum()
    edges = (np.arange(side + 1) - side / 2) * new_pixel_kpc
    down, across = (
        np.diff(np.clip((edges[:, None] + middle - old) / pixel_kpc + 0.5, 0, 1), axis=0)
        for old, middle in zip((y, x), centre, strict=True)
    )
    return down @ stamp @ across.T


def _finished(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scaled to unit flux, and turned and mirrored at random, since a library's galaxies recur."""
    if not image.sum() > 0:
        raise ValueError("none of the galaxy's light falls in the field; raise field_kpc")
    image = np.rot90(image.T if rng.random() < 0.5 else image, int(rng.integers(4)))
    return (image / image.sum()).astype(np.float32)
