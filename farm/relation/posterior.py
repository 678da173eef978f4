"""Joins likelihood, prior and count constraint, and samples them."""

import numpy as np

from farm.errors import InputError
from farm.relation.counts import ExpectedCount
from farm.relation.likelihood import RelationLikelihood
from farm.relation.prior import QUANTITIES
from farm.relation.sampler import Chain, sample_posterior

#: Reported beside `QUANTITIES` under a count constraint.
COUNT_QUANTITIES = {
    "p_ac": ("1", "fraction of black holes that are unobscured broad-line AGN"),
    "n_obs": ("1", "AGN expected in the survey"),
}


def draw_posterior(
    likelihood: RelationLikelihood, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], Chain]:
    """Draws over (walker, step) by name, and the chain with its convergence figures.

    Li's active fraction enters only through the count, which is proportional to it. So it is integrated
    out of the chain exactly, and drawn afterwards for each relation.
    """
    settings = likelihood.settings
    prior, constraint = settings.prior, settings.counts
    if constraint is not None:
        if likelihood.selection is None:
            raise InputError("the count constraint needs a selection, which uncorrected does not use")
        expected = ExpectedCount(constraint, likelihood.selection, settings.population)

    def log_posterior(parameters: np.ndarray) -> np.ndarray:
        relations, log_density = prior.relations(parameters), prior.log_density(parameters)
        if constraint is not None:
            live = np.isfinite(log_density)
            low, high = constraint.allowed(expected(relations[live]))
            with np.errstate(divide="ignore"):
                log_density[live] += np.log(high - low)
        live = np.isfinite(log_density)
        log_density[live] += likelihood(relations[live])
        return log_density

    chain = sample_posterior(log_posterior, prior.bounds, prior.quantities, settings.sampler, rng)
    draws = dict(zip(QUANTITIES, np.moveaxis(chain.draws, -1, 0), strict=True))
    if constraint is not None:
        relations = np.stack([draws[name].ravel() for name in likelihood.parameters], axis=1)
        distinct, which = np.unique(relations, axis=0, return_inverse=True)
        all_active = expected(distinct)[which].reshape(draws["slope"].shape)
        draws["p_ac"] = rng.uniform(*constraint.allowed(all_active))
        draws["n_obs"] = draws["p_ac"] * all_active
    return draws, chain
