"""One spectrum with its two fits, as in Ziparo et al. (2026), Fig. 1. Mocks and real spectra share it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SINGLE, _DOUBLE = "#D55E00", "#0072B2"


@dataclass(frozen=True)
class Curves:
    """Flux densities in erg/s/cm²/Å. `broad` is the wider Gaussian of `double`, on any continuum."""

    velocity_kms: np.ndarray
    flux: np.ndarray
    error: np.ndarray
    single: np.ndarray
    double: np.ndarray
    broad: np.ndarray

    def draw(
        self, figure: Figure, title: str, detected: bool, delta_bic: float, reach_kms: float = np.inf
    ) -> None:
        shown = np.abs(self.velocity_kms) <= reach_kms
        velocity = self.velocity_kms[shown]
        # A NaN in each hole keeps the curves from being drawn across it.
        holes = np.flatnonzero(np.diff(velocity) > 1.8 * np.median(np.diff(velocity))) + 1
        exponent = int(np.floor(np.log10(np.median(self.error))))
        velocity = np.insert(velocity.astype(float), holes, np.nan)
        flux, error, single, double, broad = (
            np.insert(values[shown] / 10.0**exponent, holes, np.nan)
            for values in (self.flux, self.error, self.single, self.double, self.broad)
        )

        top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, 1])
        top.fill_between(velocity, flux - error, flux + error, step="mid", color="0.85", linewidth=0)
        top.plot(velocity, flux, drawstyle="steps-mid", color="0.2", linewidth=0.6, label="data")
        for model, colour, label in ((single, _SINGLE, "one Gaussian"), (double, _DOUBLE, "two Gaussians")):
            top.plot(velocity, model, color=colour, linewidth=1.2, label=label)
            bottom.plot(velocity, (flux - model) / error, drawstyle="steps-mid", color=colour, linewidth=0.6)
        top.plot(velocity, broad, color=_DOUBLE, linewidth=1, linestyle="--", label="the wider of the two")
        top.legend(loc="upper right")
        verdict = "broad line detected" if detected else "no broad line detected"
        top.text(
            0.02,
            0.95,
            f"{verdict}\nΔBIC = {delta_bic:,.1f}".replace("-", "−"),
            va="top",
            transform=top.transAxes,
        )
        top.set_title(title, parse_math=False)
        top.set_ylabel(rf"$F_\lambda$ ($10^{{{exponent}}}$ erg s$^{{-1}}$ cm$^{{-2}}$ Å$^{{-1}}$)")
        bottom.axhline(0, color="0.2", linewidth=0.5)
        bottom.set(xlabel="velocity from Hα (km s$^{-1}$)", ylabel="residual (σ)", xlim=velocity[[0, -1]])
