"""The PSFs that a filter's mocks draw from: those of the sky, and those of the star that is fitted."""

import re
from pathlib import Path

import numpy as np

from farm.errors import InputError
from farm.imaging.filters import NIRCAM_FILTERS, PIXEL_ARCSEC, oversampling
from farm.imaging.mocks.optics import built_in_psf
from farm.imaging.mocks.settings import PsfSettings, for_filter
from farm.inputs.images.planes import header_pixel_scale, open_planes
from farm.inputs.images.psf import read_psf

#: Light further out than the largest field that is worth simulating is cut off.
MAX_SIDE_PIXELS = 512
_REMEDY = "set psf.pixel_scale_arcsec"


def sky_psfs(settings: PsfSettings, filter_name: str) -> list[np.ndarray]:
    """Odd squares of unit sum, centred and on the filter's oversampled grid."""
    files = [_from_file(path, settings, filter_name) for path in for_filter(settings.sky, filter_name)]
    return files or [_built_in(filter_name)]


def star_psfs(settings: PsfSettings, filter_name: str) -> list[np.ndarray]:
    """As `sky_psfs`; none when the star is to have the sky's own."""
    if settings.star_wavefront_nm:
        draws = range(settings.star_wavefronts)
        return [_built_in(filter_name, settings.star_wavefront_nm, draw) for draw in draws]
    return [_from_file(path, settings, filter_name) for path in for_filter(settings.star, filter_name)]


def _built_in(filter_name: str, extra_nm: float = 0, draw: int = 0) -> np.ndarray:
    sample_arcsec = PIXEL_ARCSEC / oversampling(filter_name)
    return built_in_psf(filter_name, sample_arcsec, extra_nm, draw).image.astype(np.float32)


def _from_file(path: Path, settings: PsfSettings, filter_name: str) -> np.ndarray:
    given = next(iter(for_filter(settings.pixel_scale_arcsec, filter_name)), None)
    with open_planes(path, "PSF") as planes:
        header = planes[0].header
        # A campaign has no image whose scale the PSF could be taken to share.
        if not (given or header_pixel_scale(planes[0], _REMEDY)):
            raise InputError(f"{path} has no pixel scale in its header; {_REMEDY}")
    named = set(re.findall(r"F\d{3}[WM]2?", f"{header.get('FILTER')} {header.get('PUPIL')}".upper()))
    if named & set(NIRCAM_FILTERS) and filter_name not in named:
        raise InputError(f"{path} is a PSF for {min(named)}, not {filter_name}; check [psf]")
    psf = read_psf(path, given or PIXEL_ARCSEC, oversampling=given and 1)
    samples = oversampling(filter_name)
    reach = max(psf.image.shape) * psf.pixel_scale_arcsec / PIXEL_ARCSEC
    side = MAX_SIDE_PIXELS * samples + 1 if reach > MAX_SIDE_PIXELS else None
    image = psf.resampled(PIXEL_ARCSEC / samples, side).image
    return (image / image.sum()).astype(np.float32)
