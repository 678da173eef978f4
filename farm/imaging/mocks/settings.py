"""The job file of a `host-bias` campaign."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import Discriminator, Field, Tag, ValidationInfo, field_validator, model_validator

from farm.cosmology import Cosmology
from farm.imaging.filters import BUILT_IN_FILTERS, FilterName, Sensitivity, built_in_sensitivity
from farm.imaging.mocks.clumpy import ClumpyDiscs
from farm.imaging.mocks.targets import AnyTarget, ImageTarget, Magnitude, Target
from farm.imaging.scene import HOST_MAG_PRIOR, OFFSET_PIXELS, FitOptions
from farm.imaging.settings import HostSettings
from farm.inputs.images.planes import ImagePath
from farm.inputs.tables.photometry import BUNDLED
from farm.inputs.tables.targets import read_targets
from farm.job import JobSettings
from farm.settings import InputPath, Settings, resolve_path

T = TypeVar("T")
Method = Literal["default", "paper"]
Truth = Literal["mag_truth", "mag_input"]
#: Planted galaxies are fitted once, with the quasar, and fewer of them give as good a correction.
IMAGE_DEFAULTS = {"galaxies": 80, "truth": "mag_input"}


def _form(value: Any) -> str:
    return "[table]" if isinstance(value, Mapping) else "[list]" if isinstance(value, list) else "[one]"


def _one_or_list(value: Any) -> str:
    return "[list]" if isinstance(value, list) else "[one]"


def _one_or_table(value: Any) -> str:
    return "[table]" if isinstance(value, Mapping) else "[one]"


_One = Annotated[T, Tag("[one]")]
_List = Annotated[list[T], Field(min_length=1), Tag("[list]")]
_Several = Annotated[_One[T] | _List[T], Discriminator(_one_or_list)]
#: One value, a list from which each mock draws, or a table of either by filter.
Choices = Annotated[
    _One[T] | _List[T] | Annotated[dict[FilterName, _Several[T]], Tag("[table]")], Discriminator(_form)
]
_PerFilter = Annotated[_One[T] | Annotated[dict[FilterName, T], Tag("[table]")], Discriminator(_one_or_table)]


def for_filter(choices: Any, filter_name: str) -> list[Any]:
    """What a `Choices` setting lists for one filter, which may be nothing."""
    chosen = choices.get(filter_name) if isinstance(choices, Mapping) else choices
    return [] if chosen is None else chosen if isinstance(chosen, list) else [chosen]


class PsfSettings(Settings):
    """`sky`, `star` and `star_mag` each take one value, a list to draw from, or a table by filter."""

    sky: Choices[ImagePath] | None = Field(
        None, description="FITS PSF that makes the images; the default is the built-in optical model"
    )
    star: Choices[ImagePath] | None = Field(
        None, description="FITS PSF that makes the star given to the fit; the default is the sky's"
    )
    star_mag: Choices[Magnitude] = Field(17.0, description="AB magnitude of that star")
    pixel_scale_arcsec: _PerFilter[Annotated[float, Field(ge=0.001, le=0.15)]] | None = Field(
        None, description="Spacing of the files' samples, if their headers lack it; may be by filter"
    )
    star_wavefront_nm: float = Field(
        0, ge=0, le=500, description="Rms by which the star's wavefront differs from the built-in sky's, nm"
    )
    star_wavefronts: int = Field(8, ge=1, le=100, description="Number of such stars that mocks draw from")

    @model_validator(mode="after")
    def _perturbable(self) -> Self:
        if self.star_wavefront_nm and (self.sky or self.star):
            raise ValueError("star_wavefront_nm perturbs the built-in model, so it takes no sky or star file")
        return self


class SourceSettings(Settings):
    """Where the galaxies come from: `stamps`, `particles`, or else the built-in `discs`."""

    stamps: Choices[InputPath] | None = Field(
        None, description="FITS file with a noiseless galaxy in each extension, a list, or a table by filter"
    )
    stamp_pixel_kpc: float | None = Field(
        None, ge=0.001, le=5, description="Side of the stamps' pixels, if their headers lack it"
    )
    particles: InputPath | None = Field(None, description="SynthObs folder, or Illustris-style HDF5")
    pick_by_mag: bool = Field(
        True, description="Prefer stamps (in nJy) or particles that are near the wanted magnitude already"
    )
    discs: ClumpyDiscs = Field(ClumpyDiscs(), description="The built-in clumpy discs")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.stamps) + bool(self.particles) + (self.discs != ClumpyDiscs()) > 1:
            raise ValueError("give only one of stamps, particles and discs")
        return self

    def files(self) -> list[Path]:
        """All that drawing a galaxy may read."""
        bands = self.stamps if isinstance(self.stamps, dict) else [""]
        return [path for band in bands for path in for_filter(self.stamps or self.particles, band)]


class HostBiasSettings(HostSettings, JobSettings):
    """Mock quasar hosts, each fitted with and without its quasar (Berger et al.)."""

    #: The paper's mocks have no sky to fit, and it takes their PSF and their noise as known.
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "berger": {
            "psf_error": False,
            "neighbours": "keep",
            "noise_factor": 1.0,
            "fit_sky": False,
            "priors": {
                "host_mag": list(HOST_MAG_PRIOR),
                "quasar_mag_width": 1.0,
                "max_offset_pixels": OFFSET_PIXELS,
            },
        }
    }

    galaxies: int = Field(300, ge=1, le=10**6, description="For each target; 80 if they have images")
    targets: list[AnyTarget] = Field(
        min_length=1, description='Or targets = "table.csv", or "berger" for the paper\'s Table 1'
    )
    psf: PsfSettings = Field(PsfSettings(), description="The PSFs of the sky and of the star")
    source: SourceSettings = Field(SourceSettings(), description="The galaxies")
    filters: dict[FilterName, Sensitivity] = Field(
        {}, description=f"Noise by filter; {', '.join(BUILT_IN_FILTERS)} are built in"
    )
    field_kpc: float = Field(25.0, gt=0, le=1000, description="Side of the images, proper kpc")
    cosmology: Cosmology = Field(Cosmology(), description="Turns kpc into arcseconds")
    method: Method = Field("default", description='Of the correction; "paper" is Berger §3 as printed')
    truth: Truth = Field(
        "mag_truth",
        description='Correct to the fit without the quasar, or to the galaxy\'s "mag_input", as images are',
    )
    min_galaxies: int = Field(50, ge=10, description="A target with fewer finished mocks gets no number")

    @field_validator("targets", mode="before")
    @classmethod
    def _rows_of_table(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, list):
            return value
        if isinstance(value, Mapping) and isinstance(value.get("name"), str):
            raise ValueError("write each target as [[targets]], with two pairs of brackets")
        folder = (info.context or {}).get("folder") or Path.cwd()
        if isinstance(value, str | Path) and value not in BUNDLED:
            value = resolve_path(value, info)
            folder = value.parent
        return read_targets(value, folder)

    @model_validator(mode="wrap")
    @classmethod
    def _suited_to_images(cls, data: Any, validated: Callable[[Any], Self]) -> Self:
        settings = validated(data)
        if not settings.image_targets:
            return settings
        unset = {key: value for key, value in IMAGE_DEFAULTS.items() if key not in settings.model_fields_set}
        settings = settings.model_copy(update=unset)
        if (settings.truth, settings.method) != ("mag_input", "default"):
            raise ValueError('targets with an image take only truth = "mag_input" and method = "default"')
        for key in () if settings.typed_targets else ("psf", "filters", "field_kpc"):
            if getattr(settings, key) != cls.model_fields[key].default:
                raise ValueError(
                    f"{key} is for targets without an image; an image's options go in its target"
                )
        redshifts = {target.name: target.z for target in settings.targets}
        for target in settings.targets:
            if abs(target.z - redshifts[target.name]) > 1e-6:
                raise ValueError(f"the targets named {target.name} are one object; give them one z")
        return settings

    @model_validator(mode="after")
    def _targets_are_covered(self) -> Self:
        label, count = Counter(target.label for target in self.targets).most_common(1)[0]
        if count > 1:
            raise ValueError(f"the target {label} is listed {count} times; give each its own name")
        for each in self.targets:
            if isinstance(self.source.stamps, dict) and each.filter not in self.source.stamps:
                raise ValueError(f"source.stamps has no file for {each.filter}; add one")
        for target in self.typed_targets:
            if target.filter not in (*BUILT_IN_FILTERS, *self.filters):
                keys = ", ".join(Sensitivity.model_fields)
                raise ValueError(f"{target.label}: add a table [filters.{target.filter}] with {keys}")
            if (prior := self.priors.host_mag) and not prior[0] < target.host_mag < prior[1]:
                raise ValueError(
                    f"{target.label}: host_mag = {target.host_mag:g} is outside the fit's prior; "
                    f"widen priors.host_mag = {self.priors.host_mag}"
                )
        used = sorted({target.filter for target in self.typed_targets})
        for key in ("sky", "star"):
            if len(used) > 1 and isinstance(getattr(self.psf, key), Path | list):
                raise ValueError(
                    f"one psf.{key} cannot serve {' and '.join(used)}; "
                    f'give it by filter, as {key} = {{ {used[0]} = "…", {used[1]} = "…" }}'
                )
        return self

    @property
    def typed_targets(self) -> list[Target]:
        return [target for target in self.targets if isinstance(target, Target)]

    @property
    def image_targets(self) -> list[ImageTarget]:
        return [target for target in self.targets if isinstance(target, ImageTarget)]

    def target(self, label: str) -> AnyTarget:
        return next(target for target in self.targets if target.label == label)

    def sensitivity(self, target: Target) -> Sensitivity:
        return self.filters.get(target.filter) or built_in_sensitivity(target.filter, target.exposure_s)

    def star_mags(self, target: Target) -> list[float]:
        listed = for_filter(target.star_mag or self.psf.star_mag, target.filter)
        return listed or [PsfSettings().star_mag]

    def mag_range(self, target: Target) -> tuple[float, float]:
        """The input magnitudes: ±5σ, and more on the faint side, where the scatter is larger.

        Beyond the fit's prior all hosts look alike, so that is entered only to make up ±2 mag.
        """
        if target.mag_range:
            return target.mag_range[0], target.mag_range[1]
        reach = 2.5 if target.is_limit else max(2, 5 * target.error)
        mag, (brightest, faintest) = target.host_mag, self.priors.host_mag or HOST_MAG_PRIOR
        low = min(mag - 2, max(mag - reach, brightest))
        high = max(mag + 2, min(mag + reach + 0.5, faintest))
        return round(low, 6), round(high, 6)

    def fit_options(self, target: Target, quasar: bool) -> FitOptions:
        """The options of one of a mock's two fits."""
        if (width := self.priors.quasar_mag_width) and not self.priors.quasar_mag:
            return self.options(quasar, quasar_mag=[target.quasar_mag - width, target.quasar_mag + width])
        return self.options(quasar)
