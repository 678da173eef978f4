"""Galaxies from FITS stamps."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from farm import InputError
from farm.imaging.job import HostBiasJob
from farm.imaging.mocks.camera import flux_njy
from farm.imaging.mocks.galaxies import galaxy_source, regridded
from farm.inputs.images.galaxy_library import FLUX, index_stamps, read_stamp
from tests.host_bias.toys import gaussian_psf, settings, write_psf, write_stamps

KPC_PER_ARCSEC = {6.4: 5.634, 7: 5.343}  # Planck18


def drawn(tmp_path, mag=24.0, seed=0, **source):
    chosen = settings(source=source, psf={"sky": write_psf(tmp_path / "psf.fits")})
    prepared, galaxies = HostBiasJob(chosen).prepare(), galaxy_source(chosen.source, chosen.targets[0])
    return [galaxies.draw(prepared, mag, 0.08, 200, np.random.default_rng(s)) for s in np.atleast_1d(seed)]


def moments(image):
    """The offset of the centre of light from the middle, and the rms width, in pixels."""
    places = np.arange(len(image)) - (len(image) - 1) / 2
    profiles = np.array([image.sum(axis=0), image.sum(axis=1)])
    return profiles @ places, np.sqrt(np.mean(profiles @ places**2))


@pytest.mark.parametrize(
    ("cards", "source", "pixel_kpc"),
    [
        ({"RESOLUTION_PKPC": 0.1, "RESOLUTION_ARCSEC": 0.0187, "REDSHIFT": 7}, {}, 0.1),
        ({"RESOLUTION_ARCSEC": 0.02, "REDSHIFT": 7}, {}, 0.02 * KPC_PER_ARCSEC[7]),
        ({"PIXELSCL": 0.02}, {}, 0.02 * KPC_PER_ARCSEC[6.4]),
        ({}, {"stamp_pixel_kpc": 0.05}, 0.05),
    ],
)
def test_a_stamp_keeps_its_size_and_is_centred(cards, source, pixel_kpc, tmp_path):
    off_centre = np.pad(gaussian_psf(61, 6), ((3, 30), (12, 0)))
    [(image, _)] = drawn(tmp_path, stamps=write_stamps(tmp_path / "s.fits", [off_centre], **cards), **source)
    centre, width = moments(image)
    assert image.sum() == pytest.approx(1)
    assert centre == pytest.approx([0, 0], abs=0.1)
    assert width * 0.08 == pytest.approx(6 * pixel_kpc, rel=0.01)


def test_a_neighbour_does_not_pull_the_centre():
    stamp = gaussian_psf(201, 5) + 0.4 * np.roll(gaussian_psf(201, 5), 60, axis=1)
    image = regridded(stamp, 0.1, 0.1, 201)
    assert np.unravel_index(image.argmax(), image.shape) == (100, 100)
    assert image.sum() == pytest.approx(1.4)


def test_stamps_are_picked_by_magnitude_across_files(tmp_path):
    mags = np.linspace(22, 28, 80)
    images = [flux_njy(mag) * gaussian_psf(41, 2 + number / 40) for number, mag in enumerate(mags)]
    files = [write_stamps(tmp_path / f"{n}.fits", images[n : n + 40], RESOLUTION_PKPC=0.2) for n in (0, 40)]
    picked = drawn(tmp_path, 25, range(40), stamps={"F356W": files})
    assert {number // 40 for _, number in picked} == {0, 1}
    for image, number in picked:
        assert abs(mags[number] - 25) < 0.8
        assert moments(image)[1] * 0.08 == pytest.approx(0.2 * np.hypot(2 + number / 40, 12**-0.5), rel=0.01)
    assert (
        np.ptp(
            [mags[number] for _, number in drawn(tmp_path, 25, range(40), stamps=files, pick_by_mag=False)]
        )
        > 4
    )


@examples(derandomize=True, deadline=None, max_examples=25)
@given(
    shapes=st.lists(st.tuples(st.integers(2, 40), st.integers(2, 40)), min_size=1, max_size=4),
    dtype=st.sampled_from([">f4", "<f8", "i2", "u2"]),
    in_primary=st.booleans(),
    zipped=st.booleans(),
)
def test_each_stamp_reads_back(shapes, dtype, in_primary, zipped, tmp_path_factory):
    rng = np.random.default_rng(0)
    images = [rng.uniform(1, 3e4, shape).astype(dtype) for shape in shapes]
    table = fits.BinTableHDU.from_columns([fits.Column("mag", "E", array=[1.0])])
    first = fits.PrimaryHDU(images[0] if in_primary else np.zeros((2, 2)))
    path = tmp_path_factory.mktemp("stamps") / ("s.fits.gz" if zipped else "s.fits")
    fits.HDUList([first, table, *map(fits.ImageHDU, images[in_primary:])]).writeto(path)
    for row, image in zip(index_stamps(path, 0.1), images, strict=True):
        assert np.array_equal(read_stamp(path, row), image)
        assert row[FLUX] == pytest.approx(image.sum(dtype=float))


@pytest.mark.parametrize(
    ("images", "cards", "cause"),
    [
        ([np.ones((5, 5))], {}, "stamp_pixel_kpc"),
        ([np.ones((5, 5)), np.full((5, 5), np.nan)], {"RESOLUTION_PKPC": 0.1}, r"\[2\] sums to nan"),
        ([np.ones((3, 5, 5))], {"RESOLUTION_PKPC": 0.1}, "one plane"),
        ([np.ones((5, 5))], {"RESOLUTION_PKPC": "fine"}, "not a number"),
        ([], {}, "holds no image"),
    ],
)
def test_unusable_stamps_are_refused(images, cards, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        index_stamps(Path(write_stamps(tmp_path / "s.fits", images, **cards)))


@pytest.mark.parametrize("kept", [0, 100, 2880 + 500, 3 * 2880 + 700, 4 * 2880 + 8])
@pytest.mark.parametrize("name", ["cut.fits", "cut.fits.gz"])
def test_a_file_cut_short_is_refused(kept, name, tmp_path):
    whole = Path(write_stamps(tmp_path / "s.fits", [np.ones((5, 5))] * 2, RESOLUTION_PKPC=0.1)).read_bytes()
    packed = gzip.compress(whole)
    (tmp_path / name).write_bytes(
        packed[: len(packed) * kept // len(whole)] if ".gz" in name else whole[:kept]
    )
    with pytest.raises(InputError, match="cut short"):
        index_stamps(tmp_path / name)
