import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import erf

from farm.errors import InputError
from farm.inputs.images.planes import ImagePath
from farm.inputs.images.psf import read_psf, read_psfs
from farm.settings import Settings, fingerprint, validate


def gaussian(shape, centre, sigma, gathered_over=1.0):
    """The exact light that a round Gaussian puts in squares centred on each sample."""

    def along(length, middle):
        offsets = np.arange(length) - middle
        upper, lower = (erf((offsets + sign * gathered_over / 2) / (sigma * 2**0.5)) for sign in (1, -1))
        return (upper - lower) / 2

    return np.outer(along(shape[0], centre[1]), along(shape[1], centre[0]))


def saved(path, image, **cards):
    fits.writeto(path, image, fits.Header(cards))
    return path


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    shape=st.tuples(st.integers(44, 61), st.integers(44, 61)),
    shift=st.tuples(st.floats(-4, 4), st.floats(-4, 4)),
    ratio=st.floats(0.3, 4.5),
    total=st.floats(1e-9, 1e9),
)
def test_resampling_gives_the_exact_light_in_each_new_pixel(shape, shift, ratio, total):
    centre = (shape[1] / 2 + shift[0], shape[0] / 2 + shift[1])
    psf = read_psf(total * gaussian(shape, centre, 2.2), 0.02)
    assert psf.centre == pytest.approx(centre, abs=1e-4)
    new = psf.resampled(0.02 * ratio)
    exact = gaussian(new.image.shape, new.centre, 2.2 / ratio)
    assert new.image.sum() == pytest.approx(1, abs=1e-5)
    assert np.abs(new.image - exact).max() < 1e-4 * exact.max()


def test_aligned_resampling_is_plain_binning():
    fine = gaussian((36, 36), (17.5, 17.5), 1.1) + 0.01 * gaussian((36, 36), (17.5, 17.5), 5)
    binned = fine.reshape(9, 4, 9, 4).sum(axis=(1, 3)) / fine.sum()
    np.testing.assert_allclose(read_psf(fine, 0.04, oversampling=4).resampled(0.04).image, binned, atol=1e-12)


@pytest.mark.parametrize("oversampling", [2, 3, 4])
def test_an_effective_psf_does_not_get_the_pixel_response_twice(oversampling):
    side = 15 * oversampling
    middle = ((side - 1) / 2,) * 2
    effective = gaussian((side, side), middle, 0.7 * oversampling, gathered_over=oversampling)
    psf = read_psf(effective, 0.06, oversampling=oversampling, effective=True)
    fine = psf.resampled(0.06 / oversampling, side).image
    binned = fine.reshape(15, oversampling, 15, oversampling).sum(axis=(1, 3))
    np.testing.assert_allclose(binned, gaussian((15, 15), (7, 7), 0.7), atol=1e-4)


def test_cropping_does_not_renormalise():
    cropped = read_psf(gaussian((61, 61), (30, 30), 5), 0.03).resampled(0.03, side=11)
    assert cropped.image.sum() == pytest.approx(erf(5.5 / 5 / 2**0.5) ** 2, rel=1e-6)


@pytest.mark.parametrize(
    ("cards", "options", "scale"),
    [
        ({}, {}, 0.06),
        ({"PIXELSCL": 0.0157, "OVERSAMP": 2}, {}, 0.0157),
        ({"PIXSCL": 0.02}, {}, 0.02),
        ({"PIXSCL": "0.02"}, {}, 0.02),
        ({"OVERSAMP": 3}, {}, 0.02),
        ({"CD1_1": -0.03 / 3600, "CD2_2": 0.03 / 3600}, {}, 0.03),
        ({"CDELT1": 1.0, "CDELT2": 1.0, "PC1_1": 1.0}, {}, 0.06),
        ({"PIXELSCL": 0.01}, {"oversampling": 2}, 0.03),
    ],
)
def test_where_the_scale_comes_from(tmp_path, cards, options, scale):
    path = saved(tmp_path / "psf.fits", gaussian((30, 30), (14.5, 14.5), 2), **cards)
    assert read_psf(path, 0.06, **options).pixel_scale_arcsec == pytest.approx(scale)


def test_stpsf_files_give_their_most_complete_oversampled_image(tmp_path):
    hdus = fits.HDUList()
    for name, scale, sigma in [("OVERSAMP", 0.015, 3), ("DET_SAMP", 0.06, 1), ("OVERDIST", 0.015, 4)]:
        header = fits.Header({"PIXELSCL": scale})
        hdus.append(fits.ImageHDU(gaussian((48, 48), (23.5, 23.5), sigma), header, name=name))
    hdus.writeto(path := tmp_path / "stpsf.fits")
    assert read_psf(path, 0.06).fwhm_arcsec == pytest.approx(2.355 * 4 * 0.015, rel=0.05)
    assert read_psf(f"{path}[det_samp]", 0.06).pixel_scale_arcsec == 0.06
    assert read_psf(f"{path}[0]", 0.06).fwhm_arcsec == pytest.approx(2.355 * 3 * 0.015, rel=0.07)


def test_a_noisy_star_keeps_its_negative_pixels_and_its_variance():
    star = 1e4 * gaussian((41, 41), (20.3, 19.6), 1.8) + np.random.default_rng(1).normal(size=(41, 41))
    star[3, 5] = np.nan
    psf = read_psf(star, 0.03, weight=np.ones(star.shape))
    assert psf.image.min() < 0
    assert psf.centre == pytest.approx((20.3, 19.6), abs=0.01)
    for ratio in (0.5, 1, 2):
        variance = psf.resampled(0.03 * ratio).variance
        assert variance.sum() == pytest.approx(star.size / np.nansum(star) ** 2, rel=1e-3)


@pytest.mark.parametrize("side", [1, 3, 8])
def test_a_single_bright_pixel_is_a_psf(side):
    delta = np.zeros((side, side))
    delta[side // 2, side // 2] = 1
    image = read_psf(delta, 0.06).resampled(0.06).image
    assert image[len(image) // 2, len(image) // 2] == pytest.approx(1)


def _saturated():
    star = gaussian((31, 31), (15, 15), 2)
    star[15, 15] = np.nan
    return star


@pytest.mark.parametrize(
    ("image", "cards", "cause"),
    [
        (np.zeros((21, 21)), {}, "sum to 0"),
        (-gaussian((21, 21), (10, 10), 2), {}, "sum to -1"),
        (np.full((21, 21), np.nan), {}, "NaN"),
        (np.ones((21, 21)), {}, "no single bright core"),
        (np.random.default_rng(0).normal(0.02, 1, size=(61, 61)), {}, "no PSF"),
        (gaussian((21, 21), (0, 10), 2), {}, "edge"),
        (_saturated(), {}, "saturated"),
        (np.ones((3, 21, 21)), {}, "plane 1 is no PSF"),
        (gaussian((21, 21), (10, 10), 2), {"PIXELSCL": 15.75}, "check both scales"),
        (gaussian((21, 21), (10, 10), 2), {"PIXELSCL": "fine"}, "not a number"),
        (gaussian((21, 21), (10, 10), 2), {"EXTNAME": "OVERSAMP"}, "--psf-oversampling"),
    ],
)
def test_what_is_no_psf_is_refused_by_name(tmp_path, image, cards, cause):
    with pytest.raises(InputError, match=f"bad.fits.*{cause}"):
        read_psf(saved(tmp_path / "bad.fits", image, **cards), 0.03)


@pytest.mark.parametrize(("name", "energy"), [("F150W", 0.80), ("F356W", 0.71)])
def test_webbpsf_files_keep_their_encircled_energy(reference_data, name, energy):
    path = reference_data / f"psf/webbpsf090_{name}_os4_centre.fits"
    psf = read_psf(path, 0.031).resampled(0.01)
    radius = np.hypot(*(np.indices(psf.image.shape) - psf.centre[0])) * 0.01
    assert psf.image[radius < 0.16].sum() == pytest.approx(energy, abs=0.015)


@pytest.mark.parametrize("detector", [{"DETECTOR": "NRCB5"}, {"FOV": 0.063 * 15, "FOVPIXEL": 15}])
@pytest.mark.parametrize("image_scale", [0.063, 0.03])
def test_a_psf_grid_counts_in_detector_pixels_and_holds_their_response(tmp_path, detector, image_scale):
    planes = [gaussian((60, 60), (29.5, 29.5), sigma, gathered_over=4) for sigma in (4.0, 4.4)]
    cards = {"NUM_PSFS": 2, "DET_YX0": "(0.0, 0.0)", "OVERSAMP": 4, **detector}
    first, _ = read_psfs(saved(tmp_path / "grid.fits", np.array(planes), **cards), image_scale)
    seen, ratio = first.resampled(image_scale), image_scale / (0.063 / 4)
    exact = gaussian(seen.image.shape, seen.centre, 4.0 / ratio, gathered_over=4 / ratio)
    assert np.abs(seen.image - exact / exact.sum()).max() < 0.003 * seen.image.max()


def test_a_stars_weights_are_scaled_to_its_sky_if_they_are_only_exposure_time():
    star = 1e3 * gaussian((41, 41), (20, 20), 2) + np.random.default_rng(0).normal(0, 0.02, (41, 41))
    psf = read_psf(star, 0.03, weight=np.full(star.shape, 3100.0 * 100))
    assert np.sqrt(psf.variance) * star.sum() == pytest.approx(0.02, rel=0.15)


def test_a_job_file_may_name_an_extension(tmp_path):
    class Model(Settings):
        psf: ImagePath

    planes = [fits.PrimaryHDU(gaussian((21, 21), (10, 10), 2)), fits.ImageHDU(np.ones((21, 21)))]
    fits.HDUList(planes).writeto(tmp_path / "two.fits")
    first, second = (validate(Model, {"psf": f"two.fits[{number}]"}, folder=tmp_path) for number in (0, 1))
    assert read_psf(first.psf, 0.03).centre == (10, 10)
    assert fingerprint(first) != fingerprint(second)
    with pytest.raises(InputError, match="does not exist"):
        validate(Model, {"psf": "three.fits[0]"}, folder=tmp_path)
