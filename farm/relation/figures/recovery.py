"""The report of a recovery campaign: bias and coverage by method and parameter."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from farm.figures import Plot, Table, styled_figure
from farm.job import DONE, Results
from farm.published import Relation
from farm.relation.figures.fit import MBH_LABEL, MSTAR_LABEL, draw_boundary, draw_sample
from farm.relation.latex import SYMBOLS
from farm.relation.line_selection import Selection
from farm.relation.parameters import RELATION
from farm.relation.sample import Sample
from farm.relation.settings import METHODS

if TYPE_CHECKING:
    import xarray as xr

    from farm.relation.job import RecoveryJob

_ANSWER_COLOURS = {
    "undecided": "0.75",
    "consistent": "#56B4E9",
    "overmassive": "#882255",
    "undermassive": "#332288",
}


def recovery_report(job: RecoveryJob, store: Results) -> Iterator[Plot | Table]:
    """Bias and coverage, each survey's error, and one survey."""
    reductions = job.reduce(store)
    cube = store.dataset().load()
    done = np.argwhere(cube.status.values == DONE)
    if len(done):
        if "verdict" in cube:
            yield _answers(reductions["recovery"])
        yield _bias_and_coverage(reductions["recovery"])
        yield _errors(cube)
        with styled_figure(4.8, 3.8) as figure:
            job.draw(store.cells({"relation": done[0, 0], "survey": done[0, 1]}), figure)
        yield Plot("example_survey", "One mock survey, with its true relation and each method's fit.", figure)
    yield Table(
        "Bias (the mean of the posterior median less the truth) and coverage of the 68% interval. "
        "norm is log M_BH at 10⁹ M☉. Any further columns are the shares of surveys that give each answer.",
        job.summarize(reductions),
    )


def draw_survey(
    axes: Axes, sample: Sample, selection: Selection, true: Relation, fits: Mapping[str, Relation]
) -> None:
    """A mock survey with its true relation and each method's fit (Ziparo Fig. 3)."""
    shown = sample.detections or sample
    log_mstar = np.linspace(shown.log_mstar.min() - 0.3, shown.log_mstar.max() + 0.3, 100)
    draw_sample(axes, sample, "detected")
    draw_boundary(axes, selection, log_mstar, sample.z[0])
    axes.plot(log_mstar, true.log_mbh(log_mstar), "k", label="true relation")
    for method, fitted in fits.items():
        axes.plot(log_mstar, fitted.log_mbh(log_mstar), "--", color=_colour(method), label=method)
    axes.set(xlabel=MSTAR_LABEL, ylabel=MBH_LABEL)
    axes.set_title(true.label, parse_math=False)
    axes.legend()


def _answers(recovery: xr.Dataset) -> Plot:
    with styled_figure(7.1, 2.9) as figure:
        panels = figure.subplots(1, recovery.sizes["fitter"], sharey=True, squeeze=False)[0]
        for axes, method in zip(panels, recovery.fitter.values, strict=True):
            bottom = np.zeros(recovery.sizes["relation"])
            for answer, colour in _ANSWER_COLOURS.items():
                shares = np.nan_to_num(recovery.answer_share.sel(fitter=method, answer=answer).values)
                axes.bar(range(len(shares)), shares, 0.6, bottom, color=colour, label=answer)
                bottom = bottom + shares
            axes.set(title=str(method), ylim=(0, 1))
            _name_relations(axes, recovery)
        panels[0].set_ylabel("share of surveys")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return Plot("answers", "How often the verdict gives each answer.", figure)


def _bias_and_coverage(recovery: xr.Dataset) -> Plot:
    with styled_figure(7.1, 4.6) as figure:
        panels = figure.subplots(2, len(RELATION), sharex=True)
        for (top, bottom), parameter in zip(panels.T, RELATION, strict=True):
            for axes, name, nominal in ((top, "bias", 0), (bottom, "coverage", 0.68)):
                axes.axhline(nominal, color="0.6", lw=0.8)
                for method, places in _places(recovery).items():
                    one = recovery.sel(fitter=method, parameter=parameter)
                    style = {"fmt": "o", "ms": 4, "color": _colour(method), "label": method}
                    axes.errorbar(places, one[name], one[f"{name}_error"], **style)
            top.set_title(SYMBOLS[parameter])
            bottom.set_ylim(-0.04, 1.04)
            _name_relations(bottom, recovery)
        panels[0, 0].set_ylabel("bias")
        panels[1, 0].set_ylabel("coverage of the 68% interval")
        figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return Plot("bias_and_coverage", "Bias and interval coverage, with their standard errors.", figure)


def _errors(cube: xr.Dataset) -> Plot:
    errors = cube.posterior.sel(quantile=0.5) - cube.truth
    across = np.linspace(-0.08, 0.08, cube.sizes["survey"])
    with styled_figure(7.1, 2.9) as figure:
        panels = figure.subplots(1, len(RELATION))
        for axes, parameter in zip(panels, RELATION, strict=True):
            axes.axhline(0, color="0.6", lw=0.8)
            for method, places in _places(cube).items():
                values = errors.sel(fitter=method, parameter=parameter).values.ravel()
                style = {"ms": 2, "mew": 0, "color": _colour(method), "label": method, "rasterized": True}
                axes.plot((places[:, None] + across).ravel(), values, "o", **style)
            axes.set_title(SYMBOLS[parameter])
            _name_relations(axes, cube)
        panels[0].set_ylabel("posterior median less the truth")
        figure.legend(
            *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, markerscale=2
        )
    return Plot("errors", "The error of each survey's fit.", figure)


def _places(dataset: xr.Dataset) -> dict[str, np.ndarray]:
    """Where each method's points stand, side by side at each relation."""
    methods, centres = dataset.fitter.values, np.arange(dataset.sizes["relation"])
    return {str(method): centres + 0.22 * (i - (len(methods) - 1) / 2) for i, method in enumerate(methods)}


def _name_relations(axes: Axes, dataset: xr.Dataset) -> None:
    names = [str(name) for name in dataset.relation.values]
    rotation = 45 if sum(map(len, names)) > 24 else 0
    axes.set_xticks(range(len(names)), names, parse_math=False, rotation=rotation)
    axes.set_xlim(-0.5, len(names) - 0.5)


def _colour(method: str) -> str:
    return f"C{list(map(str, METHODS)).index(method)}"
