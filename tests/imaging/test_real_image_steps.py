"""The steps round the fit of a real image, each without the fit."""

import numpy as np
import pytest
from scipy import ndimage, optimize

from farm.errors import InputError
from farm.imaging.observed.detection import flux_limit
from farm.imaging.observed.excess import fit_excess
from farm.imaging.observed.locate import distances, find_target, require_core
from farm.imaging.observed.neighbours import find_neighbours
from farm.imaging.observed.noise import measure_noise
from farm.imaging.observed.observation import Observation
from farm.imaging.scene import BestFit, SampledPsf, Scene
from farm.inputs.images.stamp import read_stamp
from tests.imaging.observations import airy_camera, observe

CAMERA, SHAPE, MIDDLE, FWHM = airy_camera(), (121, 121), (60, 60), 3.9


def stamp_of(light, **options):
    image, error = observe(light, np.random.default_rng(0))
    return read_stamp(image, error=error, zeropoint=31.4, pixel_scale_arcsec=0.031, **options)


def noise_of(rng, blur_pixels=0.0, shape=SHAPE, holes=0.0):
    image, error = observe(np.zeros(shape), rng, blur_pixels)
    variance = np.where(rng.random(shape) < holes, np.nan, error**2)
    return measure_noise(image, variance, np.zeros(shape), 0.031)


def test_white_noise_is_left_alone_and_the_stated_error_is_its_scatter():
    rng = np.random.default_rng(1)
    runs = [noise_of(rng, holes=0.05) for _ in range(200)]
    ratios = [run.ratio for run in runs]
    assert np.mean(ratios) == pytest.approx(1, abs=0.015)
    assert np.std(ratios) == pytest.approx(runs[0].relative_error, rel=0.25)
    assert sum(run.factor != 1 for run in runs) <= 2


@pytest.mark.parametrize("blur_pixels", [0.45, 0.8])
def test_correlated_noise_gives_the_exact_aperture_ratio(blur_pixels):
    disc = (distances((41, 41), (20, 20)) <= 0.16 / 0.031).astype(float)
    blurred, kernel = (ndimage.gaussian_filter(each, blur_pixels) for each in (disc, np.pad([[1.0]], 10)))
    exact = np.sqrt(np.sum(blurred**2) / np.sum(kernel**2) / disc.sum())
    rng = np.random.default_rng(2)
    assert np.mean([noise_of(rng, blur_pixels).factor for _ in range(30)]) == pytest.approx(exact, rel=0.03)


def test_too_little_sky_measures_nothing():
    noise = noise_of(np.random.default_rng(0), 0.8, shape=(25, 25))
    assert np.isnan(noise.ratio)
    assert noise.factor == 1


def neighbours_of(light, model, rng, blur_pixels=0.0):
    image, error = observe(light, rng, blur_pixels)
    observation = Observation.of(Scene(image, error**2, SampledPsf(CAMERA.psf, 4), 0.031))
    target = BestFit(best={}, quasar_image=model, host_image=0 * model, variance=error**2, chi2=0)
    return np.any([0 * model, *(each.mask for each in find_neighbours(observation, target, FWHM))], axis=0)


def test_a_hosts_own_arms_are_not_neighbours():
    quasar, disc = CAMERA.draw(SHAPE, MIDDLE, 22), CAMERA.draw(SHAPE, MIDDLE, None, 21, 0.5)
    y, x = np.indices(SHAPE) - 60
    arms = 1 + 0.6 * np.cos(2 * np.arctan2(y, x) - 5 * np.log1p(np.hypot(x, y)))
    assert not neighbours_of(quasar + disc * arms, quasar + 0.5 * disc, np.random.default_rng(0)).any()


@pytest.mark.parametrize("blur_pixels", [0, 0.8])
def test_noise_a_host_and_a_poor_psf_are_not_neighbours(blur_pixels):
    quasar, rng = CAMERA.draw(SHAPE, MIDDLE, 19), np.random.default_rng(3)
    light = quasar * 1.3 + CAMERA.draw(SHAPE, MIDDLE, host_mag=23)
    assert np.mean([neighbours_of(light, quasar, rng, blur_pixels).mean() for _ in range(10)]) < 0.002


@pytest.mark.parametrize("place", [(85, 60), (118, 3)])
def test_a_neighbour_is_masked_even_when_it_touches_the_host(place):
    quasar, other = CAMERA.draw(SHAPE, MIDDLE, 22), CAMERA.draw(SHAPE, place, None, 24, 0.1)
    light = quasar + other + CAMERA.draw(SHAPE, MIDDLE, None, 23, 0.25)
    mask = neighbours_of(light, quasar, np.random.default_rng(4))
    assert other[mask].sum() > 0.6 * other.sum()
    assert not mask[distances(SHAPE, MIDDLE) < 12].any()


def test_the_target_is_the_nearest_source_and_not_a_knot_or_a_brighter_neighbour():
    pair = CAMERA.draw(SHAPE, (63, 58), 23) + CAMERA.draw(SHAPE, (95, 70), 21)
    assert find_target(stamp_of(pair), FWHM, search_widely=True, quasar=True) == (63, 58)
    aside = CAMERA.draw(SHAPE, (76, 66), 17)
    assert find_target(stamp_of(aside), FWHM, search_widely=True, quasar=True) == (76, 66)
    far = stamp_of(CAMERA.draw(SHAPE, (100, 60), 22))
    assert find_target(far, FWHM, search_widely=False, quasar=True) is None
    assert find_target(far, FWHM, search_widely=True, quasar=False) is None


def test_only_a_hole_as_large_as_the_core_is_refused():
    light, mask = CAMERA.draw(SHAPE, MIDDLE, 22), np.zeros(SHAPE)
    mask[59:62, 59:62] = mask[:20] = 1
    require_core(stamp_of(light, mask=mask), MIDDLE, FWHM, reach=6)
    mask[58:63, 58:63] = 1
    with pytest.raises(InputError, match="fully masked"):
        require_core(stamp_of(light, mask=mask), (63, 60), FWHM, reach=6)


def test_the_excess_goes_to_the_term_that_made_it():
    rng, quasar = np.random.default_rng(5), CAMERA.draw(SHAPE, MIDDLE, 21)
    noise, error = observe(quasar, rng)
    residual = noise - quasar + 0.03 * quasar * rng.normal(size=SHAPE)

    def deviance(fraction):
        variance = error**2 + (fraction * quasar) ** 2
        return np.sum(residual**2 / variance + np.log(variance))

    best = optimize.minimize_scalar(deviance, bounds=(0, 0.3))
    terms = {"psf": quasar.ravel() ** 2, "shot": np.abs(quasar).ravel()}
    amounts, gains = fit_excess(residual.ravel(), error.ravel() ** 2, {"psf": terms["psf"]})
    assert np.sqrt(amounts["psf"]) == pytest.approx(best.x, rel=0.05)
    assert 0.2 < gains["psf"] / (deviance(0) - best.fun) < 1  # outliers are clipped
    assert fit_excess(residual.ravel(), error.ravel() ** 2, terms)[0]["shot"] == 0
    assert fit_excess((noise - quasar).ravel(), error.ravel() ** 2, terms)[0] == {"psf": 0, "shot": 0}


@pytest.mark.parametrize("faint_edge", [30, 33])
def test_a_limit_does_not_depend_on_the_priors_faint_edge(faint_edge):
    rng, sigma = np.random.default_rng(6), 10 ** (-0.4 * 27.5)
    mags = rng.uniform(20, faint_edge, 10**6)
    mags = mags[rng.random(mags.size) < np.exp(-0.5 * (10 ** (-0.4 * mags) / sigma) ** 2)]
    limit = -2.5 * np.log10(flux_limit(np.sort(10 ** (-0.4 * mags))))
    assert limit == pytest.approx(27.5 - 2.5 * np.log10(1.96), abs=0.03)
