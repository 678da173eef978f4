"""What the host fit takes and gives. `farm.imaging.fit` holds the functions.

Positions are in pixels, x along columns and y along rows, with the centre of `image[j, i]` at (i, j).
Angles are in degrees, anticlockwise from up (+y), in [0, 180).
"""

from dataclasses import dataclass, field
from enum import IntFlag
from typing import Literal

import numpy as np

#: The AB magnitude of 1 nJy.
NJY_ZEROPOINT = 31.4
#: The Sérsic indices that the renderer is accurate for.
SERSIC_INDEX_LIMITS = (0.3, 8.0)
#: The columns of a posterior. `r_eff_arcsec` and `r_minor_arcsec` are the half-light semi-axes.
PARAMETERS = (
    "host_mag",
    "host_x",
    "host_y",
    "r_eff_arcsec",
    "r_minor_arcsec",
    "axis_ratio",
    "position_angle",
    "sersic_index",
    "quasar_mag",
    "quasar_x",
    "quasar_y",
    "sky",
)


@dataclass(frozen=True)
class SampledPsf:
    """A PSF on a grid `oversampling` times finer than the image's, of any shape and any sum.

    The source lies at the array's geometric centre, ((nx - 1) / 2, (ny - 1) / 2), which is a corner
    between samples when a side is even. Each sample is the flux in its own small pixel, so the sum of
    `oversampling`² neighbours is a detector pixel, as in STPSF's oversampled images. Set
    `includes_pixel` for an effective PSF, whose every sample is already such a sum. At
    `oversampling` 1 the two are the same. The fit scales the samples to a sum of one.
    """

    image: np.ndarray
    oversampling: int = 1
    #: Of each sample, in the square of `image`'s unit. Samples are taken to be independent.
    variance: np.ndarray | None = None
    includes_pixel: bool = False


@dataclass(frozen=True)
class Scene:
    """An image to fit. A pixel is masked unless it is finite and its variance finite and positive."""

    image: np.ndarray
    variance: np.ndarray
    psf: SampledPsf
    pixel_scale_arcsec: float
    #: The AB magnitude of a source whose pixels sum to one.
    zeropoint: float = NJY_ZEROPOINT
    #: The (x, y) about which both centres' priors lie. The default is the image's geometric centre.
    centre: tuple[float, float] | None = None


@dataclass(frozen=True)
class Priors:
    """Uniform priors (Berger et al. §2.3). Both semi-axes are uniform, with minor ≤ major."""

    #: The paper's is the known magnitude ± 1. The default runs from 1 mag brighter than the hostless
    #: fit to 5 mag fainter, for a quasar whose magnitude is not known.
    quasar_mag: tuple[float, float] | None = None
    host_mag: tuple[float, float] = (20.0, 30.0)
    #: 1 to 21 pixels of 0.031″.
    semi_axis_arcsec: tuple[float, float] = (0.031, 0.651)
    #: How far each centre may lie from the scene's, in x and in y.
    max_offset_pixels: float = 3.0
    #: Used when the index is free.
    sersic_index: tuple[float, float] = SERSIC_INDEX_LIMITS


@dataclass(frozen=True)
class FitOptions:
    """The model and the sampler."""

    priors: Priors = field(default_factory=Priors)
    quasar: bool = True
    #: Fit a constant sky, under a flat prior.
    sky: bool = False
    sersic_index: float | Literal["free"] = 1.0
    #: "paper" is 128 walkers × 2000 stretch moves on the same likelihood.
    sampler: Literal["default", "paper"] = "default"
    #: Effective samples of the host's magnitude. The sampler runs on until it has them, or flags the fit.
    min_ess: float = 400.0


class FitFlag(IntFlag):
    """What makes a fit doubtful."""

    #: Too few effective samples, even after running longer, or a likelihood that failed its check.
    UNCONVERGED = 1
    #: The posterior is piled against an edge of the prior on that quantity.
    HOST_MAG_AT_LIMIT = 2
    SIZE_AT_LIMIT = 4
    CENTRE_AT_LIMIT = 8
    INDEX_AT_LIMIT = 16
    QUASAR_AT_LIMIT = 32

    def names(self) -> list[str]:
        """The flags that are set, in lower case."""
        return [str(flag.name).lower() for flag in self]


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


@dataclass(frozen=True)
class SceneFit:
    """A posterior and the best fit within it."""

    #: Equally weighted draws, by the names in `PARAMETERS`. The quasar's and the sky's are absent when
    #: they are not fitted; a fixed index is repeated. Angles are unwrapped to within 90° of their circular
    #: mean, so that their percentiles mean something, and may therefore leave [0, 180).
    samples: dict[str, np.ndarray]
    #: The 16th, 50th and 84th percentiles of each.
    percentiles: dict[str, np.ndarray]
    #: The parameters of the best fit, and its parts as the detector sees them.
    best: dict[str, float]
    quasar_image: np.ndarray
    host_image: np.ndarray
    sky: float
    #: The variance used: the scene's plus the PSF star's noise, and infinite where masked.
    variance: np.ndarray
    chi2: float
    #: The number of pixels that are not masked.
    pixels: int
    #: Effective samples of the host's magnitude.
    ess: float
    flags: FitFlag
    #: Fitted with the same `variance`, so that `hostless.chi2 - chi2` is the host's Δχ². Without a quasar
    #: its flux is zero, and it is the sky alone.
    hostless: PointSourceFit

    @property
    def model_image(self) -> np.ndarray:
        """The whole of the best fit."""
        return self.quasar_image + self.host_image + self.sky
