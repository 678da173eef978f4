"""Settings of `broad-line` jobs and of `fit-spectrum`. Mocks follow Ziparo et al. (2026), §2."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from farm.cosmology import Cosmology
from farm.job import JobSettings
from farm.settings import MAX_AXIS_LENGTH, AxisValues, PresetSettings, Range, Settings, within
from farm.spectra.lines import FWHM_PER_SIGMA, HALPHA_ANGSTROM, LIGHT_KMS
from farm.spectra.resolution import DisperserName, disperser

#: The preset that is the paper's experiment, with its own fits and rule.
ZIPARO = "ziparo"
#: With a disperser, and in what `fit-spectrum` prints, `noise` is that of a channel this wide.
NOISE_CHANNEL_KMS = 40.0
#: log M_BH at 1e42 erg/s and 1,000 km/s, and its slopes with log L_Hα and log FWHM.
CALIBRATIONS = {
    "reines15": (6.60, 0.47, 2.06),  # Reines & Volonteri (2015)
    "reines13": (6.57, 0.47, 2.06),  # Reines, Greene & Geha (2013)
    "greene05": (6.30, 0.55, 2.06),  # Greene & Ho (2005)
}
MAX_CHANNELS = 20_001
#: No spectrum's rms, in erg/s/cm²/Å, is beyond these unless its unit is mistaken.
NOISE_RANGE = (1e-25, 1e-12)


def _changed(settings: Settings, *names: str) -> list[str]:
    return [name for name in names if getattr(settings, name) != type(settings).model_fields[name].default]


Disperser = Annotated[DisperserName, BeforeValidator(lambda name: str(name).upper())]
#: A `Range`, or one number for both ends.
Spread = Annotated[
    Range, BeforeValidator(lambda given: [given] * 2 if isinstance(given, int | float) else given)
]


class Grid(Settings):
    """The axes. Each is a list, or `{start, stop, num}`."""

    z: Annotated[AxisValues, within(0.01, 30, "give redshifts")] = Field([5.0], description="Redshifts")
    noise: Annotated[AxisValues, within(*NOISE_RANGE, "give the rms in erg/s/cm²/Å")] = Field(
        [6e-21, 2.4e-20],
        description="Depths, erg/s/cm²/Å: a channel's rms, or with a disperser as fit-spectrum prints it",
    )
    log_mstar: Annotated[AxisValues, within(3, 14, "give log10 of the mass in M☉")] = Field(
        description="Stellar masses, log10 M☉"
    )
    log_mbh: Annotated[AxisValues, within(0, 12, "give log10 of the mass in M☉")] = Field(
        description="Black hole masses, log10 M☉"
    )


class Host(Settings):
    """The galaxy and its narrow line."""

    sfr: Annotated[Range, within(1e-6, 1e5, "give rates in M☉/yr")] = Field(
        [0.1, 200.0], description="Range of the star formation rate, drawn log-uniformly, M☉/yr"
    )
    halpha_per_sfr: float = Field(
        1.86e41, ge=1e38, le=1e44, description="Narrow Hα luminosity of 1 M☉/yr, erg/s"
    )
    dynamical_mass_ratio: float = Field(1.0, ge=0.01, le=1e4, description="Dynamical over stellar mass")
    size_log_kpc: float = Field(-0.070, ge=-3, le=2, description="log R_e/kpc at the pivot mass")
    size_slope: float = Field(0.231, ge=-1, le=1, description="Slope of log R_e with log M★")
    size_log_pivot: float = Field(9.0, ge=3, le=14, description="Pivot of the size relation, log10 M☉")
    k_sersic: float = Field(8.06, gt=0, description="Virial coefficient K(n); the default is for n = 1")
    k_axis_ratio: float = Field(
        1.02, gt=0, description="Virial coefficient K(q); the default is for q = 0.73"
    )
    nii_ratio: Annotated[Spread, within(0, 10, "give flux ratios")] = Field(
        [0.0, 0.0], description="Range of [N II] λ6585 over narrow Hα, drawn uniformly"
    )
    oiii_ratio: Annotated[Spread, within(0, 30, "give flux ratios")] = Field(
        [1.0, 2.5], description="The same for [O III] λ5008, where a disperser covers it"
    )
    outflow_fraction: float = Field(
        0.0, ge=0, le=1, description="Share of galaxies with an outflow in every line"
    )
    outflow_share: Annotated[Spread, within(0, 5, "give flux ratios")] = Field(
        [0.1, 0.5], description="Range of an outflow's flux over the narrow line's"
    )
    outflow_fwhm_kms: Annotated[Spread, within(50, 5000, "give widths in km/s")] = Field(
        [400.0, 1300.0], description="Range of its FWHM, km/s; it is blueshifted by up to a fifth of that"
    )

    @model_validator(mode="after")
    def _no_ignored_setting(self) -> Self:
        if not self.outflow_fraction and (ignored := _changed(self, "outflow_share", "outflow_fwhm_kms")):
            raise ValueError(
                f"{ignored[0]} does nothing while outflow_fraction is 0; raise that, or remove it"
            )
        return self


class Virial(Settings):
    """How a broad line gives a mass."""

    calibration: Literal["reines15", "reines13", "greene05"] = Field(
        "reines15", description='"reines15", "reines13" or "greene05": it sets the three numbers below'
    )
    virial_log_mass: float = Field(
        6.6, ge=4, le=9, description="Virial log M_BH at L_Hα = 1e42 erg/s and a FWHM of 1,000 km/s"
    )
    virial_luminosity_slope: float = Field(0.47, ge=0, le=2, description="Its slope with log L_Hα")
    virial_fwhm_slope: float = Field(2.06, ge=1, le=4, description="Its slope with log FWHM")

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        names = ("virial_log_mass", "virial_luminosity_slope", "virial_fwhm_slope")
        numbers = CALIBRATIONS.get(str(given.get("calibration")), ())
        return super().completed(dict(zip(names, numbers, strict=False)) | given)


class Agn(Virial):
    """The black hole and its broad line."""

    profile: Literal["gaussian", "exponential"] = Field(
        "gaussian", description='The broad line: "gaussian", or "exponential" with the same FWHM'
    )
    eddington_distribution: Literal["log-uniform", "log-normal"] = Field(
        "log-uniform", description='"log-uniform" as in Ziparo et al., or "log-normal" as in Li et al.'
    )
    eddington_ratio: Annotated[Range, within(1e-8, 1e3, "give ratios, not their logarithms")] = Field(
        [0.1, 1.0], description="Range of the log-uniform Eddington ratio"
    )
    log_eddington_mean: float = Field(-1.0, ge=-8, le=3, description="Mean of the log-normal one, log10")
    log_eddington_sigma: float = Field(0.4, ge=0, le=2, description="Width of the log-normal one, dex")
    eddington_luminosity: float = Field(
        1.26e38, ge=1e36, le=1e40, description="Eddington luminosity of 1 M☉, erg/s"
    )
    l5100_fraction: float = Field(0.1, gt=0, le=1, description="L_5100 over the bolometric luminosity")
    halpha_at_1e44: float = Field(
        5e42, ge=1e39, le=1e45, description="Broad Hα luminosity at L_5100 = 1e44 erg/s, erg/s"
    )
    halpha_slope: float = Field(1.157, gt=0, le=3, description="Slope of log L_Hα with log L_5100")

    @model_validator(mode="after")
    def _no_ignored_setting(self) -> Self:
        normal = self.eddington_distribution == "log-normal"
        unused = ["eddington_ratio"] if normal else ["log_eddington_mean", "log_eddington_sigma"]
        if ignored := _changed(self, *unused):
            raise ValueError(
                f'{ignored[0]} does nothing while eddington_distribution is "{self.eddington_distribution}"; '
                "change that, or remove it"
            )
        return self


class Instrument(Settings):
    """The spectrograph, and the stretch of spectrum that is fitted."""

    disperser: Disperser | None = Field(
        None, description='NIRSpec\'s, such as "G395M" or "PRISM": it sets R, the channels and the range'
    )
    resolving_power: float = Field(
        2700.0,
        ge=10,
        le=1e6,
        description="R without a disperser; the line-spread function is a Gaussian of FWHM c/R",
    )
    channel_kms: float = Field(40.0, ge=0.1, description="Width of a channel without one, km/s")
    window_kms: float = Field(10_000.0, gt=0, le=1e5, description="Half-width of the fitted stretch, km/s")
    rest_wavelength_angstrom: float = Field(6563.0, ge=500, le=1e6, description="The line's wavelength, Å")

    @property
    def sigma_kms(self) -> float:
        return LIGHT_KMS / self.resolving_power / FWHM_PER_SIGMA

    @property
    def channels(self) -> int:
        return 2 * round(self.window_kms / self.channel_kms) + 1

    @model_validator(mode="after")
    def _sampled(self) -> Self:
        if self.disperser:
            if ignored := _changed(self, "resolving_power", "channel_kms", "rest_wavelength_angstrom"):
                raise ValueError(f"the disperser sets {ignored[0]}; give only one of them")
            return self
        if not 15 <= self.channels <= MAX_CHANNELS:
            raise ValueError(
                f"window_kms and channel_kms give {self.channels:,} channels; "
                f"choose them to give 15 to {MAX_CHANNELS:,}"
            )
        if self.channel_kms > (fwhm := self.sigma_kms * FWHM_PER_SIGMA):
            raise ValueError(
                f"a channel of {self.channel_kms:g} km/s is wider than the instrument's FWHM of "
                f"{fwhm:.0f} km/s; lower channel_kms or resolving_power"
            )
        return self


class FitBounds(Settings):
    """Limits of the fitted lines."""

    max_offset_kms: float = Field(
        500.0, ge=0, description="Largest offset of narrow lines, km/s; wider ones may go further"
    )
    max_sigma_kms: float = Field(10_000.0, gt=0, le=1e5, description="Largest σ, km/s")


class Rule(Settings):
    """The thresholds of a detection, for mocks and real spectra alike."""

    delta_bic: float | None = Field(10.0, description="The broad line must lower the BIC by more than this")
    min_fwhm_kms: float = Field(1000.0, ge=0, description="Its least FWHM, km/s")
    min_snr: float = Field(0.0, ge=0, description="Its least flux over that flux's error")
    min_luminosity: float = Field(0.0, ge=0, description="Its least luminosity, erg/s")
    reject_unseen_outflows: bool = Field(
        True, description="Reject it if an outflow that forbidden lines neither show nor exclude fits as well"
    )
    width_ratio: float | None = Field(
        None, gt=0, description='Preset "ziparo": also detect if one Gaussian\'s σ is this (2) times σ_dyn'
    )
    width_delta_chi2: float | None = Field(
        None, ge=0, description="...and it beats the host's line by this χ² (11.8); 0 gives the paper's rule"
    )


class Selection(Rule):
    """How measurements become a selection function. `farm reduce --set` changes these after the run."""

    boundary_level: float = Field(0.1, gt=0, lt=1, description="The p_detect that the boundary follows")
    boundary_smoothing_dex: float = Field(
        0.15, ge=0, le=2, description="σ of the boundary's smoothing along log M★"
    )


def _published(**thresholds: float | None) -> dict[str, Any]:
    """Surveys ask that the forbidden lines look narrow, and try no outflow that those do not show."""
    return {"selection": {"reject_unseen_outflows": False, **thresholds}}


class SearchSettings(PresetSettings):
    """How a spectrum is searched and judged, whether it is a file's or a mock."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "taylor": _published(delta_bic=6.0, min_snr=4.0, min_fwhm_kms=700.0),
        "harikane": _published(delta_bic=None, min_snr=5.0),
        "matthee": _published(delta_bic=None, min_snr=5.0, min_luminosity=2e42),
        ZIPARO: {"selection": {"min_fwhm_kms": 0.0, "width_ratio": 2.0, "width_delta_chi2": 11.8}},
    }

    preset: str | None = Field(
        None, description='A survey\'s rule, "taylor", "harikane" or "matthee", or the experiment "ziparo"'
    )
    fit: FitBounds = Field(FitBounds(), description="Limits of the fitted lines")
    cosmology: Cosmology = Field(Cosmology(), description="Turns luminosity into flux")
    selection: Rule = Field(Rule(), description="Thresholds; they may change after the run")

    @model_validator(mode="after")
    def _rule_fits_the_preset(self) -> Self:
        rule = self.selection
        if self.preset != ZIPARO:
            if named := _changed(rule, "width_ratio", "width_delta_chi2"):
                raise ValueError(
                    f'selection.{named[0]} is the width rule of preset = "ziparo"; set that, or remove it'
                )
        elif named := _changed(rule, "min_snr", "min_luminosity", "reject_unseen_outflows"):
            raise ValueError(
                f'preset = "ziparo" does not measure what selection.{named[0]} needs; remove one'
            )
        elif None in (rule.delta_bic, rule.width_ratio, rule.width_delta_chi2):
            raise ValueError('preset = "ziparo" needs selection.delta_bic, width_ratio and width_delta_chi2')
        return self


class BroadLineSettings(SearchSettings, JobSettings):
    realizations: int = Field(100, ge=1, le=MAX_AXIS_LENGTH, description="Spectra at each grid point")
    controls: int = Field(
        1000, ge=1000, le=MAX_AXIS_LENGTH, description="Spectra with no black hole, for each z, noise and M★"
    )
    grid: Grid = Field(description="The axes: each a list, or {start, stop, num}")
    host: Host = Field(Host(), description="The galaxy and its narrow line")
    agn: Agn = Field(Agn(), description="The black hole and its broad line")
    instrument: Instrument = Field(Instrument(), description="The spectrograph")
    selection: Selection = Field(Selection(), description="Thresholds; they may change after the run")

    @model_validator(mode="after")
    def _no_ignored_setting(self) -> Self:
        if not self.instrument.disperser and _changed(self.host, "oiii_ratio"):
            raise ValueError("host.oiii_ratio needs an instrument.disperser, whose range can hold [O III]")
        extras = _changed(self.host, "nii_ratio", "outflow_fraction") + _changed(self.agn, "profile")
        extras += _changed(self.instrument, "disperser")
        if self.preset == ZIPARO and extras:
            raise ValueError(f'the mocks of preset = "ziparo" have no {extras[0]}; remove one of the two')
        return self

    @model_validator(mode="after")
    def _redshifts_in_range(self) -> Self:
        if name := self.instrument.disperser:
            # Hα needs both of its wings.
            low, high = disperser(name).wave_angstrom[[0, -1]] / HALPHA_ANGSTROM * [1.01, 0.99] - 1
            if outside := [z for z in self.grid.z if not low <= z <= high]:
                raise ValueError(
                    f"{name} covers Hα from z = {low + 0.005:.2f} to {high - 0.005:.2f}, and grid.z has "
                    f"{outside[0]:g}; keep to that range, or choose another disperser"
                )
        return self

    @model_validator(mode="after")
    def _bounds_fit_the_instrument(self) -> Self:
        instrument, fit = self.instrument, self.fit
        if fit.max_sigma_kms <= instrument.sigma_kms:
            raise ValueError(
                f"raise fit.max_sigma_kms above the instrument's {instrument.sigma_kms:.0f} km/s"
            )
        limit = min(instrument.window_kms / 2, 200 * instrument.sigma_kms)
        if fit.max_offset_kms > limit:
            raise ValueError(
                f"lower fit.max_offset_kms to {limit:g} or less: it may reach half of instrument.window_kms, "
                "and 200 times the instrument's σ"
            )
        return self


class SpectrumSettings(SearchSettings):
    """How a real spectrum is measured."""

    profile: Literal["best", "gaussian"] = Field(
        "best", description='"best" of one Gaussian, several and exponential wings, or one "gaussian"'
    )
    agn: Virial = Field(Virial(), description="How a broad line gives a mass")
    disperser: Disperser | None = Field(None, description="NIRSpec's, if the file does not name it")
    resolving_power: float | None = Field(None, ge=10, le=1e6, description="R at Hα, in place of the file's")
    window_kms: float = Field(10_000.0, ge=2000, le=1e5, description="Half-width of the fitted stretch, km/s")
    sigma_host: float | None = Field(None, ge=0, le=2000, description='Preset "ziparo": σ_dyn (212), km/s')

    @model_validator(mode="after")
    def _no_ignored_setting(self) -> Self:
        if self.sigma_host is not None and self.preset != ZIPARO:
            raise ValueError(
                '--sigma-host (sigma_host) belongs to the width rule of preset = "ziparo"; remove it, or add '
                "--preset ziparo"
            )
        if self.disperser and self.resolving_power:
            raise ValueError("give only one of --disperser and --resolving-power")
        return self
