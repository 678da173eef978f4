"""Resolving power: NIRSpec's dispersers, and the range that a source's own lies in."""

import csv
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple, Self, get_args

import numpy as np

from farm.spectra.lines import FWHM_PER_SIGMA, LIGHT_KMS

DisperserName = Literal["PRISM", "G140M", "G235M", "G395M", "G140H", "G235H", "G395H"]
DISPERSERS: tuple[str, ...] = get_args(DisperserName)


class Resolution(NamedTuple):
    """The resolving power R = λ / FWHM that widths are corrected by, and the least and most it could be."""

    power: float
    least: float
    most: float

    @classmethod
    def stated(cls, power: float) -> Self:
        """A stated R is usually that of a filled slit, and a compact source's can be twice as high."""
        return cls(power, power, 2 * power)

    @property
    def sigma_kms(self) -> float:
        """The σ of the line-spread function."""
        return LIGHT_KMS / self.power / FWHM_PER_SIGMA


@dataclass(frozen=True, eq=False)
class Disperser:
    """One of NIRSpec's, over its nominal range: Jakobsen et al. (2022) and de Graaff et al. (2024)."""

    wave_angstrom: np.ndarray
    pixel_angstrom: np.ndarray
    filled_slit: np.ndarray
    point_source: np.ndarray

    def resolution(self, wave_angstrom: float) -> Resolution:
        """A source lies between the filled slit and a point, and is taken at their geometric mean."""
        # Some reductions run past the nominal range, where a grating's R still grows with wavelength.
        nearest = np.clip(wave_angstrom, self.wave_angstrom[0], self.wave_angstrom[-1])
        slit, point = (
            float(np.interp(nearest, self.wave_angstrom, powers) * wave_angstrom / nearest)
            for powers in (self.filled_slit, self.point_source)
        )
        return Resolution((slit * point) ** 0.5, slit, max(point, 2 * slit))

    def channels_angstrom(self) -> np.ndarray:
        """The wavelength of each pixel across the range."""
        fine = np.linspace(self.wave_angstrom[0], self.wave_angstrom[-1], 2000)
        pixels = np.cumsum(np.gradient(fine) / np.interp(fine, self.wave_angstrom, self.pixel_angstrom))
        return np.interp(np.arange(pixels[0], pixels[-1]), pixels, fine)


@cache
def disperser(name: str) -> Disperser:
    """The disperser of that name, which is one of `DISPERSERS`."""
    text = files("farm.data").joinpath("nirspec_resolution.csv").read_text(encoding="utf-8")
    rows = [row[1:] for row in csv.reader(text.splitlines()) if row[0] == name.lower()]
    wave_um, pixel_um, filled_slit, point_source = np.array(rows, float).T
    return Disperser(1e4 * wave_um, 1e4 * pixel_um, filled_slit, point_source)
