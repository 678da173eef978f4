"""An image that is ready to measure, whether it was read from files or simulated."""

from dataclasses import dataclass, replace

import numpy as np

from farm.imaging.psf.combine import FieldPsf
from farm.imaging.scene import NJY_ZEROPOINT, Scene

#: Light within this of the target, and within at least so many pixels, is taken to be its own.
NEAR_ARCSEC, NEAR_PIXELS = 0.3, 4.0


def near_pixels(pixel_scale_arcsec: float) -> float:
    """The radius within which light is taken to be the target's own."""
    return max(NEAR_ARCSEC / pixel_scale_arcsec, NEAR_PIXELS)


@dataclass(frozen=True, eq=False)
class Observation:
    """A stamp, its noise map and its PSF.

    Attributes:
        image: In any unit; `zeropoint` is the AB magnitude of a source whose pixels sum to one.
        variance: The noise map as a variance, and NaN where a pixel is masked.
        centre: The target's (x, y), counted from 0. The priors on both centres lie about it.
        relative: The map gives only the sky noise's pattern, and its scale has to be measured.
        gain: Electrons for each unit of the image, if the map lacks the source's shot noise and that is
            known.
    """

    image: np.ndarray
    variance: np.ndarray
    psf: FieldPsf
    pixel_scale_arcsec: float
    centre: tuple[float, float]
    zeropoint: float = NJY_ZEROPOINT
    relative: bool = False
    gain: float | None = None

    @classmethod
    def of(cls, scene: Scene) -> "Observation":
        """A scene whose variance is the whole of its noise, with the target at its centre."""
        height, width = scene.image.shape
        centre = scene.centre or ((width - 1) / 2, (height - 1) / 2)
        psf = FieldPsf(scene.psf)
        return cls(scene.image, scene.variance, psf, scene.pixel_scale_arcsec, centre, scene.zeropoint)

    def flux(self, magnitude: float) -> float:
        """In the image's unit."""
        return float(10 ** (0.4 * (self.zeropoint - magnitude)))

    def scene(self, **changes: object) -> Scene:
        """As the fit takes it, with any of the `Scene`'s fields replaced."""
        plain = Scene(
            self.image, self.variance, self.psf.sampled, self.pixel_scale_arcsec, self.zeropoint, self.centre
        )
        return replace(plain, **changes)  # type: ignore[arg-type]
