"""Figures of a relation fit (Ziparo Figs. 4–5, Li Fig. 5)."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from farm.figures import Plot, styled_figure
from farm.figures.posterior import corner_figure
from farm.inference.posterior import QUANTILES
from farm.published import DRAWN, PIVOT
from farm.relation.fit import RelationFit
from farm.relation.mock import true_masses
from farm.relation.sample import Sample

MSTAR_LABEL, MBH_LABEL = r"$\log\,M_\star/M_\odot$", r"$\log\,M_\mathrm{BH}/M_\odot$"
LABELS = {
    "slope": "slope",
    "intercept": "intercept",
    "norm": r"$\log\,M_\mathrm{BH}$ at $10^9\,M_\odot$",
    "scatter": "scatter (dex)",
    "scatter_orthogonal": "orthogonal scatter (dex)",
    "p_ac": r"$p_\mathrm{ac}$",
}
#: Error bars on more objects than this only hide them.
_MOST_ERROR_BARS = 300


def fit_plots(fit: RelationFit) -> Iterator[Plot]:
    yield relation_plot(fit)
    yield corner_plot(fit)
    yield ratio_plot(fit)
    yield convergence_plot(fit)


def draw_sample(axes: Axes, sample: Sample, label: str = "data") -> None:
    measured, limit = ~sample.is_limit, sample.is_limit
    if len(sample) <= _MOST_ERROR_BARS:
        errors = sample.mbh_errors[measured].T, sample.mstar_errors[measured].T
        places = sample.log_mstar[measured], sample.log_mbh[measured]
        axes.errorbar(*places, *errors, fmt="none", ecolor="0.7", elinewidth=0.6)
    size = 3.5 if len(sample) <= _MOST_ERROR_BARS else 1.2
    for rows, marker, name in ((measured, "o", label), (limit, "<", r"upper limit on $M_\star$")):
        if rows.any():
            (points,) = axes.plot(sample.log_mstar[rows], sample.log_mbh[rows], marker, label=name, zorder=3)
            points.set(color="0.15", ms=size, mew=0, rasterized=len(sample) > _MOST_ERROR_BARS)


def relation_plot(fit: RelationFit) -> Plot:
    sample, selection, relation = fit.likelihood.sample, fit.likelihood.selection, fit.relation
    log_mstar = np.linspace(sample.log_mstar.min() - 0.6, sample.log_mstar.max() + 0.6, 80)
    every = max(fit.posterior["slope"].size // 4000, 1)
    slope, norm = (fit.posterior[name].ravel()[::every, None] for name in ("slope", "norm"))
    low, middle, high = np.quantile(norm + slope * (log_mstar - PIVOT), QUANTILES, axis=0)
    with styled_figure(7.1, 4.0) as figure:
        axes = figure.subplots()
        draw_sample(axes, sample)
        axes.plot(log_mstar, middle, color="C0", lw=2, label=f"{fit.likelihood.settings.method} fit")
        axes.fill_between(
            log_mstar, low, high, color="C0", alpha=0.25, lw=0, label="68% interval of the mean"
        )
        edges = middle[:, None] + [-relation.scatter, relation.scatter]
        axes.plot(log_mstar, edges, color="C0", lw=0.7)[0].set_label("intrinsic scatter")
        for published in DRAWN:
            axes.plot(
                log_mstar,
                published.log_mbh(log_mstar),
                "--",
                color=published.colour,
                lw=1,
                label=published.label,
            )
        if selection is not None:
            boundaries = selection.boundaries(log_mstar, np.full_like(log_mstar, np.median(sample.z)))
            label = "10% detected" + (", at each depth" if boundaries.shape[1] > 1 else "")
            axes.plot(log_mstar, boundaries, ":", color="0.3", lw=1)[0].set_label(label)
        if (settings := fit.likelihood.settings).method == "forward":
            true = true_masses(relation, settings.population, selection, float(np.median(sample.z)))
            expected = true.mean_log_mbh(log_mstar, float(np.median(sample.mstar_errors)))
            axes.plot(log_mstar, expected, "k-.", lw=1.2, label="fit as it would be observed")
        bottom = min(sample.log_mbh.min() - 1.5, np.median(middle) - 1)
        axes.set(xlabel=MSTAR_LABEL, ylabel=MBH_LABEL, xlim=log_mstar[[0, -1]])
        axes.set_ylim(bottom, sample.log_mbh.max() + 1.2)
        figure.legend(loc="outside right center")
    return Plot("relation", "The fitted relation over the data, with published relations.", figure)


def corner_plot(fit: RelationFit) -> Plot:
    scatter = "scatter_orthogonal" if fit.likelihood.settings.prior.orthogonal else "scatter"
    names = "slope", "intercept", "norm", scatter, "p_ac"
    figure = corner_figure(fit.posterior, {name: LABELS[name] for name in names})
    return Plot("corner", "The posterior, with 68% and 95% contours.", figure)


def ratio_plot(fit: RelationFit) -> Plot:
    low, _, high = fit["log_ratio"]
    with styled_figure(4.6, 3.2) as figure:
        axes = figure.subplots()
        axes.hist(fit.posterior["log_ratio"].ravel(), 40, density=True, histtype="step", color="C0", lw=1.5)
        axes.axvspan(low, high, color="C0", alpha=0.2, lw=0, label="68% interval")
        for published in DRAWN:
            axes.axvline(published.norm - PIVOT, ls="--", color=published.colour, lw=1, label=published.label)
        axes.set(xlabel=r"$\log\,M_\mathrm{BH}/M_\star$ at $10^9\,M_\odot$", ylabel="posterior density")
        figure.legend(loc="outside upper center", ncols=2)
    return Plot("ratio", "The posterior of the mean mass ratio.", figure)


def convergence_plot(fit: RelationFit) -> Plot:
    names = fit.likelihood.parameters
    steps = np.arange(fit.posterior["slope"].shape[1])[:: max(fit.posterior["slope"].shape[1] // 500, 1)]
    with styled_figure(7.1, 5.0) as figure:
        panels = figure.subplots(len(names), sharex=True)
        for axes, name in zip(panels, names, strict=True):
            axes.plot(steps, fit.posterior[name][:, steps].T, color="C0", alpha=0.25, lw=0.5, rasterized=True)
            axes.plot(steps, np.quantile(fit.posterior[name][:, steps], QUANTILES, axis=0).T, "k", lw=0.8)
            title = rf"{fit.ess[name]:.0f} effective samples, $\hat R$ = {fit.r_hat[name]:.3f}"
            axes.set(ylabel=LABELS[name], xlim=steps[[0, -1]])
            axes.set_title(title, loc="right")
        panels[-1].set_xlabel("step")
    return Plot("convergence", "Each walker's path, and the 16th, 50th and 84th percentiles of all.", figure)
