"""Filters, and the flux that each wavelength of the library gives in one at a redshift."""

import difflib
import re
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from farm.cache import cached, stamp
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
_INSTRUMENTS = ("", "jwst_", "wfc3_ir_", "acs_wfc_", "wfc3_uvis_", "wfc3_", "spitzer_")


@dataclass(frozen=True)
class Filter:
    """A photon-counting transmission curve, scaled to unit integral over ln λ."""

    wavelength_aa: np.ndarray
    transmission: np.ndarray
    pivot_aa: float


@cache
def _curves() -> dict[str, Path]:
    """astro-sedpy's files by their names in lower case, found without its slow import."""
    spec = find_spec("sedpy")
    assert spec and spec.origin
    return {path.stem.lower(): path for path in Path(spec.origin).parent.glob("data/filters/*.par")}


@cache
def _find_curve(name: str) -> Path | None:
    keys = (prefix + re.sub(r"\W+", "_", name.lower()) for prefix in _INSTRUMENTS)
    return next((_curves()[key] for key in keys if key in _curves()), None)


def is_filter(name: str) -> bool:
    """Whether astro-sedpy has a curve of this name, or of this JWST or HST name."""
    return _find_curve(name) is not None


@cache
def load_filter(name: str) -> Filter:
    """One of astro-sedpy's curves, by its own name or by JWST's or HST's."""
    if (path := _find_curve(name)) is None:
        raise InputError(f"cannot use {name}, {_unknown(name)}")

    def read() -> dict[str, np.ndarray]:
        from sedpy import observate

        curve = observate.Filter(path.stem)
        return {"wavelength": curve.wavelength, "transmission": curve.transmission, "pivot": curve.wave_pivot}

    wavelength, transmission, pivot = cached("filter", stamp(path), read).values()
    return Filter(
        wavelength, transmission / np.trapezoid(transmission / wavelength, wavelength), float(pivot)
    )


@cache
def _unknown(name: str) -> str:
    short = [curve.removeprefix("jwst_") for curve in sorted(_curves())]
    close = ", ".join(curve.upper() for curve in difflib.get_close_matches(name.lower(), short))
    return "an unknown filter " + (
        f"(did you mean {close}?)" if close else "(give JWST's or astro-sedpy's name)"
    )


def why_unusable(name: str, z: float) -> str:
    """Why the models cannot serve a filter at redshift `z`; empty if they can."""
    low, high = REDSHIFT_RANGE
    if not low <= z <= high:
        return f"as the model grids need a redshift from {low:g} to {high:g}"
    if not is_filter(name):
        return _unknown(name)
    if load_filter(name).pivot_aa > LONGEST_PIVOT_AA * (1 + z):
        return f"which lies beyond {LONGEST_PIVOT_AA / 1e4:g} µm at rest, where the models lack dust emission"
    return ""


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
