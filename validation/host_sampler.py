"""The default host sampler against a long plain emcee chain, for bright, marginal and undetectable hosts."""

import numpy as np

from farm.imaging.fit import fit_scene
from farm.imaging.scene import FitOptions, Priors
from tests.imaging.plain_posterior import NAMES, PlainPosterior, make_scene
from validation.harness import arguments, write_table

HOSTS = {"bright": 23.0, "marginal": 27.0, "undetectable": 29.5}
PRIORS = Priors(quasar_mag=(21.0, 23.0))
EFFECTIVE_SAMPLES, WALKERS = 4000, 96
# The plain model's FFT is this wide, to keep the largest hosts from wrapping.
FFT_SIZE = 96


def compare(host):
    """One row: both posteriors of the host's magnitude, and their largest differences in σ."""
    rng = np.random.default_rng(list(HOSTS).index(host))
    scene = make_scene(rng, HOSTS[host], shape=(37, 37))
    fit = fit_scene(scene, FitOptions(PRIORS, min_ess=EFFECTIVE_SAMPLES), rng)
    # The chain starts from our draws, and forgets them in a burn-in of about ten autocorrelation times.
    picks = rng.choice(np.unique(fit.samples["host_x"], return_index=True)[1], WALKERS, replace=False)
    start = {name: values[picks] for name, values in fit.samples.items()}
    samples, ess = PlainPosterior(scene, PRIORS, FFT_SIZE).sample(start, EFFECTIVE_SAMPLES, seed=1)
    # Angles can only be compared over the same half turn.
    start_deg = fit.samples["position_angle"].min() / 2 + fit.samples["position_angle"].max() / 2 - 90
    samples["position_angle"] = (samples["position_angle"] - start_deg) % 180 + start_deg
    plain = {name: np.percentile(values, [16, 50, 84]) for name, values in samples.items()}
    sigmas = {
        name: np.abs(fit.percentiles[name] - plain[name]).max() / (np.ptp(plain[name]) / 2) for name in NAMES
    }
    return {
        "host": host,
        "default sampler": ", ".join(f"{value:.3f}" for value in fit.percentiles["host_mag"]),
        "plain chain": ", ".join(f"{value:.3f}" for value in plain["host_mag"]),
        "effective samples": f"{fit.ess:.0f}, {ess:.0f}",
        "magnitude, σ": round(float(sigmas["host_mag"]), 3),
        "worst parameter, σ": round(float(max(sigmas.values())), 3),
        "which": max(sigmas, key=sigmas.get),
    }


def repeatability(host, repeats=100):
    """The effective samples that fits of one scene report, and those that their scatter implies."""
    scene = make_scene(np.random.default_rng(list(HOSTS).index(host)), HOSTS[host], shape=(37, 37))
    fits = [fit_scene(scene, FitOptions(PRIORS), np.random.default_rng(seed)) for seed in range(repeats)]
    pooled = np.sort(np.concatenate([fit.samples["host_mag"] for fit in fits]))
    reached = np.searchsorted(pooled, [fit.percentiles["host_mag"] for fit in fits]) / len(pooled)
    levels = np.array([0.16, 0.5, 0.84])
    implied = 1 / np.mean(reached.var(axis=0, ddof=1) / (levels * (1 - levels)))
    return {"host": host, "reported": round(np.mean([fit.ess for fit in fits])), "implied": round(implied)}


if __name__ == "__main__":
    out = arguments(__doc__).out
    write_table(out / "host_repeatability.md", [repeatability(host) for host in HOSTS])
    write_table(out / "host_sampler.md", [compare(host) for host in HOSTS])
