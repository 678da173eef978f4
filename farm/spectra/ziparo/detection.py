"""When a broad line counts as detected in the paper's experiment."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from farm.job import Variable
from farm.spectra.lines import FWHM_PER_SIGMA
from farm.spectra.settings import Rule

#: What is kept of each spectrum's fits.
MEASURED = (
    Variable("sigma_single_kms", "km / s", "sigma of the one-Gaussian fit, less the instrument's"),
    Variable("delta_bic", "1", "BIC of the one-Gaussian fit less that of the two-Gaussian fit"),
    Variable("width_delta_chi2", "1", "chi-square of the host's line less that of the one-Gaussian fit"),
    Variable(
        "broad_fwhm_fit_kms", "km / s", "FWHM of the wider of two fitted Gaussians, less the instrument's"
    ),
    Variable("broad_luminosity_fit", "erg / s", "luminosity of the wider of two fitted Gaussians", "float64"),
)
#: What the rule reads. Widths have the instrument's removed.
MEASUREMENTS = ("delta_bic", "width_delta_chi2", "sigma_single_kms", "sigma_dyn_kms", "broad_fwhm_fit_kms")


class Verdict(NamedTuple):
    detected: np.ndarray
    by_bic: np.ndarray
    by_width: np.ndarray


def delta_bic(delta_chi2: Any, channels: int) -> Any:
    """BIC(one Gaussian) − BIC(two), which has three more parameters: Ziparo et al. (2026), eq. 6."""
    return delta_chi2 - 3 * math.log(channels)


def judge(measured: Mapping[str, Any], rule: Rule) -> Verdict:
    """Ziparo et al. (2026), §2.2, with the width rule made to pass a test of significance.

    Without that test the width rule fires on noise. The cut on FWHM applies to the model that the data
    prefer: the wider of two Gaussians if ΔBIC calls for two, and otherwise the only one.
    """
    assert rule.delta_bic is not None and rule.width_ratio is not None  # the preset sets them
    by_bic = np.greater(measured["delta_bic"], rule.delta_bic)
    by_width = np.greater(measured["sigma_single_kms"], rule.width_ratio * measured["sigma_dyn_kms"])
    if rule.width_delta_chi2:
        by_width &= measured["width_delta_chi2"] > rule.width_delta_chi2
    fwhm_kms = np.where(by_bic, measured["broad_fwhm_fit_kms"], FWHM_PER_SIGMA * measured["sigma_single_kms"])
    return Verdict((by_bic | by_width) & (fwhm_kms >= rule.min_fwhm_kms), by_bic, by_width)
