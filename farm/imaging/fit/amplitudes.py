"""The parameters that the model is linear in: their best values within bounds, and draws of them.

Throughout, χ² = constant - 2 c·pull + c·gram·c for amplitudes c. The host's flux comes first, then the
quasar's, if there is one, then those that have no bounds.
"""

import math

import numpy as np

from farm.jit import kernel

_CELLS = 32
#: A flux's grid covers log densities down to this far below their peak.
_DEPTH = 18.0


@kernel()
def solve_bounded(gram: np.ndarray, pull: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The minimum of each row's χ² within its bounds, by the active-set method."""
    count, n = pull.shape
    solutions, system, held = np.empty((count, n)), np.empty((n, n + 1)), np.empty(n)
    for row in range(count):
        c = solutions[row]
        for i in range(n):
            c[i], held[i] = min(max(0.0, low[row, i]), high[row, i]), 0.0
        for _ in range(4 * n):
            for i in range(n):
                for j in range(n):
                    system[i, j] = 0.0 if held[i] else gram[row, i, j]
                system[i, i] = 1.0 if held[i] else system[i, i] * (1 + 1e-12) + 1e-30
                system[i, n] = c[i] if held[i] else pull[row, i]
            for i in range(n):
                for j in range(n):
                    ratio = 0.0 if j == i else system[j, i] / system[i, i]
                    for m in range(i, n + 1):
                        system[j, m] -= ratio * system[i, m]
            reach, blocker = 1.0, -1
            for i in range(n):
                system[i, n] = system[i, n] / system[i, i] - c[i]
                room = (high[row, i] if system[i, n] > 0 else low[row, i]) - c[i]
                if not held[i] and abs(room) < reach * abs(system[i, n]):
                    reach, blocker = room / system[i, n], i
            for i in range(n):
                c[i] = min(max(c[i] + reach * system[i, n], low[row, i]), high[row, i])
            if blocker >= 0:
                held[blocker] = 1.0 if system[blocker, n] > 0 else -1.0
                continue
            for i in range(n):
                downhill = pull[row, i]
                for j in range(n):
                    downhill -= gram[row, i, j] * c[j]
                if held[i] * downhill < 0:
                    blocker = i
            if blocker < 0:
                break
            held[blocker] = 0.0
    return solutions


@kernel()
def _log_above(z: float) -> float:
    """The logarithm of a unit normal's mass above z."""
    if z < -5:
        return 0.0
    return math.log(math.erfc(z / math.sqrt(2)) / 2) if z < 8 else -z * z / 2 - math.log(2.54 * z)


@kernel()
def _draw_flux(
    curvature: float, pull: float, limits: np.ndarray, walls: np.ndarray, uniform: float, grid: np.ndarray
) -> tuple[float, float]:
    """A flux under a prior uniform in its logarithm, and the log density of that logarithm.

    Another amplitude's bounds lie `walls[:2] + walls[2] × flux` of its deviations from its mean. The
    density has one peak, so a grid can close in on it; between nodes its logarithm is taken as linear.
    """
    level, mass = grid[0], grid[1]
    start, stop = math.log(limits[0]), math.log(limits[1])
    step, peak = 0.0, 0
    for zoom in range(12):
        step = (stop - start) / _CELLS
        flux, ratio, peak = math.exp(start), math.exp(step), 0
        for i in range(_CELLS + 1):
            outside = max(walls[0] + walls[2] * flux, -walls[1] - walls[2] * flux)
            level[i] = flux * (pull - curvature * flux / 2) + _log_above(outside)
            peak = i if level[i] > level[peak] else peak
            flux *= ratio
        first = last = peak
        while first > 0 and level[first] > level[peak] - _DEPTH:
            first -= 1
        while last < _CELLS and level[last] > level[peak] - _DEPTH:
            last += 1
        if last - first > _CELLS // 2 or step < 1e-9 or zoom == 11:
            break
        start, stop = start + first * step, start + last * step
    mass[0], left = 0.0, math.exp(level[0] - level[peak])
    for i in range(_CELLS):
        rise, right = level[i + 1] - level[i], math.exp(level[i + 1] - level[peak])
        mass[i + 1] = mass[i] + ((right - left) / rise if abs(rise) > 1e-6 else left)
        left = right
    wanted, cell = uniform * mass[_CELLS], 0
    while cell < _CELLS - 1 and mass[cell + 1] <= wanted:
        cell += 1
    share, rise = (wanted - mass[cell]) / (mass[cell + 1] - mass[cell]), level[cell + 1] - level[cell]
    if rise < -1e-6:
        share = math.log1p(share * math.expm1(rise)) / rise
    elif rise > 1e-6:
        share = max(0.0, 1 + math.log1p((1 - share) * math.expm1(-rise)) / rise)
    log_density = level[cell] - level[peak] + share * rise - math.log(mass[_CELLS] * step)
    return min(max(math.exp(start + (cell + share) * step), limits[0]), limits[1]), log_density


@kernel()
def draw_amplitudes(
    gram: np.ndarray, pull: np.ndarray, limits: np.ndarray, uniforms: np.ndarray, normals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A draw from close to each row's posterior, and its log density, per unit logarithm of the fluxes.

    `limits` has a row for each flux. The amplitudes are integrated out from last to first, then drawn from
    first to last, each given those before it.
    """
    count, n = pull.shape
    amplitudes, log_density = np.empty((count, n)), np.zeros(count)
    grid, walls = np.empty((2, _CELLS + 1)), np.empty(3)
    for row in range(count):
        g, p, c = gram[row].copy(), pull[row].copy(), amplitudes[row]
        for last in range(n - 1, 0, -1):
            for i in range(last):
                ratio = g[i, last] / g[last, last]
                p[i] -= ratio * p[last]
                for j in range(last):
                    g[i, j] -= ratio * g[last, j]
        for i in range(n):
            given = p[i]
            for j in range(i):
                given -= g[i, j] * c[j]
            if i >= len(limits):
                c[i] = given / g[i, i] + normals[row, i] / math.sqrt(g[i, i])
                log_density[row] += (math.log(g[i, i]) - normals[row, i] ** 2) / 2
                continue
            walls[0], walls[1], walls[2] = -np.inf, np.inf, 0.0
            if i + 1 < len(limits):
                root = math.sqrt(g[1, 1])
                walls[0], walls[1] = limits[1, 0] * root - p[1] / root, limits[1, 1] * root - p[1] / root
                walls[2] = g[1, 0] / root
            c[i], density = _draw_flux(g[i, i], given, limits[i], walls, uniforms[row, i], grid)
            log_density[row] += density
    return amplitudes, log_density
