"""A campaign's targets: a quasar in one filter, as typed-in numbers or as a real image."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar, cast

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    PlainSerializer,
    SerializationInfo,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from farm.errors import InputError
from farm.imaging.filters import FilterName
from farm.imaging.settings import HostSettings
from farm.inputs.images.planes import split_extension
from farm.inputs.tables.photometry import LIMIT_ERROR_MAG, filter_name
from farm.inputs.tables.targets import is_position
from farm.settings import Range, Settings, checksum

if TYPE_CHECKING:
    from farm.imaging.observed.result import HostFit

T = TypeVar("T")
Magnitude = Annotated[float, Field(ge=5, le=40)]


class _Quasar(Settings):
    name: str = Field(min_length=1, max_length=200, description="Targets that share it are one object")
    filter: str
    z: float = Field(gt=0, le=20, description="Redshift")
    mag_range: Range | None = Field(None, description="Input magnitudes; by default about the measured one")
    sed_err: float | None = Field(None, gt=0, description="Error for farm fit-sed to use for the measurement")

    @field_validator("name")
    @classmethod
    def _tidy(cls, name: str) -> str:
        if not name.strip():
            raise ValueError("give a name")
        return " ".join(name.split())

    @model_validator(mode="after")
    def _range_holds_magnitudes(self) -> Self:
        if self.mag_range and not 5 <= self.mag_range[0] <= self.mag_range[1] <= 40:
            raise ValueError("mag_range holds AB magnitudes, between 5 and 40")
        return self

    @property
    def label(self) -> str:
        return f"{self.name} {self.filter}"


class Target(_Quasar):
    """One quasar in one filter, and the host magnitude that was measured for it."""

    filter: FilterName = Field(description="NIRCam's; with an image, any, and by default its header's")
    exposure_s: float = Field(ge=1, le=1e7, description="Exposure time, s")
    quasar_mag: Magnitude = Field(description="AB magnitude of the quasar alone")
    host_mag: Magnitude = Field(description="Measured AB magnitude of the host, or its limit")
    host_mag_err: float | None = Field(None, ge=0, le=5, description="Its error; a limit needs none")
    is_limit: bool = Field(False, description="The host was not detected, and is fainter than host_mag")
    star_mag: Magnitude | None = Field(None, description="Replaces psf.star_mag for this target")
    depth_njy: float | None = Field(None, gt=0, description="10σ depth of this exposure, nJy")
    sky_rms_njy: float | None = Field(None, gt=0, description="Or the sky noise of one 0.031″ pixel, nJy")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.host_mag_err is None and not self.is_limit:
            raise ValueError("give host_mag_err, or set is_limit = true")
        if self.depth_njy and self.sky_rms_njy:
            raise ValueError("give depth_njy or sky_rms_njy, not both")
        return self

    @property
    def error(self) -> float:
        return LIMIT_ERROR_MAG if self.host_mag_err is None else self.host_mag_err


def _located(value: Any, info: ValidationInfo) -> Any:
    """From the job file's folder. A file that is not there spoils only its own target, so it is accepted."""
    if not isinstance(value, str | Path):
        raise ValueError("give a path, in quotes")
    if is_position(str(value)):
        return value
    return str((((info.context or {}).get("folder") or Path.cwd()) / Path(value).expanduser()).resolve())


def _identified(source: str, info: SerializationInfo) -> str:
    if not (info.context or {}).get("checksums") or is_position(source):
        return source
    path, extension = split_extension(source)
    try:
        return checksum(path) + (f"[{extension}]" if extension else "")
    except (InputError, OSError):
        return "unreadable"


def _expanded(value: Any, info: ValidationInfo) -> Any:
    """A list, with the files that each pattern such as `stars/*.fits` matches."""
    is_pixel = isinstance(value, list) and len(value) == 2 and all(isinstance(x, int | float) for x in value)
    found: list[Any] = []
    for item in value if isinstance(value, list) and not is_pixel else [value]:
        if isinstance(item, list):
            found.append(",".join(map(str, item)))
        elif isinstance(item, str | Path) and "*" in str(item):
            pattern = Path(_located(item, info))
            folder = next(parent for parent in pattern.parents if "*" not in str(parent))
            found += sorted(folder.glob(str(pattern.relative_to(folder)))) or [pattern]
        else:
            found.append(item)
    return found


def _number_or_file(value: Any) -> str:
    return "[number]" if isinstance(value, int | float) else "[file]"


_File = Annotated[str, BeforeValidator(_located), PlainSerializer(_identified, when_used="json")]
_Files = Annotated[list[_File], Field(min_length=1), BeforeValidator(_expanded)]
_Positive = Annotated[float, Field(gt=0)]
_Map = Annotated[
    Annotated[_Positive, Tag("[number]")] | Annotated[_File, Tag("[file]")], Discriminator(_number_or_file)
]
_Pair = Annotated[list[T], Field(min_length=2, max_length=2)]


class ImageTarget(_Quasar):
    """One quasar in a real image, with the options of `farm.fit_host` under their own names."""

    filter: str = Field(min_length=1, description="Any instrument's; by default the header's")
    image: _File = Field(description="A FITS cut-out or mosaic, in place of magnitudes and depths")
    psf: _Files | None = Field(None, description="Stars, models or a pattern; by default the image's stars")
    stars: _Files | None = Field(None, description="Or their positions: a table, or pairs")
    error: _Map | None = Field(None, description="Each pixel's σ, or one for all")
    variance: _Map | None = Field(None, description="Or its variance")
    weight: _File | None = Field(None, description="Or a weight map, which is scaled to the sky")
    gain: _Positive | None = Field(None, description="Electrons for each unit of the image")
    mask: _File | None = Field(None, description="Non-zero pixels are left out")
    zeropoint: float | None = Field(None, description="AB; by default the header's")
    pixel_scale: _Positive | None = Field(None, description="In arcsec; by default the header's")
    xy: _Pair[float] | None = Field(None, description="The quasar's pixel, counted from 1")
    radec: _Pair[float | str] | None = Field(None, description="Or its place, in degrees or sexagesimal")
    size: _Positive | None = Field(None, description="The stamp's side, arcsec")
    psf_oversampling: _Positive | None = Field(None, description="The PSFs' samples across an image pixel")
    psf_effective: bool = Field(False, description="The PSFs' samples hold the pixel's response already")
    psf_error: _Files | None = Field(None, description="The σ map of each psf")
    psf_weight: _Files | None = Field(None, description="Or its weight map")
    sersic_index: float | Literal["free"] | None = Field(None, description="Replaces the job's")
    size_range: Range | None = Field(None, description="Replaces priors.semi_axis_arcsec")
    max_offset: _Positive | None = Field(None, description="Replaces priors.max_offset_arcsec")
    mask_neighbours: bool = Field(True, description="False neither fits nor masks them")
    noise_factor: _Positive | None = Field(None, description="Replaces the job's")
    min_ess: _Positive | None = Field(None, description="Replaces the job's")

    @model_validator(mode="before")
    @classmethod
    def _with_filter(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, Mapping):
            return data
        if typed := sorted(data.keys() & Target.model_fields.keys() - cls.model_fields.keys()):
            raise ValueError(
                f"the image is measured, so it takes no {', '.join(typed)}; keep one or the other"
            )
        if isinstance(data.get("filter"), str):
            return {**data, "filter": filter_name(data["filter"].strip())}
        return {"filter": _header_filter(_located(data.get("image"), info)), **data}

    @model_validator(mode="after")
    def _has_one_of_each(self) -> Self:
        for rivals in (("psf", "stars"), ("xy", "radec"), ("error", "variance", "weight")):
            if sum(getattr(self, key) is not None for key in rivals) > 1:
                raise ValueError(f"give only one of {', '.join(rivals)}")
        return self

    def fit(self, settings: HostSettings) -> HostFit:
        """What `farm.fit_host` gives with these options, under a job's `settings`."""
        from farm.imaging.observed.fit_host import fit_host

        options = self.model_dump(exclude={"z", "mag_range", "sed_err"})
        fit = fit_host(**options, overrides=settings.model_dump(include=set(HostSettings.model_fields)))
        return cast("HostFit", fit)  # one image never gives a joint fit


def _header_filter(image: str) -> str:
    from farm.inputs.images.stamp import header_filter, read_header

    try:
        name = header_filter(read_header(image))
    except InputError:  # the workers will say why, and the file's name tells this target from others
        return filter_name(Path(image).name)
    if name is None:
        raise ValueError(f"the header of {image} names no filter; give one")
    return name


def _kind(value: Any) -> str:
    has_image = "image" in value if isinstance(value, Mapping) else isinstance(value, ImageTarget)
    return "[image]" if has_image else "[typed]"


AnyTarget = Annotated[
    Annotated[Target, Tag("[typed]")] | Annotated[ImageTarget, Tag("[image]")], Discriminator(_kind)
]
