"""What a `host-bias` cube holds for each mock."""

from typing import Any

import numpy as np

from farm.imaging.mocks.settings import HostBiasSettings
from farm.imaging.scene import FIT_FLAGS, QUANTITIES, SceneFit
from farm.inference.posterior import QUANTILES
from farm.job import Axis, Variable

#: The host magnitude's posterior is kept as the magnitudes at which its CDF reaches these.
LEVELS = np.linspace(0, 1, 41).round(3)
QUANTILE_AXIS = Axis("quantile", QUANTILES, long_name="posterior quantile")

_FITS = {"truth": "without the quasar", "observed": "with the quasar"}
_PARAMETERS = QUANTITIES | {"sky": QUANTITIES["sky"]._replace(units="nJy")}
# The fit with the quasar is the measurement, so its figures have the plain names.
_SUFFIX = {"truth": "_truth", "observed": ""}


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
        Variable("sky_psf", "1", "place of the sky's PSF in its list", "int16"),
        Variable("star_psf", "1", "place of the star's PSF in its list; -1 if it is the sky's", "int16"),
        Variable("library_index", "1", "place of the stamp or particle galaxy; -1 if built in", "int32"),
    ]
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
