"""What `fit-spectrum` returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from farm.inference.flag import Flag
from farm.inference.posterior import Quantity
from farm.inference.result import Fit
from farm.job import Arrays
from farm.spectra.drawing import Curves
from farm.spectra.planting import Backdrop
from farm.text import interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NO_LINE = Flag("no_line", "there is no significant Hα at all; check --z")
CENTRE_AT_LIMIT = Flag("centre_at_limit", "the narrow line's centre is at its limit; check --z")
POOR_FIT = Flag("poor_fit", "χ² is high, and the errors were widened to match; look at the figure")
FWHM_UNDER_1000 = Flag(
    "fwhm_under_1000", "an outflow or the host's own motions could make a component this narrow"
)
WIDER_THAN_WINDOW = Flag("wider_than_window", "the line is hard to tell from the continuum; raise window_kms")
SPIKE_MASKED = Flag("spike_masked", "a sharp feature, such as a cosmic ray leaves, was left out")
INCOMPLETE_WING = Flag("incomplete_wing", "over a fifth of one wing has no data")
OUTFLOW_UNTESTED = Flag(
    "outflow_untested", "no forbidden line can test an outflow, so one was allowed up to half the narrow flux"
)
RESTS_ON_SPIKE = Flag("rests_on_spike", "a wider component fits, but not without three of its channels")
RAN_TO_LIMIT = Flag(
    "ran_to_limit", "a broad component ran to the limit of its width or centre, and has no mass"
)
ELECTRON_SCATTERING = Flag(
    "electron_scattering",
    "the wings are exponential; if electron scattering made them, the true width and the mass are far lower",
)
ERRORS_MISMATCHED = Flag(
    "errors_mismatched",
    "the scatter is not within twice the errors; check that they are errors, not variances",
)
NOISE_UNMEASURED = Flag(
    "noise_unmeasured", "too few channels are free of lines, so the errors were taken as given"
)
#: In the order of `Flags.bits`; only ever append.
FLAGS = (
    *(NO_LINE, CENTRE_AT_LIMIT, POOR_FIT, FWHM_UNDER_1000, WIDER_THAN_WINDOW, SPIKE_MASKED, INCOMPLETE_WING),
    *(
        OUTFLOW_UNTESTED,
        RESTS_ON_SPIKE,
        RAN_TO_LIMIT,
        ELECTRON_SCATTERING,
        ERRORS_MISMATCHED,
        NOISE_UNMEASURED,
    ),
)


@dataclass(frozen=True, kw_only=True, eq=False)
class SpectrumFit(Fit):
    """The verdict on a spectrum. Widths have the instrument's removed.

    `broad_fwhm_kms`, `broad_sigma_kms`, `broad_flux` (erg/s/cm²), `broad_luminosity` (erg/s) and `log_mbh`
    are `[p16, p50, p84]` of the whole unabsorbed profile, and None without a detection.

    Attributes:
        verdict: "broad", "outflow" or "narrow".
        detected: Whether it is "broad".
        rule: The tests that found the line: "delta_bic", "snr" or, in the preset "ziparo", "width".
        delta_bic: How far a broad line lowers the BIC.
        broad_fwhm_fit_kms: The FWHM of the search's own broad Gaussian, which the rule acts on.
        broad_flux_fit: Its flux, erg/s/cm².
        broad_luminosity_fit: Its luminosity, erg/s.
        broad_snr: Its flux over that flux's error.
        sigma_single_kms: The σ of Hα as one Gaussian.
        outflow_fwhm_kms: The FWHM of an outflow that the forbidden lines show.
        width_delta_chi2: In the preset "ziparo", one Gaussian's gain in χ² over the host's line.
        sigma_host_kms: In that preset, the host's σ.
        profile: The best profile: "gaussian", "2 gaussians", "3 gaussians" or "exponential".
        profile_weights: The share of each profile in the errors, by its BIC.
        absorption: Its absorber, if any: `velocity_kms` from narrow Hα, `sigma_kms` and `optical_depth`.
        noise: The true noise near Hα, as white noise in a 40 km/s channel, erg/s/cm²/Å.
        noise_scale: The scatter in line-free channels, over their errors.
        noise_correlation: The correlation of neighbouring channels.
        z: The redshift that was given.
        resolving_power: R at Hα.
        chi2: That of the best model about Hα, with the errors times `noise_scale`.
        channels: The channels in `chi2`.
        masked_channels: Those that are left out of it.
        skipped: Rows with no wavelength.
        origins: The columns, units and R that were used.
        label: The file's name.
        measured: The search's measurements as arrays of one, which `farm.spectra.rule.judge` takes.
        curves: The data and the fits.
        backdrop: The spectrum without noise or a broad line, to plant lines in.
    """

    quantities: ClassVar[Mapping[str, Quantity]] = {
        "broad_fwhm_kms": Quantity("km / s", "FWHM of the broad line"),
        "broad_sigma_kms": Quantity("km / s", "sigma of a Gaussian with that FWHM"),
        "broad_flux": Quantity("erg / (s cm2)", "flux of the broad line"),
        "broad_luminosity": Quantity("erg / s", "luminosity of the broad line"),
        "log_mbh": Quantity("dex(solMass)", "log10 virial black hole mass"),
    }

    verdict: str
    detected: bool
    rule: list[str]
    delta_bic: float
    broad_fwhm_fit_kms: float
    broad_flux_fit: float
    broad_luminosity_fit: float
    broad_snr: float | None
    sigma_single_kms: float
    outflow_fwhm_kms: float | None
    width_delta_chi2: float | None = None
    sigma_host_kms: float | None = None
    profile: str | None = None
    profile_weights: dict[str, float] = field(default_factory=dict)
    absorption: dict[str, float] | None = None
    noise: float
    noise_scale: float
    noise_correlation: float
    z: float
    resolving_power: float
    chi2: float
    channels: int
    masked_channels: int
    skipped: list[str]
    origins: dict[str, str]
    label: str
    measured: Arrays = field(repr=False)
    curves: Curves = field(repr=False)
    backdrop: Backdrop = field(repr=False)

    def answer(self) -> str:
        if self.detected and self.log_mbh:
            return (
                f"Broad Hα is detected, with a FWHM of {self.broad_fwhm_kms[1]:,.0f} km/s: a black hole of "
                f"log M = {interval(self.log_mbh)}, before the virial relation's scatter of about 0.4 dex."
            )
        if self.detected:
            return "Broad Hα is detected, but its profile gives no mass."
        if self.verdict == "narrow":
            return "No broad Hα is detected."
        reason = (
            "the forbidden lines show an outflow"
            if self.outflow_fwhm_kms
            else "an outflow could make its wings"
        )
        return f"No broad Hα is detected: {reason}."

    def details(self) -> Iterator[tuple[str, str]]:
        yield "verdict", self.verdict + f", by {' and '.join(self.rule)}" * self.detected
        if self.log_mbh:
            yield "broad FWHM", f"{interval(self.broad_fwhm_kms, 0)} km/s"
            yield "broad flux", f"{_scaled(self.broad_flux)} erg/s/cm2"
            yield "broad luminosity", f"{_scaled(self.broad_luminosity)} erg/s"
            yield "log_mbh", interval(self.log_mbh, 3)
            yield "profile", ", ".join(f"{name} {share:.0%}" for name, share in self.profile_weights.items())
        if self.absorption:
            yield (
                "absorption",
                "optical depth {optical_depth:.1f} at {velocity_kms:.0f} km/s".format(**self.absorption),
            )
        yield "delta_bic", f"{self.delta_bic:.1f}"
        if self.delta_bic > 0:
            yield (
                "search's line",
                f"FWHM {self.broad_fwhm_fit_kms:.0f} km/s, {self.broad_flux_fit:.3g} erg/s/cm2",
            )
        if self.outflow_fwhm_kms:
            yield "outflow", f"FWHM {self.outflow_fwhm_kms:.0f} km/s"
        yield "sigma_single", f"{self.sigma_single_kms:.0f} km/s"
        if self.sigma_host_kms is not None:
            yield (
                "width_delta_chi2",
                f"{self.width_delta_chi2:.1f}, over a host of {self.sigma_host_kms:g} km/s",
            )
        yield "noise", f"{self.noise:.3g} erg/s/cm2/A in a 40 km/s channel"
        yield (
            "scatter",
            f"{self.noise_scale:.2f} times the errors, correlated by {self.noise_correlation:.2f}",
        )
        yield "chi2", f"{self.chi2:.1f} for {self.channels} channels; {self.masked_channels} more are masked"
        yield "resolving power", f"{self.resolving_power:.0f}, {self.origins['resolving_power']}"
        yield from ((key, self.origins[key]) for key in ("wave", "flux", "error"))

    def draw(self, figure: Figure) -> None:
        """Draw the data, the fits with and without a broad line, and their residuals, on `figure`."""
        title = f"{self.label.rpartition('/')[2][-60:]}, z = {self.z:g}"
        self.curves.draw(figure, title, self.verdict, self.delta_bic)


def _scaled(points: list[float]) -> str:
    exponent = int(f"{points[1]:e}".partition("e")[2])
    return f"({interval([point / 10.0**exponent for point in points], 3)})e{exponent}"
