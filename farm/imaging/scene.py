"""What the host fit takes and gives. `farm.imaging.fit` holds the functions.

Positions are in pixels, x along columns and y along rows, with the centre of `image[j, i]` at (i, j).
Angles are in degrees, anticlockwise from up (+y), in [0, 180).
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field, Strict, field_validator

from farm.inference.flag import Flag
from farm.inference.posterior import Posterior, Quantity
from farm.inference.result import Fit
from farm.settings import Range, Settings, within
from farm.text import interval

#: The AB magnitude of 1 nJy.
NJY_ZEROPOINT = 31.4
#: The Sérsic indices that the renderer is accurate for.
SERSIC_INDEX_LIMITS = (0.3, 8.0)
#: The paper's prior on the host's magnitude.
HOST_MAG_PRIOR = (20.0, 30.0)
#: The paper's prior on the centres, three pixels of 0.031″.
OFFSET_PIXELS, OFFSET_ARCSEC = 3.0, 0.093
#: The columns of a posterior.
QUANTITIES = {
    "host_mag": Quantity("mag", "host magnitude"),
    "host_x": Quantity("pixel", "host's column"),
    "host_y": Quantity("pixel", "host's row"),
    "r_eff_arcsec": Quantity("arcsec", "half-light semi-major axis"),
    "r_minor_arcsec": Quantity("arcsec", "half-light semi-minor axis"),
    "axis_ratio": Quantity("1", "axis ratio"),
    "position_angle": Quantity("degree", "position angle, anticlockwise from up"),
    "sersic_index": Quantity("1", "Sérsic index"),
    "quasar_mag": Quantity("mag", "quasar magnitude"),
    "quasar_x": Quantity("pixel", "quasar's column"),
    "quasar_y": Quantity("pixel", "quasar's row"),
    "sky": Quantity("the image's", "sky of one pixel"),
}

UNCONVERGED = Flag(
    "unconverged", "too few effective samples, even after running longer; do not use the errors"
)
HOST_MAG_AT_LIMIT = Flag("host_mag_at_limit", "the host's magnitude is piled against priors.host_mag")
SIZE_AT_LIMIT = Flag("size_at_limit", "the size is piled against its prior; see --size-range")
CENTRE_AT_LIMIT = Flag("centre_at_limit", "a centre is piled against its prior; see --max-offset")
INDEX_AT_LIMIT = Flag("index_at_limit", "the index is piled against priors.sersic_index")
QUASAR_AT_LIMIT = Flag("quasar_at_limit", "the quasar's magnitude or position is piled against its prior")
#: In the order of their bits in a cube.
FIT_FLAGS = (UNCONVERGED, HOST_MAG_AT_LIMIT, SIZE_AT_LIMIT, CENTRE_AT_LIMIT, INDEX_AT_LIMIT, QUASAR_AT_LIMIT)


def has_flag(bits: np.ndarray, flag: Flag) -> np.ndarray:
    """Which of a cube's `flags` hold one of `FIT_FLAGS`."""
    return bits & (1 << FIT_FLAGS.index(flag)) > 0


@dataclass(frozen=True)
class SampledPsf:
    """A PSF on a grid `oversampling` times finer than the image's, of any shape and any sum.

    The source lies at the array's geometric centre, ((nx - 1) / 2, (ny - 1) / 2), which is a corner
    between samples when a side is even. Each sample is the flux in its own small pixel, so the sum of
    `oversampling`² neighbours is a detector pixel, as in STPSF's oversampled images. Set
    `includes_pixel` for an effective PSF, whose every sample is already such a sum. At
    `oversampling` 1 the two are the same. The fit scales the samples to a sum of one.
    `variance` is each sample's, in the square of `image`'s unit; samples are taken to be independent.
    """

    image: np.ndarray
    oversampling: int = 1
    variance: np.ndarray | None = None
    includes_pixel: bool = False


@dataclass(frozen=True)
class Scene:
    """An image to fit. A pixel is masked unless it is finite and its variance finite and positive.

    Attributes:
        image: In any unit, with `variance` in its square; `psf` is on a subdivision of its pixels.
        pixel_scale_arcsec: A pixel's side.
        zeropoint: The AB magnitude of a source whose pixels sum to one; by default that of nJy.
        centre: The (x, y) about which both centres' priors lie; by default the image's middle.
        patterns: Images that may be added to the model, each times a unit normal that is integrated out.
        error_factor: Multiplies every error, the PSF's noise and the patterns included.
    """

    image: np.ndarray
    variance: np.ndarray
    psf: SampledPsf
    pixel_scale_arcsec: float
    zeropoint: float = NJY_ZEROPOINT
    centre: tuple[float, float] | None = None
    patterns: np.ndarray | None = None
    error_factor: float = 1.0


def _has_width(pair: list[float]) -> list[float]:
    if pair[0] == pair[1]:
        raise ValueError("give two different values")
    return pair


_Pair = Annotated[Range, Strict(False), AfterValidator(_has_width)]


class Priors(Settings):
    """The host fit's uniform priors (Berger et al. §2.3). Each range is `[low, high]`."""

    host_mag: Annotated[_Pair, within(-30, 60)] | None = Field(
        None, description="Host magnitude; by default 20 to 30, widened for a source beyond that"
    )
    quasar_mag: Annotated[_Pair, within(-30, 60)] | None = Field(
        None, description="Quasar magnitude; by default from 1 brighter to 5 fainter than the hostless fit"
    )
    quasar_mag_width: float | None = Field(
        None, gt=0, le=10, description="Or ± this about a mock's true magnitude, or the hostless fit's"
    )
    semi_axis_arcsec: Annotated[_Pair, within(1e-3, 100)] = Field(
        [0.031, 0.651], description="Both half-light semi-axes, with minor ≤ major"
    )
    max_offset_pixels: float | None = Field(
        None, gt=0, le=1000, description="Both centres, ±; by default 0.093″ and at least 3 pixels"
    )
    max_offset_arcsec: float | None = Field(None, ge=1e-3, le=10, description="Replaces max_offset_pixels")
    sersic_index: Annotated[_Pair, within(*SERSIC_INDEX_LIMITS)] = Field(
        list(SERSIC_INDEX_LIMITS), description="The index, when it is free"
    )

    def offset_pixels(self, pixel_scale_arcsec: float) -> float:
        """How far each centre may lie from the scene's, in x and in y."""
        if self.max_offset_arcsec:
            return self.max_offset_arcsec / pixel_scale_arcsec
        return self.max_offset_pixels or max(OFFSET_ARCSEC / pixel_scale_arcsec, OFFSET_PIXELS)


class ModelSettings(Settings):
    """The model and the sampler, for `fit_scene`, `farm fit-host` and `host-bias` jobs alike."""

    sersic_index: float | Literal["free"] = Field(1.0, description='Of the fit: 0.3 to 8, or "free"')
    fit_sky: bool = Field(True, description="Also fit a constant sky")
    sampler: Literal["default", "paper"] = Field(
        "default", description='"paper" is 128 walkers × 2000 steps, and far slower'
    )
    min_ess: float = Field(400.0, ge=50, le=1e5, description="Effective samples of the host's magnitude")
    priors: Priors = Field(Priors(), description="The fit's priors")

    @field_validator("sersic_index", mode="before")
    @classmethod
    def _index_in_range(cls, value: Any) -> Any:
        low, high = SERSIC_INDEX_LIMITS
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if value != "free" and not (is_number and low <= value <= high):
            raise ValueError(f'give a number from {low:g} to {high:g}, or "free"')
        return value

    def options(self, quasar: bool = True, **priors: Any) -> "FitOptions":
        """These settings for `fit_scene`, with or without a quasar, and with some priors replaced."""
        shared = {name: getattr(self, name) for name in ModelSettings.model_fields}
        shared["priors"] = self.priors.model_copy(update=priors)
        return FitOptions(**shared, quasar=quasar)


class FitOptions(ModelSettings):
    """What `fit_scene` takes: `FitOptions(Priors(...), sersic_index=2)`. It fits no sky unless `sky`."""

    quasar: bool = Field(True, description="Fit a point source as well as the galaxy")

    def __init__(self, priors: Priors | None = None, sky: bool = False, **settings: Any) -> None:
        super().__init__(**{"priors": priors or Priors(), "fit_sky": sky, **settings})


@dataclass(frozen=True)
class PointSourceFit:
    """The best fit of a point source, and of the sky if it is fitted, with no host and no flux prior."""

    flux: float
    x: float
    y: float
    sky: float
    #: The point source alone, without the sky.
    image: np.ndarray
    chi2: float
    #: The errors of the flux, and of x or y.
    flux_error: float = 0.0
    position_error: float = 0.0


@dataclass(frozen=True, kw_only=True, eq=False)
class BestFit:
    """The likeliest model. Images are in the scene's unit.

    Attributes:
        best: Its parameters, by the names in `QUANTITIES`.
        quasar_image: The point source, with the scene's patterns, which are also in `blur_image`.
        variance: The scene's plus the PSF star's noise, without `error_factor`, and infinite where masked.
        chi2: With `error_factor`.
    """

    best: dict[str, float]
    quasar_image: np.ndarray = field(repr=False)
    host_image: np.ndarray = field(repr=False)
    blur_image: np.ndarray | float = field(default=0.0, repr=False)
    variance: np.ndarray = field(repr=False)
    chi2: float

    @property
    def sky_level(self) -> float:
        """The sky in one pixel."""
        return self.best.get("sky", 0.0)

    @property
    def model_image(self) -> np.ndarray:
        """The whole of the model."""
        return self.quasar_image + self.host_image + self.sky_level


@dataclass(frozen=True, kw_only=True, eq=False)
class SceneFit(BestFit, Fit):
    """A posterior, and the `BestFit` within it.

    Attributes:
        posterior: The draws of `QUANTITIES`. The quasar's and the sky's are absent when they are not fitted;
            a fixed index is repeated. Angles lie within 90° of their circular mean, so may leave [0, 180).
        pixels: How many are not masked.
        ess: Effective samples of the host's magnitude.
        hostless: The fit without a host and with the same errors. Without a quasar it is the sky alone.
    """

    quantities = QUANTITIES

    pixels: int
    ess: float
    hostless: PointSourceFit = field(repr=False)

    @property
    def samples(self) -> Posterior:
        """The equally weighted draws, by name."""
        return self.posterior

    @property
    def percentiles(self) -> dict[str, np.ndarray]:
        """`[p16, p50, p84]` by name."""
        return self.posterior.percentiles

    def answer(self) -> str:
        return f"The Sérsic component has {interval(self['host_mag'], 3)} mag."
