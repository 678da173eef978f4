"""A fit as a LaTeX table."""

from collections.abc import Mapping, Sequence
from typing import Any

from farm.published import PUBLISHED
from farm.relation.verdict import Verdict
from farm.text import typeset

#: Each quantity as LaTeX and matplotlib both set it.
SYMBOLS = {
    "slope": "slope",
    "intercept": "intercept",
    "scatter": "scatter (dex)",
    "scatter_orthogonal": "orthogonal scatter (dex)",
    "norm": r"$\log\,M_\mathrm{BH}$ at $10^9\,M_\odot$",
    "log_ratio": r"$\log\,M_\mathrm{BH}/M_\star$ at $10^9\,M_\odot$",
    "evolution": r"slope with $\log(1+z)$",
    "p_ac": r"$p_\mathrm{ac}$",
    "n_obs": r"$N_\mathrm{obs}$",
    "virial_scatter": "virial scatter (dex)",
    "eddington_mean": r"mean $\log\,\lambda_\mathrm{Edd}$",
    "eddington_scatter": r"scatter of $\log\,\lambda_\mathrm{Edd}$ (dex)",
}
_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": "$<$",
        ">": "$>$",
    }
)


def latex_table(
    parameters: Sequence[tuple[str, Sequence[float], int]],
    verdict: Verdict,
    surveys: Sequence[Mapping[str, Any]],
) -> str:
    """From each parameter's name, [p16, p50, p84] and decimals, the verdict, and the surveys' rows."""
    fitted = "; ".join(f"{survey['name']}, {survey['objects']} black holes" for survey in surveys)
    local = PUBLISHED[verdict.against].label.translate(_ESCAPES)
    offset = rf"offset from {local} at $\log M_\star = {verdict.log_mstar:.1f}$ (dex)"
    rows = [
        *(rf"{SYMBOLS[name]} & {typeset(points, digits)} \\" for name, points, digits in parameters),
        r"\hline",
        rf"{offset} & {typeset(verdict.offset)} \\",
        rf"probability that it is positive & {verdict.p_above:.3f} \\",
        rf"verdict & {verdict.answer} \\",
    ]
    caption = r"The $M_\mathrm{BH}$--$M_\star$ relation, as medians and 68\% intervals: "
    caption += fitted.translate(_ESCAPES) + "."
    opening = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption}}}",
        r"\renewcommand{\arraystretch}{1.3}",
    ]
    heading = [r"\begin{tabular}{lc}", r"\hline", r"Quantity & Value \\", r"\hline"]
    return "\n".join([*opening, *heading, *rows, r"\hline", r"\end{tabular}", r"\end{table}", ""])
