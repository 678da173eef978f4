"""The priors of an SED fit, and how magnitudes enter it."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from farm.cosmology import Cosmology
from farm.imf import Imf
from farm.settings import PresetSettings, Range, within


def _has_width(pair: list[float]) -> list[float]:
    if pair[1] - pair[0] < 0.5:
        raise ValueError("the mass is what is fitted, so give it a range of at least 0.5 dex")
    return pair


#: A uniform prior's `[low, high]`, or one number that fixes the parameter.
Prior = Annotated[
    Range, BeforeValidator(lambda value: [value] * 2 if isinstance(value, int | float) else value)
]


PRESETS = {
    # The dust is the paper's starting value, and was chosen because it gives the paper's masses.
    "berger": {
        "tau_5500": 0.6,
        "log_mass": [8.0, 12.0],
        "error_floor_mag": 0.0,
        "limits": "measured",
        "corrected": "percentiles",
        "unconstrained": "bands",
    },
}


class SedSettings(PresetSettings):
    """The priors are those of Berger et al., §2.4, with a wider range of mass."""

    presets = PRESETS

    log_mass: Annotated[Range, within(3, 14), AfterValidator(_has_width)] = Field(
        [5.0, 13.0], description="log10 of the mass formed, M☉"
    )
    age_fraction: Annotated[Prior, within(0, 1)] = Field(
        [0.0, 1.0], description="Time since star formation began, over the age of the universe"
    )
    tau_gyr: Annotated[Prior, within(0.001, 100)] = Field(
        [0.01, 20.0], description="Timescale of the delayed-τ history"
    )
    log_z_stars: Annotated[Prior, within(-2.3, 0.69)] = Field([-2.0, 0.2], description="Stars' log10 Z/Z☉")
    tau_5500: Annotated[Prior, within(0, 4)] = Field([0.0, 2.0], description="Dust's optical depth at 5500 Å")
    log_z_gas: Annotated[Prior, within(-2.3, 0.69)] = Field([-2.0, 0.5], description="Gas's log10 Z/Z☉")
    log_u: Annotated[Prior, within(-4, 0)] = Field([-3.0, 0.0], description="Ionisation parameter")
    limits: Literal["censored", "measured"] = Field(
        "censored", description="Whether a limit stays one, or counts as a measurement with its error"
    )
    corrected: Literal["posterior", "percentiles"] = Field(
        "posterior", description="Whether a corrected magnitude enters whole, or as a median with errors"
    )
    default_err_mag: float = Field(0.3, gt=0, le=5, description="The error of a magnitude that has none")
    error_floor_mag: float = Field(
        0.05, ge=0, le=1, description="The models' own error in each band, added in quadrature"
    )
    unconstrained: Literal["posterior", "bands"] = Field(
        "posterior",
        description="Whether the posterior, or Berger's rule on bands, makes a mass an upper limit",
    )
    imf: Imf = Field("kroupa", description="The initial mass function that masses are given for")
    effective_samples: int = Field(400, ge=50, le=20_000, description="The fewest behind each posterior")
    cosmology: Cosmology = Cosmology()
    seed: int = Field(0, ge=0)
