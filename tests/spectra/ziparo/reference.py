"""Slow, obvious versions of the paper's fits and rule."""

import lmfit
import numpy as np

from tests.spectra import campaigns

VELOCITY = np.arange(-250, 251) * 40.0
INSTRUMENT = 299_792.458 / 2700 / 2.354_820_045


def make_job(**changes):
    return campaigns.make_job(preset="ziparo", **changes)


def gaussians(*values):
    return sum(a * np.exp(-0.5 * ((VELOCITY - v) / s) ** 2) for a, v, s in np.reshape(values, (-1, 3)))


def lmfit_best(flux, starts):
    """The least χ², and its parameters, from starts of (amplitude, centre, σ) for each Gaussian."""
    results = []
    for start in starts:
        parameters = lmfit.Parameters()
        for index, (amplitude, centre, sigma) in enumerate(np.reshape(start, (-1, 3))):
            # lmfit cannot leave a bound, nor the exact middle of a range.
            parameters.add(f"amplitude{index}", max(amplitude, 0.05), min=0)
            parameters.add(f"centre{index}", np.clip(centre + 1, -490, 490), min=-500, max=500)
            parameters.add(f"sigma{index}", np.clip(sigma, 1.05 * INSTRUMENT, 9000), min=INSTRUMENT, max=1e4)
        with np.errstate(invalid="ignore"):
            fit = lmfit.minimize(
                lambda p: flux - gaussians(*p.valuesdict().values()), parameters, ftol=1e-6, max_nfev=400
            )
        results.append((fit.chisqr, list(fit.params.valuesdict().values())))
    return min(results)


def lmfit_measurements(flux, sigma_dyn, true_lines):
    """What the kernel measures. The reference may start from the truth, which the kernel may not."""
    host_sigma, peak = np.hypot(sigma_dyn, INSTRUMENT), flux[245:256].mean()
    host = gaussians(1, 0, host_sigma)
    chi2_host = np.sum((flux - host * max(flux @ host, 0) / (host @ host)) ** 2)
    chi2_single, single = lmfit_best(flux, [(peak, 0, host_sigma), true_lines[3:], (peak / 3, 0, 1000)])
    chi2_double, _ = lmfit_best(
        flux, [true_lines, (*single, 0.3, 0, 3 * single[2]), (peak / 2, 0, single[2] / 2, *single)]
    )
    bic, width_chi2 = chi2_single - chi2_double - 3 * np.log(501), chi2_host - chi2_single
    sigma = np.sqrt(max(single[2] ** 2 - INSTRUMENT**2, 0))
    return {
        "chi2_single": chi2_single,
        "chi2_double": chi2_double,
        "detected": bic > 10 or (sigma > 2 * sigma_dyn and width_chi2 > 11.8),
    }
