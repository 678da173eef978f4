"""Images of simulated galaxies from their star particles: Berger et al., §2.2 steps 1–3."""

import numpy as np
from scipy.ndimage import map_coordinates

from farm.cosmology import Cosmology
from farm.errors import InputError
from farm.inputs.particles import Particles
from farm.sed.attenuation import inverse_wavelength
from farm.sed.bands import band_response, why_unusable
from farm.sed.library import (
    BIRTH_CLOUD_YR,
    LOG_AGES_YR,
    LOG_U,
    METALLICITIES,
    SOLAR_METALLICITY,
    YOUNG_BINS,
    library,
)

#: Optical depth at 5500 Å per unit of SynthObs's metal column density (eq. 1).
KAPPA_ISM = 10**4.6
#: Optical depth at 5500 Å of a birth cloud of solar metallicity (eq. 2).
BIRTH_CLOUD_DEPTH = 2.0
#: The share of ionising photons that light no gas (step 1).
ESCAPE_FRACTION = 0.9
GAS_LOG_U = -2.0

#: Both kinds of dust follow one law, so only the sum of their depths needs an axis.
_DEPTHS = np.linspace(0, 10, 64) ** 2


def band_table(filter_name: str, z: float, cosmology: Cosmology) -> np.ndarray:
    """ln of the nJy that one M☉ formed gives, by metallicity, age and optical depth at 5500 Å."""
    if reason := why_unusable(filter_name, z):
        raise InputError(f"at z = {z:g}, particles cannot be imaged in {filter_name}, {reason}")
    models = library()
    span, response = band_response(filter_name, z, float(cosmology.distance_mpc(z)))
    light = models.stars[span].copy()
    light[..., :YOUNG_BINS] += (1 - ESCAPE_FRACTION) * models.gas[span, :, np.searchsorted(LOG_U, GAS_LOG_U)]
    dimmed = response[:, None] * np.exp(-np.outer(inverse_wavelength(models.wavelength_aa[span]), _DEPTHS))
    return np.log(np.maximum(np.tensordot(light, dimmed, axes=(0, 0)), 1e-300))


def optical_depth(particles: Particles) -> np.ndarray:
    """Each particle's depth at 5500 Å: the ISM's (eq. 1) and, while young, its birth cloud's (eq. 2)."""
    young = particles.age_myr < BIRTH_CLOUD_YR / 1e6
    depth = young * BIRTH_CLOUD_DEPTH * particles.metallicity / SOLAR_METALLICITY
    return depth if particles.metal_column is None else depth + KAPPA_ISM * particles.metal_column


def particle_fluxes(particles: Particles, table: np.ndarray) -> np.ndarray:
    """Each particle's flux in nJy. Ages and metallicities beyond the grids take the nearest."""
    position = [
        np.interp(values, axis, np.arange(len(axis)))
        for values, axis in (
            (particles.metallicity / SOLAR_METALLICITY, METALLICITIES),
            (particles.age_myr * 1e6, 10**LOG_AGES_YR),
            (optical_depth(particles), _DEPTHS),
        )
    ]
    return particles.mass_msun * np.exp(map_coordinates(table, position, order=1, mode="nearest"))


def particle_image(particles: Particles, table: np.ndarray, kpc_per_pixel: float, size: int) -> np.ndarray:
    """A square image in nJy, without a PSF, whose centre is that of the light within it.

    Each particle's light falls in one pixel. Light from outside the field is left out.
    """
    flux = particle_fluxes(particles, table)
    pixels = np.array([particles.y_kpc, particles.x_kpc]) / kpc_per_pixel
    # A distant satellite would draw the mean of all the light away from the galaxy.
    centre = np.quantile(pixels[:, :: 1 + len(flux) // 10_000], 0.5, axis=1, method="lower")
    for _ in range(3):
        near = flux * (np.abs(pixels - centre[:, None]).max(axis=0) < size / 2)
        if near.sum() > 0:
            centre = pixels @ near / near.sum()
    index = np.floor(pixels - centre[:, None] + size / 2)
    inside = ((index >= 0) & (index < size)).all(axis=0)
    flat = (index[0] * size + index[1])[inside].astype(np.intp)
    return np.bincount(flat, flux[inside], size * size).reshape(size, size).astype(float)
