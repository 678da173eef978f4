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

from farm.spectra.profile_model import FINE_KMS, ProfileModel, Values, log_width_and_flux
from farm.spectra.search import fits, model
from farm.spectra.search.fitted import Searched, without_broad

#: An absorber's optical depth is a Gaussian. These bound its centre and σ, km/s, and its greatest depth.
_ABSORBER_KMS, _ABSORBER_SIGMA_KMS, _ABSORBER_DEPTH = (-1600.0, 800.0), (40.0, 400.0), (0.02, 20.0)
#: It is fitted if a first guess lowers χ² by this.
_PROMISING_ABSORBER = 7.0
#: A profile this far behind in BIC is not built on.
_HOPELESS_BIC = 30.0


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


@dataclass(frozen=True, eq=False)
class ProfileFitter:
    """Fits profiles to a searched spectrum, starting from the model `start`, which has a broad line."""

    searched: Searched
    start: np.ndarray

    def weighed(self, gaussian_only: bool) -> list[Profile]:
        """The profiles that the data allow, the best first, each with the weight that its BIC gives it."""
        profiles = [profile for profile in self._candidates() if not profile.ran_away]
        if gaussian_only and profiles:
            # An absorber could also bend one Gaussian toward another shape, so the best of all decides.
            is_absorbed = profiles[0].absorber() is not None
            profiles = [
                each for each in profiles if each.name == "gaussian" and (is_absorbed or not each.absorber())
            ]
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

    def _candidates(self) -> list[Profile]:
        """Each profile that was worth fitting, with and without absorption."""
        flux, centre, sigma = self.start["value"][0, model.BROAD_FLUX : model.BROAD_SIGMA + 1]
        first = {"flux0": math.log(flux), "centre0": centre / 1e3, "sigma0": math.log(sigma)}
        host = without_broad(self.start)
        host["high"][0, model.SII_6718 : model.OIII] = np.inf  # the broad line may have hidden these
        single = self._fit("gaussian", first, host)
        fitted = [single, *self._other_shapes(single)]

        # Narrow lines imitate an absorber, so they start afresh.
        absorbed = [
            self._fit(plain.name, plain.values | absorber, self._fresh_host(plain.host))
            for plain in self._one_of_each(fitted)
            for absorber in self._absorbers(plain)
        ]
        if absorbed:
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

    @cached_property
    def line(self) -> ProfileModel:
        """What draws a profile."""
        return ProfileModel(self.searched.channels, self.start["value"][0, model.LEVEL])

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
        centres, sigmas = np.meshgrid(np.arange(-1200.0, 401, 100), [90.0, 200.0])
        dips = np.exp(-0.5 * ((FINE_KMS - centres.reshape(-1, 1)) / sigmas.reshape(-1, 1)) ** 2)
        changes = self.line.blurred(dips * self.line.behind(plain.values))
        residual, slopes = self.searched.refit(plain.host.copy(), self.line.curve(plain.values))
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
            left, slopes = self.searched.refit(adjusted, self.line.curve(values))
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
        reach = high[model.BROAD_CENTRE] / 1e3
        return {
            "flux": (flux - 6, flux + 3),
            "centre": (-reach, reach),
            "sigma": (least - 2 if "wing0" in values else least, most),
            "wing": (least, most),
            "absorber_depth": (math.log(_ABSORBER_DEPTH[0]), math.log(_ABSORBER_DEPTH[1])),
            "absorber_centre": (_ABSORBER_KMS[0] / 1e3, _ABSORBER_KMS[1] / 1e3),
            "absorber_sigma": (math.log(_ABSORBER_SIGMA_KMS[0]), math.log(_ABSORBER_SIGMA_KMS[1])),
        }[key.rstrip("012")]

    def _slopes(self, values: Values) -> np.ndarray:
        """A row for each parameter: the derivative of the weighted curve."""
        return self.line.slopes(values) * self._weight

    def _fresh_host(self, host: np.ndarray) -> np.ndarray:
        fresh = host.copy()
        value = fresh["value"][0]
        value[model.HALPHA] = value[model.NII] = 0
        value[model.SIGMA] = min(value[model.SIGMA], 1.5 * fresh["low"][0, model.SIGMA])
        value[model.CENTRE] = self.searched.model(fits.FIRST_GUESS)["value"][0, model.CENTRE]
        return fresh

    @cached_property
    def _weight(self) -> np.ndarray:
        return self.searched.weight

    @cached_property
    def _channel_count(self) -> int:
        return int(self.searched.used.sum())


def _projected(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """`rows`, less whatever the rows of `basis` can imitate."""
    products = basis @ basis.T
    products += np.diag(1e-9 * products.diagonal() + 1e-30)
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
