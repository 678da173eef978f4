"""The stretch of a real spectrum in which Hα is fitted, or the reason why there is none."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from farm.errors import InputError
from farm.inputs.spectrum import Spectrum, read_resolving_power
from farm.spectra.line_profile import HALPHA, Window
from farm.spectra.settings import FWHM_PER_SIGMA, LIGHT_KMS, NOISE_RANGE, Instrument, SpectrumSettings

#: NIRSpec's resolution element, from which R follows when nothing gives it.
CHANNELS_PER_FWHM = 2.2
#: [O I], He I and [S II], in vacuum. They would bend the continuum, so their channels are left out.
_OTHER_LINES = (6302.0, 6365.5, 6680.0, 6718.3, 6732.7)
_CORE_KMS, _WING_KMS = 500.0, 3000.0
_MIN_CHANNELS = 15
#: No real line is Gaussian to better than this share. Smaller errors would call for a second Gaussian.
_PROFILE_ACCURACY = 0.01
#: The mocks' window holds too few of a prism's channels, so by default it grows to so many on each side.
_WINDOW_CHANNELS = 20


class LineCut(NamedTuple):
    window: Window
    masked: int  # channels of the window that the file masks
    channel_kms: float
    resolving_power: float
    resolving_power_origin: str
    flags: list[str]


def cut_line(data: Spectrum, settings: SpectrumSettings, resolving_power: Any) -> LineCut:
    """`resolving_power` is a number, a table of R against wavelength, or None."""
    line_angstrom = HALPHA * (1 + settings.z)
    velocity = LIGHT_KMS * (data.wave_angstrom / line_angstrom - 1)
    channel_kms, flags = _check_coverage(data, velocity, settings.z)
    power, origin = _resolving_power(data, line_angstrom, channel_kms, resolving_power)
    window_kms = settings.window_kms or max(Instrument().window_kms, _WINDOW_CHANNELS * channel_kms)
    window, masked = _cut_window(data, velocity, window_kms, LIGHT_KMS / power / FWHM_PER_SIGMA, settings)
    return LineCut(window, masked, channel_kms, power, origin, flags)


def _check_coverage(data: Spectrum, velocity: np.ndarray, z: float) -> tuple[float, list[str]]:
    """The channel's width at the line, and a flag for holes in its wings. Refuse a line with no data."""
    good = velocity[np.isfinite(data.flux)]
    line = f"Hα at z = {z:g} ({HALPHA * (1 + z) / 1e4:.4f} µm)"
    if not (good[0] < -_WING_KMS / 2 and good[-1] > _WING_KMS / 2):
        low, high = data.wave_angstrom[np.isfinite(data.flux)][[0, -1]] / 1e4
        raise InputError(
            f"{data.label}: {line} falls off the end of the spectrum, or within {_WING_KMS / 2:,.0f} km/s "
            f"of it; the data cover {low:.5g} to {high:.5g} µm. Check --z and --wave-unit, and give "
            "--rest-frame if the wavelengths are not those observed"
        )
    # The median of the nearest spacings holds even if the file leaves out the rows of a gap.
    nearest = np.argsort(np.abs(velocity[1:] + velocity[:-1]), kind="stable")[:21]
    channel_kms = float(np.median(np.diff(velocity)[nearest]))

    def covered(low: float, high: float) -> float:
        edges = np.clip([good - 0.6 * channel_kms, good + 0.6 * channel_kms], low, high)
        edges[0, 1:] = np.maximum(edges[0, 1:], edges[1, :-1])
        return float(np.sum(edges[1] - edges[0])) / (high - low)

    wings = min(covered(-_WING_KMS, 0), covered(0, _WING_KMS))
    if (core := covered(-_CORE_KMS, _CORE_KMS)) < 0.6 or wings < 0.45:
        part = f"{core:.0%} of its core" if core < 0.6 else f"{wings:.0%} of one wing"
        raise InputError(
            f"{data.label}: {line} falls in a gap of the spectrum, with data on {part}, so nothing can be "
            "said of a broad line; use another exposure or grating"
        )
    return channel_kms, ["incomplete_wing"] if wings < 0.8 else []


def _resolving_power(
    data: Spectrum, line_angstrom: float, channel_kms: float, given: Any
) -> tuple[float, str]:
    if isinstance(given, numbers.Real):
        return float(given), "as given"
    if given is not None:
        return read_resolving_power(given, line_angstrom), "from the dispersion table"
    if (known := np.isfinite(data.resolving_power) & (data.resolving_power >= 10)).any():
        return float(
            np.interp(line_angstrom, data.wave_angstrom[known], data.resolving_power[known])
        ), "from the file"
    return LIGHT_KMS / (
        CHANNELS_PER_FWHM * channel_kms
    ), f"assumed, for a FWHM of {CHANNELS_PER_FWHM} channels"


def _cut_window(
    data: Spectrum, velocity: np.ndarray, window_kms: float, instrument_kms: float, settings: SpectrumSettings
) -> tuple[Window, int]:
    """The channels to fit, and how many the file masks among them."""
    if 1.5 * instrument_kms > settings.fit.max_sigma_kms:
        raise InputError(
            f"the instrument's σ of {instrument_kms:,.0f} km/s leaves no room for a broad line under "
            f"fit.max_sigma_kms = {settings.fit.max_sigma_kms:,.0f}; check --resolving-power"
        )
    wanted = np.abs(velocity) <= window_kms
    reach = 3 * math.hypot(instrument_kms, settings.sigma_host)
    for wave in _OTHER_LINES:
        wanted &= (np.abs(velocity - LIGHT_KMS * (wave / HALPHA - 1)) > reach) | (
            np.abs(velocity) < _WING_KMS
        )
    use = wanted & np.isfinite(data.flux)
    if use.sum() < _MIN_CHANNELS:
        raise InputError(
            f"{data.label} has {use.sum()} channels to fit within {window_kms:,.0f} km/s of Hα, and "
            f"needs {_MIN_CHANNELS}; widen that with --set window_kms=N, or use a finer spectrum"
        )
    if not NOISE_RANGE[0] <= (error := np.median(data.error[use])) <= NOISE_RANGE[1]:
        raise InputError(
            f"{data.label}: an error of {error:.2g} erg/s/cm²/Å is no telescope's ({data.origins['error']}); "
            'give --flux-unit with its scale, such as "1e-20 erg/s/cm2/A"'
        )
    limits = (instrument_kms, settings.fit.max_sigma_kms, settings.fit.max_offset_kms)
    flux = data.flux[use]
    errors = np.maximum(data.error[use], _PROFILE_ACCURACY * (flux - np.median(flux)))
    return Window(velocity[use], flux, errors, *limits), int((wanted & ~use).sum())
