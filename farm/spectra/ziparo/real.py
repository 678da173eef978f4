"""The paper's fits and rule on a real spectrum, which is first made to look like one of its mocks."""

import math
from typing import Any

import numpy as np

from farm.spectra import physics
from farm.spectra.lines import FWHM_PER_SIGMA
from farm.spectra.search import fits, model
from farm.spectra.search.fitted import Searched, without_broad
from farm.spectra.settings import SpectrumSettings
from farm.spectra.ziparo.detection import delta_bic, judge
from farm.spectra.ziparo.gaussians import COLUMNS, fit_spectra
from farm.spectra.ziparo.templates import Bounds, build_templates

#: Puts the width rule at a FWHM of 1,000 km/s. M_dyn = M★ would make real dwarfs far too cold.
SIGMA_HOST_KMS = 212.0
#: A forbidden line is taken out if it is this significant; under that, doing so would only add noise.
_LEAST_SNR = 3.0


def decide(searched: Searched, settings: SpectrumSettings) -> tuple[dict[str, Any], np.ndarray]:
    """The result's fields that the paper's method gives, and a model of the search's with its broad line."""
    channels = searched.channels
    channel_kms, instrument_kms = channels.channel_kms(), channels.resolution.sigma_kms
    sigma_host = SIGMA_HOST_KMS if settings.sigma_host is None else settings.sigma_host
    flux, error, middle_kms = _halpha_alone(searched)

    middle, offset = len(flux) // 2, settings.fit.max_offset_kms / channel_kms
    least = instrument_kms / channel_kms
    bounds = Bounds(middle - offset, middle + offset, least, settings.fit.max_sigma_kms / channel_kms)
    host = np.array([math.hypot(sigma_host, instrument_kms) / channel_kms])
    columns = fit_spectra(flux[None] / error, host, bounds, build_templates(len(flux), bounds))[0]
    fit = dict(zip(COLUMNS, columns.tolist(), strict=True))
    sigmas = {
        name: channel_kms * float(physics.intrinsic_sigma(fit[f"{name}_sigma"], least))
        for name in ("single", "broad")
    }
    measured = {
        "delta_bic": delta_bic(fit["double_gain"] - fit["single_gain"], len(flux)),
        "width_delta_chi2": fit["single_gain"] - fit["host_gain"],
        "sigma_single_kms": sigmas["single"],
        "broad_fwhm_fit_kms": FWHM_PER_SIGMA * sigmas["broad"],
    }
    verdict = judge(measured | {"sigma_dyn_kms": sigma_host}, settings.selection)

    line, start = "broad" if verdict.by_bic else "single", searched.model(fits.CANDIDATE)
    area = math.sqrt(2 * math.pi) * fit[f"{line}_amplitude"] * fit[f"{line}_sigma"] * error * channel_kms
    centre_kms = middle_kms + (fit[f"{line}_centre"] - middle) * channel_kms
    start["value"][0, model.BROAD_FLUX : model.BROAD_SIGMA + 1] = area, centre_kms, max(sigmas[line], 1.0)
    start["low"][0, model.BROAD_SIGMA] = min(start["low"][0, model.BROAD_SIGMA], max(sigmas[line], 1.0) / 2)
    if not verdict.by_bic:  # the line is broad as a whole
        for field in ("value", "high"):
            start[field][0, [model.HALPHA, model.NII]] = 0
    fired = {"delta_bic": verdict.by_bic, "width": verdict.by_width}
    return measured | {
        "verdict": "broad" if verdict.detected else "narrow",
        "detected": bool(verdict.detected),
        "rule": [name for name, has_fired in fired.items() if has_fired],
        "broad_fwhm_fit_kms": FWHM_PER_SIGMA * sigmas[line],
        "sigma_host_kms": sigma_host,
        "broad_snr": None,
        "outflow_fwhm_kms": None,
    }, start


def _halpha_alone(searched: Searched) -> tuple[np.ndarray, float, float]:
    """Hα's window without its continuum and other lines, its one error, and its middle channel's velocity.

    Masked channels take the search's model, and beyond the data there is nothing.
    """
    best = searched.model(fits.BEST)
    others = without_broad(best)
    value, variance = others["value"][0], others["variance"][0]
    value[model.HALPHA] = 0
    value[: model.OIII] *= value[: model.OIII] ** 2 > _LEAST_SNR**2 * variance[: model.OIII]
    flux = np.where(searched.used, searched.flux, searched.curve(best)) - searched.curve(others)

    window = searched.channels.split + np.arange(len(searched.channels.halpha))
    flux, velocity = flux[window], searched.velocity_kms[window]
    # A redshift is never exact, so the host's line goes where the narrow line is, if that is plain.
    plain = best["value"][0, model.HALPHA] ** 2 > 25 * variance[model.HALPHA]
    middle = int(np.argmin(np.abs(velocity - plain * best["value"][0, model.CENTRE])))
    side = max(middle, len(flux) - 1 - middle)
    padded = np.pad(flux, (side - middle, side - (len(flux) - 1 - middle)))
    return (
        padded,
        float(np.nanmedian(searched.channels.error[searched.channels.halpha])),
        float(velocity[middle]),
    )
