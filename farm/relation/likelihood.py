"""The likelihood of a relation by any method, for one survey or several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from farm.errors import InputError
from farm.relation.counts import ExpectedCount
from farm.relation.parameters import RELATION, Parameters
from farm.relation.sample import joined
from farm.relation.settings import FitSettings
from farm.relation.survey import Survey
from farm.relation.truncated import TruncatedSurvey

if TYPE_CHECKING:
    from farm.relation.forward import ForwardSurvey
    from farm.relation.quadrature import Values

#: Parameter sets are evaluated in batches of about this many terms, which bounds the memory.
_TERMS_AT_ONCE = 2**18


class RelationLikelihood:
    """ln L of (slope, norm, scatter) on the last axis of an array; `norm` is log M_BH at 10⁹ M☉.

    The scatter is vertical. Other parameters are at the values in `held`, unless they are given as keywords,
    as in `likelihood(theta, virial_scatter=0.3)`. No prior is applied, except that ln L is −∞ for a scatter
    that is not positive or, with `forward`, lies under the prior's range, for which its grids are made.

    Args:
        surveys: The samples, each with its selection.
        settings: Those of the fit.
        seed: Fixes `truncated`'s choice between boundaries.
        like: An earlier likelihood of the same samples, whose fitted hosts are used again.

    Attributes:
        sample: The rows of all surveys; `detections` has those with an AGN.
        pivot_z: The redshift at which `norm` applies, if the relation evolves.
        space: The priors of all parameters.
    """

    parameters = RELATION

    def __init__(
        self,
        surveys: Sequence[Survey],
        settings: FitSettings,
        seed: int,
        like: RelationLikelihood | None = None,
    ) -> None:
        self.surveys, self.settings, self.seed = surveys, settings, seed
        self.sample = joined([survey.sample for survey in surveys])
        self.detections = self.sample.detections
        self.pivot_z = round(float(np.median((self.detections or self.sample).z)), 1)
        self.forward: list[ForwardSurvey] = []
        self._parts: Sequence[ForwardSurvey | TruncatedSurvey]
        if settings.method == "forward":
            self._parts = self.forward = self._forward_parts(like)
        else:
            rng = np.random.default_rng([seed, 0])
            self._parts = [TruncatedSurvey(survey, settings.softening, rng) for survey in surveys]
        self.expected = self._expected_count()

        own_priors = {name: width for part in self.forward for name, width in part.own_priors.items()}
        self.space = Parameters.of(settings.prior, settings.cuts.activity, self._needed(), own_priors)

    @property
    def held(self) -> dict[str, float]:
        """The parameters beside the relation's that matter here, at the middles of their priors."""
        return {name: value for name, value in self.space.held.items() if name in self._needed()}

    def __call__(self, theta: ArrayLike, **others: ArrayLike) -> np.ndarray | float:
        values, valid = self._values(theta, others)
        result = np.full(valid.shape, -np.inf)
        result[valid] = self.total(values, given_hosts=True)
        return result[()]

    def per_object(self, theta: ArrayLike, **others: ArrayLike) -> np.ndarray:
        """Each row's term, on a new last axis in place of the parameters."""
        values, valid = self._values(theta, others)
        result = np.full((*valid.shape, len(self.sample)), -np.inf)
        if valid.any():
            terms = [part.terms(values, given_hosts=True)[part.object_of_row] for part in self._parts]
            result[valid] = np.concatenate(terms).T
        return result

    def total(self, values: Values, given_hosts: bool = False) -> np.ndarray:
        """ln L of each set of all parameters. `given_hosts` leaves out how likely the observed hosts are."""
        total = np.zeros(len(values["slope"]))
        for part in self._parts:
            batch = 64 * max(_TERMS_AT_ONCE // 64 // (len(part.counts) + 1), 1)
            for start in range(0, len(total), batch):
                some = {name: column[start : start + batch] for name, column in values.items()}
                terms = part.terms(some, given_hosts)
                pooled = self.forward and len(part.counts) < len(part.object_of_row)
                total[start : start + batch] += (
                    part.counts @ terms if pooled else terms.sum(axis=0, dtype=float)
                )
        return total

    def _values(self, theta: ArrayLike, others: dict[str, ArrayLike]) -> tuple[Values, np.ndarray]:
        """The parameters by name wherever they are possible, and the mask of those places."""
        theta = np.asarray(theta, dtype=float)
        if theta.shape[-1:] != (3,):
            raise InputError(
                f"give (slope, norm, scatter) on the last axis, not an array of shape {theta.shape}"
            )
        if unknown := others.keys() - self.held.keys():
            raise InputError(
                f"this likelihood has no {min(unknown)}; it holds {', '.join(self.held) or 'nothing'}"
            )
        least_scatter = self.settings.prior.scatter[0] if self.forward else 1e-100
        valid = np.asarray(np.isfinite(theta).all(axis=-1) & (theta[..., 2] >= least_scatter))
        named = {**self.space.held, **others, **dict(zip(RELATION, np.moveaxis(theta, -1, 0), strict=True))}
        return {name: np.broadcast_to(value, valid.shape)[valid] for name, value in named.items()}, valid

    def _forward_parts(self, like: RelationLikelihood | None) -> list[ForwardSurvey]:
        from farm.relation.forward import ForwardSurvey  # loads numba

        parts = []
        for place, survey in enumerate(self.surveys):
            tag = f"_{place + 1}" if len(self.surveys) > 1 else ""
            hosts = like.forward[place].hosts if like else self.settings.population
            parts.append(ForwardSurvey(survey, self.settings, self.pivot_z, tag, hosts))
        return parts

    def _expected_count(self) -> ExpectedCount | None:
        settings, survey = self.settings, self.surveys[0]
        if settings.counts is None:
            return None
        if len(self.surveys) > 1 or survey.is_parent:
            raise InputError(
                "the count constraint is for one survey of detections; a parent sample needs none"
            )
        if survey.selection is None:
            raise InputError("the count constraint needs a selection, which uncorrected does not use")
        if settings.population is None:
            raise InputError(
                "counts need a mass function; add --set population.mass_function=navarro-carrera"
            )
        pivot_z = self.pivot_z if settings.evolution else None
        virial = bool(survey.virial_scatter)
        return ExpectedCount(settings.counts, survey.selection, settings.population, virial, pivot_z=pivot_z)

    def _needed(self) -> set[str]:
        """The parameters, beside the relation's and the hosts', that the data depend on."""
        surveys = [part.survey for part in self.forward]
        has_lines = any(survey.models_lines for survey in surveys)
        matters = {
            "virial_scatter": any(survey.virial_scatter for survey in surveys),
            "eddington_mean": has_lines,
            "eddington_scatter": has_lines,
            "p_ac": any(survey.is_parent for survey in surveys),
            "evolution": self.settings.evolution,
        }
        return {name for name, does in matters.items() if does}
