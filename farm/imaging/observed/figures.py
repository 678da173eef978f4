"""Figures of a real image's fit."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import AsinhNorm, Normalize
from matplotlib.figure import Figure

from farm.figures import posterior, styled_figure
from farm.imaging.observed.locate import distances
from farm.imaging.observed.result import HostFit

_MASKED = "0.75"
_CORNER_LABELS = {
    "host_mag": "Host (AB)",
    "quasar_mag": "Quasar (AB)",
    "r_eff_arcsec": r"$R_\mathrm{e}$ (arcsec)",
    "axis_ratio": "Axis ratio",
    "position_angle": "Angle (deg)",
    "sersic_index": "Sérsic index",
}


def fit_figure(fit: HostFit) -> Figure:
    """The data, the model, the data without the quasar, the residual and the radial profile."""
    best, scale = fit.best, fit.pixel_scale_arcsec
    source = "host" if fit.quasar_mag is None else "quasar"
    x, y = best.best[f"{source}_x"], best.best[f"{source}_y"]
    height, width = best.variance.shape
    extent = (-(x + 0.5) * scale, (width - x - 0.5) * scale, -(y + 0.5) * scale, (height - y - 0.5) * scale)
    used = np.isfinite(best.variance)
    noise = np.sqrt(np.nanmedian(fit.stamp.variance))
    data, model = (fit.stamp.image - best.sky_level) / noise, (best.model_image - best.sky_level) / noise
    peak = max(np.nanmax(model), 10)
    light = AsinhNorm(3, -3, peak)
    panels = {
        "Data": (data, light, "magma"),
        "Model": (model, light, "magma"),
        "Data − quasar": (np.where(used, data - best.quasar_image / noise, np.nan), light, "magma"),
        "Residual": (
            np.where(used, fit.residual / np.sqrt(best.variance), np.nan),
            Normalize(-5, 5),
            "RdBu_r",
        ),
    }
    with styled_figure(7.1, 5.6) as figure:
        grid = figure.add_gridspec(3, 4, height_ratios=(1, 0.06, 1.4))
        axes = [figure.add_subplot(grid[0, column]) for column in range(4)]
        pictures = []
        for ax, (title, (image, norm, colours)) in zip(axes, panels.items(), strict=True):
            colormap = colormaps[colours].with_extremes(bad=_MASKED)
            pictures.append(ax.imshow(image, norm=norm, cmap=colormap, extent=extent))
            ax.set(title=title, xlabel="arcsec")
            ax.tick_params(labelleft=ax is axes[0])
        axes[0].set_ylabel("arcsec")
        ticks = [0, *10.0 ** np.arange(1, np.log10(peak))]
        left, right = figure.add_subplot(grid[1, :3]), figure.add_subplot(grid[1, 3])
        figure.colorbar(pictures[0], left, orientation="horizontal", label="Light / sky noise", ticks=ticks)
        figure.colorbar(pictures[3], right, orientation="horizontal", label="Residual / error")
        _draw_profile(figure.add_subplot(grid[2, :]), fit, (x, y))
    return figure


def _draw_profile(ax: Axes, fit: HostFit, centre: tuple[float, float]) -> None:
    best, scale = fit.best, fit.pixel_scale_arcsec
    used = np.isfinite(best.variance)
    radius = distances(used.shape, centre)[used]
    # Rings are a pixel wide in the core and widen outwards.
    edges = np.unique(np.round(np.geomspace(1, min(used.shape) / 2, 28)))
    ring = np.digitize(radius, edges)
    counts = np.bincount(ring, minlength=len(edges))[: len(edges)]

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(ring, values, len(edges))[: len(edges)][counts > 0] / counts[counts > 0]

    def brightness(flux: np.ndarray) -> np.ndarray:
        return fit.zeropoint - 2.5 * np.log10(np.where(flux > 0, flux, np.nan) / scale**2)

    arcsec, error = mean(radius) * scale, np.sqrt(mean(best.variance[used]) / counts[counts > 0])
    data, quasar, host = (
        mean(image[used]) for image in (fit.stamp.image - best.sky_level, best.quasar_image, best.host_image)
    )
    points = [("Data", data, "k", "o")]
    ax.plot(arcsec, brightness(quasar + host), color="C3", label="Model")
    if fit.quasar_mag is not None:
        points.append(("Data − quasar", data - quasar, "C0", "s"))
        ax.plot(arcsec, brightness(quasar), "--", color="C1", label="Quasar")
        ax.plot(
            arcsec,
            brightness(host),
            color="C0",
            label="Host" if fit.host_detected else "Sérsic (no detection)",
        )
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


def corner_figure(fit: HostFit) -> Figure:
    """The posterior of each parameter that was free, other than the centres and the sky."""
    figure = posterior.corner_figure(fit.posterior, _CORNER_LABELS, digits=3)
    figure.text(0.96, 0.95, _verdict(fit), ha="right", va="top")
    return figure
