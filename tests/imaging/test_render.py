"""The Fourier model against the real-space renderer, closed forms and GALFIT."""

import numpy as np
import pytest
from astropy.io import fits
from scipy import integrate, special

from farm.imaging.fit import parameters as p
from farm.imaging.fit.model import Model, Pixels
from farm.imaging.fit.point_spread import PointSpread
from farm.imaging.fit.sersic import sersic_transform
from farm.imaging.scene import FitOptions, SampledPsf, Scene
from tests.imaging import brute_force

SCALE = 0.031


def model_of(shape, psf, index=1.0, variance=None):
    pixels = Pixels(Scene(np.zeros(shape), np.ones(shape), psf, SCALE))
    return Model(pixels, p.prior_box(FitOptions(sersic_index=index), pixels.frame, 1.0, 1.0))


def host_of(shape, psf, x, y, a, b, angle_deg, index, free=False):
    model = model_of(shape, psf, "free" if free else index)
    point = np.zeros(p.COUNT)
    x0, y0 = model.pixels.frame.centre
    point[p.SOURCE] = x - x0, y - y0, a, b, np.radians(angle_deg), index
    return model.draw(point).host


def test_transform_matches_closed_forms():
    k = np.geomspace(3e-4, 4000, 200)
    assert sersic_transform(k, 1) == pytest.approx(
        (1 + (k / special.gammaincinv(2, 0.5)) ** 2) ** -1.5, abs=2e-6
    )
    assert sersic_transform(k, 0.5) == pytest.approx(np.exp(-(k**2) / (4 * np.log(2))), abs=2e-6)


@pytest.mark.parametrize("index", [0.3, 2.5, 8])
def test_transform_matches_a_hankel_integral(index):
    radius = np.geomspace(1e-8, 3e4, 1_000_001)
    rings = 2 * np.pi * radius * brute_force.sersic_brightness(radius, 0, 1, 1, 0, index)
    k = np.array([0.01, 0.3, 1, 3, 10])
    expected = integrate.trapezoid(rings * special.j0(k[:, None] * radius), radius)
    assert sersic_transform(k, index) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("fwhm", [3.8, 1.4])
@pytest.mark.parametrize("index", [0.3, 1, 8])
@pytest.mark.parametrize(("a", "b"), [(1, 1), (21, 1), (21, 21)])
def test_host_matches_brute_force_at_the_corners_of_the_prior(a, b, index, fwhm):
    psf = brute_force.airy_psf(21 * 5, 5, fwhm)
    ours = host_of((41, 41), SampledPsf(psf, 5), 20.3, 18.8, a, b, 25, index)
    theirs = brute_force.host_image((41, 41), psf, 5, 20.3, 18.8, a, b / a, 25, index)
    assert ours.sum() == pytest.approx(theirs.sum(), rel=1e-3)
    # The reference's own fine pixels blur the sharpest cusps by half a percent.
    assert np.abs(ours - theirs).max() < 0.008 * theirs.max()


@pytest.mark.parametrize("shape", [(30, 30), (31, 31), (24, 43)])
@pytest.mark.parametrize("psf_shape", [(64, 64), (65, 65), (60, 201)])
def test_odd_even_and_oblong_shapes_keep_their_centres(shape, psf_shape):
    psf = brute_force.airy_psf(psf_shape, 4, 2.5)
    x, y = shape[1] / 2 + 1.2, shape[0] / 2 - 2.1
    theirs = brute_force.host_image(shape, psf, 4, x, y, 3, 0.5, 110, 2.2)
    ours = host_of(shape, SampledPsf(psf, 4), x, y, 3, 1.5, 110, 2.2, free=True)
    assert np.abs(ours - theirs).max() < 0.005 * theirs.max()
    theirs = brute_force.point_image(shape, psf, 4, x, y)
    ours = PointSpread(SampledPsf(7 * psf, 4)).images(x, y, np.arange(shape[0]), np.arange(shape[1]))[0]
    assert np.abs(ours - theirs).max() < 3e-4 * theirs.max()


def test_far_wings_do_not_wrap_round():
    psf = brute_force.airy_psf(9 * 4, 4, 2)
    ours = host_of((101, 101), SampledPsf(psf, 4), 53, 47, 21, 15, 40, 8)
    theirs = brute_force.host_image((101, 101), psf, 4, 53, 47, 21, 15 / 21, 40, 8)
    edges = np.s_[[0, -1]]
    assert ours[edges].sum(axis=1) == pytest.approx(theirs[edges].sum(axis=1), rel=0.005)
    assert ours[:, edges].sum(axis=0) == pytest.approx(theirs[:, edges].sum(axis=0), rel=0.005)


def test_effective_and_native_psfs_agree_with_the_oversampled_one():
    fine = brute_force.airy_psf(33 * 3, 3, 4)
    effective = sum(np.roll(fine, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1))
    forms = [
        SampledPsf(fine, 3),
        SampledPsf(effective, 3, includes_pixel=True),
        SampledPsf(effective[1::3, 1::3]),
    ]
    hosts = [host_of((25, 25), psf, 12.4, 11.7, 2, 1, 60, 1) for psf in forms]
    points = [PointSpread(psf).images(12.4, 11.7, np.arange(25), np.arange(25))[0] for psf in forms]
    for first, *others in (hosts, points):
        assert np.abs(others - first).max() < 1e-3 * first.max()


def test_a_point_source_has_the_right_slopes():
    psf, pixels = brute_force.airy_psf(81, 4, 2), np.arange(15)
    _, by_x, by_y = PointSpread(SampledPsf(psf, 4)).images(7.3, 6.6, pixels, pixels, slopes=True)
    for ours, step in ((by_x, np.array([1e-3, 0])), (by_y, np.array([0, 1e-3]))):
        after, before = (
            brute_force.point_image((15, 15), psf, 4, *s + np.array([7.3, 6.6])) for s in (step, -step)
        )
        assert np.abs(ours - (after - before) / 2e-3).max() < 1e-3 * ours.max()


def test_the_stars_noise_is_that_of_many_noisy_stars():
    rng = np.random.default_rng(0)
    psf = brute_force.airy_psf(61, 3, 3)
    variance = 1e-9 + 1e-6 * psf
    point = np.zeros(p.COUNT)
    point[p.SOURCE], point[p.QUASAR_POSITION], point[p.QUASAR_FLUX] = (0, 0, 2, 2, 0, 1), (0.4, -1.3), 1e4
    model = model_of((15, 16), SampledPsf(psf, 3, variance))
    stars = psf + np.sqrt(variance) * rng.standard_normal((400, *psf.shape))
    where = 0.4, -1.3, model.pixels.rows, model.pixels.columns
    images = [1e4 * star.sum() * PointSpread(SampledPsf(star, 3)).images(*where)[0] for star in stars]
    ratio = (1 / model.weights(point).inverse_variance - 1) / np.var(images, axis=0)
    assert ratio.mean() == pytest.approx(1, abs=0.03)
    assert ratio.std() < 0.09


def test_exponential_disc_matches_galfit(reference_data):
    theirs = fits.getdata(reference_data / "images/galfit_sersic/gfsim_n1.0.fits.gz")
    pixel_only = SampledPsf(np.ones((1, 1)), 4)
    ours = host_of(theirs.shape, pixel_only, 63.5, 63.5, 6.3, 6.3 * 0.82, 25.35, 1) * 10 ** (
        0.4 * (26.2303 - 21.72)
    )
    assert ours.sum() == pytest.approx(theirs.sum(), rel=0.002)
    assert np.abs(ours - theirs).max() < 0.005 * theirs.max()
