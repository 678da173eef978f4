"""Whether a fitted host is real, or an error of the PSF; and the limit on one that is not detected."""

from dataclasses import dataclass

import numpy as np

from farm.imaging.observed.appraisal import Appraisal
from farm.imaging.scene import SceneFit
from farm.inference.posterior import QUANTILES

MIN_DELTA_CHI2 = 25.0
#: The host's flux over its error, when stars have calibrated the PSF's part of that, and when it is an
#: allowance.
MIN_CALIBRATED_SIGMA, MIN_ALLOWED_SIGMA = 4.0, 5.0
#: The same for a host that another band has found.
MIN_KNOWN_SIGMA = 3.0
#: With a PSF that is taken as exact, the host has to gain this many times what an error of the PSF would.
MISMATCH_MARGIN = 5.0
#: The least size, over the floor of its prior; and the least `broadening`, since stars differ by less.
MIN_SIZE_RATIO, MIN_BROADENING = 1.5, 0.5
LIMIT_CONFIDENCE = 0.95
#: The same in errors of a compact host, under an inexact PSF, whose errors have heavier tails than normal.
_LIMIT_SIGMA = 2.3
FAILURES = {
    "delta_chi2": "it gains too little over a point source alone",
    "mismatch": "an error of the PSF could have made it",
    "size": "it is too compact to tell from the quasar",
}


@dataclass(frozen=True)
class Detection:
    """The verdict on a host.

    Attributes:
        delta_chi2: Its gain over a point source and sky, with every error allowed for.
        signal_to_noise: Its flux over that flux's error.
        failed_tests: Among `FAILURES`.
        limit: If any failed, the magnitude that the host is fainter than.
    """

    delta_chi2: float
    signal_to_noise: float
    failed_tests: list[str]
    limit: float | None


def judge(fit: SceneFit, appraisal: Appraisal, is_known: bool = False) -> Detection:
    """Test the host of a fit made with that appraisal. Another band has found one that `is_known`."""
    flux = np.sort(10 ** (-0.4 * fit.samples["host_mag"]))
    low, middle, high = np.quantile(flux, QUANTILES)
    signal_to_noise = float(2 * middle / max(high - low, 1e-9 * middle))
    delta_chi2 = float(fit.hostless.chi2 - fit.chi2)
    passed = {"delta_chi2": delta_chi2 > MIN_DELTA_CHI2}
    limit = flux_limit(flux)
    if appraisal.options.quasar:  # the other two tests tell a host from a quasar
        noise = appraisal.noise
        if appraisal.psf_fraction:
            needed = MIN_CALIBRATED_SIGMA if appraisal.psf_error == "calibrated" else MIN_ALLOWED_SIGMA
            passed["mismatch"] = signal_to_noise > needed
        elif noise.psf_fraction:
            # An error that the fit was told to ignore can hide a host as well as fake one.
            passed["mismatch"] = delta_chi2 > MISMATCH_MARGIN * noise.mismatch_gain
            limit += noise.psf_fraction * 10 ** (-0.4 * fit.best["quasar_mag"])
        passed["size"] = _is_resolved(fit, appraisal)
    if is_known:  # nothing was searched for, and its size is settled
        passed = {"delta_chi2": signal_to_noise > MIN_KNOWN_SIGMA}
    failed = [test for test, ok in passed.items() if not ok]
    if failed and appraisal.psf_fraction and not is_known:
        # The posterior of a host that is not seen is mostly of large ones, which hide less well.
        hidden = appraisal.compact_host_error() / appraisal.observation.flux(0)
        limit = max(limit, middle + _LIMIT_SIGMA * hidden)
    return Detection(delta_chi2, signal_to_noise, failed, float(-2.5 * np.log10(limit)) if failed else None)


def _is_resolved(fit: SceneFit, appraisal: Appraisal) -> bool:
    # Δχ² is the best fit's, which may be a narrow spike that the posterior's bulk is far from.
    major, minor = (min(fit[name][1], fit.best[name]) for name in ("r_eff_arcsec", "r_minor_arcsec"))
    least = MIN_SIZE_RATIO * appraisal.options.priors.semi_axis_arcsec[0]
    if not appraisal.psf_fraction:
        return minor > least
    return major > least and broadening(fit, appraisal) > MIN_BROADENING


def broadening(fit: SceneFit, appraisal: Appraisal) -> float:
    """The host's light over the quasar's, times its area in FWHM², over ε."""
    contrast = 10 ** (-0.4 * (fit["host_mag"][1] - fit["quasar_mag"][1]))
    area = fit["r_eff_arcsec"][1] * fit["r_minor_arcsec"][1] / appraisal.fwhm_arcsec**2
    return float(contrast * area / appraisal.psf_fraction)


def flux_limit(flux: np.ndarray) -> float:
    """The upper bound from ascending draws, weighted to a flat prior, whose faint edge does not matter."""
    return float(flux[np.searchsorted(np.cumsum(flux), LIMIT_CONFIDENCE * flux.sum())])
