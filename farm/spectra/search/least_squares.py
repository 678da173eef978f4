"""Levenberg–Marquardt within bounds, for the search's model, at about a microsecond a step.

The normal equations are solved by the sweep operator (Goodnight 1979). Sweeping a parameter frees it, and
sweeping it again holds it, so a step that meets a bound is corrected without starting over.
"""

import math

import numpy as np

from farm.spectra.search.lanes import LANES, keep_compact, load, multiply_add, spread, store, total
from farm.spectra.search.model import (
    BROAD_CENTRE,
    CENTRE,
    MOTION,
    OIII_CENTRE,
    OUTFLOW,
    PARAMETERS,
    RESIDUAL,
    RIVAL,
    SIZE,
    TRIAL,
    TRIALS,
    Model,
    Work,
    evaluate,
    index,
    inlined,
    part,
)

_MAX_STEPS = 40
_LEAST_DAMPING = 1e-5
_IDENTITY = np.eye(SIZE, dtype=np.float32)
_CENTRES = np.array([CENTRE, OIII_CENTRE, BROAD_CENTRE, OUTFLOW + MOTION, RIVAL + MOTION])
#: For a centre or a σ, the parameter that is its σ; otherwise 0.
_SIGMA_OF = np.zeros(SIZE, int)
_SIGMA_OF[_CENTRES] = _SIGMA_OF[_CENTRES + 1] = _CENTRES + 1


@part
def _form_equations(rows: np.ndarray, work: Work, model: Model, trials: int) -> None:
    """List the rows that vary, then any trial lines and the residual, and take their scaled products."""
    keep_compact()
    varied, normal, size = work.varied, work.normal, 0
    for row in range(PARAMETERS):
        if model.low[row] < model.high[row] and work.first[row] < work.last[row]:
            varied[size] = row
            size += 1
    work.size = size
    for trial in range(trials):
        varied[size + trial] = TRIAL + trial
    size += trials + 1
    for i in range(size - 1, min(size + 3, SIZE)):
        varied[i] = RESIDUAL

    for i in range(size):
        own = varied[i]
        # Four products at a time keep the processor's pipeline full.
        for j in range(i, size, 4):
            j = min(j, SIZE - 4)
            a = b = c = d = spread(0.0)
            for at in range(work.first[own], work.last[own], LANES):
                values = load(rows, own, at)
                a = multiply_add(values, load(rows, varied[j], at), a)
                b = multiply_add(values, load(rows, varied[j + 1], at), b)
                c = multiply_add(values, load(rows, varied[j + 2], at), c)
                d = multiply_add(values, load(rows, varied[j + 3], at), d)
            normal[i, j], normal[i, j + 1], normal[i, j + 2], normal[i, j + 3] = (
                total(a),
                total(b),
                total(c),
                total(d),
            )

    for i in range(size - 1):
        work.scale[i] = 1 / math.sqrt(normal[i, i]) if normal[i, i] > 1e-30 else 0.0
    work.scale[size - 1] = 1.0
    normal[size - 1, size - 1] = 0.0
    for i in range(size):
        for j in range(i, size):
            normal[i, j] = normal[j, i] = normal[i, j] * work.scale[i] * work.scale[j]


@part
def _sweep(work: Work, pivot: int, size: int) -> None:
    keep_compact()
    swept = work.swept
    inverse = np.float32(1) / swept[pivot, pivot]
    at = pivot // LANES * LANES
    for _ in range(0, size, LANES):
        at = at + LANES if at + LANES < size else 0  # the pivot's own lanes come last
        unit = load(_IDENTITY, pivot, at)
        others = 1.0 - unit
        taken = (unit - load(swept, pivot, at) * others) * inverse
        for row in range(size):
            store(swept, row, at, multiply_add(taken, swept[row, pivot], load(swept, row, at) * others))
        store(swept, pivot, at, 0.0 - taken)


@part
def _free_parameters(work: Work, model: Model, size: int, damping: float) -> None:
    """Sweep each parameter, unless it is on a bound that it would cross or the others can stand in for it."""
    keep_compact()
    swept = work.swept
    for row in range(size):
        for at in range(0, size, LANES):
            store(swept, row, at, multiply_add(load(_IDENTITY, row, at), damping, load(work.normal, row, at)))
    for i in range(work.size):
        row, slope = work.varied[i], work.normal[size - 1, i]
        held = model.value[row] <= model.low[row] if slope < 0 else model.value[row] >= model.high[row]
        work.free[i] = not held and work.scale[i] > 0 and swept[i, i] > 0.5 * damping
        if work.free[i]:
            _sweep(work, i, size)


@inlined
def _limit_steps(work: Work, model: Model) -> None:
    """How far each parameter may go: within its bounds, one σ aside, and to not quite half or twice its σ."""
    for i in range(work.size):
        row = work.varied[i]
        least, most = model.low[row] - model.value[row], model.high[row] - model.value[row]
        if _SIGMA_OF[row]:
            sigma = model.value[_SIGMA_OF[row]]
            least = max(least, -0.4 * sigma if _SIGMA_OF[row] == row else -sigma)
            most = min(most, 0.7 * sigma if _SIGMA_OF[row] == row else sigma)
        work.least[i], work.most[i], work.step[i] = least, most, 0.0


@part
def _propose(work: Work, model: Model, damping: float) -> float:
    """Set `work.trial` to the next values, and return the fall in χ² that they promise."""
    keep_compact()
    last, swept = work.size, work.swept
    _free_parameters(work, model, last + 1, damping)
    _limit_steps(work, model)
    while True:
        # Go toward the solution as far as the first limit, and hold that parameter there.
        share, blocked, limit = 1.0, -1, 0.0
        for i in range(last):
            target = swept[last, i] * work.scale[i]
            if work.free[i] and not work.least[i] <= target <= work.most[i]:
                edge = work.least[i] if target < work.least[i] else work.most[i]
                reached = (edge - work.step[i]) / (target - work.step[i])
                if reached < share:
                    share, blocked, limit = reached, i, edge
        for i in range(last):
            if work.free[i]:
                work.step[i] += share * (swept[last, i] * work.scale[i] - work.step[i])
        if blocked < 0:
            break
        work.step[blocked], work.free[blocked] = limit, False
        swept[last, blocked] = swept[blocked, last] = swept[last, blocked] - limit / work.scale[blocked]
        _sweep(work, blocked, last + 1)

    for row in range(PARAMETERS):
        work.trial[row] = model.value[row]
    for i in range(last):
        row = work.varied[i]
        value = model.value[row] + work.step[i]
        # Rounding must not leave a parameter a hair inside its bound.
        slack = 1e-9 * abs(work.step[i])
        value = model.low[row] if value <= model.low[row] + slack else value
        work.trial[row] = model.high[row] if value >= model.high[row] - slack else value
    return damping - swept[last, last]


@part
def fit(rows: np.ndarray, work: Work, model: Model, goal: float, slack: float) -> None:
    """Descend from the model's values to a minimum of χ², and set its `chi2` and `variance`.

    It ends when a step promises less than `Work.tolerance`, or than the share `slack` of the way to `goal`,
    the χ² that matters: a model that misses it by thousands need not be placed to a tenth.
    """
    keep_compact()
    for row in range(PARAMETERS):
        work.trial[row] = min(max(model.value[row], model.low[row]), model.high[row])
    model.chi2, damping = np.inf, _LEAST_DAMPING
    for _ in range(_MAX_STEPS):
        chi2 = evaluate(rows, work, model, work.trial)
        if chi2 < model.chi2:
            model.chi2, damping = chi2, max(0.1 * damping, _LEAST_DAMPING)
            for row in range(PARAMETERS):
                model.value[row] = work.trial[row]
            _form_equations(rows, work, model, index(0))
        else:
            damping = max(10 * damping, 0.03)
        promise = _propose(work, model, damping)
        if not promise > max(work.tolerance, slack * (model.chi2 - goal)):
            break
    if 0 < promise < work.tolerance:  # so short a step is safe untried
        model.chi2 -= promise
        for row in range(PARAMETERS):
            model.value[row] = work.trial[row]

    for row in range(PARAMETERS):
        model.variance[row] = np.inf
    for i in range(work.size):
        if work.free[i]:
            model.variance[work.varied[i]] = -work.swept[i, i] * work.scale[i] ** 2


@part
def best_trial(rows: np.ndarray, work: Work, model: Model) -> tuple[int, float, float]:
    """Which of the trial rows would lower χ² most as the model adjusts to it, by how much, and its flux."""
    keep_compact()
    _form_equations(rows, work, model, index(TRIALS))
    last = work.size + TRIALS
    _free_parameters(work, model, last + 1, _LEAST_DAMPING)
    best, best_gain, best_flux = 0, 0.0, 0.0
    for trial in range(TRIALS):
        i = work.size + trial
        amplitude = work.swept[last, i] / max(work.swept[i, i], 1e-4)
        gain = amplitude * work.swept[last, i]
        if amplitude > 0 and gain > best_gain:
            best, best_gain, best_flux = trial, gain, amplitude * work.scale[i]
    return best, best_gain, best_flux
