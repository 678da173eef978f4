"""Figures of a real image's fit."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import AsinhNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from farm.figures import posterior, styled_figure
from farm.imaging.observed.joint_result import JointHostFit
from farm.imaging.observed.locate import distances
from farm.imaging.observed.result import HostFit

_MASKED, _MOST_STARS = "0.75", 12
_CORNER_LABELS = {
    "host_mag": "Host (AB)",
    "quasar_mag": "Quasar (AB)",
    "r_eff_arcsec": r"$R_\mathrm{e}$ (arcsec)",
    "axis_ratio": "Axis ratio",
    "position_angle": "Angle (deg)",
    "sersic_index": "Sérsic index",
    "size_slope": "Size slope",
}


def fit_figure(fit: HostFit | JointHostFit) -> Figure:
    """The data, the model, the data without the quasar, the residual, the radial profile and the stars.

    Without a detection the model is the hostless one. Several bands get a row of images each.
    """
    if isinstance(fit, JointHostFit):
        return _bands_figure(fit)
    stars = fit.band.psfs[:_MOST_STARS] if len(fit.band.psfs) > 1 or fit.band.stars else []
    heights = [1, 0.06, 1.3, *[0.5] * bool(stars)]
    with styled_figure(7.1, 2.3 * sum(heights) + 0.4) as figure:
        grid = figure.add_gridspec(len(heights), 4, height_ratios=heights)
        axes = [figure.add_subplot(grid[0, column]) for column in range(4)]
        light, residual = draw_images(axes, fit)
        ticks = [0, *10.0 ** np.arange(1, np.log10(light.get_clim()[1]))]
        left, right = figure.add_subplot(grid[1, :3]), figure.add_subplot(grid[1, 3])
        figure.colorbar(light, left, orientation="horizontal", label="Light / sky noise", ticks=ticks)
        figure.colorbar(residual, right, orientation="horizontal", label="Residual / error")
        _draw_profile(figure.add_subplot(grid[2, :]), fit)
        if stars:
            row = grid[3, :].subgridspec(1, max(len(stars), 6))
            draw_stars([figure.add_subplot(row[place]) for place in range(len(stars))], fit)
        figure.suptitle(heading(fit), fontsize=9, parse_math=False)
    return figure


def _bands_figure(joint: JointHostFit) -> Figure:
    with styled_figure(7.1, 2.4 * len(joint.bands)) as figure:
        for row, fit in zip(
            figure.subfigures(len(joint.bands), squeeze=False)[:, 0], joint.bands.values(), strict=True
        ):
            axes = row.subplots(1, 4)
            row.colorbar(draw_images(axes, fit)[1], ax=axes, label="Residual / error", shrink=0.8, pad=0.01)
            row.suptitle(heading(fit), fontsize=9, parse_math=False, x=0.06, ha="left")
            row.text(0.9, 0.95, _verdict(fit), ha="right", va="top")
    return figure


def heading(fit: HostFit) -> str:
    """The name and the filter, and the flags."""
    name = fit.name or Path(fit.stamp.label).name
    return "  ".join(filter(None, [name, fit.filter])) + "\nFlags: " + (", ".join(fit.flags) or "none")


def _model(fit: HostFit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The data without the sky, and the quasar and the host that are shown."""
    best = fit.best
    if fit.host_detected:
        return fit.stamp.image - best.sky_level, best.quasar_image, best.host_image
    return fit.stamp.image - best.hostless.sky, best.hostless.image, np.zeros(best.variance.shape)


def _centre(fit: HostFit) -> tuple[float, float]:
    best = fit.best
    if fit.quasar_mag is None:
        return best.best["host_x"], best.best["host_y"]
    return (
        (best.best["quasar_x"], best.best["quasar_y"])
        if fit.host_detected
        else (best.hostless.x, best.hostless.y)
    )


def _reach_arcsec(fit: HostFit) -> float:
    """How far from the source the figure goes: past the host and any fitted neighbour, within the stamp."""
    x, y = fit.stamp.in_image(*_centre(fit))
    apart = [np.hypot(each["x"] - x, each["y"] - y) * fit.pixel_scale_arcsec + 0.3 for each in fit.neighbours]
    wanted = max(
        1.0, 7 * fit.measurement.appraisal.fwhm_arcsec, 4 * fit.r_eff_arcsec[1] * fit.host_detected, *apart
    )
    return min(wanted, max(fit.stamp.image.shape) * fit.pixel_scale_arcsec / 2)


def draw_images(axes: Sequence[Axes], fit: HostFit) -> tuple[AxesImage, AxesImage]:
    """Data, model, data less quasar and residual on four axes. Gives the first and the last picture."""
    (x, y), scale, variance = _centre(fit), fit.pixel_scale_arcsec, fit.best.variance
    height, width = variance.shape
    extent = (-(x + 0.5) * scale, (width - x - 0.5) * scale, -(y + 0.5) * scale, (height - y - 0.5) * scale)
    data, quasar, host = _model(fit)
    others, reach = fit.neighbour_image, _reach_arcsec(fit)
    noise = np.sqrt(np.median(variance[np.isfinite(variance)]))
    left = np.where(np.isfinite(variance), data - quasar - others, np.nan)
    light = AsinhNorm(3, -3, max(np.max(quasar + host) / noise, 10))
    hostless = "" if fit.host_detected else ", no host"
    panels = {
        "Data": (data / noise, light, "magma"),
        f"Model{hostless}": ((quasar + host + others) / noise, light, "magma"),
        "Data − quasar": (left / noise, light, "magma"),
        f"Residual{hostless}": ((left - host) / np.sqrt(variance), Normalize(-5, 5), "RdBu_r"),
    }
    pictures = []
    for ax, (title, (image, norm, colours)) in zip(axes, panels.items(), strict=True):
        colormap = colormaps[colours].with_extremes(bad=_MASKED)
        pictures.append(ax.imshow(image, norm=norm, cmap=colormap, extent=extent))
        ax.set(title=title, xlabel="arcsec", xlim=(-reach, reach), ylim=(-reach, reach))
        ax.tick_params(labelleft=ax is axes[0])
    axes[0].set_ylabel("arcsec")
    _draw_compass(axes[0], fit)
    return pictures[0], pictures[3]


def _draw_compass(ax: Axes, fit: HostFit) -> None:
    """East and north, or x and y for an image with no world coordinates."""
    world = fit.stamp.world
    names, arrows = (
        ("EN", world.compass(*np.add(_centre(fit), fit.stamp.corner))) if world else ("xy", np.eye(2))
    )
    origin = np.array([0.8, 0.2]) - 0.06 * arrows.sum(axis=1)
    for name, arrow in zip(names, arrows.T, strict=True):
        ax.annotate(
            name,
            tuple(origin),
            tuple(origin + 0.19 * arrow),
            xycoords="axes fraction",
            arrowprops={"arrowstyle": "<-", "color": "white", "lw": 0.7, "shrinkA": 0, "shrinkB": 0},
            color="white",
            fontsize=7,
            ha="center",
            va="center",
        )


def draw_stars(axes: Sequence[Axes], fit: HostFit) -> None:
    """The first stars that made the PSF, each under its pixel, and over the error of a host planted on it."""
    for place, (ax, psf, record) in enumerate(zip(axes, fit.band.psfs, fit.psfs, strict=False)):
        (x, y), half = psf.centre, _reach_arcsec(fit) / psf.pixel_scale_arcsec
        ax.imshow(psf.image / psf.image.max(), norm=AsinhNorm(1e-3, -1e-3, 1), cmap="magma")
        ax.set(xlim=(x - half, x + half), ylim=(y - half, y + half), xticks=[], yticks=[])
        ax.set_title("{x:.0f}, {y:.0f}".format(**record) if "x" in record else f"PSF {place + 1}", fontsize=6)
        if record["planted_error_mag"] is not None:
            ax.set_xlabel(f"{record['planted_error_mag']:+.2f} mag", fontsize=6)


def _draw_profile(ax: Axes, fit: HostFit) -> None:
    best, scale = fit.best, fit.pixel_scale_arcsec
    used = np.isfinite(best.variance)
    radius = distances(used.shape, _centre(fit))[used]
    # Rings are a pixel wide in the core and widen outwards.
    edges = np.unique(
        np.round(np.geomspace(1, min(min(used.shape) / 2, 1.5 * _reach_arcsec(fit) / scale), 28))
    )
    ring = np.digitize(radius, edges)
    counts = np.bincount(ring, minlength=len(edges))[: len(edges)]

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(ring, values, len(edges))[: len(edges)][counts > 0] / counts[counts > 0]

    def brightness(flux: np.ndarray) -> np.ndarray:
        return fit.zeropoint - 2.5 * np.log10(np.where(flux > 0, flux, np.nan) / scale**2)

    arcsec, error = mean(radius) * scale, np.sqrt(mean(best.variance[used]) / counts[counts > 0])
    image, *parts = _model(fit)
    data, quasar, host = (mean(part[used]) for part in (image - fit.neighbour_image, *parts))
    points = [("Data", data, "k", "o")]
    ax.plot(arcsec, brightness(quasar + host), color="C3", label="Model")
    if fit.quasar_mag is not None:
        points.append(("Data − quasar", data - quasar, "C0", "s"))
        ax.plot(arcsec, brightness(quasar), "--", color="C1", label="Quasar")
        if fit.host_detected:
            ax.plot(arcsec, brightness(host), color="C0", label="Host")
    for label, flux, colour, marker in points:
        seen = flux > error
        middle, bright, faint = (brightness(flux + sign * error)[seen] for sign in (0, 1, -1))
        bars = [middle - bright, faint - middle]
        ax.errorbar(arcsec[seen], middle, bars, fmt=marker, color=colour, ms=3, lw=0.8, label=label)
    brightest = np.nanmin(brightness(np.maximum(np.maximum(data, quasar + host), 3 * error)))
    ax.set_ylim(min(np.nanmax(brightness(error)) + 0.7, brightest + 13), brightest - 0.5)
    ax.set(xlim=(0, None), xlabel="Radius (arcsec)", ylabel="AB mag arcsec$^{-2}$")
    ax.legend(title=_verdict(fit), ncols=2, loc="upper right")


def _verdict(fit: HostFit) -> str:
    if fit.host_detected:
        return f"Host {posterior.typeset(fit.host_mag, 3)} mag"
    return f"No host detected: fainter than {fit.host_mag_limit:.2f} mag"


def corner_figure(fit: HostFit | JointHostFit) -> Figure:
    """The posterior of each parameter that was free, other than the centres and the sky."""
    if isinstance(fit, JointHostFit):
        labels = {f"host_mag_{label}": f"Host {label}".replace("$", r"\$") for label in fit.bands}
        figure = posterior.corner_figure(fit.posterior, labels | _CORNER_LABELS, digits=3)
        text = f"{fit.name or ''}\nFlags: {', '.join(fit.flags) or 'none'}"
        figure.text(0.96, 0.96, text, ha="right", va="top", parse_math=False)
        return figure
    figure = posterior.corner_figure(fit.posterior, _CORNER_LABELS, digits=3)
    figure.text(0.96, 0.96, heading(fit), ha="right", va="top", parse_math=False)
    figure.text(0.96, 0.9, _verdict(fit), ha="right", va="top")
    return figure
