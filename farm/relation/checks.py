"""Does the model describe the data? Posterior-predictive checks (Gelman, Meng & Stern 1996).

Under each draw, every black hole's place within its own predicted distribution becomes a normal score. For
data that the model made, those are independent unit normals, so replicas need no simulated survey.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, ndtri

from farm.relation.forward import ForwardSurvey
from farm.relation.likelihood import RelationLikelihood
from farm.relation.posterior import Draws, thinned

#: A model fails if any p-value is under this.
LEVEL = 0.005
_DRAWS, _REPLICAS, _MOST_OBJECTS = 128, 1000, 2000
_FEATURES = "mean", "spread", "skew", "tails", "trend", "curvature"
_LEAST_OBJECTS, _COUNT_BINS = 5, 4


@dataclass(frozen=True)
class ModelCheck:
    """Whether the model describes the data.

    Attributes:
        passed: Whether every p-value is at least 0.005.
        p_values: For the masses' `mean`, `spread`, `skew` and `tails`, their `trend` and `curvature` with
            the hosts' masses, and a parent sample's `counts` of detections against host mass.
    """

    passed: bool
    p_values: dict[str, float]

    def __str__(self) -> str:
        worst = min(self.p_values, key=self.p_values.__getitem__)
        opening = "the model describes the data" if self.passed else "the model does NOT describe the data"
        return (
            f"{opening}: the least of {len(self.p_values)} p-values is {self.p_values[worst]:.2g} ({worst})"
        )


def check_model(likelihood: RelationLikelihood, draws: Draws, rng: np.random.Generator) -> ModelCheck | None:
    """Each survey is checked alone, and a feature has its least p-value. None if nothing can be checked."""
    some = thinned(draws, _DRAWS)
    p_values: dict[str, float] = {}
    for part in likelihood.forward:
        found = _mass_checks(part, likelihood, some, rng)
        if part.survey.is_parent:
            found["counts"] = _count_check(part, some)
        p_values |= {name: min(value, p_values.get(name, 1.0)) for name, value in found.items()}
    return ModelCheck(min(p_values.values()) >= LEVEL, p_values) if p_values else None


def _mass_checks(
    part: ForwardSurvey, likelihood: RelationLikelihood, draws: Draws, rng: np.random.Generator
) -> dict[str, float]:
    sample = part.survey.sample
    rows = np.flatnonzero(sample.detected & ~sample.mbh_is_limit)
    if len(rows) < _LEAST_OBJECTS:
        return {}
    rows = rng.permutation(rows)[:_MOST_OBJECTS]
    # The chance of a smaller mass than each row's is the likelihood of an upper limit there.
    limits = replace(sample, mbh_is_limit=sample.detected, log_luminosity=np.full(len(sample), np.nan))
    censored = ForwardSurvey(
        replace(part.survey, sample=limits), likelihood.settings, likelihood.pivot_z, part.tag, part.hosts
    )
    below = censored.integrals(draws).density[censored.object_of_row[rows]].T
    scores = ndtri(np.clip(below, 0.1 / len(rows), 1 - 0.1 / len(rows)))

    hosts = part.host_masses[part.object_of_row[rows]]
    edge = -ndtri(0.1 / len(rows))
    replicas = _features(np.clip(rng.standard_normal((_REPLICAS, len(rows))), -edge, edge), hosts)
    beyond = (replicas[:, :, None] > _features(scores, hosts)[:, None, :]).mean(axis=(1, 2))
    return dict(
        zip(_FEATURES, np.maximum(2 * np.minimum(beyond, 1 - beyond), 1 / _REPLICAS).tolist(), strict=True)
    )


def _features(scores: np.ndarray, hosts: np.ndarray) -> np.ndarray:
    """The `_FEATURES` of each row of scores."""
    mean, spread = scores.mean(axis=1), scores.std(axis=1) + 1e-12
    standard = (scores - mean[:, None]) / spread[:, None]
    squares = standard * standard
    _, trend, curvature = np.linalg.qr(np.vander(hosts - hosts.mean(), 3, increasing=True))[0].T
    skew, tails = (squares * standard).mean(axis=1), (squares * squares).mean(axis=1)
    return np.array([mean, spread, skew, tails, scores @ trend, scores @ curvature])


def _count_check(part: ForwardSurvey, draws: Draws) -> float:
    """χ² of the detections in bins of host mass, each of which expects as many."""
    real = np.minimum(draws["p_ac"] * np.exp(part.integrals(draws).log_selected), 1)
    chance = real + part.false_positive[:, None] * (1 - real)
    order = np.argsort(part.host_masses)
    expected = (part.counts * chance.mean(axis=1))[order].cumsum()
    # χ² needs a few in each bin.
    bins = int(np.clip(expected[-1] // 5, 1, _COUNT_BINS))
    in_bin = (
        np.minimum(expected / max(expected[-1], 1e-30) * bins, bins - 1).astype(int)
        == np.arange(bins)[:, None]
    )
    galaxies = in_bin * part.counts[order]
    excess = galaxies @ (part.detected[:, None] - chance)[order]
    variance = galaxies @ (chance * (1 - chance))[order] + 0.25
    return float(chdtrc(bins, (excess**2 / variance).sum(axis=0)).mean())
