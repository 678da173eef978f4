"""The forward likelihood, p(m_obs | s_obs) of Li's eqs. 3–7: lays out its grids once for a catalogue."""

import math

import numpy as np
from scipy.special import expit, log_ndtr

from farm.published import PIVOT
from farm.relation.forward_kernel import LANES, NEGLIGIBLE, Quadrature, log_ratios
from farm.relation.population import Population
from farm.relation.sample import Sample
from farm.relation.selection import Selection

#: Errors are followed out to this many σ.
REACH = 6.0
#: Smaller errors change nothing beside an intrinsic scatter, and would only refine the grids.
LEAST_ERROR = 0.02
_COARSEST_MSTAR_STEP = 0.21
_MOST_HALVINGS = 5


class ForwardLikelihood:
    """ln p(m_obs | s_obs) over (object, relation), for rows of (slope, norm, scatter).

    The grids resolve scatters down to `least_scatter` and slopes up to `steepest_slope`. `refine` divides
    their steps.
    """

    def __init__(
        self,
        sample: Sample,
        selection: Selection,
        population: Population,
        least_scatter: float,
        steepest_slope: float,
        refine: int = 1,
    ) -> None:
        below, above = np.maximum(sample.mbh_errors, LEAST_ERROR).T
        narrowest = np.minimum(below, above)
        kinked = len(selection.log_mstar) > 1  # a simulated Ω, unlike that of cuts, is not smooth
        step = min(0.05 if kinked else 0.1, least_scatter, narrowest.min()) / refine
        top = max(selection.log_mbh[-1] + 1, (sample.log_mbh + REACH * above).max())
        bottom = selection.log_mbh[0]
        # Equal steps, except that they crowd toward a hard cut, where a low relation's detections pile up.
        index = np.arange(int(_in_fours((top - bottom) / step + 10))) - 5.5
        log_mbh = bottom + step * np.logaddexp(0, index)

        # Along log M★ the integrands vary on the scale of the blurred relation, divided by its slope.
        blur = np.hypot(least_scatter, np.minimum(narrowest, max(selection.sharpness, 0.12)))
        owner, log_mstar, log_weight = _stellar_nodes(sample, population, blur / steepest_slope, refine)
        nodes, entry_node = np.unique(log_mstar, return_inverse=True)
        by_node = np.argsort(entry_node, kind="stable")

        which, map_weights = selection.mix(sample.z, sample.noise)
        used, maps = np.unique(np.where(map_weights > 0, which, which[:, :1]), return_inverse=True)
        omega = np.ascontiguousarray(selection.maps(used, nodes, log_mbh) * expit(index))
        with np.errstate(divide="ignore"):
            log_omega = np.log(omega)

        first_cell = np.searchsorted(log_mbh, sample.log_mbh - REACH * below)
        counts = _in_fours(np.searchsorted(log_mbh, sample.log_mbh + REACH * above) - first_cell)
        first_cell = np.minimum(first_cell, len(log_mbh) - counts)
        of, cell = _runs(first_cell, counts)
        log_error = _log_split_normal(log_mbh[cell] - sample.log_mbh[of], below[of], above[of])

        self._log_peak = np.log(2 / (math.sqrt(math.tau) * (below + above)))[:, None]
        self._quadrature = Quadrature(
            node_offset=nodes - PIVOT,
            log_mbh=log_mbh,
            omega=np.where(omega > NEGLIGIBLE, omega, 0).astype(np.float32),
            log_omega=log_omega,
            maps=maps.reshape(-1, 4),
            map_weights=map_weights,
            first_entry=np.searchsorted(owner, np.arange(len(sample) + 1)),
            entry_node=entry_node,
            entry_object=owner,
            entry_weight=np.exp(log_weight),
            entry_log_weight=log_weight,
            by_node=by_node,
            first_by_node=np.searchsorted(entry_node[by_node], np.arange(len(nodes) + 1)),
            first_cell=first_cell,
            first_error=np.append(0, counts.cumsum()),
            error=np.exp(np.maximum(log_error, -50)).astype(np.float32),
        )

    #: How many relations to pass at a time.
    batch = LANES

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        ratios = log_ratios(self._quadrature, theta)
        ratios += self._log_peak
        return ratios


def _stellar_nodes(
    sample: Sample, population: Population, ridge_width: np.ndarray, refine: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each entry: its object, its true log M★, and ln of ψ(s) g(s_obs | s) ds scaled to peak at 1.

    Each object takes the coarsest of a family of nested lattices that resolves it, so most nodes are shared.
    """
    low, high = population.range
    below, above = np.maximum(sample.mstar_errors, LEAST_ERROR).T
    narrowest = np.minimum(below, above)
    centre = np.clip(sample.log_mstar, low, high)
    curvature = population.curvature(np.minimum(centre + np.minimum(above, 0.3), high), sample.z)
    wanted = np.minimum(1.5 / np.sqrt(narrowest**-2 + ridge_width**-2 + curvature), narrowest)
    coarsest = max(math.ceil((high - low) / _COARSEST_MSTAR_STEP), 8)
    halvings = np.clip(np.ceil(np.log2((high - low) / coarsest / wanted)), 0, _MOST_HALVINGS).astype(np.int64)
    intervals = coarsest * refine * 2**halvings

    # The mass function pulls true masses below the observed ones, by σ² times its logarithmic slope.
    pull = below**2 * (3 + population.curvature(centre, sample.z) / math.log(10))
    start = np.where(sample.is_limit, low, centre - REACH * below - pull)
    first = np.maximum(np.floor((start - low) / (high - low) * intervals), 0).astype(np.int64)
    last = np.minimum(np.ceil((centre + REACH * above - low) / (high - low) * intervals), intervals)
    owner, index = _runs(first, last.astype(np.int64) - first + 1)
    log_mstar = low + (high - low) * (index / intervals[owner])

    offset = log_mstar - sample.log_mstar[owner]
    log_weight = _log_split_normal(offset, below[owner], above[owner])
    censored = sample.is_limit[owner]
    log_weight[censored] = log_ndtr(-offset[censored] / above[owner[censored]])
    log_weight += population.log_density(log_mstar, sample.z[owner])
    # Gregory's end weights, since the population stops abruptly at both ends of its range.
    log_weight += np.log([3 / 8, 7 / 6, 23 / 24, 1])[
        np.minimum(np.minimum(index, intervals[owner] - index), 3)
    ]
    log_weight -= np.maximum.reduceat(log_weight, np.searchsorted(owner, np.arange(len(sample))))[owner]
    return owner, log_mstar, log_weight


def _log_split_normal(true_less_observed: np.ndarray, below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Peaks at 0. The upper error bar applies where the true value lies above the observed one."""
    return -0.5 * (true_less_observed / np.where(true_less_observed > 0, above, below)) ** 2


def _runs(first: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each object's run of consecutive indices, end to end, with the object that each belongs to."""
    owner = np.repeat(np.arange(len(first)), counts)
    return owner, np.arange(len(owner)) + (first - counts.cumsum() + counts)[owner]


def _in_fours(count: float | np.ndarray) -> np.ndarray:
    return 4 * np.maximum(np.ceil(np.asarray(count) / 4), 1).astype(np.int64)
