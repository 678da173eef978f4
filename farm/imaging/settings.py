"""The settings of the host fit, which `farm fit-host` and `host-bias` jobs share."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from farm.imaging.scene import ModelSettings
from farm.settings import PresetSettings


class HostFitSettings(ModelSettings, PresetSettings):
    """The settings of `farm fit-host`."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"berger": {}}

    neighbours: Literal["mask", "keep"] = Field("mask", description="What to do with other sources")
    noise_factor: float | None = Field(
        None, ge=1e-9, le=1e9, description="Multiplies the errors; by default measured in empty apertures"
    )
    quasar: bool = Field(True, description="Fit a point source as well as the galaxy")
    seed: int = Field(0, ge=0, description="Of the sampler")
