"""The measurement of one host in several bands."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from farm.errors import InputError
from farm.imaging.fit import parameters as p
from farm.imaging.fit.joint import BandScene, fit_jointly
from farm.imaging.fit.registration import Registration
from farm.imaging.observed.appraisal import Appraisal, appraise
from farm.imaging.observed.band import LoadedBand
from farm.imaging.observed.detection import judge
from farm.imaging.observed.measure import Measurement, judged
from farm.imaging.settings import HostFitSettings

#: A quasar lines the bands up if it has this signal-to-noise ratio, and this share of its host's light.
_FIRM_SIGNAL_TO_NOISE, _FIRM_SHARE = 30.0, 0.3
#: Quasars that world coordinates put further apart than this are not one object.
_SAME_PLACE_ARCSEC = 0.5


def measure_jointly(
    bands: Sequence[LoadedBand], settings: HostFitSettings, rng: np.random.Generator
) -> tuple[list[Measurement], np.ndarray]:
    """Each band's measurement with the host's centre and shape shared, and the draws of the size's slope."""
    options = settings.options(settings.quasar)
    appraisals = [appraise(band.observation, settings, options, rng) for band in bands]
    centres, registrations = _registered(bands, appraisals, settings)
    frames = [
        p.Frame(centre, each.pixel_scale_arcsec, 1.0, 0.0)
        for centre, each in zip(centres, registrations, strict=True)
    ]
    lead = int(np.argmax([_signal_to_noise(each, each.best.host_image) for each in appraisals]))
    shape = registrations[lead].shape(p.native(appraisals[lead].best.best, frames[lead]), 0.0)

    scenes = []
    for place, (frame, registration) in enumerate(zip(frames, registrations, strict=True)):
        own = appraisals[place].best.best
        shared = p.shape_values(registration.sources(shape[None])[0], frame)
        appraisals[place] = appraisals[place].calibrated(own | shared)
        scenes.append(BandScene(replace(appraisals[place].scene, centre=frame.centre), registration, own))
    # The band that tells the most compact host sets the floor, and the coarsest how far off it may lie.
    sizes = min(each.options.priors.semi_axis_arcsec for each in appraisals)
    offset = max(
        options.priors.offset_pixels(each.pixel_scale_arcsec) * each.pixel_scale_arcsec for each in frames
    )
    options = options.options(options.quasar, semi_axis_arcsec=sizes, max_offset_arcsec=offset)
    slope = None if settings.size_slope == "free" else settings.size_slope
    fits, slopes = fit_jointly(scenes, options, slope, rng)

    pairs = list(zip(fits, appraisals, strict=True))
    is_known = any(not judge(fit, appraisal).failed_tests for fit, appraisal in pairs)
    return [judged(fit, appraisal, rng, is_known) for fit, appraisal in pairs], slopes


def _signal_to_noise(appraisal: Appraisal, image: np.ndarray) -> float:
    return float(np.sqrt(np.sum(image**2 / appraisal.best.variance)))


def _firm_quasar(appraisal: Appraisal) -> np.ndarray | None:
    bright = _signal_to_noise(appraisal, appraisal.best.quasar_image) > _FIRM_SIGNAL_TO_NOISE
    if not (bright and appraisal.flux("quasar") > _FIRM_SHARE * appraisal.flux("host")):
        return None
    return np.array([appraisal.best.best["quasar_x"], appraisal.best.best["quasar_y"]])


def _registered(
    bands: Sequence[LoadedBand], appraisals: Sequence[Appraisal], settings: HostFitSettings
) -> tuple[list[tuple[float, float]], list[Registration]]:
    """One place on the sky in each band's stamp, and how each band is turned.

    A quasar marks the place better than world coordinates do. Without either, the stamps' middles do.
    """
    quasars = [_firm_quasar(appraisal) for appraisal in appraisals]
    lights = [_signal_to_noise(each, each.best.quasar_image + each.best.host_image) for each in appraisals]
    anchor = max(range(len(bands)), key=lambda place: (quasars[place] is not None, lights[place]))
    quasar = quasars[anchor]
    origin = np.array(bands[anchor].observation.centre) if quasar is None else quasar
    wavelengths = _wavelengths(bands) if settings.size_slope else np.ones(len(bands))
    centres, registrations = [], []
    for band, own, wavelength in zip(bands, quasars, wavelengths, strict=True):
        centre, rotation = _carried(origin, bands[anchor], band)
        if own is not None:
            apart = np.hypot(*(own - centre)) * band.stamp.pixel_scale_arcsec
            if apart > _SAME_PLACE_ARCSEC and band.stamp.world and bands[anchor].stamp.world:
                raise InputError(
                    f"the sources in {band.stamp.label} and {bands[anchor].stamp.label} lie {apart:.1f} "
                    "arcsec "
                    "apart on the sky; give the one target with --radec"
                )
            centre = own
        if not np.all((centre > 0) & (centre < np.array(band.stamp.image.shape[::-1]) - 1)):
            raise InputError(
                f"the target of {bands[anchor].stamp.label} is outside the stamp of {band.stamp.label}; "
                "give --radec"
            )
        centres.append((float(centre[0]), float(centre[1])))
        log_wavelength = float(np.log(wavelength / wavelengths[0]))
        registrations.append(Registration(band.stamp.pixel_scale_arcsec, rotation, log_wavelength))
    return centres, registrations


def _carried(place: np.ndarray, source: LoadedBand, band: LoadedBand) -> tuple[np.ndarray, np.ndarray]:
    """A place in the fit of one band as a place in another's, and the rotation between the two."""
    place = place + source.observation.psf.core
    here, there = source.stamp, band.stamp
    if here.world and there.world:
        start = place + here.corner
        end = np.array(there.world.pixel(here.world.place(*start)))
        # Only the turn is wanted, and not the slight shear that distortion leaves.
        left, _, right = np.linalg.svd(there.world.compass(*end) @ np.linalg.inv(here.world.compass(*start)))
        return end - there.corner - band.observation.psf.core, left @ right
    offset = (place - here.position) * here.pixel_scale_arcsec / there.pixel_scale_arcsec
    return offset + there.position - band.observation.psf.core, np.eye(2)


def _wavelengths(bands: Sequence[LoadedBand]) -> np.ndarray:
    for band in bands:
        if not band.wavelength_um:
            raise InputError(
                f"a size that follows wavelength needs that of {band.stamp.label}; give --filter or "
                "--wavelength"
            )
    return np.array([band.wavelength_um for band in bands])
