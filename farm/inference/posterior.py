"""A posterior as named draws, and the one definition of its percentiles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import xarray as xr

#: Every posterior is quoted as `[p16, p50, p84]`.
QUANTILES = (0.16, 0.5, 0.84)


class Quantity(NamedTuple):
    """How a posterior's column is labelled in files."""

    units: str
    long_name: str


class Posterior(Mapping[str, np.ndarray]):
    """Equally weighted draws by name, such as `posterior["slope"]`.

    Args:
        draws: An array for each name, all of one shape: (draw) or (chain, draw).
    """

    def __init__(self, draws: Mapping[str, np.ndarray] | None = None) -> None:
        self._draws = dict(draws or {})

    def __getitem__(self, name: str) -> np.ndarray:
        return self._draws[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._draws)

    def __len__(self) -> int:
        return len(self._draws)

    @cached_property
    def percentiles(self) -> dict[str, np.ndarray]:
        """`[p16, p50, p84]` by name."""
        if not self:
            return {}
        rows = np.reshape(list(self.values()), (len(self), -1))
        return dict(zip(self, np.quantile(rows, QUANTILES, axis=1).T, strict=True))

    def quantiles(self, name: str, levels: ArrayLike = QUANTILES) -> np.ndarray:
        """The values of `name` below which the shares `levels`, from 0 to 1, of the draws lie."""
        return np.quantile(self[name], np.asarray(levels, float))

    def to_xarray(self, quantities: Mapping[str, Quantity] | None = None) -> xr.Dataset:
        """The draws over (chain, draw), as ArviZ names them, labelled by `quantities`."""
        import xarray as xr

        labels = {name: quantity._asdict() for name, quantity in (quantities or {}).items()}
        dims = ("chain", "draw")
        dataset = xr.Dataset({name: (dims, np.atleast_2d(self[name]), labels.get(name)) for name in self})
        return dataset.assign_coords({dim: np.arange(size) for dim, size in dataset.sizes.items()})
