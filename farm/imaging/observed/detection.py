"""Whether a fitted host is real, or an error of the PSF; and the limit on one that is not detected."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from farm.imaging.scene import SceneFit

MIN_DELTA_CHI2 = 25.0
#: The host has to gain this many times what an error proportional to the quasar gains.
MISMATCH_MARGIN = 5.0
#: The least minor semi-axis, over the floor of its prior.
MIN_SIZE_RATIO = 1.5
MISMATCH_FLAG_GAIN = 25.0
LIMIT_CONFIDENCE = 0.95
_FRACTIONS = np.geomspace(1e-4, 3, 150)


@dataclass(frozen=True)
class Detection:
    """The tests of a host, and the names of those that it failed."""

    #: The host's gain over a point source and sky.
    delta_chi2: float
    #: G, the gain in −2 ln L from adding (ε × the hostless fit's quasar)² to the variance, and that ε.
    mismatch_gain: float
    mismatch_fraction: float
    failed_tests: list[str]

    @property
    def psf_mismatch(self) -> bool:
        return self.mismatch_gain > MISMATCH_FLAG_GAIN


def judge(image: np.ndarray, fits: Sequence[SceneFit], size_floor_arcsec: float) -> Detection:
    """Test the best of `fits`, one for each PSF, against the best hostless fit with any of them."""
    best = best_fit(fits)
    hostless = min(fit.hostless.chi2 + _log_variance(fit) for fit in fits)
    delta_chi2 = hostless - best.chi2 - _log_variance(best)
    passed = {"delta_chi2": delta_chi2 > MIN_DELTA_CHI2}
    gain = fraction = 0.0
    if "quasar_mag" in best.samples:  # the other two tests tell a host from a quasar
        gain, fraction = mismatch_gain(image - best.model_image, best.variance, best.hostless.image)
        passed["mismatch"] = gain == 0 or delta_chi2 > MISMATCH_MARGIN * gain
        # Δχ² is the best fit's, which may be a narrow spike that the posterior's bulk is far from.
        minor_arcsec = min(best.percentiles["r_minor_arcsec"][1], best.best["r_minor_arcsec"])
        passed["size"] = minor_arcsec > MIN_SIZE_RATIO * size_floor_arcsec
    return Detection(float(delta_chi2), gain, fraction, [test for test, ok in passed.items() if not ok])


def best_fit(fits: Sequence[SceneFit]) -> SceneFit:
    """The likeliest. Each PSF star adds its own noise, so χ² alone would favour the noisiest."""
    return min(fits, key=lambda fit: fit.chi2 + _log_variance(fit))


def _log_variance(fit: SceneFit) -> float:
    return float(np.log(fit.variance[np.isfinite(fit.variance)]).sum())


def mismatch_gain(residual: np.ndarray, variance: np.ndarray, quasar: np.ndarray) -> tuple[float, float]:
    """The most that −2 ln L falls when (ε × `quasar`)² joins the variance of fixed residuals, and that ε."""
    used = np.isfinite(variance) & (quasar**2 > 1e-3 * variance)  # fainter pixels change nothing
    chi2, contrast = (image[used] ** 2 / variance[used] for image in (residual, quasar))
    gains = []
    for fraction in _FRACTIONS:
        added = fraction**2 * contrast
        gains.append(np.sum(chi2 * added / (1 + added) - np.log1p(added)))
    best = int(np.argmax(gains))
    return (float(gains[best]), float(_FRACTIONS[best])) if gains[best] > 0 else (0.0, 0.0)


def host_limit(host_mag: np.ndarray, quasar_mag: float, detection: Detection) -> float:
    """The magnitude than which an undetected host is fainter, from posterior draws of `host_mag`.

    The draws are weighted to a prior that is flat in flux, so that the prior's faint edge does not
    matter. A mismatched PSF can hide a host as well as fake one, so ε times the quasar is then added.
    """
    flux = np.sort(10 ** (-0.4 * host_mag))
    limit = flux[np.searchsorted(np.cumsum(flux), LIMIT_CONFIDENCE * flux.sum())]
    if detection.psf_mismatch:
        limit += detection.mismatch_fraction * 10 ** (-0.4 * quasar_mag)
    return float(-2.5 * np.log10(limit))
