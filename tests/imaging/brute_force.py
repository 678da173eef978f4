"""A slow, obvious renderer in real space, which shares nothing with the fitter's Fourier model.

Positions and angles follow `farm.imaging.scene`. A PSF is an array `oversampling` times finer than the
image, centred on its geometric centre, whose samples are the fluxes in their own small pixels.
"""

import numpy as np
from scipy import ndimage, signal, special


def sersic_brightness(dx, dy, r_eff, axis_ratio, angle_deg, index):
    """Surface brightness of a Sérsic profile of unit total flux, at offsets from its centre."""
    b = special.gammaincinv(2 * index, 0.5)
    angle = np.radians(angle_deg)
    along = -dx * np.sin(angle) + dy * np.cos(angle)
    across = dx * np.cos(angle) + dy * np.sin(angle)
    radius = np.hypot(along, across / axis_ratio) / r_eff
    total = 2 * np.pi * index * r_eff**2 * axis_ratio * special.gamma(2 * index) / b ** (2 * index)
    return np.exp(-b * radius ** (1 / index)) / total


def sersic_pixels(shape, x, y, r_eff, axis_ratio, angle_deg, index):
    """The flux in each pixel, with no PSF. Cells are split in nine until small beside their radius."""
    image = np.zeros(shape[0] * shape[1])
    rows, columns = np.indices(shape).reshape(2, -1)
    pixel, dx, dy, side = np.arange(image.size), columns - x, rows - y, 1.0
    thirds_y, thirds_x = (np.indices((3, 3)).reshape(2, -1) - 1) / 3
    nodes = np.array([-0.5, 0.5]) / np.sqrt(3)  # Gauss-Legendre
    while pixel.size:
        split = (np.hypot(dx, dy) < 3 * side / axis_ratio) & (side > 1e-7)
        keep = ~split
        mean = sum(
            sersic_brightness(dx[keep] + u * side, dy[keep] + v * side, r_eff, axis_ratio, angle_deg, index)
            for u in nodes
            for v in nodes
        )
        image += np.bincount(pixel[keep], mean / 4 * side**2, image.size)
        pixel = np.repeat(pixel[split], 9)
        dx = (dx[split, None] + thirds_x * side).ravel()
        dy = (dy[split, None] + thirds_y * side).ravel()
        side /= 3
    return image.reshape(shape)


def _bin(fine, oversampling):
    rows, columns = (n // oversampling for n in fine.shape)
    return fine.reshape(rows, oversampling, columns, oversampling).sum(axis=(1, 3))


def _fine(position, oversampling):
    return (position + 0.5) * oversampling - 0.5


def host_image(shape, psf, oversampling, x, y, r_eff, axis_ratio=1.0, angle_deg=0.0, index=1.0):
    """A host of unit flux as the detector sees it; `r_eff` is the semi-major axis in image pixels.

    The galaxy's fine pixels blur it by one more fine pixel, so give a PSF oversampled 4 times or more.
    """
    fine_shape = [n * oversampling + m - 1 for n, m in zip(shape, psf.shape, strict=True)]
    fine_x = _fine(x, oversampling) + (psf.shape[1] - 1) / 2
    fine_y = _fine(y, oversampling) + (psf.shape[0] - 1) / 2
    galaxy = sersic_pixels(fine_shape, fine_x, fine_y, r_eff * oversampling, axis_ratio, angle_deg, index)
    return _bin(signal.fftconvolve(galaxy, psf / psf.sum(), mode="valid"), oversampling)


def point_image(shape, psf, oversampling, x, y):
    """A point source of unit flux, by quintic-spline interpolation of the PSF."""
    rows, columns = np.indices([n * oversampling for n in shape])
    where = [
        rows - _fine(y, oversampling) + (psf.shape[0] - 1) / 2,
        columns - _fine(x, oversampling) + (psf.shape[1] - 1) / 2,
    ]
    return _bin(ndimage.map_coordinates(psf / psf.sum(), where, order=5, mode="grid-constant"), oversampling)


def airy_psf(size, oversampling, fwhm_pixels):
    """An Airy pattern with a lopsided wing, so that a flip shows. `size` is in fine samples, or a pair."""
    shape = np.broadcast_to(size, 2)
    dy, dx = (np.indices(shape) - (shape[:, None, None] - 1) / 2) / (oversampling * fwhm_pixels)

    def airy(dx, dy):
        phase = 3.2327 * np.hypot(dx, dy) + 1e-9
        return (2 * special.j1(phase) / phase) ** 2

    psf = airy(dx, dy) + 0.04 * airy(dx - 1.6, dy - 0.7) + 0.04 * airy(dx + 0.4, dy + 1.7)
    return psf / psf.sum()
