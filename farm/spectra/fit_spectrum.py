"""Looks for broad Hα in a real spectrum, by the rule that the mocks are judged by."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from pydantic import Field

from farm.cosmology import Cosmology
from farm.errors import InputError
from farm.inputs.spectrum import Spectrum, read_resolving_power, read_spectrum
from farm.inputs.table import ColumnChoices
from farm.settings import Settings, validate, with_overrides
from farm.spectra import physics
from farm.spectra.detection import Verdict, delta_bic, judge
from farm.spectra.drawing import Curves
from farm.spectra.line_profile import HALPHA, Profile, Window
from farm.spectra.settings import FWHM_PER_SIGMA, LIGHT_KMS, NOISE_RANGE, Agn, FitBounds, Instrument, Rule

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Puts the width rule at a FWHM of 1,000 km/s. M_dyn = M★ would make real dwarfs far too cold.
SIGMA_HOST_KMS = 212.0
#: NIRSpec's resolution element, from which R follows when nothing gives it.
CHANNELS_PER_FWHM = 2.2
#: [O I], He I and [S II], in vacuum. They would bend the continuum, so their channels are left out.
_OTHER_LINES = (6302.0, 6365.5, 6680.0, 6718.3, 6732.7)
_CORE_KMS, _WING_KMS = 500.0, 3000.0
_MIN_CHANNELS = 15
_MOST_SPIKES = 3
#: No real line is Gaussian to better than this share. Smaller errors would call for a second Gaussian.
_PROFILE_ACCURACY = 0.01
#: The mocks' window holds too few of a prism's channels, so by default it grows to so many on each side.
_WINDOW_CHANNELS = 20


class SpectrumSettings(Settings):
    z: float = Field(gt=0, le=30)
    sigma_host: float = Field(ge=0, le=2000)
    resolving_power: float | None = Field(None, ge=10, le=1e6)
    window_kms: float | None = Field(None, ge=2000, le=1e5)
    selection: Rule = Rule()
    fit: FitBounds = FitBounds()
    agn: Agn = Agn()
    cosmology: Cosmology = Cosmology()


@dataclass(frozen=True)
class SpectrumFit:
    """The verdict on a spectrum. Widths have the instrument's removed.

    The broad line's values are `[p16, p50, p84]` from the fit alone, and None without a detection.
    """

    detected: bool
    rule: list[str]  # which fired, of "delta_bic" and "width"
    delta_bic: float
    width_delta_chi2: float
    sigma_single_kms: float
    sigma_host_kms: float
    noise: float  # erg/s/cm²/Å in the mocks' channel
    z: float
    resolving_power: float
    chi2: float
    channels: int
    masked_channels: int
    skipped: list[str]  # rows with no wavelength
    flags: list[str]
    origins: dict[str, str]
    label: str
    curves: Curves = field(repr=False)
    broad_fwhm_kms: list[float] | None = None
    broad_sigma_kms: list[float] | None = None
    broad_flux: list[float] | None = None  # erg/s/cm²
    broad_luminosity: list[float] | None = None  # erg/s
    log_mbh: list[float] | None = None

    def summary(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self) if item.name != "curves"}

    def draw(self, figure: Figure) -> None:
        """Draw the data, both fits and their residuals."""
        self.curves.draw(
            figure, f"{self.label.rpartition('/')[2][-80:]}, z = {self.z:g}", self.detected, self.delta_bic
        )


def fit_spectrum(
    spectrum: Any,
    z: float,
    *,
    sigma_host: float | None = None,
    resolving_power: Any = None,
    wave_unit: str | None = None,
    flux_unit: str | None = None,
    rest_frame: bool = False,
    columns: ColumnChoices = None,
    overrides: Mapping[str, Any] | None = None,
) -> SpectrumFit:
    """Fit Hα in a file, a table or `(wave, flux, error)` arrays, with and without a broad component.

    `sigma_host` is in km/s. `resolving_power` is a number or a table of R against wavelength. `overrides`
    sets `window_kms` and the `selection`, `fit`, `agn` and `cosmology` keys of a job file, by dotted name.
    """
    is_number = isinstance(resolving_power, numbers.Real)
    given = {
        "z": z,
        "sigma_host": SIGMA_HOST_KMS if sigma_host is None else sigma_host,
        "resolving_power": resolving_power if is_number else None,
    }
    settings = validate(SpectrumSettings, with_overrides(given, overrides))
    data = read_spectrum(
        spectrum, settings.z, wave_unit=wave_unit, flux_unit=flux_unit, rest_frame=rest_frame, columns=columns
    )
    line_angstrom = HALPHA * (1 + settings.z)
    velocity = LIGHT_KMS * (data.wave_angstrom / line_angstrom - 1)
    channel_kms, flags = _check_coverage(data, velocity, settings.z)
    power, origin = _resolving_power(
        data, line_angstrom, channel_kms, settings.resolving_power or resolving_power
    )
    window_kms = settings.window_kms or max(Instrument().window_kms, _WINDOW_CHANNELS * channel_kms)
    window, masked = _cut_window(data, velocity, window_kms, LIGHT_KMS / power / FWHM_PER_SIGMA, settings)

    trial, spikes = _try(window, settings), 0
    while spikes < _MOST_SPIKES and (channel := trial.spike()) is not None:
        window, spikes = window.without(channel), spikes + 1
        trial = _try(window, settings)
    if trial.window.min_sigma < window.min_sigma:
        origin = f"from the narrow line, which is too sharp for {power:.0f} ({origin})"
        power *= window.min_sigma / trial.window.min_sigma
    window, single, double, measured, verdict = trial
    # A line that is broad as a whole comes from gas too dense to emit [N II].
    best = double if verdict.by_bic else window.fit_single(with_nii=False) if verdict.detected else single
    broad = _broad_line(window, best, line_angstrom, settings) if verdict.detected else {}

    lines = window.lines(best)
    quiet = lines / window.error <= max(1.0, np.quantile(lines / window.error, 0.25))
    return SpectrumFit(
        detected=bool(verdict.detected),
        rule=[name for name, fired in (("delta_bic", verdict.by_bic), ("width", verdict.by_width)) if fired],
        delta_bic=measured["delta_bic"],
        width_delta_chi2=measured["width_delta_chi2"],
        sigma_single_kms=measured["sigma_single_kms"],
        sigma_host_kms=settings.sigma_host,
        noise=float(np.median(window.error[quiet])) * math.sqrt(channel_kms / Instrument().channel_kms),
        z=settings.z,
        resolving_power=power,
        chi2=best.chi2,
        channels=len(window.flux),
        masked_channels=masked + spikes,
        skipped=data.skipped,
        flags=flags + ["spike_masked"] * bool(spikes) + _doubts(window, best, broad),
        origins={**data.origins, "resolving_power": origin},
        label=data.label,
        curves=Curves(
            window.velocity,
            window.flux,
            window.error,
            single=window.model(single),
            double=window.model(double),
            broad=double.fluxes[-1] * window.basis(double.shape)[-1]
            + window.model(double)
            - window.lines(double),
        ),
        **broad,
    )


class _Trial(NamedTuple):
    window: Window
    single: Profile
    double: Profile
    measured: dict[str, float]
    verdict: Verdict

    def spike(self) -> int | None:
        """The channel, if one alone is why ΔBIC favours two Gaussians and neither of them is broad."""
        second_is_wider = self.double.shape[3] > 1.2 * self.single.shape[1]
        if self.measured["delta_bic"] <= 0 or self.verdict.by_width or second_is_wider:
            return None
        residual = (self.window.flux - self.window.model(self.single)) / self.window.error
        at = int(np.argmax(residual[1:-1])) + 1
        # An unresolved line puts over half of its peak in the next channel.
        return at if residual[at] > max(5, 3 * residual[at - 1], 3 * residual[at + 1]) else None


def _try(window: Window, settings: SpectrumSettings, may_sharpen: bool = True) -> _Trial:
    """Fit the host's line, one Gaussian and two, and apply the rule."""
    host = window.fit_host(math.hypot(settings.sigma_host, window.min_sigma))
    single = min(window.fit_single(), host, key=lambda profile: profile.chi2)
    double = window.fit_double(single)
    if may_sharpen and (sharper := window.sharpened(single, double)):
        return _try(sharper, settings, may_sharpen=False)
    sigma_single, sigma_wider = physics.intrinsic_sigma(
        np.array([single.shape[1], double.shape[3]]), window.min_sigma
    )
    measured = {
        "delta_bic": delta_bic(single.chi2 - double.chi2, len(window.flux)),
        "width_delta_chi2": host.chi2 - single.chi2,
        "sigma_single_kms": float(sigma_single),
        "sigma_dyn_kms": settings.sigma_host,
        "broad_fwhm_fit_kms": FWHM_PER_SIGMA * sigma_wider,
    }
    return _Trial(window, single, double, measured, judge(measured, settings.selection))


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


def _broad_line(
    window: Window, profile: Profile, line_angstrom: float, settings: SpectrumSettings
) -> dict[str, Any]:
    """The widest line's values. Their errors are log-normal, and grow with a reduced χ² above 1."""
    observed, area = profile.shape[-1], profile.fluxes[-1]
    sigma = float(physics.intrinsic_sigma(observed, window.min_sigma))
    if not (sigma > 0 and area > 0):
        return {}
    flux = area * line_angstrom / LIGHT_KMS
    luminosity = flux * float(physics.luminosity_per_flux_cm2(settings.z, settings.cosmology))
    log_slopes = np.array([observed / sigma**2, 1 / area])
    covariance = (
        window.covariance(profile)
        * np.outer(log_slopes, log_slopes)
        * max(1.0, _reduced_chi2(window, profile))
    )
    sides = np.array([-1.0, 0.0, 1.0])
    widths, fluxes = np.exp(np.outer(np.sqrt(np.diag(covariance)).clip(max=30), sides))
    virial = np.array([settings.agn.virial_fwhm_slope, settings.agn.virial_luminosity_slope]) / math.log(10)
    log_mbh = physics.virial_log_mbh(luminosity, FWHM_PER_SIGMA * sigma, settings.agn)
    return {
        "broad_fwhm_kms": (FWHM_PER_SIGMA * sigma * widths).tolist(),
        "broad_sigma_kms": (sigma * widths).tolist(),
        "broad_flux": (flux * fluxes).tolist(),
        "broad_luminosity": (luminosity * fluxes).tolist(),
        "log_mbh": (log_mbh + sides * math.sqrt(virial @ covariance @ virial)).tolist(),
    }


def _reduced_chi2(window: Window, profile: Profile) -> float:
    return profile.chi2 / (len(window.flux) - len(profile.shape) - len(profile.fluxes) - 2)


def _doubts(window: Window, best: Profile, broad: Mapping[str, Any]) -> list[str]:
    no_line = Profile(best.shape, 0 * best.fluxes, 0.0, best.with_nii)
    line_chi2 = np.sum(((window.flux - window.model(no_line)) / window.error) ** 2) - best.chi2
    doubts = {
        "no_line": line_chi2 < 25,
        "centre_at_limit": line_chi2 >= 25 and max(map(abs, best.shape[::2])) > 0.99 * window.max_offset > 0,
        "poor_fit": _reduced_chi2(window, best) > 1.3 + 3 * math.sqrt(2 / len(window.flux)),
        "fwhm_under_1000": broad and broad["broad_fwhm_kms"][1] < 1000,
        "wider_than_window": broad and 2 * best.shape[-1] > min(-window.velocity[0], window.velocity[-1]),
    }
    return [name for name, raised in doubts.items() if raised]
