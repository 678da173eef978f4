"""The built-in galaxies: clumpy discs, which no single Sérsic profile fits exactly."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field, field_validator

from farm.imaging.scene import SERSIC_INDEX_LIMITS
from farm.settings import Range, Settings

#: Edge-on discs are this thick, relative to their diameter.
THICKNESS = 0.25
CLUMP_RADIUS_KPC = (0.08, 0.25)
COMPANION_DISTANCE_KPC = (3.0, 10.0)
COMPANION_FLUX = (0.1, 0.5)
#: The middle of a profile is too steep for one sample a pixel.
_CORE_PIXELS, _CORE_SAMPLES = 4, 5


class ClumpyDiscs(Settings):
    """The population. The default sizes span those of BlueTides at z = 7, 0.5–1.6 kpc."""

    r_eff_kpc: float = Field(0.9, ge=0.1, le=20, description="Median half-light radius of the discs, kpc")
    r_eff_scatter_dex: float = Field(0.2, ge=0, le=0.5, description="Its log-normal scatter")
    sersic_index: Range = Field([0.7, 2.5], description="Range of the discs' Sérsic index")
    max_clumps: int = Field(5, ge=0, le=100, description="A disc has from none to this many clumps")
    max_clump_fraction: float = Field(0.3, ge=0, le=1, description="Largest share of the light in clumps")
    companion_probability: float = Field(0.1, ge=0, le=1, description="Chance of a neighbour within 10 kpc")

    @field_validator("sersic_index")
    @classmethod
    def _drawable(cls, pair: list[float]) -> list[float]:
        if pair[0] < SERSIC_INDEX_LIMITS[0] or pair[1] > SERSIC_INDEX_LIMITS[1]:
            raise ValueError("keep it between {:g} and {:g}".format(*SERSIC_INDEX_LIMITS))
        return pair


@dataclass(frozen=True)
class Blob:
    """A Sérsic profile (Berger et al. eq. 5). Lengths are in pixels, from the middle of the grid."""

    flux: float
    x: float
    y: float
    r_eff: float
    index: float = 0.5
    axis_ratio: float = 1.0
    angle_rad: float = 0.0

    def add_to(self, image: np.ndarray) -> None:
        """Add exactly `flux`, spread over those pixels of the square `image` that the profile reaches."""
        x, y = (
            np.arange(len(image), dtype=np.float32) - (len(image) - 1) / 2 - at for at in (self.x, self.y)
        )
        reach = self.r_eff * (1 + 12 / self._b) ** self.index + 1  # e⁻¹² of the light at r_eff
        rows, columns = _within(y, reach), _within(x, reach)
        x, y = x[columns], y[rows]
        light = self._brightness(x, y[:, None])
        core = _within(y, _CORE_PIXELS), _within(x, _CORE_PIXELS)
        steps = (np.arange(_CORE_SAMPLES, dtype=np.float32) + 0.5) / _CORE_SAMPLES - 0.5
        fine = self._brightness(x[core[1], None] + steps, (y[core[0], None] + steps)[..., None, None])
        light[core] = fine.mean(axis=(1, 3))
        # A neighbour beyond a small field leaves it dark.
        if np.abs([self.x, self.y]).max() < len(image) / 2 and (total := light.sum()) > 0:
            image[rows, columns] += light * np.float32(self.flux / total)

    @property
    def _b(self) -> float:
        """Ciotti & Bertin (1999), eq. 18."""
        return 2 * self.index - 1 / 3 + 4 / (405 * self.index)

    def _brightness(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        cos, sin = (float(f(self.angle_rad)) / self.r_eff for f in (np.cos, np.sin))
        squared = (x * cos + y * sin) ** 2 + ((y * cos - x * sin) / self.axis_ratio) ** 2
        # The cap keeps float32 out of its slow subnormal range.
        return np.exp(-np.minimum(self._b * np.exp(np.log(squared + 1e-12) / (2 * self.index)), 50))


def _within(offsets: np.ndarray, reach: float) -> slice:
    return slice(*np.searchsorted(offsets, [-reach, reach]))


def draw_parts(population: ClumpyDiscs, kpc_per_pixel: float, rng: np.random.Generator) -> list[Blob]:
    """A disc and its clumps, whose fluxes sum to one, and now and then a companion on top of that."""
    disc = _disc(population, kpc_per_pixel, rng)
    count = rng.integers(population.max_clumps + 1)
    shares = rng.uniform(0, population.max_clump_fraction) * rng.dirichlet(np.ones(count))
    parts = [Blob(float(1 - shares.sum()), 0, 0, *disc)]
    r_eff, _, axis_ratio, angle = disc
    for share in shares.tolist():
        # Clumps lie in the plane of the disc, and follow an exponential of the same half-light radius.
        place = rng.gamma(2, r_eff / 1.678) * np.exp(2j * np.pi * rng.random())
        place = complex(complex(place.real, place.imag * axis_ratio) * np.exp(1j * angle))
        parts.append(Blob(share, place.real, place.imag, rng.uniform(*CLUMP_RADIUS_KPC) / kpc_per_pixel))
    if rng.random() < population.companion_probability:
        place = complex(rng.uniform(*COMPANION_DISTANCE_KPC) * np.exp(2j * np.pi * rng.random()))
        place /= kpc_per_pixel
        r_eff, *shape = _disc(population, kpc_per_pixel, rng)
        parts.append(Blob(rng.uniform(*COMPANION_FLUX), place.real, place.imag, 0.7 * r_eff, *shape))
    return parts


def _disc(
    population: ClumpyDiscs, kpc_per_pixel: float, rng: np.random.Generator
) -> tuple[float, float, float, float]:
    r_eff_kpc = population.r_eff_kpc * 10 ** rng.normal(0, population.r_eff_scatter_dex)
    cos_inclination = rng.random()
    axis_ratio = (THICKNESS**2 + (1 - THICKNESS**2) * cos_inclination**2) ** 0.5  # Hubble (1926)
    low, high = population.sersic_index
    return r_eff_kpc / kpc_per_pixel, rng.uniform(low, high), axis_ratio, rng.uniform(0, np.pi)


def clumpy_image(
    population: ClumpyDiscs, kpc_per_pixel: float, side: int, rng: np.random.Generator
) -> np.ndarray:
    """One galaxy of unit flux in the middle of a square grid, before any PSF."""
    image = np.zeros((side, side), np.float32)
    for part in draw_parts(population, kpc_per_pixel, rng):
        part.add_to(image)
    return image
