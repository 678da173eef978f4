"""Joins likelihood, prior and count constraint, and samples them."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from farm.errors import InputError
from farm.inference.chains import WALKERS, Chain, independence_chain, stretch_chain
from farm.inference.proposal import Proposal
from farm.inference.sampling import Pool
from farm.relation.counts import ExpectedCount
from farm.relation.likelihood import RelationLikelihood
from farm.relation.prior import QUANTITIES
from farm.relation.settings import FitSettings

#: Ziparo §2.4.
PAPER_STEPS, PAPER_BURN_STEPS = 20_000, 5_000
_WARM_DRAWS, _ROUND_DRAWS, _MAX_WARM_UP_ROUNDS = 200, 192, 30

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

    chain = _sample(log_posterior, settings, rng)
    draws = dict(zip(QUANTITIES, np.moveaxis(chain.draws, -1, 0), strict=True))
    if constraint is not None:
        relations = np.stack([draws[name].ravel() for name in likelihood.parameters], axis=1)
        distinct, which = np.unique(relations, axis=0, return_inverse=True)
        all_active = expected(distinct)[which].reshape(draws["slope"].shape)
        draws["p_ac"] = rng.uniform(*constraint.allowed(all_active))
        draws["n_obs"] = draws["p_ac"] * all_active
    return draws, chain


def _sample(
    log_posterior: Callable[[np.ndarray], np.ndarray], settings: FitSettings, rng: np.random.Generator
) -> Chain:
    """A chain of the `QUANTITIES`, each of which has to converge."""
    prior, sampler, watched = settings.prior, settings.sampler, range(len(QUANTITIES))
    low, high = prior.bounds.T

    def target(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parameters = low + (high - low) * places
        return log_posterior(parameters), prior.quantities(parameters)

    pool = Pool(target, Proposal.prior(len(low)), rng)
    pool.fill(_WARM_DRAWS, _ROUND_DRAWS, _MAX_WARM_UP_ROUNDS)
    if np.isfinite(pool.log_weights).sum() < 2 * WALKERS:
        raise InputError("almost no relation within the priors fits the data and the counts; widen them")
    if sampler.kind == "adaptive":
        return independence_chain(pool, watched, sampler.effective_samples, sampler.max_steps)
    # Weighted draws without replacement, since stretch moves need walkers that differ.
    distinct = np.argsort(pool.log_weights + rng.gumbel(size=len(pool.scores)))[-WALKERS:]
    start = low + (high - low) * ndtr(pool.scores[distinct])
    return stretch_chain(
        log_posterior, start, prior.quantities, watched, rng, steps=PAPER_STEPS, burn_steps=PAPER_BURN_STEPS
    )
