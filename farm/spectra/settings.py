"""Settings of `broad-line` jobs and of `fit-spectrum`. Defaults are those of Ziparo et al. (2026), §2."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from farm.cosmology import Cosmology
from farm.job import JobSettings
from farm.settings import MAX_AXIS_LENGTH, AxisValues, Range, Settings, within

LIGHT_KMS = 299_792.458
FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
MAX_CHANNELS = 20_001
#: No spectrum's rms, in erg/s/cm²/Å, is beyond these unless its unit is mistaken.
NOISE_RANGE = (1e-25, 1e-12)


class Grid(Settings):
    """The axes. Each is a list, or `{start, stop, num}`."""

    z: Annotated[AxisValues, within(0.01, 30, "give redshifts")] = Field([5.0], description="Redshifts")
    noise: Annotated[AxisValues, within(*NOISE_RANGE, "give the rms in erg/s/cm²/Å")] = Field(
        [6e-21, 2.4e-20], description="Depths: rms of one channel, erg/s/cm²/Å"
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


class Agn(Settings):
    """The black hole and its broad line."""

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
    virial_log_mass: float = Field(
        6.6, ge=4, le=9, description="Virial log M_BH at L_Hα = 1e42 erg/s and a FWHM of 1,000 km/s"
    )
    virial_luminosity_slope: float = Field(0.47, ge=0, le=2, description="Its slope with log L_Hα")
    virial_fwhm_slope: float = Field(2.06, ge=1, le=4, description="Its slope with log FWHM")

    @model_validator(mode="after")
    def _no_ignored_setting(self) -> Self:
        normal = self.eddington_distribution == "log-normal"
        for name in ["eddington_ratio"] if normal else ["log_eddington_mean", "log_eddington_sigma"]:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(
                    f'{name} does nothing while eddington_distribution is "{self.eddington_distribution}"; '
                    "change that, or remove it"
                )
        return self


class Instrument(Settings):
    """The spectrograph, and the stretch of spectrum that is fitted."""

    resolving_power: float = Field(
        2700.0, ge=10, le=1e6, description="R; the line-spread function is a Gaussian of FWHM c/R"
    )
    channel_kms: float = Field(40.0, ge=0.1, description="Width of a channel, km/s")
    window_kms: float = Field(10_000.0, gt=0, le=1e5, description="Half-width of the spectrum, km/s")
    rest_wavelength_angstrom: float = Field(6563.0, ge=500, le=1e6, description="The line's wavelength, Å")

    @property
    def sigma_kms(self) -> float:
        return LIGHT_KMS / self.resolving_power / FWHM_PER_SIGMA

    @property
    def channels(self) -> int:
        return 2 * round(self.window_kms / self.channel_kms) + 1

    @model_validator(mode="after")
    def _sampled(self) -> Self:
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
    """Limits of each fitted Gaussian. It is also positive, and no narrower than the instrument."""

    max_offset_kms: float = Field(500.0, ge=0, description="Largest offset of a centre, km/s")
    max_sigma_kms: float = Field(10_000.0, gt=0, le=1e5, description="Largest σ, km/s")


class Rule(Settings):
    """The thresholds of a detection, for mocks and real spectra alike."""

    delta_bic: float = Field(10.0, description="Detect when BIC(one Gaussian) − BIC(two) is above this")
    width_ratio: float = Field(2.0, gt=0, description="...or when one Gaussian's σ is above this times σ_dyn")
    width_delta_chi2: float = Field(
        11.8, ge=0, description="...and it beats the host's line by this χ²; 0 gives the paper's rule"
    )
    min_fwhm_kms: float = Field(0.0, ge=0, description="Least fitted FWHM of the broad line, km/s")


class Selection(Rule):
    """How measurements become a selection function. `farm reduce --set` changes these after the run."""

    boundary_level: float = Field(0.1, gt=0, lt=1, description="The p_detect that the boundary follows")
    boundary_smoothing_dex: float = Field(
        0.15, ge=0, le=2, description="σ of the boundary's smoothing along log M★"
    )


class BroadLineSettings(JobSettings):
    realizations: int = Field(100, ge=1, le=MAX_AXIS_LENGTH, description="Spectra at each grid point")
    controls: int = Field(
        1000, ge=1000, le=MAX_AXIS_LENGTH, description="Spectra with no black hole, for each z, noise and M★"
    )
    grid: Grid = Field(description="The axes: each a list, or {start, stop, num}")
    host: Host = Field(Host(), description="The galaxy and its narrow line")
    agn: Agn = Field(Agn(), description="The black hole and its broad line")
    instrument: Instrument = Field(Instrument(), description="The spectrograph")
    fit: FitBounds = Field(FitBounds(), description="Limits of the fitted Gaussians")
    cosmology: Cosmology = Field(Cosmology(), description="Turns luminosity into flux")
    selection: Selection = Field(Selection(), description="Thresholds; they may change after the run")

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


class SpectrumSettings(Settings):
    """The options of a fit to a real spectrum."""

    z: float = Field(gt=0, le=30)
    sigma_host: float = Field(ge=0, le=2000)
    resolving_power: float | None = Field(None, ge=10, le=1e6)
    window_kms: float | None = Field(None, ge=2000, le=1e5)
    selection: Rule = Rule()
    fit: FitBounds = FitBounds()
    agn: Agn = Agn()
    cosmology: Cosmology = Cosmology()
