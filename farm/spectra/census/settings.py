"""Settings of `line-census` jobs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field, ValidationInfo

from farm.job import JobSettings
from farm.settings import AxisValues, Settings, layered, resolve, within
from farm.spectra.settings import ZIPARO, Rule, SearchSettings, SpectrumSettings

#: From below what SDSS finds in the nearest dwarfs to above what the shallowest JWST spectrum misses.
LOG_LUMINOSITIES = np.linspace(36, 46, 51).tolist()
#: With a node close on each side of the published cuts, 700 and 1,000 km/s.
FWHMS_KMS = [300.0, 650.0, 800.0, 950.0, 1050.0, 1250.0, 1600.0, 2200.0, 3200.0, 5000.0, 8000.0, 12_000.0]
#: The search's Gaussian is over twice as wide as an exponential line, so there the cuts come at 300 and 430.
EXPONENTIAL_FWHMS_KMS = [100.0, 250.0, 330.0, 390.0, 460.0, 560.0, 750.0, 1100.0, 1800.0, 3000.0, 5500.0, 1e4]


def _place(value: Any, info: ValidationInfo) -> Path:
    """Unlike an `InputPath` it need not exist, since a finished store does without it."""
    if not isinstance(value, str | Path):
        raise ValueError("give a path, in quotes")
    return (((info.context or {}).get("folder") or Path.cwd()) / Path(value).expanduser()).resolve()


class LineGrid(Settings):
    """The planted lines. Each axis is a list, or `{start, stop, num}`."""

    log_luminosity: Annotated[AxisValues, within(30, 50, "give log10 of the luminosity in erg/s")] = Field(
        LOG_LUMINOSITIES, description="Luminosities of broad Hα, log10 erg/s"
    )
    fwhm_kms: Annotated[AxisValues, within(50, 50_000, "give widths in km/s")] = Field(
        FWHMS_KMS, description="Their intrinsic FWHM, km/s; exponential lines have their own default"
    )


class CensusSettings(SpectrumSettings, JobSettings):
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        name: preset for name, preset in SearchSettings.presets.items() if name != ZIPARO
    }

    spectra: Annotated[Path, BeforeValidator(_place)] = Field(
        description="The parent table, with columns name, file and z; files are relative to it"
    )
    columns: dict[Literal["name", "file", "z"], str | int] = Field(
        {}, description='The table\'s own headings for those, as in {z = "z_spec"}'
    )
    preset: str | None = Field(None, description='A survey\'s rule: "taylor", "harikane" or "matthee"')
    realizations: int = Field(
        16, ge=1, le=10_000, description="Lines planted at each grid point of a spectrum"
    )
    controls: int = Field(100, ge=20, le=100_000, description="Trials of each spectrum with no line planted")
    grid: LineGrid = Field(
        LineGrid(), description="The planted lines: each axis a list, or {start, stop, num}"
    )
    skip_certain: bool = Field(True, description="Skip the cells whose verdict is certain under every preset")
    profile: Literal["gaussian", "exponential"] = Field(  # type: ignore[assignment]
        "gaussian", description='The planted lines: "gaussian", or "exponential" with the same FWHM'
    )
    fitted_profile: Literal["best", "gaussian"] = Field(
        "best", description="That of a detected line, as fit-spectrum's --profile"
    )
    wave_unit: str | None = Field(None, description="For files that do not state their units")
    flux_unit: str | None = Field(None, description="Likewise. A column of either name sets a row's own")

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("profile") == "exponential":
            given = layered({"grid": {"fwhm_kms": EXPONENTIAL_FWHMS_KMS}}, given)
        return super().completed(given)

    def for_file(self, rule: Rule, disperser: str = "") -> SpectrumSettings:
        """How `fit-spectrum` measures a file under this rule. A row's own `disperser` wins over the job's."""
        shared: dict[str, Any] = {name: getattr(self, name) for name in SpectrumSettings.model_fields}
        shared.update(preset=None, selection=rule, profile=self.fitted_profile)
        if disperser:
            shared.update(disperser=disperser, resolving_power=None)
        return SpectrumSettings.model_construct(**shared)


#: The default rule, and those of the presets.
RULES = (Rule(), *(resolve(SearchSettings, {"preset": name}).selection for name in CensusSettings.presets))
#: It detects whatever any of them does.
LENIENT_RULE = Rule(delta_bic=None, min_fwhm_kms=0.0, reject_unseen_outflows=False)
