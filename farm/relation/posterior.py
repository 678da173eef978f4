"""Joins likelihood, prior and count constraint, and samples them."""

from functools import partial

import numpy as np
from scipy.special import ndtr

from farm.errors import InputError
from farm.inference.chains import WALKERS, Chain, independence_chain, stretch_chain
from farm.inference.proposal import Proposal
from farm.inference.sampling import Pool
from farm.relation.likelihood import RelationLikelihood
from farm.relation.parameters import RELATION, Parameters
from farm.relation.prior import QUANTITIES
from farm.relation.settings import Sampler

#: Ziparo §2.4.
PAPER_STEPS, PAPER_BURN_STEPS = 20_000, 5_000
_WARM_DRAWS, _ROUND_DRAWS_A_DIMENSION, _MAX_WARM_UP_ROUNDS = 200, 64, 40
#: Nuisance parameters give a posterior a long curved tail toward low, wide relations. A proposal finds it
#: if it first learns this power of the posterior, and a chain reaches it with so many samples a dimension.
_TEMPER, _LEAST_SAMPLES_A_DIMENSION = 0.5, 125

Draws = dict[str, np.ndarray]


def log_posterior(likelihood: RelationLikelihood, values: Draws) -> np.ndarray:
    """ln L, the count constraint, and all of the prior that the map from the unit cube does not hold.

    Li's active fraction enters only through the count, which is proportional to it. So it is integrated
    out exactly.
    """
    settings = likelihood.settings
    log_density = settings.prior.log_density(values)
    live = np.isfinite(log_density)
    if settings.counts and likelihood.expected and live.any():
        low, high = settings.counts.allowed(likelihood.expected(subset(values, live)))
        with np.errstate(divide="ignore"):
            log_density[live] += np.log(high - low)
        live = np.isfinite(log_density)
    log_density[live] += likelihood.total(subset(values, live))
    return log_density


def draw_posterior(
    likelihood: RelationLikelihood, space: Parameters, sampler: Sampler, rng: np.random.Generator
) -> tuple[Draws, Chain]:
    """Draws of every parameter over (walker, step), and the chain, which holds the `reported` ones first."""
    watched = reported(space)
    names = list(dict.fromkeys([*watched, *space.at(np.empty((0, len(space.free))))]))

    def target(places: np.ndarray, power: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        values = space.at(places)
        return power * log_posterior(likelihood, values), np.column_stack([values[name] for name in names])

    dimensions, wanted = len(space.free), sampler.effective_samples
    proposal, round_draws = Proposal.prior(dimensions), _ROUND_DRAWS_A_DIMENSION * max(dimensions, 3)
    if dimensions > len(RELATION):
        broad = Pool(partial(target, power=_TEMPER), proposal, rng)
        broad.fill(1.5 * _WARM_DRAWS, round_draws, _MAX_WARM_UP_ROUNDS)
        proposal, wanted = broad.proposal, max(wanted, _LEAST_SAMPLES_A_DIMENSION * dimensions)
    pool = Pool(target, proposal, rng)
    pool.fill(_WARM_DRAWS, round_draws, _MAX_WARM_UP_ROUNDS)
    if np.isfinite(pool.log_weights).sum() < 2 * WALKERS:
        raise InputError("almost no relation within the priors fits the data and the counts; widen them")
    if sampler.kind == "adaptive":
        chain = independence_chain(pool, range(len(watched)), wanted, sampler.max_steps)
    else:
        chain = _papers_chain(pool, space, names, rng)
    return dict(zip(names, np.moveaxis(chain.draws, -1, 0), strict=True)), chain


def reported(space: Parameters) -> list[str]:
    """The quantities that a fit gives, each of which has to converge."""
    relation = list(QUANTITIES) if "slope" in space.free else []
    return relation + [name for name in space.free if name not in relation and not name.startswith("host_")]


def counted(likelihood: RelationLikelihood, draws: Draws, rng: np.random.Generator) -> Draws:
    """Under a count constraint, an active fraction for each draw, and the number of AGN that it gives."""
    if likelihood.settings.counts is None or likelihood.expected is None:
        return {}
    _, distinct, which = np.unique(draws["slope"], return_index=True, return_inverse=True)
    all_active = likelihood.expected(subset(draws, distinct))[which].reshape(draws["slope"].shape)
    p_ac = rng.uniform(*likelihood.settings.counts.allowed(all_active))
    return {"p_ac": p_ac, "n_obs": p_ac * all_active}


def subset(draws: Draws, which: np.ndarray) -> Draws:
    """Some of the draws, as one row."""
    return {name: values.ravel()[which] for name, values in draws.items()}


def thinned(draws: Draws, most: int) -> Draws:
    """At most that many draws, evenly spread."""
    size = draws["slope"].size
    return subset(draws, np.linspace(0, size - 1, min(most, size)).astype(int))


def _papers_chain(pool: Pool, space: Parameters, names: list[str], rng: np.random.Generator) -> Chain:
    def log_probability(places: np.ndarray) -> np.ndarray:
        inside = ((places > 0) & (places < 1)).all(axis=1)
        return np.where(inside, pool.target(np.clip(places, 1e-9, 1 - 1e-9))[0], -np.inf)

    def rows(places: np.ndarray) -> np.ndarray:
        values = space.at(places)
        return np.column_stack([values[name] for name in names])

    # Weighted draws without replacement, since stretch moves need walkers that differ.
    distinct = np.argsort(pool.log_weights + rng.gumbel(size=len(pool.scores)))[-WALKERS:]
    start, watched = ndtr(pool.scores[distinct]), range(len(reported(space)))
    return stretch_chain(
        log_probability, start, rows, watched, rng, steps=PAPER_STEPS, burn_steps=PAPER_BURN_STEPS
    )
