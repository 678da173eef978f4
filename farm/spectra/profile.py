"""The shape of a detected line, with lmfit: one Gaussian, several or exponential wings, and any absorption.

lmfit moves the broad line. At each step the search's own fitter adjusts the narrow lines, outflow and
continuum to what is left (variable projection), so that they are the search's in every detail.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import lmfit
import numpy as np
from scipy.special import ndtr

from farm.spectra.lines import FWHM_PER_SIGMA
from farm.spectra.search import model, procedure
from farm.spectra.search.fitted import Searched, without_broad
from farm.spectra.shapes import FWHM_PER_WING, add_lines

#: An absorber's optical depth is a Gaussian. These bound its centre and σ, km/s, and its greatest depth.
_ABSORBER_KMS, _ABSORBER_SIGMA_KMS, _ABSORBER_DEPTH = 1500.0, (40.0, 500.0), (0.02, 20.0)
#: Absorption is applied before the instrument's blur, on bins with these edges.
_FINE_EDGES_KMS = np.linspace(-3200, 3200, 257)
#: It is fitted if a first guess lowers χ² by this.
_PROMISING_ABSORBER = 7.0
#: A profile this far behind in BIC is not built on.
_HOPELESS_BIC = 30.0
_STEP = 1e-4

#: By name, such as "sigma1" or "absorber_depth". Centres are in 1,000 km/s, and the rest are logarithms.
Values = dict[str, float]


class Profile(NamedTuple):
    """A fitted broad line.

    Attributes:
        name: "gaussian", "2 gaussians", "3 gaussians" or "exponential".
        values: Its parameters.
        host: The search's model of all else, fitted beside it.
        chi2: Its χ².
        covariance: That of `values`.
        ran_away: Whether a width or a centre ended at its limit.
        weight: Its share of the belief, among the profiles of one spectrum.
    """

    name: str
    values: Values
    host: np.ndarray
    chi2: float
    covariance: np.ndarray
    ran_away: bool
    weight: float = 1.0

    def absorber(self) -> dict[str, float] | None:
        """Its velocity from narrow Hα and its σ, km/s, and its optical depth; None if there is none."""
        if "absorber_depth" not in self.values:
            return None
        return {
            "velocity_kms": 1e3 * self.values["absorber_centre"] - float(self.host["value"][0, model.CENTRE]),
            "sigma_kms": math.exp(self.values["absorber_sigma"]),
            "optical_depth": math.exp(self.values["absorber_depth"]),
        }


def components(values: Values) -> np.ndarray:
    """A row of flux, centre, σ and wing length for each of a profile's components."""
    rows = []
    for number in range(sum(name.startswith("flux") for name in values)):
        flux, sigma, wing = (
            math.exp(values.get(f"{name}{number}", -np.inf)) for name in ("flux", "sigma", "wing")
        )
        rows.append((flux, 1e3 * values[f"centre{number}"], sigma, wing))
    return np.array(rows)


def log_width_and_flux(values: Values) -> np.ndarray:
    """The natural logarithms of the FWHM and the flux of the whole profile, unabsorbed and unblurred."""
    lines = components(values)
    widths = FWHM_PER_SIGMA * lines[:, 2] + FWHM_PER_WING * lines[:, 3]
    velocity = lines[0, 1] + (widths.max() + np.ptp(lines[:, 1])) * np.sinh(np.linspace(-3, 3, 401)) / 10
    density = _drawn(np.array([velocity - 0.05, velocity + 0.05]), lines, 0.01)
    excess = density - density.max() / 2
    first, last = np.flatnonzero(excess > 0)[[0, -1]]
    left = np.interp(0, excess[[first - 1, first]], velocity[[first - 1, first]])
    right = np.interp(0, excess[[last + 1, last]], velocity[[last + 1, last]])
    return np.log([right - left, lines[:, 0].sum()])


def _drawn(edges: np.ndarray, lines: np.ndarray, blur_kms: float) -> np.ndarray:
    blurred, rows = lines.copy(), np.zeros((len(lines), edges.shape[1]))
    blurred[:, 2] = np.hypot(lines[:, 2], blur_kms)
    add_lines(rows, edges, blurred)
    return rows.sum(axis=0)


@dataclass(frozen=True, eq=False)
class ProfileFitter:
    """Fits profiles to a searched spectrum, starting from the model `start`, which has a broad line."""

    searched: Searched
    start: np.ndarray

    def weighed(self, gaussian_only: bool) -> list[Profile]:
        """The profiles that the data allow, the best first, each with the weight that its BIC gives it."""
        profiles = [profile for profile in self._candidates(gaussian_only) if not profile.ran_away]
        if not profiles:
            return []
        # Where even the best profile misses, the errors are too small by as much.
        freedom = int(np.count_nonzero(self._weight[profiles[0].host["start"][0] :]))
        misfit = max(1.0, profiles[0].chi2 / freedom - math.sqrt(2 / freedom))
        bics = np.array([self.bic(profile, misfit) for profile in profiles])
        weights = np.exp(-0.5 * (bics - bics.min()))
        return [
            profiles[at]._replace(
                weight=float(weights[at] / weights.sum()), covariance=misfit * profiles[at].covariance
            )
            for at in np.argsort(bics)
            if weights[at] > 0.005
        ]

    def _candidates(self, gaussian_only: bool) -> list[Profile]:
        """Each profile that was worth fitting, with and without absorption."""
        flux, centre, sigma = self.start["value"][0, model.BROAD_FLUX : model.BROAD_SIGMA + 1]
        first = {"flux0": math.log(flux), "centre0": centre / 1e3, "sigma0": math.log(sigma)}
        host = without_broad(self.start)
        host["high"][0, model.SII_6718 : model.OIII] = np.inf  # the broad line may have hidden these
        single = self._fit("gaussian", first, host)
        fitted = [single] if gaussian_only else [single, *self._other_shapes(single)]

        # Narrow lines imitate an absorber, so they start afresh.
        absorbed = [
            self._fit(plain.name, plain.values | absorber, self._fresh_host(plain.host))
            for plain in self._one_of_each(fitted)
            for absorber in self._absorbers(plain)
        ]
        if absorbed and not gaussian_only:
            best = min(absorbed, key=self.bic)
            if self.bic(best) < min(map(self.bic, fitted)) + _HOPELESS_BIC / 3:
                absorber = {name: value for name, value in best.values.items() if name.startswith("absorber")}
                single = self._fit("gaussian", single.values | absorber, best.host)
                absorbed += [single, *self._other_shapes(single)]
        fitted = sorted(fitted + absorbed, key=self.bic)
        kinds = {(profile.name, *sorted(profile.values)): profile for profile in reversed(fitted)}
        return sorted(kinds.values(), key=self.bic)

    def bic(self, profile: Profile, misfit: float = 1.0) -> float:
        """The Bayesian information criterion, but for a constant. `misfit` divides χ²."""
        return profile.chi2 / misfit + len(profile.values) * math.log(self._channel_count)

    def curve(self, values: Values) -> np.ndarray:
        """The broad line as it is observed, less what an absorber takes from it and from the continuum."""
        lines = components(values)
        observed = _drawn(self._edges, lines, self._blur_kms)
        if "absorber_depth" not in values:
            return observed
        return observed - self._response @ (self._behind(lines) * _absorbed_share(values))

    def _one_of_each(self, fitted: list[Profile]) -> list[Profile]:
        """The best profile, and the best that is a single component, which cannot imitate absorption."""
        best = min(fitted, key=self.bic)
        simple = min((each for each in fitted if "flux1" not in each.values), key=self.bic)
        return [simple] if best is simple else [simple, best]

    def _other_shapes(self, single: Profile) -> Iterator[Profile]:
        values, host = dict(single.values), self._fresh_host(single.host)
        flux, centre, sigma = (values.pop(f"{name}0") for name in ("flux", "centre", "sigma"))
        winged = self._fit(
            "exponential", {"flux0": flux + 0.2, "centre0": centre, "wing0": sigma - 0.3} | values, host
        )
        yield winged
        # Electrons scatter a line that has a width of its own.
        if winged.chi2 < single.chi2 + _HOPELESS_BIC:
            wing = winged.values["wing0"]
            yield self._fit(
                "exponential", winged.values | {"wing0": wing - 0.1, "sigma0": wing - 1}, winged.host
            )

        pair = {"flux0": flux - 0.6, "centre0": centre, "sigma0": sigma - 0.6}
        pair |= {"flux1": flux - 0.5, "centre1": centre, "sigma1": sigma + 0.3}
        double = self._fit("2 gaussians", pair | values, host)
        yield double
        if self.bic(double) < self.bic(single) - _HOPELESS_BIC:
            middle = {
                f"{name}2": (double.values[f"{name}0"] + double.values[f"{name}1"]) / 2
                for name in ("flux", "centre", "sigma")
            }
            apart = {"flux0": -0.5, "flux1": -0.5, "flux2": -0.3, "sigma0": -0.25, "sigma1": 0.25}
            triple = {name: value + apart.get(name, 0) for name, value in (double.values | middle).items()}
            yield self._fit("3 gaussians", triple, double.host)

    def _absorbers(self, plain: Profile) -> list[Values]:
        """The most promising absorber on a profile, if there is one."""
        centres, sigmas = np.meshgrid(np.arange(-1200.0, 601, 100), [90.0, 200.0])
        dips = np.exp(-0.5 * ((self._fine_kms - centres.reshape(-1, 1)) / sigmas.reshape(-1, 1)) ** 2)
        changes = (dips * self._behind(components(plain.values))) @ self._response.T
        residual, slopes = self.searched.refit(plain.host.copy(), self.curve(plain.values))
        changes = _projected(changes * self._weight, np.vstack([slopes, self._slopes(plain.values)]))
        norms = np.sum(changes**2, axis=1) + 1e-30
        depths = np.clip(-changes @ residual / norms, 0, 1)
        gains = -2 * depths * (changes @ residual) - depths**2 * norms
        best = int(np.argmax(gains))
        if gains[best] < _PROMISING_ABSORBER:
            return []
        return [
            {
                "absorber_depth": math.log(max(1.5 * depths[best], 0.2)),
                "absorber_centre": centres.flat[best] / 1e3,
                "absorber_sigma": math.log(sigmas.flat[best]),
            }
        ]

    def _fit(self, name: str, start: Values, host: np.ndarray) -> Profile:
        parameters, bounds = lmfit.Parameters(), {key: self._bounds(key, start) for key in start}
        for key, (low, high) in bounds.items():
            # On a bound lmfit sees no slope.
            margin = 0.02 * (high - low)
            parameters.add(key, min(max(start[key], low + margin), high - margin), min=low, max=high)
        best_chi2, best_values, best_host = np.inf, start, host
        host_slopes = np.empty((0, len(self._weight)))

        def residual(trial: lmfit.Parameters) -> np.ndarray:
            nonlocal best_chi2, best_values, best_host, host_slopes
            values, adjusted = trial.valuesdict(), best_host.copy()
            left, slopes = self.searched.refit(adjusted, self.curve(values))
            if left @ left <= best_chi2:
                best_chi2, best_values, best_host, host_slopes = float(left @ left), values, adjusted, slopes
            return left

        def jacobian(trial: lmfit.Parameters) -> np.ndarray:
            return -_projected(self._slopes(trial.valuesdict()), host_slopes)

        with np.errstate(invalid="ignore", divide="ignore"):  # in lmfit's own errors, which go unused
            lmfit.minimize(
                residual,
                parameters,
                Dfun=jacobian,
                col_deriv=True,
                ftol=1e-4,
                xtol=1e-4,
                factor=0.1,
                max_nfev=40,
            )

        # The bounds act as a weak prior, which holds what the data leave free.
        slopes = _projected(self._slopes(best_values), host_slopes)
        low, high = np.transpose(list(bounds.values()))
        place = (np.array(list(best_values.values())) - low) / (high - low)
        at_bound = np.minimum(place, 1 - place) < 2e-3
        prior = np.where(at_bound, 1e4, 12) / (high - low) ** 2
        ran_away = any(
            held and (key.startswith("centre") or (key.startswith(("sigma", "wing")) and where > 0.5))
            for key, held, where in zip(bounds, at_bound, place, strict=True)
        )
        covariance = np.linalg.inv(slopes @ slopes.T + np.diag(prior))
        return Profile(name, dict(best_values), best_host, best_chi2, covariance, ran_away)

    def _bounds(self, key: str, values: Values) -> tuple[float, float]:
        low, high = self.start["low"][0], self.start["high"][0]
        least, most = math.log(low[model.BROAD_SIGMA]), math.log(high[model.BROAD_SIGMA])
        flux = math.log(self.start["value"][0, model.BROAD_FLUX])
        # Several components may lie further apart than one moves.
        reach = high[model.BROAD_CENTRE] / 1e3 * (3 if "flux1" in values else 1)
        return {
            "flux": (flux - 6, flux + 3),
            "centre": (-reach, reach),
            "sigma": (least - 2 if "wing0" in values else least, most),
            "wing": (least, most),
            "absorber_depth": (math.log(_ABSORBER_DEPTH[0]), math.log(_ABSORBER_DEPTH[1])),
            "absorber_centre": (-_ABSORBER_KMS / 1e3, _ABSORBER_KMS / 1e3),
            "absorber_sigma": (math.log(_ABSORBER_SIGMA_KMS[0]), math.log(_ABSORBER_SIGMA_KMS[1])),
        }[key.rstrip("012")]

    def _slopes(self, values: Values) -> np.ndarray:
        """A row for each parameter: the derivative of the weighted curve."""
        moved = np.array([self.curve(values | {key: value + _STEP}) for key, value in values.items()])
        return (moved - self.curve(values)) * (self._weight / _STEP)

    def _fresh_host(self, host: np.ndarray) -> np.ndarray:
        fresh = host.copy()
        value = fresh["value"][0]
        value[model.HALPHA] = value[model.NII] = 0
        value[model.SIGMA] = min(value[model.SIGMA], 1.5 * fresh["low"][0, model.SIGMA])
        value[model.CENTRE] = self.searched.model(procedure.FIRST_GUESS)["value"][0, model.CENTRE]
        return fresh

    def _behind(self, lines: np.ndarray) -> np.ndarray:
        """What an absorber covers, on the fine bins."""
        level = max(self.start["value"][0, model.LEVEL], 0)
        return level + _drawn(self._fine_edges, lines, 0.01)

    @cached_property
    def _weight(self) -> np.ndarray:
        return self.searched.weight

    @cached_property
    def _channel_count(self) -> int:
        return int(self.searched.used.sum())

    @cached_property
    def _blur_kms(self) -> float:
        return self.searched.channels.resolution.sigma_kms

    @cached_property
    def _edges(self) -> np.ndarray:
        channels = self.searched.channels
        places = np.searchsorted(channels.needed, np.maximum.accumulate(channels.fitted))
        return np.ascontiguousarray(channels.edges_kms[:, places])

    _fine_edges = np.array([_FINE_EDGES_KMS[:-1], _FINE_EDGES_KMS[1:]])
    _fine_kms = _fine_edges.mean(axis=0)

    @cached_property
    def _response(self) -> np.ndarray:
        """From flux densities on the fine bins to those in the channels."""
        lower, upper = self._edges[:, :, None]
        near = np.abs(self._edges[0]) < _FINE_EDGES_KMS[-1] + 8 * self._blur_kms
        shares = np.zeros((len(near), len(self._fine_kms)))
        shares[near] = np.subtract(
            *(ndtr((edge[near] - self._fine_kms) / self._blur_kms) for edge in (upper, lower))
        )
        return shares * (np.diff(_FINE_EDGES_KMS) / (upper - lower))


def _absorbed_share(values: Values) -> np.ndarray:
    distance = (ProfileFitter._fine_kms - 1e3 * values["absorber_centre"]) / math.exp(
        values["absorber_sigma"]
    )
    return -np.expm1(-np.exp(values["absorber_depth"] - 0.5 * distance**2))


def _projected(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """`rows`, less whatever the rows of `basis` can imitate."""
    products = basis @ basis.T
    products[np.diag_indices(len(basis))] *= 1 + 1e-9
    products[np.diag_indices(len(basis))] += 1e-30
    return rows - np.linalg.solve(products, basis @ rows.T).T @ basis


def draw_widths_and_fluxes(profiles: list[Profile], count: int) -> np.ndarray:
    """Two rows of about `count` draws, the FWHM and the flux, among which each profile has its weight."""
    rng, draws = np.random.default_rng(0), []
    for profile in profiles:
        middle = log_width_and_flux(profile.values)
        moved = [
            log_width_and_flux(profile.values | {key: value + 1e-3}) for key, value in profile.values.items()
        ]
        slopes = (np.array(moved) - middle) / 1e-3
        pairs = round(count / 2 * profile.weight)
        offsets = rng.multivariate_normal([0, 0], slopes.T @ profile.covariance @ slopes, pairs)
        draws += [middle + offsets, middle - offsets]
    return np.exp(np.concatenate(draws).T)
