"""The search itself: which models are fitted to a spectrum, from where, and what is kept of them."""

import math
from typing import Any

import numpy as np

from farm.jit import kernel
from farm.spectra.lines import FWHM_PER_SIGMA
from farm.spectra.search.cleaning import SPIKE_CHANNELS, mask_spikes, measure_noise, weigh
from farm.spectra.search.lanes import keep_compact
from farm.spectra.search.least_squares import best_trial, fit
from farm.spectra.search.model import (
    BEND,
    BROAD_CENTRE,
    BROAD_FLUX,
    BROAD_SIGMA,
    CENTRE,
    FLUX,
    HALPHA,
    LEVEL,
    MORE_NII,
    MORE_OIII,
    MOTION,
    NII,
    OIII,
    OIII_CENTRE,
    OIII_LEVEL,
    OIII_SIGMA,
    OUTFLOW,
    PARAMETERS,
    RESIDUAL,
    RIVAL,
    SAVED,
    SHARE,
    SIGMA,
    SII_6718,
    SPREAD,
    TRIAL,
    TRIALS,
    VELOCITY,
    WEIGHT,
    Model,
    Work,
    add_single,
    evaluate,
    index,
    inlined,
    part,
)

# The models. `BLANK` has narrow lines alone, and `LIMITS` the bounds of everything. `NULL` has no broad line,
# `WITH_BROAD` has one, and `WITH_RIVAL` has a further outflow in its place. Of the test that is recorded,
# `CANDIDATE` has the broad line, `ALTERNATIVE` is the best without it, and `BEST` is the one to believe.
BLANK, LIMITS, FIRST_GUESS, NARROW, NULL, WITH_BROAD, WITH_RIVAL, CANDIDATE, ALTERNATIVE, BEST, _SPARE = (
    range(11)
)
MODELS = 11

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

#: Forbidden lines show an outflow if it lowers their χ² by this: 3σ for three parameters.
SHOWN_DELTA_CHI2 = 14.0
#: An outflow explains a broad component unless its χ² is higher by this; or by the above, in a galaxy that
#: is known to have one.
EXCLUDED_DELTA_CHI2 = 4.0
#: Beside a broad line, narrow lines are held to `Work.usual_sigma` unless wider ones lower χ² by this: 5σ.
WIDE_DELTA_CHI2 = 25.0
#: An outflow that no forbidden line shows has at most this share of narrow Hα, and this σ.
UNSEEN_SHARE, UNSEEN_SIGMA_KMS = 0.5, 1300 / FWHM_PER_SIGMA
#: And it moves against the narrow lines by no more than this.
UNSEEN_MOTION_KMS = 500.0
#: [O III] is used from this signal-to-noise ratio, and a forbidden line tests an outflow from this.
LEAST_SNR, TESTING_SNR = 4.0, 10.0
#: [N II] λ6585 is strong from this share of narrow Hα.
STRONG_NII = 0.25
#: Under this ΔBIC no rule finds a line, and so no outflow or spike is tried in its place.
HOPELESS_DELTA_BIC = -8.0
#: The evidence for which the search itself keeps a component.
KEPT_DELTA_BIC = 10.0
#: [S II], He I and [O I] are left out if the narrow lines' fit gives them a lower S/N than this.
MINOR_SNR = 2.5
#: Narrow Hα is seldom wider than [O III] or, failing that, than `Work.common_sigma`. A model in which it is
#: pays up to this χ²: 3σ.
UNLIKELY_CHI2 = 9.0

#: A scan that gains less χ² than this has found noise.
_PROMISING = 4.0
# A fit's `slack`. A rival that trails by more than `_DECIDED` has lost under any rule.
_CLOSELY, _ROUGHLY, _DECIDED = 0.005, 0.15, 40.0


@part
def _copy(source: Model, target: Model) -> None:
    # Assigning a whole record would be compiled byte by byte.
    for row in range(PARAMETERS):
        target.value[row], target.variance[row] = source.value[row], source.variance[row]
        target.low[row], target.high[row] = source.low[row], source.high[row]
    target.chi2, target.start, target.stop = source.chi2, source.start, source.stop


@inlined
def _snr(model: Model, row: int) -> float:
    return model.value[row] / math.sqrt(model.variance[row]) if model.variance[row] > 0 else 0.0


@inlined
def _likely_sigma(work: Work, model: Model) -> float:
    """The σ that [O III] would have at Hα's resolution, were it wider by its error."""
    doubt = math.sqrt(model.variance[OIII_SIGMA]) if model.variance[OIII_SIGMA] < np.inf else 0.0
    sharper = work.line_instrument[work.lines - 1] ** 2 - work.line_instrument[0] ** 2
    return math.sqrt(max((model.value[OIII_SIGMA] + doubt) ** 2 - sharper, model.low[SIGMA] ** 2))


@inlined
def _score(work: Work, model: Model) -> float:
    """A model's χ², with what it would cost to hold its narrow lines to their likely width."""
    excess = model.value[SIGMA] - work.likely_sigma
    if excess <= 0:
        return model.chi2
    at_bound = model.value[SIGMA] >= model.high[SIGMA] and _snr(model, index(HALPHA)) > LEAST_SNR
    return model.chi2 + (UNLIKELY_CHI2 if at_bound else min(excess**2 / model.variance[SIGMA], UNLIKELY_CHI2))


@inlined
def _release(model: Model, limits: Model, first: int, count: int) -> None:
    for row in range(first, first + count):
        model.low[row], model.high[row] = limits.low[row], limits.high[row]


@part
def _start_narrow(rows: np.ndarray, work: Work, model: Model, own: int, level: float) -> None:
    """Put a window's narrow lines where a triangle of about their width finds the most signal."""
    keep_compact()
    line = 0 if own == HALPHA else work.lines - 2
    motion, begin, end = (CENTRE, work.split, work.end) if own == HALPHA else (OIII_CENTRE, 0, work.split)
    sigma = math.sqrt(model.low[motion + 1] * model.high[motion + 1])
    half = max(1, int(1.5 * sigma * work.line_stretch[line] / work.line_channel[line]))
    low = work.line_rest[line] + work.line_stretch[line] * model.low[motion]
    high = work.line_rest[line] + work.line_stretch[line] * model.high[motion]
    best, centre = 0.0, 0.0
    for i in range(begin + half, end - half):
        if low <= rows[VELOCITY, i] <= high:
            signal, norm = 0.0, 1e-30
            for j in range(i - half, i + half + 1):
                shape = (half + 1 - abs(j - i)) * rows[WEIGHT, j]
                signal += shape * rows[WEIGHT, j] * (rows[FLUX, j] - level)
                norm += shape * shape
            if signal / math.sqrt(norm) > best:
                best = signal / math.sqrt(norm)
                centre = (rows[VELOCITY, i] - work.line_rest[line]) / work.line_stretch[line]
    model.value[motion], model.value[motion + 1] = centre, sigma


@part
def _scan(
    rows: np.ndarray, work: Work, model: Model, own: int, centre: float, least: float, most: float
) -> tuple[float, float, float]:
    """The gain in χ², flux and σ of the most promising wider copy of a narrow line."""
    evaluate(rows, work, model, model.value)
    ratio = (most / least) ** (1 / TRIALS)
    sigma = least * math.sqrt(ratio)
    for trial in range(TRIALS):
        for line in range(work.lines):
            if work.line_flux[line] == own:
                shape = (centre, sigma, work.line_instrument[line])
                add_single(rows, work, line, shape, 0.0, index(0), TRIAL + trial)
        sigma *= ratio
    trial, gain, flux = best_trial(rows, work, model)
    return gain, flux, least * ratio ** (trial + 0.5)


@part
def _fit_oiii(rows: np.ndarray, work: Work, models: np.ndarray, level: float) -> tuple[float, float]:
    """Fit [O III] alone into `NULL`, with an outflow if it shows one. Return its S/N and its χ²."""
    null, trial, limits = models[NULL], models[_SPARE], models[LIMITS]
    null.start, null.stop, null.value[OIII_LEVEL] = 0, work.split, level
    _start_narrow(rows, work, null, index(OIII), level)
    fit(rows, work, null, float(work.split), _CLOSELY)
    snr = _snr(null, index(OIII))
    if snr < LEAST_SNR:
        return snr, null.chi2
    centre, least, most = null.value[OIII_CENTRE], limits.low[OUTFLOW + SPREAD], limits.high[OUTFLOW + SPREAD]
    gain, _, sigma = _scan(rows, work, null, index(OIII), centre - 50, 1.5 * least, most)
    if gain > 0.2 * SHOWN_DELTA_CHI2 or null.chi2 > 1.5 * work.split:
        _copy(null, models[_SPARE])
        _release(trial, limits, index(OUTFLOW + MOTION), index(2))
        _release(trial, limits, index(OUTFLOW + MORE_OIII), index(1))
        trial.value[OUTFLOW + MOTION], trial.value[OUTFLOW + SPREAD] = centre - 50, sigma
        fit(rows, work, trial, float(work.split), _CLOSELY)
        if null.chi2 - trial.chi2 > SHOWN_DELTA_CHI2:
            _copy(trial, models[NULL])
    return snr, null.chi2


@part
def _single_sigma(rows: np.ndarray, work: Work, models: np.ndarray, goal: float) -> float:
    """The σ of the narrow lines when nothing bounds it, less the instrument's."""
    keep_compact()
    single = models[_SPARE]
    _copy(models[NARROW], single)
    if single.value[SIGMA] >= single.high[SIGMA]:
        # Start from the moments of the narrow and the broad line together.
        both = models[CANDIDATE].value
        share = both[BROAD_FLUX] / max(both[BROAD_FLUX] + 2 * both[HALPHA], 1e-30)
        single.high[SIGMA] = models[LIMITS].high[BROAD_SIGMA]
        single.value[SIGMA] = max(single.value[SIGMA], share * both[BROAD_SIGMA])
        single.value[HALPHA], single.value[NII] = both[HALPHA] + both[BROAD_FLUX], both[NII]
        single.value[LEVEL] = both[LEVEL]
        fit(rows, work, single, goal, 4 * _CLOSELY)
    return math.sqrt(max(single.value[SIGMA] ** 2 - work.line_instrument[0] ** 2, 0.0))


@part
def _fit_broad(rows: np.ndarray, work: Work, models: np.ndarray, goal: float) -> None:
    """Add a broad line to `NULL`, as `WITH_BROAD`."""
    keep_compact()
    null, broad, wide, limits = models[NULL], models[WITH_BROAD], models[_SPARE], models[LIMITS]
    least, most = limits.low[BROAD_SIGMA], limits.high[BROAD_SIGMA]
    centre = null.value[CENTRE] if _snr(null, index(HALPHA)) > LEAST_SNR else 0.0
    gain, _, sigma = _scan(rows, work, null, index(HALPHA), centre, least, 0.7 * most)
    _copy(null, broad)
    _release(broad, limits, index(BROAD_FLUX), index(3))
    broad.value[BROAD_CENTRE], broad.value[BROAD_SIGMA] = centre, sigma
    if null.value[SIGMA] > work.usual_sigma and gain > _PROMISING:
        # Narrow lines this wide may have taken the broad line's core, and [N II] its flanks.
        broad.value[HALPHA] = broad.value[NII] = 0.0
        broad.value[CENTRE], broad.value[SIGMA] = models[FIRST_GUESS].value[CENTRE], 0.6 * work.usual_sigma
    broad.high[SIGMA] = max(work.usual_sigma, broad.value[SIGMA])
    fit(rows, work, broad, goal, _CLOSELY)

    if broad.value[SIGMA] >= broad.high[SIGMA] and gain > _PROMISING:
        too_narrow = broad.value[BROAD_SIGMA] <= least
        _copy(null if too_narrow else broad, wide)
        _release(wide, limits, index(SIGMA), index(4))
        wide.value[BROAD_CENTRE] = centre if too_narrow else broad.value[BROAD_CENTRE]
        wide.value[BROAD_SIGMA] = sigma if too_narrow else broad.value[BROAD_SIGMA]
        fit(rows, work, wide, goal, _CLOSELY)
        if wide.chi2 < broad.chi2 - (0 if too_narrow else WIDE_DELTA_CHI2):
            _copy(wide, broad)


@part
def _fit_rival(rows: np.ndarray, work: Work, models: np.ndarray, oiii_chi2: float, use_oiii: bool) -> float:
    """Fit an outflow in the broad line's place, as `WITH_RIVAL`, and return how much higher its χ² is."""
    broad, rival = models[WITH_BROAD], models[WITH_RIVAL]
    _copy(broad, models[WITH_RIVAL])
    for row in range(BROAD_FLUX, BROAD_SIGMA + 1):
        rival.value[row] = rival.low[row] = rival.high[row] = 0.0
    is_second = broad.high[OUTFLOW + SPREAD] > 0
    outflow = RIVAL if is_second else OUTFLOW
    _release(rival, models[LIMITS], outflow, index(5))
    rival.high[outflow + SHARE] = rival.high[outflow + MORE_NII] = UNSEEN_SHARE
    if not (is_second and broad.start < work.split):
        rival.high[outflow + SPREAD] = max(UNSEEN_SIGMA_KMS, work.resolved_sigma)
        rival.low[outflow + MOTION] = broad.value[CENTRE] - UNSEEN_MOTION_KMS
        rival.high[outflow + MOTION] = broad.value[CENTRE] + UNSEEN_MOTION_KMS
    rival.value[outflow + SHARE] = broad.value[BROAD_FLUX] / max(broad.value[HALPHA], 1e-30)
    rival.value[outflow + MOTION] = broad.value[BROAD_CENTRE]
    rival.value[outflow + SPREAD] = broad.value[BROAD_SIGMA]
    goal = broad.chi2
    if use_oiii and broad.start > 0:
        rival.start, goal = 0, goal + oiii_chi2
    fit(rows, work, rival, goal + _DECIDED, _ROUGHLY)
    return _score(work, rival) - (goal - broad.chi2) - _score(work, broad)


@part
def _masked_gain(rows: np.ndarray, work: Work, models: np.ndarray) -> float:
    """The broad line's gain in χ² without the three neighbouring channels that favour it most."""
    null, broad = models[NULL], models[WITH_BROAD]
    evaluate(rows, work, null, null.value)
    for i in range(work.split, work.end):
        rows[SAVED, i] = rows[RESIDUAL, i] ** 2
    evaluate(rows, work, broad, broad.value)
    for i in range(work.split, work.end):
        rows[SAVED, i] -= rows[RESIDUAL, i] ** 2
    worst, most = work.split, -np.inf
    for i in range(work.split, work.end - SPIKE_CHANNELS + 1):
        favour = rows[SAVED, i] + rows[SAVED, i + 1] + rows[SAVED, i + 2]
        if favour > most:
            worst, most = i, favour
    rest = null.chi2 - broad.chi2 - most
    if rest > 100 and rest > 2 * most:  # no refit could take so much away
        return rest

    for i in range(worst, worst + SPIKE_CHANNELS):
        rows[SAVED, i], rows[WEIGHT, i] = rows[WEIGHT, i], 0.0
    _copy(broad, models[_SPARE])
    spare = models[_SPARE]
    fit(rows, work, spare, broad.chi2, _CLOSELY)
    goal = _score(work, spare)
    _copy(null, models[_SPARE])
    fit(rows, work, spare, goal + _DECIDED, _ROUGHLY)
    for i in range(worst, worst + SPIKE_CHANNELS):
        rows[WEIGHT, i] = rows[SAVED, i]
    return _score(work, spare) - goal


@inlined
def _limit_reached(broad: Model) -> int:
    sigma, centre = broad.value[BROAD_SIGMA], broad.value[BROAD_CENTRE]
    if sigma <= broad.low[BROAD_SIGMA]:
        return TOO_NARROW
    inside = sigma < broad.high[BROAD_SIGMA] and broad.low[BROAD_CENTRE] < centre < broad.high[BROAD_CENTRE]
    return 0 if inside else RAN_AWAY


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
    _fit_broad(rows, work, models, float(null.stop - null.start))
    # Where even this model misses, as on a continuum of stars, the errors are too small for these tests.
    freedom = broad.stop - broad.start
    misfit = max(1.0, broad.chi2 / freedom - 2 * math.sqrt(2 / freedom))
    gain = (_score(work, null) - _score(work, broad)) / misfit
    delta_bic = gain - penalty
    if must_win and (delta_bic <= KEPT_DELTA_BIC or _limit_reached(broad)):
        return
    found.delta_bic = found.masked_delta_bic = delta_bic
    found.broad_flux, found.broad_snr = broad.value[BROAD_FLUX], _snr(broad, index(BROAD_FLUX)) / misfit**0.5
    found.broad_fwhm_fit_kms = FWHM_PER_SIGMA * broad.value[BROAD_SIGMA]
    found.at_limit = _limit_reached(broad)
    if delta_bic > HOPELESS_DELTA_BIC:
        found.masked_delta_bic = _masked_gain(rows, work, models) / misfit - penalty
        gain = _fit_rival(rows, work, models, oiii_chi2, use_oiii) / misfit
    has_outflow = null.high[OUTFLOW + SPREAD] > 0
    found.outflow_margin = gain - (SHOWN_DELTA_CHI2 if has_outflow else EXCLUDED_DELTA_CHI2)
    explained = found.outflow_margin <= 0
    _copy(broad, models[CANDIDATE])
    _copy(models[WITH_RIVAL if delta_bic > 0 else NULL], models[ALTERNATIVE])
    _copy(
        models[NULL if delta_bic <= KEPT_DELTA_BIC else ALTERNATIVE if explained else CANDIDATE], models[BEST]
    )


@inlined
def _has_strong_nii(model: Model) -> bool:
    return model.value[NII] > STRONG_NII * model.value[HALPHA] and _snr(model, index(NII)) > TESTING_SNR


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

    _copy(models[BLANK], models[NULL])
    null.high[BEND] = work.bend * max(level, 0.0)
    null.low[BEND] = -null.high[BEND]
    oiii_snr, oiii_chi2 = _fit_oiii(rows, work, models, oiii_level) if work.split else (0.0, 0.0)
    use_oiii, shown = oiii_snr >= LEAST_SNR, null.high[OUTFLOW + SPREAD] > 0

    work.likely_sigma = (
        _likely_sigma(work, null) if oiii_snr >= TESTING_SNR and not shown else work.common_sigma
    )

    # Narrow lines alone, with any outflow of [O III]'s set aside.
    spread_limit, null.high[OUTFLOW + SPREAD] = null.high[OUTFLOW + SPREAD], 0.0
    spread = null.value[OUTFLOW + SPREAD]
    null.start, null.stop, null.value[LEVEL] = work.split, work.end, level
    _start_narrow(rows, work, null, index(HALPHA), level)
    _copy(null, models[FIRST_GUESS])
    fit(rows, work, null, float(channels), _CLOSELY)
    for i in range(work.size):
        row = work.varied[i]
        if SII_6718 <= row < OIII and null.value[row] < MINOR_SNR * work.scale[i]:
            null.value[row] = null.high[row] = 0.0
    _copy(null, models[NARROW])
    if shown:
        _release(null, limits, index(OUTFLOW), index(5))
        share = null.value[OUTFLOW + MORE_OIII]
        null.value[OUTFLOW + SPREAD], null.high[OUTFLOW + SPREAD] = spread, spread_limit
        null.value[OUTFLOW + SHARE] = share
        null.value[OUTFLOW + MORE_NII] = null.value[OUTFLOW + MORE_OIII] = share / 2
        null.value[HALPHA] = null.value[NII] = 0.0
        null.value[SIGMA] = min(null.value[SIGMA], 1.2 * null.value[OIII_SIGMA])
        null.start = 0
        fit(rows, work, null, float(work.end), _CLOSELY)

    for again in range(index(2)):
        _test_broad(rows, work, models, found, channels, oiii_chi2, use_oiii, again > 0 and not shown)
        explained = found.outflow_margin <= 0 or found.at_limit == TOO_NARROW
        if again or shown or not explained or found.delta_bic <= 0:
            break
        # What was found may be an outflow itself, and a broad line may lie beneath it.
        shown = found.outflow_margin < -EXCLUDED_DELTA_CHI2 - SHOWN_DELTA_CHI2 and _has_strong_nii(rival)
        _copy(rival, models[NULL])
        if shown:
            _release(null, limits, index(OUTFLOW), index(5))
            fit(rows, work, null, float(null.stop - null.start), _CLOSELY)

    found.sigma_single_kms = _single_sigma(rows, work, models, float(channels))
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
