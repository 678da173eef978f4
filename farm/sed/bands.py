"""Filters, and the flux that each wavelength of the library gives in one at a redshift."""

import difflib
from dataclasses import dataclass
from functools import cache

import numpy as np

from farm.errors import InputError
from farm.sed.attenuation import igm_transmission
from farm.sed.library import LONGEST_AA, library

REDSHIFT_RANGE = (0.01, 10.0)
#: Beyond this the models lack the light of warm dust.
LONGEST_PIVOT_AA = 3e4
AB_MAG_OF_NJY = 31.4

_SOLAR_LUMINOSITY_ERG_S = 3.826e33  # as the grids take it
_CM_PER_MPC = 3.0856776e24
_LIGHT_AA_S = 2.99792458e18
_NJY_CGS = 1e-32
#: Where a bare name such as F160W is looked for, in this order.
_INSTRUMENTS = ("", "jwst_", "wfc3_ir_", "acs_wfc_", "wfc3_uvis_")


@dataclass(frozen=True)
class Filter:
    """A photon-counting transmission curve, scaled to unit integral over ln λ."""

    name: str
    wavelength_aa: np.ndarray
    transmission: np.ndarray
    pivot_aa: float


@cache
def load_filter(name: str) -> Filter:
    """One of astro-sedpy's curves, by its own name or by JWST's or HST's."""
    from sedpy import observate

    known = {curve.lower(): curve for curve in observate.list_available_filters()}
    found = next((known[key] for prefix in _INSTRUMENTS if (key := prefix + name.lower()) in known), None)
    if found is None:
        short = [curve.removeprefix("jwst_") for curve in known]
        close = ", ".join(curve.upper() for curve in difflib.get_close_matches(name.lower(), short))
        raise InputError(
            f"unknown filter {name!r}; " + (f"did you mean {close}? " if close else "") + "Use a JWST or HST "
            "name such as F356W, or one from sedpy.observate.list_available_filters()"
        )
    curve = observate.Filter(found)
    wavelength, transmission = curve.wavelength, curve.transmission
    transmission = transmission / np.trapezoid(transmission / wavelength, wavelength)
    return Filter(name, wavelength, transmission, float(curve.wave_pivot))


def check_band(name: str, z: float) -> None:
    """Refuse a filter or a redshift that the grids do not cover."""
    low, high = REDSHIFT_RANGE
    if not low <= z <= high:
        raise InputError(f"z = {z:g} is outside the model grids; give a redshift from {low:g} to {high:g}")
    band = load_filter(name)
    if band.pivot_aa > LONGEST_PIVOT_AA * (1 + z):
        raise InputError(
            f"at z = {z:g}, {name} lies beyond {LONGEST_PIVOT_AA / 1e4:g} µm in the rest frame, "
            "where the models lack dust emission; leave that band out"
        )


def band_response(name: str, z: float, distance_mpc: float) -> tuple[slice, np.ndarray]:
    """The library's wavelengths that reach the band, and the nJy that one L☉ at each gives.

    The mean of f_ν over T d ln λ is Σ L λ_obs T(λ_obs) / (4π d_L² c), less what the IGM absorbs.
    """
    band, models = load_filter(name), library()
    ends = np.minimum(band.wavelength_aa[[0, -1]] / (1 + z), LONGEST_AA)
    span = slice(*np.searchsorted(models.wavelength_aa, ends))
    rest_aa = models.wavelength_aa[span]
    observed_aa = rest_aa * (1 + z)
    scale = _SOLAR_LUMINOSITY_ERG_S / (4 * np.pi * (distance_mpc * _CM_PER_MPC) ** 2 * _LIGHT_AA_S * _NJY_CGS)
    response = scale * observed_aa * np.interp(observed_aa, band.wavelength_aa, band.transmission)
    return span, response * igm_transmission(rest_aa, z, models.lyman_series)
