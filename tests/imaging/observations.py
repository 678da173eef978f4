"""Noisy images as a user would bring them, from the brute-force renderer. Fluxes are in nJy."""

from dataclasses import dataclass

import numpy as np
from astropy.io import fits
from scipy import ndimage

from tests.imaging.brute_force import airy_psf, host_image, point_image

#: Berger et al.'s F356W at 3100 s: the sky's σ in a pixel of 0.031″, and electrons for each nJy.
SKY_NJY, ELECTRONS_PER_NJY = 0.237, 150.0


def njy(mag):
    return 10 ** (-0.4 * (mag - 31.4))


@dataclass(frozen=True)
class Camera:
    psf: np.ndarray
    oversampling: int
    pixel_scale: float

    def draw(self, shape, xy, quasar_mag=None, host_mag=None, r_eff_arcsec=0.15, offset=(0, 0), **form):
        """A noiseless quasar at `xy`, and a host `offset` pixels from it."""
        optics, image = (shape, self.psf, self.oversampling), np.zeros(shape)
        if quasar_mag is not None:
            image += njy(quasar_mag) * point_image(*optics, *xy)
        if host_mag is not None:
            where = np.add(xy, offset)
            image += njy(host_mag) * host_image(*optics, *where, r_eff_arcsec / self.pixel_scale, **form)
        return image

    @property
    def options(self):
        """What `fit_host` needs to be told."""
        return {"psf_oversampling": self.oversampling, "pixel_scale": self.pixel_scale, "zeropoint": 31.4}


def airy_camera(fwhm_arcsec=0.12, size=160):
    return Camera(airy_psf(size, 4, fwhm_arcsec / 0.031), 4, 0.031)


def webb_camera(reference_data, name, oversampling):
    psf, header = fits.getdata(reference_data / f"psf/webbpsf090_{name}.fits", header=True)
    return Camera(psf.astype(float), oversampling, header["PIXELSCL"] * oversampling)


def observe(light, rng, blur_pixels=0.0):
    """The image with sky and shot noise, and each pixel's σ. Blurring correlates the noise, but keeps σ."""
    noise = rng.normal(size=light.shape)
    if blur_pixels:
        spike = np.pad([[1.0]], 10)
        noise, kernel = (ndimage.gaussian_filter(each, blur_pixels, mode="wrap") for each in (noise, spike))
        noise /= np.sqrt(np.sum(kernel**2))
    error = np.sqrt(SKY_NJY**2 + np.maximum(light, 0) / ELECTRONS_PER_NJY)
    return light + error * noise, error
