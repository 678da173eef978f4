"""A selection on the broad line itself: cuts on its luminosity and width, or a census's completeness.

At a given virial mass, a fainter line is wider. So only a window of Eddington masses u is selected: below it
the line is too faint, and above it too narrow. With that window, the integral over u has a closed form.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from farm.inference.provenance import Input
from farm.relation import agn
from farm.relation.cuts import Cuts
from farm.relation.sample import Sample
from farm.relation.selection import Chance, MassSelection, from_cuts

#: No black hole's Eddington mass lies beyond these, so an edge there is none.
OPEN_ENDS = (-12.0, 28.0)
GREATEST_MASS = 16.0


@dataclass(frozen=True, eq=False)
class LineSelection:
    """The chance of selection: `omega` if u, blurred by a Gaussian, lies between `faint` and `narrow`.

    Attributes:
        log_mbh: The virial masses, between which all is linear. Nothing under the first is selected.
        omega: Over (depth class, log_mbh), as are `faint`, `narrow` and `blur`, which is a variance.
        ceiling: The virial mass above which nothing changes.
        on_measured: Whether the selection acts on measured lines, as cuts do, or on true ones.
        by_mass: Roughly the same selection, on true masses. It says what is absurd, and is drawn.
    """

    label: str
    log_mbh: np.ndarray
    omega: np.ndarray
    faint: np.ndarray
    narrow: np.ndarray
    blur: np.ndarray
    ceiling: float
    on_measured: bool = False
    by_mass: MassSelection | None = None
    source: Input | None = None

    def classes(self, sample: Sample) -> np.ndarray:
        """A number for each row; rows that share one share a selection."""
        return sample.depth_class

    def chance(self, members: Sample, log_mstar: np.ndarray, log_mbh: np.ndarray) -> Chance:
        """For one class of rows, at virial masses `log_mbh`. The host's mass does not matter."""
        tables = self.omega, self.faint, self.narrow, self.blur
        omega, *window = (np.interp(log_mbh, self.log_mbh, table[members.depth_class[0]]) for table in tables)
        possible = (log_mbh > self.log_mbh[0]) & (window[1] > window[0])
        return Chance(omega * possible + np.zeros_like(log_mstar), np.array(window))

    def shallower(self, dex: float) -> Self | None:
        """The selection if every line had to be brighter by `dex`; None if luminosity does not matter."""
        if (self.faint == OPEN_ENDS[0]).all():
            return None
        in_u, in_v = dex / agn.LUMINOSITY_SLOPE, dex * agn.VIRIAL_LUMINOSITY_SLOPE
        return replace(self, log_mbh=self.log_mbh + in_v, faint=self.faint + in_u, narrow=self.narrow + in_u)


Selection = MassSelection | LineSelection


def from_line_cuts(cuts: Cuts) -> LineSelection:
    """Sharp cuts on luminosity and width."""
    faint = OPEN_ENDS[0] if cuts.least_log_lbol is None else cuts.least_log_lbol - agn.LOG_EDDINGTON
    least = max(faint - 3.5, 0.0)
    if cuts.fwhm_kms:
        least = max(least, float(agn.virial_mass(agn.log_luminosity(faint), math.log10(cuts.fwhm_kms))))
    log_mbh = np.array([least, GREATEST_MASS])
    narrow = np.full(2, OPEN_ENDS[1])
    if cuts.fwhm_kms:
        above_unit_luminosity = log_mbh - agn.virial_mass(0.0, math.log10(cuts.fwhm_kms))
        narrow = agn.eddington_mass(above_unit_luminosity / agn.VIRIAL_LUMINOSITY_SLOPE)
    return LineSelection(
        label=cuts.label,
        log_mbh=log_mbh,
        omega=np.ones((1, 2)),
        faint=np.full((1, 2), faint),
        narrow=narrow[None],
        blur=np.zeros((1, 2)),
        ceiling=max(faint + 4, 9.5),
        on_measured=True,
        by_mass=from_cuts(cuts),
    )
