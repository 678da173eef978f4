"""The report on a census: its completeness, its catalogue, and the fits to inspect by eye."""

from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from farm.figures import Download, Part, Plot, Table, styled_figure
from farm.job import Results
from farm.spectra import result
from farm.spectra.census import record
from farm.spectra.census.groups import headline
from farm.spectra.completeness import Completeness
from farm.spectra.drawing import Curves

_COLUMNS, _ROWS = 3, 4
_MOST_DOUBTFUL, _MOST_LISTED = 120, 500
_WITHOUT, _WITH = "#D55E00", "#0072B2"
#: A spectrum with one of these may hide a broad line, or have the wrong redshift.
_DOUBTS = (result.RESTS_ON_SPIKE, result.RAN_TO_LIMIT, result.CENTRE_AT_LIMIT, result.POOR_FIT)
_LEGEND = (
    "Grey is the data and its errors, orange the best fit without a broad line, blue that with one, and "
    "dashed that line alone. The inset is [O III]."
)


def census_parts(results: Results, groups: Mapping[str, xr.Dataset]) -> Iterator[Part]:
    catalogue, survey = groups["catalogue"], Completeness(groups["completeness"]).like_detections()
    columns = {str(name): _as_written(values.values) for name, values in catalogue.data_vars.items()}
    yield Table("", [headline(groups)])
    if survey.names:
        caption = (
            "The survey's completeness to lines shaped like its detections. Left: by the line, with those "
            "detections. Right: by virial mass, for Eddington ratios with a scatter of 0.4 dex."
        )
        yield Plot("completeness", caption, _completeness_figure(survey, catalogue))
    yield Download("catalogue", "Every galaxy's row.", {"name": catalogue.spectrum.values, **columns})

    detections, doubtful = np.flatnonzero(catalogue.detected), _doubtful(catalogue)
    shown: tuple[str, ...] = ("z", "log_luminosity", "fwhm_kms", "log_mbh", "profile", "delta_bic", "flags")
    yield from _listing("Detections", catalogue, detections, shown)
    yield from _sheets("detections", "Detections", results, catalogue, detections)
    shown = ("z", "verdict", "delta_bic", "broad_fwhm_fit_kms", "flags")
    caption = (
        "Doubtful cases, which count as non-detections: a broad line fits but was rejected, or nothing fits"
    )
    yield from _listing(caption, catalogue, doubtful, shown)
    yield from _sheets("doubtful", "Doubtful cases", results, catalogue, doubtful[:_MOST_DOUBTFUL])
    left_out = np.flatnonzero(catalogue.reason != "")
    yield from _listing("Files that were left out", catalogue, left_out, ("verdict", "reason"))


def _as_written(values: np.ndarray) -> np.ndarray:
    """Whole numbers, such as a table's identifiers, without a decimal point."""
    whole = values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values % 1 == 0).all()
    return values.astype(int) if whole else values


def _doubtful(catalogue: xr.Dataset) -> np.ndarray:
    """Non-detections that deserve a look, those with the most evidence of a broad line first."""
    flagged = [any(flag in _DOUBTS for flag in flags.split()) for flags in catalogue.flags.values.tolist()]
    delta_bic = catalogue.delta_bic.values
    places = np.flatnonzero(
        catalogue.usable.values & ~catalogue.detected.values & ((delta_bic > 0) | flagged)
    )
    return places[np.argsort(-delta_bic[places], kind="stable")]


def _listing(
    caption: str, catalogue: xr.Dataset, places: np.ndarray, names: tuple[str, ...]
) -> Iterator[Table]:
    if len(places) > _MOST_LISTED:
        caption += f" (the first {_MOST_LISTED} of {len(places):,})"
    columns = {"name": catalogue.spectrum.values} | {name: catalogue[name].values for name in names}
    if rows := [{name: values[at] for name, values in columns.items()} for at in places[:_MOST_LISTED]]:
        yield Table(caption, rows)


def _completeness_figure(survey: Completeness, catalogue: xr.Dataset) -> Figure:
    depths = catalogue.depth.values[np.isfinite(catalogue.depth.values)]
    grid = survey.dataset.log_luminosity.values
    low, high = (depths.min() - 0.7, depths.max() + 1.5) if depths.size else (grid[0] - 0.5, grid[-1] + 0.5)
    high = np.fmax.reduce(catalogue.log_luminosity.values + 0.2, initial=high)
    luminosities, widths = np.linspace(low, high, 150), np.geomspace(300, 12_000, 150)
    with styled_figure(7.1, 3.1) as figure:
        by_line, by_mass = figure.subplots(1, 2, width_ratios=[5, 4])
        shares = survey.p_detect(luminosities, widths[:, None])
        shading = by_line.pcolormesh(
            luminosities, widths, shares, vmin=0, vmax=1, cmap="Blues", rasterized=True
        )
        figure.colorbar(shading, ax=by_line, label="share found")
        by_line.plot(
            catalogue.log_luminosity, catalogue.fwhm_kms, "o", color=_WITHOUT, mec="white", mew=0.5, ms=4
        )
        by_line.set(
            xlabel=r"$\log L_{\rm H\alpha}$ (erg s$^{-1}$)", ylabel="FWHM (km s$^{-1}$)", yscale="log"
        )
        by_line.set_yticks([500, 1000, 2000, 4000, 8000], ["500", "1,000", "2,000", "4,000", "8,000"])
        by_line.minorticks_off()
        masses = np.linspace(4.5, 10, 111)
        for mean, style in ((-2.0, ":"), (-1.0, "-"), (0.0, "--")):
            label = rf"$\log\lambda_{{\rm Edd}} = {mean:g}$"
            by_mass.plot(
                masses, survey.against_mass(masses, log_eddington_mean=mean), style, c=_WITH, label=label
            )
        by_mass.set(
            xlabel=r"$\log M_{\rm BH}$ (M$_\odot$)", ylabel="share found", xlim=(4.5, 10), ylim=(0, 1.02)
        )
        by_mass.legend(loc="upper left", handlelength=1.5)
    return figure


def _sheets(
    stem: str, caption: str, results: Results, catalogue: xr.Dataset, places: np.ndarray
) -> Iterator[Plot]:
    """The galaxies' fits, a dozen to a figure."""
    curves = _curves(results, places)
    for number, start in enumerate(range(0, len(places), _COLUMNS * _ROWS), 1):
        here = places[start : start + _COLUMNS * _ROWS]
        rows = -(-len(here) // _COLUMNS)
        height = 1.9 * rows + 0.4
        with styled_figure(9, height) as figure:
            figure.set_layout_engine(None)  # which would take longer than all the drawing
            figure.subplots_adjust(0.02, 0.55 / height, 0.98, 1 - 0.25 / height, 0.06, 0.36)
            figure.supxlabel("velocity from Hα (km s$^{-1}$)", fontsize=9, y=0.05 / height)
            for panel, place in enumerate(here, 1):
                galaxy = catalogue.isel(spectrum=place)
                _panel(figure.add_subplot(rows, _COLUMNS, panel), curves[place], galaxy)
        span = f"{start + 1} to {start + len(here)}"
        yield Plot(f"{stem}-{number}", f"{caption} {span}. {_LEGEND if number == 1 else ''}", figure)


def _curves(results: Results, places: np.ndarray) -> dict[int, Curves]:
    found: dict[int, Curves] = {}
    names = ("noise", *(variable.name for variable in record.DRAWING))
    for tile in results.tiles(*names, cube="spectra") if len(places) else ():
        span = tile.where[0]
        for place in places[(places >= span.start) & (places < span.stop)].tolist():
            found[place] = record.curves({name: tile.values[name][place - span.start] for name in names})
    return found


def _panel(axes: Axes, curves: Curves, galaxy: xr.Dataset) -> None:
    fwhm_kms = float(galaxy.fwhm_kms if galaxy.detected else galaxy.broad_fwhm_fit_kms)
    halpha = np.arange(curves.split, len(curves.flux))
    velocity = curves.velocity_kms[halpha]
    reach_kms = max(3000, 2 * fwhm_kms, 10 * np.median(np.diff(velocity)))
    shown = halpha[np.abs(velocity) < reach_kms]
    _draw(axes, curves, shown)
    axes.plot(curves.velocity_kms[shown], curves.broad[shown], "--", color=_WITH, linewidth=0.8)
    # The wings are what is judged, so a tall narrow line may run off the top.
    level, noise = curves.broad[shown].min(), np.nanmedian(curves.error[shown])
    top = min(curves.with_broad[shown].max() - level, 3 * np.ptp(curves.broad[shown]))
    axes.set_ylim(level - 3 * noise, level + 1.1 * top + 5 * noise)
    name = str(galaxy.spectrum.item())
    axes.locator_params(axis="x", nbins=5)
    axes.set_title(
        name if len(name) <= 48 else f"{name[:20]}…{name[-27:]}", parse_math=False, fontsize=7, y=1, pad=3
    )
    words = f"{galaxy.verdict.item()}\nΔBIC {float(galaxy.delta_bic):,.0f}\n{fwhm_kms:,.0f} km/s"
    axes.text(0.03, 0.95, words, va="top", fontsize=7, transform=axes.transAxes)
    if curves.split:
        inset = axes.inset_axes((0.7, 0.58, 0.28, 0.38), xticks=[])
        _draw(inset, curves, np.arange(curves.split // 3, curves.split))


def _draw(axes: Axes, curves: Curves, shown: np.ndarray) -> None:
    velocity, flux, error = curves.velocity_kms[shown], curves.flux[shown], curves.error[shown]
    axes.fill_between(velocity, flux - error, flux + error, step="mid", color="0.85", linewidth=0)
    axes.plot(velocity, flux, drawstyle="steps-mid", color="0.2", linewidth=0.6)
    axes.plot(velocity, curves.without[shown], color=_WITHOUT, linewidth=0.9)
    axes.plot(velocity, curves.with_broad[shown], color=_WITH, linewidth=0.9)
    axes.set(xlim=velocity[[0, -1]], yticks=[])
