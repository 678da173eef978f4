"""When a broad line counts as detected, in real spectra and mocks alike."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from farm.job import Arrays, Variable
from farm.spectra.settings import Rule

#: What is kept of each search, which is all that any rule reads.
MEASURED = (
    Variable("delta_bic", "1", "BIC of narrow lines and any outflow, less that with a broad line as well"),
    Variable(
        "masked_delta_bic", "1", "delta_bic without the three neighbouring channels that add most to it"
    ),
    Variable("outflow_margin", "1", "chi-square by which an outflow in the broad line's place is excluded"),
    Variable("broad_fwhm_fit_kms", "km / s", "FWHM of the search's broad Gaussian, less the instrument's"),
    Variable("broad_luminosity_fit", "erg / s", "luminosity of the search's broad Gaussian", "float64"),
    Variable("broad_snr", "1", "flux of the search's broad Gaussian over its error"),
    Variable("at_limit", "1", "-1 if the broad Gaussian is as narrow as allowed, 1 at another limit", "int8"),
    Variable("outflow_fwhm_kms", "km / s", "FWHM of the outflow that forbidden lines show, or 0"),
    Variable("outflow_tested", "1", "whether a forbidden line is strong enough to test an outflow", "bool"),
    Variable("sigma_single_kms", "km / s", "sigma of the one-Gaussian fit, less the instrument's"),
)
MEASUREMENTS = tuple(variable.name for variable in MEASURED)

#: `Verdict.code` indexes this.
VERDICTS = ("narrow", "outflow", "broad")
NARROW, OUTFLOW, BROAD = range(3)
#: A second component in the forbidden lines that is narrower than this is the galaxy's own shape.
_LEAST_OUTFLOW_FWHM_KMS = 300.0


class Verdict(NamedTuple):
    """Arrays with an entry for each spectrum.

    Attributes:
        code: `NARROW`, `OUTFLOW` or `BROAD`.
        significant: Whether there is a component wider than the narrow line, whatever it is.
        spike: Whether that rests on three channels.
    """

    code: np.ndarray
    significant: np.ndarray
    spike: np.ndarray

    @property
    def detected(self) -> np.ndarray:
        """Whether the verdict is `BROAD`."""
        return self.code == BROAD


def measurements(found: np.ndarray, luminosity_per_flux: ArrayLike) -> Arrays:
    """The search's records as a cube stores them, so that a rule gives the same before and after storing."""
    values = {name: found[name] for name in found.dtype.names or ()}
    values["broad_luminosity_fit"] = found["broad_flux"] * luminosity_per_flux
    return {variable.name: values[variable.name].astype(variable.dtype) for variable in MEASURED}


def judge(measured: Mapping[str, np.ndarray], rule: Rule) -> Verdict:
    """Apply a rule to arrays, of any one shape, of the `MEASUREMENTS`."""
    least_bic = -np.inf if rule.delta_bic is None else rule.delta_bic
    significant = (measured["delta_bic"] > least_bic) & (measured["broad_snr"] > rule.min_snr)
    wins = measured["masked_delta_bic"] > min(rule.delta_bic or 0.0, 0.0)
    spike = significant & ~wins

    # A second outflow is always tried where the forbidden lines show a first.
    shown = measured["outflow_fwhm_kms"] > 0
    explained = (measured["outflow_margin"] <= 0) & (shown | rule.reject_unseen_outflows)
    broad = significant & wins & ~explained & (measured["at_limit"] == 0)
    broad &= measured["broad_fwhm_fit_kms"] >= rule.min_fwhm_kms
    broad &= measured["broad_luminosity_fit"] >= rule.min_luminosity

    outflow = (measured["outflow_fwhm_kms"] >= _LEAST_OUTFLOW_FWHM_KMS) | (significant & wins & explained)
    return Verdict(np.select([broad, outflow], [BROAD, OUTFLOW], NARROW).astype(np.int8), significant, spike)
