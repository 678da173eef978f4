"""What a `host-bias` store holds for each mock, and for each real image."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from farm.imaging.mocks.settings import HostBiasSettings
from farm.imaging.scene import FIT_FLAGS, QUANTITIES, SceneFit
from farm.inference.posterior import QUANTILES
from farm.job import Axis, Variable, encoded

if TYPE_CHECKING:
    from farm.imaging.observed.result import HostFit

#: The host magnitude's posterior is kept as the magnitudes at which its CDF reaches these.
LEVELS = np.linspace(0, 1, 41).round(3)
QUANTILE_AXIS = Axis("quantile", QUANTILES, long_name="posterior quantile")

_FITS = {"truth": "without the quasar", "observed": "with the quasar"}
_PARAMETERS = QUANTITIES | {"sky": QUANTITIES["sky"]._replace(units="nJy")}
# The fit with the quasar is the measurement, so its figures have the plain names.
_SUFFIX = {"truth": "_truth", "observed": ""}


#: The cube with one cell for each real image.
IMAGES = "images"
_BYTE = Axis("byte", range(400), long_name="byte of UTF-8 text")
_TEXTS = {
    "message": "why the image cannot be used",
    "psf_error": "how the PSF's error was allowed for",
    "flags": "doubts about the fit",
}
IMAGE_VARIABLES = (
    Variable("usable", "1", "whether the image could be fitted", "bool"),
    Variable("host_detected", "1", "whether the host passed every test", "bool"),
    Variable("host_mag_limit", "mag", "what an undetected host is fainter than", "float64"),
    Variable("stars", "1", "stars or models that made the PSF", "int16"),
    *(
        Variable(name, units, meaning, "float64", (QUANTILE_AXIS,))
        for name, (units, meaning) in QUANTITIES.items()
        if name != "sky"
    ),
    *(Variable(name, "1", meaning, "uint8", (_BYTE,)) for name, meaning in _TEXTS.items()),
)


def image_values(fit: HostFit | str) -> dict[str, Any]:
    """A real image's cell, from its fit or from the reason why there is none."""
    if isinstance(fit, str):
        return {"message": encoded(fit, _BYTE)}
    return {
        **fit.posterior.percentiles,
        "usable": True,
        "host_detected": fit.host_detected,
        "host_mag_limit": np.nan if fit.host_mag_limit is None else fit.host_mag_limit,
        "stars": len(fit.psfs),
        "psf_error": encoded(fit.psf_error, _BYTE),
        "flags": encoded(" ".join(fit.flags), _BYTE),
    }


def cube_variables(settings: HostBiasSettings) -> tuple[Variable, ...]:
    flags = {
        "flag_masks": [1 << place for place in range(len(FIT_FLAGS))],
        "flag_meanings": " ".join(FIT_FLAGS),
    }
    levels = Axis("level", LEVELS, long_name="cumulative probability")
    variables = [
        Variable("mag_input", "mag", "magnitude of the galaxy that was drawn"),
        Variable(
            "mag_observed_quantiles", "mag", "host magnitude's posterior, with the quasar", extra=(levels,)
        ),
        Variable("delta_chi2", "1", "gain in χ² from fitting a host beside the quasar"),
        Variable("r_half_kpc", "kpc", "half-light radius from apertures, without the quasar"),
        Variable("mag_aperture", "mag", "magnitude within six half-light radii, without the quasar"),
        Variable("star_mag", "mag", "magnitude of the PSF star"),
        Variable("sky_psf", "1", "place of the sky's PSF, or of the star planted on, in its list", "int16"),
        Variable("star_psf", "1", "place of the star's PSF in its list; -1 if it is the sky's", "int16"),
        Variable("library_index", "1", "place of the stamp or particle galaxy; -1 if built in", "int32"),
    ]
    if settings.image_targets:
        variables.append(Variable("detected", "1", "whether a planted host passed every test", "bool"))
    for fit, how in _FITS.items():
        suffix = _SUFFIX[fit]
        variables += [
            Variable(f"mag_{fit}", "mag", f"median host magnitude, fitted {how}"),
            Variable(f"chi2{suffix}", "1", f"χ² of the best fit {how}"),
            Variable(f"ess{suffix}", "1", f"effective samples of the host magnitude, {how}"),
            Variable(f"flags{suffix}", "1", f"doubts about the fit {how}", "uint16", attrs=flags),
        ]
        variables += [
            Variable(f"{fit}_{name}", units, f"{meaning}, fitted {how}", extra=(QUANTILE_AXIS,))
            for name, (units, meaning) in _PARAMETERS.items()
            if (fit == "observed" or not name.startswith("quasar")) and (settings.fit_sky or name != "sky")
        ]
    return tuple(variables)


def mock_values(observed: SceneFit) -> dict[str, Any]:
    """All that comes of the fit with the quasar."""
    return fit_values("observed", observed) | {
        "mag_observed_quantiles": np.quantile(observed.samples["host_mag"], LEVELS),
        "delta_chi2": observed.hostless.chi2 - observed.chi2,
    }


def fit_values(fit: str, result: SceneFit) -> dict[str, Any]:
    """The variables of the `"truth"` or the `"observed"` fit."""
    suffix = _SUFFIX[fit]
    return {
        f"mag_{fit}": result.percentiles["host_mag"][1],
        f"chi2{suffix}": result.chi2,
        f"ess{suffix}": result.ess,
        f"flags{suffix}": result.flags.bits(FIT_FLAGS),
        **{f"{fit}_{name}": points for name, points in result.percentiles.items()},
    }
