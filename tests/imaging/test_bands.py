"""Several bands in one fit."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

import farm
from farm.errors import InputError
from farm.imaging.fit.registration import Registration
from tests.command import farm_json
from validation import host_bands


def mock(seed=0, **options):
    return host_bands.mock_bands(np.random.default_rng(seed), **options)


def holds(points, truth):
    return abs(points[1] - truth) < 3.5 * (points[2] - points[0]) / 2


def saved(folder, band, turned=False):
    """A band's files with world coordinates; `turned` transposes its pixels and the sky with them."""
    step, middle = band["pixel_scale"] / 3600, len(band["image"]) // 2 + 1
    cards = {"BUNIT": "nJy", "FILTER": band["filter"], "CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"}
    cards |= {"CRVAL1": 10.0, "CRVAL2": -30.0, "CRPIX1": middle, "CRPIX2": middle}
    cards |= {"CD1_2": -step, "CD2_1": step} if turned else {"CD1_1": -step, "CD2_2": step}
    image, error, psf = (band[key].T if turned else band[key] for key in ("image", "error", "psf"))
    paths = [folder / f"{band['filter']}{part}.fits" for part in ("", "_psf")]
    fits.HDUList([fits.PrimaryHDU(image, fits.Header(cards)), fits.ImageHDU(error, name="ERR")]).writeto(
        paths[0]
    )
    fits.writeto(paths[1], psf, fits.Header({"OVERSAMP": band["psf_oversampling"]}))
    return paths


@pytest.mark.parametrize("rotation", [[[0.6, -0.8], [0.8, 0.6]], [[0.6, 0.8], [0.8, -0.6]]])
def test_a_registration_turns_the_centre_and_the_major_axis_alike(rotation):
    registration, angle = Registration(0.5, np.array(rotation), np.log(2)), 0.3
    shape = np.array([-np.sin(angle), np.cos(angle), 3, 1, angle, 2, -1])
    (source,) = registration.sources(shape[None])
    assert source[:4] == pytest.approx([-2 * np.sin(source[4]), 2 * np.cos(source[4]), 3, 1])
    assert registration.shape(source, -1) == pytest.approx(shape)


def test_the_bright_band_lends_the_faint_one_its_shape():
    bands, truth = mock()
    joint, alone = farm.fit_host(bands), farm.fit_host(**bands[1])
    assert holds(joint.r_eff_arcsec, truth["r_eff_arcsec"])
    assert holds(joint.bands["F356W"].host_mag, 24)
    faint = joint.bands["F150W"]
    assert (faint.host_detected, joint.flags) == (True, [])
    assert holds(faint.host_mag, 27)
    assert np.ptp(faint.host_mag) < 0.8 * np.ptp(alone.host_mag)
    assert faint.r_eff_arcsec == pytest.approx(joint.r_eff_arcsec)


def test_a_band_in_which_nothing_shows_gives_a_limit():
    bands, _ = mock(mags=[(22, 24), (None, None)])
    dropout = farm.fit_host(bands).bands["F150W"]
    assert not dropout.host_detected
    assert 27.5 < dropout.host_mag_limit < 30


def test_the_size_may_follow_wavelength():
    bands, truth = mock(size_slope=-0.3, mags=[(22, 23), (23, 24)])
    joint = farm.fit_host(bands, size_slope="free")
    assert holds(joint.size_slope, -0.3)
    assert np.ptp(joint.size_slope) < 0.1
    assert holds(joint.r_eff_arcsec, truth["r_eff_arcsec"])


def test_the_command_follows_each_bands_world_coordinates_and_writes_the_table_for_masses(tmp_path):
    bands, truth = mock(1, mags=[(22, 23.5), (23, 24.5)])
    (red, red_psf), (blue, blue_psf) = saved(tmp_path, bands[0]), saved(tmp_path, bands[1], turned=True)
    outputs = ["--photometry", "p.csv", "--figure", "f.png", "--chain", "c.csv", "--model", "m.fits"]
    inputs = [red, blue, "--psf", red_psf, "--psf", tmp_path / "F150W_p*.fits", "--radec", 10, -30]
    result = farm_json("fit-host", *inputs, "--name", "Q", "--z", 6.4, *outputs, cwd=tmp_path)
    assert holds(result["axis_ratio"], truth["axis_ratio"])
    assert holds(result["bands"]["F150W"]["host_mag"], 24.5)
    assert result["bands"]["F150W"]["position_angle"][1] == pytest.approx(
        (90 - truth["angle_deg"]) % 180, abs=3
    )
    assert str(blue_psf) in [each["source"] for each in result["provenance"]["inputs"]]
    table = Table.read(tmp_path / "p.csv")
    assert (list(table["filter"]), table["host_mag"][0]) == (
        ["F356W", "F150W"],
        result["bands"]["F356W"]["host_mag"][1],
    )
    assert "host_mag_F150W" in Table.read(tmp_path / "c.csv").colnames
    assert fits.getdata(tmp_path / "m_2.fits").shape == (61, 61)


def test_the_result_goes_straight_to_a_stellar_mass():
    pytest.importorskip("bagpipes")
    (mass,) = farm.fit_sed(farm.fit_host(mock()[0], name="Q", z=6.4))
    assert mass.name == "Q"
    assert 9.5 < mass.log_mstar[1] < 11.5


def test_options_that_do_not_fit_the_bands_are_refused():
    bands, _ = mock()
    images = [band["image"] for band in bands]
    with pytest.raises(InputError, match="one --psf for each of the 2"):
        farm.fit_host(images, bands[0]["psf"])
    with pytest.raises(InputError, match="two images are in F356W"):
        farm.fit_host([bands[0], bands[0]])
    with pytest.raises(InputError, match="needs several bands"):
        farm.fit_host(**bands[0], size_slope="free")


def test_the_ceers_galaxy_fits_in_both_bands_at_their_own_scales(reference_data):
    folder, names = reference_data / "images/ceers_10735", ("f356w", "f150w")
    joint = farm.fit_host(
        [folder / f"{name}.fits" for name in names],
        [reference_data / f"psf/ceers_hybrid_{name.upper()}.fits" for name in names],
        error=[folder / f"{name}_err.fits" for name in names],
        zeropoint=[27.462, 28.967],
        pixel_scale=[0.04, 0.02],
        filter=names,
        quasar=False,
    )
    assert all(fit.host_detected for fit in joint.bands.values())
    assert joint.bands["F356W"].host_mag[1] == pytest.approx(22.63, abs=0.15)
    assert 0.135 < joint.r_eff_arcsec[1] < 0.33  # the sizes that the two bands give alone
    assert "unconverged" not in joint.flags


@pytest.mark.validate
def test_joint_fits_cover_the_truth_in_every_band():
    for row in host_bands.coverage(300):
        assert 0.63 <= row["covered"] <= 0.73, row
