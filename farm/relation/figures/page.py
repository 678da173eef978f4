"""What the page of a relation fit holds."""

from collections.abc import Iterable, Iterator

from farm.figures import Part, Table
from farm.relation.figures.fit import fit_plots
from farm.relation.fit import RelationFit


def fit_sections(fit: RelationFit) -> dict[str, Iterable[Part]]:
    """Plots and tables under their headings."""
    relation, verdict, *others = fit_plots(fit)
    caveats = [{"about": label, "finding": text} for label, text in fit.caveats()]
    functions = [plot for plot in others if plot.name.endswith("_function")]
    return {
        "Verdict": [relation, Table("", caveats), verdict, Table("", fit.variation_rows())],
        "Numbers": [*functions, *_bin_tables(fit)],
        "Posterior": [Table("", fit.parameter_rows()), *others[len(functions) :], *_check_table(fit)],
        "Surveys": [Table("", fit.survey_rows())],
    }


def _bin_tables(fit: RelationFit) -> Iterator[Table]:
    for axis, function in (("log M_BH", fit.mass_function), ("log L", fit.luminosity_function)):
        if function and function.bins:
            rows = [
                {axis: each.centre, "n": each.n, "completeness": each.completeness}
                | {"phi": [1e6 * value for value in each.phi]}
                for each in function.bins
            ]
            yield Table("Bins of 0.5 dex. phi is in units of 10⁻⁶ per Mpc³ and dex.", rows)


def _check_table(fit: RelationFit) -> Iterator[Table]:
    if fit.model_check:
        yield Table("Posterior-predictive p-values.", [fit.model_check.p_values])
