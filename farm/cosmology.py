"""The cosmology setting that all science packages share."""

from functools import cache
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.polynomial import Chebyshev
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from farm.cache import cached
from farm.settings import Settings

if TYPE_CHECKING:
    from astropy.cosmology import FLRW

#: Distances and ages are smooth in ln(1 + z), so a series holds astropy's to 10⁻⁷ up to z = 100.
_LN_RANGE, _DEGREE = (0.0, np.log(101.0)), 24


class Cosmology(Settings):
    """A cosmology that astropy names, or flat ΛCDM when `h0` and `omega_m` are given."""

    name: Literal["Planck18", "Planck15", "Planck13", "WMAP9", "WMAP7"] = Field(
        "Planck18", description="One of astropy's cosmologies; h0 and omega_m replace it"
    )
    h0: float | None = Field(None, ge=20, le=200, description="Hubble constant of flat ΛCDM, km/s/Mpc")
    omega_m: float | None = Field(None, gt=0, le=1, description="Matter density of flat ΛCDM")

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.h0 is None) != (self.omega_m is None):
            raise ValueError("give both h0 and omega_m, or neither")
        return self

    def build(self) -> "FLRW":
        # Imported late: it takes most of a second, and workers get their distances ready-made.
        from astropy import cosmology

        if self.h0 is None:
            return getattr(cosmology, self.name)
        return cosmology.FlatLambdaCDM(H0=self.h0, Om0=self.omega_m)

    def distance_mpc(self, z: ArrayLike) -> np.ndarray:
        """The luminosity distance at redshifts up to 100."""
        return np.asarray(z) * np.exp(_series(self)["ln_distance_over_z"](np.log1p(z)))

    def age_gyr(self, z: ArrayLike) -> np.ndarray:
        """The age of the universe at redshifts up to 100."""
        return np.exp(_series(self)["ln_age"](np.log1p(z)))


@cache
def _series(cosmology: Cosmology) -> dict[str, Chebyshev]:
    """Kept on disk, since importing astropy's cosmology takes longer than a small fit."""

    def compute() -> dict[str, np.ndarray]:
        model = cosmology.build()
        curves = {
            "ln_distance_over_z": lambda x: np.log(
                model.luminosity_distance(np.expm1(x)).value / np.expm1(x)
            ),
            "ln_age": lambda x: np.log(model.age(np.expm1(x)).value),
        }
        return {name: Chebyshev.interpolate(curve, _DEGREE, _LN_RANGE).coef for name, curve in curves.items()}

    kept = cached("cosmology", (cosmology, _LN_RANGE, _DEGREE), compute)
    return {name: Chebyshev(coefficients, _LN_RANGE) for name, coefficients in kept.items()}
