"""Host magnitudes under a PSF that is not exact, and under noise maps as archives serve them."""

import numpy as np
import pytest
from scipy import linalg

import farm
from farm.errors import InputError
from farm.imaging.fit import best_fit, host_influence
from farm.imaging.fit.weights import Weights
from farm.imaging.scene import FitOptions, SampledPsf, Scene
from tests.imaging.observations import ELECTRONS_PER_NJY, SKY_NJY, airy_camera, observe
from validation import host_planting, host_stars

CAMERA, SHAPE, XY = airy_camera(), (81, 81), (40.3, 39.6)


def scene(host_mag=23.5, quasar_mag=21, seed=0, shape=SHAPE, **form):
    light = CAMERA.draw(shape, XY, quasar_mag, host_mag, 0.2, **{"axis_ratio": 0.7, **form})
    return observe(light, np.random.default_rng(seed))


def fit(image, psf=CAMERA.psf, **options):
    return farm.fit_host(image, psf, **{**CAMERA.options, **options})


def width(result):
    return (result.host_mag[2] - result.host_mag[0]) / 2


def test_weights_are_the_inverse_of_the_whole_covariance():
    rng = np.random.default_rng(0)
    variance, patterns, residual = (
        rng.uniform(1, 3, (5, 6)),
        rng.normal(size=(3, 5, 6)),
        rng.normal(size=(5, 6)),
    )
    flat = patterns.reshape(3, -1)
    solved = linalg.solve(np.diag(variance.ravel()) + flat.T @ flat, residual.ravel())
    weights = Weights(1 / variance, patterns)
    assert weights.applied(residual).ravel() == pytest.approx(solved)
    assert weights.chi2(residual) == pytest.approx(residual.ravel() @ solved)
    assert weights.explained(residual).ravel() == pytest.approx(flat.T @ flat @ solved)


def test_the_influence_predicts_a_refit():
    light, options, rng = (
        CAMERA.draw(SHAPE, XY, 21, 22.5, 0.2),
        FitOptions(sky=True),
        np.random.default_rng(0),
    )
    wrong = airy_camera(0.1205).draw(SHAPE, XY, 21) - CAMERA.draw(SHAPE, XY, 21)
    scenes = [
        Scene(light + extra, 0.06 + light / 150, SampledPsf(CAMERA.psf, 4), 0.031) for extra in (0, wrong)
    ]
    before, after = (best_fit(each, options, rng).best for each in scenes)
    moved = 10 ** (0.4 * (31.4 - after["host_mag"])) - 10 ** (0.4 * (31.4 - before["host_mag"]))
    assert np.vdot(host_influence(scenes[0], options, before).image, wrong) == pytest.approx(moved, rel=0.1)


def test_an_exact_psf_changes_nothing():
    image, error = scene()
    default, paper = fit(image, error=error), fit(image, error=error, preset="berger")
    assert (default.psf_error, paper.psf_error, default.error_factor) == ("none", "ignored", 1)
    assert default.host_mag == pytest.approx(paper.host_mag, abs=0.3 * width(paper))


def test_a_wrong_psf_widens_the_error_until_it_holds():
    (image, error), wrong = scene(23), airy_camera(0.125).psf
    honest, paper = fit(image, wrong, error=error), fit(image, wrong, error=error, preset="berger")
    assert abs(paper.host_mag[1] - 23) > 10 * width(paper)
    assert abs(honest.host_mag[1] - 23) < 2.5 * width(honest) < 0.5
    assert honest.psf_error == "allowance"
    assert "allowance" in str(honest)


def test_a_rejected_host_leaves_the_quasar_all_its_light():
    image, error = scene(None)
    result = fit(image, airy_camera(0.105).psf, error=error)
    assert not result.host_detected
    assert result.quasar_mag[1] == pytest.approx(21, abs=0.03)


def test_a_cube_of_psfs_calibrates_the_error():
    cube = np.array([airy_camera(fwhm).psf for fwhm in (0.116, 0.119, 0.122, 0.126)])
    image, error = scene(22)
    result = fit(image, cube, error=error)
    assert (result.psf_error, len(result.psfs), "psf_mismatch" in result.flags) == ("calibrated", 4, False)
    assert abs(result.host_mag[1] - 22) < 2 * width(result)
    assert result.psfs[0]["planted_error_mag"] * result.psfs[3]["planted_error_mag"] < 0


@pytest.mark.parametrize(
    "noise",
    [
        {"weight": np.full(SHAPE, SKY_NJY**-2)},
        {"weight": np.full(SHAPE, 3100.0)},
        {"weight": np.full(SHAPE, 1e-4), "gain": ELECTRONS_PER_NJY},
        {"error": SKY_NJY},
        {"variance": np.full(SHAPE, SKY_NJY**2), "gain": ELECTRONS_PER_NJY},
        {},
    ],
)
def test_a_map_of_the_sky_alone_or_none_does_as_well_as_the_whole_variance(noise):
    image, error = scene(24, 20)
    whole, result = fit(image, error=error), fit(image, **noise)
    assert (result.host_detected, result.flags, result.psf_error) == (True, [], "none")
    assert result.host_mag[1] == pytest.approx(whole.host_mag[1], abs=0.5 * width(whole))
    assert width(result) == pytest.approx(width(whole), rel=0.25)


@pytest.mark.parametrize("neighbour", [{"host_mag": 21, "r_eff_arcsec": 0.2, "index": 2}, {"quasar_mag": 21}])
def test_a_bright_neighbour_is_fitted_and_leaves_the_host_alone(neighbour):
    image, error = scene(23.5, 22, shape=(111, 111))
    other = CAMERA.draw(image.shape, np.add(XY, (20, 16.3)), **neighbour)
    alone = fit(image, error=error, xy=XY)
    result = fit(image + other, error=np.sqrt(error**2 + other / ELECTRONS_PER_NJY), xy=XY)
    assert result.host_mag[1] == pytest.approx(alone.host_mag[1], abs=0.03)
    assert result.neighbours[0]["mag"] == pytest.approx(21, abs=0.05)


def test_a_galaxy_without_a_quasar_is_flagged():
    image, error = scene(22, None, index=3)
    assert "galaxy_alone_fits" in fit(image, error=error).flags
    image, error = scene(22, 23, index=1)
    assert "galaxy_alone_fits" not in fit(image, error=error).flags


def test_a_psf_of_the_wrong_width_names_its_scale():
    image, error = scene()
    with pytest.raises(InputError, match=r"pixel scale is wrong.*--psf-oversampling"):
        fit(image, error=error, psf_oversampling=2)
    assert "psf_scale" in fit(image, error=error, psf_oversampling=8).flags


def test_errors_hold_on_real_stars(reference_data):
    cosmos, _ = host_planting.real_sets(reference_data)
    score = host_planting.score(host_planting.trials(cosmos, None, np.random.default_rng(0), (2, None)))
    assert 0.5 < score["rms of error / quoted"] < 2
    assert score["detected"] >= 8
    assert score["rms there (mag)"] < 0.2
    assert (score["bare stars with a host"], score["unconverged"]) == (0, 0)


@pytest.mark.validate
def test_errors_hold_on_every_real_star_and_on_fresh_wavefronts(reference_data):
    for row in host_stars.real_stars(reference_data) + host_stars.simulated_stars():
        low, high = (0.7, 1.4) if (row["stars"], row["PSF"]) == ("pooled", "the others") else (0.5, 2)
        if row["stars"] == "pooled" or row["PSF"] == "the others":
            assert low <= row["rms of error / quoted"] <= high, row
        assert (row["bare stars with a host"], row["unconverged"]) == (0, 0), row
