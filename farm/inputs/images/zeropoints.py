"""The AB magnitude of a source whose pixels sum to one, from an image's header."""

import math
import re

from farm.errors import InputError
from farm.inputs.images.planes import Plane

ZEROPOINT_KEYWORDS = ("MAGZPT", "MAGZERO", "MAGZP", "ZEROPT", "ZEROPNT", "ZPAB", "ABZP", "ZP")
_JANSKY_ZEROPOINT = 8.9
_PER_PIXEL = re.compile(r"\s*(/\s*pix(el)?|[ .*]pix(el)?\^?-1)$", re.IGNORECASE)
#: As headers spell them, and as astropy does.
_SPELLINGS = {"mjy/sr": "MJy/sr", "njy": "nJy", "ujy": "uJy", "jy": "Jy", "nanomaggies": "nanomaggy"}
_COUNTS = re.compile(r"(electrons?|e-?|counts?|cts?|dn|adu)(?P<rate>/s(ec(ond)?)?|\.?s\^?-1)?|(?P<cps>cps)")


def header_zeropoint(plane: Plane, pixel_scale_arcsec: float) -> tuple[float, str]:
    """The zero point and what gave it: a physical `BUNIT`, a keyword for it, or HST's calibration."""
    unit = str(plane.header.get("BUNIT") or "").strip()
    # grizli rescales its mosaics, keeps the old PHOTFNU as OPHOTFNU, and leaves ZP as it was.
    stale = "ZP" if "OPHOTFNU" in plane.header else None
    found = [(value, key) for key in ZEROPOINT_KEYWORDS if key != stale and (value := plane.number(key))]
    if (jansky := _jansky_per_unit(unit, pixel_scale_arcsec)) is not None:
        found.insert(0, (_JANSKY_ZEROPOINT - 2.5 * math.log10(jansky), f"BUNIT = {unit}"))
    if found:
        for value, keyword in found[1:]:
            if abs(value - found[0][0]) > 0.02:
                raise InputError(
                    f"{plane.label}: {found[0][1]} gives a zero point of {found[0][0]:.3f}, but {keyword} "
                    f"gives {value:.3f}; give the right one with --zeropoint"
                )
        return found[0]
    if (hubble := _hubble_zeropoint(plane, unit)) is not None:
        return hubble
    units = f"BUNIT = {unit!r} is not a flux density" if unit else "it has no BUNIT"
    raise InputError(f"{plane.label} has no zero point ({units}); give the AB one with --zeropoint")


def _jansky_per_unit(text: str, pixel_scale_arcsec: float) -> float | None:
    from astropy import units

    text = _PER_PIXEL.sub("", text)
    text = _SPELLINGS.get(text.lower().replace(" ", ""), text).replace("microJy", "uJy")
    with units.add_enabled_units(units.photometric):
        unit = units.Unit(text, parse_strict="silent")
    for area in (1, (pixel_scale_arcsec * units.arcsec) ** 2):
        if isinstance(unit, units.UnrecognizedUnit):
            break
        flux, maggy = 1 * unit * area, units.zero_point_flux(3631.1 * units.Jy)
        if flux.unit.is_equivalent(units.Jy, maggy):
            return float(flux.to_value(units.Jy, maggy))
    return None


def _hubble_zeropoint(plane: Plane, unit: str) -> tuple[float, str] | None:
    counts = _COUNTS.fullmatch(_PER_PIXEL.sub("", unit).lower().replace(" ", ""))
    if unit and not counts:  # the keywords outlive an image's conversion to another unit
        return None
    flam, pivot_angstrom, fnu = (plane.number(key) or 0 for key in ("PHOTFLAM", "PHOTPLAM", "PHOTFNU"))
    if fnu > 0 and "OPHOTFNU" in plane.header:
        jansky, origin = fnu, "PHOTFNU"
    elif flam > 0 and pivot_angstrom > 0:
        jansky, origin = flam * pivot_angstrom**2 / 2.99792458e18 * 1e23, "PHOTFLAM and PHOTPLAM"
    elif fnu > 0:
        jansky, origin = fnu, "PHOTFNU"
    else:
        return None
    if counts and not (counts["rate"] or counts["cps"]):  # the keywords are for counts per second
        if (exposure_s := plane.number("EXPTIME") or 0) <= 0:
            return None
        jansky, origin = jansky / exposure_s, f"{origin}, and EXPTIME"
    return _JANSKY_ZEROPOINT - 2.5 * math.log10(jansky), origin
