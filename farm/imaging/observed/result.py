"""What a fit of a real image gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from farm.imaging.observed.noise import SkyNoise
from farm.imaging.observed.detection import best_fit, host_limit, judge
from farm.imaging.observed.locate import near_pixels
from farm.imaging.scene import PARAMETERS, FitOptions, SceneFit
from farm.inputs.images.stamp import Stamp
from farm.inputs.images.psf import Psf

_PERCENTILES = (15.865, 50, 84.135)
#: Sky this much quieter than the error map says is flagged. Drizzling alone does not do it.
_QUIET_RATIO = 0.5
#: A PSF whose pedestal is outside this range is flagged. Its own wings make a small positive one.
_PEDESTALS = (-0.03, 0.1)


@dataclass(frozen=True)
class HostFit:
    """The result of `farm.fit_host`. Each posterior is `[p16, p50, p84]`; pixels count from 1."""

    host_detected: bool
    #: The fitted Sérsic component, which is a measurement of a host only if `host_detected`.
    host_mag: list[float]
    #: What an undetected host is fainter than; None for a detection.
    host_mag_limit: float | None
    quasar_mag: list[float] | None
    r_eff_arcsec: list[float]
    r_minor_arcsec: list[float]
    axis_ratio: list[float]
    #: In degrees, anticlockwise from the image's up.
    position_angle: list[float]
    sersic_index: list[float]
    host_x: list[float]
    host_y: list[float]
    quasar_x: list[float] | None
    quasar_y: list[float] | None
    sky: list[float]
    #: Among "delta_chi2", "mismatch" and "size".
    failed_tests: list[str]
    delta_chi2: float
    mismatch_gain: float
    mismatch_fraction: float
    #: What the errors were multiplied by, and the ratio that was measured.
    noise_factor: float
    noise_ratio: float
    chi2: float
    pixels: int
    neighbour_pixels: int
    ess: float
    flags: list[str]
    zeropoint: float
    pixel_scale_arcsec: float
    #: The stamp's first and last pixels in the image, as [x1, x2, y1, y2].
    section: list[int]
    #: Where the zero point, the pixel scale and the noise came from.
    origins: dict[str, str]
    #: Each PSF's file and scale, and what it gives alone.
    psfs: list[dict[str, Any]]
    seed: int
    #: Equally weighted draws. With several PSFs each has an equal share, and `psf` says whose a draw is.
    samples: dict[str, np.ndarray] = field(repr=False)
    stamp: Stamp = field(repr=False)
    #: The fit with the likeliest PSF: its images, and its variance, which is infinite where masked.
    best: SceneFit = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}

    @property
    def residual(self) -> np.ndarray:
        """The stamp minus the best model."""
        return self.stamp.image - self.best.model_image


def summarise(
    stamp: Stamp,
    psfs: Sequence[Psf],
    fits: Sequence[SceneFit],
    options: FitOptions,
    neighbours: np.ndarray,
    noise: SkyNoise,
    noise_factor: float,
    seed: int,
) -> HostFit:
    """Pool the fits with each PSF, and judge the host."""
    best, floor = best_fit(fits), options.priors.semi_axis_arcsec[0]
    detection = judge(stamp.image, fits, floor)
    alone = [judge(stamp.image, [fit], floor) for fit in fits] if len(fits) > 1 else [detection]
    samples = _pooled(stamp, fits, best)
    points: dict[str, Any] = {
        name: np.percentile(samples[name], _PERCENTILES).tolist() if name in samples else None
        for name in PARAMETERS
    }
    limit = host_limit(samples["host_mag"], best.best.get("quasar_mag", np.inf), detection)
    source = "quasar" if options.quasar else "host"
    moved = np.subtract((best.best[f"{source}_x"], best.best[f"{source}_y"]), stamp.position)
    raised = {
        "psf_mismatch": detection.psf_mismatch,
        "psfs_disagree": len({bool(each.failed_tests) for each in alone}) > 1,
        "psf_sky": any(not _PEDESTALS[0] < psf.pedestal < _PEDESTALS[1] for psf in psfs),
        "off_centre": np.hypot(*moved) > 2 * near_pixels(stamp),
        "noise_unmeasured": np.isnan(noise.ratio),
        "errors_too_large": noise.ratio < _QUIET_RATIO * noise_factor,
    }
    flags = list(dict.fromkeys(name for fit in fits for name in fit.flags.names()))
    (height, width), (x1, y1) = stamp.image.shape, stamp.in_image(0, 0)
    return HostFit(
        host_detected=not detection.failed_tests,
        host_mag_limit=limit if detection.failed_tests else None,
        **points,
        failed_tests=detection.failed_tests,
        delta_chi2=detection.delta_chi2,
        mismatch_gain=detection.mismatch_gain,
        mismatch_fraction=detection.mismatch_fraction,
        noise_factor=noise_factor,
        noise_ratio=noise.ratio,
        chi2=float(best.chi2),
        pixels=int(best.pixels),
        neighbour_pixels=int(neighbours.sum()),
        ess=float(min(fit.ess for fit in fits)),
        flags=[name for name, is_set in raised.items() if is_set] + flags,
        zeropoint=stamp.zeropoint,
        pixel_scale_arcsec=stamp.pixel_scale_arcsec,
        section=[x1, x1 + width - 1, y1, y1 + height - 1],
        origins=stamp.origins,
        psfs=[
            {
                "origin": psf.origin,
                "pixel_scale_arcsec": psf.pixel_scale_arcsec,
                "has_noise": psf.variance is not None,
                "host_mag": fit.percentiles["host_mag"].tolist(),
                "host_detected": not verdict.failed_tests,
                "chi2": float(fit.chi2),
            }
            for psf, fit, verdict in zip(psfs, fits, alone, strict=True)
        ],
        seed=seed,
        samples=samples,
        stamp=stamp,
        best=best,
    )


def _pooled(stamp: Stamp, fits: Sequence[SceneFit], best: SceneFit) -> dict[str, np.ndarray]:
    """An equal number of draws from each fit.

    Weighting by likelihood would hand everything to one PSF, although none of them is the true one.
    """
    count = min(len(fit.samples["host_mag"]) for fit in fits)
    picks = [np.linspace(0, len(fit.samples["host_mag"]) - 1, count).round().astype(int) for fit in fits]
    samples = {
        name: np.concatenate([fit.samples[name][pick] for fit, pick in zip(fits, picks, strict=True)])
        for name in best.samples
    }
    # Angles stay within 90° of the best fit's median, which lies in [0, 180).
    middle = best.percentiles["position_angle"][1] % 180
    samples["position_angle"] = (samples["position_angle"] - middle + 90) % 180 + middle - 90
    for x, y in (("host_x", "host_y"), ("quasar_x", "quasar_y")):
        if x in samples:
            samples[x], samples[y] = stamp.in_image(samples[x], samples[y])
    if len(fits) > 1:
        samples["psf"] = np.repeat(np.arange(1, len(fits) + 1), count)
    return samples
