"""One spectrum with and without a broad line, as in Ziparo et al. (2026), Fig. 1, be it mock or real."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from farm.spectra.lines import HALPHA_ANGSTROM, OIII_ANGSTROM, velocity_kms

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_WITHOUT, _WITH = "#D55E00", "#0072B2"
_WORDS = {
    "broad": "broad line detected",
    "outflow": "an outflow, and no broad line",
    "narrow": "no broad line detected",
}


@dataclass(frozen=True)
class Curves:
    """A spectrum and its fits, as flux densities in erg/s/cm²/Å.

    Attributes:
        velocity_kms: From Hα. Any channels about [O III] come first.
        flux: The data; NaN where masked.
        error: The errors that were used.
        without: The best fit that has no broad line.
        with_broad: The best that has one.
        broad: That line alone, on the continuum.
        split: The number of channels about [O III].
    """

    velocity_kms: np.ndarray
    flux: np.ndarray
    error: np.ndarray
    without: np.ndarray
    with_broad: np.ndarray
    broad: np.ndarray
    split: int = 0

    def draw(
        self, figure: Figure, title: str, verdict: str, delta_bic: float, reach_kms: float = np.inf
    ) -> None:
        """Draw Hα out to `reach_kms`, and beside it any [O III]."""
        exponent = int(np.floor(np.log10(np.nanmedian(self.error))))
        columns = 2 if self.split else 1
        panels = figure.subplots(
            2, columns, sharex="col", height_ratios=[3, 1], width_ratios=[3, 1][:columns], squeeze=False
        )
        shown = np.flatnonzero(np.abs(self.velocity_kms) <= reach_kms)
        shown = shown[shown >= self.split]
        top, bottom = panels[:, 0]
        self._draw_window(top, bottom, shown, self.velocity_kms[shown], 10.0**exponent)
        top.plot(
            self.velocity_kms[shown],
            self.broad[shown] / 10.0**exponent,
            "--",
            color=_WITH,
            linewidth=1,
            label="that line",
        )
        top.legend(loc="upper right")
        words = f"{_WORDS[verdict]}\nΔBIC = {delta_bic:,.1f}".replace("-", "−")
        top.text(0.02, 0.95, words, va="top", transform=top.transAxes)
        top.set_title(title, parse_math=False)
        top.set_ylabel(rf"$F_\lambda$ ($10^{{{exponent}}}$ erg s$^{{-1}}$ cm$^{{-2}}$ Å$^{{-1}}$)")
        bottom.set(xlabel="velocity from Hα (km s$^{-1}$)", ylabel="residual (σ)")
        if self.split:
            offset = self.velocity_kms[: self.split] - velocity_kms(OIII_ANGSTROM)
            top, bottom = panels[:, 1]
            self._draw_window(
                top, bottom, np.arange(self.split), offset * HALPHA_ANGSTROM / OIII_ANGSTROM, 10.0**exponent
            )
            bottom.set(xlabel="from [O III]")

    def _draw_window(
        self, top: Axes, bottom: Axes, shown: np.ndarray, velocity: np.ndarray, unit: float
    ) -> None:
        flux, error = self.flux[shown] / unit, self.error[shown] / unit
        top.fill_between(velocity, flux - error, flux + error, step="mid", color="0.85", linewidth=0)
        top.plot(velocity, flux, drawstyle="steps-mid", color="0.2", linewidth=0.6, label="data")
        for curve, colour, label in (
            (self.without, _WITHOUT, "no broad line"),
            (self.with_broad, _WITH, "with one"),
        ):
            model = curve[shown] / unit
            top.plot(velocity, model, color=colour, linewidth=1.2, label=label)
            bottom.plot(velocity, (flux - model) / error, drawstyle="steps-mid", color=colour, linewidth=0.6)
        bottom.axhline(0, color="0.2", linewidth=0.5)
        bottom.set(xlim=velocity[[0, -1]])
