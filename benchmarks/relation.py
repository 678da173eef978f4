"""CPU time per effective sample of the relation fits, against emcee's stretch move on NumPy likelihoods.

Ours is a whole `farm.fit_relation` call on 50 mock objects, reading, set-up and adaptation included, once
compiled, as the mean of ten seeds. Effective sample sizes are the worst parameter's, by one estimator.

- `truncated`: the baseline is the paper's set-up, run in full: 32 walkers × 20,000 steps, less 5,000, on a
  likelihood that is called a walker at a time.
- `forward`: the baseline integrates on one 0.05 dex grid, with all that does not depend on the relation
  computed beforehand and the objects in one matrix product. It is timed for 150 steps. Its effective
  samples a step come from a 4,000-step stretch chain on our own likelihood, which gives the same posterior.

Then the cost against the number of objects, and whole commands by the clock.
"""

import tempfile
from pathlib import Path

import emcee
import numpy as np
from scipy.special import log_ndtr

import farm
from benchmarks.harness import FARM, cpu_seconds, report, run_command
from farm.inference.convergence import effective_ranks
from farm.inputs.tables.writer import write_table
from farm.relation.cuts import Cuts
from farm.relation.population import Population

LI = {"limit_lbol": 44.1, "limit_fwhm": 1000}
LIMIT_MBH, ERROR = 6.2, 0.4


def mock(objects, relation=(1.1, -3.4, 0.6)):
    return farm.predict(relation, overrides={"mbh_error": ERROR, "mstar_error": ERROR}).mock(objects)


def ours(catalogue, seeds=1, **options):
    """The mean time of a fit, and the fits."""
    fits = []
    seconds = cpu_seconds(
        lambda: fits.extend(farm.fit_relation(catalogue, seed=seed, **options) for seed in range(seeds))
    )
    return seconds / seeds, fits


def stretch(log_probability, start, steps, **options):
    sampler = emcee.EnsembleSampler(32, 3, log_probability, **options)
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
    s, m = np.arange(6.025, 12.5, 0.05), np.arange(4.025, 12, 0.05)
    omega = Cuts(log_lbol=44.1, fwhm_kms=1000).passing(m)
    galaxies = np.exp(
        Population().log_density(s, 5.2) - 0.5 * ((catalogue["log_mstar"][:, None] - s) / ERROR) ** 2
    )
    errors = np.exp(-0.5 * ((catalogue["log_mbh"][:, None] - m) / ERROR) ** 2) / (ERROR * np.sqrt(2 * np.pi))
    low, high = np.array([[0.1, 2, 0.1], [2, 9, 2]])

    def log_probability(theta):
        if np.any(theta < low) or np.any(theta > high):
            return -np.inf
        slope, norm, scatter = theta
        detected = galaxies @ (np.exp(-0.5 * ((m - norm - slope * (s[:, None] - 9)) / scatter) ** 2) * omega)
        return np.log((detected * errors).sum(axis=1) / detected.sum(axis=1)).sum()

    def fast(theta):
        return np.where(((theta > low) & (theta < high)).all(axis=1), fit.likelihood(theta), -np.inf)

    fit = farm.fit_relation(catalogue, **LI)
    start = last_step(fit, fit.likelihood.parameters)
    assert np.median(np.abs([log_probability(theta) for theta in start] - fit.likelihood(start))) < 0.05
    seconds_a_step = stretch(log_probability, start, 150)[0] / 150
    samples_a_step = least_effective(stretch(fast, start, 4000, vectorize=True)[1], 0) / 4000
    compare("forward", *ours(catalogue, 10, **LI), seconds_a_step / samples_a_step, floor=50)


def compare(method, seconds, fits, baseline_per_sample, floor):
    per_sample = seconds / np.mean([min(fit.ess.values()) for fit in fits])
    report(f"{method}, a 50-object fit", seconds, "s", ceiling=1)
    report(f"{method}, ours", 1e6 * per_sample, "µs an effective sample")
    report(f"{method}, baseline", 1e6 * baseline_per_sample, "µs an effective sample")
    report(f"{method}, speed-up", baseline_per_sample / per_sample, "×", floor=floor)


def scaling():
    for method in ("forward", "truncated"):
        seconds = {count: ours(mock(count), method=method, **LI)[0] for count in (1000, 10_000)}
        for count, taken in seconds.items():
            report(f"{method}, {count} objects", taken, "s")
        report(f"{method}, cost of ten times the objects", seconds[10_000] / seconds[1000], "×", ceiling=13)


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
    commands()
