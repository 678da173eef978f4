"""Mock AGN from the forward model: the distribution of those that are selected (Li eq. 4), and draws."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp, softmax

from farm.errors import InputError
from farm.published import Relation
from farm.relation import agn
from farm.relation.line_selection import OPEN_ENDS, Selection
from farm.relation.population import Population
from farm.relation.sample import Sample
from farm.relation.selection import Chance

STEP = 0.025


@dataclass(frozen=True, eq=False)
class TrueMasses:
    """Probabilities of equal cells over (log M★, log M_BH), as logs that peak at 0.

    Where masses are virial, the virial mass is meant, as an exact measurement would give it.
    """

    log_mstar: np.ndarray
    log_mbh: np.ndarray
    log_probability: np.ndarray

    def mean_log_mbh(self, observed_log_mstar: np.ndarray, mstar_error: float) -> np.ndarray:
        """The mean log M_BH, true or observed, at each observed log M★ (Li eq. 7)."""
        seen = np.isfinite(self.log_probability).any(axis=1)  # the heaviest hosts may hide every AGN
        log_mstar, log_probability = self.log_mstar[seen], self.log_probability[seen]
        mean = softmax(log_probability, axis=1) @ self.log_mbh
        if mstar_error < STEP:
            return np.interp(observed_log_mstar, log_mstar, mean)
        offsets = (observed_log_mstar[:, None] - log_mstar) / mstar_error
        return softmax(logsumexp(log_probability, axis=1) - 0.5 * offsets**2, axis=1) @ mean

    def with_hosts(self, log_density: np.ndarray, selected: bool) -> "TrueMasses":
        """From a flat population to this one, which is of all galaxies or else of `selected` AGN's hosts."""
        if selected:
            log_density = log_density - np.nan_to_num(logsumexp(self.log_probability, axis=1), neginf=0)
        return replace(self, log_probability=self.log_probability + log_density[:, None])

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """log M★ and log M_BH."""
        cumulative = np.exp(self.log_probability).cumsum()
        cells = np.searchsorted(cumulative, rng.random(count) * cumulative[-1], side="right")
        log_mstar, log_mbh = (
            axis[index] + (axis[1] - axis[0]) * rng.uniform(-0.5, 0.5, count)
            for axis, index in zip(
                (self.log_mstar, self.log_mbh), np.divmod(cells, len(self.log_mbh)), strict=True
            )
        )
        return log_mstar, log_mbh


class MockAgn(NamedTuple):
    """Exact values: log M★, the quoted mass, the Eddington mass (NaN unless virial) and the true one."""

    log_mstar: np.ndarray
    log_mbh: np.ndarray
    eddington_mass: np.ndarray
    true_log_mbh: np.ndarray


@dataclass(frozen=True, eq=False)
class Universe:
    """Galaxies, their black holes, and a survey of them.

    Attributes:
        activity: None if masses are not virial.
        z: The redshift of every galaxy; `noise` is its depth within a simulated selection, or NaN.
    """

    relation: Relation
    activity: agn.Activity | None
    population: Population
    selection: Selection | None
    z: float
    noise: float = math.nan

    def true_masses(self) -> TrueMasses:
        """ψ(s) g(m | s) Ω(s, m), on a grid, so that an all but undetectable population costs no more."""
        log_mstar = self._hosts
        mean, scatter = self.relation.log_mbh(log_mstar)[:, None], self._scatter
        least, greatest = mean.min() - 7 * scatter, mean.max() + 7 * scatter
        if self.selection is not None:
            least, greatest = self.selection.log_mbh[0], max(greatest, self.selection.ceiling + 7 * scatter)
        log_mbh = np.arange(least + STEP / 2, greatest, STEP)

        log_probability = -0.5 * ((log_mbh - mean) / scatter) ** 2
        log_probability += self.population.log_density(log_mstar, self.z)[:, None]
        log_probability += self._log_chance(log_mstar[:, None], log_mbh)
        if not np.isfinite(peak := log_probability.max()):
            raise InputError("the selection is zero everywhere in this population")
        return TrueMasses(log_mstar, log_mbh, log_probability - peak)

    def detections(self, count: int, rng: np.random.Generator) -> MockAgn:
        """That many selected AGN."""
        return self._with_lines(*self.true_masses().draw(count, rng), rng)

    def parent(self, count: int, p_ac: float, rng: np.random.Generator) -> tuple[MockAgn, np.ndarray]:
        """That many galaxies, and the mask of those with a selected AGN. The others' AGN mean nothing."""
        hosts = self._hosts
        log_mstar = rng.choice(hosts, count, p=softmax(self.population.log_density(hosts, self.z)))
        log_mstar += (hosts[1] - hosts[0]) * rng.uniform(-0.5, 0.5, count)
        log_mbh = rng.normal(self.relation.log_mbh(log_mstar), self._scatter)
        detected = rng.random(count) < p_ac * np.exp(self._log_chance(log_mstar, log_mbh))
        with np.errstate(all="ignore"):
            return self._with_lines(log_mstar, log_mbh, rng), detected

    @property
    def _hosts(self) -> np.ndarray:
        low, high = self.population.range
        edges = np.linspace(low, high, math.ceil((high - low) / STEP) + 1)
        return (edges[1:] + edges[:-1]) / 2

    @property
    def _scatter(self) -> float:
        return math.hypot(self.relation.scatter, self.activity.virial_scatter if self.activity else 0)

    def _chance(self, log_mstar: np.ndarray, log_mbh: np.ndarray) -> Chance:
        if self.selection is None:
            return Chance(np.ones(1))
        return self.selection.chance(Sample.of(np.zeros(1), z=self.z, noise=self.noise), log_mstar, log_mbh)

    def _log_chance(self, log_mstar: np.ndarray, log_mbh: np.ndarray) -> np.ndarray:
        omega, window = self._chance(log_mstar, log_mbh)
        with np.errstate(divide="ignore", invalid="ignore"):
            if window is None:
                return np.log(omega)
            _, near, far = self._window_scores(log_mstar, log_mbh, window)
            return np.where(omega > 0, np.log(omega) + near + np.log(-np.expm1(far - near)), -np.inf)

    def _given_virial(self, log_mstar: np.ndarray, log_mbh: np.ndarray) -> tuple[np.ndarray, float]:
        """The mean and variance of the true mass."""
        mean, share = self.relation.log_mbh(log_mstar), (self.relation.scatter / self._scatter) ** 2
        return mean + share * (log_mbh - mean), self.relation.scatter**2 * (1 - share)

    def _window_scores(
        self, log_mstar: np.ndarray, log_mbh: np.ndarray, window: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The σ of the blurred Eddington mass, signed toward the window, and ln of the tail at each edge."""
        assert self.activity is not None
        mean, variance = self._given_virial(log_mstar, log_mbh)
        width = np.sqrt(variance + self.activity.eddington_scatter**2 + window[2])
        away, half = (
            (window[0] + window[1]) / 2 - mean - self.activity.eddington_mean,
            (window[1] - window[0]) / 2,
        )
        return (
            np.copysign(width, away),
            log_ndtr((half - abs(away)) / width),
            log_ndtr((-half - abs(away)) / width),
        )

    def _with_lines(self, log_mstar: np.ndarray, log_mbh: np.ndarray, rng: np.random.Generator) -> MockAgn:
        """The rest of each AGN, given that it is selected."""
        if self.activity is None:
            return MockAgn(log_mstar, log_mbh, np.full(len(log_mbh), np.nan), log_mbh)
        window = self._chance(log_mstar, log_mbh).window
        window = np.array([*OPEN_ENDS, 0.0]) if window is None else window
        width, near, far = self._window_scores(log_mstar, log_mbh, window)
        log_tail = near + np.log1p(np.expm1(far - near) * rng.random(len(log_mbh)))
        excess = -width * ndtri_exp(log_tail)
        # Three normals, given their sum: of the true mass, the Eddington ratio and the blur.
        mean, variance = self._given_virial(log_mstar, log_mbh)
        variances = np.array(
            np.broadcast_arrays(variance, self.activity.eddington_scatter**2, window[2], excess)[:3]
        )
        parts = rng.normal(0, np.sqrt(variances))
        parts += variances / width**2 * (excess - parts.sum(axis=0))
        true = mean + parts[0]
        return MockAgn(log_mstar, log_mbh, true + self.activity.eddington_mean + parts[1], true)

    def observe(
        self,
        exact: MockAgn,
        mstar_error: float,
        mbh_error: float,
        rng: np.random.Generator,
        line_errors: list[float] | None = None,
        virial_scatter: float = 0.0,
    ) -> Sample:
        """Add Gaussian errors (Li eq. 6): to the line if it has `line_errors`, and otherwise to the mass.

        `virial_scatter` is the part of the quoted `mbh_error` that the exact masses hold already.
        """
        known = {"mstar_errors": mstar_error, "z": self.z, "noise": self.noise}
        log_mstar = rng.normal(exact.log_mstar, mstar_error)
        if line_errors is None:
            excess = math.sqrt(max(mbh_error**2 - virial_scatter**2, 0))
            quoted = max(mbh_error, virial_scatter)
            return Sample.of(log_mstar, log_mbh=rng.normal(exact.log_mbh, excess), mbh_errors=quoted, **known)
        luminosity = agn.log_luminosity(exact.eddington_mass)
        luminosity, width = rng.normal(
            [luminosity, agn.log_fwhm(exact.log_mbh, luminosity)], np.c_[line_errors]
        )
        return Sample.of(
            log_mstar,
            log_mbh=agn.virial_mass(luminosity, width),
            mbh_errors=math.sqrt(agn.line_covariance(*np.array(line_errors))[1] + virial_scatter**2),
            log_luminosity=luminosity,
            line_errors=line_errors,
            **known,
        )
