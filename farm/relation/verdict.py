"""Are they overmassive? The offset from a local relation, and how far it can be trusted."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from farm.errors import InputError
from farm.inference.convergence import weighted_count
from farm.inference.posterior import QUANTILES
from farm.published import PIVOT, PUBLISHED
from farm.relation.agn import LUMINOSITY_SLOPE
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
    """The verdict's `offset`, `p_above` and `scatter_needed`, after the `change` of one assumption."""

    change: str
    offset: list[float]
    p_above: float
    scatter_needed: list[float] | None = None


class _Change(NamedTuple):
    """Another assumption: a changed `likelihood`, or the parameter `name` centred or pinned at `value`."""

    words: str
    likelihood: RelationLikelihood
    name: str = ""
    value: float = 0.0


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
    held = _on_the_local_relation(likelihood, rng)
    variations = list(_variations(likelihood, draws, held, rng))
    offset = np.quantile(offsets, QUANTILES).tolist()
    return Verdict(
        answer=_answer(offsets, variations),
        against=likelihood.settings.against,
        log_mstar=_typical_host(likelihood),
        offset=offset,
        p_above=float(np.mean(offsets > 0)),
        p_within=float(np.mean(abs(offsets) < TOLERANCE)),
        variations=variations,
        scatter_needed=np.quantile(held["scatter"], QUANTILES).tolist() if held else None,
        scatter_delta_chi2=_cost_in_chi2(likelihood, draws, held) if held else None,
        virial_shift=[-value for value in reversed(offset)],
    )


def answer_alone(likelihood: RelationLikelihood, draws: Draws, rng: np.random.Generator) -> Answer:
    """What `judge` would answer, with only as many variations as that takes."""
    return _answer(_offsets(likelihood, draws), _variations(likelihood, draws, None, rng))


def _answer(offsets: np.ndarray, variations: Iterable[Variation]) -> Answer:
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
    likelihood: RelationLikelihood, draws: Draws, held: Draws | None, rng: np.random.Generator
) -> Iterator[Variation]:
    """`held` are the draws on the local relation, if the scatter that it needs is wanted too."""
    for change in _changes(likelihood):
        moved, weights = _after(change, likelihood, likelihood.space, draws, rng)
        offsets, scatter = _offsets(likelihood, moved), None
        if held:
            with suppress(InputError):  # the counts may now rule the local relation out
                local, local_weights = _after(change, likelihood, _local_space(likelihood), held, rng)
                scatter = _quantiles(local["scatter"], local_weights)
        p_above = float(np.average(offsets > 0, weights=weights))
        yield Variation(change.words, _quantiles(offsets, weights), p_above, scatter)


def _changes(likelihood: RelationLikelihood) -> Iterator[_Change]:
    """Each assumption that this fit rests on, moved down and then up."""
    priors = {
        "virial_scatter": ("virial scatter", _VIRIAL_STEP),
        "eddington_mean": ("mean log Eddington ratio", _EDDINGTON_STEP),
    }
    for name, (words, step) in priors.items():
        if name in likelihood.held:
            opening = "prior of the " if name in likelihood.space.free else ""
            for value in (likelihood.held[name] - step, likelihood.held[name] + step):
                yield _Change(f"{opening}{words} at {value:.2f}", likelihood, name, value)

    limits = {f"luminosity limit moved by {dex:+g} dex": dex for dex in (-_LIMIT_STEP, _LIMIT_STEP)}
    if likelihood.forward and "eddington_mean" not in likelihood.held:
        # A selection on masses has its Eddington ratios built in, and brighter AGN are as a deeper limit.
        steps = -_EDDINGTON_STEP, _EDDINGTON_STEP
        limits = {
            f"mean log Eddington ratio moved by {dex:+g}": -dex * LUMINOSITY_SLOPE for dex in steps
        } | limits
    for words, dex in limits.items():
        surveys = [survey.shallower(dex) for survey in likelihood.surveys]
        if surveys != list(likelihood.surveys):
            yield _Change(
                words, RelationLikelihood(surveys, likelihood.settings, likelihood.seed, like=likelihood)
            )


def _after(
    change: _Change, likelihood: RelationLikelihood, space: Parameters, draws: Draws, rng: np.random.Generator
) -> tuple[Draws, np.ndarray]:
    """Weighted draws of the posterior after a change: the old ones if they will do, and else new ones."""
    prior = space.free.get(change.name)
    if isinstance(prior, Normal):
        moved = replace(prior, mean=change.value)
        space = replace(space, free=space.free | {change.name: moved})
        log_weights = (moved.log_density(draws[change.name]) - prior.log_density(draws[change.name])).ravel()
    else:
        draws = thinned(draws, _REWEIGHTED_DRAWS)
        pinned = {change.name: change.value} if change.name else {}
        space = space.holding(**pinned)
        changed = draws | {name: np.full(len(draws["slope"]), value) for name, value in pinned.items()}
        log_weights = log_posterior(change.likelihood, changed) - log_posterior(likelihood, draws)
    if weighted_count(log_weights) >= _LEAST_EFFICIENCY * len(log_weights):
        return draws, np.exp(log_weights - log_weights.max())
    draws = draw_posterior(change.likelihood, space, _SIDE_FIT, rng)[0]
    return draws, np.ones(draws["slope"].size)


def _quantiles(values: np.ndarray, weights: np.ndarray) -> list[float]:
    return np.quantile(values.ravel(), QUANTILES, weights=weights, method="inverted_cdf").tolist()


def _local_space(likelihood: RelationLikelihood) -> Parameters:
    local = PUBLISHED[likelihood.settings.against]
    return likelihood.space.holding(slope=local.slope, norm=local.norm, evolution=0.0)


def _on_the_local_relation(likelihood: RelationLikelihood, rng: np.random.Generator) -> Draws | None:
    """The posterior with the slope and norm held at the local ones."""
    try:
        return draw_posterior(likelihood, _local_space(likelihood), _SIDE_FIT, rng)[0]
    except InputError:  # the priors or the counts rule that relation out
        return None


def _cost_in_chi2(likelihood: RelationLikelihood, draws: Draws, held: Draws) -> float:
    """A posterior's mean χ² is its least one, plus one for each parameter."""
    free_mean, held_mean = (likelihood.total(thinned(each, 256)).mean() for each in (draws, held))
    fewer = len(likelihood.space.free) - len(_local_space(likelihood).free)
    return max(float(2 * (free_mean - held_mean) + fewer), 0.0)
