"""Slow, obvious versions of the forward model, which share no code with it."""

import numpy as np
import xarray as xr
from scipy import integrate, stats

#: Navarro-Carrera et al. at z = 5.
LOG_MCHAR, ALPHA = 10.45, -1.69


def schechter(log_mstar):
    x = 10 ** (log_mstar - LOG_MCHAR)
    return x ** (1 + ALPHA) * np.exp(-x)


def split_normal(true, observed, below, above):
    sigma = np.where(true > observed, above, below)
    return 2 / (below + above) * stats.norm.pdf((true - observed) / sigma)


def li_passes(log_mbh, rng, log_lbol=44.1):
    """Draws each black hole's luminosity and line width, and applies the cuts."""
    luminosity = log_mbh + 38.1 + rng.normal(-1.0, 0.4, len(log_mbh))
    width = rng.normal(0.5 * log_mbh - 0.25 * luminosity + 10.8, 0.14)
    return (luminosity > log_lbol) & (width > 3)


def li_omega(log_mbh):
    """Li's eq. 5 by adaptive quadrature."""

    def passing(luminosity, m):
        wide = stats.norm.cdf((0.5 * m - 0.25 * luminosity + 7.8) / 0.14)
        return stats.norm.pdf(luminosity, m + 37.1, 0.4) * wide

    return np.array([integrate.quad(passing, 44.1, max(m + 41, 47), (m,), epsabs=0)[0] for m in log_mbh])


def monte_carlo(row, theta, passes, rng, draws=400_000):
    """ln p(m_obs | s_obs) from simulated galaxies. `passes(log_mstar, log_mbh)` says which are detected."""
    slope, norm, scatter = theta
    below, above, observed = row["log_mstar_err_lo"], row["log_mstar_err_hi"], row["log_mstar"]
    if row.get("mstar_is_upper_limit"):
        log_mstar = rng.uniform(6, 12.5, draws)
        weight = 1.0 * (rng.normal(log_mstar, above) < observed)
    else:
        side = np.where(rng.random(draws) < above / (below + above), above, -below)
        log_mstar = observed + side * np.abs(rng.standard_normal(draws))
        weight = 1.0 * ((log_mstar > 6) & (log_mstar < 12.5))
    log_mbh = rng.normal(norm + slope * (log_mstar - 9), scatter)
    weight *= schechter(np.clip(log_mstar, 6, 12.5)) * passes(log_mstar, log_mbh)
    density = split_normal(log_mbh, row["log_mbh"], row["log_mbh_err_lo"], row["log_mbh_err_hi"])
    mean = np.average(density, weights=weight)
    return np.log(mean), np.sqrt(np.sum((weight * (density - mean)) ** 2)) / weight.sum() / mean


def made_up_campaign(false_rate=0.002, floor=5.0, trials=2000, seed=0):
    """A `selection` group whose true Ω is `made_up_omega`, with false positives and binomial noise."""
    coords = {
        "z": [4.0, 6.0],
        "noise": [1e-20, 4e-20],
        "log_mstar": np.arange(6, 12.6, 0.5),
        "log_mbh": np.arange(4, 10.01, 0.1).round(1),
    }
    z, noise, log_mstar, log_mbh = np.meshgrid(*coords.values(), indexing="ij")
    omega, rng = made_up_omega(log_mstar, log_mbh, z, noise), np.random.default_rng(seed)
    found = rng.binomial(trials, omega + false_rate * (1 - omega))
    dims = tuple(coords)
    dataset = xr.Dataset(
        {
            "p_detect": (dims, found / trials),
            "n_detected": (dims, found),
            "n_done": (dims, np.full(found.shape, trials)),
            "n_control_detected": (dims[:3], rng.binomial(trials, false_rate, found.shape[:3])),
            "n_control_done": (dims[:3], np.full(found.shape[:3], trials)),
            "boundary": (dims[:3], _middle(log_mstar, z, noise)[..., 0] - 1.28 * 0.3),
        },
        coords,
    )
    return dataset.sel(log_mbh=slice(floor, None))


def made_up_omega(log_mstar, log_mbh, z, noise):
    return stats.norm.cdf((log_mbh - _middle(log_mstar, z, noise)) / 0.3)


def _middle(log_mstar, z, noise):
    return 6.5 + 0.1 * (z - 4) + np.log10(noise / 1e-20) + 0.4 * np.maximum(log_mstar - 9, 0)
