"""A real image's fit as files, and as the `[[targets]]` entry of the campaign that corrects it."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from farm.errors import InputError
from farm.imaging.filters import NIRCAM_FILTERS, PIXEL_ARCSEC
from farm.imaging.observed.result import HostFit
from farm.imaging.scene import NJY_ZEROPOINT
from farm.inference.result import Fit
from farm.inputs.images.stamp import header_filter, require_between
from farm.inputs.tables.writer import write_table

_CHAIN_UNITS = {"mag": "mag", "arcsec": "arcsec", "angle": "deg", "x": "pix", "y": "pix"}
_KEPT_KEYWORDS = re.compile(
    r"BUNIT|FILTER|RADESYS|EQUINOX|L..POLE|(CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA)[12]|(CD|PC)[12]_[12]"
    r"|PV[12]_\d+|[AB]P?_(ORDER|\d_\d)"
)


def write_chain(fit: Fit, path: str | Path) -> None:
    """The posterior draws as a table, in the format that the file's ending names."""
    units = {
        name: unit for name in fit.posterior for word, unit in _CHAIN_UNITS.items() if word in name.split("_")
    }
    write_table(path, dict(fit.posterior), units)


def write_photometry(table: dict[str, list[Any]], path: str | Path) -> None:
    """A fit's `photometry()`, for `farm fit-sed`."""
    write_table(path, table, {name: "mag" for name in table if name.startswith("host_mag")})


def write_model(fit: HostFit, path: str | Path) -> None:
    """The best model as FITS, with its parts in the extensions QUASAR, HOST and NEIGHBOURS."""
    parts = {"QUASAR": fit.best.quasar_image, "HOST": fit.best.host_image, "NEIGHBOURS": fit.neighbour_image}
    _write_images(fit, path, {"MODEL": fit.best.model_image + fit.neighbour_image, **parts})


def write_residual(fit: HostFit, path: str | Path) -> None:
    """Data minus model as FITS; then data minus quasar and sky, the errors that were used and the mask."""
    masked = ~np.isfinite(fit.best.variance)
    images = {
        "RESIDUAL": fit.residual,
        "NO_QUASAR": fit.residual + fit.best.host_image,
        "ERR": np.where(masked, np.nan, np.sqrt(fit.best.variance)),
        "MASK": masked,
    }
    _write_images(fit, path, images)


def _write_images(fit: HostFit, path: str | Path, images: dict[str, np.ndarray]) -> None:
    from astropy.io import fits

    stamp = fit.stamp
    header = fits.Header({key: stamp.header[key] for key in stamp.header if _KEPT_KEYWORDS.fullmatch(key)})
    for axis, start in enumerate(stamp.corner, 1):
        header[f"LTV{axis}"] = (-start, "offset from the pixels of the whole image")
        if isinstance(header.get(f"CRPIX{axis}"), int | float):
            header[f"CRPIX{axis}"] -= start
    header["MAGZPT"] = (stamp.zeropoint, "AB zero point")
    header["PIXSCALE"] = (stamp.pixel_scale_arcsec, "arcsec")
    hdus = fits.HDUList()
    for name, image in images.items():
        pixels = image.astype(np.uint8 if image.dtype == bool else np.float32)
        hdus.append(fits.ImageHDU(pixels, header, name=name))
    hdus.writeto(Path(path).expanduser(), overwrite=True)


def describe_target(
    header: Any, has_quasar: bool, name: str, z: float, filter: str | None, exposure_s: float | None
) -> dict[str, Any]:
    """The keys of a `[[targets]]` entry that need no fit, so that bad ones can be refused before it."""
    require_between("--z", z, 0.01, 20)
    require_between("--exposure", exposure_s, 1, 1e7, "s")
    if not has_quasar:
        raise InputError("a [[targets]] entry needs a quasar; leave out --no-quasar")
    if not name.strip():
        raise InputError("--target is empty; give the quasar's name")
    if (instrument := str(header.get("INSTRUME") or "NIRCAM").strip()).upper() != "NIRCAM":
        named = filter or header_filter(header) or "its images"
        raise InputError(
            f"campaigns cannot simulate {named} of {instrument}, only NIRCam; leave out --target"
        )
    filter = filter or header_filter(header)
    times = (header.get(keyword) for keyword in ("EFFEXPTM", "XPOSURE", "EXPTIME"))
    exposure_s = exposure_s or next(
        (time for time in times if isinstance(time, int | float) and time > 1), None
    )
    if filter is None or exposure_s is None:
        option = "--filter" if filter is None else "--exposure"
        raise InputError(f"the [[targets]] entry needs {option}, which the image's header does not give")
    if (filter := filter.strip().upper()) not in NIRCAM_FILTERS:
        raise InputError(
            f"campaigns cannot simulate {filter}; leave out --target, or give as --filter one of NIRCam's "
            + ", ".join(NIRCAM_FILTERS)
        )
    return {"name": name, "filter": filter, "z": float(z), "exposure_s": float(exposure_s)}


def targets_entry(
    fit: HostFit, name: str, z: float, filter: str | None = None, exposure_s: float | None = None
) -> str:
    """TOML for a host-bias job file. The filter and the exposure default to the image header's."""
    target = describe_target(fit.stamp.header, fit.quasar_mag is not None, name, z, filter, exposure_s)
    assert fit.quasar_mag is not None
    low, middle, high = fit.host_mag
    entry = target | {
        "quasar_mag": round(fit.quasar_mag[1], 3),
        "host_mag": round(middle if fit.host_mag_limit is None else fit.host_mag_limit, 3),
        **({"host_mag_err": round((high - low) / 2, 4)} if fit.host_detected else {}),
        "is_limit": not fit.host_detected,
        "sky_rms_njy": float(f"{_mock_sky_rms_njy(fit):.4g}"),
    }
    return "[[targets]]\n" + tomli_w.dumps(entry)


def _mock_sky_rms_njy(fit: HostFit) -> float:
    """The white noise of one mock pixel that gives this image's noise in an aperture."""
    sigma = (
        np.sqrt(np.nanmedian(fit.stamp.variance) * fit.measurement.appraisal.noise.map_scale)
        * fit.noise_factor
    )
    sigma_njy = sigma * 10 ** (0.4 * (NJY_ZEROPOINT - fit.zeropoint))
    return float(sigma_njy * PIXEL_ARCSEC / fit.pixel_scale_arcsec)
