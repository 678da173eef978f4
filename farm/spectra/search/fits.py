"""The models that the search fits to a spectrum, and where each of those fits starts."""

import math

import numpy as np

from farm.spectra.lines import FWHM_PER_SIGMA
from farm.spectra.search.cleaning import SPIKE_CHANNELS
from farm.spectra.search.lanes import keep_compact
from farm.spectra.search.least_squares import best_trial, fit
from farm.spectra.search.model import (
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

#: Forbidden lines show an outflow if it lowers their χ² by this: 3σ for three parameters.
SHOWN_DELTA_CHI2 = 14.0
#: Beside a broad line, narrow lines are held to `Work.usual_sigma` unless wider ones lower χ² by this: 5σ.
WIDE_DELTA_CHI2 = 25.0
#: An outflow that no forbidden line shows has at most this share of narrow Hα, and this σ.
UNSEEN_SHARE, UNSEEN_SIGMA_KMS = 0.5, 1300 / FWHM_PER_SIGMA
#: And it moves against the narrow lines by no more than this.
UNSEEN_MOTION_KMS = 500.0
#: [O III] is used from this signal-to-noise ratio, and a forbidden line tests an outflow from this.
LEAST_SNR, TESTING_SNR = 4.0, 10.0
#: Narrow Hα is seldom wider than [O III] or, failing that, than `Work.common_sigma`. A model in which it is
#: pays up to this χ²: 3σ.
UNLIKELY_CHI2 = 9.0

#: A scan that gains less χ² than this has found noise.
_PROMISING = 4.0
# A fit's `slack`. A rival that trails by more than `_DECIDED` has lost under any rule.
CLOSELY, _ROUGHLY, _DECIDED = 0.005, 0.15, 40.0


@part
def copy_model(source: Model, target: Model) -> None:
    # Assigning a whole record would be compiled byte by byte.
    for row in range(PARAMETERS):
        target.value[row], target.variance[row] = source.value[row], source.variance[row]
        target.low[row], target.high[row] = source.low[row], source.high[row]
    target.chi2, target.start, target.stop = source.chi2, source.start, source.stop


@inlined
def signal_to_noise(model: Model, row: int) -> float:
    return model.value[row] / math.sqrt(model.variance[row]) if model.variance[row] > 0 else 0.0


@inlined
def likely_sigma(work: Work, model: Model) -> float:
    """The σ that [O III] would have at Hα's resolution, were it wider by its error."""
    doubt = math.sqrt(model.variance[OIII_SIGMA]) if model.variance[OIII_SIGMA] < np.inf else 0.0
    sharper = work.line_instrument[work.lines - 1] ** 2 - work.line_instrument[0] ** 2
    return math.sqrt(max((model.value[OIII_SIGMA] + doubt) ** 2 - sharper, model.low[SIGMA] ** 2))


@inlined
def score(work: Work, model: Model) -> float:
    """A model's χ², with what it would cost to hold its narrow lines to their likely width."""
    excess = model.value[SIGMA] - work.likely_sigma
    if excess <= 0:
        return model.chi2
    at_bound = model.value[SIGMA] >= model.high[SIGMA] and signal_to_noise(model, index(HALPHA)) > LEAST_SNR
    return model.chi2 + (UNLIKELY_CHI2 if at_bound else min(excess**2 / model.variance[SIGMA], UNLIKELY_CHI2))


@inlined
def release(model: Model, limits: Model, first: int, count: int) -> None:
    for row in range(first, first + count):
        model.low[row], model.high[row] = limits.low[row], limits.high[row]


@part
def start_narrow(rows: np.ndarray, work: Work, model: Model, own: int, level: float) -> None:
    """Put a window's narrow lines where a triangle of about their width stands highest."""
    keep_compact()
    line = 0 if own == HALPHA else work.lines - 2
    motion, begin, end = (CENTRE, work.split, work.end) if own == HALPHA else (OIII_CENTRE, 0, work.split)
    sigma = math.sqrt(model.low[motion + 1] * model.high[motion + 1])
    half = max(1, int(1.5 * sigma * work.line_stretch[line] / work.line_channel[line]))
    low = work.line_rest[line] + work.line_stretch[line] * model.low[motion]
    high = work.line_rest[line] + work.line_stretch[line] * model.high[motion]
    best, centre, height = 0.0, 0.0, 0.0
    for i in range(begin + half, end - half):
        if low <= rows[VELOCITY, i] <= high:
            signal, norm = 0.0, 1e-30
            for j in range(i - half, i + half + 1):
                shape = (1 - abs(j - i) / (half + 1)) * rows[WEIGHT, j]
                signal += shape * rows[WEIGHT, j] * (rows[FLUX, j] - level)
                norm += shape * shape
            # Not the highest S/N, which a bright line's own errors move off its peak.
            least_height = signal / norm - 2 / math.sqrt(norm)
            if least_height > best:
                best, height = least_height, signal / norm
                centre = (rows[VELOCITY, i] - work.line_rest[line]) / work.line_stretch[line]
    # Most lines are barely resolved.
    sigma = min(sigma, 1.2 * work.line_instrument[line] + 20)
    model.value[motion], model.value[motion + 1] = centre, sigma
    model.value[own] = height * (half + 1) * work.line_channel[line]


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
def fit_oiii(rows: np.ndarray, work: Work, models: np.ndarray, level: float) -> tuple[float, float]:
    """Fit [O III] alone into `NULL`, with an outflow if it shows one. Return its S/N and its χ²."""
    null, trial, limits = models[NULL], models[_SPARE], models[LIMITS]
    null.start, null.stop, null.value[OIII_LEVEL] = 0, work.split, level
    start_narrow(rows, work, null, index(OIII), level)
    fit(rows, work, null, float(work.split), CLOSELY)
    snr = signal_to_noise(null, index(OIII))
    if snr < LEAST_SNR:
        return snr, null.chi2
    centre, least, most = null.value[OIII_CENTRE], limits.low[OUTFLOW + SPREAD], limits.high[OUTFLOW + SPREAD]
    gain, _, sigma = _scan(rows, work, null, index(OIII), centre - 50, 1.5 * least, most)
    if gain > 0.2 * SHOWN_DELTA_CHI2 or null.chi2 > 1.5 * work.split:
        copy_model(null, models[_SPARE])
        release(trial, limits, index(OUTFLOW + MOTION), index(2))
        release(trial, limits, index(OUTFLOW + MORE_OIII), index(1))
        trial.value[OUTFLOW + MOTION], trial.value[OUTFLOW + SPREAD] = centre - 50, sigma
        fit(rows, work, trial, float(work.split), CLOSELY)
        if null.chi2 - trial.chi2 > SHOWN_DELTA_CHI2:
            copy_model(trial, models[NULL])
    return snr, null.chi2


@part
def single_sigma(rows: np.ndarray, work: Work, models: np.ndarray, goal: float) -> float:
    """The σ of the narrow lines when nothing bounds it, less the instrument's."""
    keep_compact()
    single = models[_SPARE]
    copy_model(models[NARROW], single)
    if single.value[SIGMA] >= single.high[SIGMA]:
        # Start from the moments of the narrow and the broad line together.
        both = models[CANDIDATE].value
        share = both[BROAD_FLUX] / max(both[BROAD_FLUX] + 2 * both[HALPHA], 1e-30)
        single.high[SIGMA] = models[LIMITS].high[BROAD_SIGMA]
        single.value[SIGMA] = max(single.value[SIGMA], share * both[BROAD_SIGMA])
        single.value[HALPHA], single.value[NII] = both[HALPHA] + both[BROAD_FLUX], both[NII]
        single.value[LEVEL] = both[LEVEL]
        fit(rows, work, single, goal, 4 * CLOSELY)
    return math.sqrt(max(single.value[SIGMA] ** 2 - work.line_instrument[0] ** 2, 0.0))


@part
def start_from_oiii(model: Model, first: Model) -> None:
    """Give the model [O III]'s own outflow, in every line, and let narrow lines find their fluxes anew."""
    for row in range(OIII, OUTFLOW + 5):
        model.value[row] = first.value[row]
    share = first.value[OUTFLOW + MORE_OIII]
    model.value[OUTFLOW + SHARE] = share
    model.value[OUTFLOW + MORE_NII] = model.value[OUTFLOW + MORE_OIII] = share / 2
    model.value[HALPHA] = model.value[NII] = 0.0
    model.value[SIGMA] = min(model.value[SIGMA], 1.2 * first.value[OIII_SIGMA])


@part
def fit_broad(rows: np.ndarray, work: Work, models: np.ndarray, goal: float) -> None:
    """Add a broad line to `NULL`, as `WITH_BROAD`."""
    keep_compact()
    null, broad, wide, limits = models[NULL], models[WITH_BROAD], models[_SPARE], models[LIMITS]
    least, most = limits.low[BROAD_SIGMA], limits.high[BROAD_SIGMA]
    centre = null.value[CENTRE] if signal_to_noise(null, index(HALPHA)) > LEAST_SNR else 0.0
    gain, _, sigma = _scan(rows, work, null, index(HALPHA), centre, least, 0.7 * most)
    copy_model(null, broad)
    release(broad, limits, index(BROAD_FLUX), index(3))
    broad.value[BROAD_CENTRE], broad.value[BROAD_SIGMA] = centre, sigma
    if null.value[SIGMA] > work.usual_sigma and gain > _PROMISING:
        # Narrow lines this wide may have taken the broad line's core, and [N II] its flanks.
        broad.value[HALPHA] = broad.value[NII] = 0.0
        broad.value[CENTRE], broad.value[SIGMA] = models[FIRST_GUESS].value[CENTRE], 0.6 * work.usual_sigma
    oiii_spread = models[FIRST_GUESS].value[OUTFLOW + SPREAD]
    if 0 < 1.3 * oiii_spread < null.value[OUTFLOW + SPREAD]:  # so may an outflow that has grown
        start_from_oiii(broad, models[FIRST_GUESS])
        broad.value[BROAD_SIGMA] = max(null.value[OUTFLOW + SPREAD], least)
    broad.high[SIGMA] = max(work.usual_sigma, broad.value[SIGMA])
    if gain > _PROMISING:
        fit(rows, work, broad, goal, CLOSELY)
    else:
        fit(rows, work, broad, null.chi2 - _DECIDED / 4, _ROUGHLY)

    if broad.value[SIGMA] >= broad.high[SIGMA] and gain > _PROMISING:
        too_narrow = broad.value[BROAD_SIGMA] <= least
        copy_model(null if too_narrow else broad, wide)
        release(wide, limits, index(SIGMA), index(4))
        wide.value[BROAD_CENTRE] = centre if too_narrow else broad.value[BROAD_CENTRE]
        wide.value[BROAD_SIGMA] = sigma if too_narrow else broad.value[BROAD_SIGMA]
        fit(rows, work, wide, goal, CLOSELY)
        if wide.chi2 < broad.chi2 - (0 if too_narrow else WIDE_DELTA_CHI2):
            copy_model(wide, broad)


@part
def fit_rival(rows: np.ndarray, work: Work, models: np.ndarray, oiii_chi2: float, use_oiii: bool) -> float:
    """Fit an outflow in the broad line's place, as `WITH_RIVAL`, and return how much higher its χ² is."""
    broad, rival = models[WITH_BROAD], models[WITH_RIVAL]
    copy_model(broad, models[WITH_RIVAL])
    for row in range(BROAD_FLUX, BROAD_SIGMA + 1):
        rival.value[row] = rival.low[row] = rival.high[row] = 0.0
    is_second = broad.high[OUTFLOW + SPREAD] > 0
    outflow = RIVAL if is_second else OUTFLOW
    release(rival, models[LIMITS], outflow, index(5))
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
    return score(work, rival) - (goal - broad.chi2) - score(work, broad)


@part
def masked_gain(rows: np.ndarray, work: Work, models: np.ndarray) -> float:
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
    copy_model(broad, models[_SPARE])
    spare = models[_SPARE]
    fit(rows, work, spare, broad.chi2, CLOSELY)
    goal = score(work, spare)
    copy_model(null, models[_SPARE])
    fit(rows, work, spare, goal + _DECIDED, _ROUGHLY)
    for i in range(worst, worst + SPIKE_CHANNELS):
        rows[WEIGHT, i] = rows[SAVED, i]
    return score(work, spare) - goal
