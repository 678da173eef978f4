"""The one reader of point-spread functions, and their resampling.

**The convention.** A sample of a `Psf` is the share of a point source's light that falls in *that
sample's own square*. So a star cut from an image already holds the image's pixel response, and an
oversampled model holds only that of its small pixels: summing N × N of them gives the image's.
An *effective* PSF (photutils' `EPSFBuilder`, PSFEx) is the exception: each of its samples holds a
whole image pixel's response. `response_arcsec` records which, and `resampled` undoes it.
"""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.errors import InputError
from farm.inputs.images.noise_maps import MAP_NAMES, NoiseMap, main_plane, open_noise, pixel_scatter
from farm.inputs.images.planes import Plane, Source, header_pixel_scale, open_planes

MAX_PSFS, MAX_PSF_SIDE = 100, 4096
MAX_OVERSAMPLING = 32
# STPSF's OVERDIST adds distortion and charge diffusion to OVERSAMP.
_EXTENSIONS = ("OVERDIST", "OVERSAMP", "PSF", "SCI", "DET_DIST", "DET_SAMP")
#: Native pixels in arcsec, by the start of a detector's name (JWST User Documentation).
_DETECTOR_ARCSEC = {
    "NRCA5": 0.063,
    "NRCB5": 0.063,
    "NRCALONG": 0.063,
    "NRCBLONG": 0.063,
    "NRC": 0.031,
    "NIS": 0.0656,
    "MIRI": 0.11,
}
_RINGING_SAMPLES = 14
_REMEDY = "give --psf-oversampling"

Image = NDArray[np.floating]


@dataclass(frozen=True)
class Psf:
    """A PSF whose samples, as read, sum to 1."""

    image: Image
    pixel_scale_arcsec: float  # between samples
    centre: tuple[float, float]  # (x, y) of the core, counted from 0
    response_arcsec: float  # side of the square over which a sample gathers light
    variance: Image | None = None  # of each sample
    origin: str = ""  # the file, and where its scale came from

    @property
    def fwhm_arcsec(self) -> float:
        """The diameter of a disc as large as the samples above half the peak; good to about a sample."""
        return 2 * _core_radius(self.image) * self.pixel_scale_arcsec

    @property
    def outskirts(self) -> NDArray[np.bool_]:
        """The samples outside the largest ellipse that leaves a tenth of each side clear."""
        down, across = (np.linspace(-1, 1, length) for length in self.image.shape)
        return np.hypot(down[:, None], across) > 0.8

    @property
    def pedestal(self) -> float:
        """The share of the light in a flat sky at the level of the outer tenth. Whole PSFs have 0 to 0.02."""
        width = max(min(self.image.shape) // 10, 1)
        if min(self.image.shape) <= 2 * width:
            return 0.0
        edge = np.ones(self.image.shape, dtype=bool)
        edge[width:-width, width:-width] = False
        return float(np.median(self.image[edge]) * self.image.size)

    def resampled(self, pixel_scale_arcsec: float, side: int | None = None) -> "Psf":
        """The light in each pixel of another square grid, whose middle `(side - 1) / 2` is the core.

        The samples are taken as band-limited, and their pixel response is exchanged for the new
        pixels' own, so nothing is blurred; where edges line up this is plain binning. The default
        `side` is odd and holds all the light. A smaller one crops *without* renormalising.
        """
        ratio = pixel_scale_arcsec / self.pixel_scale_arcsec
        axes = list(zip(self.image.shape, self.centre[::-1], strict=True))
        if side is None:
            reach = max(max(middle, length - 1 - middle) + 0.5 for length, middle in axes)
            side = 2 * int(np.ceil(reach / ratio - 0.5 - 1e-6)) + 1
        if side > 2 * MAX_PSF_SIDE:
            raise InputError(
                f"{self.origin} would be {side} pixels wide at {pixel_scale_arcsec:g} arcsec; "
                "check both pixel scales, or cut the PSF down"
            )
        offsets = (np.arange(side) - (side - 1) / 2) * ratio
        response = self.response_arcsec / self.pixel_scale_arcsec
        rows, columns = (_gather(length, middle + offsets, ratio, response) for length, middle in axes)
        variance = None
        if self.variance is not None:  # shared out by area, so that any sum of pixels keeps its variance
            down, across = (_overlap(length, middle + offsets, ratio) for length, middle in axes)
            variance = down @ self.variance @ across.T
        image, middle = rows @ self.image @ columns.T, (side - 1) / 2
        return Psf(image, pixel_scale_arcsec, (middle, middle), pixel_scale_arcsec, variance, self.origin)


def _gather(length: int, centres: Image, width: float, response: float) -> Image:
    """The matrix from samples at 0, 1, … to the light in pixels of `width` at `centres`."""
    count = int(max(centres.max(), length) - min(centres.min(), 0)) + 16  # so that nothing wraps round
    frequency = (np.arange(count) + 0.5) / (2 * count)
    held = np.sinc(frequency * response)
    # An effective PSF has lost the frequencies at its response's zeros; binning loses the same ones.
    transfer = width * np.sinc(frequency * width) * held / np.maximum(held**2, 1e-4) / count
    new, old = (2 * np.pi * np.outer(places, frequency) for places in (centres, np.arange(length)))
    matrix = (np.cos(new) * transfer) @ np.cos(old).T + (np.sin(new) * transfer) @ np.sin(old).T
    if response > 1:  # undoing a wide response takes the whole of the kernel
        return matrix
    # A real star has some power at the Nyquist frequency, which would ring along whole rows and columns.
    beyond = np.maximum(np.abs(centres[:, None] - np.arange(length)) - width / 2, 0)
    return matrix * np.exp(-((beyond / _RINGING_SAMPLES) ** 4))


def _overlap(length: int, centres: Image, width: float) -> Image:
    distance = np.abs(centres[:, None] - np.arange(length))
    return np.clip((width + 1) / 2 - distance, 0, min(width, 1))


def read_psfs(
    source: Source,
    image_scale_arcsec: float,
    *,
    oversampling: float | None = None,
    effective: bool = False,
    error: Source | float | None = None,
    weight: Source | None = None,
) -> list[Psf]:
    """The PSF in a FITS file, `FILE[EXTENSION]` or an array, or each of a cube's, for images of that scale.

    Its own scale comes from the first of: `oversampling`; the header's world coordinates, `PIXELSCL`
    or `PIXSCL`; `OVERSAMP`; the image's scale. Its noise comes from `error` (σ), `weight` (1/σ²) or
    an `ERR` extension beside it. `effective` says that its samples hold the image's pixel response.
    """
    with ExitStack() as stack:
        planes = stack.enter_context(open_planes(source, "PSF", MAP_NAMES, cubes=True))
        plane = main_plane(planes, _EXTENSIONS, "PSF")
        if max(plane.shape) > MAX_PSF_SIDE:
            raise InputError(f"{plane.label} is over {MAX_PSF_SIDE} pixels wide, the limit for a PSF")
        if np.prod(plane.leading) > MAX_PSFS:
            raise InputError(f"{plane.label} holds over {MAX_PSFS} PSFs, which is the limit")
        scale, reason = _sample_spacing(plane, image_scale_arcsec, oversampling)
        response = max(scale, image_scale_arcsec) if effective else scale
        if _is_grid(plane):
            # A mosaic of smaller pixels has the detector's response in it too, so none is taken out for it.
            detector = scale * (plane.number("OVERSAMP") or 1)
            response = max(scale, min(detector, image_scale_arcsec))
        noise = open_noise(stack, plane, planes, {"error": error, "weight": weight}, "psf-")
        if noise and noise.plane and len(noise.plane.layers()) != len(plane.layers()):
            raise InputError(f"{noise.plane.label} needs one map for each PSF of {plane.label}")
        return [
            replace(
                _read_layer(layer, scale, noise), response_arcsec=response, origin=f"{layer.label} ({reason})"
            )
            for layer in plane.layers()
        ]


def read_psf(source: Source, image_scale_arcsec: float, **options: Any) -> Psf:
    """As `read_psfs`, for a source that has to hold only one."""
    first, *others = read_psfs(source, image_scale_arcsec, **options)
    if others:
        raise InputError(f"{first.origin} is one of a cube of {1 + len(others)} PSFs; give a single one")
    return first


def _read_layer(plane: Plane, scale: float, noise: NoiseMap | None) -> Psf:
    if noise is None:
        return psf_of(plane.read(), None, scale, plane.label)
    noise = replace(noise, plane=noise.plane and replace(noise.plane, layer=plane.layer))
    psf = psf_of(
        plane.read(), noise.variance((slice(0, plane.shape[0]), slice(0, plane.shape[1]))), scale, plane.label
    )
    if noise.relative and psf.variance is not None:
        scatter = pixel_scatter(psf.image / np.sqrt(psf.variance), psf.outskirts)
        if scatter < 0.5 or scatter > 2:  # so these weights are no inverse variances
            return replace(psf, variance=psf.variance * scatter**2)
    return psf


def psf_of(pixels: Image, variance: Image | None, pixel_scale_arcsec: float, label: str) -> Psf:
    """A star without its sky, or a model, in any unit. A pixel is unknown if it or its variance is NaN."""
    unknown = ~np.isfinite(pixels)
    if variance is not None:
        unknown |= ~np.isfinite(variance)
    pixels = _filled(pixels, unknown, label)
    total = pixels.sum()
    if not (total > 0 and pixels.max() > -pixels.min()):
        raise InputError(f"{label} is no PSF: its pixels sum to {total:g}; is its sky over-subtracted?")
    if variance is not None:
        variance = np.where(unknown, np.nanmedian(variance), variance) / total**2
    return Psf(
        pixels / total, pixel_scale_arcsec, _core_centre(pixels, label), pixel_scale_arcsec, variance, label
    )


def _is_grid(plane: Plane) -> bool:
    """Whether STPSF's `psf_grid` wrote it."""
    return "NUM_PSFS" in plane.header or "DET_YX0" in plane.header


def _detector_arcsec(plane: Plane) -> float:
    if (field := plane.number("FOV")) and (pixels := plane.number("FOVPIXEL")):
        return field / pixels
    names = [str(plane.header.get(keyword, "")).upper() for keyword in ("DETECTOR", "INSTRUME")]
    for start, arcsec in _DETECTOR_ARCSEC.items():
        if any(name.startswith(start) for name in names):
            return arcsec
    raise InputError(f"{plane.label} is a PSF grid, but its header names no detector; {_REMEDY}")


def _sample_spacing(plane: Plane, image_scale: float, oversampling: float | None) -> tuple[float, str]:
    if oversampling is not None:
        reason = "--psf-oversampling"
    elif (scale := header_pixel_scale(plane, _REMEDY)) is not None:
        oversampling, reason = image_scale / scale, "its header's pixel scale"
    elif _is_grid(plane):
        oversampling = (plane.number("OVERSAMP") or 1) * image_scale / _detector_arcsec(plane)
        reason = "a PSF grid's OVERSAMP, in detector pixels"
    elif (oversampling := plane.number("OVERSAMP")) is not None:
        reason = "its header's OVERSAMP"
    elif plane.name in ("OVERSAMP", "OVERDIST"):
        raise InputError(f"{plane.label} is oversampled, but its header does not say how much; {_REMEDY}")
    else:
        oversampling, reason = 1, "no scale given, so the image's"
    if not 0.2 <= oversampling <= MAX_OVERSAMPLING:
        raise InputError(
            f"{plane.label}: {reason} gives {oversampling:g} samples across an image pixel of "
            f"{image_scale:g} arcsec, outside 0.2 to {MAX_OVERSAMPLING}; check both scales"
        )
    if abs(oversampling / max(round(oversampling), 1) - 1) < 1e-4:  # headers round their scales
        oversampling = round(oversampling)
    return image_scale / oversampling, reason


def _filled(pixels: Image, unknown: NDArray[np.bool_], label: str) -> Image:
    """Replace each unknown pixel by the mean of its known neighbours, or by 0. The core must be whole."""
    if not unknown.any():
        return pixels
    known = np.where(unknown, 0, pixels)

    def around(values: Any) -> Image:
        return np.lib.stride_tricks.sliding_window_view(np.pad(values, 1), (3, 3)).sum(axis=(2, 3))

    estimate = around(known) / np.maximum(around(~unknown), 1)
    if estimate[unknown].max() >= 0.1 * known.max():
        raise InputError(f"{label} has NaN or zero-weight pixels in its core; is the star saturated?")
    return np.where(unknown, estimate, pixels)


def _core_radius(pixels: Image) -> float:
    return float(np.sqrt(np.count_nonzero(pixels > pixels.max() / 2) / np.pi))


def window_centroid(pixels: Image, start: tuple[float, float], sigma: float) -> tuple[float, float]:
    """The centroid (x, y) in a Gaussian window about itself, which wings and noise do not pull."""
    (x, y), (ys, xs) = start, (np.arange(length) for length in pixels.shape)
    for _ in range(40):
        down, across = np.exp(-0.5 * ((ys - y) / sigma) ** 2), np.exp(-0.5 * ((xs - x) / sigma) ** 2)
        light = down @ pixels @ across
        if not light > 0:
            return np.nan, np.nan
        x, y = down @ pixels @ (across * xs) / light, (down * ys) @ pixels @ across / light
    return float(x), float(y)


def _core_centre(pixels: Image, label: str) -> tuple[float, float]:
    """The centroid in a window as wide as the core."""
    row, column = np.unravel_index(pixels.argmax(), pixels.shape)
    radius = _core_radius(pixels)
    if radius > max(0.3 * min(pixels.shape), 1.3) or pixels[pixels > 0].sum() > 50 * pixels.sum():
        raise InputError(f"{label} is no PSF: it has no single bright core; is it the right file?")
    sigma = max(radius, 1.0)
    x, y = window_centroid(pixels, (float(column), float(row)), sigma)
    room = min(column, row, pixels.shape[1] - 1 - column, pixels.shape[0] - 1 - row)
    if not (np.hypot(x - column, y - row) < 2 * sigma and (room >= 1 or max(pixels.shape) <= 2)):
        raise InputError(f"{label} is no PSF: its brightest pixel is at its edge or is not a star's core")
    return round(float(x), 6), round(float(y), 6)
