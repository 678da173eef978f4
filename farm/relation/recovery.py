"""What a recovery campaign is asked, and how its fits are scored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from farm.job import DONE, JobSettings
from farm.relation.cuts import LI_WIDTH_SCATTER, Cuts
from farm.relation.population import Population
from farm.relation.prior import QUANTITIES
from farm.relation.relation_choice import RelationChoice
from farm.relation.settings import METHODS, FitSettings, Method, ModelSettings
from farm.relation.verdict import ANSWERS
from farm.settings import InputPath, PresetSettings, layered

if TYPE_CHECKING:
    import xarray as xr

QUANTILES = [0.025, 0.16, 0.5, 0.84, 0.975]

# Messages leave out the parts of a key that hold a bracket, as these tags do.
Truth = Annotated[
    Annotated[Literal["prior"], Tag("[prior]")] | Annotated[RelationChoice, Tag("[fixed]")],
    Discriminator(lambda given: "[prior]" if given == "prior" else "[fixed]"),
]


class RecoveryFit(ModelSettings):
    """How each survey is fitted. `truncated` and `uncorrected` have Ziparo's priors."""

    hosts: Literal["fitted", "true"] = Field(
        "fitted",
        description="Without a population here: fit the hosts, as for real data, or assume the true ones",
    )
    effective_samples: int = Field(500, ge=100, le=10**5, description="Of each parameter in each fit")


class RecoverySettings(JobSettings, PresetSettings):
    """A `recovery` job file."""

    #: Errors that are independent of the selection, and hosts that are known.
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "li": {
            "virial": False,
            "cuts": {"width_scatter": LI_WIDTH_SCATTER},
            "population": {"imf": "published"},
            "fit": {"hosts": "true"},
        }
    }

    relations: list[Truth] = Field(
        min_length=1,
        description='True relations: a published name, {name, slope, intercept, scatter}, or "prior" for a '
        "new draw from the prior in each survey",
    )
    surveys: int = Field(50, ge=1, le=10**6, description="Mock surveys of each relation")
    objects: int = Field(50, ge=5, le=10**5, description="Detected objects in each survey")
    galaxies: int | None = Field(None, ge=5, le=10**5, description="Or a parent sample of this many galaxies")
    p_ac: float = Field(0.1, gt=0, le=1, description="The active fraction of a parent sample")
    virial: bool = Field(True, description="Whether the mock masses come from the selected lines")
    line_errors: (
        Annotated[list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=2, max_length=2)] | None
    ) = Field(None, description="Measure lines and not masses, with these errors of [log L, log FWHM]")
    methods: list[Method] = Field(list(METHODS), min_length=1, description="The methods that fit each survey")
    z: float = Field(5.0, ge=0, le=20, description="Redshift of every object")
    noise: float | None = Field(None, gt=0, description="Depth within the selection; unset, the mean of all")
    mbh_error: float = Field(0.4, ge=0.01, le=3, description="Error of log M_BH, dex")
    mstar_error: float = Field(0.4, ge=0.01, le=3, description="Error of log M★, dex")
    selection: InputPath | None = Field(
        None, description="A census, a broad-line store, or a file exported from one"
    )
    ziparo_boundaries: bool = Field(False, description="Or select by the two boundaries of Ziparo's campaign")
    cuts: Cuts = Field(Cuts(), description="Or select by cuts")
    population: Population = Field(Population(), description="The true parent galaxies")
    fit: RecoveryFit = Field(RecoveryFit(), description="How each survey is fitted")

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        chosen = super().completed(given)
        cuts, fit = chosen.get("cuts"), chosen.get("fit")
        if isinstance(cuts, Mapping) and cuts.get("log_mbh") is not None:
            chosen = {"virial": False} | chosen
        if (
            chosen.get("preset") == "li"
            and isinstance(fit, Mapping)
            and isinstance(fit.get("population"), Mapping)
        ):
            chosen = layered({"fit": {"population": {"imf": "published"}}}, chosen)
        return chosen

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.selection is not None) + self.ziparo_boundaries + bool(self.cuts.label) != 1:
            raise ValueError(
                "give one selection: selection = STORE, ziparo_boundaries = true, or [cuts] limits"
            )
        if len(self.truths) < len(self.relations) or len(set(self.methods)) < len(self.methods):
            raise ValueError("a name in relations or methods is repeated; list each once")
        if not self.virial and (self.line_errors or self.fit.virial):
            raise ValueError("line_errors and fit.virial need virial = true")
        if self.virial and self.cuts.log_mbh is not None:
            raise ValueError("virial masses are selected by their lines; give limits on those, not on M_BH")
        unused, default = ("objects", 50) if self.galaxies else ("p_ac", 0.1)
        if getattr(self, unused) != default:
            raise ValueError("give objects for detections alone, or galaxies and p_ac for a parent sample")
        if self.fit.evolution:
            raise ValueError("a mock survey has one redshift, so fit.evolution cannot be fitted")
        return self

    @property
    def truths(self) -> dict[str, RelationChoice | None]:
        """By name; None for draws from the prior."""
        return dict(("prior", None) if truth == "prior" else (truth.name, truth) for truth in self.relations)

    def for_method(self, method: Method) -> FitSettings:
        """The settings with which `fit_relation` would fit a survey in the same way."""
        chosen: dict[str, Any] = {name: getattr(self.fit, name) for name in ModelSettings.model_fields}
        if self.fit.hosts == "true":
            chosen["population"] = self.fit.population or self.population
        chosen["virial"] = method == "forward" and self.virial and self.fit.virial is not False
        if method != "forward":
            del chosen["prior"]
        chosen["sampler"] = {"effective_samples": self.fit.effective_samples}
        return FitSettings.model_validate(chosen | {"method": method, "cuts": self.cuts})

    @property
    def parameters(self) -> list[str]:
        """The quantities whose posteriors are kept."""
        return [*QUANTITIES, *(["p_ac"] if self.galaxies else [])]


def bias_and_coverage(cube: xr.Dataset, effective_samples: int) -> xr.Dataset:
    """Over (relation, fitter, parameter), and the share of each answer, from the surveys that are done."""
    import xarray as xr

    cube = cube.load()
    done = cube.status == DONE
    surveys = done.sum("survey")
    count = surveys.where(surveys > 0)

    def mean(values: xr.DataArray) -> xr.DataArray:
        return values.where(done, 0).astype(float).sum("survey", skipna=False) / count

    def point(quantile: float) -> xr.DataArray:
        return cube.posterior.sel(quantile=quantile, drop=True)

    error = point(0.5) - cube.truth
    bias = mean(error)

    def covered(low: float, high: float) -> xr.DataArray:
        return mean((point(low) <= cube.truth) & (cube.truth <= point(high))).where(bias.notnull())

    coverage = covered(0.16, 0.84)
    figures = {
        "bias": (bias, "mean of the posterior median less the truth"),
        "bias_error": (
            (mean((error - bias) ** 2) / (count - 1).where(count > 1)) ** 0.5,
            "its standard error",
        ),
        "rms_error": (mean(error**2) ** 0.5, "rms of the posterior median less the truth"),
        "half_width": (mean(point(0.84) - point(0.16)) / 2, "mean half-width of the 68% interval"),
        "coverage": (coverage, "fraction of 68% intervals that hold the truth"),
        "coverage_error": ((coverage * (1 - coverage) / count) ** 0.5, "its binomial error"),
        "coverage_95": (
            covered(0.025, 0.975),
            "fraction of 95% intervals that hold the truth",
        ),
        "surveys": (surveys, "surveys fitted"),
        "unconverged": (
            (done & (cube.ess < effective_samples)).sum("survey"),
            "fits short of effective samples",
        ),
    }
    if "verdict" in cube:
        answers = xr.DataArray(range(len(ANSWERS)), {"answer": list(ANSWERS)})
        answers.answer.attrs.update(units="1", long_name="the verdict's answer")
        figures["answer_share"] = mean(cube.verdict == answers), "fraction of surveys that give each answer"
        figures["detections"] = mean(cube.detections), "mean number of AGN detected"
    return xr.Dataset(
        {
            name: values.drop_attrs(deep=False).assign_attrs(units="1", long_name=long_name)
            for name, (values, long_name) in figures.items()
        }
    ).transpose("relation", "fitter", "parameter", ...)
