"""Figures of the mass function and the luminosity function, beside published ones."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes

from farm.figures import Plot, styled_figure
from farm.published import bundled_rows
from farm.relation.fit import RelationFit
from farm.relation.functions import NumberDensity

_STYLES = {"Taylor et al. 2025": "s", "Matthee et al. 2024": "D"}


def function_plots(fit: RelationFit) -> Iterator[Plot]:
    """Those of the two that the fit has."""
    kinds = (
        ("mass_function", "log_mbh", r"$\log\,M_\mathrm{BH}/M_\odot$, as quoted", (5.5, 9.5)),
        (
            "luminosity_function",
            "log_luminosity",
            r"$\log\,L_\mathrm{H\alpha,\,broad}$ (erg s$^{-1}$)",
            (41, 44.5),
        ),
    )
    for name, axis, label, span in kinds:
        if (function := getattr(fit, name)) is None:
            continue
        with styled_figure(4.6, 3.6) as figure:
            axes = figure.subplots()
            _draw_function(axes, function, span)
            _draw_published(axes, axis)
            axes.set(xlabel=label, ylabel=r"$\Phi$ (Mpc$^{-3}$ dex$^{-1}$)")
            axes.legend(loc="lower left")
        caption = f"The {name.replace('_', ' ')} of broad-line AGN. Numbers of galaxies: {function.galaxies}."
        yield Plot(name, caption, figure)


def _draw_function(axes: Axes, function: NumberDensity, span: tuple[float, float]) -> None:
    centres = [each.centre for each in function.bins]
    span = min([span[0], *np.subtract(centres, 0.3)]), max([span[1], *np.add(centres, 0.3)])
    grid, (low, middle, high) = np.array(function.grid), np.array(function.model).T
    axes.fill_between(grid, low, high, color="C0", alpha=0.25, lw=0)
    axes.plot(grid, middle, color="C0", label="model, with its 68% interval")
    if function.model_true and function.model_true != function.model:
        axes.plot(
            grid, np.array(function.model_true)[:, 1], "--", color="C0", lw=1, label="without virial scatter"
        )
    heights = [middle[(grid >= span[0]) & (grid <= span[1])].max(), 3e-4]
    if function.bins:
        low, middle, high = np.array([each.phi for each in function.bins]).T
        style = {"color": "0.1", "ms": 4, "lw": 1, "label": "corrected for completeness"}
        axes.errorbar(centres, middle, [middle - low, high - middle], fmt="o", **style)  # type: ignore[arg-type]
        heights += middle.tolist()
    axes.set(yscale="log", xlim=span, ylim=(min(min(heights) / 30, 1e-7), max(heights) * 4))


def _draw_published(axes: Axes, axis: str) -> None:
    rows = [row for row in bundled_rows("published_functions.csv") if row["axis"] == axis]
    for paper, own in groupby(rows, key=lambda row: row["paper"]):
        x, phi, below, above = np.array(
            [[row[key] for key in ("x", "phi", "err_lo", "err_hi")] for row in own], float
        ).T
        axes.errorbar(
            x, phi, [below, above], fmt=_STYLES[paper], color="0.5", mfc="w", ms=4, lw=0.8, label=paper
        )
