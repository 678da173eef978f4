"""One object's stellar mass, given its bands."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from farm.imf import imf_offset_dex
from farm.inference.posterior import Posterior, Quantity
from farm.inference.proposal import Proposal
from farm.inference.sampling import Pool
from farm.sed.likelihood import Band, Likelihood
from farm.sed.model import GalaxyModel
from farm.sed.settings import SedSettings

YOUNGEST_GYR = 1e-3
_ROUND_DRAWS, _MAX_ROUNDS = 2560, 40
#: Equally weighted draws for each effective sample. So many add little noise of their own.
_DRAWS_PER_SAMPLE = 5

QUANTITIES = {
    "log_mstar": Quantity("dex(solMass)", "surviving stellar mass"),
    "log_mstar_formed": Quantity("dex(solMass)", "stellar mass ever formed"),
    "age_gyr": Quantity("Gyr", "time since star formation began"),
    "tau_5500": Quantity("1", "optical depth of the dust at 5500 Å"),
}


class MassDraws(NamedTuple):
    """The draws of `QUANTITIES`, −2 ln L of the best sample, and the effective number of samples."""

    posterior: Posterior
    chi2: float
    ess: float


def prior_bounds(settings: SedSettings, universe_gyr: float) -> np.ndarray:
    """The low and the high end of each of the model's parameters."""
    age_gyr = np.maximum(np.multiply(settings.age_fraction, universe_gyr), YOUNGEST_GYR)
    others = settings.tau_gyr, settings.log_z_stars, settings.tau_5500, settings.log_z_gas, settings.log_u
    return np.array([age_gyr, *others]).T


def mass_posterior(bands: Sequence[Band], model: GalaxyModel, settings: SedSettings) -> MassDraws:
    """Every object gets the same random numbers, so no result depends on the table's other rows."""
    target = _Target(bands, model, settings)
    pool = Pool(target, Proposal.prior(7), np.random.default_rng(settings.seed))
    # With nothing detected, most draws fall far below the limit that is wanted of them.
    effective = settings.effective_samples * (1 if target.is_guided else 4)
    pool.fill(effective, _ROUND_DRAWS * max(1, settings.effective_samples // 400), _MAX_ROUNDS)
    *draws, _ = pool.values[pool.choose(_DRAWS_PER_SAMPLE * effective)].T
    chi2 = max(float(pool.values[:, -1].min()), 0.0)
    return MassDraws(Posterior(dict(zip(QUANTITIES, draws, strict=True))), chi2, pool.effective)


def upper_limit(posterior: Posterior) -> tuple[float, float]:
    """The 95th percentile of `log_mstar` among the draws within 2 dex below it, and that edge's width.

    Over all draws, the limit on an undetected host would fall with the low end of the prior.
    """
    draws, upper = np.sort(posterior["log_mstar"]), -np.inf
    for _ in range(4):
        near = draws[np.searchsorted(draws, upper - 2) :]
        inner, upper, outer = near[len(near) * np.array([90, 95, 98]) // 100]
    return float(upper), float(outer - inner)


class _Target:
    """The posterior, in coordinates on the unit cube that make it as level as they cheaply can."""

    def __init__(self, bands: Sequence[Band], model: GalaxyModel, settings: SedSettings):
        self._model, self._likelihood = model, Likelihood(bands)
        self._low, high = prior_bounds(settings, model.oldest_gyr)
        self._width = high - self._low
        # The grids are Kroupa's; the prior and the results are for the IMF that was asked for.
        self._to_imf = imf_offset_dex("kroupa", settings.imf)
        self._lightest, self._heaviest = np.subtract(settings.log_mass, self._to_imf)
        self._mags, precision = self._likelihood.mags, self._likelihood.precision
        self.is_guided = precision.any()
        self._pull = precision / (precision.sum() or 1)
        # A logistic curve of this scale covers the Gaussian; with limits alone it is all but flat.
        self._scale_dex = 0.4 * 0.7 * precision.sum() ** -0.5 if self.is_guided else 100.0

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Colours change fastest at low age and τ, a sliver of the prior, so give those more room.
        unit = points[:, :6].copy()
        unit[:, :2] **= 2
        parameters = self._low + self._width * unit
        mags, surviving = self._model(parameters)

        # Mass only scales the fluxes, so it is drawn about the best for each shape, within its prior.
        best = (0.4 * (mags - self._mags) @ self._pull).clip(self._lightest, self._heaviest)
        low = np.tanh((self._lightest - best) / (2 * self._scale_dex))
        span = np.tanh((self._heaviest - best) / (2 * self._scale_dex)) - low
        drawn = (low + span * points[:, 6]).clip(-1 + 1e-15, 1 - 1e-15)
        log_mass = best + 2 * self._scale_dex * np.arctanh(drawn)
        jacobian = points[:, 0] * points[:, 1] * span / (1 - drawn**2)

        ln_likelihood = self._likelihood(mags, log_mass)
        log_mass += self._to_imf
        log_mstar, age_gyr, tau_5500 = log_mass + np.log10(surviving), parameters[:, 0], parameters[:, 3]
        values = np.array([log_mstar, log_mass, age_gyr, tau_5500, -2 * ln_likelihood])
        return ln_likelihood + np.log(jacobian + 1e-300), values.T
