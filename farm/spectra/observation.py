"""A real spectrum made ready for the search, or the reason why nothing can be said of its Hα."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from farm.errors import InputError
from farm.inputs.spectrum import Spectrum, read_resolving_power, running_median
from farm.spectra.lines import HALPHA_ANGSTROM, LIGHT_KMS, OIII_ANGSTROM, velocity_kms
from farm.spectra.resolution import DISPERSERS, Resolution, disperser
from farm.spectra.search.channels import Channels, channel_width_kms
from farm.spectra.settings import NOISE_RANGE, SpectrumSettings

#: NIRSpec's resolution element, from which R follows when nothing gives it.
CHANNELS_PER_FWHM = 2.2
_CORE_KMS, _WING_KMS = 500.0, 3000.0
_LEAST_CHANNELS = 15
#: A channel covers nothing if its error is so many times the usual one, unless a bright line is the cause.
_SHALLOW, _BRIGHT_SNR = 10.0, 10.0


@dataclass(frozen=True, eq=False)
class Observation:
    """A spectrum as the search takes it.

    Attributes:
        z: The redshift.
        channels: Its channels, whose errors are in `unit`.
        flux: The flux density of each of `channels.needed`, in `unit`; NaN where masked.
        unit: The median error about Hα, erg/s/cm²/Å.
        resolution_origin: Where R came from, in words.
        wing_coverage: The share of the poorer wing, out to 3,000 km/s, that has data.
    """

    z: float
    channels: Channels
    flux: np.ndarray
    unit: float
    resolution_origin: str
    wing_coverage: float


def observe(data: Spectrum, z: float, settings: SpectrumSettings, dispersion: Any = None) -> Observation:
    """Raises `InputError` if Hα has no data. `dispersion` is a table of R against wavelength."""
    velocity, flux, error = _with_gaps_masked(velocity_kms(data.wave_angstrom / (1 + z)), data)
    wing_coverage = _check_coverage(velocity, flux, error, data.label, z)
    resolutions, origin = _resolutions(data, z, channel_width_kms(velocity, 0.0), settings, dispersion)
    if 1.5 * resolutions[0].sigma_kms > settings.fit.max_sigma_kms:
        raise InputError(
            f"the instrument's σ of {resolutions[0].sigma_kms:,.0f} km/s leaves no room for a broad line "
            f"under fit.max_sigma_kms = {settings.fit.max_sigma_kms:,.0f}; check --resolving-power"
        )
    unit = float(np.nanmedian(error[np.abs(velocity) <= max(settings.window_kms, _WING_KMS)]))
    if not NOISE_RANGE[0] <= unit <= NOISE_RANGE[1]:
        raise InputError(
            f"{data.label}: an error of {unit:.2g} erg/s/cm²/Å is no telescope's ({data.origins['error']}); "
            'give --flux-unit with its scale, such as "1e-20 erg/s/cm2/A"'
        )
    channels = Channels.within(velocity, error / unit, resolutions, settings.window_kms, settings.fit)
    if (count := np.isfinite(error[channels.halpha]).sum()) < _LEAST_CHANNELS:
        raise InputError(
            f"{data.label} has {count} channels to fit within {channels.limits.window_kms:,.0f} km/s of "
            f"Hα, and needs {_LEAST_CHANNELS}; give a longer or a finer spectrum"
        )
    return Observation(z, channels, flux[channels.needed] / unit, unit, origin, wing_coverage)


def _with_gaps_masked(velocity: np.ndarray, data: Spectrum) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Velocity, flux and error, with a masked channel for each row that the file leaves out."""
    if len(velocity) < _LEAST_CHANNELS:
        raise InputError(f"{data.label} has {len(velocity)} channels, and a fit needs {_LEAST_CHANNELS}")
    steps = np.diff(velocity)
    spans = np.clip(np.floor(steps / running_median(steps, 11) + 0.3), 1, 1000).astype(int)
    places = np.append(0, np.cumsum(spans))
    flux, error = np.full((2, places[-1] + 1), np.nan)
    flux[places], error[places] = data.flux, data.error
    return np.interp(np.arange(len(flux)), places, velocity), flux, error


def _check_coverage(velocity: np.ndarray, flux: np.ndarray, error: np.ndarray, label: str, z: float) -> float:
    """The share of the poorer wing that has data. Refuses a line that has too few, or too shallow ones."""
    line = f"Hα at z = {z:g} ({HALPHA_ANGSTROM * (1 + z) / 1e4:.4f} µm)"
    valid = np.isfinite(flux)
    ends = velocity[valid][[0, -1]]
    if not (ends[0] < -_WING_KMS / 2 and ends[1] > _WING_KMS / 2):
        low, high = HALPHA_ANGSTROM * (1 + z) * (1 + ends / LIGHT_KMS) / 1e4
        raise InputError(
            f"{label}: {line} falls off the end of the spectrum, or within {_WING_KMS / 2:,.0f} km/s "
            f"of it; the data cover {low:.5g} to {high:.5g} µm. Check --z and --wave-unit, and give "
            "--rest-frame if the wavelengths are not those observed"
        )
    around = valid & (np.abs(velocity) < 0.15 * LIGHT_KMS)
    usual = np.median(error[around if around.any() else valid])
    deep = valid & ((error < _SHALLOW * usual) | (flux > _BRIGHT_SNR * error))
    edges = np.concatenate([velocity[:1], (velocity[1:] + velocity[:-1]) / 2, velocity[-1:]])

    for good, problem in (
        (valid, "a gap of the spectrum"),
        (deep, f"errors over {_SHALLOW:g} times the usual"),
    ):
        core, *wings = (
            np.diff(edges.clip(low, high))[good].sum() / (high - low)
            for low, high in ((-_CORE_KMS, _CORE_KMS), (-_WING_KMS, 0), (0, _WING_KMS))
        )
        if core < 0.6 or min(wings) < 0.45:
            part = f"{core:.0%} of its core" if core < 0.6 else f"{min(wings):.0%} of one wing"
            raise InputError(
                f"{label}: {line} falls in {problem}, with usable data on {part}, so nothing can be said "
                "of a broad line; use another exposure or grating"
            )
    return float(min(wings))


def _resolutions(
    data: Spectrum, z: float, channel_kms: float, settings: SpectrumSettings, dispersion: Any
) -> tuple[list[Resolution], str]:
    """At Hα and at [O III], and their origin."""
    waves = np.array([HALPHA_ANGSTROM, OIII_ANGSTROM]) * (1 + z)
    if dispersion is not None or settings.resolving_power:
        power = settings.resolving_power or read_resolving_power(dispersion, waves[0])
        origin = "as given" if settings.resolving_power else "from the dispersion table"
        # A grating's resolution element has a fixed length.
        return [Resolution.stated(power * float(wave / waves[0])) for wave in waves], origin

    known = data.resolving_power >= 10
    if known.any() and not settings.disperser:
        powers = np.interp(waves, data.wave_angstrom[known], data.resolving_power[known])
        return [Resolution.stated(float(power)) for power in powers], "from the file"

    name, origin = settings.disperser or str(data.disperser).upper(), ""
    in_name = set(re.findall("|".join(DISPERSERS), PurePath(data.label).name.upper()))
    if not (settings.disperser or data.disperser) and len(in_name) == 1:
        name, origin = in_name.pop(), ", as in the file's name"
    if name in DISPERSERS:
        origin = f"between a filled slit's and a point's for {name}{origin}"
        return [disperser(name).resolution(wave) for wave in waves], origin

    power = LIGHT_KMS / (CHANNELS_PER_FWHM * channel_kms)
    guesses = [Resolution(each, each / 1.5, 2 * each) for each in power * waves / waves[0]]
    return guesses, f"assumed, for a FWHM of {CHANNELS_PER_FWHM} channels"
