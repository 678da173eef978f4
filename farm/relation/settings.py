"""The settings of a relation fit, and the two papers' presets."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from farm.cosmology import Cosmology
from farm.published import PUBLISHED
from farm.relation.counts import JDEEP_FOOTPRINT, WHOLE_SKY_ARCMIN2, CountConstraint
from farm.relation.cuts import Cuts
from farm.relation.population import Population
from farm.relation.prior import LI_PRIOR, ZIPARO_PRIOR, Prior
from farm.settings import PresetSettings, Range, Settings, layered

Method = Literal["forward", "truncated", "uncorrected"]
METHODS: tuple[Method, ...] = get_args(Method)
#: What both papers assume: errors that are independent of the selection, and a mass function as published.
_PAPERS = {"virial": False, "population": {"imf": "published"}}


class Sampler(Settings):
    """How a posterior is sampled."""

    kind: Literal["adaptive", "paper"] = Field(
        "adaptive", description='"paper" is Ziparo\'s 32 × 20,000 stretch moves, less the first 5,000'
    )
    effective_samples: int = Field(
        2000, ge=100, le=10**6, description="Sample until each parameter has these"
    )
    max_steps: int = Field(4000, ge=8, le=10**6, description="Give up after this many steps of 32 walkers")


class ModelSettings(Settings):
    """What a fit assumes, of a real catalogue or of a recovery campaign's mock ones."""

    virial: bool | None = Field(
        None,
        description="Whether masses come from broad lines. Unset, they do, unless a limit on M_BH says not",
    )
    population: Population | None = Field(None, description="The parent galaxies; unset, they are fitted")
    evolution: bool = Field(False, description="Fit a term in log(1 + z) too")
    prior: Prior = Field(Prior(), description="Flat for forward, Ziparo's for the other methods")
    against: str = Field("rv15", description=f"The verdict's local relation: {', '.join(PUBLISHED)}")
    softening: float = Field(0.3, ge=0, le=3, description="σ_soft of Ziparo's eq. 8, dex (truncated)")
    refine: int = Field(1, ge=1, le=8, description="Divides the steps of the forward likelihood's grids")

    @field_validator("against")
    @classmethod
    def _published(cls, name: str) -> str:
        if name.lower() not in PUBLISHED:
            raise ValueError(f"choose from {', '.join(PUBLISHED)}")
        return name.lower()


class FitSettings(ModelSettings, PresetSettings):
    """All that `--set` can change."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "ziparo": {**_PAPERS, "method": "truncated", "mbh_error": 0.4, "mstar_error": 0.4},
        "li": {
            **_PAPERS,
            "method": "forward",
            "cuts": {"log_lbol": 44.1, "fwhm_kms": 1000.0},
            "prior": LI_PRIOR.model_dump(),
            "counts": {**JDEEP_FOOTPRINT, "p_ac": [0.01, 0.15]},
            "mbh_error": 0.35,
            "split_errors": False,  # Li §4 has Gaussian errors
            "upper_limits": "drop",
        },
    }

    method: Method = Field("forward", description="The likelihood")
    seed: int = Field(1, ge=0, description="Fixes the chain and the choice between boundaries")
    cuts: Cuts = Field(Cuts(), description="Limits, in place of a simulated selection")
    no_selection: bool = Field(False, description="Every black hole is in the sample, whatever its mass")
    counts: CountConstraint | None = Field(None, description="Li's constraint on the number of AGN")
    area_arcmin2: float | None = Field(None, gt=0, le=WHOLE_SKY_ARCMIN2, description="For the mass function")
    targeted: float = Field(
        1.0, gt=0, le=1, description="The share of that area's galaxies that were searched"
    )
    z_range: Range | None = Field(None, description="The redshifts that were searched; unset, the sample's")
    cosmology: Cosmology = Field(Cosmology(), description="For that volume")
    sampler: Sampler = Field(Sampler(), description="How long to sample")
    mbh_error_floor: float = Field(
        0.3,
        ge=0,
        le=3,
        description="Smaller errors of masses that are not virial are raised; 0 says they are not",
    )
    default_error: float = Field(0.4, gt=0, le=3, description="Error in dex of a mass that has none")
    mbh_error: float | None = Field(None, gt=0, le=3, description="Replaces every log M_BH error")
    mstar_error: float | None = Field(None, gt=0, le=3, description="Replaces every log M★ error")
    split_errors: bool = Field(True, description="Two-sided errors as split normals, or else as their mean")
    z: float | None = Field(None, ge=0, le=20, description="Redshift of objects that have none")
    upper_limits: Literal["censor", "drop", "as-measured"] = Field(
        "censor", description="What to do with upper limits on either mass; only forward can censor"
    )

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        chosen = super().completed(given)
        if chosen.get("method") == "uncorrected" and "counts" not in given:
            chosen.pop("counts", None)  # without a selection there is no count
        if chosen.get("method", "forward") == "forward":
            return chosen
        return layered({"prior": ZIPARO_PRIOR.model_dump(), "upper_limits": "drop"}, chosen)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.method != "forward" and self.upper_limits == "censor":
            raise ValueError('only forward can censor; set upper_limits to "drop" or "as-measured"')
        if self.method != "forward" and (self.evolution or self.virial or self.area_arcmin2):
            raise ValueError("only forward has evolution, virial masses and mass functions")
        if self.virial and self.cuts.log_mbh is not None:
            raise ValueError("virial masses are selected by their lines; give limits on those, not on M_BH")
        if self.area_arcmin2 is None and (self.targeted != 1 or self.z_range):
            raise ValueError("targeted and z_range describe a survey's volume; give its --area too")
        if self.z_range and not 0 <= self.z_range[0] < self.z_range[1] <= 20:
            raise ValueError("z_range must be a range within 0 to 20")
        return self

    @property
    def virial_scatter(self) -> float:
        """The middle of the virial scatter's prior, dex; 0 if masses are not virial."""
        by_default = self.method == "forward" and self.cuts.log_mbh is None and self.mbh_error_floor > 0
        return self.cuts.activity.virial_scatter * (by_default if self.virial is None else self.virial)
