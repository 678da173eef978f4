"""What a fit of a real image gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from farm.imaging.observed.detection import best_fit, host_limit, judge
from farm.imaging.observed.locate import near_pixels
from farm.imaging.observed.noise import SkyNoise
from farm.imaging.scene import QUANTITIES, FitOptions, SceneFit
from farm.inference.flag import Flag, Flags
from farm.inference.posterior import Posterior
from farm.inference.result import Fit
from farm.inputs.images.psf import Psf
from farm.inputs.images.stamp import Stamp
from farm.text import interval

PSF_MISMATCH = Flag("psf_mismatch", "the residuals follow the quasar; try other PSFs")
PSFS_DISAGREE = Flag("psfs_disagree", "the host is detected with some of the PSFs only")
PSF_SKY = Flag(
    "psf_sky", "a PSF's edge is not empty, which biases the magnitudes; mend its sky, or cut it wider"
)
OFF_CENTRE = Flag("off_centre", "the source is far from the image's middle; check its position")
NOISE_UNMEASURED = Flag("noise_unmeasured", "too little empty sky; raise --size or give --noise-factor")
ERRORS_TOO_LARGE = Flag("errors_too_large", "the sky is far quieter than its errors; give --noise-factor")
_FAILURES = {
    "delta_chi2": "it gains too little over a point source alone",
    "mismatch": "an error of the PSF explains the image nearly as well",
    "size": "it is too narrow to tell from the quasar",
}
#: Sky this much quieter than the error map says is flagged. Drizzling alone does not do it.
_QUIET_RATIO = 0.5
#: A PSF whose pedestal is outside this range is flagged. Its own wings make a small positive one.
_PEDESTALS = (-0.03, 0.1)


@dataclass(frozen=True, kw_only=True, eq=False)
class HostFit(Fit):
    """The result of `farm.fit_host`. Each of `QUANTITIES` is `[p16, p50, p84]`; pixels count from 1."""

    quantities = QUANTITIES

    #: `host_mag` is the fitted Sérsic component, which is a measurement of a host only if this is true.
    host_detected: bool
    #: What an undetected host is fainter than; None for a detection.
    host_mag_limit: float | None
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
    zeropoint: float
    pixel_scale_arcsec: float
    #: The stamp's first and last pixels in the image, as [x1, x2, y1, y2].
    section: list[int]
    #: Where the zero point, the pixel scale and the noise came from.
    origins: dict[str, str]
    #: Each PSF's file and scale, and what it gives alone.
    psfs: list[dict[str, Any]]
    stamp: Stamp = field(repr=False)
    #: The fit with the likeliest PSF: its images, and its variance, which is infinite where masked.
    best: SceneFit = field(repr=False)

    @property
    def samples(self) -> Posterior:
        """Equally weighted draws. Several PSFs have equal shares, and `psf` says whose a draw is."""
        return self.posterior

    @property
    def residual(self) -> np.ndarray:
        """The stamp minus the best model."""
        return self.stamp.image - self.best.model_image

    def answer(self) -> str:
        if self.host_detected:
            return f"A host is detected, of {interval(self.host_mag, 3)} mag."
        return f"No host is detected: it is fainter than {self.host_mag_limit:.2f} mag."

    def details(self) -> Iterator[tuple[str, str]]:
        for test in self.failed_tests:
            yield "failed", f"{test} ({_FAILURES[test]})"
        if self.host_detected:
            yield "r_eff_arcsec", interval(self.r_eff_arcsec, 4)
            yield "axis_ratio", interval(self.axis_ratio, 3)
            yield "position_angle", f"{interval(self.position_angle, 1)} degrees anticlockwise from up"
            yield "sersic_index", interval(self.sersic_index).replace("+0.00 -0.00", "(fixed)")
            yield "host pixel", f"{self.host_x[1]:.2f}, {self.host_y[1]:.2f}"
        if self.quasar_mag:
            yield "quasar_mag", interval(self.quasar_mag, 3)
            yield "quasar pixel", f"{self.quasar_x[1]:.2f}, {self.quasar_y[1]:.2f}"
            yield "PSF error", f"{self.mismatch_fraction:.1%} gains {self.mismatch_gain:.1f}"
        yield "delta_chi2", f"{self.delta_chi2:.1f}"
        yield (
            "chi2",
            f"{self.chi2:.1f} for {self.pixels} pixels; {self.neighbour_pixels} masked as neighbours",
        )
        yield "ess", f"{self.ess:.0f}"
        yield "stamp", "{}[{}:{},{}:{}]".format(self.stamp.label, *self.section)
        yield "zeropoint", f"{self.zeropoint:.4f} AB, from {self.origins['zeropoint']}"
        yield "pixel scale", f"{self.pixel_scale_arcsec:.5g} arcsec, from {self.origins['pixel_scale']}"
        yield "noise", self.origins["noise"]
        yield "noise_factor", f"{self.noise_factor:.3g} (empty apertures give {self.noise_ratio:.3g})"
        for psf in self.psfs:
            noise = "with its noise" if psf["has_noise"] else "taken as noiseless"
            alone = f"; alone, {interval(psf['host_mag'], 3)} mag" if len(self.psfs) > 1 else ""
            yield "PSF", f"{psf['origin']}: samples of {psf['pixel_scale_arcsec']:.5g} arcsec, {noise}{alone}"


def summarise(
    stamp: Stamp,
    psfs: Sequence[Psf],
    fits: Sequence[SceneFit],
    options: FitOptions,
    neighbours: np.ndarray,
    noise: SkyNoise,
    noise_factor: float,
) -> HostFit:
    """Pool the fits with each PSF, and judge the host."""
    best, floor = best_fit(fits), options.priors.semi_axis_arcsec[0]
    detection = judge(stamp.image, fits, floor)
    alone = [judge(stamp.image, [fit], floor) for fit in fits] if len(fits) > 1 else [detection]
    samples = _pooled(stamp, fits, best)
    limit = host_limit(samples["host_mag"], best.best.get("quasar_mag", np.inf), detection)
    source = "quasar" if options.quasar else "host"
    moved = np.subtract((best.best[f"{source}_x"], best.best[f"{source}_y"]), stamp.position)
    raised = {
        PSF_MISMATCH: detection.psf_mismatch,
        PSFS_DISAGREE: len({bool(each.failed_tests) for each in alone}) > 1,
        PSF_SKY: any(not _PEDESTALS[0] < psf.pedestal < _PEDESTALS[1] for psf in psfs),
        OFF_CENTRE: np.hypot(*moved) > 2 * near_pixels(stamp),
        NOISE_UNMEASURED: np.isnan(noise.ratio),
        ERRORS_TOO_LARGE: noise.ratio < _QUIET_RATIO * noise_factor,
    }
    raised |= {flag: True for fit in fits for flag in fit.flags}
    (height, width), (x1, y1) = stamp.image.shape, stamp.in_image(0, 0)
    return HostFit(
        host_detected=not detection.failed_tests,
        host_mag_limit=limit if detection.failed_tests else None,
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
        flags=Flags.where(raised),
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
        posterior=Posterior(samples),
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
