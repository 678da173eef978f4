"""CPU time of a verdict and a mass for GN-68797: `farm.fit_spectrum` against unite's two NUTS fits.

    python3.12 -m venv PEER && PEER/bin/pip install unite==3.5.2
    python -m benchmarks.unite_peer --python PEER/bin/python

The file is the G395M spectrum of `FARM_REFERENCE_DATA`/spectra/known. unite fits narrow Hα and [N II] on a
linear continuum, and then the same with a broad Gaussian, each with the 500 + 1,000 steps of its own quick
start. Its time includes JAX's compilation, which every new spectrum's shape needs, and not its imports.
Ours is the whole call: reading, the search, and every profile with and without absorption.
"""

import argparse
import os
import sys
import time
from pathlib import Path

from benchmarks.harness import cpu_seconds, report, run_command

FILE, Z = "spectra/known/jades-gdn-v4_g395m-f290lp_1181_68797.spec.fits", 5.041


def run_peer(path):
    import astropy.units as u
    import jax
    from numpyro import infer
    from unite import continuum, line, model, prior, spectrum
    from unite.instrument import nirspec

    start = time.process_time()
    for with_broad in (False, True):
        lines, shift = line.LineConfiguration(), line.Redshift("z", prior=prior.Uniform(-0.01, 0.01))
        narrow = line.FWHM("narrow", prior=prior.Uniform(50, 700))
        parts = [("Ha", 6564.61, narrow), ("NII", 6585.27, narrow)]
        parts += [("Ha_broad", 6564.61, line.FWHM("broad", prior=prior.Uniform(700, 8000)))] * with_broad
        for name, wave, width in parts:
            flux = line.Flux(prior=prior.Uniform(0, 10))
            lines.add_line(name, wave * u.AA, redshift=shift, fwhm_gauss=width, flux=flux)
        beneath = continuum.ContinuumConfiguration.from_lines(
            lines.centers, width=20_000 * u.km / u.s, form=continuum.Linear()
        )
        data = spectrum.Spectra([spectrum.from_DJA(path, disperser=nirspec.G395M())], redshift=Z)
        prepared = data.prepare(lines, beneath)
        data.compute_scales(*prepared, error_scale=True)
        function, arguments = model.ModelBuilder(*prepared, data).build()
        chain = infer.MCMC(infer.NUTS(function), num_warmup=500, num_samples=1000, progress_bar=False)
        chain.run(jax.random.PRNGKey(0), arguments)
        jax.block_until_ready(chain.get_samples())
    print(time.process_time() - start)


def main():
    import farm

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter that has unite")
    python, path = parser.parse_args().python, Path(os.environ["FARM_REFERENCE_DATA"]) / FILE
    theirs = float(run_command(python, "-m", "benchmarks.unite_peer", "--peer", path).output.split()[-1])
    ours = cpu_seconds(lambda: farm.fit_spectrum(path, Z), repeats=3)
    report("unite", theirs, "s")
    report("fit_spectrum", 1e3 * ours, "ms")
    report("ratio", theirs / ours, "×", floor=100)


if __name__ == "__main__":
    run_peer(sys.argv[2]) if sys.argv[1:2] == ["--peer"] else main()
