"""How many independent draws a chain, or a set of weighted draws, is worth."""

import numpy as np
from scipy import fft


def weighted_count(log_weights: np.ndarray) -> float:
    """Kish's effective number of weighted draws."""
    if (greatest := log_weights.max(initial=-np.inf)) == -np.inf:
        return 0.0
    weights = np.exp(np.maximum(log_weights - greatest, -100))  # denormal numbers are slow
    return float(weights.sum() ** 2 / (weights @ weights))


def effective_samples(chain: np.ndarray) -> float:
    """The effective size of a (steps, walkers) chain, by Geyer's (1992) initial positive sequence.

    Correlations are taken about the mean of all walkers, not each one's own as emcee does, so walkers
    that stay apart count as one draw each, however short the chain.
    """
    steps, walkers = chain.shape
    if not np.ptp(chain):
        return 1.0
    size = fft.next_fast_len(2 * steps, real=True)
    power = np.abs(fft.rfft(chain - chain.mean(), size, axis=0)) ** 2
    covariance = fft.irfft(power.sum(axis=1), size)[: steps - steps % 2]
    pairs = covariance.reshape(-1, 2).sum(axis=1) / covariance[0]
    time = 2 * pairs[np.logical_and.accumulate(pairs > 0)].sum() - 1
    return float(steps * walkers / max(time, 1))


def effective_ranks(chain: np.ndarray) -> float:
    """The effective size of the chain's ranks (Vehtari et al. 2021), which a long tail does not upset."""
    _, level, repeats = np.unique(chain, return_inverse=True, return_counts=True)
    ranks = np.cumsum(repeats) - repeats / 2
    return effective_samples(ranks[level].reshape(chain.shape))


def split_r_hat(draws: np.ndarray) -> np.ndarray:
    """Gelman and Rubin's statistic over the two halves of each walker, for (walker, step, value) draws."""
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    within = halves.var(axis=1, ddof=1).mean(axis=0)
    return np.sqrt((half - 1) / half + halves.mean(axis=1).var(axis=0, ddof=1) / within)
