"""The search's model of a spectrum, and its derivatives.

Velocities are in km/s on the axis c (λ / λ_Hα − 1), flux densities in a unit near the noise, and a line's
flux in that unit times km/s. Each window, [O III]'s and Hα's, has a continuum and narrow lines of one centre
and width. An outflow repeats the narrow lines at its own centre and width: Hα at `SHARE` of its narrow flux,
and each forbidden line at half of that share or more. The broad line is in Hα alone.
"""

import math
from typing import Any

import numpy as np

from farm.jit import kernel
from farm.spectra.lines import MULTIPLETS
from farm.spectra.search.lanes import LANES, exp2, keep_compact, load, multiply_add, spread, store, total

# The parameters. A σ follows its centre. Narrow lines' σ includes the instrument's, and no other does.
HALPHA, NII, SII_6718, SII_6733, HEI, OI, OIII = range(len(MULTIPLETS))
OIII_CENTRE, OIII_SIGMA, OIII_LEVEL, OIII_SLOPE = range(7, 11)
#: Two outflows, the second of which is tried in the broad line's place. Each has the five entries below.
OUTFLOW, RIVAL = 11, 16
SHARE, MOTION, SPREAD, MORE_NII, MORE_OIII = range(5)
CENTRE, SIGMA, BROAD_FLUX, BROAD_CENTRE, BROAD_SIGMA, LEVEL, SLOPE, BEND = range(21, 29)
PARAMETERS = 29

# The rows of a table over the fitted channels. The first are the derivatives by each parameter, which like
# the residual and the trial lines are multiplied by the weight.
RESIDUAL, TRIAL, TRIALS = 29, 30, 6
VELOCITY, FLUX, WEIGHT, POSITION, INVERSE_ERROR, QUIET, GUARD, SAVED = range(36, 44)
ROWS = 44
#: Room for all that can vary at once, in whole lanes.
SIZE = 32
MAX_LINES = sum(map(len, MULTIPLETS.values()))

#: A parameter is fixed where `low` equals `high`. Channels from `start` to `stop` are fitted.
MODEL = np.dtype(
    [
        *((name, float, (PARAMETERS,)) for name in ("value", "low", "high", "variance")),
        ("chi2", float),
        ("start", int),
        ("stop", int),
    ]
)
#: What is known of the channels, then the fitter's scratch. [O III]'s window ends at `split`.
WORK = np.dtype(
    [
        *((name, np.float32, (SIZE, SIZE)) for name in ("normal", "swept")),
        *((name, int) for name in ("split", "end", "lines", "size")),
        *(
            (name, float)
            for name in ("tolerance", "bend", "common_sigma", "usual_sigma", "likely_sigma", "resolved_sigma")
        ),
        *((name, int, (MAX_LINES,)) for name in ("line_flux", "line_home")),
        *((name, float, (MAX_LINES,)) for name in ("line_rest", "line_stretch", "line_strength")),
        *((name, float, (MAX_LINES,)) for name in ("line_channel", "line_instrument")),
        *((name, int, (VELOCITY,)) for name in ("first", "last")),  # where each row is not zero
        *((name, int, (SIZE,)) for name in ("varied", "free")),
        *((name, float, (SIZE,)) for name in ("scale", "least", "most", "step")),
        ("trial", float, (PARAMETERS,)),
    ],
    align=True,
)
Model = Any  # one record of that type
Work = Any

_REACH_SIGMAS = 5.5
#: Parts of the search allocate nothing, and are compiled once each, however often they are called.
part = kernel(cached=False, forceinline=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
inlined = kernel(cached=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
#: Numba would compile another copy of a function for each literal that it is called with.
index: Any = np.int64


@inlined
def _touch(work: Work, row: int, start: int, stop: int) -> None:
    work.first[row] = min(work.first[row], start)
    work.last[row] = max(work.last[row], stop)


@inlined
def _raise(rows: np.ndarray, row: int, at: int, values: Any, factor: float) -> None:
    store(rows, row, at, multiply_add(values, factor, load(rows, row, at)))


@inlined
def _reach(rows: np.ndarray, work: Work, line: int, middle: float, width: float) -> tuple[int, int]:
    """The whole lanes of channels, within its window, that a line covers."""
    begin, end = (0, work.split) if work.line_flux[line] == OIII else (work.split, work.end)
    start = work.line_home[line]
    stop = start + LANES
    while start > begin and rows[VELOCITY, start - 1] > middle - _REACH_SIGMAS * width:
        start -= LANES
    while stop < end and rows[VELOCITY, stop] < middle + _REACH_SIGMAS * width:
        stop += LANES
    return start, stop


@inlined
def add_line(
    rows: np.ndarray,
    work: Work,
    line: int,
    shape: tuple[float, float, float],
    flux: float,
    motion: int,
    slopes: Any,
) -> None:
    """Take a Gaussian from the residual, and add to the derivatives.

    `shape` is its centre, its σ and a further σ that blurs it, and `motion` is the centre's parameter.
    `slopes` pairs each parameter that its flux depends on with the derivative.
    """
    centre, sigma, blur = shape
    stretch, channel = work.line_stretch[line], work.line_channel[line]
    middle = work.line_rest[line] + stretch * centre
    # The mean over a channel has the channel's variance and kurtosis added: an Edgeworth series.
    width = math.sqrt(stretch**2 * (sigma**2 + blur**2) + channel**2 / 12)
    inverse = 1 / width
    kurtosis = -((channel * inverse) ** 4) / 2880
    height = work.line_strength[line] * inverse / math.sqrt(2 * math.pi)
    by_centre = flux * stretch * inverse
    by_sigma = by_centre * stretch * sigma * inverse

    start, stop = _reach(rows, work, line, middle, width)
    for at in range(start, stop, LANES):
        t = (load(rows, VELOCITY, at) - middle) * inverse
        squared = t * t
        hermite = multiply_add(squared - 6.0, squared, 3.0)
        values = exp2(squared * (-0.5 / math.log(2))) * load(rows, WEIGHT, at)
        values = values * multiply_add(hermite, height * kurtosis, height)
        for k in range(len(slopes)):
            _raise(rows, slopes[k][0], at, values, slopes[k][1])
        if flux:
            _raise(rows, index(RESIDUAL), at, values, -flux)
            _raise(rows, motion, at, values * t, by_centre)
            _raise(rows, motion + 1, at, values * (squared - 1.0), by_sigma)
    for k in range(len(slopes)):
        _touch(work, slopes[k][0], start, stop)
    if flux:
        _touch(work, motion, start, stop)
        _touch(work, motion + 1, start, stop)


@part
def add_single(
    rows: np.ndarray,
    work: Work,
    line: int,
    shape: tuple[float, float, float],
    flux: float,
    motion: int,
    row: int,
) -> None:
    """`add_line` for a flux that is itself the parameter `row`."""
    keep_compact()
    add_line(rows, work, line, shape, flux, motion, ((row, 1.0),))


@inlined
def _add_outflow(rows: np.ndarray, work: Work, line: int, values: np.ndarray, outflow: int) -> None:
    own = work.line_flux[line]
    more = outflow + (MORE_OIII if own == OIII else MORE_NII)
    tied, free = (1.0, 0.0) if own == HALPHA else (0.5, 1.0)
    share = tied * values[outflow + SHARE] + free * values[more]
    shape = (values[outflow + MOTION], values[outflow + SPREAD], work.line_instrument[line])
    slopes = ((own, share), (outflow + SHARE, tied * values[own]), (more, free * values[own]))
    add_line(rows, work, line, shape, share * values[own], outflow + MOTION, slopes)


@inlined
def _subtract_continuum(
    rows: np.ndarray, work: Work, values: np.ndarray, level: int, terms: int, start: int, stop: int
) -> None:
    for at in range(start, stop, LANES):
        term, position = load(rows, WEIGHT, at), load(rows, POSITION, at)
        residual = load(rows, FLUX, at) * term
        for row in range(level, level + terms):
            store(rows, row, at, term)
            residual = multiply_add(term, -values[row], residual)
            term = term * position
        store(rows, RESIDUAL, at, residual)
    for row in range(level, level + terms):
        _touch(work, row, start, stop)


@part
def evaluate(rows: np.ndarray, work: Work, model: Model, values: np.ndarray) -> float:
    """Fill the residual and the derivatives for these values of the model's parameters, and return χ²."""
    keep_compact()
    for row in range(VELOCITY):
        for at in range(work.first[row], work.last[row], LANES):
            store(rows, row, at, 0.0)
        work.first[row], work.last[row] = work.end, 0
    _touch(work, index(RESIDUAL), model.start, model.stop)

    with_oiii, with_halpha = model.start < work.split, model.stop > work.split
    if with_oiii:
        _subtract_continuum(rows, work, values, index(OIII_LEVEL), index(2), index(0), work.split)
    if with_halpha:
        _subtract_continuum(rows, work, values, index(LEVEL), index(3), work.split, work.end)

    for line in range(work.lines):
        own = work.line_flux[line]
        if not (with_oiii if own == OIII else with_halpha) or model.high[own] == 0:
            continue
        motion = OIII_CENTRE if own == OIII else CENTRE
        add_single(rows, work, line, (values[motion], values[motion + 1], 0.0), values[own], motion, own)
        for outflow in range(OUTFLOW, RIVAL + 1, RIVAL - OUTFLOW):
            if model.high[outflow + SPREAD] > 0 and own != HEI and own != OI:
                _add_outflow(rows, work, line, values, outflow)
    if with_halpha and model.high[BROAD_SIGMA] > 0:
        shape = (values[BROAD_CENTRE], values[BROAD_SIGMA], work.line_instrument[0])
        add_single(rows, work, index(0), shape, values[BROAD_FLUX], index(BROAD_CENTRE), index(BROAD_FLUX))

    chi2 = spread(0.0)
    for at in range(model.start, model.stop, LANES):
        residual = load(rows, RESIDUAL, at)
        chi2 = multiply_add(residual, residual, chi2)
    return total(chi2)
