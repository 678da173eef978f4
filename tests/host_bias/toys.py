"""Small jobs, and mocks whose P(observed | truth) is known exactly."""

import numpy as np
from astropy.io import fits
from scipy import stats

from farm.imaging.correct.calibrator import Calibration
from farm.imaging.job import HostBiasJob
from farm.imaging.mocks.cube import LEVELS
from farm.imaging.mocks.settings import HostBiasSettings
from farm.settings import validate

# J2236+0032 in F356W: a 23.12 ± 0.2 mag host under a 21.95 mag quasar.
[TARGET] = HostBiasJob.example["targets"]


def job(*targets, **changes):
    """A job as a dict; each of `targets` holds changes to `TARGET`."""
    listed = [TARGET | target for target in targets or [{}]]
    return {"kind": "host-bias", "seed": 1, "galaxies": 2, "targets": listed} | changes


def settings(*targets, **changes):
    return validate(HostBiasSettings, job(*targets, **changes))


def calibration(truth, observed, /, fit_error=0.05, **changes):
    """Mocks whose posteriors are Gaussian about `observed`."""
    span = [float(truth.min()), float(truth.max())]
    chosen = settings({"mag_range": span}, **{"galaxies": len(truth), "truth": "mag_input"} | changes)
    quantiles = observed[:, None] + fit_error * stats.norm.ppf(LEVELS.clip(0.001, 0.999))
    return Calibration(chosen, chosen.targets[0], truth, observed, quantiles)


def even(count, low=22.0, high=27.0):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def gaussian(truth, rng):
    return truth - 0.3 + rng.normal(0, 0.1, len(truth))


def skewed(truth, rng):
    """Scatter that grows tenfold over the range, with a long tail to the faint side."""
    return truth + 0.02 * 10 ** (0.2 * (truth - 22)) * rng.exponential(size=len(truth))


def with_failures(truth, rng):
    """One subtraction in ten goes badly wrong."""
    return truth + rng.normal(0, np.where(rng.random(len(truth)) < 0.1, 1.0, 0.05))


def spurious_host(truth, rng):
    """A wrong PSF adds the flux of a 25 mag host."""
    return -2.5 * np.log10(10 ** (-0.4 * truth) + 1e-10 * rng.normal(1, 0.15, len(truth)))


def undetected(truth, rng):
    """Noise of a 26.5 mag flux, under which the fit falls back on its prior."""
    flux = 10 ** (-0.4 * (truth - 26.5)) + rng.normal(size=len(truth))
    return 26.5 - 2.5 * np.log10((flux + np.hypot(flux, 0.8)) / 2)


def gaussian_psf(side, sigma):
    profile = np.exp(-0.5 * ((np.arange(side) - (side - 1) / 2) / sigma) ** 2)
    return np.outer(profile, profile) / profile.sum() ** 2


def write_psf(path, sigma=3.0, **cards):
    """A Gaussian on the mocks' own oversampled grid, which is quicker than the optical model."""
    fits.writeto(path, gaussian_psf(61, sigma), fits.Header({"PIXELSCL": 0.0155, **cards}), overwrite=True)
    return str(path)


def write_stamps(path, images, **cards):
    """A file laid out like the BlueTides mock catalogue's."""
    header = fits.Header({f"HIERARCH {key}" if len(key) > 8 else key: value for key, value in cards.items()})
    numbers = (fits.Header({"HIERARCH GALAXYINDEX": number}) for number in range(len(images)))
    fits.HDUList([fits.PrimaryHDU(header=header), *map(fits.ImageHDU, images, numbers)]).writeto(path)
    return str(path)
