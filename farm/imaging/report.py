"""The figures and tables of a `host-bias` campaign: Berger et al.'s Figs. 4–7 and 16, and Table 2."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from farm.errors import InputError
from farm.figures import Plot, Table, styled_figure
from farm.imaging.correct.calibrator import Calibration
from farm.imaging.correct.planted import PlantedCalibration
from farm.imaging.correct.reduction import calibrations, read_corrections, summary_rows
from farm.imaging.correct.result import CATEGORIES, Correction
from farm.imaging.mocks.settings import HostBiasSettings
from farm.imaging.mocks.targets import ImageTarget
from farm.imaging.observed.figures import fit_figure
from farm.imaging.scene import FIT_FLAGS, has_flag
from farm.job import DONE, Job, Results

#: Targets in one figure, and in all figures; the tables hold every target.
PANELS, MAX_DRAWN = 12, 96
MAX_POINTS = 3000
_BLUE, _ORANGE, _GREY = "#0072B2", "#D55E00", "0.55"
_CATEGORY_COLOURS = {"A": _BLUE, "B": _ORANGE, "C": "#009E73", "D": "0.35"}


def report_parts(job: Job[HostBiasSettings], store: Results) -> Iterator[Plot | Table]:
    """The plots and tables of a campaign, finished or not."""
    settings, cube, magnitudes = job.settings, store.dataset(), job.reduce(store)["magnitudes"]
    results = read_corrections(magnitudes)
    categories = "; ".join(f"{letter}: {meaning}" for letter, meaning in CATEGORIES.items())
    yield Table(
        f"Host magnitudes corrected to {settings.truth} by the {settings.method} method. The offset is "
        f"measured − corrected, and a host is fainter than its limit. {categories}.",
        summary_rows(magnitudes),
    )
    mocks = list(calibrations(settings, store, [result.target for result in results[:MAX_DRAWN]]))
    planted = [each for each in mocks if isinstance(each, PlantedCalibration) and not each.real.message]
    yield from _real_fits(settings, planted)
    caption = (
        "How often such a host would be found in that image: planted galaxies (ticks; detected ones above), "
        "and the curve through them. The measurement or its limit is dashed."
    )
    planted = [each for each in planted if not each.shortage()]
    yield from _pages("detections", caption, planted, _draw_detections, "true magnitude", "share detected")
    corrected = [result for result in results if result.posterior][:MAX_DRAWN]
    if len(corrected) > 1:
        caption = (
            "Measured − corrected magnitudes with 68% intervals. Grey bars are the measurements' errors; "
        )
        yield Plot(
            "offsets", caption + "arrows start at limits and point faintward.", offsets_figure(corrected)
        )
    caption = (
        "The true magnitude's posterior (blue, scaled to its peak) and its CDF (black). The measurement is "
        "dashed, with its error in grey; a limit to quote is orange."
    )
    yield from _pages("posteriors", caption, corrected, _draw_posterior, "true magnitude", "probability")

    caption = (
        "Each mock's magnitude fitted with the quasar, less its true one. The blue line and band are the "
        "smooth median and scatter, the measurement is dashed, and triangles lie beyond the frame. Planted "
        "galaxies are shown, with their errors, if they were detected."
    )
    mocks = [each for each in mocks if len(each.truth)]
    yield from _pages("residuals", caption, mocks, _draw_residuals, "true magnitude", "observed − true")
    if figure := star_figure(settings, cube):
        caption = (
            "What the PSF star's own noise does to the host's magnitude: median and 68% range of the mocks."
        )
        yield Plot("psf_star", caption, figure)
    yield from _example(job, store, cube, mocks)
    yield Table(
        "Finished mocks whose fit with the quasar is flagged. A posterior that lies against a limit of the "
        "prior is usual for hosts too faint to detect. Flagged mocks stay in the correction.",
        [_flag_counts(result.target, cube) for result in results],
    )


def _real_fits(settings: HostBiasSettings, planted: Sequence[PlantedCalibration]) -> Iterator[Plot | Table]:
    """Each image's fit and its stars. A store keeps no pixels, so the images are read and fitted again."""
    absent = []
    for number, mocks in enumerate(planted, 1):
        assert isinstance(mocks.target, ImageTarget)
        try:
            fit = mocks.target.fit(settings)
        except InputError as error:
            absent.append({"target": mocks.target.label, "reason": str(error)})
            continue
        if abs((fit.host_mag_limit or fit["host_mag"][1]) - mocks.measured.mag) > mocks.measured.error / 2:
            absent.append({"target": mocks.target.label, "reason": "its files now give another result"})
            continue
        caption = f"{mocks.target.label}. {fit.answer()} PSF error: {fit.psf_error_text()}."
        yield Plot(f"fit_{number}", caption, fit_figure(fit))
    if absent:
        yield Table("Images whose fit cannot be drawn.", absent)


def _draw_detections(axes: Axes, mocks: PlantedCalibration) -> None:
    axes.axvline(mocks.measured.mag, color=_GREY, ls="--", lw=1)
    axes.plot(mocks.truth, np.where(mocks.detected, 1.05, -0.05), "|", color="0.2", ms=4, mew=0.5)
    axes.plot(mocks.grid, mocks.p_detect, color=_BLUE, lw=1.2)
    axes.set_ylim(-0.12, 1.12)
    axes.set_title(_shortened(mocks.target.label), parse_math=False)


def _pages(
    name: str, caption: str, items: Sequence[Any], draw: Callable[[Axes, Any], None], xlabel: str, ylabel: str
) -> Iterator[Plot]:
    """A panel for each item, in as many figures as that takes."""
    for start in range(0, len(items), PANELS):
        page = items[start : start + PANELS]
        columns = 2 if len(page) == 4 else min(len(page), 3)
        rows = -(-len(page) // columns)
        with styled_figure(7.1 if columns > 1 else 3.8, 0.4 + rows * (1.8 if columns > 2 else 2.5)) as figure:
            for place, item in enumerate(page):
                axes = figure.add_subplot(rows, columns, place + 1)
                draw(axes, item)
                axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
                axes.set_xlabel(xlabel if place + columns >= len(page) else "")
                axes.set_ylabel(ylabel if place % columns == 0 else "")
        number = start // PANELS + 1
        yield Plot(
            name if len(items) <= PANELS else f"{name}_{number}",
            caption if number == 1 else "Continued.",
            figure,
        )


def _shortened(label: str) -> str:
    return label if len(label) <= 28 else f"{label[:18]}…{label[-9:]}"


def _draw_posterior(axes: Axes, result: Correction) -> None:
    posterior = result.require_posterior()
    grid, error = posterior.grid, 0 if result.is_limit and result.method != "paper" else result.measured_err
    axes.axvspan(result.measured - error, result.measured + error, color="0.9", lw=0)
    axes.axvline(result.measured, color=_GREY, ls="--", lw=1)
    axes.fill_between(grid, posterior.likelihood(grid), color=_BLUE, alpha=0.35, lw=0)
    axes.plot(grid, posterior.cdf(grid), color="black", lw=1)
    if result.category == "D":
        axes.axvline(result.limit, color=_ORANGE, lw=1.2)
    low, high = posterior.quantiles([0.002, 0.998])
    low, high = min(low, result.measured - error), max(high, result.measured + error)
    margin = 0.15 * (high - low)
    axes.set(xlim=(low - margin, min(high + margin, max(grid[-1], high))), ylim=(0, 1.08))
    axes.set_title(f"{_shortened(result.target)} ({result.category})", parse_math=False)


def _draw_residuals(axes: Axes, mocks: Calibration) -> None:
    shown = np.flatnonzero(mocks.detected) if isinstance(mocks, PlantedCalibration) else slice(MAX_POINTS)
    truth, error = mocks.truth[shown], (mocks.observed - mocks.truth)[shown]
    low, high = np.quantile(error if len(error) else 0, [0.01, 0.99])
    margin = 0.15 * (high - low) + 0.01
    low, high = min(low, 0) - margin, max(high, 0) + margin
    axes.axhline(0, color=_GREY, lw=0.6)
    axes.axvline(mocks.measured.mag, color=_GREY, ls="--", lw=1)
    axes.plot(truth, error, ".", color="0.2", ms=2.5, mew=0)
    for beyond, edge, marker in ((error < low, low, "v"), (error > high, high, "^")):
        if beyond.any():
            axes.scatter(
                truth[beyond], np.full(beyond.sum(), edge), 9, "0.2", marker=marker, lw=0, clip_on=False
            )
    if isinstance(mocks, PlantedCalibration):
        axes.errorbar(truth, error, mocks.errors[shown], fmt="none", ecolor=_BLUE, elinewidth=0.4, zorder=1)
    elif not mocks.shortage():
        response = mocks.response
        bias = response.median - response.grid
        axes.fill_between(
            response.grid, bias - response.scatter, bias + response.scatter, color=_BLUE, alpha=0.25, lw=0
        )
        axes.plot(response.grid, bias, color=_BLUE, lw=1.2)
    axes.set_ylim(low, high)
    axes.set_title(_shortened(mocks.target.label), parse_math=False)


def offsets_figure(results: Sequence[Correction]) -> Figure:
    """One row a target."""
    with styled_figure(7.1, 1.1 + 0.19 * len(results)) as figure:
        axes = figure.subplots()
        axes.use_sticky_edges = False
        axes.axvline(0, color=_GREY, lw=0.6)
        for row, result in enumerate(results):
            colour = _CATEGORY_COLOURS[result.category]
            if result.category == "D":
                start = result.measured - result.limit
                axes.plot([start, start - 0.2], [row, row], color=colour, lw=1, marker="|", markevery=[0])
                axes.plot(start - 0.2, row, "<", color=colour, ms=4)
                continue
            axes.barh(row, 2 * result.measured_err, 0.7, -result.measured_err, color="0.88")
            axes.plot(result.measured - np.array(result.corrected)[::2], [row, row], color=colour, lw=1.2)
            axes.plot(result.offset, row, "o", color=colour, ms=4, mfc="white" if result.is_limit else colour)
        labels = [_shortened(result.target) for result in results]
        axes.set_yticks(range(len(results)), labels, parse_math=False, fontsize=8)
        axes.set(ylim=(len(results) - 0.4, -0.6), xlabel="measured − corrected magnitude")
        axes.tick_params(axis="y", length=0)
        keys = [
            Line2D([], [], color=_CATEGORY_COLOURS[letter], label=f"{letter}: {CATEGORIES[letter]}")
            for letter in sorted({result.category for result in results})
        ]
        figure.legend(handles=keys, loc="outside upper right", ncols=4, columnspacing=1, handlelength=1.2)
    return figure


def star_figure(settings: HostBiasSettings, cube: xr.Dataset) -> Figure | None:
    """Residual against the star's magnitude, for the first targets that differ in little else, if any."""
    alike = defaultdict(list)
    for target in settings.typed_targets:
        alike[target.filter, target.exposure_s, target.quasar_mag, target.host_mag].append(target)
    for group in alike.values():
        if len({mag for target in group for mag in settings.star_mags(target)}) < 2:
            continue
        cells = cube.sel(target=[target.label for target in group])
        done = cells["status"].values == DONE
        error, star = (
            (cells["mag_observed"] - cells[settings.truth]).values[done],
            cells["star_mag"].values[done],
        )
        if len(mags := np.unique(star)) < 2:
            continue
        low, middle, high = np.transpose([np.quantile(error[star == mag], [0.16, 0.5, 0.84]) for mag in mags])
        with styled_figure(3.8, 2.9) as figure:
            axes = figure.subplots()
            axes.axhline(0, color=_GREY, lw=0.6)
            axes.axvline(group[0].quasar_mag, color=_ORANGE, ls="--", lw=1, label="the quasar")
            axes.errorbar(mags, middle, [middle - low, high - middle], fmt="o", color=_BLUE, ms=4, lw=1)
            axes.set(xlabel="magnitude of the PSF star", ylabel="observed − true host magnitude")
            axes.legend(loc="lower left")
        return figure
    return None


def _example(
    job: Job[HostBiasSettings], store: Results, cube: xr.Dataset, calibrated: Sequence[Calibration]
) -> Iterator[Plot]:
    """The finished mock that is most like the measured host, of the first target that has one."""
    source = job.settings.source
    if not all(path.exists() for path in source.files()):  # a store away from its stamps cannot draw them
        return
    for place, mocks in enumerate(calibrated):
        distance = np.abs(cube["mag_input"][place].values - mocks.measured.mag)
        if np.isfinite(distance).any():
            with styled_figure(7.1, 2.3 if isinstance(mocks, PlantedCalibration) else 3.9) as figure:
                job.draw(store.cells({"target": place, "galaxy": np.nanargmin(distance)}), figure)
            yield Plot("mock", "The middle of one mock, and its fit.", figure)
            return


def _flag_counts(label: str, cube: xr.Dataset) -> dict[str, Any]:
    cells = cube.sel(target=label)
    flags = cells["flags"].values[(cells["status"].values == DONE) & np.isfinite(cells["mag_input"].values)]
    counts = {flag.replace("_", " "): np.count_nonzero(has_flag(flags, flag)) for flag in FIT_FLAGS}
    return {"target": label, "mocks": len(flags), **counts}
