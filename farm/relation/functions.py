"""The black-hole mass function and the broad Hα luminosity function: model bands, and corrected counts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from farm.inference.posterior import QUANTILES
from farm.published import PIVOT
from farm.relation import agn
from farm.relation.forward import ForwardSurvey, Galaxies
from farm.relation.likelihood import RelationLikelihood
from farm.relation.population import Population
from farm.relation.posterior import Draws, thinned

_DRAWS, _STEP, _CELLS_A_BIN = 256, 0.1, 5
_TRUE_MASSES = np.arange(1.05, 13, _STEP)
_MASSES, _LUMINOSITIES = np.arange(4.05, 11, _STEP), np.arange(39.05, 46, _STEP)
#: A bin in which less than this share is found says more about the model than about the data.
_LEAST_COMPLETENESS = 0.02
#: The published mass functions are not used further than this beyond their redshifts.
_REDSHIFT_MARGIN = 1.0


class Bin(NamedTuple):
    """`n` detections within 0.25 dex of `centre`, and `phi`, their density as [p16, p50, p84]."""

    centre: float
    n: int
    completeness: float
    phi: list[float]


@dataclass(frozen=True)
class NumberDensity:
    """Broad-line AGN per comoving Mpc³ and dex.

    Attributes:
        grid: log M_BH in M☉, as it is quoted, or log L of broad Hα in erg/s.
        model: [p16, p50, p84] at each. For masses, `model_true` is the same without the virial scatter.
        bins: Counts, corrected by the model's completeness. They need an area.
        galaxies: Where the number of galaxies came from.
    """

    grid: list[float]
    model: list[list[float]]
    model_true: list[list[float]] | None
    bins: list[Bin]
    galaxies: str

    def columns(self) -> dict[str, list[Any]]:
        """As a flat table: the model at each point of the grid, and then the bins."""
        rows = [("model", x, *phi, np.nan, np.nan) for x, phi in zip(self.grid, self.model, strict=True)]
        rows += [("bin", each.centre, *each.phi, each.n, each.completeness) for each in self.bins]
        names = "kind", "x", "phi_16", "phi_50", "phi_84", "n", "completeness"
        return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))

    def summary(self) -> dict[str, Any]:
        """As JSON values."""
        return vars(self) | {"bins": [each._asdict() for each in self.bins]}


class _Numbers(NamedTuple):
    """AGN per dex, over (draw, grid): all of them and those that are found."""

    true_mass: np.ndarray
    mass: np.ndarray
    luminosity: np.ndarray
    found_mass: np.ndarray
    found_luminosity: np.ndarray


def number_densities(
    likelihood: RelationLikelihood, draws: Draws, rng: np.random.Generator
) -> tuple[NumberDensity | None, NumberDensity | None]:
    """The mass function and the luminosity function. Either needs an active fraction or an area."""
    some = thinned(draws, _DRAWS)
    parts = [part for part in likelihood.forward if part.survey.volume_mpc3]
    population = likelihood.settings.population or Population()
    if parts:
        volume = sum(part.survey.volume_mpc3 or 0 for part in parts)
        numbers = _Numbers(*np.sum([_of_survey(part, population, some, rng) for part in parts], axis=0))
        source = "the parent sample" if all(part.survey.is_parent for part in parts) else ""
        source = source or f"{population.label}, scaled to the number of detections"
    elif ("p_ac" in likelihood.held or likelihood.expected) and _has_density(population, likelihood.pivot_z):
        volume, source = 1.0, f"{population.label}, at z = {likelihood.pivot_z:g}"
        parts, first = [], likelihood.forward[0]
        hosts = _from_population(population, first.galaxies[0], likelihood.pivot_z)._replace(epoch=0.0)
        numbers = _Numbers(*(_of_galaxies(hosts, first, some) * some["p_ac"][:, None]))
    else:
        return None, None

    real = [part.real_shares(some)[part.object_of_row] for part in parts]
    masses = [part.survey.sample.log_mbh[~part.survey.sample.mbh_is_limit] for part in parts]
    weights = [share[~part.survey.sample.mbh_is_limit] for part, share in zip(parts, real, strict=True)]
    bins = _bins(_MASSES, masses, weights, numbers.found_mass, numbers.mass, volume, rng)
    bands = _band(numbers.mass / volume), _band(numbers.true_mass / volume)
    by_mass = NumberDensity(_MASSES.round(2).tolist(), *bands, list(bins), source)
    if "eddington_mean" not in likelihood.held:
        return by_mass, None
    measured = all(part.survey.sample.detections.has_line.all() for part in parts)
    lines = [part.survey.sample.log_luminosity for part in parts if measured]
    bins = _bins(_LUMINOSITIES, lines, real, numbers.found_luminosity, numbers.luminosity, volume, rng)
    band = _band(numbers.luminosity / volume)
    return by_mass, NumberDensity(_LUMINOSITIES.round(2).tolist(), band, None, list(bins), source)


def _has_density(population: Population, z: float) -> bool:
    low, high = population.redshifts
    return not population.flat and low - _REDSHIFT_MARGIN <= z <= high + _REDSHIFT_MARGIN


def _from_population(population: Population, like: Galaxies, z: float) -> Galaxies:
    """The galaxies in one Mpc³, with the selection of those of `like`."""
    low, high = population.range
    edges = np.linspace(low, high, math.ceil((high - low) / _STEP) + 1)
    log_mstar = (edges[1:] + edges[:-1]) / 2
    return like._replace(
        log_mstar=log_mstar, numbers=np.exp(population.log_density(log_mstar, z)) * np.diff(edges)
    )


def _of_survey(
    part: ForwardSurvey, population: Population, draws: Draws, rng: np.random.Generator
) -> np.ndarray:
    """The `_Numbers` among the galaxies that were searched."""
    if part.survey.is_parent:
        return sum(_of_galaxies(each, part, draws) for each in part.galaxies) * draws["p_ac"][:, None]
    # Detections alone do not say how many were searched: as many as it takes to find them.
    total = np.zeros((len(_Numbers._fields), len(draws["slope"]), len(_MASSES)))
    for each in part.galaxies:
        numbers = _of_galaxies(_from_population(population, each, float(each.members.z.mean())), part, draws)
        found = _Numbers(*numbers).found_mass.sum(axis=1) * _STEP
        total += (
            numbers * (rng.gamma(len(each.members), size=len(found)) / np.maximum(found, 1e-300))[:, None]
        )
    return total


def _of_galaxies(galaxies: Galaxies, part: ForwardSurvey, draws: Draws) -> np.ndarray:
    """The `_Numbers` if all of these galaxies were active."""
    named = {name: values[:, None, None] for name, values in draws.items()}
    virial_scatter = named["virial_scatter"] * bool(part.survey.virial_scatter)
    mean = (
        named["norm"]
        + named["evolution"] * galaxies.epoch
        + named["slope"] * (galaxies.log_mstar[:, None] - PIVOT)
    )
    true = galaxies.numbers @ _normal(_TRUE_MASSES - mean, named["scatter"])
    eddington_masses = agn.eddington_mass(_LUMINOSITIES)
    to_mass = _normal(_MASSES - _TRUE_MASSES[:, None], np.maximum(virial_scatter, _STEP / 2))
    from_mean = eddington_masses - _TRUE_MASSES[:, None] - named["eddington_mean"]
    to_luminosity = (
        _normal(from_mean, np.maximum(named["eddington_scatter"], _STEP / 2)) / agn.LUMINOSITY_SLOPE
    )
    # Per dex², over (draw, luminosity, mass).
    both = (to_luminosity * true[:, :, None]).swapaxes(1, 2) @ to_mass * _STEP
    mass, luminosity = (np.einsum("dm,dmx->dx", true, spread) * _STEP for spread in (to_mass, to_luminosity))

    omega, window = part.selection.chance(galaxies.members, galaxies.log_mstar[:, None], _MASSES)
    if window is None:
        each = _normal(_MASSES - mean, np.hypot(named["scatter"], virial_scatter))
        found_mass = galaxies.numbers @ (each * omega)
        found = both * (found_mass / np.maximum(mass, 1e-300))[:, None]
    else:
        # A sharp edge takes the share of the cell that lies within it.
        blur = np.sqrt(window[2] + (_STEP / agn.LUMINOSITY_SLOPE) ** 2 / 12)
        inside = ndtr((window[1] - eddington_masses[:, None]) / blur) - ndtr(
            (window[0] - eddington_masses[:, None]) / blur
        )
        found = both * inside * omega[0]
        found_mass = found.sum(axis=1) * _STEP
    first = round((_MASSES[0] - _TRUE_MASSES[0]) / _STEP)
    return np.array(
        [true[:, first : first + len(_MASSES)], mass, luminosity, found_mass, found.sum(axis=2) * _STEP]
    )


def _bins(
    grid: np.ndarray,
    values: list[np.ndarray],
    weights: list[np.ndarray],
    found: np.ndarray,
    everything: np.ndarray,
    volume: float,
    rng: np.random.Generator,
) -> Iterator[Bin]:
    """Poisson errors and those of the completeness, together. `weights` discount false positives."""
    if not values:
        return
    centres, width = grid.reshape(-1, _CELLS_A_BIN).mean(axis=1), _CELLS_A_BIN * _STEP
    edges = np.append(centres - width / 2, centres[-1] + width / 2)
    observed = np.nan_to_num(np.concatenate(values))
    counts, real = (
        np.histogram(observed, edges, weights=each)[0] for each in (None, np.concatenate(weights))
    )
    found, everything = (
        each.reshape(len(each), -1, _CELLS_A_BIN).sum(axis=2) for each in (found, everything)
    )
    completeness = np.clip(found / np.maximum(everything, 1e-300), 1e-30, 1)
    for centre, count, number, shares in zip(centres, counts, real, completeness.T, strict=True):
        if count and np.median(shares) >= _LEAST_COMPLETENESS:
            phi = rng.gamma(number + 0.5, size=(16, len(shares))) / (shares * volume * width)
            yield Bin(
                round(float(centre), 2),
                int(count),
                float(np.median(shares)),
                np.quantile(phi, QUANTILES).tolist(),
            )


def _band(by_draw: np.ndarray) -> list[list[float]]:
    return np.quantile(by_draw, QUANTILES, axis=0).T.tolist()


def _normal(offset: np.ndarray, width: np.ndarray) -> np.ndarray:
    scaled = (offset / width).astype(np.float32)
    return np.exp(-0.5 * np.minimum(scaled * scaled, 160)) / (math.sqrt(math.tau) * width)
