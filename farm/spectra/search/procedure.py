"""The search itself: the order of its fits, the tests of a broad line, and what is kept of them."""

import math
from typing import Any

import numpy as np

from farm.jit import kernel
from farm.spectra.lines import FWHM_PER_SIGMA
from farm.spectra.search.cleaning import mask_spikes, measure_noise, weigh
from farm.spectra.search.fits import (
    ALTERNATIVE,
    BEST,
    BLANK,
    CANDIDATE,
    CLOSELY,
    FIRST_GUESS,
    LEAST_SNR,
    LIMITS,
    NARROW,
    NULL,
    SHOWN_DELTA_CHI2,
    TESTING_SNR,
    WITH_BROAD,
    WITH_RIVAL,
    copy_model,
    fit_broad,
    fit_oiii,
    fit_rival,
    likely_sigma,
    masked_gain,
    release,
    score,
    signal_to_noise,
    single_sigma,
    start_from_oiii,
    start_narrow,
)
from farm.spectra.search.lanes import keep_compact
from farm.spectra.search.least_squares import fit
from farm.spectra.search.model import (
    BEND,
    BROAD_CENTRE,
    BROAD_FLUX,
    BROAD_SIGMA,
    FLUX,
    HALPHA,
    LEVEL,
    MOTION,
    NII,
    OIII,
    OUTFLOW,
    SII_6718,
    SPREAD,
    WEIGHT,
    Model,
    Work,
    evaluate,
    index,
    inlined,
    part,
)

#: What the search gives for each spectrum. The flux is in the model's units.
FOUND = np.dtype(
    [
        (name, float)
        for name in (
            *("delta_bic", "masked_delta_bic", "outflow_margin", "sigma_single_kms"),
            *("broad_fwhm_fit_kms", "broad_flux", "broad_snr", "at_limit"),
            *("outflow_fwhm_kms", "outflow_tested", "noise_scale", "noise_correlation"),
        )
    ]
)
Found = Any  # one record of that type
TOO_NARROW, RAN_AWAY = -1, 1

#: An outflow explains a broad component unless its χ² is higher by this; or by `SHOWN_DELTA_CHI2`, in a
#: galaxy that is known to have one.
EXCLUDED_DELTA_CHI2 = 4.0
#: [N II] λ6585 is strong from this share of narrow Hα.
STRONG_NII = 0.25
#: Stars put bumps as wide as a broad line on a continuum, of about this share of its level.
CONTINUUM_BUMPS = 0.015
#: Under this ΔBIC no rule finds a line, and so no outflow or spike is tried in its place.
HOPELESS_DELTA_BIC = -8.0
#: The evidence for which the search itself keeps a component.
KEPT_DELTA_BIC = 10.0
#: [S II], He I and [O I] are left out if the narrow lines' fit gives them a lower S/N than this.
MINOR_SNR = 2.5


@inlined
def _limit_reached(broad: Model, limits: Model) -> int:
    sigma, offset = broad.value[BROAD_SIGMA], abs(broad.value[BROAD_CENTRE])
    if sigma <= broad.low[BROAD_SIGMA]:
        return TOO_NARROW
    # It may lie as far off as an outflow, and the wider it is, the further still.
    furthest = min(limits.high[OUTFLOW + MOTION] + sigma / 2, broad.high[BROAD_CENTRE])
    return 0 if sigma < broad.high[BROAD_SIGMA] and offset < furthest else RAN_AWAY


@inlined
def _beyond_bumps(gain: float, broad: Model) -> float:
    """A broad line's gain in χ², with the continuum's own bumps added to its error."""
    if not (gain > 0 and broad.value[BROAD_FLUX] > 0):
        return gain
    bump = CONTINUUM_BUMPS * max(broad.value[LEVEL], 0.0) * math.sqrt(2 * math.pi) * broad.value[BROAD_SIGMA]
    return 1 / (1 / gain + (bump / broad.value[BROAD_FLUX]) ** 2)


@part
def _test_broad(
    rows: np.ndarray,
    work: Work,
    models: np.ndarray,
    found: Found,
    channels: int,
    oiii_chi2: float,
    use_oiii: bool,
    must_win: bool,
) -> None:
    """Ask whether a broad line improves on `NULL`. With `must_win`, record nothing unless it clearly does."""
    null, broad = models[NULL], models[WITH_BROAD]
    penalty = 3 * math.log(channels)
    fit_broad(rows, work, models, float(null.stop - null.start))
    # Where even this model misses, as on a continuum of stars, the errors are too small for these tests.
    freedom = broad.stop - broad.start
    misfit = max(1.0, broad.chi2 / freedom - 2 * math.sqrt(2 / freedom))
    gain = (score(work, null) - score(work, broad)) / misfit
    delta_bic = _beyond_bumps(gain, broad) - penalty
    if must_win and (delta_bic <= KEPT_DELTA_BIC or _limit_reached(broad, models[LIMITS])):
        return
    found.delta_bic = found.masked_delta_bic = delta_bic
    found.broad_flux = broad.value[BROAD_FLUX]
    found.broad_snr = math.sqrt(_beyond_bumps(signal_to_noise(broad, index(BROAD_FLUX)) ** 2 / misfit, broad))
    found.broad_fwhm_fit_kms = FWHM_PER_SIGMA * broad.value[BROAD_SIGMA]
    found.at_limit = _limit_reached(broad, models[LIMITS])
    if delta_bic > HOPELESS_DELTA_BIC:
        found.masked_delta_bic = _beyond_bumps(masked_gain(rows, work, models) / misfit, broad) - penalty
        gain = fit_rival(rows, work, models, oiii_chi2, use_oiii) / misfit
    has_outflow = null.high[OUTFLOW + SPREAD] > 0
    found.outflow_margin = gain - (SHOWN_DELTA_CHI2 if has_outflow else EXCLUDED_DELTA_CHI2)
    explained = found.outflow_margin <= 0
    copy_model(broad, models[CANDIDATE])
    copy_model(models[WITH_RIVAL if delta_bic > 0 else NULL], models[ALTERNATIVE])
    copy_model(
        models[NULL if delta_bic <= KEPT_DELTA_BIC else ALTERNATIVE if explained else CANDIDATE], models[BEST]
    )


@inlined
def _has_strong_nii(model: Model) -> bool:
    return (
        model.value[NII] > STRONG_NII * model.value[HALPHA]
        and signal_to_noise(model, index(NII)) > TESTING_SNR
    )


@part
def _search(
    rows: np.ndarray, work: Work, models: np.ndarray, found: Found, scale: float, inflation: float
) -> None:
    null, rival, limits = models[NULL], models[WITH_RIVAL], models[LIMITS]
    oiii_level = weigh(rows, index(0), work.split, inflation)
    level = weigh(rows, work.split, work.end, inflation)
    mask_spikes(rows, work, scale)
    channels = 0
    for i in range(work.split, work.end):
        channels += rows[WEIGHT, i] > 0

    copy_model(models[BLANK], models[NULL])
    null.high[BEND] = work.bend * max(level, 0.0)
    null.low[BEND] = -null.high[BEND]
    oiii_snr, oiii_chi2 = fit_oiii(rows, work, models, oiii_level) if work.split else (0.0, 0.0)
    use_oiii, shown = oiii_snr >= LEAST_SNR, null.high[OUTFLOW + SPREAD] > 0

    work.likely_sigma = (
        likely_sigma(work, null) if oiii_snr >= TESTING_SNR and not shown else work.common_sigma
    )

    # Narrow lines alone, with any outflow of [O III]'s set aside.
    null.high[OUTFLOW + SPREAD] = 0.0
    null.start, null.stop, null.value[LEVEL] = work.split, work.end, level
    start_narrow(rows, work, null, index(HALPHA), level)
    copy_model(null, models[FIRST_GUESS])
    fit(rows, work, null, float(channels), CLOSELY)
    for i in range(work.size):
        row = work.varied[i]
        if SII_6718 <= row < OIII and null.value[row] < MINOR_SNR * work.scale[i]:
            null.value[row] = null.high[row] = 0.0
    copy_model(null, models[NARROW])
    if shown:
        release(null, limits, index(OUTFLOW), index(5))
        start_from_oiii(null, models[FIRST_GUESS])
        null.start = 0
        fit(rows, work, null, float(work.end), CLOSELY)

    for again in range(index(2)):
        _test_broad(rows, work, models, found, channels, oiii_chi2, use_oiii, again > 0 and not shown)
        explained = found.outflow_margin <= 0 or found.at_limit == TOO_NARROW
        if again or shown or not explained or found.delta_bic <= 0:
            break
        # What was found may be an outflow itself, and a broad line may lie beneath it.
        shown = found.outflow_margin < -EXCLUDED_DELTA_CHI2 - SHOWN_DELTA_CHI2 and _has_strong_nii(rival)
        copy_model(rival, models[NULL])
        if shown:
            release(null, limits, index(OUTFLOW), index(5))
            fit(rows, work, null, float(null.stop - null.start), CLOSELY)

    found.sigma_single_kms = single_sigma(rows, work, models, float(channels))
    best = models[BEST]
    found.outflow_fwhm_kms = FWHM_PER_SIGMA * best.value[OUTFLOW + SPREAD] if shown else 0.0
    found.outflow_tested = shown or oiii_snr >= TESTING_SNR or _has_strong_nii(best)


@kernel(calls_folder=True, forceinline=False, _nrt=False)
def search_spectra(
    spectra: np.ndarray,
    sources: np.ndarray,
    noise_weights: np.ndarray,
    squares: np.ndarray,
    rows: np.ndarray,
    works: np.ndarray,
    models: np.ndarray,
    found: np.ndarray,
) -> None:
    """Search each row of `spectra`, whose channel `sources[i]` is the fitted channel i."""
    keep_compact()
    work = works[0]
    for which in range(len(spectra)):
        scale, correlation = measure_noise(spectra, which, noise_weights, squares)
        found[which].noise_scale, found[which].noise_correlation = scale, correlation
        if math.isnan(scale):
            scale, correlation = 1.0, 0.0
        for i in range(work.end):
            rows[FLUX, i] = spectra[which, sources[i]]
        # A line that spans many channels meets this much more noise than their errors say.
        inflation = scale * math.sqrt(1 + 2 * correlation)
        _search(rows, work, models, found[which], scale, inflation)


@kernel(calls_folder=True, forceinline=False, _nrt=False)
def adjust(rows: np.ndarray, works: np.ndarray, models: np.ndarray, refit: bool) -> None:
    """Evaluate the first of `models`, after fitting it closely if asked. This is the way in from Python."""
    work, model = works[0], models[0]
    if refit:
        work.tolerance = 1e-3
        fit(rows, work, model, 0.0, 0.0)
    evaluate(rows, work, model, model.value)
