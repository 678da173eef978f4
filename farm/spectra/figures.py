"""The figures of a `broad-line` campaign: Ziparo et al. (2026), Figs. 1–2, and the false positives."""

from collections.abc import Callable, Iterator

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from farm.figures import Plot, styled_figure
from farm.job import DONE, Cells, Results
from farm.published import DRAWN
from farm.spectra.selection import INSIDE, binomial, spread

MAX_PANELS = 5
_MSTAR, _MBH = r"log $M_\star$ / M$_\odot$", r"log $M_\mathrm{BH}$ / M$_\odot$"
_EXAMPLE_DELTA_BIC = 52  # as in the paper's Fig. 1


def selection_plots(selection: xr.Dataset) -> Iterator[Plot]:
    """The maps and the false positives of a `selection` group."""
    shown = selection.isel({name: spread(selection.sizes[name], MAX_PANELS) for name in ("z", "noise")})
    caption = (
        "Probability of detecting broad Hα, with noise in erg/s/cm²/Å a channel. The solid line is the "
        f"boundary at {selection.boundary_level:.0%}, drawn where it lies within the grid; dashed lines are "
        "published relations."
    )
    if (selection.n_done == 0).any():
        caption += " Brown points have no finished spectrum."
    if shown.sizes != selection.sizes:
        caption += f" At most {MAX_PANELS} redshifts and {MAX_PANELS} depths are shown."
    yield Plot("detectability", caption, maps_figure(shown))
    yield Plot(
        "false_positives",
        "Detections in controls, which have no black hole, with 68% intervals. "
        "Redshifts and neighbouring masses are pooled.",
        false_positive_figure(selection.sel(noise=shown.noise)),
    )


def example_plots(
    results: Results, halpha_per_sfr: float, draw: Callable[[Cells, Figure], None]
) -> Iterator[Plot]:
    """One of the campaign's spectra, if any is finished."""
    if (cell := _example_cell(results, halpha_per_sfr)) is not None:
        with styled_figure() as figure:
            draw(cell, figure)
        yield Plot("example_fit", "One of the mock spectra, with its fits and their residuals.", figure)


def maps_figure(selection: xr.Dataset) -> Figure:
    """One map for each redshift (rows) and depth (columns)."""
    rows, columns = selection.sizes["z"], selection.sizes["noise"]
    width = 7.1 if columns > 1 else 4.6
    with styled_figure(width, 0.95 + rows * (min(2.7, 6 / columns) + 0.15)) as figure:
        panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
        for (row, column), axes in np.ndenumerate(panels):
            panel = selection.isel(z=row, noise=column)
            _draw_map(axes, panel)
            joint = ", " if columns < 4 else "\n"
            axes.set_title(f"z = {float(panel.z):g}{joint}noise {_power_of_ten(float(panel.noise))}")
            axes.set(xlabel=_MSTAR, ylabel=_MBH)
            axes.label_outer()
        figure.colorbar(
            axes.collections[0],
            ax=panels,
            label="probability of detecting broad Hα",
            pad=0.015,
            aspect=15 + 8 * rows,
        )
        figure.legend(
            *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3 if columns > 1 else 2
        )
    return figure


def false_positive_figure(selection: xr.Dataset) -> Figure:
    pooled = selection[["n_control_detected", "n_control_done"]].sum("z")
    # A thousand controls hold a detection or two, so neighbouring masses are pooled as well.
    pooled = pooled.coarsen(log_mstar=-(-selection.sizes["log_mstar"] // 10), boundary="pad").reduce(
        np.nansum
    )
    rates = binomial("rate", pooled.n_control_detected.values, pooled.n_control_done.values)
    with styled_figure(height_inches=3.0) as figure:
        axes = figure.subplots()
        for index, noise in enumerate(selection.noise.values):
            rate, low, high = (100 * values[index] for values in rates.values())
            label = f"noise {_power_of_ten(noise)}"
            (line,) = axes.plot(pooled.log_mstar, rate, marker="o", markersize=2.5, linewidth=1, label=label)
            axes.fill_between(pooled.log_mstar, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.set(xlabel=_MSTAR, ylabel="false positives (%)", ylim=(0, None))
        figure.legend(loc="outside right upper")
    return figure


def _draw_map(axes: Axes, panel: xr.Dataset) -> None:
    across, up = _edges(panel.log_mstar.values), _edges(panel.log_mbh.values)
    colours = colormaps["bone"].with_extremes(bad="#b8a99a")
    axes.pcolormesh(across, up, panel.p_detect.values.T, vmin=0, vmax=1, cmap=colours, rasterized=True)
    axes.plot(
        panel.log_mstar,
        panel.boundary.where(panel.boundary_flag == INSIDE),
        color="gold",
        linewidth=1.8,
        path_effects=[withStroke(linewidth=2.6, foreground="0.1")],
        label=f"{panel.boundary_level:.0%} detected",
    )
    for relation in DRAWN:
        line = relation.log_mbh(across)
        axes.plot(across, line, "--", color=relation.colour, linewidth=1.3, label=relation.label)
    axes.set(xlim=across[[0, -1]], ylim=up[[0, -1]])


def _edges(centres: np.ndarray) -> np.ndarray:
    if len(centres) == 1:
        return centres + np.array([-0.25, 0.25])
    padded = np.pad(centres, 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2


def _power_of_ten(value: float) -> str:
    mantissa, _, exponent = f"{value:.2e}".partition("e")
    return rf"${float(mantissa):g} \times 10^{{{int(exponent)}}}$"


def _example_cell(results: Results, halpha_per_sfr: float) -> Cells | None:
    """A modest detection of a wide line with about twice the narrow one's flux, or the nearest."""
    names, best, found = results.dataset().status.dims, np.inf, None
    for tile in results.tiles("delta_bic", "broad_fwhm_true_kms", "broad_luminosity_true", "sfr"):
        values = tile.values
        miss = np.abs(np.log(np.fmax(values["delta_bic"], 1) / _EXAMPLE_DELTA_BIC))
        miss += values["broad_fwhm_true_kms"] < 900
        narrow = values["sfr"].astype(float) * halpha_per_sfr
        miss += np.abs(np.log10(2 * narrow / values["broad_luminosity_true"]))
        miss[values["status"] != DONE] = np.inf
        at = np.unravel_index(np.argmin(miss), miss.shape)
        if miss[at] < best:
            best = miss[at]
            found = {
                str(name): part.start + index for name, part, index in zip(names, tile.where, at, strict=True)
            }
        if best < 0.3:
            break
    return None if found is None else results.cells(found)
