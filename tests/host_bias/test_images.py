"""Campaigns on images: from a table of mosaics to masses and a report."""

import shutil

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits

import farm
from farm import InputError
from farm.campaign.files import read_job
from farm.imaging.correct import corrections
from farm.imaging.mocks.settings import HostBiasSettings
from farm.settings import validate
from farm.testing import check_job
from tests.host_bias.mosaics import flux, source, write_mosaic
from tests.host_bias.toys import TARGET

STARS = [(40, 40), (200, 40), (40, 200), (200, 200)]
QUICK = {"kind": "host-bias", "seed": 1, "min_ess": 50}
TABLE = """name,z,image,x,y,size,filter
Q,6,red.fits,120,120,2.5,
Q,,blue.fits,120,120,2.5,
Q,,absent.fits,120,120,2.5,F444W
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A quasar with a 22.5 mag host in one band, and none in the other."""
    folder, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(3)
    for name, band, host_mag in (("red", "F356W", 22.5), ("blue", "F150W", None)):
        sources = {place: source(rng, 20) for place in STARS} | {(120, 120): source(rng, 21, host_mag)}
        write_mosaic(folder / f"{name}.fits", 240, sources, rng, band=band)
    for number in (1, 2):
        fits.writeto(folder / f"star{number}.fits", rng.normal(source(rng, 19), 0.5))
    (folder / "quasars.csv").write_text(TABLE)
    return folder


@pytest.fixture(scope="module")
def store(folder):
    job = QUICK | {"galaxies": 20, "min_galaxies": 20, "targets": str(folder / "quasars.csv")}
    outcome = farm.run(job, folder / "hosts.zarr", workers=0, quiet=True)
    assert outcome.ok, outcome.failures
    return outcome.store


def target(folder, **changes):
    return {"name": "Q", "z": 6, "image": str(folder / "red.fits"), "xy": [120, 120], "size": 2.5} | changes


def field(folder, **changes):
    job = read_job(QUICK | {"targets": [target(folder, **changes)]})
    return job.field(job.settings.targets[0])


def test_the_measurement_is_fit_hosts_own(store, folder):
    fit = farm.fit_host(folder / "red.fits", xy=(120, 120), size=2.5, min_ess=50)
    red = corrections(store)[0]
    assert (red.target, red.measured) == ("Q F356W", pytest.approx(fit.host_mag[1], abs=1e-6))
    assert xr.open_zarr(store, group="images").host_mag[0].values == pytest.approx(fit.host_mag, abs=1e-6)
    low, middle, high = red.corrected
    assert abs(middle - 22.5) < high - low < 0.8
    assert farm.correct(store, "Q F356W").corrected == pytest.approx(red.corrected)


def test_a_host_that_is_not_there_is_a_limit(store):
    blue = corrections(store)[1]
    assert (blue.category, blue.is_limit) == ("D", True)
    assert 22 < blue.limit < blue.measured + 0.01
    chance = xr.open_zarr(store, group="magnitudes").p_detect[1].dropna("mag").values
    assert chance[0] > 0.6 and chance[-1] < 0.1


def test_an_unusable_image_stops_nothing(store):
    absent = corrections(store)[2]
    assert absent.posterior is None and "absent.fits does not exist" in absent.message
    with pytest.raises(InputError, match="does not exist"):
        farm.correct(store, "Q F444W")
    masses = farm.fit_sed(store)
    assert sorted(masses["Q"].filters) == ["F150W", "F356W"] and 9.5 < masses["Q"].log_mstar[1] < 12
    assert any("absent.fits" in note for note in masses.notes)


def test_the_report_shows_fits_and_survives_their_files(store, folder, tmp_path):
    stems = {path.stem for path in farm.report(store, tmp_path / "whole").figures}
    assert {"fit_1", "fit_2", "detections", "mock"} <= stems
    hidden = [shutil.move(folder / name, tmp_path / name) for name in ("red.fits", "blue.fits")]
    try:
        farm.report(store, tmp_path / "moved")
    finally:
        for path in hidden:
            shutil.move(path, folder)
    assert "whose fit cannot be drawn" in next((tmp_path / "moved").glob("*.html")).read_text("utf-8")


def test_a_mended_image_is_measured_again(folder, tmp_path):
    late = target(folder, name="late", filter="F356W", image=str(tmp_path / "late.fits"))
    job = QUICK | {"galaxies": 1, "targets": [target(folder), late]}
    (tmp_path / "late.fits").write_text("not yet downloaded")
    assert farm.run(job, tmp_path / "s.zarr", workers=0, quiet=True).ok
    assert xr.open_zarr(tmp_path / "s.zarr", group="images").usable.values.tolist() == [True, False]
    shutil.copy(folder / "red.fits", tmp_path / "late.fits")
    assert farm.run(job, tmp_path / "s.zarr", workers=0, quiet=True).computed == 2
    assert xr.open_zarr(tmp_path / "s.zarr", group="images").usable.values.all()


def test_the_contract(folder, tmp_path):
    check_job(QUICK | {"galaxies": 2, "targets": [target(folder, psf=str(folder / "star*.fits"))]}, tmp_path)


def test_a_mock_has_the_quasars_light_and_noise_and_the_other_stars_psf(folder):
    planting = field(folder, mag_range=[22, 22])
    planted, measured = planting.trial(1, np.random.default_rng(0))
    mock = planted.observation
    assert planted.inputs["sky_psf"] == 1 and len(mock.psf.stars) == len(STARS) - 1
    others = planting.fit.band.psf_without(1)
    assert np.array_equal(mock.psf.sampled.image, others.sampled.image)
    assert mock.image.sum() == pytest.approx(flux(21) + flux(22), rel=0.03)
    assert np.std(mock.image[:6]) == pytest.approx(0.5, rel=0.2)
    assert measured.detected and measured.fit["quasar_x"][1] == pytest.approx(mock.centre[0], abs=0.1)


def test_one_star_is_never_planted_on(folder, tmp_path):
    lone = target(folder, psf=str(folder / "star1.fits"))
    job = QUICK | {"galaxies": 10, "min_galaxies": 10, "targets": [lone]}
    outcome = farm.run(job, tmp_path / "s.zarr", workers=0, quiet=True)
    assert (xr.open_zarr(outcome.store).sky_psf == -1).all()
    [row], [result] = outcome.summary, corrections(outcome.store)
    assert (row["psf_error"], row["category"]) == ("allowance", "B") and "allowance" in row["doubt"]
    assert np.ptp(result.corrected) / 2 > result.measured_err
    assert result.corrected[1] == pytest.approx(22.5, abs=np.ptp(result.corrected))


def test_the_hst_quasar(reference_data, tmp_path):
    from validation.host_images import hst_target

    job = QUICK | {"galaxies": 10, "min_galaxies": 10, "targets": [hst_target(reference_data)]}
    [result] = corrections(farm.run(job, tmp_path / "s.zarr", workers=0, quiet=True).store)
    assert (result.target, result.category) == ("J0005-0006 F125W", "D") and 20.5 < result.limit < 23.5


def targets_of(text, folder):
    (folder / "in").mkdir(exist_ok=True)
    (folder / "in/t.csv").write_text(text, encoding="utf-8")
    return validate(HostBiasSettings, QUICK | {"targets": "in/t.csv"}, folder=folder)


def test_positions_with_decimal_commas(tmp_path):
    [read] = targets_of("name;z;filter;image;ra;dec\na;6,4;F356W;a.fits;339,1;-0,5\n", tmp_path).targets
    assert (read.z, read.radec) == (6.4, [339.1, -0.5])


def test_a_tables_options_and_its_own_folder(tmp_path):
    settings = targets_of(
        "Name,Redshift,Band,Image,PSF,stars,err,RA,Dec,ZP,sersic_index,host_mag,quasar_mag,exposure_s\n"
        "a,6,jwst_f770w,a.fits[SCI],s1.fits; s2.fits,,0.02,22:36:44.58,+00:32:56.9,28.9,free,,,\n"
        "b,5,F356W,,,,,,,,,23.1±0.2,21,3000\n"
        'a,,F160W,/b.fits,,"10,20;30,40",e.fits,339.1,-0.5,,4,,,\n',
        tmp_path,
    )
    first, typed, last = settings.targets
    assert (first.label, first.image, first.error) == ("a F770W", f"{tmp_path}/in/a.fits[SCI]", 0.02)
    assert first.psf == [f"{tmp_path}/in/s1.fits", f"{tmp_path}/in/s2.fits"]
    assert (first.radec, first.zeropoint, first.sersic_index) == (
        ["22:36:44.58", "+00:32:56.9"],
        28.9,
        "free",
    )
    assert (typed.label, typed.host_mag) == ("b F356W", 23.1)
    assert (last.z, last.radec, last.stars, last.image) == (6, [339.1, -0.5], ["10,20", "30,40"], "/b.fits")
    assert (settings.galaxies, settings.truth) == (80, "mag_input")
    assert validate(HostBiasSettings, settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,z,filter,image,zeropiont\na,6,F356W,a.fits,28", "did you mean zeropoint"),
        ("name,z,filter,image,host_mag\na,6,F356W,a.fits,23", "both an image and a host_mag"),
        ("name,z,filter,image\na,,F356W,a.fits", "z is missing"),
        ("name,z,filter,image\na,6,F356W,a.fits\na,6,F356W,b.fits", "listed 2 times"),
        ("name,z,filter,image\na,6,F356W,a.fits\na,6,F444W,", "host_mag"),
        ("name,z,filter,image,x,y\na,6,F356W,a.fits,3,", "xy"),
    ],
)
def test_a_bad_table_is_refused(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        targets_of(text, tmp_path)


@pytest.mark.parametrize(
    ("own", "job", "message"),
    [
        ({"host_mag": 23}, {}, "takes no host_mag"),
        ({"radec": [1, 2]}, {}, "only one of xy, radec"),
        ({"zero_point": 1}, {}, "zeropoint"),
        ({}, {"truth": "mag_truth"}, "mag_input"),
        ({}, {"psf": {"star_mag": 18}}, "without an image"),
    ],
)
def test_what_would_be_ignored_is_refused(own, job, message, folder):
    with pytest.raises(InputError, match=message):
        validate(HostBiasSettings, QUICK | job | {"targets": [target(folder, **own)]})


def test_an_unreadable_image_without_a_filter_keeps_its_label(folder):
    settings = validate(HostBiasSettings, QUICK | {"targets": [target(folder, image="/absent.fits")]})
    assert validate(HostBiasSettings, settings.model_dump(mode="json")) == settings


def test_one_name_has_one_redshift_and_a_filter_is_needed(folder):
    with pytest.raises(InputError, match="one z"):
        validate(
            HostBiasSettings, QUICK | {"targets": [target(folder, filter="F770W"), TARGET | {"name": "Q"}]}
        )
    with pytest.raises(InputError, match="names no filter"):
        validate(HostBiasSettings, QUICK | {"targets": [target(folder, image=str(folder / "star1.fits"))]})
