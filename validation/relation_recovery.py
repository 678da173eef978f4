"""Bias and coverage of the relation fits on mock surveys, Ziparo's §3.2 among them."""

import farm
from farm.store import Store
from validation.harness import arguments, campaign, write_table

PARAMETERS = ("slope", "norm", "scatter")
FLAT = {"flat": [8.0, 11.5]}
FORWARD = {"methods": ["forward"]}
LARGE = FORWARD | {"objects": 2000, "surveys": 40, "fit.effective_samples": 300}
#: A job file and the changes to it.
STUDIES = {
    "coverage": ("recovery_coverage", {}),
    "large_flat": ("recovery_methods", LARGE | {"population": FLAT}),
    "methods": ("recovery_methods", {}),
    "ziparo": ("ziparo_recovery", {}),
}


def study(args, name):
    """Run or resume one study, and return its `recovery` group."""
    job, overrides = STUDIES[name]
    return Store.open(campaign(args, job, f"recovery_{name}", overrides)).reduction("recovery")


def rows(recovery, parameters=PARAMETERS):
    for relation in recovery.relation.values:
        for method in recovery.fitter.values:
            fits = recovery.sel(relation=relation, fitter=method)
            row = {"relation": str(relation), "method": str(method)}
            for parameter in parameters:
                one = fits.sel(parameter=parameter)
                row[f"{parameter} bias"] = f"{one.bias:+.3f} ± {one.bias_error:.3f}"
                row[f"{parameter} coverage"] = f"{one.coverage:.1%}"
            yield row | {"surveys": int(fits.surveys), "unconverged": int(fits.unconverged)}


def main():
    args = arguments(__doc__)
    for name in STUDIES:
        # Ziparo quotes the scatter across the relation.
        parameters = ("slope", "norm", "scatter_orthogonal") if name == "ziparo" else PARAMETERS
        write_table(args.out / f"recovery_{name}.md", list(rows(study(args, name), parameters)))
    for name in ("methods", "ziparo"):
        farm.report(args.out / f"recovery_{name}.zarr")


if __name__ == "__main__":
    main()
