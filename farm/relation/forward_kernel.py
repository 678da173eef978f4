"""The double integrals of the forward likelihood, for many sets of parameters at once.

At each node s of true log M★ the kernel finds C(s), the share of AGN that are selected, and the distribution
of their masses over a shared grid. Then for each object, with weights w at its nodes:

    selected = Σ_s w(s) C(s)          observed = Σ_s w(s) C(s) p(what was measured | s, selected)

Where w describes the hosts of selected AGN, and not all galaxies, C is left out. Sums are in single
precision, with the parameter sets along the vector lanes, and each is scaled by its greatest term.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx

from farm.jit import FAST, kernel

LANES = 64
#: Stands for ln 0, which would make NaNs.
LOG_ZERO = -1e30
_F = np.float32
_LOWEST, _TINY, _ROOT_TAU = _F(-1e20), _F(1e-30), _F(math.sqrt(math.tau))


class Quadrature(NamedTuple):
    """All that does not depend on the parameters, in float32 and int64. An *entry* is an object at a node."""

    node_offset: np.ndarray  # log M★ of each node, less the pivot
    log_mbh: np.ndarray  # middles of the cells; the last is the edge of one that goes on for ever
    log_omega: np.ndarray  # (node, cell): ln of Ω times the cell's width, or of Ω alone for the last
    window: np.ndarray  # ([least u, greatest u, variance of both], cell), or empty if any u will do
    blur: np.ndarray  # var u, var v and cov(u, v) of the errors, where cuts are on measured lines
    first_entry: np.ndarray  # by object, with the total last
    entry_node: np.ndarray
    entry_log_weight: np.ndarray
    first_cell: np.ndarray  # where each object's run of cells starts
    first_error: np.ndarray  # by object, with the total last
    error: np.ndarray  # g(m_obs | m) over each run, whose length is a multiple of four
    line: np.ndarray  # (object, [u, v, var u, var v, cov]); NaN where no line was measured


def _tail_coefficients() -> tuple[np.float32, ...]:
    """Of a polynomial in t = 1 / (1 + x/4) that, times t, is Φ(−x) exp(x²/2) to 1e-5 for all x ≥ 0."""
    t = np.linspace(0.002, 1, 500)
    exact = erfcx(4 * (1 / t - 1) / math.sqrt(2)) / (2 * t)
    return tuple(np.polyfit(t, exact, 6, w=1 / exact).astype(_F))


_T6, _T5, _T4, _T3, _T2, _T1, _T0 = _tail_coefficients()


@kernel(fastmath=FAST, inline="always")
def _exp(x: np.float32) -> np.float32:
    """For x up to 80, as 2ⁿ times a polynomial, which vectorises. Good to 1e-5; 0 below −57."""
    octaves = max(x, _F(-60)) * _F(1 / math.log(2))
    whole = np.int32(octaves + _F(127.5))  # the nearest whole number, with the bias of a float's exponent
    y = (octaves - _F(whole) + _F(127)) * _F(math.log(2))
    series = _F(1) + y * (_F(1) + y * (_F(1 / 2) + y * (_F(1 / 6) + y * (_F(1 / 24) + y * _F(1 / 120)))))
    return series * np.int32(whole << 23).view(np.float32) if x > _F(-57) else _F(0)


@kernel(fastmath=FAST, inline="always")
def _tail(x: np.float32, log_factor: np.float32) -> np.float32:
    """Φ(−|x|) exp(log_factor), where either alone may be out of range."""
    t = _F(1) / (_F(1) + _F(0.25) * abs(x))
    scaled = t * (_T0 + t * (_T1 + t * (_T2 + t * (_T3 + t * (_T4 + t * (_T5 + t * _T6))))))
    return scaled * _exp(log_factor - _F(0.5) * x * x)


@kernel(fastmath=FAST)
def _moments(theta: np.ndarray, blur: np.ndarray) -> np.ndarray:
    """Over lanes: 1/σ of v, how far one such σ moves u, the variance of u at a given v, and u's offset."""
    moments = np.empty((4, LANES), _F)
    for lane in range(LANES):
        shared = theta[2, lane] ** 2
        precision = _F(1) / np.sqrt(shared + theta[3, lane] ** 2 + blur[1])
        pull = (shared + blur[2]) * precision
        moments[0, lane], moments[1, lane], moments[3, lane] = precision, pull, theta[4, lane]
        moments[2, lane] = max(shared + theta[5, lane] ** 2 + blur[0] - pull * pull, _F(1e-4))
    return moments


@kernel(fastmath=FAST)
def _plain_masses(
    q: Quadrature, node: int, mean: np.ndarray, moments: np.ndarray, table: np.ndarray
) -> np.ndarray:
    """Fill in G(m | s) Ω(s, m) over (cell, lane), divided by the exponential of what is returned."""
    cells, peak = len(q.log_mbh), np.full(LANES, _LOWEST)
    for k in range(cells):
        log_mbh, log_omega = q.log_mbh[k], q.log_omega[node, k]
        least = _F(0) if k == cells - 1 else _LOWEST  # the endless cell may hold the mean itself
        for lane in range(LANES):
            x = max((log_mbh - mean[lane]) * moments[0, lane], least)
            table[k, lane] = log_omega - _F(0.5) * x * x
            peak[lane] = max(peak[lane], table[k, lane])
    for k in range(cells):
        for lane in range(LANES):
            table[k, lane] = _exp(table[k, lane] - peak[lane])
    return peak


@kernel(fastmath=FAST)
def _windowed_masses(
    q: Quadrature, node: int, mean: np.ndarray, moments: np.ndarray, table: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """The same, times the chance that u is in the window. `edges[0]` is 1/σ of u, over (cell, lane)."""
    cells, peak = len(q.log_mbh), np.full(LANES, _LOWEST)
    for k in range(cells):
        log_mbh, log_omega = q.log_mbh[k], q.log_omega[node, k]
        least = _F(0) if k == cells - 1 else _LOWEST
        middle, half = (
            _F(0.5) * (q.window[0, k] + q.window[1, k]),
            _F(0.5) * (q.window[1, k] - q.window[0, k]),
        )
        for lane in range(LANES):
            x = max((log_mbh - mean[lane]) * moments[0, lane], least)
            away = abs(mean[lane] + moments[3, lane] + moments[1, lane] * x - middle)
            near, log_height = (away - half) * edges[0, k, lane], log_omega - _F(0.5) * x * x
            edges[1, k, lane], table[k, lane] = near, log_height
            outside = max(near, _F(0))
            peak[lane] = max(peak[lane], log_height - _F(0.5) * outside * outside)
    for k in range(cells):
        width = q.window[1, k] - q.window[0, k]
        for lane in range(LANES):
            near, log_height = edges[1, k, lane], table[k, lane] - peak[lane]
            beyond = _tail(near, log_height)
            within = beyond if near > 0 else _exp(min(log_height, _F(0))) - beyond
            table[k, lane] = max(within - _tail(near + width * edges[0, k, lane], log_height), _F(0))
    return peak


@kernel(fastmath=FAST)
def _select(q: Quadrature, theta: np.ndarray, masses: np.ndarray, log_share: np.ndarray) -> None:
    """Fill in each node's distribution of selected masses, over (node, cell, lane), and its ln C."""
    cells, windowed, moments = len(q.log_mbh), q.window.size > 0, _moments(theta, q.blur)
    edges, mean, total = np.empty((2, cells, LANES), _F), np.empty(LANES, _F), np.empty(LANES, _F)
    for k in range(cells if windowed else 0):
        for lane in range(LANES):
            edges[0, k, lane] = _F(1) / np.sqrt(moments[2, lane] + q.window[2, k])

    for node in range(len(q.node_offset)):
        table, offset, top = masses[node], q.node_offset[node], q.log_mbh[cells - 1]
        for lane in range(LANES):
            mean[lane], total[lane] = theta[1, lane] + theta[0, lane] * offset, _TINY
        if windowed:
            peak = _windowed_masses(q, node, mean, moments, table, edges)
        else:
            peak = _plain_masses(q, node, mean, moments, table)
        for lane in range(LANES):
            x = (top - mean[lane]) * moments[0, lane]
            beyond = _tail(x, _F(0.5) * x * max(x, _F(0)))
            table[cells - 1, lane] *= (beyond if x > 0 else _F(1) - beyond) * _ROOT_TAU / moments[0, lane]

        for k in range(cells):
            for lane in range(LANES):
                total[lane] += table[k, lane]
        for lane in range(LANES):
            log_share[node, lane] = peak[lane] + np.log(total[lane] * moments[0, lane] / _ROOT_TAU)
            total[lane] = _F(1) / total[lane]
        for k in range(cells):
            for lane in range(LANES):
                table[k, lane] *= total[lane]


@kernel(fastmath=FAST)
def _line_form(theta: np.ndarray, line: np.ndarray, form: np.ndarray) -> None:
    """A measured line's density is exp(−form[1] − form[2] (form[3] + form[4] s)²) form[0] at a node s."""
    for lane in range(LANES):
        # The difference u − v knows nothing of the mass, and their weighted mean holds all that they do.
        own_u = theta[5, lane] ** 2 + line[2] - line[4]
        own_v = theta[3, lane] ** 2 + line[3] - line[4]
        from_u, apart = line[0] - theta[4, lane], _F(1) / (own_u + own_v)
        mass = (own_v * from_u + own_u * line[1]) * apart
        variance = theta[2, lane] ** 2 + line[4] + own_u * own_v * apart
        form[0, lane] = np.sqrt(apart / variance) / (_ROOT_TAU * _ROOT_TAU)
        form[1, lane] = _F(0.5) * apart * (from_u - line[1]) ** 2
        form[2, lane] = _F(0.5) / variance
        form[3, lane], form[4, lane] = theta[1, lane] - mass, theta[0, lane]


@kernel(fastmath=FAST)
def _sum_objects(
    q: Quadrature,
    theta: np.ndarray,
    masses: np.ndarray,
    log_share: np.ndarray,
    lift: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` over (object, [ln scale, selected, observed], lane). `lift` is added to each ln weight."""
    scale, selected, observed = np.empty(LANES, _F), np.empty(LANES, _F), np.empty(LANES, _F)
    weight, form = np.empty(LANES, _F), np.empty((5, LANES), _F)
    for i in range(len(q.line)):
        for lane in range(LANES):
            scale[lane], selected[lane], observed[lane] = _LOWEST, _TINY, _F(0)
        for entry in range(q.first_entry[i], q.first_entry[i + 1]):
            node, log_weight = np.uintp(q.entry_node[entry]), q.entry_log_weight[entry]
            for lane in range(LANES):
                scale[lane] = max(scale[lane], log_weight + lift[node, lane])

        has_line = not np.isnan(q.line[i, 0])
        if has_line:
            _line_form(theta, q.line[i], form)
        for entry in range(q.first_entry[i], q.first_entry[i + 1]):
            node, log_weight = np.uintp(q.entry_node[entry]), q.entry_log_weight[entry]
            for lane in range(LANES):
                weight[lane] = _exp(log_weight + lift[node, lane] - scale[lane])
                selected[lane] += weight[lane]
            if has_line:
                offset = q.node_offset[node]
                for lane in range(LANES):
                    miss = form[3, lane] + form[4, lane] * offset
                    exponent = -form[1, lane] - form[2, lane] * miss * miss - log_share[node, lane]
                    observed[lane] += weight[lane] * form[0, lane] * _exp(min(exponent, _F(40)))
            for at in range(q.first_error[i], q.first_error[i + 1], 4):
                g0, g1, g2, g3 = q.error[at], q.error[at + 1], q.error[at + 2], q.error[at + 3]
                k = q.first_cell[i] + at - q.first_error[i]
                for lane in range(LANES):
                    lower = g0 * masses[node, k, lane] + g1 * masses[node, k + 1, lane]
                    upper = g2 * masses[node, k + 2, lane] + g3 * masses[node, k + 3, lane]
                    observed[lane] += weight[lane] * (lower + upper)
        for lane in range(LANES):
            out[i, 0, lane], out[i, 1, lane], out[i, 2, lane] = scale[lane], selected[lane], observed[lane]


@kernel()
def integrate(q: Quadrature, theta: np.ndarray, log_hosts: np.ndarray, out: np.ndarray) -> None:
    """Both sums of every object.

    Args:
        theta: Over (batch, parameter, lane): slope, norm, scatter, and the three of `Activity`.
        log_hosts: Over (batch, node, lane), the ln density of selected hosts; with no nodes, C is used.
        out: Over (batch, object, [ln scale, selected, observed], lane).
    """
    masses = np.empty((len(q.node_offset), len(q.log_mbh), LANES), _F)
    log_share = np.empty((len(q.node_offset), LANES), _F)
    for batch in range(len(theta)):
        _select(q, theta[batch], masses, log_share)
        lift = log_hosts[batch] if log_hosts.size else log_share
        _sum_objects(q, theta[batch], masses, log_share, lift, out[batch])
