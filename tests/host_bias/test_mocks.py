"""Mock images, their PSFs and their noise, each against something slow and obvious."""

import numpy as np
import pytest
from astropy.io import fits
from scipy import signal

from farm import InputError
from farm.imaging.filters import PIXEL_ARCSEC
from farm.imaging.job import HostBiasJob
from farm.imaging.mocks.apertures import photometry
from farm.imaging.mocks.camera import Camera, Exposure, flux_njy, observe, observe_star
from farm.imaging.mocks.clumpy import Blob, ClumpyDiscs, clumpy_image, draw_parts
from tests.host_bias.toys import gaussian_psf, settings, write_psf
from tests.imaging import brute_force
from validation.host_psfs import profiles

LABEL = "J2236+0032 F356W"


def binned(image, step):
    return image.reshape(len(image) // step, step, -1, step).sum(axis=(1, 3))


@pytest.mark.parametrize(("side", "step", "psf_side"), [(20, 2, 31), (21, 2, 161), (15, 3, 45)])
def test_convolution_against_scipy(side, step, psf_side):
    rng = np.random.default_rng(0)
    scene, psf = rng.random((side * step,) * 2).astype(np.float32), rng.random((psf_side,) * 2)
    expected = binned(signal.convolve(scene, psf, mode="same"), step)
    assert Camera(psf, step, side).extended(scene, np.zeros(2)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("side", [40, 41])
def test_quasar_and_galaxy_lie_at_the_sub_pixel_position(side):
    psf, offset = brute_force.airy_psf(121, 3, 4.0), np.array([0.37, -0.21])
    camera, (x, y) = Camera(psf / psf.sum(), 3, side), (side - 1) / 2 + offset
    expected = brute_force.point_image((side, side), psf, 3, x, y)
    assert camera.point(offset) == pytest.approx(expected, abs=1e-3 * expected.max())
    scene = np.zeros((3 * side,) * 2, np.float32)
    Blob(1, 0, 0, 9.0, 1.0, 0.6, np.radians(120)).add_to(scene)
    expected = brute_force.host_image((side, side), psf, 3, x, y, 3.0, 0.6, 30)
    assert camera.extended(scene, offset) == pytest.approx(expected, abs=5e-3 * expected.max())


def test_the_sky_gives_the_stated_depth_in_its_aperture():
    from photutils.aperture import CircularAperture

    chosen = settings()
    rms = chosen.sensitivity(chosen.targets[0]).sky_rms_njy(3100)
    sky = np.random.default_rng(0).normal(0, rms, (600, 600))
    centres = np.reshape(np.mgrid[10:590:12, 10:590:12], (2, -1)).T + np.random.default_rng(1).random(
        (2401, 2)
    )
    fluxes = CircularAperture(centres, 0.16 / PIXEL_ARCSEC).do_photometry(sky, method="center")[0]
    assert 10 * fluxes.std() == pytest.approx(21.73, rel=0.04)


@pytest.mark.parametrize(
    ("target", "depth"),
    [
        ({"exposure_s": 1578}, 31.46),
        ({"exposure_s": 12400}, 21.73 / 2),
        ({"depth_njy": 10}, 10),
        ({"sky_rms_njy": 1}, 10 * np.sqrt(np.pi) * 0.16 / 0.031),
    ],
)
def test_depth_follows_the_exposure_unless_given(target, depth, tmp_path):
    job = HostBiasJob(settings(target, psf={"sky": write_psf(tmp_path / "a.fits")}))
    assert job.observatory(LABEL).exposure.sky_rms_njy == pytest.approx(
        depth / 10 / np.sqrt(np.pi) * 0.031 / 0.16
    )


def test_noise_matches_the_variance_and_is_shared():
    rng, psf, exposure = np.random.default_rng(0), gaussian_psf(201, 12), Exposure(0.2, 100)
    star, camera = observe_star(psf, 2, 17, exposure, rng), Camera(psf, 2, 100)
    assert np.std((star.image - flux_njy(17) * psf) / np.sqrt(star.variance)) == pytest.approx(1, abs=0.02)
    assert 4 * star.variance[0, 0] == pytest.approx(0.2**2)
    galaxy = (flux_njy(20) * gaussian_psf(200, 20)).astype(np.float32)
    mock = observe(galaxy, 18, camera, star, exposure, rng)
    host = camera.extended(galaxy, mock.position - 49.5)
    quasar = flux_njy(18) * camera.point(mock.position - 49.5)
    for scene, model in ((mock.alone, host), (mock.with_quasar, host + quasar)):
        pulls = (scene.image - model) / np.sqrt(scene.variance)
        assert (pulls.std(), pulls[35:65, 35:65].std()) == pytest.approx((1, 1), abs=0.06)
    added = mock.with_quasar.image - mock.alone.image
    assert np.abs(added[:5]).max() < 0.03  # no second draw of the sky
    assert added.sum() == pytest.approx(flux_njy(18), rel=1e-3)


def test_the_built_in_population():
    rng = np.random.default_rng(0)
    galaxies = [draw_parts(ClumpyDiscs(), 1.0, rng) for _ in range(8000)]
    log_sizes = np.log10([parts[0].r_eff for parts in galaxies])
    assert (10 ** log_sizes.mean(), log_sizes.std()) == pytest.approx((0.9, 0.2), abs=0.02)
    assert 0.7 <= min(parts[0].flux for parts in galaxies) < 0.71
    assert {sum(part.index == 0.5 for part in parts) for parts in galaxies} == set(range(6))
    assert np.mean([sum(part.flux for part in parts) > 1.01 for parts in galaxies]) == pytest.approx(
        0.1, abs=0.02
    )


@pytest.mark.parametrize("kpc_per_pixel", [0.005, 0.08, 5.0])
def test_a_galaxy_has_unit_flux_on_any_grid(kpc_per_pixel):
    population = ClumpyDiscs(max_clumps=0, companion_probability=0, sersic_index=[0.3, 8])
    for seed in range(10):
        assert clumpy_image(
            population, kpc_per_pixel, 60, np.random.default_rng(seed)
        ).sum() == pytest.approx(1, rel=1e-4)


def test_photometry_of_a_gaussian():
    y, x = np.indices((101, 121))
    image = flux_njy(24) * np.exp(-((x - 60.3) ** 2 + (y - 49.6) ** 2) / 18) / (18 * np.pi)
    assert photometry(image, np.array([60.3, 49.6]), 0.15) == pytest.approx((1.1774 * 3 * 0.15, 24), abs=0.01)
    assert np.isnan(photometry(-image, np.array([60.3, 49.6]), 0.15)).all()


@pytest.mark.parametrize("band", ["F150W", "F356W"])
def test_the_built_in_psf_against_webbpsf(band, reference_data):
    (their_fwhm, theirs), (fwhm, ours) = profiles(reference_data, band).values()
    assert fwhm == pytest.approx(their_fwhm, rel=0.015)
    assert ours == pytest.approx(theirs, abs=0.03)


def test_a_perturbed_star_differs_from_the_sky():
    job = HostBiasJob(settings(psf={"star_wavefront_nm": 40, "star_wavefronts": 2}))
    sky, *stars = (job.prepared[key] for key in ("sky_F356W_0", "star_F356W_0", "star_F356W_1"))
    for one, other in ((sky, stars[0]), (sky, stars[1]), stars):
        assert 0.005 < np.abs(one - other).sum() < 0.15


def test_mocks_draw_from_lists_and_never_get_their_own_psf(tmp_path):
    files = [write_psf(tmp_path / f"{sigma}.fits", sigma) for sigma in (3, 4, 5)]
    psf = {"sky": {"f356w": files}, "star": files, "star_mag": [17, 18]}
    observatory = HostBiasJob(settings(psf=psf, field_kpc=6)).observatory(LABEL)
    draws = [observatory.draw(24, np.random.default_rng(seed)) for seed in range(60)]
    pairs = {(draw.inputs["sky_psf"], draw.inputs["star_psf"]) for draw in draws}
    assert pairs == {(sky, star) for sky in range(3) for star in range(3) if sky != star}
    for draw in draws:
        expected = flux_njy(draw.inputs["star_mag"]) / (2 * np.pi * (3 + draw.inputs["star_psf"]) ** 2)
        assert draw.mock.alone.psf.image.max() == pytest.approx(expected, rel=0.01)
    assert {draw.inputs["star_mag"] for draw in draws} == {17, 18}


def test_a_psf_file_needs_a_scale_and_the_right_filter(tmp_path):
    fits.writeto(tmp_path / "bare.fits", gaussian_psf(41, 2))
    bare = {"sky": str(tmp_path / "bare.fits")}
    with pytest.raises(InputError, match=r"psf\.pixel_scale_arcsec"):
        HostBiasJob(settings(psf=bare)).prepare()
    psf = HostBiasJob(settings(psf=bare | {"pixel_scale_arcsec": 0.031})).prepared["sky_F356W_0"]
    assert psf.max() == pytest.approx(1 / (2 * np.pi * 4**2), rel=0.03)
    with pytest.raises(InputError, match="for F150W, not F356W"):
        HostBiasJob(settings(psf={"sky": write_psf(tmp_path / "other.fits", FILTER="F150W")})).prepare()


def test_input_magnitudes_fill_the_range_at_any_count(tmp_path):
    observatory = HostBiasJob(settings(psf={"sky": write_psf(tmp_path / "a.fits")})).observatory(LABEL)
    for count in (20, 77, 300):
        gaps = np.diff(np.sort([21.12, 25.62, *map(observatory.input_mag, range(count))]))
        assert gaps.min() > 0
        assert gaps.max() < 2 * 4.5 / count
