"""The cosmology setting that all science packages share."""

from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from farm.settings import Settings

if TYPE_CHECKING:
    from astropy.cosmology import FLRW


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
