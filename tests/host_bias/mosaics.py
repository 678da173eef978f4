"""Mosaics of stars and quasars, whose PSFs all differ a little. They share no code with the product."""

import numpy as np
from astropy.io import fits
from scipy.signal import fftconvolve

SKY_NJY, ELECTRONS_PER_NJY, FINE = 0.5, 150, 3


def flux(mag):
    return 10 ** (0.4 * (31.4 - mag))


def source(rng, mag, host_mag=None, r_eff_pixels=4.0, fwhm_pixels=3.0, side=61):
    """A point source under its own Moffat profile, with any disc, and with their shot noise."""
    y, x = (np.indices((FINE * side,) * 2) - FINE * side // 2) / FINE
    dy, dx = rng.uniform(-0.5, 0.5, 2)
    across, down = fwhm_pixels * rng.normal(1, 0.015, 2)
    psf = (1 + ((x - dx) / across) ** 2 + ((y - dy) / down) ** 2) ** -rng.normal(3, 0.03)
    psf /= psf.sum()
    light = flux(mag) * psf
    if host_mag:
        disc = np.exp(-1.678 * np.hypot(x, y / 0.7) / r_eff_pixels)
        light += flux(host_mag) * fftconvolve(disc / disc.sum(), psf, "same")
    light = light.reshape(side, FINE, side, FINE).sum(axis=(1, 3)).clip(0)
    return rng.normal(light, np.sqrt(light / ELECTRONS_PER_NJY))


def write_mosaic(path, side, sources, rng, pixel_scale=0.05, band="F356W"):
    """`sources` are images by the pixel (x, y) of their middles, counted from 1."""
    image = rng.standard_normal((side, side), np.float32)
    image *= SKY_NJY
    for (x, y), light in sources.items():
        half = len(light) // 2
        image[y - 1 - half : y + half, x - 1 - half : x + half] += light
    header = fits.Header({"BUNIT": "nJy", "PIXSCALE": pixel_scale, "FILTER": band})
    fits.writeto(path, image, header, overwrite=True)
