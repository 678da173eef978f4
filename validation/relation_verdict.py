"""The default relation fit: its verdicts on real samples, and its record on the tests' own simulator.

Jones et al. and Reines & Volonteri need their tables in the folder that FARM_REFERENCE_DATA names.
"""

import os
from collections import Counter
from pathlib import Path

import numpy as np

import farm
from farm.relation.options import set_up
from farm.relation.posterior import draw_posterior
from farm.relation.verdict import ANSWERS, answer_alone
from tests.relation import universe
from tests.relation.universe import Truth
from validation.harness import arguments, write_table

#: The simulator's function, the number of rows, and whether lines are measured.
COVERAGE = {
    "50 AGN, masses": (universe.detections, 50, False),
    "50 AGN, lines": (universe.detections, 50, True),
    "1,000 galaxies, masses": (universe.parent, 1000, False),
    "1,000 galaxies, lines": (universe.parent, 1000, True),
}
#: Reines & Volonteri's relation with a wide scatter, and one 1.75 dex above it.
VERDICTS = {"local": Truth(scatter=0.9, p_ac=0.35), "above": Truth(norm=7.1, scatter=0.5, p_ac=0.05)}


def posterior(table, rng, log_lbol=43.5):
    """The fit's own likelihood and sampler, without the side fits of a whole verdict."""
    overrides = {"sampler.effective_samples": 1000}
    likelihood = set_up(table, limit_lbol=log_lbol, limit_fwhm=1000, overrides=overrides).likelihood
    return likelihood, draw_posterior(likelihood, likelihood.space, likelihood.settings.sampler, rng)[0]


def coverage(name, surveys=400):
    """With truths and hosts drawn afresh: the shares of 68% and 95% intervals that hold the truth."""
    simulate, rows, lines = COVERAGE[name]
    parameters = ["slope", "norm", "scatter", *["p_ac"] * (simulate is universe.parent)]
    ranks = []
    for survey in range(surveys):
        rng = np.random.default_rng([list(COVERAGE).index(name), survey])
        table = {"log_mbh": np.inf}
        # The reader refuses masses over 10¹⁵ M☉. Choosing surveys by their data leaves coverage as it is.
        while np.any(table.get("log_mbh", 0) > 15) or np.any(table["log_mstar"] > 15):
            truth = Truth.from_prior(rng)
            table = simulate(truth, rows, rng, universe.NormalHosts.from_prior(rng), lines=lines)
        draws = posterior(table, rng)[1]
        ranks.append([np.mean(draws[key] < getattr(truth, key)) for key in parameters])
    from_middle = np.abs(np.array(ranks) - 0.5).T
    return {
        key: (np.mean(each < 0.34), np.mean(each < 0.475))
        for key, each in zip(parameters, from_middle, strict=True)
    }


def answers(name, surveys=100):
    """The share of surveys of 3,000 galaxies that give each answer, and their mean number of detections."""
    given, detections = Counter(), 0
    for survey in range(surveys):
        rng = np.random.default_rng([10 + list(VERDICTS).index(name), survey])
        table = universe.parent(
            VERDICTS[name], 3000, rng, universe.targeted_hosts, 44.0, lines=bool(survey % 2)
        )
        given[answer_alone(*posterior(table, rng, 44.0), rng)] += 1
        detections += table["detected"].sum()
    return {answer: given[answer] / surveys for answer in ANSWERS} | {"detections": detections / surveys}


def real_samples():
    """Each under Li's cuts, and under a luminosity limit that is four times deeper."""
    samples = [("jades", "jades"), ("jdeep", "jdeep")]
    fits = []
    if folder := os.environ.get("FARM_REFERENCE_DATA"):
        samples.append(("Jones et al.", Path(folder, "tables/jones2025.csv")))
        fits.append(("Reines & Volonteri", Path(folder, "tables/rv15_agn271.csv"), {"no_selection": True}))
    for name, source in samples:
        fits += [(name, source, {"limit_lbol": limit, "limit_fwhm": 1000}) for limit in (44.1, 43.5)]
    for name, source, options in fits:
        fit = farm.fit_relation(source, **options)
        row = {"sample": name, "limit": options.get("limit_lbol"), "objects": len(fit.likelihood.sample)}
        row |= {key: fit[key] for key in ("slope", "norm", "scatter")}
        row["at 1e11"] = np.median(fit.posterior["norm"] + 2 * fit.posterior["slope"])
        row |= {key: getattr(fit.verdict, key) for key in ("offset", "p_above", "scatter_needed", "answer")}
        yield row | {"flags": fit.flags}


def main():
    out = arguments(__doc__).out
    write_table(out / "relation_real.md", list(real_samples()))
    write_table(out / "relation_answers.md", [{"truth": name} | answers(name) for name in VERDICTS])
    rows = [
        {"survey": name} | {key: "{:.1%}, {:.1%}".format(*shares) for key, shares in coverage(name).items()}
        for name in COVERAGE
    ]
    write_table(out / "relation_coverage.md", rows)


if __name__ == "__main__":
    main()
