"""One searched spectrum's models, to look at or to refine from Python."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from farm.spectra.drawing import Curves
from farm.spectra.search import fits, model, procedure
from farm.spectra.search.channels import Channels, Workspace, search


@dataclass(frozen=True, eq=False)
class Searched:
    """A spectrum after its search. Arrays run over `channels.fitted`, in the errors' unit.

    Attributes:
        channels: What it was searched on.
        found: Its record of `procedure.FOUND`, as an array of one.
        workspace: The compiled code's arrays, with the fitted models.
    """

    channels: Channels
    found: np.ndarray
    workspace: Workspace

    @classmethod
    def of(cls, channels: Channels, flux: np.ndarray) -> Self:
        """Search the fluxes of `channels.needed`."""
        workspace = channels.workspace()
        return cls(channels, search(channels, flux[None], workspace), workspace)

    @property
    def velocity_kms(self) -> np.ndarray:
        return self.channels.velocity_kms[self.channels.fitted]

    @property
    def flux(self) -> np.ndarray:
        return self.workspace.rows[model.FLUX].astype(float)

    @property
    def weight(self) -> np.ndarray:
        """One over the error that the search used, or 0 where it is masked."""
        return self.workspace.rows[model.WEIGHT].astype(float)

    @property
    def used(self) -> np.ndarray:
        """Which are in Hα's window, and not masked."""
        return (self.weight > 0) & (np.arange(len(self.weight)) >= self.channels.split)

    @property
    def noise(self) -> tuple[float, float]:
        """The scatter over the errors, and neighbours' correlation: 1 and 0 if they could not be measured."""
        scale, correlation = self.found["noise_scale"][0], self.found["noise_correlation"][0]
        return (1.0, 0.0) if np.isnan(scale) else (float(scale), float(correlation))

    def model(self, which: int) -> np.ndarray:
        """A copy of one of the procedure's models, as an array of one."""
        return self.workspace.models[which : which + 1].copy()

    def curve(self, fitted: np.ndarray) -> np.ndarray:
        """A model's flux density in both windows."""
        rows, whole = self.workspace.rows.copy(), fitted.copy()
        rows[model.FLUX], rows[model.WEIGHT] = 0, 1
        whole["start"], whole["stop"] = 0, rows.shape[1]
        procedure.adjust(rows, self._scratch(), whole, False)
        return -rows[model.RESIDUAL].astype(float)

    def continuum(self, fitted: np.ndarray) -> np.ndarray:
        """A model's continuum alone."""
        bare = without_broad(fitted)
        bare["value"][0, : model.OIII + 1] = 0
        return self.curve(bare)

    def curves(self, unit: float, profile: tuple[np.ndarray, np.ndarray] | None = None) -> Curves:
        """What to draw, times `unit`. A `profile` (a model, and a broad line) replaces the search's."""
        candidate = self.model(fits.CANDIDATE)
        host = without_broad(candidate)
        host, broad = profile or (host, self.curve(candidate) - self.curve(host))
        weight = np.where(self.weight > 0, self.weight, np.nan)
        error = 1 / weight / np.sqrt(1 + 2 * self.noise[1])
        drawn = (
            self.curve(self.model(fits.ALTERNATIVE)),
            self.curve(host) + broad,
            self.continuum(host) + broad,
        )
        real = self.channels.fitted >= 0
        flux, error, without, with_broad, alone = (
            unit * np.array([self.flux + 0 * weight, error, *drawn])[:, real]
        )
        return Curves(
            self.velocity_kms[real], flux, error, without, with_broad, alone, len(self.channels.oiii)
        )

    def refit(self, fitted: np.ndarray, taken: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit a model, in place, to the flux less `taken`.

        Returns its weighted residual, and as rows the derivatives by each parameter off its bounds.
        """
        rows = self.workspace.rows.copy()
        rows[model.FLUX] -= taken
        procedure.adjust(rows, self._scratch(), fitted, True)
        inside = np.arange(rows.shape[1]) >= fitted["start"][0]
        free = np.flatnonzero(np.isfinite(fitted["variance"][0]))
        return rows[model.RESIDUAL].astype(float) * inside, rows[free].astype(float)

    def _scratch(self) -> np.ndarray:
        return self.workspace.works.copy()


def without_broad(fitted: np.ndarray) -> np.ndarray:
    """A copy of a model that has no broad line."""
    bare = fitted.copy()
    for field in ("value", "low", "high"):
        bare[field][0, model.BROAD_FLUX : model.BROAD_SIGMA + 1] = 0
    return bare
