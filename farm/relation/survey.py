"""One sample with its own selection. A fit joins any number of them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from farm.relation.line_selection import LineSelection, Selection
from farm.relation.sample import Sample

#: Smaller errors change nothing beside the scatters, and would only refine the grids.
_LEAST_ERROR, _LEAST_VIRIAL_ERROR = 0.02, 0.05


@dataclass(frozen=True, eq=False)
class Survey:
    """Galaxies, and how AGN were found among them.

    Attributes:
        selection: None for the method that ignores it.
        virial_scatter: The part of the quoted errors that is virial scatter, dex; 0 if masses are not virial.
        is_parent: Whether the sample holds every galaxy that was searched, or only the detections.
        volume_mpc3: The comoving volume, times the share of its galaxies that were searched, if known.
    """

    sample: Sample
    selection: Selection | None
    virial_scatter: float = 0.0
    is_parent: bool = False
    volume_mpc3: float | None = None
    name: str = ""

    @property
    def least_error(self) -> float:
        """What smaller errors of either mass count as, dex."""
        return _LEAST_VIRIAL_ERROR if self.virial_scatter else _LEAST_ERROR

    @property
    def mbh_errors(self) -> np.ndarray:
        """The quoted errors' excess over the virial scatter, which the model holds already."""
        return np.sqrt(np.maximum(self.sample.mbh_errors**2 - self.virial_scatter**2, self.least_error**2))

    @property
    def models_lines(self) -> bool:
        """Whether the Eddington ratios matter to this survey."""
        return isinstance(self.selection, LineSelection) or bool(self.sample.has_line.any())

    def shallower(self, dex: float) -> Self:
        """With its luminosity limit raised by `dex`; itself if it has none."""
        selection = self.selection and self.selection.shallower(dex)
        return self if selection is None else replace(self, selection=selection)
