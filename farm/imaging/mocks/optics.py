"""The built-in PSF: JWST's pupil and a wavefront error, propagated with poppy. It needs no download."""

from functools import cache

import numpy as np
import scipy.fft

from farm.imaging.filters import MIRROR_DIAMETER_M, nominal_wavelength_um
from farm.inputs.images.psf import Psf

FIELD_ARCSEC = 5.0
JITTER_ARCSEC = 0.007
WAVELENGTHS = 9
#: Fine enough that nothing aliases into the field at 0.62 µm, which is 258 λ/D across.
PUPIL_SAMPLES = 384
#: The rms wavefront error of each of NIRCam's channels, nm.
SHORT_WAVE_ERROR_NM, LONG_WAVE_ERROR_NM = 110.0, 150.0
LONG_WAVE_FROM_UM = 2.4


def built_in_psf(filter_name: str, sample_arcsec: float, extra_nm: float = 0, draw: int = 0) -> Psf:
    """The PSF of a flat-spectrum source. `extra_nm` adds screen number `draw` to the wavefront."""
    from poppy.matrixDFT import MatrixFourierTransform

    long_wave = nominal_wavelength_um(filter_name) > LONG_WAVE_FROM_UM
    wavefront_nm = (LONG_WAVE_ERROR_NM if long_wave else SHORT_WAVE_ERROR_NM) * _screen(0)
    if extra_nm:
        wavefront_nm = wavefront_nm + extra_nm * _screen(1 + draw)
    side = 2 * round(FIELD_ARCSEC / sample_arcsec / 2) + 1
    field_rad = np.radians(side * sample_arcsec / 3600)
    transform = MatrixFourierTransform(centering="ADJUSTABLE")
    image = np.zeros((side, side))
    for wavelength_nm, weight in zip(*_band(filter_name), strict=True):
        pupil = _pupil() * np.exp(2j * np.pi * wavefront_nm / wavelength_nm)
        resolution_elements = field_rad * MIRROR_DIAMETER_M / (wavelength_nm * 1e-9)
        image += weight * np.abs(transform.perform(pupil, resolution_elements, side)) ** 2
    image = _blurred(image, JITTER_ARCSEC / sample_arcsec)
    middle = (side - 1) / 2
    return Psf(image / image.sum(), sample_arcsec, (middle, middle), sample_arcsec)


@cache
def _pupil() -> np.ndarray:
    """Eighteen hexagons behind three struts."""
    import poppy

    mirror = poppy.MultiHexagonAperture(rings=2, flattoflat=1.315, gap=0.007)
    struts = poppy.AsymmetricSecondaryObscuration(
        secondary_radius=0.37, support_angle=(0, 150, 210), support_width=0.115
    )
    return np.prod(
        [part.sample(npix=PUPIL_SAMPLES, grid_size=MIRROR_DIAMETER_M) for part in (mirror, struts)], axis=0
    )


def _screen(number: int) -> np.ndarray:
    """A wavefront with a k⁻³ power spectrum and an rms of one over the pupil.

    It has no piston, tilt, focus or astigmatism, which aligning the telescope takes out.
    Screens are part of the telescope, so they are the same in every campaign, whatever its seed.
    """
    white = np.random.default_rng(number).standard_normal((PUPIL_SAMPLES, PUPIL_SAMPLES))
    k = np.hypot(scipy.fft.fftfreq(PUPIL_SAMPLES)[:, None], scipy.fft.rfftfreq(PUPIL_SAMPLES))
    k[0, 0] = np.inf
    # Only the phases are random: with random amplitudes, a few long waves would decide the spectrum.
    screen = scipy.fft.irfft2(np.exp(1j * np.angle(scipy.fft.rfft2(white))) * k**-1.5)
    inside = _pupil() > 0
    y, x = np.indices(screen.shape) / PUPIL_SAMPLES - 0.5
    aligned = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=-1)
    screen -= aligned @ np.linalg.lstsq(aligned[inside], screen[inside])[0]
    return screen / screen[inside].std()


def _band(filter_name: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean wavelength (nm) and the photons of equal slices of the band, for a flat f_ν."""
    from sedpy.observate import Filter

    curve = Filter(f"jwst_{filter_name.lower()}")
    passed = curve.wavelength[curve.transmission > 0.05 * curve.transmission.max()]
    angstroms = np.linspace(passed[0], passed[-1], WAVELENGTHS * 40).reshape(WAVELENGTHS, -1)
    photons = np.interp(angstroms, curve.wavelength, curve.transmission) / angstroms
    return np.average(angstroms, axis=1, weights=photons) / 10, photons.sum(axis=1)


def _blurred(image: np.ndarray, jitter_samples: float) -> np.ndarray:
    """Point samples smeared by pointing jitter and gathered over their own small pixels."""
    down, across = (
        np.sinc(k) * np.exp(-2 * (np.pi * jitter_samples * k) ** 2)
        for k in (scipy.fft.fftfreq(len(image)), scipy.fft.rfftfreq(len(image)))
    )
    return scipy.fft.irfft2(scipy.fft.rfft2(image) * np.outer(down, across), image.shape)
