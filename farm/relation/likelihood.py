"""The likelihood of a relation by any method, as a plain vectorised callable."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from farm.errors import InputError
from farm.relation.catalogue import Catalogue, read_catalogue
from farm.relation.options import FitOptions
from farm.relation.sample import Sample
from farm.relation.selection import Selection, choose_selection
from farm.relation.settings import FitSettings
from farm.relation.truncated import TruncatedLikelihood, assign_boundaries


class RelationLikelihood:
    """ln L of (slope, norm, scatter) on the last axis of an array; `norm` is log M_BH at 10⁹ M☉.

    The scatter is vertical. No prior is applied, except that ln L is −∞ for a scatter that is not positive
    or, with `forward`, lies under the prior's range, for which its grids are made.
    """

    parameters = ("slope", "norm", "scatter")

    def __init__(
        self, sample: Sample, settings: FitSettings, selection: Selection | None, rng: np.random.Generator
    ) -> None:
        self.sample, self.settings, self.selection = sample, settings, selection
        self._terms: Any
        if settings.method == "forward":
            from farm.relation.forward import ForwardLikelihood  # loads numba

            assert selection is not None
            self._least_scatter = settings.prior.scatter[0]
            steepest = max(map(abs, settings.prior.slope))
            self._terms = ForwardLikelihood(
                sample, selection, settings.population, self._least_scatter, steepest, settings.refine
            )
        else:
            truncating = selection if settings.method == "truncated" else None
            boundary = assign_boundaries(sample, truncating, rng) if truncating else None
            self._least_scatter = 1e-100
            self._terms = TruncatedLikelihood(sample, boundary, settings.softening)

    def __call__(self, theta: ArrayLike) -> Any:
        return self._evaluate(theta, summed=True)[()]

    def per_object(self, theta: ArrayLike) -> np.ndarray:
        """Each object's term, on a new last axis in place of the parameters."""
        return self._evaluate(theta, summed=False)

    def _evaluate(self, theta: ArrayLike, summed: bool) -> np.ndarray:
        theta = np.asarray(theta, dtype=float)
        if theta.shape[-1:] != (3,):
            raise InputError(
                f"give (slope, norm, scatter) on the last axis, not an array of shape {theta.shape}"
            )
        rows = theta.reshape(-1, 3)
        valid = np.flatnonzero(np.isfinite(rows).all(axis=1) & (rows[:, 2] >= self._least_scatter))
        each = () if summed else (len(self.sample),)
        result = np.full((len(rows), *each), -np.inf)
        for start in range(0, len(valid), self._terms.batch):
            batch = valid[start : start + self._terms.batch]
            terms = self._terms(rows[batch])
            result[batch] = terms.sum(axis=0) if summed else terms.T
        return result.reshape(theta.shape[:-1] + each)


def relation_likelihood(catalogue: Any, **options: Any) -> RelationLikelihood:
    """The likelihood that `fit_relation` would sample with the same options, for your own sampler."""
    return set_up(catalogue, **options)[1]


def set_up(catalogue: Any, **options: Any) -> tuple[Catalogue, RelationLikelihood]:
    """Check a user's choices against each other and against the catalogue."""
    given = FitOptions(**options)
    settings, selection = given.settings(), given.selection
    if settings.preset == "ziparo" and selection is None and not settings.cuts.label:
        selection = "ziparo"

    chosen = None if settings.method == "uncorrected" else choose_selection(selection, settings.cuts)
    if chosen is None and settings.method != "uncorrected":
        raise InputError(
            f"the {settings.method} method needs a selection: give --selection STORE, or any of "
            "--limit-lbol, --limit-fwhm and --limit-mbh, or --preset li or ziparo; "
            "--method uncorrected needs none"
        )
    read = read_catalogue(catalogue, given.columns, settings, chosen)
    return read, RelationLikelihood(read.sample, settings, chosen, np.random.default_rng([settings.seed, 0]))
