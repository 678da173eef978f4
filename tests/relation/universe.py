"""Mock surveys made galaxy by galaxy from the published formulae. Nothing here comes from the product."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy import special, stats


@dataclass(frozen=True)
class Truth:
    slope: float = 1.05
    norm: float = 5.35
    scatter: float = 0.7
    virial_scatter: float = 0.35
    eddington_mean: float = -1.0
    eddington_scatter: float = 0.4
    p_ac: float = 1.0
    evolution: float = 0.0

    @classmethod
    def from_prior(cls, rng):
        def positive(mean, sigma):
            return stats.truncnorm.rvs((0.05 - mean) / sigma, np.inf, mean, sigma, random_state=rng)

        relation = rng.uniform([0.1, 2, 0.1], [2, 9, 2])
        activity = positive(0.35, 0.1), rng.normal(-1, 0.5), positive(0.4, 0.15)
        return cls(*relation, *activity, 10 ** rng.uniform(-3, 0))


def flat_hosts(count, rng):
    return rng.uniform(8, 11.5, count)


def targeted_hosts(count, rng):
    """Like the targets of a JWST survey: mostly dwarfs, with a tail of massive galaxies."""
    return 7.4 + rng.gamma(4, 0.36, count)


@dataclass(frozen=True)
class NormalHosts:
    mean: float
    sigma: float

    @classmethod
    def from_prior(cls, rng):
        return cls(rng.uniform(8.5, 10.5), rng.uniform(0.4, 1.0))

    def __call__(self, count, rng):
        return rng.normal(self.mean, self.sigma, count)


def halpha(log_lbol):
    """Greene & Ho (2005), with L_5100 a tenth of the bolometric luminosity."""
    return np.log10(5e42) + 1.157 * (log_lbol - 45)


def virial(log_luminosity, fwhm_kms):
    """Reines & Volonteri (2015)."""
    return 6.6 + 0.47 * (log_luminosity - 42) + 2.06 * np.log10(fwhm_kms / 1000)


def galaxies(truth, count, rng, hosts=flat_hosts):
    """True values. Each has an AGN's, whether it is `active` or not."""
    log_mstar, z = hosts(count, rng), rng.uniform(3.5, 6.5, count)
    mean = truth.norm + truth.slope * (log_mstar - 9) + truth.evolution * np.log10((1 + z) / 6)
    log_mbh = rng.normal(mean, truth.scatter)
    log_lbol = log_mbh + np.log10(1.26e38) + rng.normal(truth.eddington_mean, truth.eddington_scatter, count)
    quoted = rng.normal(log_mbh, truth.virial_scatter)
    return {
        "z": z,
        "log_mstar": log_mstar,
        "true_log_mbh": log_mbh,
        "log_lbol": log_lbol,
        "log_luminosity": halpha(log_lbol),
        "fwhm_kms": 1000 * 10 ** ((quoted - virial(halpha(log_lbol), 1000)) / 2.06),
        "active": rng.random(count) < truth.p_ac,
    }


def passes(true, log_lbol=43.5, fwhm_kms=1000):
    return true["active"] & (true["log_lbol"] > log_lbol) & (true["fwhm_kms"] > fwhm_kms)


def catalogue(true, rng, lines=False, detected=None, mstar_error=0.3, line_errors=(0.04, 0.02)):
    """What is published: lines with their errors, or masses whose only error is the virial scatter."""
    count = len(true["z"])
    table = {"z": true["z"], "log_mstar": rng.normal(true["log_mstar"], mstar_error)}
    table["log_mstar_err"] = np.full(count, mstar_error)
    if lines:
        fwhm_kms = true["fwhm_kms"] * 10 ** rng.normal(0, line_errors[1], count)
        measured = {
            "log_luminosity": rng.normal(true["log_luminosity"], line_errors[0]),
            "log_luminosity_err": np.full(count, line_errors[0]),
            "fwhm_kms": fwhm_kms,
            "fwhm_kms_err": fwhm_kms * np.log(10) * line_errors[1],
        }
    else:
        measured = {
            "log_mbh": virial(true["log_luminosity"], true["fwhm_kms"]),
            "log_mbh_err": np.full(count, 0.35),
        }
    if detected is None:
        return table | measured
    return (
        table
        | {name: np.where(detected, values, np.nan) for name, values in measured.items()}
        | {"detected": detected}
    )


def detections(truth, count, rng, hosts=flat_hosts, log_lbol=43.5, **options):
    """A catalogue of that many AGN above the cuts."""
    found, batch = [], 4 * count
    while sum(len(each["z"]) for each in found) < count:
        if batch > 1000 * count and isinstance(hosts, NormalHosts):
            return catalogue(_rare_detections(truth, count, rng, hosts, log_lbol), rng, **options)
        true = galaxies(replace(truth, p_ac=1), batch, rng, hosts)
        found.append({name: values[passes(true, log_lbol)] for name, values in true.items()})
        batch *= 2
    true = {name: np.concatenate([each[name] for each in found])[:count] for name in true}
    return catalogue(true, rng, **options)


def _rare_detections(truth, count, rng, hosts, least_log_lbol):
    """By Gibbs sampling, where too few pass to be found by trying."""

    def above(limit, mean, sigma):
        log_tail = special.log_ndtr((mean - limit) / sigma) - rng.standard_exponential(count)
        return mean - sigma * special.ndtri_exp(log_tail)

    def between(low, high, mean, sigma):
        side = np.where(mean < (low + high) / 2, 1, -1)
        near, far = (
            special.log_ndtr(-(np.sort([side * low, side * high], axis=0)[end] - side * mean) / sigma)
            for end in (0, 1)
        )
        return mean - side * sigma * special.ndtri_exp(
            near + np.log1p(np.expm1(far - near) * rng.random(count))
        )

    shift = np.log10(1.26e38) + truth.eddington_mean
    precisions = np.array([truth.scatter, truth.eddington_scatter, truth.virial_scatter]) ** -2.0
    log_mstar, log_lbol, quoted = np.full((3, count), [[hosts.mean], [least_log_lbol + 0.1], [7.0]])
    for _ in range(300):
        guesses = [truth.norm + truth.slope * (log_mstar - 9), log_lbol - shift, quoted]
        log_mbh = rng.normal(precisions @ guesses / precisions.sum(), precisions.sum() ** -0.5)
        weights = np.array([hosts.sigma, truth.scatter / truth.slope]) ** -2.0
        guess = weights[0] * hosts.mean + weights[1] * (9 + (log_mbh - truth.norm) / truth.slope)
        log_mstar = rng.normal(guess / weights.sum(), weights.sum() ** -0.5)
        quoted = above(virial(halpha(log_lbol), 1000), log_mbh, truth.virial_scatter)
        brightest = log_lbol + (quoted - virial(halpha(log_lbol), 1000)) / (0.47 * 1.157)
        log_lbol = between(least_log_lbol, brightest, log_mbh + shift, truth.eddington_scatter)
    fwhm_kms = 1000 * 10 ** ((quoted - virial(halpha(log_lbol), 1000)) / 2.06)
    return {
        "z": np.full(count, 5.0),
        "log_mstar": log_mstar,
        "log_luminosity": halpha(log_lbol),
        "fwhm_kms": fwhm_kms,
    }


def parent(truth, count, rng, hosts=flat_hosts, log_lbol=43.5, **options):
    """A catalogue of that many galaxies, with `detected`."""
    true = galaxies(truth, count, rng, hosts)
    return catalogue(true, rng, detected=passes(true, log_lbol), **options)


def completeness(log_luminosity, fwhm_kms, limit):
    """With a cut in width. `limit` is the log L that is found half the time at 1,500 km/s."""
    log_width = np.log10(fwhm_kms / 1500)
    bright_enough = stats.norm.cdf((log_luminosity - limit - 0.5 * log_width - 0.4 * log_width**2) / 0.1)
    return bright_enough * stats.norm.cdf(np.log10(fwhm_kms / 1000) / 0.03)


def depths(log_mstar, rng):
    """Each galaxy's `limit`. Bright hosts hide more."""
    return rng.normal(41.6 + 0.15 * (log_mstar - 9), 0.25)


def census(truth, count, rng, hosts=targeted_hosts, false_rate=0.0, trials=8, controls=40):
    """The groups `catalogue` and `completeness` of galaxies whose depths vary, and follow their masses."""
    true = galaxies(truth, count, rng, hosts)
    limit = depths(true["log_mstar"], rng)
    real = true["active"] & (
        rng.random(count) < completeness(true["log_luminosity"], true["fwhm_kms"], limit)
    )
    false = ~real & (rng.random(count) < false_rate)
    true["fwhm_kms"][false] = 10 ** rng.uniform(3, 3.5, false.sum())
    true["log_luminosity"][false] = rng.normal(limit[false], 0.1)
    table = catalogue(true, rng, lines=True, detected=real | false)

    names = [f"G{number}" for number in range(count)]
    grid = {
        "log_luminosity": np.arange(40, 44.1, 0.2),
        "fwhm_kms": [700, 850, 930, 1000, 1070, 1200, 1500, 2200, 3300, 5000, 8000],
    }
    chance = completeness(grid["log_luminosity"][:, None], np.array(grid["fwhm_kms"]), limit[:, None, None])
    variables = {
        "p_detect": (("spectrum", *grid), rng.binomial(trials, chance + false_rate * (1 - chance)) / trials),
        "false_positive": ("spectrum", rng.binomial(controls, false_rate, count) / controls),
        "n_control": ("spectrum", np.full(count, controls)),
    }
    rows = xr.Dataset({name: ("spectrum", values) for name, values in table.items()}, {"spectrum": names})
    return rows, xr.Dataset(variables, {"spectrum": names, **grid})
