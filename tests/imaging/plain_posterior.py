"""Scenes from the brute-force renderer, and their posterior from a plain emcee chain on every pixel.

The chain shares nothing with the fitter: it has its own model (the closed-form transform of an exponential
disc, and a padded FFT), and the priors in the paper's own parameters.
"""

import emcee
import numpy as np
from scipy import fft, special

from farm.imaging.scene import NJY_ZEROPOINT, SampledPsf, Scene
from tests.imaging import brute_force

PIXEL_ARCSEC, SKY_RMS, GAIN = 0.031, 0.24, 150.0
NAMES = ["host_mag", "host_x", "host_y", "r_eff_arcsec", "r_minor_arcsec", "position_angle"]
NAMES += ["quasar_mag", "quasar_x", "quasar_y"]


def flux(mag):
    return 10 ** (0.4 * (NJY_ZEROPOINT - mag))


def make_scene(rng, host_mag, quasar_mag=22.0, shape=(45, 45), psf=None, oversampling=5, **host):
    """A host and a quasar near the centre, with sky and shot noise; without `rng`, the variance alone."""
    psf = brute_force.airy_psf(27 * oversampling, oversampling, 3.6) if psf is None else psf
    x, y = (shape[1] - 1) / 2, (shape[0] - 1) / 2
    host = {"x": x + 0.5, "y": y - 0.3, "r_eff": 4.0, "axis_ratio": 0.6, "angle_deg": 30.0, **host}
    image = flux(host_mag) * brute_force.host_image(shape, psf, oversampling, **host)
    if quasar_mag is not None:
        image += flux(quasar_mag) * brute_force.point_image(shape, psf, oversampling, x + 0.3, y - 0.45)
    variance = SKY_RMS**2 + np.maximum(image, 0) / GAIN
    if rng is not None:
        image += np.sqrt(variance) * rng.standard_normal(shape)
    return Scene(image, variance, SampledPsf(psf, oversampling), PIXEL_ARCSEC)


class PlainPosterior:
    """For an odd PSF with no power beyond half a cycle a pixel, and an index of 1."""

    def __init__(self, scene, priors, size):
        self.scene, self.size = scene, size
        psf, o = scene.psf.image / scene.psf.image.sum(), scene.psf.oversampling
        self.ky, self.kx = 2 * np.pi * fft.fftfreq(size)[:, None], 2 * np.pi * fft.rfftfreq(size)
        ys, xs = ((np.arange(n) - (n - 1) / 2) / o for n in psf.shape)
        transfer = np.exp(-1j * self.ky * ys) @ psf @ np.exp(-1j * np.outer(xs, self.kx))
        self.transfer = (transfer * special.diric(self.ky / o, o) * special.diric(self.kx / o, o)).astype(
            "c8"
        )
        y, x = (
            (n - 1) / 2 + np.array([-1, 1]) * priors.offset_pixels(PIXEL_ARCSEC) for n in scene.image.shape
        )
        axis = priors.semi_axis_arcsec
        self.low, self.high = np.array(
            [priors.host_mag or (20, 30), x, y, axis, axis, (0, 180), priors.quasar_mag, x, y]
        ).T

    def _shift(self, mag, x, y):
        return (flux(mag) * np.exp(-1j * self.ky * y)).astype("c8") * np.exp(-1j * self.kx * x).astype("c8")

    def __call__(self, walkers):
        # The angle is periodic, so its walls may stand anywhere.
        inside = np.all((walkers > self.low) & (walkers < self.high), axis=1) & (
            walkers[:, 4] <= walkers[:, 3]
        )
        result = np.full(len(walkers), -np.inf)
        mag, x, y, a, b, angle, *quasar = walkers[inside].T[..., None, None]
        per_scale_length = 1 / (self.scene.pixel_scale_arcsec * special.gammaincinv(2, 0.5))
        sin, cos = (per_scale_length * wave(np.radians(angle)) for wave in (np.sin, np.cos))
        along = (a * cos * self.ky).astype("f4") - (a * sin * self.kx).astype("f4")
        across = (b * sin * self.ky).astype("f4") + (b * cos * self.kx).astype("f4")
        base = 1 + along**2 + across**2
        spectrum = (
            self._shift(mag, x, y) * (1 / (base * np.sqrt(base))) + self._shift(*quasar)
        ) * self.transfer
        rows, columns = self.scene.image.shape
        model = fft.irfft2(spectrum, (self.size, self.size))[:, :rows, :columns]
        result[inside] = -np.sum((self.scene.image - model) ** 2 / self.scene.variance, axis=(1, 2)) / 2
        return result

    def sample(self, start, min_ess, seed, steps=1500):
        """Samples by name, and the effective number of host magnitudes by emcee's own estimate."""
        walkers = np.column_stack([start[name] for name in NAMES])
        centre = np.median(walkers[:, 5])
        self.low[5], self.high[5] = centre - 90, centre + 90
        walkers[:, 5] = (walkers[:, 5] - self.low[5]) % 180 + self.low[5]
        moves = [
            (emcee.moves.DEMove(), 0.5),
            (emcee.moves.DEMove(gamma0=0.2), 0.3),
            (emcee.moves.StretchMove(), 0.2),
        ]
        sampler = emcee.EnsembleSampler(*walkers.shape, self, moves=moves, vectorize=True)
        state = emcee.State(walkers, random_state=np.random.RandomState(seed).get_state())
        state, ess, thin = sampler.run_mcmc(state, steps, store=False), 0, 5
        while ess < min_ess:
            state = sampler.run_mcmc(state, steps // thin, thin_by=thin)
            chain = sampler.get_chain()
            ess = chain[..., 0].size / emcee.autocorr.integrated_time(chain[..., 0], tol=0)[0]
        return dict(zip(NAMES, chain.reshape(-1, len(NAMES)).T, strict=True)), ess
