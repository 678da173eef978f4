"""CPU time per effective sample of the relation fits, against emcee's stretch move on NumPy likelihoods.

Ours is a whole `farm.fit_relation` call on 50 mock objects, once compiled, as the mean of ten seeds: reading,
set-up, adaptation and the verdict's own fits included. Effective sample sizes are the worst parameter's, by
one estimator.

- `truncated`: the baseline is the paper's set-up, run in full: 32 walkers × 20,000 steps, less 5,000, on a
  likelihood that is called a walker at a time.
- `forward`: the baseline is the default model, with its eight parameters, on one grid of 0.1 by 0.05 dex. All
  that does not depend on them is computed beforehand, and the objects are one matrix product. It is timed
  for 50 steps. Its effective samples a step come from a long stretch chain on our own likelihood, which
  gives the same posterior.

Then the cost against the number of objects, censuses, and whole commands by the clock.
"""

import tempfile
from pathlib import Path

import emcee
import numpy as np
from scipy.special import log_ndtr, ndtr

import farm
from benchmarks.harness import FARM, cpu_seconds, report, run_command
from farm.inference.convergence import effective_ranks
from farm.inputs.tables.writer import write_table
from farm.relation.fit import fit_surveys
from tests.relation import test_census, universe

LI = {"limit_lbol": 44.1, "limit_fwhm": 1000}
LIMIT_MBH, ERROR = 6.2, 0.4


def mock(objects, relation=(1.1, -3.4, 0.6)):
    return farm.predict(relation, overrides={"mbh_error": ERROR, "mstar_error": ERROR, "virial": True}).mock(
        objects
    )


def ours(catalogue, seeds=1, **options):
    """The mean time of a fit, and the fits."""
    fits = []
    seconds = cpu_seconds(
        lambda: fits.extend(farm.fit_relation(catalogue, seed=seed, **options) for seed in range(seeds))
    )
    return seconds / seeds, fits


def stretch(log_probability, start, steps, **options):
    sampler = emcee.EnsembleSampler(*start.shape, log_probability, **options)
    sampler.random_state = np.random.RandomState(1).get_state()
    return cpu_seconds(lambda: sampler.run_mcmc(start, steps)), sampler


def least_effective(sampler, discard):
    return min(map(effective_ranks, np.moveaxis(sampler.get_chain(discard=discard), -1, 0)))


def last_step(fit, names):
    """Distinct draws to start a baseline from."""
    draws = np.unique(np.stack([fit.posterior[name].ravel() for name in names], axis=1), axis=0)
    return np.random.default_rng(0).permutation(draws)[:32]


def truncated(catalogue):
    x, y = catalogue["log_mstar"], catalogue["log_mbh"]

    def log_probability(theta):
        alpha, beta, intrinsic = theta
        if not (-12 < alpha < 0 and -4 < beta < 4 and 0.2 < intrinsic < 2):
            return -np.inf
        prior = -0.5 * (((alpha + 4) / 2) ** 2 + ((beta - 1.1) / 0.3) ** 2 + ((intrinsic - 0.5) / 0.7) ** 2)
        cos, sigma, line = np.cos(np.arctan(beta)), np.sqrt(ERROR**2 + intrinsic**2), alpha + beta * x
        cut = log_ndtr(-(LIMIT_MBH - line) * cos / (sigma + 0.3))
        return prior + np.sum(-np.log(sigma) - 0.5 * ((y - line) * cos / sigma) ** 2 - cut)

    fit = farm.fit_relation(catalogue, **(options := {"method": "truncated", "limit_mbh": LIMIT_MBH}))
    start = last_step(fit, ("intercept", "slope", "scatter_orthogonal"))
    baseline_seconds, sampler = stretch(log_probability, start, 20_000)
    compare(
        "truncated",
        *ours(catalogue, 10, **options),
        baseline_seconds / least_effective(sampler, 5000),
        floor=20,
    )


def forward(catalogue):
    fit = farm.fit_relation(catalogue, **LI)
    likelihood, (part,) = fit.likelihood, fit.likelihood.forward
    names, hosts = list(likelihood.space.free), part.hosts
    s = np.arange(catalogue["log_mstar"].min() - 1.5, catalogue["log_mstar"].max() + 1.5, 0.1)
    faint = LI["limit_lbol"] - 38.1
    least = universe.virial(universe.halpha(LI["limit_lbol"]), LI["limit_fwhm"])
    v = np.arange(least + 0.025, 11.5, 0.05)
    narrow = faint + (v - least) / (0.47 * 1.157)
    host_errors = np.exp(-0.5 * ((catalogue["log_mstar"][:, None] - s) / ERROR) ** 2)
    mass_errors = np.exp(-0.5 * (catalogue["log_mbh"][:, None] - v) ** 2 / (ERROR**2 - 0.35**2))
    low, high = np.array([[0.1, 2, 0.1, 0.05, -6, 0.05, -9, -9], [2, 9, 2, 2.5, 4, 3, 9, 9]])
    centres, widths = np.array([[0.35, -1, 0.4, 0, 0], [0.1, 0.5, 0.15, *part.own_priors.values()]])

    def log_prior(theta):
        inside = ((theta > low) & (theta < high)).all(axis=-1)
        return np.where(inside, -0.5 * (((theta[..., 3:] - centres) / widths) ** 2).sum(axis=-1), -np.inf)

    def log_probability(theta):
        if not np.isfinite(prior := log_prior(theta)):
            return -np.inf
        slope, norm, scatter, virial_scatter, eddington_mean, eddington_scatter, shift, stretch = theta
        mean, variance = norm + slope * (s[:, None] - 9), scatter**2 + virial_scatter**2
        u = mean + eddington_mean + scatter**2 / variance * (v - mean)
        width = np.sqrt(eddington_scatter**2 + (scatter * virial_scatter) ** 2 / variance)
        selected = np.exp(-0.5 * (v - mean) ** 2 / variance) * (
            ndtr((u - faint) / width) - ndtr((u - narrow) / width)
        )
        selected *= (np.exp(hosts.log_density(s, shift, stretch)) / (selected.sum(axis=1) + 1e-300))[:, None]
        return prior + np.log((host_errors @ selected * mass_errors).sum(axis=1) + 1e-300).sum()

    def fast(theta):
        values = dict(zip(names, np.clip(theta, low, high).T, strict=True)) | {
            "evolution": np.zeros(len(theta))
        }
        return log_prior(theta) + likelihood.total(values)

    start = np.column_stack([last_step(fit, names[:6]), np.random.default_rng(0).normal(0, 0.05, (32, 2))])
    assert np.std([log_probability(theta) for theta in start] - fast(start)) < 0.1
    seconds_a_step = stretch(log_probability, start, 50)[0] / 50
    samples_a_step = least_effective(stretch(fast, start, 6000, vectorize=True)[1], 500) / 5500
    compare("forward", *ours(catalogue, 10, **LI), seconds_a_step / samples_a_step, floor=100)


def compare(method, seconds, fits, baseline_per_sample, floor):
    per_sample = seconds / np.mean([min(fit.ess.values()) for fit in fits])
    report(f"{method}, a 50-object fit", seconds, "s")
    report(f"{method}, ours", 1e6 * per_sample, "µs an effective sample")
    report(f"{method}, baseline", 1e6 * baseline_per_sample, "µs an effective sample")
    report(f"{method}, speed-up", baseline_per_sample / per_sample, "×", floor=floor)


def scaling():
    for method in ("forward", "truncated"):
        seconds = {count: ours(mock(count), method=method, **LI)[0] for count in (1000, 10_000)}
        for count, taken in seconds.items():
            report(f"{method}, {count} objects", taken, "s")
        report(f"{method}, cost of ten times the objects", seconds[10_000] / seconds[1000], "×", ceiling=13)


def censuses():
    """From a census's two groups to the verdict, with about one detection in 35 galaxies."""
    seconds = {}
    for count in (3000, 30_000):
        groups = universe.census(
            universe.Truth(scatter=0.9, p_ac=0.4), count, np.random.default_rng(7), false_rate=0.002
        )
        seconds[count] = cpu_seconds(lambda groups=groups: fit_surveys(test_census.set_up(*groups)))
    report("a census of 3,000 galaxies", seconds[3000], "s", ceiling=20)
    report("a census of 30,000 galaxies", seconds[30_000], "s", ceiling=10 * seconds[3000])


def commands():
    with tempfile.TemporaryDirectory() as folder:
        write_table(table := Path(folder) / "mock.csv", mock(500))
        for name, words in {
            "fit-relation jades --preset ziparo": ["fit-relation", "jades", "--preset", "ziparo"],
            "fit-relation jdeep --preset li": ["fit-relation", "jdeep", "--preset", "li"],
            "the same, with chain and figures": ["fit-relation", "jdeep", "--preset", "li", "--out", folder],
            "fit-relation, 500 objects": ["fit-relation", table, "--limit-lbol", 44.1, "--limit-fwhm", 1000],
            "predict": ["predict", "--relation", "kh13"],
        }.items():
            usage = run_command(*FARM, *words)
            report(name, usage.wall_seconds, f"s, {usage.peak_mb:.0f} MB")


if __name__ == "__main__":
    objects = mock(50)
    truncated(objects)
    forward(objects)
    scaling()
    censuses()
    commands()
