"""Our stellar-population model and priors, stated in bagpipes' own terms.

Importing bagpipes is slow, writes into its folder and restyles matplotlib, so `apart` gives each
function here a process of its own.
"""

import contextlib
import io
import math
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from farm.sed.bands import load_filter

#: The cosmology that bagpipes has built in.
COSMOLOGY = {"h0": 70.0, "omega_m": 0.3}
MAG_PER_DEPTH = 2.5 / math.log(10)


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_quietly, function, *arguments).result()


def _quietly(function, *arguments):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        return function(*arguments)


def _filter_files(filters):
    for name in filters:
        curve = load_filter(name)
        np.savetxt(name, np.column_stack([curve.wavelength_aa, curve.transmission]))
    return list(filters)


def _components(z, age_gyr, tau_gyr, z_stars, a_v, z_gas, log_u, log_mass):
    return {
        "redshift": z,
        "delayed": {"age": age_gyr, "tau": tau_gyr, "metallicity": z_stars, "massformed": log_mass},
        "dust": {"type": "Calzetti", "Av": a_v},
        "nebular": {"logU": log_u, "metallicity": z_gas},
    }


def model_magnitudes(filters, redshifts, parameters, resolution):
    """`model_galaxy`'s AB magnitudes and surviving mass for 1 M☉, at each z and row of our parameters.

    `resolution` is bagpipes' `R_phot`: it samples spectra and filters at twice that, 100 by default.
    """
    import bagpipes

    bagpipes.config.R_phot = resolution
    galaxy, mags, surviving = None, [], []
    for z, (age, tau, log_z, depth, log_z_gas, log_u) in zip(redshifts, parameters, strict=True):
        components = _components(z, age, tau, 10**log_z, MAG_PER_DEPTH * depth, 10**log_z_gas, log_u, 0.0)
        galaxy = galaxy or bagpipes.model_galaxy(components, _filter_files(filters), phot_units="mujy")
        galaxy.update(components)
        mags.append(23.9 - 2.5 * np.log10(galaxy.photometry))
        surviving.append(10**galaxy.sfh.stellar_mass)
    return np.array(mags), np.array(surviving)


def own_fit(filters, z, mags, errors, universe_gyr):
    """The CPU seconds and log M★ percentiles of bagpipes' fit, with its default sampler settings."""
    import bagpipes

    flux_ujy = 10 ** (-0.4 * (np.array(mags) - 23.9))
    data = np.column_stack([flux_ujy, flux_ujy * np.array(errors) / MAG_PER_DEPTH])
    galaxy = bagpipes.galaxy("host", lambda _: data, filt_list=_filter_files(filters), spectrum_exists=False)
    priors = _components(
        z,
        (0.002, universe_gyr),
        (0.01, 20.0),
        (0.01, 10**0.2),
        (0.0, 2 * MAG_PER_DEPTH),
        (0.01, 10**0.5),
        (-3.0, 0.0),
        (8.0, 12.0),
    )
    priors["delayed"]["metallicity_prior"] = priors["nebular"]["metallicity_prior"] = "log_10"
    start = time.process_time()
    fit = bagpipes.fit(galaxy, priors)
    fit.fit(sampler="nautilus")
    return time.process_time() - start, np.percentile(
        fit.posterior.samples["stellar_mass"], [16, 50, 84]
    ).tolist()
