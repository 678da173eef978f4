"""The settings of the host fit, which `farm fit-host` and `host-bias` jobs share."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from farm.imaging.scene import ModelSettings
from farm.settings import PresetSettings


class HostSettings(ModelSettings, PresetSettings):
    """How a host is measured, in a real image or a mock."""

    #: The paper takes the PSF as exact.
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "berger": {"psf_error": False, "neighbours": "mask"}
    }

    psf_error: bool = Field(
        True, description="Measure the PSF's error, and allow for it in the fit and its errors"
    )
    neighbours: Literal["fit", "mask", "keep"] = Field(
        "fit",
        description='"fit" subtracts those that matter and masks all; "mask" only masks; "keep" does neither',
    )
    noise_factor: float | None = Field(
        None, ge=1e-9, le=1e9, description="Multiplies the errors; by default measured in empty apertures"
    )

    @property
    def trusts_the_scene(self) -> bool:
        """Whether the PSF, the noise and an empty field are all taken as given, as the paper takes them."""
        return not self.psf_error and self.neighbours == "keep" and self.noise_factor == 1


class HostFitSettings(HostSettings):
    """The settings of `farm fit-host`."""

    quasar: bool = Field(True, description="Fit a point source as well as the galaxy")
    size_slope: Annotated[float, Field(ge=-2, le=2)] | Literal["free"] = Field(
        0.0,
        description='With several bands, the size goes as wavelength to this power; "free" fits it within ±1',
    )
    seed: int = Field(0, ge=0, description="Of the sampler")
