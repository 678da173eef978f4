"""What scatters a fit's residuals beyond the noise map: shot noise, the PSF's error, the host's form."""

from collections.abc import Collection, Mapping

import numpy as np

from farm.imaging.fit.amplitudes import solve_bounded

#: A term has to lower −2 ln L by this much to be kept.
MIN_GAIN = 12.0
#: Residuals count as at most this many σ, so that a few bad pixels set nothing.
_CLIP_SIGMA = 3.5
_STEPS = 7


def fit_excess(
    residual: np.ndarray,
    variance: np.ndarray,
    terms: Mapping[str, np.ndarray],
    most: Mapping[str, float] | None = None,
) -> tuple[dict[str, float], dict[str, float]]:
    """The likeliest amounts of the `terms` to add to `variance`, and what each gains in −2 ln L.

    All are flat arrays, and `most` limits some of the amounts. A term that gains too little, with the others
    free to make up for it, gets none; only the one called "map" is kept regardless.
    """
    squares = residual**2 / variance

    def likeliest(names: Collection[str]) -> tuple[dict[str, float], float]:
        design = np.reshape([terms[name] / variance for name in names], (-1, len(squares)))
        limits = np.array([(most or {}).get(name, np.inf) for name in names])
        found = _likeliest(squares, design, limits) if names else limits
        used = {name: float(amount) for name, amount in zip(names, found, strict=True) if amount > 0}
        return used, _deviance(squares, 1 + found @ design)

    amounts, deviance = likeliest([name for name, term in terms.items() if term.any()])
    gains = dict.fromkeys(terms, 0.0)
    while doubted := [name for name in amounts if name != "map"]:
        without = {name: likeliest([other for other in amounts if other != name]) for name in doubted}
        gains |= {name: max(fit[1] - deviance, 0.0) for name, fit in without.items()}
        weakest = min(doubted, key=gains.__getitem__)
        if gains[weakest] > MIN_GAIN:
            break
        amounts, deviance = without[weakest]
    return {name: amounts.get(name, 0.0) for name in terms}, gains


def _likeliest(squares: np.ndarray, design: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Fisher scoring of amounts from 0 to `limits`, for variances of 1 + amounts @ design."""
    # Starting too high, no pixel is clipped before it has had its say.
    roots = np.sqrt(design)
    amounts = design @ squares / np.vecdot(design, design) + roots @ squares / np.vecdot(roots, design)
    for _ in range(_STEPS):
        total = 1 + amounts @ design
        wanted = (np.minimum(squares, _CLIP_SIGMA**2 * total) - 1) / total
        weighted = design / total
        norms = np.linalg.norm(weighted, axis=1)
        weighted /= norms[:, None]
        equations = weighted @ weighted.T, weighted @ wanted, 0 * norms, limits * norms
        previous, amounts = amounts, solve_bounded(*(part[None] for part in equations))[0] / norms
        if np.sum(((amounts - previous) * norms) ** 2) < 1:
            break
    return amounts


def _deviance(squares: np.ndarray, total: np.ndarray) -> float:
    """−2 ln L, which beyond the clip grows only as the logarithm."""
    ratio = squares / total / _CLIP_SIGMA**2
    clipped = np.minimum(ratio, 1) + np.log(np.maximum(ratio, 1))
    return float(_CLIP_SIGMA**2 * clipped.sum() + np.log(total).sum())
