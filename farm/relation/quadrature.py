"""Lays out the kernel's grids for objects that share a selection and a redshift, and runs it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from farm.published import PIVOT
from farm.relation.agn import Activity
from farm.relation.forward_kernel import LANES, LOG_ZERO, Quadrature, integrate
from farm.relation.line_selection import OPEN_ENDS, Selection
from farm.relation.nodes import REACH, Entries, log_error, runs
from farm.relation.sample import Sample

#: Parameters by name, each with one value for every set.
Values = Mapping[str, np.ndarray]
#: With evolution, objects within this of each other in log(1 + z) share their mean.
REDSHIFT_BIN = 0.03


class Cells(NamedTuple):
    """The middles and widths of a grid in log M_BH. The last cell starts at its `log_mbh` and has no end."""

    log_mbh: np.ndarray
    widths: np.ndarray


def mass_cells(selection: Selection, step: float, top: float) -> Cells:
    """Equal steps, but crowded toward the selection's floor, where a low relation's AGN pile up."""
    bottom = selection.log_mbh[0]
    index = np.arange(4 * math.ceil(((max(top, selection.ceiling) - bottom) / step + 7) / 4)) - 5.5
    log_mbh, widths = bottom + step * np.logaddexp(0, index), step * expit(index)
    log_mbh[-1], widths[-1] = log_mbh[-2] + step / 2, 1.0
    return Cells(log_mbh, widths)


class Measurements(NamedTuple):
    """What is known of each object's black hole: a mass with its errors, or a `line`, or (NaN) nothing."""

    log_mbh: np.ndarray
    errors: np.ndarray
    is_limit: np.ndarray
    line: np.ndarray

    @classmethod
    def none(cls, count: int) -> "Measurements":
        """For objects of which only the chance of selection is wanted."""
        return cls(
            np.full(count, np.nan), np.ones((count, 2)), np.zeros(count, bool), np.full((count, 5), np.nan)
        )


@dataclass(frozen=True, eq=False)
class Stratum:
    """Objects that share a selection. `epoch` is their log(1 + z), less that at which `norm` applies."""

    quadrature: Quadrature
    epoch: float


def lay_out(
    entries: Entries,
    measured: Measurements,
    selection: Selection,
    members: Sample,
    cells: Cells,
    pivot_z: float,
    blur: Sequence[float] = (0, 0, 0),
) -> Stratum:
    """The stratum of objects with these entries and measurements, and the selection of `members`."""
    nodes, entry_node = np.unique(entries.log_mstar, return_inverse=True)
    omega, window = selection.chance(members, nodes[:, None], cells.log_mbh)
    with np.errstate(divide="ignore"):
        log_omega = np.maximum(np.log(omega * cells.widths), LOG_ZERO)
    if window is not None:
        window[1, -1] = OPEN_ENDS[1]  # in the endless cell, no line is too narrow
    first_cell, counts, error = _errors(measured, cells.log_mbh)
    quadrature = Quadrature(
        node_offset=_single(nodes - PIVOT),
        log_mbh=_single(cells.log_mbh),
        log_omega=_single(log_omega),
        window=_single(np.empty((3, 0)) if window is None else window),
        blur=_single(np.array(blur)),
        first_entry=np.searchsorted(entries.owner, np.arange(len(counts) + 1)),
        entry_node=entry_node,
        entry_log_weight=_single(entries.log_weight),
        first_cell=first_cell,
        first_error=np.append(0, counts.cumsum()),
        error=_single(error),
        line=_single(measured.line),
    )
    return Stratum(quadrature, float(np.log10((1 + members.z) / (1 + pivot_z)).mean()))


class Integrals(NamedTuple):
    """Over (object, parameter set): ln of the chance of selection, and the density of the data given that."""

    log_selected: np.ndarray
    density: np.ndarray


def evaluate(
    strata: Sequence[Stratum],
    values: Values,
    virial: bool,
    log_hosts: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Integrals:
    """Every stratum's objects in turn. `log_hosts` gives the selected hosts' density at log M★."""
    theta = np.array([values[name] for name in ("slope", "norm", "scatter", *Activity._fields)])
    theta[3] *= virial
    count, parts = theta.shape[1], []
    for stratum in strata:
        q = stratum.quadrature
        theta[1] = values["norm"] + values["evolution"] * stratum.epoch
        hosts = log_hosts(q.node_offset[:, None] + PIVOT) if log_hosts else np.empty((0, count))
        out = np.empty((math.ceil(count / LANES), len(q.line), 3, LANES), np.float32)
        integrate(q, _in_lanes(theta), _in_lanes(hosts), out)
        parts.append(out.transpose(2, 1, 0, 3).reshape(3, len(q.line), -1)[..., :count])
    scale, selected, observed = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
    return Integrals(scale + np.log(selected), observed / selected)


def _errors(measured: Measurements, log_mbh: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each object's first cell and number of cells, and g(m_obs | m) at all of them."""
    known, (below, above) = ~np.isnan(measured.log_mbh), measured.errors.T
    lowest = np.where(measured.is_limit, -np.inf, measured.log_mbh - REACH * below)
    first = np.searchsorted(log_mbh, lowest)
    counts = known * _in_fours(np.searchsorted(log_mbh, measured.log_mbh + REACH * above) - first)
    first = np.minimum(first, len(log_mbh) - counts)
    owner, cell = runs(first, counts)
    offset = log_mbh[cell] - measured.log_mbh[owner]
    log_density = log_error(offset, below[owner], above[owner], measured.is_limit[owner])
    return first, counts, np.exp(np.maximum(log_density, -50))


def _in_lanes(rows: np.ndarray) -> np.ndarray:
    """From (row, parameter set) to (batch, row, lane), with the last set repeated to fill the lanes."""
    batches = math.ceil(rows.shape[1] / LANES)
    filled = np.take(rows, np.arange(batches * LANES), axis=1, mode="clip")
    return _single(filled.reshape(len(rows), batches, LANES).swapaxes(0, 1))


def _single(values: np.ndarray) -> np.ndarray:
    return np.array(values, np.float32, order="C")


def _in_fours(count: np.ndarray) -> np.ndarray:
    return 4 * np.maximum(np.ceil(count / 4), 1).astype(np.int64)
