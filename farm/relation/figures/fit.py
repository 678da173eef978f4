"""Figures of a relation fit (Ziparo Figs. 4–5, Li Fig. 5)."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from farm.figures import Plot, styled_figure
from farm.figures.posterior import corner_figure
from farm.inference.posterior import QUANTILES
from farm.published import DRAWN, PIVOT, PUBLISHED, Relation
from farm.relation.agn import Activity
from farm.relation.figures.functions import function_plots
from farm.relation.fit import RelationFit
from farm.relation.latex import SYMBOLS
from farm.relation.line_selection import Selection
from farm.relation.mock import Universe
from farm.relation.population import Population
from farm.relation.sample import Sample
from farm.relation.verdict import TOLERANCE

MSTAR_LABEL, MBH_LABEL = r"$\log\,M_\star/M_\odot$", r"$\log\,M_\mathrm{BH}/M_\odot$"
#: Error bars on more objects than this only hide them.
_MOST_ERROR_BARS = 300
_MARKERS = "osD^Pv"


def fit_plots(fit: RelationFit) -> Iterator[Plot]:
    """Every figure of a fit, the most telling first."""
    yield relation_plot(fit)
    yield verdict_plot(fit)
    yield from function_plots(fit)
    yield corner_plot(fit)
    yield ratio_plot(fit)
    yield convergence_plot(fit)


def draw_sample(axes: Axes, sample: Sample, label: str = "data", marker: str = "o") -> None:
    """The detections, with arrowheads for upper limits."""
    sample = sample.detections
    few = len(sample) <= _MOST_ERROR_BARS
    measured = sample[~sample.mstar_is_limit & ~sample.mbh_is_limit]
    if few:
        errors = measured.mbh_errors.T, measured.mstar_errors.T
        axes.errorbar(measured.log_mstar, measured.log_mbh, *errors, fmt="none", ecolor="0.7", elinewidth=0.6)
    kinds = (
        (measured, marker, label.replace("$", r"\$").lstrip("_")),
        (sample[sample.mstar_is_limit], "<", r"upper limit on $M_\star$"),
        (sample[sample.mbh_is_limit], "v", r"upper limit on $M_\mathrm{BH}$"),
    )
    for rows, symbol, name in kinds:
        if len(rows):
            (points,) = axes.plot(rows.log_mstar, rows.log_mbh, symbol, label=name, zorder=3)
            points.set(color="0.15", ms=3.5 if few else 1.2, mew=0, rasterized=not few)


def draw_boundary(axes: Axes, selection: Selection | None, log_mstar: np.ndarray, z: float) -> None:
    """Where a tenth of all AGN are detected, if the selection has such a line."""
    if selection and selection.by_mass and selection.label != "none":
        boundaries = selection.by_mass.boundaries(log_mstar, np.full_like(log_mstar, z))
        label = "10% detected" + (", at each depth" if boundaries.shape[1] > 1 else "")
        axes.plot(log_mstar, boundaries, ":", color="0.3", lw=1)[0].set_label(label)


def relation_plot(fit: RelationFit) -> Plot:
    """The relation at the posterior's medians, over the data and the local relations."""
    likelihood, relation = fit.likelihood, fit.relation
    shown = likelihood.detections or likelihood.sample
    log_mstar = np.linspace(shown.log_mstar.min() - 0.6, shown.log_mstar.max() + 0.6, 80)
    every = max(fit.posterior["slope"].size // 4000, 1)
    slope, norm = (fit.posterior[name].ravel()[::every, None] for name in ("slope", "norm"))
    low, _, high = np.quantile(norm + slope * (log_mstar - PIVOT), QUANTILES, axis=0)
    middle = relation.log_mbh(log_mstar)
    with styled_figure(7.1, 4.0) as figure:
        axes = figure.subplots()
        for place, survey in enumerate(likelihood.surveys):
            label = survey.name.rpartition("/")[2] if len(likelihood.surveys) > 1 else "data"
            draw_sample(axes, survey.sample, label, _MARKERS[place % len(_MARKERS)])
            draw_boundary(axes, survey.selection, log_mstar, float(np.median(survey.sample.z)))
        label = (
            f"{likelihood.settings.method} fit"
            + f" at z = {likelihood.pivot_z:g}" * likelihood.settings.evolution
        )
        axes.plot(log_mstar, middle, color="C0", lw=2, label=label)
        axes.fill_between(
            log_mstar, low, high, color="C0", alpha=0.25, lw=0, label="68% interval of the mean"
        )
        edges = middle[:, None] + [-relation.scatter, relation.scatter]
        axes.plot(log_mstar, edges, color="C0", lw=0.7)[0].set_label("intrinsic scatter")
        for local in _locals(fit):
            line = local.log_mbh(log_mstar)
            axes.plot(log_mstar, line, "--", color=local.colour, lw=1, label=local.label)
            axes.fill_between(
                log_mstar, line - local.scatter, line + local.scatter, color=local.colour, alpha=0.09, lw=0
            )
        _draw_as_observed(axes, fit, log_mstar)
        masses = np.append(likelihood.detections.log_mbh, np.median(middle))
        axes.set(xlabel=MSTAR_LABEL, ylabel=MBH_LABEL, xlim=log_mstar[[0, -1]])
        axes.set_ylim(masses.min() - 1.3, masses.max() + 1.2)
        legend = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
        figure.legend(legend.values(), legend.keys(), loc="outside right center")
    return Plot(
        "relation", "The fitted relation over the data, and published ones with their scatter.", figure
    )


def verdict_plot(fit: RelationFit) -> Plot:
    """The offset under each assumption."""
    rows, local = fit.variation_rows(), PUBLISHED[fit.verdict.against]
    low, middle, high = np.array([row["offset"] for row in rows]).T
    with styled_figure(7.1, 1.0 + 0.28 * len(rows)) as figure:
        axes = figure.subplots()
        axes.axvspan(-TOLERANCE, TOLERANCE, color=local.colour, alpha=0.12, lw=0)
        axes.axvline(0, ls="--", color=local.colour, lw=1)
        axes.errorbar(middle, range(len(rows)), xerr=[middle - low, high - middle], fmt="o", color="C0", ms=4)
        axes.set_yticks(range(len(rows)), [row["assumption"] for row in rows])
        axes.set(ylim=(len(rows) - 0.4, -0.6))
        axes.set_xlabel(rf"offset from {local.label} at $\log\,M_\star$ = {fit.verdict.log_mstar:.1f} (dex)")
    return Plot(
        "verdict", f"The offset and its 68% interval. The band is {TOLERANCE} dex either way.", figure
    )


def corner_plot(fit: RelationFit) -> Plot:
    """The main parameters against each other."""
    scatter = "scatter_orthogonal" if fit.likelihood.settings.prior.orthogonal else "scatter"
    names = "slope", "intercept", "norm", scatter, "p_ac", "evolution"
    figure = corner_figure(fit.posterior, {name: SYMBOLS[name] for name in names})
    return Plot("corner", "The posterior, with 68% and 95% contours.", figure)


def ratio_plot(fit: RelationFit) -> Plot:
    """The mass ratio at 10⁹ M☉."""
    low, _, high = fit["log_ratio"]
    with styled_figure(4.6, 3.2) as figure:
        axes = figure.subplots()
        axes.hist(fit.posterior["log_ratio"].ravel(), 40, density=True, histtype="step", color="C0", lw=1.5)
        axes.axvspan(low, high, color="C0", alpha=0.2, lw=0, label="68% interval")
        for local in _locals(fit):
            axes.axvline(local.norm - PIVOT, ls="--", color=local.colour, lw=1, label=local.label)
        axes.set(xlabel=SYMBOLS["log_ratio"], ylabel="posterior density")
        figure.legend(loc="outside upper center", ncols=2)
    return Plot("ratio", "The posterior of the mean mass ratio.", figure)


def convergence_plot(fit: RelationFit) -> Plot:
    """The chain of the relation's parameters."""
    names, length = fit.likelihood.parameters, fit.posterior["slope"].shape[1]
    steps = np.arange(length)[:: max(length // 250, 1)]
    with styled_figure(7.1, 5.0) as figure:
        panels = figure.subplots(len(names), sharex=True)
        for axes, name in zip(panels, names, strict=True):
            walkers = fit.posterior[name][:, steps]
            axes.plot(steps, walkers.T, color="C0", alpha=0.25, lw=0.5, rasterized=True)
            axes.plot(steps, np.quantile(walkers, QUANTILES, axis=0).T, "k", lw=0.8)
            title = rf"{fit.ess[name]:.0f} effective samples, $\hat R$ = {fit.r_hat[name]:.3f}"
            axes.set(ylabel=SYMBOLS[name], xlim=steps[[0, -1]])
            axes.set_title(title, loc="right")
        panels[-1].set_xlabel("step")
    return Plot("convergence", "Each walker's path, and the 16th, 50th and 84th percentiles of all.", figure)


def _locals(fit: RelationFit) -> list[Relation]:
    return list({local.label: local for local in (*DRAWN, PUBLISHED[fit.verdict.against])}.values())


def _draw_as_observed(axes: Axes, fit: RelationFit, log_mstar: np.ndarray) -> None:
    """The mean mass of selected AGN at each observed host mass, for a single survey."""
    likelihood, survey = fit.likelihood, fit.likelihood.surveys[0]
    if len(likelihood.forward) != 1 or not len(likelihood.detections):
        return
    activity = None
    if survey.virial_scatter:
        centres = likelihood.settings.cuts.activity._asdict()
        activity = Activity(
            *(fit[name][1] if name in fit.posterior else centre for name, centre in centres.items())
        )
    hosts, z = likelihood.forward[0].hosts, float(np.median(survey.sample.z))
    error = float(np.median(likelihood.detections.mstar_errors))
    if isinstance(hosts, Population):
        true = Universe(fit.relation, activity, hosts, survey.selection, z).true_masses()
    else:
        flat = Population(flat=[max(log_mstar[0] - 1, 3), min(log_mstar[-1] + 1, 13)])
        true = Universe(fit.relation, activity, flat, survey.selection, z).true_masses()
        true = true.with_hosts(hosts.log_density(true.log_mstar), selected=not survey.is_parent)
    axes.plot(
        log_mstar, true.mean_log_mbh(log_mstar, error), "k-.", lw=1.2, label="fit as it would be observed"
    )
