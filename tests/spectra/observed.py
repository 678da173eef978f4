"""Spectra as a user would bring them, drawn without any of the product's code."""

import math

import numpy as np

from farm import fit_spectrum

C, LINE = 299_792.458, 6564.61 * 6
UNITS = {"wave_unit": "A", "flux_unit": "1e-20 erg/s/cm2/A"}


def observe(*lines, seed=0, channel=48.0, power=2700):
    """Arrays at z = 5, with errors near 1, of lines given as (flux, velocity, intrinsic σ)."""
    velocity = channel * np.arange(-250, 250)
    flux, error = 3 + velocity / 8000, 1 + 0.2 * np.sin(velocity / 900)
    for total, centre, sigma in lines:
        observed = math.hypot(sigma, C / power / 2.35482)
        height = total / (math.sqrt(2 * math.pi) * observed * LINE / C)
        flux += height * np.exp(-0.5 * ((velocity - centre) / observed) ** 2)
    return LINE * (1 + velocity / C), flux + error * np.random.default_rng(seed).normal(size=flux.size), error


def star_forming(flux, sigma, nii=0.3, shift=0):
    lines = ((1, 0), (nii, 943.5), (nii / 2.96, -673.6), (0.2, 7018.7), (0.15, 7676.3), (0.02, 5269.6))
    return [(flux * share, velocity + shift, sigma) for share, velocity in lines]


def fit(arrays, **options):
    return fit_spectrum(arrays, 5, **{"resolving_power": 2700, **UNITS, **options})


def pulls(count):
    """Each fit's errors in units of its stated ones: FWHM, flux and mass."""
    luminosity = 2500e-20 * 4 * math.pi * (47_677.76 * 3.085678e24) ** 2
    truth = np.array([2000, 2500e-20, 6.6 + 0.47 * math.log10(luminosity / 1e42) + 2.06 * math.log10(2)])
    rows = []
    for seed in range(count):
        found = fit(observe(*star_forming(1500, 70, shift=90), (2500, -60, 2000 / 2.35482), seed=seed))
        assert found.detected and "delta_bic" in found.rule
        low, middle, high = np.transpose([found.broad_fwhm_kms, found.broad_flux, found.log_mbh])
        rows.append((middle - truth) / (high - low) * 2)
    return np.array(rows)
