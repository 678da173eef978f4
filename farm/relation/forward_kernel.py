"""The double integrals of the forward likelihood (Li eq. 6), for many relations at once.

For each object, with weights w at its nodes s of true log M★ and a shared grid m of true log M_BH:

    selected = Σ_s w(s) Σ_m G(m | s) Ω(s, m)          observed = Σ_s w(s) Σ_m G(m | s) Ω(s, m) g(m_obs | m)

Only the relation G changes from call to call. It is computed once a node for all objects, in single
precision, with the relations along the vector lanes. Sums too small for that are redone in logarithms.
"""

import math
from typing import NamedTuple

import numpy as np

from farm.jit import FAST, kernel

LANES = 64
#: Single-precision factors are 0 below this, so a sum is trusted only well above it.
NEGLIGIBLE = 1e-25
_TRUSTED = 1e-19
_LOG_REACH = 16.0
_F = np.float32


class Quadrature(NamedTuple):
    """All that does not depend on the relation. An *entry* is one object at one node."""

    node_offset: np.ndarray  # log M★ of each node, less the pivot
    log_mbh: np.ndarray  # middles of the cells; above them Ω keeps its last value
    omega: np.ndarray  # float32 (map, node, cell), times each cell's width as a share of the last one's
    log_omega: np.ndarray
    maps: np.ndarray  # (object, 4): the maps that each object's Ω mixes
    map_weights: np.ndarray
    first_entry: np.ndarray  # by object, with the total last
    entry_node: np.ndarray
    entry_object: np.ndarray
    entry_weight: np.ndarray  # at most 1
    entry_log_weight: np.ndarray
    by_node: np.ndarray  # entries in order of node
    first_by_node: np.ndarray
    first_cell: np.ndarray  # where each object's window on log_mbh starts
    first_error: np.ndarray  # by object, with the total last
    error: np.ndarray  # float32 g(m_obs | m) over each window, at most 1


@kernel(fastmath=FAST, inline="always")
def _exp(x: np.float32) -> np.float32:
    """For x ≤ 0, as a polynomial raised to the 64th power, which vectorises. Good to 3e-5."""
    y = max(x, _F(-60)) * _F(1 / 64)
    p = _F(1 / 720) + y * (_F(1 / 5040) + y * (_F(1 / 40320) + y * _F(1 / 362880)))
    p = _F(1) + y * (_F(1) + y * (_F(1 / 2) + y * (_F(1 / 6) + y * (_F(1 / 24) + y * (_F(1 / 120) + y * p)))))
    for _ in range(6):
        p *= p
    return p if p > _F(NEGLIGIBLE) else _F(0)


@kernel(fastmath=FAST)
def _project(out: np.ndarray, factors: np.ndarray, count: int, ridge: np.ndarray, first: int) -> None:
    """out = factors[:count] @ ridge[first : first + count]. Windows and grids come in fours."""
    out[:] = 0
    for k in range(0, count, 4):
        f0, f1, f2, f3 = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
        r0, r1, r2, r3 = ridge[first + k], ridge[first + k + 1], ridge[first + k + 2], ridge[first + k + 3]
        for lane in range(len(out)):
            out[lane] += (f0 * r0[lane] + f1 * r1[lane]) + (f2 * r2[lane] + f3 * r3[lane])


@kernel()
def _above_grid(log_mbh: np.ndarray, mean: float, scatter: float) -> float:
    """What cells beyond the last would add to the sum of exp(−x²/2)."""
    step = log_mbh[-1] - log_mbh[-2]
    distance = (log_mbh[-1] + 0.5 * step - mean) / scatter
    return 0.5 * math.erfc(distance / math.sqrt(2)) * math.sqrt(2 * math.pi) * scatter / step


@kernel(fastmath=FAST)
def _log_sum(
    q: Quadrature, i: int, slope: float, norm: float, scatter: float, first: int, log_error: np.ndarray
) -> float:
    """One object's sum in logarithms, over the cells from `first` on that `log_error` spans."""
    terms = np.empty(len(log_error))
    log_mbh = q.log_mbh[first : first + len(terms)]
    peak, total, precision = -1e300, 0.0, 1 / scatter
    for entry in range(q.first_entry[i], q.first_entry[i + 1]):
        node = q.entry_node[entry]
        mean = norm + slope * q.node_offset[node]
        for corner in range(4):
            if q.map_weights[i, corner] == 0:
                continue
            log_omega = q.log_omega[q.maps[i, corner], node, first:]
            for k in range(len(terms)):
                terms[k] = log_omega[k] + log_error[k] - 0.5 * ((log_mbh[k] - mean) * precision) ** 2
            greatest = -1e300
            for k in range(len(terms)):
                if terms[k] > greatest:
                    greatest = terms[k]
            greatest += q.entry_log_weight[entry]
            if greatest < peak - _LOG_REACH:
                continue
            if greatest > peak:
                total *= math.exp(peak - greatest)
                peak = greatest
            offset, row = peak - q.entry_log_weight[entry], _F(0)
            for k in range(len(terms)):
                row += _exp(_F(terms[k] - offset))
            total += q.map_weights[i, corner] * row
    return peak + math.log(total)


@kernel(fastmath=FAST)
def _sums(q: Quadrature, theta: np.ndarray, observed: np.ndarray, selected: np.ndarray) -> None:
    """Add both sums to arrays over (object, relation)."""
    lanes, cells = len(theta), len(q.log_mbh)
    ridge = np.empty((cells, lanes), np.float32)
    by_map = np.empty((len(q.omega), lanes), np.float32)
    map_node = np.full(len(q.omega), -1)
    mean, precision, above = np.empty(lanes, _F), np.empty(lanes, _F), np.empty(lanes, _F)
    in_window, factors = np.empty(lanes, _F), np.empty(cells, _F)
    for node in range(len(q.node_offset)):
        for lane in range(lanes):
            mean[lane] = theta[lane, 1] + theta[lane, 0] * q.node_offset[node]
            precision[lane] = 1 / theta[lane, 2]
            above[lane] = _above_grid(q.log_mbh, np.float64(mean[lane]), theta[lane, 2])
        for k in range(cells):
            log_mbh, row = _F(q.log_mbh[k]), ridge[k]
            for lane in range(lanes):
                distance = (log_mbh - mean[lane]) * precision[lane]
                row[lane] = _exp(_F(-0.5) * distance * distance)

        for position in range(q.first_by_node[node], q.first_by_node[node + 1]):
            entry = q.by_node[position]
            i, weight = q.entry_object[entry], q.entry_weight[entry]
            error, first = q.error[q.first_error[i] : q.first_error[i + 1]], q.first_cell[i]
            factors[: len(error)] = 0
            selected_i, observed_i = selected[i], observed[i]
            for corner in range(4):
                which, share = q.maps[i, corner], q.map_weights[i, corner]
                if share == 0:
                    continue
                omega, total = q.omega[which, node], by_map[which]
                if map_node[which] != node:
                    map_node[which] = node
                    _project(total, omega, cells, ridge, 0)
                    for lane in range(lanes):
                        total[lane] += omega[-1] * above[lane]
                for lane in range(lanes):
                    selected_i[lane] += weight * share * total[lane]
                window = omega[first:]
                for k in range(len(error)):
                    factors[k] += _F(share) * window[k] * error[k]
            _project(in_window, factors, len(error), ridge, first)
            for lane in range(lanes):
                observed_i[lane] += weight * in_window[lane]


@kernel()
def log_ratios(q: Quadrature, theta: np.ndarray) -> np.ndarray:
    """ln(observed / selected) over (object, relation), for up to `LANES` rows of (slope, norm, scatter)."""
    observed, selected = np.zeros((len(q.maps), len(theta))), np.zeros((len(q.maps), len(theta)))
    _sums(q, theta, observed, selected)
    no_error = np.zeros(len(q.log_mbh))
    all_cells = len(q.log_mbh) - len(no_error)  # a literal 0 would compile `_log_sum` a second time
    for i in range(len(q.maps)):
        for lane in range(len(theta)):
            top, bottom = observed[i, lane], selected[i, lane]
            if top > _TRUSTED:
                observed[i, lane] = math.log(top / bottom)
                continue
            slope, norm, scatter = theta[lane, 0], theta[lane, 1], theta[lane, 2]
            log_error = np.empty(q.first_error[i + 1] - q.first_error[i])
            for k in range(len(log_error)):
                log_error[k] = math.log(q.error[q.first_error[i] + k])
            observed[i, lane] = _log_sum(q, i, slope, norm, scatter, q.first_cell[i], log_error)
            if bottom > _TRUSTED:
                observed[i, lane] -= math.log(bottom)
            else:
                observed[i, lane] -= _log_sum(q, i, slope, norm, scatter, all_cells, no_error)
    return observed
