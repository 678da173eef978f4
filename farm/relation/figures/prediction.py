"""Figures of what a survey would see (Li Figs. 2–4, 6 and 8)."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from farm.figures import Plot, styled_figure
from farm.published import PUBLISHED, Relation
from farm.relation.figures.fit import MBH_LABEL, MSTAR_LABEL
from farm.relation.predict import Prediction

_CONTOUR_MOCKS = 100_000


def prediction_plots(prediction: Prediction) -> Iterator[Plot]:
    with styled_figure(5.0, 3.8) as figure:
        axes = figure.subplots()
        draw_distribution(axes, prediction)
        axes.set_title(f"{prediction.relation.label} in {prediction.survey}", parse_math=False)
        axes.legend(loc="upper left")
    yield Plot("observed", "The observed distribution and its mean, beside the intrinsic relation.", figure)

    with styled_figure(7.1, 3.2) as figure:
        draw_mocks(figure.subplots(1, 2), prediction, "C0")
    yield Plot("mock", "Mock AGN in observed quantities; contours hold 68%, 95% and 99.7%.", figure)

    if prediction.has_permitted_region:
        with styled_figure(4.6, 3.4) as figure:
            draw_permitted(figure.subplots(), prediction)
        yield Plot("permitted", "Relations of this slope that give an acceptable count.", figure)


def draw_distribution(axes: Axes, prediction: Prediction) -> None:
    density, relation, log_mstar = prediction.distribution(), prediction.relation, prediction.log_mstar
    colour = _colour(relation)
    peak = float(density.max())
    shown = density.where(density > 1e-5 * peak)
    norm = LogNorm(1e-5 * peak, 20 * peak)
    mesh = axes.pcolormesh(log_mstar, density.log_mbh, shown.T, cmap="Blues", norm=norm, rasterized=True)
    axes.figure.colorbar(mesh, ax=axes, label=r"probability per dex$^2$")
    axes.plot(log_mstar, relation.log_mbh(log_mstar), "--", color=colour, label="intrinsic")
    axes.plot(log_mstar, prediction.observed_log_mbh, "k", label="mean observed")
    mean = prediction.observed_log_mbh
    axes.set(xlabel=MSTAR_LABEL, ylabel=MBH_LABEL, ylim=(min(mean.min() - 1.5, 4), mean.max() + 1))


def draw_permitted(axes: Axes, prediction: Prediction) -> None:
    region, relation = prediction.permitted_region(), prediction.relation
    low, high = prediction.settings.counts.n_obs
    coordinates = region.intercept, region.scatter
    mesh = axes.pcolormesh(*coordinates, region.n_obs.where(region.permitted), vmin=low, vmax=high)
    mesh.set_rasterized(True)
    axes.figure.colorbar(mesh, ax=axes, label=r"$N_\mathrm{obs}$")
    axes.plot(relation.intercept, relation.scatter, "*", color=_colour(relation), ms=11, mec="w", mew=0.5)
    axes.set(xlabel="intercept", ylabel="scatter (dex)")
    axes.set_title(f"{relation.label}: slope {relation.slope:.2f}", parse_math=False)


def draw_mocks(panels: Sequence[Axes], prediction: Prediction, colour: str) -> None:
    """Contours of M_BH against the Eddington ratio, and against M★."""
    from scipy.ndimage import gaussian_filter

    mock = prediction.mock(_CONTOUR_MOCKS)
    across = {"log_eddington_ratio": r"$\log\,\lambda_\mathrm{Edd}$", "log_mstar": MSTAR_LABEL}
    for axes, (name, label) in zip(panels, across.items(), strict=True):
        counts, *edges = np.histogram2d(mock[name], mock["log_mbh"], bins=60)
        counts = gaussian_filter(counts, 1.2)
        ascending = np.sort(counts.ravel())
        levels = ascending[np.searchsorted(ascending.cumsum() / counts.sum(), [0.003, 0.05, 0.32])]
        axes.contour(*((edge[1:] + edge[:-1]) / 2 for edge in edges), counts.T, levels, colors=colour)
        axes.set(xlabel=label, ylabel=MBH_LABEL)


def _colour(relation: Relation) -> str:
    """A published relation's own."""
    published = PUBLISHED.get(relation.label.lower())
    return published.colour if published else "C4"
