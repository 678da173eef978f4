"""What a fit of a real image gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from farm.errors import InputError
from farm.imaging.observed.band import LoadedBand
from farm.imaging.observed.detection import FAILURES
from farm.imaging.observed.galaxy_alone import galaxy_alone_fits
from farm.imaging.observed.measure import Measurement
from farm.imaging.observed.observation import near_pixels
from farm.imaging.scene import QUANTITIES, SceneFit
from farm.inference.flag import Flag, Flags
from farm.inference.posterior import Posterior
from farm.inference.provenance import Provenance
from farm.inference.result import Fit
from farm.inputs.images.stamp import Stamp
from farm.text import interval

PSF_MISMATCH = Flag(
    "psf_mismatch",
    "the quasar departs from its PSF by more than stars have calibrated; give three or more stars like it",
)
PSF_SCALE = Flag(
    "psf_scale",
    "the source is far wider than the PSF; check the PSF's pixel scale (--psf-oversampling), or there is "
    "no point source",
)
PSF_SKY = Flag(
    "psf_sky", "a PSF's edge is not empty, which biases the magnitudes; mend its sky, or cut it wider"
)
GALAXY_ALONE_FITS = Flag(
    "galaxy_alone_fits",
    "a galaxy of free index fits as well without any quasar; try --no-quasar --sersic-index free",
)
OFF_CENTRE = Flag("off_centre", "the source is far from the image's middle; check its position")
NOISE_UNMEASURED = Flag("noise_unmeasured", "too little empty sky; raise --size or give --noise-factor")
ERRORS_TOO_LARGE = Flag("errors_too_large", "the sky is far quieter than its errors; give --noise-factor")
#: A mismatch is flagged from this gain in −2 ln L, and with calibrating stars from this many times their ε.
_MISMATCH_GAIN, _MISMATCH_RATIO = 25.0, 2.5
#: A source this many times as wide as its PSF is flagged.
_WIDE = 1.5
#: Sky this much quieter than the error map says is flagged. Drizzling alone does not do it.
_QUIET_RATIO = 0.5
#: A PSF whose pedestal is outside this range is flagged. Its own wings make a small positive one.
_PEDESTALS = (-0.03, 0.1)


@dataclass(frozen=True, kw_only=True, eq=False)
class HostFit(Fit):
    """The result of `farm.fit_host`. Each of `QUANTITIES` is `[p16, p50, p84]`, and pixels count from 1.

    Attributes:
        name: The object's, and `z` its redshift, if they were given.
        filter: As given, or the header's.
        host_detected: `host_mag` is the fitted Sérsic component, which measures a host only if this is true.
        host_mag_limit: What an undetected host is fainter than; None for a detection.
        failed_tests: Among "delta_chi2", "mismatch" and "size".
        delta_chi2: The host's gain over a point source, and `signal_to_noise` its flux over that flux's
            error.
        psf_error: "calibrated" on stars, an "allowance", "none" for a PSF that shows none, or "ignored".
        psf_error_mag: Its part of the host's error.
        form_error_mag: The part for a host that is seen to depart from its Sérsic profile.
        mismatch_fraction: The quasar's ε about its PSF, which gains `mismatch_gain` in −2 ln L.
        error_factor: What all errors were multiplied by for the PSF's coherent error.
        noise_factor: What the noise map's were multiplied by; `noise_ratio` is what empty apertures gave.
        chi2: Of the best fit over `pixels`, without `error_factor`.
        neighbour_pixels: How many were masked; `neighbours` has the pixel and magnitude of each fitted one.
        ess: Effective samples of the host's magnitude.
        zeropoint: AB, and `pixel_scale_arcsec`, as they were used.
        section: The stamp's first and last pixels in the image, as [x1, x2, y1, y2].
        origins: Where the zero point, the pixel scale and the noise came from.
        psfs: Each PSF or star that was used, with the error in mag of this host planted on it.
        rejected_stars: The pixel and the fault of each star that was not.
        band: The stamp, the stars and the PSF; `measurement` has the fit and its appraisal.
    """

    quantities = QUANTITIES

    name: str | None
    z: float | None
    filter: str | None
    host_detected: bool
    host_mag_limit: float | None
    failed_tests: list[str]
    delta_chi2: float
    signal_to_noise: float
    psf_error: str
    psf_error_mag: float
    form_error_mag: float
    mismatch_gain: float
    mismatch_fraction: float
    error_factor: float
    noise_factor: float
    noise_ratio: float
    chi2: float
    pixels: int
    neighbour_pixels: int
    neighbours: list[dict[str, float]]
    ess: float
    zeropoint: float
    pixel_scale_arcsec: float
    section: list[int]
    origins: dict[str, str]
    psfs: list[dict[str, Any]]
    rejected_stars: list[dict[str, Any]]
    band: LoadedBand = field(repr=False)
    measurement: Measurement = field(repr=False)

    @property
    def samples(self) -> Posterior:
        """The equally weighted draws, by name."""
        return self.posterior

    @property
    def stamp(self) -> Stamp:
        """The pixels that were fitted."""
        return self.band.stamp

    @property
    def best(self) -> SceneFit:
        """The best model's images, and its variance, which is infinite where masked."""
        return self.measurement.fit

    @property
    def neighbour_image(self) -> np.ndarray:
        """The light of the fitted neighbours."""
        return self.measurement.appraisal.neighbours.light

    @property
    def residual(self) -> np.ndarray:
        """The stamp minus the best model and the fitted neighbours."""
        return self.stamp.image - self.neighbour_image - self.best.model_image

    def photometry(self) -> dict[str, list[Any]]:
        """The table that `farm.fit_sed` takes, with this band's magnitude or limit."""
        return photometry_table([self])

    def answer(self) -> str:
        if self.host_detected:
            return f"A host is detected, of {interval(self.host_mag, 3)} mag."
        return f"No host is detected: it is fainter than {self.host_mag_limit:.2f} mag."

    def details(self) -> Iterator[tuple[str, str]]:
        for test in self.failed_tests:
            yield "failed", f"{test} ({FAILURES[test]})"
        if self.host_detected:
            yield "r_eff_arcsec", interval(self.r_eff_arcsec, 4)
            yield "axis_ratio", interval(self.axis_ratio, 3)
            yield "position_angle", f"{interval(self.position_angle, 1)} degrees anticlockwise from up"
            yield "sersic_index", interval(self.sersic_index).replace("+0.00 -0.00", "(fixed)")
            yield "host pixel", f"{self.host_x[1]:.2f}, {self.host_y[1]:.2f}"
        if self.quasar_mag:
            yield (
                "quasar_mag",
                interval(self.quasar_mag, 3) + ("" if self.host_detected else ", without a host"),
            )
            yield "quasar pixel", f"{self.quasar_x[1]:.2f}, {self.quasar_y[1]:.2f}"
            yield "PSF error", self.psf_error_text()
        if self.form_error_mag:
            yield "form error", f"{self.form_error_mag:.3f} mag, as the host departs from its Sérsic profile"
        yield (
            "delta_chi2",
            f"{self.delta_chi2:.1f}; the host's flux is {self.signal_to_noise:.1f} times its error",
        )
        yield (
            "chi2",
            f"{self.chi2:.1f} for {self.pixels} pixels; {self.neighbour_pixels} masked as neighbours",
        )
        for each in self.neighbours:
            yield "neighbour", "{mag:.2f} mag at pixel ({x:.1f}, {y:.1f}), fitted".format(**each)
        yield "ess", f"{self.ess:.0f}"
        yield "stamp", "{}[{}:{},{}:{}]".format(self.stamp.label, *self.section)
        yield "zeropoint", f"{self.zeropoint:.4f} AB, from {self.origins['zeropoint']}"
        yield "pixel scale", f"{self.pixel_scale_arcsec:.5g} arcsec, from {self.origins['pixel_scale']}"
        yield "noise", self.origins["noise"]
        yield "noise_factor", f"{self.noise_factor:.3g} (empty apertures give {self.noise_ratio:.3g})"
        for psf in self.psfs:
            size = (
                f"{psf['mag']:.2f} mag"
                if "mag" in psf
                else f"samples of {psf['pixel_scale_arcsec']:.5g} arcsec"
            )
            planted = psf["planted_error_mag"]
            yield (
                "PSF",
                f"{psf['origin']}: {size}"
                + ("" if planted is None else f"; a host on it errs by {planted:+.3f}"),
            )
        for star in self.rejected_stars:
            yield "not a PSF", "the source at pixel ({x:.1f}, {y:.1f}): {fault}".format(**star)

    def psf_error_text(self) -> str:
        """How the PSF's error was allowed for, in words."""
        size = f"{self.psf_error_mag:.3f} mag" if self.host_detected else "in the limit"
        return {
            "calibrated": f"{size}, calibrated on {len(self.psfs)} stars",
            "allowance": f"{size}, an allowance scaled from the residuals; three stars would calibrate it",
            "none": "none shows in the residuals, so the PSF is taken as exact",
            "ignored": "ignored, as the settings ask",
        }[self.psf_error]


def photometry_table(fits: Sequence[HostFit]) -> dict[str, list[Any]]:
    """A row for each fit, in the columns of `farm fit-sed`."""
    if not all(fit.z and fit.filter for fit in fits):
        raise InputError("a stellar mass needs the redshift and each band's filter; give --z and --filter")
    errors = [np.diff(fit.host_mag) if fit.host_detected else (np.nan, np.nan) for fit in fits]
    return {
        "name": [fit.name or "host" for fit in fits],
        "z": [fit.z for fit in fits],
        "filter": [fit.filter for fit in fits],
        "host_mag": [fit.host_mag_limit or fit.host_mag[1] for fit in fits],
        "host_mag_err_lo": [float(low) for low, _ in errors],
        "host_mag_err_hi": [float(high) for _, high in errors],
        "is_limit": [not fit.host_detected for fit in fits],
    }


def describe(
    band: LoadedBand,
    measurement: Measurement,
    rng: np.random.Generator,
    name: str | None,
    provenance: Provenance,
    z: float | None = None,
) -> HostFit:
    """A measurement as users see it, with its flags."""
    stamp, fit, detection, appraisal = (
        band.stamp,
        measurement.fit,
        measurement.detection,
        measurement.appraisal,
    )
    noise, mag_per_flux = appraisal.noise, 2.5 / np.log(10) / band.observation.flux(fit["host_mag"][1])
    (height, width), (x1, y1) = stamp.image.shape, stamp.in_image(0, 0)
    return HostFit(
        posterior=_in_image(fit.samples, band),
        name=name,
        z=z,
        filter=band.filter,
        host_detected=measurement.detected,
        host_mag_limit=detection.limit,
        failed_tests=detection.failed_tests,
        delta_chi2=detection.delta_chi2,
        signal_to_noise=detection.signal_to_noise,
        psf_error=appraisal.psf_error,
        psf_error_mag=appraisal.flux_error.sigma * mag_per_flux,
        form_error_mag=2.5 / np.log(10) * measurement.form_error,
        mismatch_gain=noise.mismatch_gain,
        mismatch_fraction=noise.psf_fraction,
        error_factor=appraisal.error_factor,
        noise_factor=noise.factor,
        noise_ratio=noise.apertures.ratio,
        chi2=fit.chi2 * appraisal.error_factor**2,
        pixels=fit.pixels,
        neighbour_pixels=int(appraisal.neighbours.mask.sum()),
        neighbours=[_neighbour(stamp, each.best) for each in appraisal.neighbours.fits],
        ess=fit.ess,
        flags=Flags(_flags(band, measurement, rng) + fit.flags),
        zeropoint=stamp.zeropoint,
        pixel_scale_arcsec=stamp.pixel_scale_arcsec,
        section=[x1, x1 + width - 1, y1, y1 + height - 1],
        origins=stamp.origins | {"noise": stamp.origins["noise"] + noise.text(band.observation)},
        psfs=_psfs(
            band, -appraisal.flux_error.planted * mag_per_flux if measurement.detected else np.empty(0)
        ),
        rejected_stars=[
            {"x": star.x + 1, "y": star.y + 1, "fault": star.fault} for star in band.stars if star.fault
        ],
        band=band,
        measurement=measurement,
        provenance=provenance,
    )


def _in_image(samples: Posterior, band: LoadedBand) -> Posterior:
    """With positions in the whole image, from 1, and of the PSF's core."""
    shifts = dict(zip(("_x", "_y"), band.stamp.in_image(*band.observation.psf.core), strict=True))
    return Posterior({name: draws + shifts.get(name[-2:], 0) for name, draws in samples.items()})


def _neighbour(stamp: Stamp, values: dict[str, float]) -> dict[str, float]:
    brighter = "host" if values["host_mag"] < values["quasar_mag"] else "quasar"
    x, y = stamp.in_image(values[f"{brighter}_x"], values[f"{brighter}_y"])
    flux = 10 ** (-0.4 * values["host_mag"]) + 10 ** (-0.4 * values["quasar_mag"])
    return {"x": x, "y": y, "mag": float(-2.5 * np.log10(flux))}


def _psfs(band: LoadedBand, planted_mag: np.ndarray) -> list[dict[str, Any]]:
    used = [star for star in band.stars if star.psf]
    records = []
    for place, psf in enumerate(band.psfs):
        record: dict[str, Any] = {"origin": psf.origin, "pixel_scale_arcsec": psf.pixel_scale_arcsec}
        if used:
            star = used[place]
            record |= {
                "x": star.x + 1,
                "y": star.y + 1,
                "mag": band.stamp.zeropoint - 2.5 * np.log10(star.flux),
            }
        records.append(
            record | {"planted_error_mag": float(planted_mag[place]) if planted_mag.size else None}
        )
    return records


def _flags(band: LoadedBand, measurement: Measurement, rng: np.random.Generator) -> Flags:
    appraisal, best = measurement.appraisal, measurement.fit.best
    noise, quasar = appraisal.noise, appraisal.options.quasar
    source = "quasar" if quasar else "host"
    moved = np.subtract((best[f"{source}_x"], best[f"{source}_y"]), band.stamp.position)
    expected = noise.stars_fraction if appraisal.psf_error == "calibrated" else 0.0
    has_galaxy = "delta_chi2" not in measurement.detection.failed_tests
    return Flags.where(
        {
            PSF_SCALE: quasar and not band.stars and band.width_ratio > _WIDE,
            GALAXY_ALONE_FITS: quasar and has_galaxy and galaxy_alone_fits(measurement, rng),
            PSF_MISMATCH: noise.mismatch_gain > _MISMATCH_GAIN
            and noise.psf_fraction > _MISMATCH_RATIO * expected,
            PSF_SKY: not _PEDESTALS[0] < np.median([psf.pedestal for psf in band.psfs]) < _PEDESTALS[1],
            OFF_CENTRE: np.hypot(*moved) > 2 * near_pixels(band.stamp.pixel_scale_arcsec),
            NOISE_UNMEASURED: np.isnan(noise.apertures.ratio) and not appraisal.settings.noise_factor,
            ERRORS_TOO_LARGE: noise.apertures.ratio < _QUIET_RATIO * noise.factor,
        }
    )
