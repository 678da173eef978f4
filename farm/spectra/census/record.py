"""What the cube `spectra` keeps of a galaxy, which is enough to do without its files."""

from collections.abc import Mapping

import numpy as np

from farm.job import Arrays, Axis, Variable, encoded
from farm.spectra.drawing import Curves
from farm.spectra.planting import Backdrop
from farm.spectra.resolution import Resolution
from farm.spectra.result import FLAGS, SpectrumFit
from farm.spectra.rule import MEASURED
from farm.spectra.search.channels import Channels, Limits

FLUX_UNITS = "erg / (s cm2 Angstrom)"
#: The profile's luminosity, width and mass: the catalogue's name, the fit's, the units and the meaning.
LINE = {
    "log_luminosity": ("broad_luminosity", "dex(erg / s)", "log10 luminosity of broad Hα"),
    "fwhm_kms": ("broad_fwhm_kms", "km / s", "FWHM of broad Hα, less the instrument's"),
    "log_mbh": ("log_mbh", "dex(solMass)", "log10 virial black hole mass"),
}
_CURVES = ("velocity_kms", "flux", "error", "without", "with_broad", "broad")
#: A channel's width is found from this many on either side of it.
_MARGIN = 8

_PERCENTILE = Axis("percentile", [16, 50, 84], "%", "percentile of the posterior")
_BYTE = Axis("byte", range(1024), "1", "place in a text, which is UTF-8")
_NAME_BYTE = Axis("name_byte", range(16), "1", "place in a name, which is UTF-8")
_CHANNEL = Axis("channel", range(4096), "1", "channel of the spectrum, from the first that the search reads")
_POINT = Axis("point", range(1024), "1", "point of the drawn curves")
_CURVE = Axis("curve", _CURVES, "1", "velocity in km/s, then data, error and fits in units of noise")
_ROW = Axis("row", ["velocity_kms", "error", "flux"], "1", "velocity, then error and model in one unit")
_SCALARS = (
    *Resolution._fields,
    *Limits._fields,
    *("oiii_power", "centre_kms", "noise_scale", "noise_correlation", "luminosity_per_flux"),
)

#: The small variables, which the catalogue is made from.
SUMMARY = (
    Variable("usable", "1", "whether any of its files could be searched", "bool"),
    Variable("chosen", "1", "which of its rows in the table is the most sensitive, from 0", "int32"),
    Variable("reason", "1", "why files were left out", "uint8", (_BYTE,)),
    *MEASURED,
    *(Variable(name, units, text, "float64", (_PERCENTILE,)) for name, (_, units, text) in LINE.items()),
    Variable("profile", "1", "the best profile of the broad line", "uint8", (_NAME_BYTE,)),
    Variable("flags", "1", "bits of the flags under the default rule", "uint32"),
    Variable("flags_if_detected", "1", "bits of the flags under a rule that detects the line", "uint32"),
    Variable("noise", FLUX_UNITS, "true noise near Hα, as white noise in a 40 km/s channel", "float64"),
)
#: What `curves` reads.
DRAWING = (
    Variable("curves", "1", "the data and the fits, to draw", extra=(_CURVE, _POINT)),
    Variable("oiii_points", "1", "points of the curves that lie about [O III]", "int32"),
)
#: What `backdrop` reads.
BACKDROP = (
    Variable("backdrop", "1", "the spectrum without noise or a broad line", extra=(_ROW, _CHANNEL)),
    Variable("backdrop_scalars", "1", "the rest of it", "float64", (Axis("scalar", _SCALARS, "1", "name"),)),
)
VARIABLES = (*SUMMARY, *DRAWING, *BACKDROP)


def unusable(problems: list[str]) -> Arrays:
    """The cell of a galaxy that has no usable file."""
    blank = {variable.name: variable.pending(()) for variable in VARIABLES}
    return blank | {"reason": encoded(". ".join(problems), _BYTE)}


def of_fits(
    chosen: int, fit: SpectrumFit, lenient: SpectrumFit, problems: list[str]
) -> tuple[Arrays, Backdrop]:
    """A galaxy's cell, and its backdrop as rounded there. `lenient` has the line that any rule may detect."""
    values = unusable(problems) | {name: each[0] for name, each in fit.measured.items()}
    scalars = {
        "usable": True,
        "chosen": chosen,
        "flags": fit.flags.bits(FLAGS),
        "flags_if_detected": lenient.flags.bits(FLAGS),
        "noise": fit.noise,
    }
    values |= {name: np.array(value) for name, value in scalars.items()}
    if lenient.posterior:
        values |= {name: np.array(getattr(lenient, own)) for name, (own, *_) in LINE.items()}
        values["log_luminosity"] = np.log10(values["log_luminosity"])
        values["profile"] = encoded(lenient.profile or "", _NAME_BYTE)

    drawn = np.array([getattr(lenient.curves, name) for name in _CURVES])
    drawn[1:] /= fit.noise
    step = -(-drawn.shape[1] // len(_POINT))
    values["curves"][:, : len(drawn[0, ::step])] = drawn[:, ::step]
    values["oiii_points"] = np.array(-(-lenient.curves.split // step))

    rows, values["backdrop_scalars"] = _flattened(fit.backdrop)
    if rows.shape[1] <= len(_CHANNEL):  # a finer spectrum is read from its file each time
        values["backdrop"][:, : rows.shape[1]] = rows
    return values, _rebuilt(rows, values["backdrop_scalars"])


def backdrop(values: Mapping[str, np.ndarray]) -> Backdrop | None:
    """A cell's backdrop, if it holds one."""
    rows = values["backdrop"][:, ~np.isnan(values["backdrop"][0])]
    return _rebuilt(rows, values["backdrop_scalars"]) if rows.size else None


def curves(values: Mapping[str, np.ndarray]) -> Curves:
    """A usable galaxy's data and fits."""
    velocity_kms, *others = values["curves"][:, ~np.isnan(values["curves"][0])].astype(float)
    flux, error, without, with_broad, broad = np.array(others) * values["noise"]
    return Curves(velocity_kms, flux, error, without, with_broad, broad, int(values["oiii_points"]))


def _flattened(whole: Backdrop) -> tuple[np.ndarray, np.ndarray]:
    channels = whole.channels
    span = slice(max(channels.needed[0] - _MARGIN, 0), channels.needed[-1] + _MARGIN + 1)
    flux = np.interp(np.arange(len(channels.error)), channels.needed, whole.flux)
    rows = np.array([channels.velocity_kms, channels.error, flux], np.float32)[:, span]
    rest = (whole.centre_kms, whole.noise_scale, whole.noise_correlation, whole.luminosity_per_flux)
    return rows, np.array([*channels.resolution, *channels.limits, channels.oiii_power, *rest])


def _rebuilt(rows: np.ndarray, scalars: np.ndarray) -> Backdrop:
    velocity_kms, error, flux = np.ascontiguousarray(rows, float)
    named = dict(zip(_SCALARS, scalars.tolist(), strict=True))
    resolution = Resolution(*map(named.pop, Resolution._fields))
    limits = Limits(*map(named.pop, Limits._fields))
    channels = Channels(velocity_kms, error, resolution, named.pop("oiii_power"), limits)
    return Backdrop(channels, flux[channels.needed], **named)
