"""Looks for broad Hα in a real spectrum, by the search and the rule that mocks are judged by."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from farm.errors import InputError
from farm.inference.flag import Flags
from farm.inference.posterior import Posterior
from farm.inference.provenance import Input, Provenance
from farm.inputs.spectrum import Spectrum, read_spectrum
from farm.inputs.tables.reader import ColumnChoices
from farm.settings import resolve
from farm.spectra import physics, result
from farm.spectra.lines import FWHM_PER_SIGMA, angstrom_per_kms
from farm.spectra.observation import Observation, observe
from farm.spectra.planting import Backdrop
from farm.spectra.result import SpectrumFit
from farm.spectra.rule import VERDICTS, judge, measurements
from farm.spectra.search import fits, model
from farm.spectra.search.cleaning import unshrunk
from farm.spectra.search.fitted import Searched, without_broad
from farm.spectra.settings import NOISE_CHANNEL_KMS, ZIPARO, SpectrumSettings

MAX_REDSHIFT = 30.0
_DRAWS = 4000


def fit_spectrum(
    spectrum: Any,
    z: float,
    *,
    preset: str | None = None,
    profile: str | None = None,
    calibration: str | None = None,
    disperser: str | None = None,
    resolving_power: Any = None,
    sigma_host: float | None = None,
    wave_unit: str | None = None,
    flux_unit: str | None = None,
    rest_frame: bool = False,
    columns: ColumnChoices = None,
    overrides: Mapping[str, Any] | None = None,
) -> SpectrumFit:
    """Search a spectrum for broad Hα and, if there is one, measure its profile and its black hole's mass.

    Args:
        spectrum: A path, a table, or `(wave, flux, error)` arrays. `"FILE[2]"` is a file's second spectrum.
        z: The redshift, good to 500 km/s.
        preset: A survey's rule, "taylor", "harikane" or "matthee", or the method of "ziparo".
        profile: "best" (the default) or "gaussian".
        calibration: The virial one: "reines15" (the default), "reines13" or "greene05".
        disperser: NIRSpec's, such as "G395M", if the file does not name it.
        resolving_power: R at Hα, or a table of R against wavelength, in place of the file's.
        sigma_host: The host's velocity dispersion, km/s, for the width rule of the preset "ziparo".
        wave_unit: Such as "um", if the spectrum does not say.
        flux_unit: Such as "uJy" or "1e-20 erg/s/cm2/A", likewise.
        rest_frame: Whether the wavelengths are in the rest frame. Fluxes are always as observed.
        columns: The table's own headings for `wave`, `flux` and one of `error`, `ivar` and `variance`.
        overrides: Other settings by dotted name, such as `{"selection.delta_bic": 6}`.
    """
    is_number = isinstance(resolving_power, numbers.Real)
    options = {
        "preset": preset,
        "profile": profile,
        "agn.calibration": calibration,
        "disperser": disperser,
        "resolving_power": resolving_power if is_number else None,
        "sigma_host": sigma_host,
    }
    settings = resolve(SpectrumSettings, options, overrides)
    if not (isinstance(z, numbers.Real) and 0 < float(z) <= MAX_REDSHIFT):
        raise InputError(f"z = {z!r}: give a redshift above 0 and up to {MAX_REDSHIFT:g}")
    data = read_spectrum(
        spectrum, z, wave_unit=wave_unit, flux_unit=flux_unit, rest_frame=rest_frame, columns=columns
    )
    return measure_spectrum(data, float(z), settings, None if is_number else resolving_power)


class _Line(NamedTuple):
    """The best model's two parts, and what its broad line gives."""

    host: np.ndarray
    broad: np.ndarray
    fields: dict[str, Any]


def measure_spectrum(
    data: Spectrum, z: float, settings: SpectrumSettings, dispersion: Any = None
) -> SpectrumFit:
    """`fit_spectrum` of a spectrum that has been read. `dispersion` is a table of R against wavelength."""
    observation = observe(data, z, settings, dispersion)
    searched = Searched.of(observation.channels, observation.flux)
    flux_unit = observation.unit * angstrom_per_kms(z)
    area_cm2 = float(physics.luminosity_per_flux_cm2(z, settings.cosmology))
    measured = measurements(searched.found, flux_unit * area_cm2)

    if settings.preset == ZIPARO:
        from farm.spectra.ziparo.real import decide

        decision, start = decide(searched, settings)
    else:
        decision, start = _decide(measured, settings), searched.model(fits.CANDIDATE)
    flux_fit = float(start["value"][0, model.BROAD_FLUX]) * flux_unit

    best = searched.model(fits.BEST)
    line = _Line(without_broad(best), searched.curve(best) - searched.curve(without_broad(best)), {})
    if decision["detected"]:
        line = _profile(searched, start, flux_unit, area_cm2, settings) or line
    whole, used = searched.curve(line.host) + line.broad, searched.used
    scale, correlation = searched.noise
    chi2 = float(np.sum(((searched.flux - whole) * searched.weight)[used] ** 2)) * (1 + 2 * correlation)

    inputs = [data.record] + ([] if dispersion is None else [Input.of("dispersion", dispersion)])
    return SpectrumFit(
        **decision,
        **line.fields,
        broad_flux_fit=flux_fit,
        broad_luminosity_fit=flux_fit * area_cm2,
        noise=observation.unit * _white_noise(searched),
        noise_scale=scale,
        noise_correlation=correlation,
        z=z,
        resolving_power=observation.channels.resolution.power,
        chi2=chi2,
        channels=int(used.sum()),
        masked_channels=len(observation.channels.halpha) - int(used.sum()),
        skipped=data.skipped,
        origins={**data.origins, "resolving_power": observation.resolution_origin},
        label=data.label,
        measured=measured,
        curves=searched.curves(observation.unit, (line.host, line.broad) if line.fields else None),
        backdrop=_backdrop(searched, line.host, flux_unit * area_cm2),
        flags=_doubts(observation, searched, measured, decision, line, chi2, settings),
        notes=data.notes,
        provenance=Provenance(settings, inputs),
    )


def _decide(measured: Mapping[str, np.ndarray], settings: SpectrumSettings) -> dict[str, Any]:
    """The result's fields that the rule and its measurements give."""
    rule = settings.selection
    verdict = judge(measured, rule)
    tests = {"delta_bic": rule.delta_bic is not None, "snr": rule.min_snr > 0}
    names = ("delta_bic", "broad_fwhm_fit_kms", "broad_snr", "sigma_single_kms")
    return {
        "verdict": VERDICTS[verdict.code[0]],
        "detected": bool(verdict.detected[0]),
        "rule": [name for name, applies in tests.items() if applies and verdict.detected[0]],
        "outflow_fwhm_kms": float(measured["outflow_fwhm_kms"][0]) or None,
        **{name: float(measured[name][0]) for name in names},
    }


def _profile(
    searched: Searched, start: np.ndarray, flux_unit: float, area_cm2: float, settings: SpectrumSettings
) -> _Line | None:
    """The broad line's profile and mass, unless every profile runs to its limits."""
    from farm.spectra.profile_fit import (
        ProfileFitter,
        draw_widths_and_fluxes,
    )  # lmfit takes a second to import

    fitter = ProfileFitter(searched, start)
    profiles = fitter.weighed(gaussian_only=settings.profile == "gaussian")
    if not profiles:
        return None
    fwhm_kms, flux = draw_widths_and_fluxes(profiles, _DRAWS)
    luminosity = flux * flux_unit * area_cm2
    draws = {
        "broad_fwhm_kms": fwhm_kms,
        "broad_sigma_kms": fwhm_kms / FWHM_PER_SIGMA,
        "broad_flux": flux * flux_unit,
        "broad_luminosity": luminosity,
        "log_mbh": physics.virial_log_mbh(luminosity, fwhm_kms, settings.agn),
    }
    weights: dict[str, float] = {}
    for each in profiles:
        weights[each.name] = weights.get(each.name, 0.0) + each.weight
    best = profiles[0]
    fields = {
        "posterior": Posterior(draws),
        "profile": best.name,
        "profile_weights": weights,
        "absorption": best.absorber(),
    }
    return _Line(best.host, fitter.line.curve(best.values), fields)


def _white_noise(searched: Searched) -> float:
    """The white noise, in a channel of `NOISE_CHANNEL_KMS`, that would hide a broad line as well."""
    channels, (scale, correlation) = searched.channels, searched.noise
    # The median over the window is that beside the line, whose own photons raise the errors under it.
    error = float(np.nanmedian(channels.error[channels.halpha]))
    return error * scale * math.sqrt((1 + 2 * correlation) * channels.channel_kms() / NOISE_CHANNEL_KMS)


def _backdrop(searched: Searched, host: np.ndarray, luminosity_per_flux: float) -> Backdrop:
    channels, real = searched.channels, searched.channels.fitted >= 0
    # Outside the windows only the noise is read, so the continuum simply goes on.
    flux = np.interp(channels.needed, channels.fitted[real], searched.continuum(host)[real])
    flux[np.searchsorted(channels.needed, channels.fitted[real])] = searched.curve(host)[real]
    centre_kms = float(host["value"][0, model.CENTRE]) if _snr(host, model.HALPHA) > fits.LEAST_SNR else 0.0
    scale, correlation = searched.noise
    correlation = unshrunk(correlation, channels.noise_weights)  # or searching a mock would shrink it twice
    return Backdrop(channels, flux, centre_kms, scale, correlation, luminosity_per_flux)


def _snr(fitted: np.ndarray, parameter: int) -> float:
    return float(fitted["value"][0, parameter] / np.sqrt(max(fitted["variance"][0, parameter], 1e-300)))


def _doubts(
    observation: Observation,
    searched: Searched,
    measured: Mapping[str, np.ndarray],
    decision: Mapping[str, Any],
    line: _Line,
    chi2: float,
    settings: SpectrumSettings,
) -> Flags:
    channels, used = searched.channels, searched.used
    emission = (searched.curve(line.host) - searched.continuum(line.host) + line.broad) * searched.weight
    has_line = np.sum(emission[used] ** 2) > 25
    verdict = judge(measured, settings.selection)
    candidate = settings.preset != ZIPARO and verdict.significant[0]
    posterior = line.fields.get("posterior")
    fwhm_kms = posterior.percentiles["broad_fwhm_kms"][1] if posterior else decision["broad_fwhm_fit_kms"]
    real = channels.velocity_kms[channels.fitted[used]]
    return Flags.where(
        {
            result.NO_LINE: not has_line,
            result.CENTRE_AT_LIMIT: _snr(line.host, model.HALPHA) > 5
            and abs(line.host["value"][0, model.CENTRE]) >= channels.limits.max_offset_kms,
            result.POOR_FIT: chi2 / used.sum() > 1.3 + 3 * math.sqrt(2 / used.sum()),
            result.FWHM_UNDER_1000: (decision["detected"] or (candidate and not verdict.spike[0]))
            and fwhm_kms < 1000,
            result.WIDER_THAN_WINDOW: decision["detected"] and fwhm_kms > min(-real[0], real[-1]),
            result.SPIKE_MASKED: used.sum() < np.isfinite(channels.error[channels.halpha]).sum(),
            result.INCOMPLETE_WING: observation.wing_coverage < 0.8,
            result.OUTFLOW_UNTESTED: candidate and not measured["outflow_tested"][0],
            result.RESTS_ON_SPIKE: candidate and verdict.spike[0],
            result.RAN_TO_LIMIT: not posterior
            if decision["detected"]
            else candidate and measured["at_limit"][0] > 0,
            result.ELECTRON_SCATTERING: line.fields.get("profile") == "exponential",
            result.ERRORS_MISMATCHED: not 0.5 < searched.noise[0] < 2,
            result.NOISE_UNMEASURED: np.isnan(searched.found["noise_scale"][0]),
        }
    )
