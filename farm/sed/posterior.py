"""One object's stellar mass, given its bands."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from farm.inference.proposal import Proposal
from farm.inference.sampling import Pool
from farm.sed.likelihood import Band, Likelihood
from farm.sed.model import GalaxyModel
from farm.sed.settings import SedSettings

YOUNGEST_GYR = 1e-3
_ROUND_DRAWS, _MAX_ROUNDS = 2560, 40
QUANTILES = (0.16, 0.5, 0.84)
#: The share of the posterior that lies below a quoted upper limit.
UPPER_LIMIT_LEVEL = 0.95

#: The columns of `MassPosterior.values`.
QUANTITIES = ("log_mstar", "log_mstar_formed", "age_gyr", "tau_5500", "chi2")


@dataclass(frozen=True)
class MassPosterior:
    """Weighted samples of `QUANTITIES`. `log_mstar` is the surviving mass, and `chi2` is −2 ln L."""

    values: np.ndarray
    weights: np.ndarray
    effective_samples: float

    def __getitem__(self, quantity: str) -> np.ndarray:
        return self.values[:, QUANTITIES.index(quantity)]

    def quantiles(self, quantity: str = "log_mstar", levels: Sequence[float] = QUANTILES) -> list[float]:
        order = np.argsort(self[quantity])
        weights = self.weights[order]
        return np.interp(levels, np.cumsum(weights) - weights / 2, self[quantity][order]).tolist()


def prior_bounds(settings: SedSettings, universe_gyr: float) -> np.ndarray:
    """The low and the high end of each of the model's parameters."""
    age_gyr = np.maximum(np.multiply(settings.age_fraction, universe_gyr), YOUNGEST_GYR)
    others = settings.tau_gyr, settings.log_z_stars, settings.tau_5500, settings.log_z_gas, settings.log_u
    return np.array([age_gyr, *others]).T


def mass_posterior(bands: Sequence[Band], model: GalaxyModel, settings: SedSettings) -> MassPosterior:
    """Every object gets the same random numbers, so no result depends on the table's other rows."""
    target = _Target(bands, model, settings)
    pool = Pool(target, Proposal.prior(7), np.random.default_rng(settings.seed))
    pool.fill(
        settings.effective_samples, _ROUND_DRAWS * max(1, settings.effective_samples // 400), _MAX_ROUNDS
    )
    weights = softmax(pool.log_weights)
    counts = weights > 1e-6 / len(weights)
    return MassPosterior(pool.values[counts], weights[counts], pool.effective)


class _Target:
    """The posterior, in coordinates on the unit cube that make it as level as they cheaply can."""

    def __init__(self, bands: Sequence[Band], model: GalaxyModel, settings: SedSettings):
        self._model, self._likelihood = model, Likelihood(bands)
        self._low, high = prior_bounds(settings, model.oldest_gyr)
        self._width = high - self._low
        self._lightest, self._heaviest = settings.log_mass
        self._mags = np.array([band.mag for band in bands])
        precision = np.array([band.err for band in bands]) ** -2.0
        self._pull = precision / (precision.sum() or 1)
        # A logistic curve of this scale covers the Gaussian; with limits alone it is all but flat.
        self._scale_dex = 0.4 * 0.7 * precision.sum() ** -0.5 if precision.any() else 100.0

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
        values = (
            log_mass + np.log10(surviving),
            log_mass,
            parameters[:, 0],
            parameters[:, 3],
            -2 * ln_likelihood,
        )
        return ln_likelihood + np.log(jacobian + 1e-300), np.array(values).T
