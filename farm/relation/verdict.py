"""Are they overmassive? The offset from a local relation, and how far it can be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from farm.errors import InputError
from farm.inference.convergence import weighted_count
from farm.inference.posterior import QUANTILES
from farm.published import PIVOT, PUBLISHED
from farm.relation.likelihood import RelationLikelihood
from farm.relation.parameters import Normal, Parameters
from farm.relation.posterior import Draws, draw_posterior, log_posterior, thinned
from farm.relation.settings import Sampler

Answer = Literal["undecided", "consistent", "overmassive", "undermassive"]
ANSWERS: tuple[Answer, ...] = get_args(Answer)
#: An offset within this of zero, in dex, is none.
TOLERANCE = 0.5
#: How sure a verdict has to be of an offset, and how sure it has to stay under every variation.
CERTAIN, LIKELY = 0.99, 0.95

#: How far each assumption is moved either way, dex.
_VIRIAL_STEP, _EDDINGTON_STEP, _LIMIT_STEP = 0.1, 0.3, 0.1
#: A variation reweights this many draws, or is refitted if they then amount to less than this share.
_REWEIGHTED_DRAWS, _LEAST_EFFICIENCY = 1536, 0.15
_SIDE_FIT = Sampler(effective_samples=400)


class Variation(NamedTuple):
    """The `offset` as [p16, p50, p84] in dex, and `p_above`, after the `change` of one assumption."""

    change: str
    offset: list[float]
    p_above: float


@dataclass(frozen=True)
class Verdict:
    """How a fitted relation stands against a local one.

    Attributes:
        answer: "consistent", "overmassive", "undermassive" or "undecided".
        against: The local relation's name.
        log_mstar: Where the two are compared: the mean true log M★ of the hosts of the detections.
        offset: The fitted log M_BH less the local one there, as [p16, p50, p84] in dex.
        p_above: The probability that the offset is positive; `p_within`, that it is within 0.5 dex of zero.
        variations: The same under other assumptions.
        scatter_needed: The intrinsic scatter that the local relation would need, dex; None if none will do.
        scatter_delta_chi2: How much worse than the free relation it would then fit.
        virial_shift: What added to every log M_BH would erase the offset. Eddington ratios would move the
            other way.
    """

    answer: Answer
    against: str
    log_mstar: float
    offset: list[float]
    p_above: float
    p_within: float
    variations: list[Variation]
    scatter_needed: list[float] | None
    scatter_delta_chi2: float | None
    virial_shift: list[float]

    def sentence(self, where: str = "") -> str:
        """The verdict in words. `where` follows the stellar mass."""
        low, middle, high = self.offset
        side = "above" if middle >= 0 else "below"
        down, up = (middle - low, high - middle)[:: 1 if middle >= 0 else -1]
        chance = "over 99.9%" if self.p_above > 0.999 else "under 0.1%" if self.p_above < 0.001 else ""
        words = (
            f"{self.answer.capitalize()}: at log M* = {self.log_mstar:.1f}{where}, the relation lies "
            f"{abs(middle):.2f} +{up:.2f} -{down:.2f} dex {side} that of {PUBLISHED[self.against].label}, "
            f"and the probability that it lies above is {chance or format(self.p_above, '.1%')}"
        )
        if self.answer == "undecided" and max(self.p_above, 1 - self.p_above) >= CERTAIN:
            weakest = min(self.variations, key=lambda each: each.p_above * np.sign(middle))
            words += f", but {weakest.p_above:.0%} with the {weakest.change}"
        return words + "."


def judge(likelihood: RelationLikelihood, draws: Draws, rng: np.random.Generator) -> Verdict:
    """The whole verdict on a posterior."""
    offsets = _offsets(likelihood, draws)
    variations = list(_variations(likelihood, draws, rng))
    offset = np.quantile(offsets, QUANTILES).tolist()
    scatter, delta_chi2 = _scatter_needed(likelihood, draws, rng)
    return Verdict(
        answer=_answer(offsets, iter(variations)),
        against=likelihood.settings.against,
        log_mstar=_typical_host(likelihood),
        offset=offset,
        p_above=float(np.mean(offsets > 0)),
        p_within=float(np.mean(abs(offsets) < TOLERANCE)),
        variations=variations,
        scatter_needed=scatter,
        scatter_delta_chi2=delta_chi2,
        virial_shift=[-value for value in reversed(offset)],
    )


def answer_alone(likelihood: RelationLikelihood, draws: Draws, rng: np.random.Generator) -> Answer:
    """What `judge` would answer, with only as many variations as that takes."""
    return _answer(_offsets(likelihood, draws), _variations(likelihood, draws, rng))


def _answer(offsets: np.ndarray, variations: Iterator[Variation]) -> Answer:
    if np.mean(abs(offsets) < TOLERANCE) >= LIKELY:
        return "consistent"
    if np.mean(offsets > 0) >= CERTAIN and all(each.p_above >= LIKELY for each in variations):
        return "overmassive"
    if np.mean(offsets < 0) >= CERTAIN and all(1 - each.p_above >= LIKELY for each in variations):
        return "undermassive"
    return "undecided"


def _typical_host(likelihood: RelationLikelihood) -> float:
    if not (likelihood.forward and len(likelihood.detections)):
        return float((likelihood.detections or likelihood.sample).log_mstar.mean())
    return float(np.concatenate([part.host_masses[part.detected] for part in likelihood.forward]).mean())


def _offsets(likelihood: RelationLikelihood, draws: Draws) -> np.ndarray:
    log_mstar = _typical_host(likelihood)
    local = PUBLISHED[likelihood.settings.against].log_mbh(log_mstar)
    return (draws["norm"] + draws["slope"] * (log_mstar - PIVOT) - local).ravel()


def _variations(
    likelihood: RelationLikelihood, draws: Draws, rng: np.random.Generator
) -> Iterator[Variation]:
    """Each assumption that this fit rests on, moved down and then up."""
    some, space = thinned(draws, _REWEIGHTED_DRAWS), likelihood.space
    before = log_posterior(likelihood, some)

    def varied(
        change: str, model: RelationLikelihood, priors: Parameters, log_weights: np.ndarray
    ) -> Variation:
        offsets = _offsets(likelihood, some if len(log_weights) == len(before) else draws)
        if weighted_count(log_weights) < _LEAST_EFFICIENCY * len(log_weights):
            offsets = _offsets(likelihood, draw_posterior(model, priors, _SIDE_FIT, rng)[0])
            log_weights = np.zeros(len(offsets))
        weights = np.exp(log_weights - log_weights.max())
        offset = np.quantile(offsets, QUANTILES, weights=weights, method="inverted_cdf")
        return Variation(change, offset.tolist(), float(np.average(offsets > 0, weights=weights)))

    for name, words, step in (
        ("virial_scatter", "virial scatter", _VIRIAL_STEP),
        ("eddington_mean", "mean log Eddington ratio", _EDDINGTON_STEP),
    ):
        for shift in (-step, step) if name in likelihood.held else ():
            centre, prior = likelihood.held[name] + shift, space.free.get(name)
            if isinstance(prior, Normal):
                moved = replace(prior, mean=centre)
                change = (moved.log_density(draws[name]) - prior.log_density(draws[name])).ravel()
                priors = replace(space, free=space.free | {name: moved})
                yield varied(f"prior of the {words} at {centre:.2f}", likelihood, priors, change)
            else:
                change = log_posterior(likelihood, some | {name: np.full(len(before), centre)}) - before
                yield varied(f"{words} at {centre:.2f}", likelihood, space.holding(**{name: centre}), change)

    for dex in (-_LIMIT_STEP, _LIMIT_STEP):
        surveys = [survey.shallower(dex) for survey in likelihood.surveys]
        if surveys != list(likelihood.surveys):
            model = RelationLikelihood(surveys, likelihood.settings, likelihood.seed, like=likelihood)
            yield varied(
                f"luminosity limit moved by {dex:+g} dex", model, space, log_posterior(model, some) - before
            )


def _scatter_needed(
    likelihood: RelationLikelihood, draws: Draws, rng: np.random.Generator
) -> tuple[list[float] | None, float | None]:
    """The scatter's posterior with the relation held at the local one, and what that costs in χ²."""
    local = PUBLISHED[likelihood.settings.against]
    space = likelihood.space.holding(slope=local.slope, norm=local.norm, evolution=0.0)
    try:
        held = draw_posterior(likelihood, space, _SIDE_FIT, rng)[0]
    except InputError:  # the priors or the counts rule that relation out
        return None, None
    # A posterior's mean χ² is its least one, plus one for each parameter.
    free_mean, held_mean = (likelihood.total(thinned(each, 256)).mean() for each in (draws, held))
    delta_chi2 = 2 * (free_mean - held_mean) + len(likelihood.space.free) - len(space.free)
    return np.quantile(held["scatter"], QUANTILES).tolist(), max(float(delta_chi2), 0.0)
