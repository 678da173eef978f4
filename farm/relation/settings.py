"""The settings of a relation fit, and the two papers' presets."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import Field, model_validator

from farm.relation.counts import CountConstraint
from farm.relation.cuts import Cuts
from farm.relation.population import Population
from farm.relation.prior import LI_PRIOR, ZIPARO_PRIOR, Prior
from farm.settings import PresetSettings, Settings, layered

Method = Literal["forward", "truncated", "uncorrected"]
METHODS: tuple[Method, ...] = get_args(Method)


class Sampler(Settings):
    kind: Literal["adaptive", "paper"] = Field(
        "adaptive", description='"paper" is Ziparo\'s 32 × 20,000 stretch moves, less the first 5,000'
    )
    effective_samples: int = Field(
        2000, ge=100, le=10**6, description="Sample until each parameter has these"
    )
    max_steps: int = Field(4000, ge=8, le=10**6, description="Give up after this many steps of 32 walkers")


class ModelSettings(Settings):
    """What a fit assumes, of a real catalogue or of a recovery campaign's mock ones."""

    population: Population = Field(Population(), description="The parent galaxies (forward)")
    prior: Prior = Field(Prior(), description="Flat for forward, Ziparo's for the other methods")
    softening: float = Field(0.3, ge=0, le=3, description="σ_soft of Ziparo's eq. 8, dex (truncated)")
    refine: int = Field(1, ge=1, le=8, description="Divides the steps of the forward likelihood's grids")


class FitSettings(ModelSettings, PresetSettings):
    """All that `--set` can change."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "ziparo": {"method": "truncated", "mbh_error": 0.4, "mstar_error": 0.4},
        "li": {
            "method": "forward",
            "cuts": {"log_lbol": 44.1, "fwhm_kms": 1000.0},
            "prior": LI_PRIOR.model_dump(),
            "counts": {},
            "mbh_error": 0.35,
            "split_errors": False,  # Li §4 has Gaussian errors
            "upper_limits": "drop",
        },
    }

    method: Method = Field("forward", description="The likelihood")
    seed: int = Field(1, ge=0, description="Fixes the chain and the choice between boundaries")
    cuts: Cuts = Field(Cuts(), description="Li's selection, in place of a simulated one")
    counts: CountConstraint | None = Field(None, description="Li's constraint on the number of AGN")
    sampler: Sampler = Field(Sampler(), description="How long to sample")
    mbh_error_floor: float = Field(0.3, ge=0, le=3, description="Smaller log M_BH errors are raised to this")
    default_error: float = Field(0.4, gt=0, le=3, description="Error in dex of a mass that has none")
    mbh_error: float | None = Field(None, gt=0, le=3, description="Replaces every log M_BH error")
    mstar_error: float | None = Field(None, gt=0, le=3, description="Replaces every log M★ error")
    split_errors: bool = Field(True, description="Two-sided errors as split normals, or else as their mean")
    z: float | None = Field(None, ge=0, le=20, description="Redshift of objects that have none")
    upper_limits: Literal["censor", "drop", "as-measured"] = Field(
        "censor", description="What to do with upper limits on M★; only forward can censor"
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
    def _censoring_needs_forward(self) -> Self:
        if self.upper_limits == "censor" and self.method != "forward":
            raise ValueError('only forward can censor; set upper_limits to "drop" or "as-measured"')
        return self
