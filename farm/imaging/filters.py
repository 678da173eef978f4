"""NIRCam's filters, and the noise of an exposure in them (Berger et al. §2.2, step 6)."""

import math
import re
from typing import Annotated

from pydantic import AfterValidator, Field

from farm.settings import Settings

#: Mocks in every filter are on the short-wave detectors' grid, as in the paper.
PIXEL_ARCSEC = 0.031
MIRROR_DIAMETER_M = 6.6
NIRCAM_FILTERS = (
    *("F070W", "F090W", "F115W", "F140M", "F150W", "F150W2", "F162M", "F182M", "F200W", "F210M"),
    *("F250M", "F277W", "F300M", "F322W2", "F335M", "F356W", "F360M", "F410M", "F430M", "F444W"),
    *("F460M", "F480M"),
)


def _known_filter(name: str) -> str:
    name = name.strip().upper()
    if name not in NIRCAM_FILTERS:
        raise ValueError(f"it is none of NIRCam's wide or medium filters: {', '.join(NIRCAM_FILTERS)}")
    return name


FilterName = Annotated[str, AfterValidator(_known_filter)]


class Sensitivity(Settings):
    """What sets the noise in one filter."""

    depth_njy: float = Field(gt=0, description="10σ depth in the aperture, nJy")
    depth_exposure_s: float = Field(gt=0, description="The exposure that reaches that depth, s")
    aperture_arcsec: float = Field(gt=0, le=5, description="Radius of the depth's aperture, arcsec")
    electrons_per_s_njy: float = Field(gt=0, le=10, description="Count rate of 1 nJy, e⁻/s")

    def sky_rms_njy(self, exposure_s: float, depth_njy: float | None = None) -> float:
        """The sky noise of one pixel (eq. 3). Unless it is given, the depth scales as t^−½."""
        depth_njy = depth_njy or self.depth_njy * math.sqrt(self.depth_exposure_s / exposure_s)
        return depth_njy / 10 / math.sqrt(math.pi * (self.aperture_arcsec / PIXEL_ARCSEC) ** 2)


# Depth, its exposure, aperture and count rate for the programmes of Berger et al.'s Table 1. Their
# "2.5″" aperture is 2.5 native pixels.
_MEASURED = {
    "F115W": [(17.64, 4381.0, 0.08, 0.0306)],
    "F150W": [(17.15, 3100.0, 0.08, 0.0408)],
    "F200W": [(10.69, 5959.0, 0.08, 0.0484)],
    "F356W": [(21.73, 3100.0, 0.16, 0.0485), (31.46, 1578.0, 0.16, 0.0485)],
    # The instrument team's limits from before launch, as STScI's pandeia-verification lists them, and count
    # rates from sedpy's curves. In F356W those are within 6% and 3% of the row above.
    "F090W": [(15.07, 10000.0, 0.08, 0.0275)],
    "F277W": [(12.70, 10000.0, 0.16, 0.0436)],
    "F444W": [(20.63, 10000.0, 0.17, 0.0509)],
}
BUILT_IN_FILTERS = tuple(sorted(_MEASURED))


def built_in_sensitivity(name: str, exposure_s: float) -> Sensitivity:
    """The filter's known depth whose exposure is nearest to `exposure_s`."""
    nearest = min(_MEASURED[name], key=lambda row: abs(math.log(row[1] / exposure_s)))
    return Sensitivity(**dict(zip(Sensitivity.model_fields, nearest, strict=True)))


def nominal_wavelength_um(name: str) -> float:
    """The wavelength in the filter's name."""
    return int(re.findall(r"\d{3}", name)[0]) / 100


def oversampling(name: str) -> int:
    """Samples across a pixel: at least two, and enough for Nyquist's λ/2D at the band's blue end."""
    blue_end_m = (0.66 if name.endswith("W2") else 0.87) * nominal_wavelength_um(name) * 1e-6
    nyquist_arcsec = math.degrees(blue_end_m / (2 * MIRROR_DIAMETER_M)) * 3600
    return max(2, math.ceil(PIXEL_ARCSEC / nyquist_arcsec))
