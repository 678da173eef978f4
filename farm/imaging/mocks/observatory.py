"""All that goes into one target's mocks: its galaxies, PSFs, grid and noise."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile
from typing import Any

import numpy as np

from farm.errors import InputError
from farm.imaging.filters import PIXEL_ARCSEC, oversampling
from farm.imaging.mocks.camera import Camera, Exposure, Mock, flux_njy, observe, observe_star
from farm.imaging.mocks.galaxies import array_key, galaxy_source, kpc_per_arcsec
from farm.imaging.mocks.ranges import input_mag
from farm.imaging.mocks.settings import HostBiasSettings, for_filter
from farm.imaging.mocks.targets import AnyTarget, ImageTarget, Target
from farm.job import Arrays
from farm.settings import fingerprint

SIDE_LIMITS = (21, 1024)


@dataclass(frozen=True)
class Draw:
    """A mock, and the choices that made it."""

    mock: Mock
    inputs: dict[str, Any]


def prepare_target(settings: HostBiasSettings, target: AnyTarget, prepared: Arrays) -> None:
    """Add the target's share of `prepared`, leaving what others have made already."""
    prepared[array_key("kpc", target.z)] = kpc_per_arcsec(settings.cosmology, [target.z])
    if isinstance(target, Target):
        _prepare_optics(settings, target, prepared)
    galaxy_source(settings.source, target).prepare(prepared, settings.cosmology)


def _prepare_optics(settings: HostBiasSettings, target: Target, prepared: Arrays) -> None:
    from farm.imaging.mocks.psf_bank import sky_psfs, star_psfs

    side = Observatory(settings, target, prepared).side
    if not SIDE_LIMITS[0] <= side <= SIDE_LIMITS[1]:
        raise InputError(
            f"{target.label}: {settings.field_kpc:g} kpc at z = {target.z:g} is {side} pixels, "
            f"outside {SIDE_LIMITS[0]} to {SIDE_LIMITS[1]}; change field_kpc"
        )
    if array_key("sky", target.filter, 0) not in prepared:
        for role, build in (("star", star_psfs), ("sky", sky_psfs)):
            for number, psf in enumerate(build(settings.psf, target.filter)):
                prepared[array_key(role, target.filter, number)] = psf


class Observatory:
    """Makes the mocks of one target."""

    def __init__(self, settings: HostBiasSettings, target: Target, prepared: Arrays) -> None:
        self.settings, self.target, self.prepared = settings, target, prepared
        self.kpc_per_pixel = float(prepared[array_key("kpc", target.z)][0]) * PIXEL_ARCSEC
        self.side = round(settings.field_kpc / self.kpc_per_pixel)
        self.oversampling = oversampling(target.filter)
        band = settings.sensitivity(target)
        sky_rms_njy = target.sky_rms_njy or band.sky_rms_njy(target.exposure_s, target.depth_njy)
        self.exposure = Exposure(sky_rms_njy, band.electrons_per_s_njy * target.exposure_s)
        self._source = galaxy_source(settings.source, target)
        self._cameras: dict[int, Camera] = {}

    def input_mag(self, galaxy: int) -> float:
        return input_mag(self.settings.mag_range(self.target), galaxy)

    def draw(self, mag: float, rng: np.random.Generator) -> Draw:
        """A host of that magnitude. A change of PSF or star leaves the galaxy and the sky as they were."""
        galaxy_rng, choice_rng, star_rng, noise_rng = rng.spawn(4)
        samples = self.oversampling
        galaxy, library_index = self._source.draw(
            self.prepared, mag, self.kpc_per_pixel / samples, self.side * samples, galaxy_rng
        )
        sky, star = self._choose_psfs(choice_rng)
        star_mag = float(choice_rng.choice(self.settings.star_mags(self.target)))
        star_psf = self._psfs["star"][star] if star >= 0 else self._psfs["sky"][sky]
        if sky not in self._cameras:
            self._cameras[sky] = Camera(self._psfs["sky"][sky], samples, self.side)
        mock = observe(
            galaxy * np.float32(flux_njy(mag)),
            self.target.quasar_mag,
            self._cameras[sky],
            observe_star(star_psf, samples, star_mag, self.exposure, star_rng),
            self.exposure,
            noise_rng,
        )
        inputs = {"library_index": library_index, "sky_psf": sky, "star_psf": star, "star_mag": star_mag}
        return Draw(mock, {"mag_input": mag, **inputs})

    @cached_property
    def _psfs(self) -> dict[str, list[np.ndarray]]:
        def listed(role: str) -> list[np.ndarray]:
            keys = (array_key(role, self.target.filter, number) for number in count())
            return [self.prepared[key] for key in takewhile(self.prepared.__contains__, keys)]

        return {role: listed(role) for role in ("sky", "star")}

    def _choose_psfs(self, rng: np.random.Generator) -> tuple[int, int]:
        """Places in the two lists; −1 for a star with the sky's PSF."""
        sky = int(rng.integers(len(self._psfs["sky"])))
        stars = self._psfs["star"]
        # With one list of field stars for both, a quasar's own PSF is never among those on offer.
        others = [i for i, psf in enumerate(stars) if not np.array_equal(psf, self._psfs["sky"][sky])]
        return sky, int(rng.choice(others)) if others else -1


def target_details(
    settings: HostBiasSettings, target: AnyTarget, checksummed: dict[str, Any]
) -> dict[str, Any]:
    """What fixes this target's cells and no others'. `checksummed` holds `psf` and `source` as JSON."""

    def own(table: dict[str, Any], *by_filter: str) -> dict[str, Any]:
        return table | {key: for_filter(table[key], target.filter) for key in by_filter}

    if isinstance(target, ImageTarget):
        return fingerprint(target, exclude=["sed_err"]) | {"source": own(checksummed["source"], "stamps")}
    return {
        **target.model_dump(mode="json", exclude={"sed_err"}),
        "mag_range": list(settings.mag_range(target)),
        "sensitivity": settings.sensitivity(target).model_dump(),
        "psf": own(checksummed["psf"], "sky", "star", "pixel_scale_arcsec")
        | {"star_mag": settings.star_mags(target)},
        "source": own(checksummed["source"], "stamps"),
    }
