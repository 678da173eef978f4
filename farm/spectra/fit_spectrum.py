"""Looks for broad Hα in a real spectrum, by the rule that the mocks are judged by."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from farm.inference.flag import Flag, Flags
from farm.inference.provenance import Input, Provenance
from farm.inference.result import Result
from farm.inputs.spectrum import read_spectrum
from farm.inputs.tables.reader import ColumnChoices
from farm.settings import resolve
from farm.spectra import physics
from farm.spectra.detection import Verdict, delta_bic, judge
from farm.spectra.drawing import Curves
from farm.spectra.line_profile import HALPHA, Profile, Window
from farm.spectra.line_window import cut_line
from farm.spectra.settings import FWHM_PER_SIGMA, LIGHT_KMS, Instrument, SpectrumSettings
from farm.text import interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Puts the width rule at a FWHM of 1,000 km/s. M_dyn = M★ would make real dwarfs far too cold.
SIGMA_HOST_KMS = 212.0
_MOST_SPIKES = 3
_ADVICE = {
    "no_line": "there is no significant Hα at all; check --z",
    "centre_at_limit": "a line's centre is at its limit; check --z, or raise fit.max_offset_kms",
    "poor_fit": "χ² is high: the profile is not Gaussian, or the errors are too small and ΔBIC too large",
    "fwhm_under_1000": "an outflow or the host's own motions could make a component this narrow",
    "wider_than_window": "the line is hard to tell from the continuum; raise window_kms if the data allow",
    "spike_masked": "a lone high channel, such as a cosmic ray leaves, passed for a line and was left out",
    "incomplete_wing": "over a fifth of one wing has no data",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class SpectrumFit(Result):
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
    origins: dict[str, str]
    label: str
    curves: Curves = field(repr=False)
    broad_fwhm_kms: list[float] | None = None
    broad_sigma_kms: list[float] | None = None
    broad_flux: list[float] | None = None  # erg/s/cm²
    broad_luminosity: list[float] | None = None  # erg/s
    log_mbh: list[float] | None = None

    def answer(self) -> str:
        if self.detected:
            return f"A broad line is detected, by {' and '.join(self.rule)}."
        return "No broad line is detected." + " Its FWHM would be under the cut." * bool(self.rule)

    def details(self) -> list[tuple[str, str]]:
        rows = [
            ("delta_bic", f"{self.delta_bic:.1f}"),
            ("sigma_single", f"{self.sigma_single_kms:.0f} km/s, against the host's {self.sigma_host_kms:g}"),
            ("width_delta_chi2", f"{self.width_delta_chi2:.1f}"),
        ]
        if self.broad_fwhm_kms and self.broad_flux and self.broad_luminosity and self.log_mbh:
            rows += [
                ("broad FWHM", f"{interval(self.broad_fwhm_kms, 0)} km/s"),
                ("broad flux", f"{_scaled(self.broad_flux)} erg/s/cm2"),
                ("broad luminosity", f"{_scaled(self.broad_luminosity)} erg/s"),
                (
                    "log_mbh",
                    f"{interval(self.log_mbh, 3)} (add the virial relation's scatter of about 0.4 dex)",
                ),
            ]
        rows += [
            ("noise", f"{self.noise:.3g} erg/s/cm2/A in a 40 km/s channel"),
            ("chi2", f"{self.chi2:.1f} for {self.channels} channels; {self.masked_channels} more are masked"),
            ("resolving power", f"{self.resolving_power:.0f}, {self.origins['resolving_power']}"),
            *((key, self.origins[key]) for key in ("wave", "flux", "error")),
        ]
        return rows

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
    settings = resolve(SpectrumSettings, given, overrides)
    data = read_spectrum(
        spectrum, settings.z, wave_unit=wave_unit, flux_unit=flux_unit, rest_frame=rest_frame, columns=columns
    )
    cut = cut_line(data, settings, settings.resolving_power or resolving_power)
    window, power, origin = cut.window, cut.resolving_power, cut.resolving_power_origin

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
    broad = _broad_line(window, best, settings) if verdict.detected else {}

    doubts = cut.flags + ["spike_masked"] * bool(spikes) + _doubts(window, best, broad)
    lines = window.lines(best)
    quiet = lines / window.error <= max(1.0, np.quantile(lines / window.error, 0.25))
    return SpectrumFit(
        detected=bool(verdict.detected),
        rule=[name for name, fired in (("delta_bic", verdict.by_bic), ("width", verdict.by_width)) if fired],
        delta_bic=measured["delta_bic"],
        width_delta_chi2=measured["width_delta_chi2"],
        sigma_single_kms=measured["sigma_single_kms"],
        sigma_host_kms=settings.sigma_host,
        noise=float(np.median(window.error[quiet])) * math.sqrt(cut.channel_kms / Instrument().channel_kms),
        z=settings.z,
        resolving_power=power,
        chi2=best.chi2,
        channels=len(window.flux),
        masked_channels=cut.masked + spikes,
        skipped=data.skipped,
        flags=Flags(Flag(name, _ADVICE[name]) for name in doubts),
        notes=[f"{row} has no wavelength" for row in data.skipped[:5]],
        provenance=Provenance(settings, [Input.of("spectrum", spectrum)]),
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


def _broad_line(window: Window, profile: Profile, settings: SpectrumSettings) -> dict[str, Any]:
    """The widest line's values. Their errors are log-normal, and grow with a reduced χ² above 1."""
    observed, area = profile.shape[-1], profile.fluxes[-1]
    sigma = float(physics.intrinsic_sigma(observed, window.min_sigma))
    if not (sigma > 0 and area > 0):
        return {}
    flux = area * HALPHA * (1 + settings.z) / LIGHT_KMS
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


def _scaled(points: list[float]) -> str:
    exponent = int(f"{points[1]:e}".partition("e")[2])
    return f"({interval([point / 10.0**exponent for point in points], 3)})e{exponent}"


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
