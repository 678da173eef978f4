"""Ziparo et al. (2026): the fit of §3.3, the joint sample of §5, and the same objects by `forward`.

The joint sample needs tables/jones2025.csv in the folder that FARM_REFERENCE_DATA names.
"""

import csv
import os
import shutil
import tomllib
from pathlib import Path

import numpy as np

import farm
from farm.figures import save_figure
from farm.published import bundled_rows
from farm.relation.figures.fit import fit_plots
from validation.harness import JOBS, arguments, campaign, write_table

PRECISE = {"sampler.effective_samples": 20_000}
NARROW = {"prior.intercept_normal": [-4.0, 0.5]}
SHOWN = ("intercept", "slope", "scatter_orthogonal", "log_ratio")


def joint_sample(folder):
    """JADES, and the objects of Jones et al. (2025) that are not in it, each once."""
    jades = bundled_rows("jades_agn.csv")
    repeated = {f"JADES-{row['name']}" for row in jades} | {"CEERS-2782"}  # which is RUBIES-EGS-50052
    with (folder / "tables" / "jones2025.csv").open(encoding="utf-8") as file:
        others = [row for row in csv.DictReader(file) if row["name"] not in repeated]
    return jades + [{key: row[key] for key in jades[0]} for row in others]


def truncated_fits(selection):
    def row(label, catalogue, method=None, **overrides):
        fit = farm.fit_relation(
            catalogue, preset="ziparo", method=method, selection=selection, overrides=PRECISE | overrides
        )
        return {"fit": label, "objects": len(fit.likelihood.sample)} | {name: fit[name] for name in SHOWN}

    def printed(label, *values):
        return {"fit": label, "objects": None} | dict(zip(SHOWN, values, strict=False))

    yield printed(
        "JADES, paper", "-4.06 +0.50 -0.51", "1.17 +0.06 -0.06", "0.63 +0.14 -0.11", "-2.5 +0.3 -0.3"
    )
    yield row("JADES, printed priors", "jades")
    yield row("JADES, intercept prior of width 0.5", "jades", **NARROW)
    yield row("JADES, uncorrected", "jades", "uncorrected")
    if folder := os.environ.get("FARM_REFERENCE_DATA"):
        joint = joint_sample(Path(folder))
        yield printed("Joint, paper", "-4.17 +0.5 -0.5", "1.15 +0.1 -0.1", "0.76 +0.1 -0.1")
        yield row("Joint, limits dropped", joint)
        yield row("Joint, limits as measurements", joint, upper_limits="as-measured")
        yield row("The same, intercept prior of width 0.5", joint, upper_limits="as-measured", **NARROW)


def floor_test(args):
    """`jades` by `forward` with the survey's selection function, and with its grid grown 1 dex downward."""
    survey = campaign(args, "survey")
    if not (lowered := args.out / "survey_lowered.zarr").exists():
        shutil.copytree(survey, draft := lowered.with_suffix(".draft"), dirs_exist_ok=True)
        draft.rename(lowered)
    log_mbh = tomllib.loads((JOBS / "survey.toml").read_text(encoding="utf-8"))["grid"]["log_mbh"]
    below = [min(log_mbh) - step for step in (1, 0.75, 0.5, 0.25)]
    campaign(args, "survey", "survey_lowered", {"grid.log_mbh": below + log_mbh})
    return [farm.fit_relation("jades", selection=store, overrides=PRECISE) for store in (survey, lowered)]


def greatest_shift(fit, other):
    """Of any parameter's 16th, 50th or 84th percentile, in units of its posterior's σ."""
    return max(
        np.abs(np.subtract(fit[name], other[name])).max() / fit.posterior[name].std()
        for name in fit.posterior
    )


def main():
    args = arguments(__doc__)
    store = campaign(args, "ziparo")
    write_table(args.out / "ziparo_relation.md", list(truncated_fits(store)))
    fit, lowered = floor_test(args)
    names = "slope", "norm", "scatter"
    rows = [
        {
            "least log M_BH": one.likelihood.surveys[0].selection.log_mbh[0],
            **{name: one[name] for name in names},
        }
        | {"shift in σ": round(greatest_shift(fit, one), 3), "limited by the prior": one.prior_limited}
        for one in (fit, lowered)
    ]
    write_table(args.out / "jades_forward.md", rows)
    paper = farm.fit_relation("jades", preset="ziparo", selection=store, overrides=PRECISE)
    for stem, drawn in (("ziparo_figures_4_5", paper), ("jades_forward", fit)):
        for plot in fit_plots(drawn):
            save_figure(plot.figure, args.out / f"{stem}_{plot.name}.png")


if __name__ == "__main__":
    main()
