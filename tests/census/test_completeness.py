"""Completeness: that of a census against independent files, and its reading between and beyond the nodes."""

import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm

import farm
from farm.spectra.search.channels import search
from tests.census.surveys import group, run, write_survey
from tests.spectra.observed import Galaxy
from validation import census

LUMINOSITIES, WIDTHS = np.arange(41, 43.01, 0.05), np.array([1500.0, 3000.0, 6000.0])


def edge(log_luminosity, fwhm_kms, depth):
    return norm.cdf(log_luminosity - 0.5 * np.log10(fwhm_kms / 3000), depth, 0.15)


@pytest.fixture(scope="module")
def analytic():
    grids = edge(LUMINOSITIES[:, None], WIDTHS, np.reshape([41.8, 42.2, np.nan], (3, 1, 1)))
    variables = {
        "p_detect": (("spectrum", "log_luminosity", "fwhm_kms"), grids),
        "false_positive": ("spectrum", [0.02, 0.0, np.nan]),
    }
    coords = {"spectrum": ["deep", "shallow", "lost"], "log_luminosity": LUMINOSITIES, "fwhm_kms": WIDTHS}
    return farm.Completeness(xr.Dataset(variables, coords, {"min_fwhm_kms": 1000}))


def test_one_galaxy_several_or_the_survey(analytic):
    luminosities = np.array([[41.73], [42.11]])
    deep, shallow = (edge(luminosities, WIDTHS, depth) for depth in (41.8, 42.2))
    assert analytic.p_detect(luminosities, WIDTHS, "deep") == pytest.approx(deep, abs=0.005)
    for both in (None, ["shallow", "deep"]):
        assert analytic(luminosities, WIDTHS, both) == pytest.approx((deep + shallow) / 2, abs=0.005)
    assert np.isnan(analytic(np.nan, 2000))
    for name, words in (("lost", "has no completeness"), ("other", "no galaxy named 'other'")):
        with pytest.raises(farm.InputError, match=words):
            analytic(42, 2000, name)
    with pytest.raises(farm.InputError, match="give log10"):
        analytic(1e42, 2000)


def test_it_goes_on_beyond_the_grid(analytic):
    assert analytic(50, [1100, 3000, 100_000]) == pytest.approx(1)
    assert analytic([36, 36, 50], [3000, 100_000, 900]) == pytest.approx(0.01)
    assert analytic(42, 1100) == analytic(42, 1500)
    assert analytic(42.05, 7500, "deep") == pytest.approx(edge(42.05, 7500, 41.8), abs=0.005)


def test_against_mass_is_the_share_of_drawn_black_holes(analytic):
    rng = np.random.default_rng(0)
    for log_mbh in (6.5, 7.0, 7.5, 9.0):
        log_l5100 = np.log10(1.26e37) + log_mbh + rng.normal(-0.8, 0.3, 200_000)
        log_luminosity = np.log10(5e42) + 1.157 * (log_l5100 - 44)
        virial = rng.normal(log_mbh, 0.35, 200_000)
        fwhm_kms = 1e3 * 10 ** ((virial - 6.6 - 0.47 * (log_luminosity - 42)) / 2.06)
        ours = analytic.against_mass(
            log_mbh, log_eddington_mean=-0.8, log_eddington_sigma=0.3, virial_scatter=0.35
        )
        assert ours == pytest.approx(analytic(log_luminosity, fwhm_kms).mean(), abs=0.005)


@pytest.mark.parametrize("profile", ["gaussian", "exponential"])
def test_the_default_grid_runs_from_nothing_to_everything_and_skips_only_the_certain(tmp_path, profile):
    write_survey(tmp_path, {"plain": Galaxy(), "windy": Galaxy(flux=4e4, z=4.0, outflow=(0.3, -100, 700))})
    stores = [
        run(
            tmp_path,
            f"{skip}.zarr",
            grid={},
            realizations=4,
            controls=200,
            skip_certain=skip,
            profile=profile,
        ).store
        for skip in (True, False)
    ]
    quick, whole = (group(store) for store in stores)
    assert quick.skipped.mean() > 0.7 and not whole.skipped.any()
    assert quick.delta_bic.where(~quick.skipped).equals(whole.delta_bic.where(~quick.skipped))
    bright = farm.Completeness(stores[0]).p_detect(45, [940, 1060] if profile == "gaussian" else [250, 560])
    assert bright.tolist() == [0, 1] and group(stores[0], "completeness").p_detect[..., 0].mean() < 0.01
    for preset in (None, "taylor", "matthee"):
        for store in stores if preset else ():
            farm.reduce(store, {"preset": preset})
        quick, whole = (group(store, "completeness") for store in stores)
        error, faint = quick.p_detect - whole.p_detect, quick.n_planted == 0
        assert abs(error).where(quick.skipped & ~faint).mean() < 0.003
        # Under a survey's rule the windy galaxy is often called broad with no line at all.
        assert abs(error).where(faint)[0].max() == 0 and abs(error.where(faint)[1].mean()) < 0.1
        assert (quick.p_detect[:, -1].sel(fwhm_kms=slice(1050, None)) == 1).all()
        assert quick.p_detect[0, 0].max() == 0


def test_mocks_are_judged_by_the_same_noise_as_their_file():
    galaxy, ratios = Galaxy(), []
    for seed in range(40):
        fit = galaxy.fit(galaxy.observed(seed, correlation=0.12))
        mocks = search(
            fit.backdrop.channels, fit.backdrop.spectra(np.arange(20, dtype="u8") + 99 * seed, 0, 0)
        )
        ratios.append((1 + 2 * mocks["noise_correlation"].mean()) / (1 + 2 * fit.noise_correlation))
    assert np.mean(ratios) == pytest.approx(1, abs=0.015)


def test_gaussian_mocks_give_the_completeness_to_a_survey_of_exponential_lines(tmp_path):
    lines = zip((40, 50, 60, 70, 90, 120), (700, 1500, 900, 2000, 800, 1100), strict=True)
    write_survey(tmp_path, {str(snr): Galaxy(exponential=True).with_snr(snr, fwhm) for snr, fwhm in lines})
    grid = {"log_luminosity": {"start": 41.6, "stop": 44, "num": 13}}
    gaussian, exponential = (
        farm.Completeness(run(tmp_path, f"{profile}.zarr", grid=grid, profile=profile).store)
        for profile in ("gaussian", "exponential")
    )
    ask = {"log_mbh": [6.5, 7, 7.5, 8], "log_eddington_mean": 0}
    assert gaussian.like_detections().against_mass(**ask) == pytest.approx(
        exponential.against_mass(**ask), abs=0.06
    )
    assert gaussian.against_mass(**ask)[1] < exponential.against_mass(**ask)[1] - 0.2


@pytest.mark.parametrize(
    ("galaxies", "profile"),
    [
        (8, "gaussian"),
        *(pytest.param(100, each, marks=pytest.mark.validate) for each in ("gaussian", "exponential")),
    ],
)
def test_p_detect_is_the_share_that_fit_spectrum_finds_in_independent_files(tmp_path, galaxies, profile):
    result = census.against_files(tmp_path, galaxies, profile)
    assert (
        0.3 < result["census"] < 0.7 and abs(result["census"] - result["fit-spectrum"]) < 3 * result["error"]
    )
    # A census knows each galaxy's lines and noise from one noisy file, which adds 0.1 to a scatter of 0.14.
    assert result["rms over sampling error"] < 1.25 + 3 / np.sqrt(2 * galaxies)


@pytest.mark.validate
def test_and_in_real_noise(tmp_path, reference_data):
    result = census.against_real_noise(tmp_path, reference_data)
    assert abs(result["census"] - result["fit-spectrum"]) < 0.05
