import math

import numpy as np
import pytest

from farm import InputError, fit_spectrum
from farm.spectra.detection import judge
from tests.command import farm_command, farm_json, refusal
from tests.spectra.observed import LINE, C, fit, observe, pulls, star_forming
from tests.spectra.reference import VELOCITY, make_job, random_cells

G395H = ("--flux-unit", "1e-20 erg/s/cm2/Angstrom")


@pytest.mark.parametrize("count", [12, pytest.param(200, marks=pytest.mark.validate)])
def test_a_broad_line_is_measured_with_honest_errors(count):
    found = pulls(count)
    assert np.abs(found.mean(axis=0)).max() < 3 / math.sqrt(count)
    assert np.abs(found.std(axis=0) - 1).max() < 3 / math.sqrt(2 * count)


@pytest.mark.parametrize(
    ("sigma", "nii", "channel", "power"),
    [(40, 0, 48, 2700), (300, 1.5, 48, 2700), (90, 0.5, 130, 1000), (60, 0.3, 1000, 136)],
)
def test_a_bright_star_forming_galaxy_is_not_broad(sigma, nii, channel, power):
    arrays = observe(*star_forming(20_000, sigma, nii, shift=120), channel=channel, power=power)
    found = fit(arrays, resolving_power=None, sigma_host=max(sigma, 212))
    assert not found.detected and found.log_mbh is None and found.flags == []
    assert found.resolving_power == pytest.approx(power, rel=0.06)
    assert found.noise == pytest.approx(1e-20 * math.sqrt(channel / 40), rel=0.1, abs=0)


@pytest.mark.parametrize("sigma", [10, 80])
def test_a_narrow_line_thousands_of_times_the_noise_is_not_broad(sigma):
    narrow = star_forming(2e6, sigma, shift=37)
    assert not fit(observe(*narrow)).detected
    assert fit(observe(*narrow, (3000, 0, 900))).broad_sigma_kms[1] == pytest.approx(900, rel=0.1)


def test_a_point_source_sharper_than_the_tabulated_resolution_keeps_its_broad_line():
    arrays = observe(*star_forming(1700, 40), (840, 0, 850), channel=130, power=1700)
    nominal, true = (fit(arrays, resolving_power=power) for power in (1000, 1700))
    assert nominal.detected and nominal.flags == []
    assert nominal.broad_flux == pytest.approx(true.broad_flux, rel=0.02, abs=0)
    assert nominal.resolving_power == pytest.approx(C / 2.35482 / math.hypot(40, 75), rel=0.05)
    assert "too sharp for 1000" in nominal.origins["resolving_power"]
    assert not fit(observe(*star_forming(50_000, 10), power=4500)).detected


@pytest.mark.parametrize(("channel", "height"), [(256, 12), (243, 40)])
def test_a_cosmic_ray_beside_a_narrow_line_is_no_black_hole(channel, height):
    wave, flux, error = observe(*star_forming(3000, 70))
    flux[channel] += height
    found = fit((wave, flux, error))
    assert not found.detected and found.flags == ["spike_masked"]
    assert (found.masked_channels, found.resolving_power) == (1, 2700)


def test_a_line_that_is_broad_as_a_whole_fires_the_width_rule():
    arrays = observe((2000, 0, 600))
    found = fit(arrays)
    assert found.rule == ["width"] and found.broad_sigma_kms[1] == pytest.approx(600, rel=0.06)
    assert not fit(arrays, sigma_host=350).detected
    assert not fit(arrays, overrides={"selection.min_fwhm_kms": 2000}).detected


def test_central_absorption_does_not_hide_a_broad_line():
    found = fit(observe((15_000, 0, 1200), (1500, 60, 80), (-900, -200, 70)))
    assert found.delta_bic > 100 and found.broad_sigma_kms[1] == pytest.approx(1200, rel=0.1)
    assert "poor_fit" in found.flags


def test_doubts_are_flagged():
    assert fit(observe()).flags == ["no_line"]
    assert "centre_at_limit" in fit(observe((3000, -560, 60))).flags
    assert fit(observe((5000, 0, 50), (2000, 0, 250))).flags == ["fwhm_under_1000"]


def test_it_judges_mocks_as_the_campaign_does():
    job, cells = make_job(), random_cells(16, seed=1, log_mstar=10)
    measured = job.compute(cells)
    verdicts = []
    for index in range(len(cells)):
        curves = job.spectrograph.curves(cells[index : index + 1])
        arrays = (LINE * (1 + VELOCITY / C), curves.flux * 1e20, curves.error * 1e20)
        found = fit(arrays, sigma_host=measured["sigma_dyn_kms"][index])
        assert found.noise == pytest.approx(cells.coords["noise"][index], rel=1e-6, abs=0)
        verdicts.append(found.detected)
    assert 0 < sum(verdicts) < len(cells)
    assert verdicts == judge(measured, job.settings.selection).detected.tolist()


@pytest.mark.parametrize("rows_left_out", [False, True])
@pytest.mark.parametrize(
    ("hole", "message"),
    [((-400, 300), "in a gap"), ((600, 4000), "in a gap"), ((900, 20_000), "off the end")],
)
def test_a_line_without_data_is_refused(hole, message, rows_left_out):
    wave, flux, error = observe((3000, 0, 900))
    inside = np.digitize(C * (wave / LINE - 1), hole) == 1
    flux[inside] = np.nan
    keep = ~inside if rows_left_out else slice(None)
    with pytest.raises(InputError, match=message):
        fit((wave[keep], flux[keep], error[keep]))


def test_scattered_bad_channels_are_masked_and_counted():
    wave, flux, error = observe((3000, 0, 900), (900, 0, 60))
    flux[200:300:10] = np.nan
    found = fit((wave, flux, error))
    assert found.detected and found.masked_channels == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma_host": -3}, "sigma_host"),
        ({"resolving_power": 0}, "resolving_power"),
        ({"resolving_power": 12}, "no room for a broad line"),
        ({"resolving_power": "absent.fits"}, "does not exist"),
        ({"overrides": {"delta_bic": 6}}, "did you mean selection.delta_bic"),
        ({"flux_unit": "erg/s/cm2/A"}, "--flux-unit with its scale"),
        ({"wave_unit": "nm"}, "off the end"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        fit(observe(), **options)


def test_the_command_prints_and_draws(tmp_path):
    path, figure = tmp_path / r"$\bad{$ name.txt", tmp_path / "fit.png"
    np.savetxt(path, np.transpose(observe((3000, 0, 900), (900, 0, 60))), header="wave_A flux err")
    done = farm_command("fit-spectrum", path, "--z", 5, *G395H, "--resolving-power", 2700, "--figure", figure)
    assert (
        "is detected, by delta_bic" in done.stdout and "2700, as given" in done.stdout and done.stderr == ""
    )
    assert figure.read_bytes().startswith(b"\x89PNG")
    assert "cannot write" in refusal("fit-spectrum", path, "--z", 5, "--figure", tmp_path / "no" / "fit.png")


def test_gn_68797_is_broad_in_both_gratings(reference_data):
    folder = reference_data / "spectra"
    medium = farm_json("fit-spectrum", next(folder.glob("jades-gdn198-*.spec.fits")), "--z", 5.0398)
    assert medium["detected"] and 1200 < medium["broad_sigma_kms"][1] < 1550
    assert medium["broad_flux"][1] == pytest.approx(2.0e-16, rel=0.05, abs=0)
    high = fit_spectrum(
        folder / "g395h_jades_gn_68797_broad.csv",
        5.0398,
        resolving_power=folder / "jwst_nirspec_g395h_disp.fits",
    )
    assert high.detected and high.broad_sigma_kms[1] == pytest.approx(1300, rel=0.05)


def test_gn_58441_is_not_broad_and_a_line_in_the_detector_gap_is_refused(reference_data):
    folder = reference_data / "spectra"
    narrow = fit_spectrum(folder / "g395h_jades_gn_58441_narrow.csv", 5.9688, resolving_power=2700)
    assert not narrow.detected and narrow.delta_bic < 0
    assert narrow.sigma_single_kms == pytest.approx(66, abs=5)
    with pytest.raises(InputError, match="falls in a gap"):
        fit_spectrum(next(folder.glob("jades_009422_*")), 5.943)
