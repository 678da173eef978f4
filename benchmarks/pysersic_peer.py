"""Effective samples of the host's magnitude per CPU second: `farm.fit_host` against pysersic's NUTS.

    python -m venv PEER && PEER/bin/pip install pysersic==0.1.5 "arviz<1"
    python -m benchmarks.pysersic_peer --python PEER/bin/python

Both get one 145² scene from the tests' brute-force renderer (a 22 mag quasar on a 24 mag disc, at the
paper's F356W depth) and one PSF at the image's scale, and fit a point source, an exponential disc with
its own centre, and the sky. pysersic runs one chain with its default renderer and NUTS settings, from
the middle of its own priors about the true values; its effective samples are ArviZ's bulk estimate.
Neither side's compilation counts: the time of a two-step pysersic run is taken off its full run's.
Our time is all of `fit_host`, with its search for neighbours and its noise measurement.
It takes a few minutes.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import cpu_seconds, report, run_command

SIDE, SCALE, CENTRE = 145, 0.031, (72.3, 71.8)
QUASAR_NJY, HOST_NJY, R_EFF_PIXELS = 5754.0, 912.0, 5.5


def run_peer(scene_path, draws):
    """Runs in pysersic's own environment."""
    import arviz
    import jax
    from numpyro.infer import init_to_median
    from pysersic import FitMulti, PySersicMultiPrior

    scene = np.load(scene_path)
    catalogue = {
        "type": ["pointsource", "exp"],
        "x": [CENTRE[0]] * 2,
        "y": [CENTRE[1]] * 2,
        "flux": [QUASAR_NJY, HOST_NJY],
        "r": [R_EFF_PIXELS] * 2,
    }
    prior = PySersicMultiPrior(catalogue, sky_type="flat", sky_guess=0.0, sky_guess_err=0.1)
    fitter = FitMulti(scene["image"], scene["error"], scene["psf"], prior)

    def sample(steps):
        start = time.process_time()
        results = fitter.sample(
            jax.random.PRNGKey(1), steps, steps, 1, init_to_median, {}, {"progress_bar": False}, False
        )
        flux = np.asarray(results.idata.posterior["flux_1"])
        return time.process_time() - start, 31.4 - 2.5 * np.log10(flux)

    sample(2)
    compiling, _ = sample(2)
    seconds, mag = sample(draws)
    points = np.percentile(mag, [16, 50, 84]).tolist()
    print(json.dumps({"seconds": seconds - compiling, "ess": float(arviz.ess(mag)), "host_mag": points}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", help="the Python of an environment that has pysersic")
    parser.add_argument("--draws", type=int, default=1000, help="pysersic's warm-up steps, and its draws")
    parser.add_argument("--as-peer", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_peer:
        return run_peer(args.as_peer, args.draws)
    if not args.python:
        print("skipped: give the Python of an environment with pysersic as --python")
        return None

    from threadpoolctl import threadpool_limits

    import farm
    from tests.imaging.observations import airy_camera, observe

    camera = airy_camera(size=4 * 61)
    mags = (31.4 - 2.5 * np.log10(flux) for flux in (QUASAR_NJY, HOST_NJY))
    light = camera.draw((SIDE, SIDE), CENTRE, *mags, R_EFF_PIXELS * SCALE, axis_ratio=0.6, angle_deg=40)
    image, error = observe(light, np.random.default_rng(1))
    psf = camera.psf.reshape(61, 4, 61, 4).sum(axis=(1, 3))

    def fit():
        return farm.fit_host(image, psf, error=error, zeropoint=31.4, pixel_scale=SCALE)

    with threadpool_limits(1):
        ours, seconds = fit(), cpu_seconds(fit, repeats=5)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(scene := Path(folder) / "scene.npz", image=image, error=error, psf=psf)
        words = ["-m", "benchmarks.pysersic_peer", "--as-peer", scene, "--draws", args.draws]
        peer = json.loads(run_command(args.python, *words).output.splitlines()[-1])
    print("host magnitude (true 24): ours", np.round(ours.host_mag, 3))
    print("host magnitude (true 24): pysersic's", np.round(peer["host_mag"], 3))
    report(f"farm.fit_host, {ours.ess:.0f} effective samples", seconds, "CPU s")
    report(f"pysersic, {peer['ess']:.0f} effective samples", peer["seconds"], "CPU s")
    ratio = ours.ess / seconds / (peer["ess"] / peer["seconds"])
    return report("effective samples per CPU second, over pysersic's", ratio, "×", floor=200)


if __name__ == "__main__":
    sys.exit(main())
