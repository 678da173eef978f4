import tomllib

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

import farm
from farm.errors import InputError
from farm.imaging.observed.export import describe_target, targets_entry
from tests.command import farm_command, farm_json, refusal
from tests.imaging.observations import SKY_NJY, airy_camera, njy, observe
from validation import real_images

CAMERA, SHAPE, XY = airy_camera(), (80, 91), (46.3, 38.6)
NAME = 'J1 "a"\\b\n[[targets]] $x^ é'


def scene(host_mag=23.5, quasar_mag=22, seed=0, **form):
    light = CAMERA.draw(
        SHAPE, XY, quasar_mag, host_mag, 0.18, **{"axis_ratio": 0.6, "angle_deg": 120, **form}
    )
    return observe(light, np.random.default_rng(seed))


def fit(image, error, psf=CAMERA.psf, **options):
    return farm.fit_host(image, psf, error=error, **{**CAMERA.options, "min_ess": 400, **options})


def holds(points, truth, sigmas=3.5):
    return abs(points[1] - truth) < sigmas * (points[2] - points[0]) / 2


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A pipeline-like mosaic in MJy/sr, with the scene far from its middle, and an oversampled PSF."""
    folder = tmp_path_factory.mktemp("host")
    cards = {"BUNIT": "MJy/sr", "CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 10.0, "CRVAL2": -30.0}
    cards |= {"CRPIX1": 1101 + XY[0], "CRPIX2": 201 + XY[1], "CD1_1": -0.031 / 3600, "CD2_2": 0.031 / 3600}
    njy_per_unit = 1e15 * np.radians(0.031 / 3600) ** 2
    hdus = [fits.PrimaryHDU(header=fits.Header({"FILTER": "F356W", "PUPIL": "CLEAR", "EFFEXPTM": 3100.0}))]
    for name, plane in zip(("SCI", "ERR"), scene(), strict=True):
        padded = np.pad(plane / njy_per_unit, [(200, 20), (1100, 9)], constant_values=np.nan)
        hdus.append(fits.ImageHDU(padded.astype(">f4"), fits.Header(cards), name=name))
    fits.HDUList(hdus).writeto(folder / "mosaic.fits.gz")
    fits.writeto(
        folder / "psf.fits", 7 * np.pad(CAMERA.psf, [(0, 9), (4, 0)]), fits.Header({"PIXELSCL": 0.00775})
    )
    return folder


def test_a_known_scene_is_recovered_and_repeats_exactly():
    result = fit(*scene())
    truths = {
        "host_mag": 23.5,
        "quasar_mag": 22,
        "r_eff_arcsec": 0.18,
        "axis_ratio": 0.6,
        "position_angle": 120,
    }
    for name, truth in (truths | {"quasar_x": XY[0] + 1, "host_y": XY[1] + 1, "sky": 0}).items():
        assert holds(getattr(result, name), truth), name
    assert (result.host_detected, result.host_mag_limit, result.flags) == (True, None, [])
    assert (result.noise_factor, result.neighbour_pixels) == (1, 0)
    assert result.ess >= 400
    assert fit(*scene()).summary() == result.summary()


@pytest.mark.parametrize("zeropoint", [8.9, 25.0, 48.0])
def test_units_and_the_sky_change_nothing(zeropoint):
    (image, error), unit = scene(), njy(zeropoint)
    other = fit((image + 300) / unit, error / unit, zeropoint=zeropoint)
    assert other.host_mag == pytest.approx(fit(image, error).host_mag, abs=0.003)


def test_a_bright_galaxy_without_a_quasar_and_with_a_free_index():
    result = fit(*scene(19, None, index=2.5), quasar=False, sersic_index="free")
    assert result.host_mag[1] == pytest.approx(19, abs=0.01)
    assert result.sersic_index[1] == pytest.approx(2.5, rel=0.03)
    assert (result.host_detected, result.quasar_mag) == (True, None)


def test_a_neighbour_is_kept_out_of_the_host():
    image, error = scene()
    image += CAMERA.draw(SHAPE, (70, 50), None, 23, 0.1)
    assert fit(image, error).host_mag[1] == pytest.approx(23.5, abs=0.03)
    assert abs(fit(image, error, mask_neighbours=False).host_mag[1] - 23.5) > 0.05


@pytest.mark.parametrize("quasar_mag", [22, None])
def test_no_host_gives_a_limit(quasar_mag):
    result = fit(*scene(None, quasar_mag), quasar=quasar_mag is not None)
    assert not result.host_detected
    assert "delta_chi2" in result.failed_tests
    assert 26 < result.host_mag_limit < 30
    if quasar_mag:
        (entry,) = tomllib.loads(targets_entry(result, "Q", 6, "f356w", 3100))["targets"]
        assert (entry["is_limit"], entry["host_mag"]) == (True, round(result.host_mag_limit, 3))


def test_a_host_that_one_of_the_psfs_does_without_is_not_detected():
    result = fit(*scene(None), psf=[airy_camera(0.11).psf, CAMERA.psf])
    assert not result.host_detected


def test_a_noisy_stars_weights_account_for_its_noise():
    rng, star = np.random.default_rng(1), CAMERA.draw((41, 41), (20.3, 19.8), 22)
    star, star_error = observe(star, rng)
    options = {"psf": star, "psf_oversampling": 1}
    assert "psf_mismatch" in fit(*scene(None, 20), preset="berger", **options).flags
    weighted = fit(*scene(None, 20), psf_error=star_error, **options)
    assert "psf_mismatch" not in weighted.flags
    assert not weighted.host_detected


def test_errors_that_are_too_small_are_widened_and_too_large_are_flagged():
    image, error = scene()
    widened = fit(image, error / 10)
    assert widened.noise_factor == pytest.approx(10, rel=0.15)
    assert widened.host_mag == pytest.approx(fit(image, error).host_mag, abs=0.004)
    assert "errors_too_large" in fit(image, error * 5).flags


def test_sky_in_a_psf_is_flagged_or_refused():
    star = np.pad(CAMERA.draw((41, 41), (20, 20), 22), 30)

    def with_sky(share):
        return fit(*scene(), psf=star + share * star.mean(), psf_oversampling=1)

    assert ["psf_sky" in with_sky(share).flags for share in (-0.1, 0, 0.3)] == [True, False, True]
    with pytest.raises(InputError, match="over-subtracted, by 43%"):
        with_sky(-0.3)


def _hole(image):
    image = image.copy()
    image[35:43, 43:51] = np.nan
    return image


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (_hole, {}, "fully masked"),
        (np.zeros_like, {}, "no peak"),
        (np.negative, {}, "no peak"),
        (np.copy, {"sersic_index": 9}, "sersic_index = 9"),
        (np.copy, {"size_range": (0.5, 0.1)}, "semi_axis_arcsec"),
        (np.copy, {"psf_oversampling": 0}, "check both scales"),
        (np.copy, {"psf": [CAMERA.psf] * 2, "psf_error": CAMERA.psf}, "each of the 2"),
        (np.copy, {"seed": -1}, "seed = -1"),
    ],
)
def test_bad_input_gets_a_message(change, options, cause):
    image, error = scene()
    with pytest.raises(InputError, match=cause):
        fit(change(image), error, **options)


def test_the_command_cuts_a_mosaic_and_writes_everything(files, tmp_path):
    outputs = {
        "chain": "c.ecsv",
        "model": "m.fits",
        "residual": "r.fits",
        "figure": "f.png",
        "corner": "c.pdf",
    }
    words = [word for option, name in outputs.items() for word in (f"--{option}", tmp_path / name)]
    inputs = [files / "mosaic.fits.gz", "--psf", files / "psf.fits", "--radec", 10, -30]
    result = farm_json("fit-host", *inputs, *words, "--target", NAME, "--z", 6.4)
    assert result["host_mag"] == pytest.approx(fit(*scene()).host_mag, abs=0.003)
    assert result["quasar_x"][1] == pytest.approx(1101 + XY[0], abs=0.02)
    assert np.median(Table.read(tmp_path / "c.ecsv")["host_mag"]) == pytest.approx(result["host_mag"][1])
    quasar, header = fits.getdata(tmp_path / "m.fits", "QUASAR", header=True)
    assert header["MAGZPT"] - 2.5 * np.log10(quasar.sum()) == pytest.approx(22, abs=0.02)
    peak = np.unravel_index(quasar.argmax(), quasar.shape)
    assert WCS(header).all_world2pix(10, -30, 0) == pytest.approx(peak[::-1], abs=0.5)
    with fits.open(tmp_path / "r.fits") as hdus:
        assert np.nanstd(hdus["RESIDUAL"].data / hdus["ERR"].data) == pytest.approx(1, abs=0.03)
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "c.pdf").read_bytes().startswith(b"%PDF")


def test_the_printed_entry_is_a_campaigns_target(files):
    from farm.imaging.job import HostBiasJob
    from farm.settings import validate

    inputs = [files / "mosaic.fits.gz", "--psf", files / "psf.fits", "--xy", 1146, 240]
    text = farm_command("fit-host", *inputs, "--target", "J1 $x", "--z", 6.4).stdout
    assert "from BUNIT = MJy/sr" in text
    job = tomllib.loads('kind = "host-bias"\nseed = 1\n' + text)
    (target,) = validate(HostBiasJob.Settings, job).targets
    assert (target.name, target.filter, target.exposure_s) == ("J1 $x", "F356W", 3100)
    assert (target.host_mag, target.sky_rms_njy) == pytest.approx((23.5, SKY_NJY), abs=0.02)


@pytest.mark.parametrize(
    ("words", "cause"),
    [([], "needs --filter"), (["--filter", "F125W", "--exposure", 3100], "cannot simulate F125W")],
)
def test_an_entry_that_cannot_be_written_is_refused_before_the_fit(files, words, cause):
    unfittable = [files / "psf.fits", "--psf", files / "absent.fits"]
    assert cause in refusal("fit-host", *unfittable, "--target", "Q", "--z", 6, *words)


def test_niriss_is_not_simulated_as_nircam():
    with pytest.raises(InputError, match="F150W of NIRISS"):
        describe_target({"INSTRUME": "NIRISS", "PUPIL": "F150W"}, True, "Q", 6, "F150W", 3100)


def test_any_name_stays_text_in_the_entry():
    (entry,) = tomllib.loads(targets_entry(fit(*scene()), NAME, 6, "F356W", 3100))["targets"]
    assert entry["name"] == NAME


def test_the_command_refuses_bad_files_and_never_overwrites_an_input(files, tmp_path):
    (text := tmp_path / "notes.fits").write_text("<html>404</html>")
    psf, before = files / "psf.fits", (files / "psf.fits").read_bytes()
    assert "notes.fits is not FITS" in refusal("fit-host", text, "--psf", psf)
    assert "is an input" in refusal("fit-host", text, "--psf", f"{psf}[0]", "--model", psf)
    assert ".png" in refusal("fit-host", text, "--psf", psf, "--figure", tmp_path / "a.txt")
    assert psf.read_bytes() == before


@pytest.mark.parametrize("star_weights", [True, False])
def test_j0005_has_no_host_until_one_is_added(reference_data, star_weights):
    bare = real_images.j0005(reference_data, star_weights=star_weights)
    assert not bare.host_detected
    assert "psf_mismatch" in bare.flags
    assert 20.6 < bare.quasar_mag[1] < 21
    assert np.isinf(bare.best.variance[86, 46])  # the companion
    assert real_images.j0005(reference_data, added_host=True, star_weights=star_weights).host_detected


def test_a_quasar_on_the_ceers_galaxy_barely_changes_it(reference_data):
    alone, under = real_images.ceers(reference_data), real_images.ceers(reference_data, 22)
    assert abs(under.host_mag[1] - alone.host_mag[1]) < 0.15
    assert under.host_detected
    assert 1.6 < alone.noise_factor < 2.4
    assert 1.6 < under.noise_factor < 2.4


@pytest.mark.parametrize("quasar_mag", [19.5, 22])
def test_a_mismatched_psf_is_flagged_and_fakes_no_host(reference_data, quasar_mag):
    result = real_images.mismatched_fit(reference_data, quasar_mag, np.random.default_rng(0))
    assert not result.host_detected
    assert "psf_mismatch" in result.flags


def test_a_galfit_image_through_the_command(reference_data, tmp_path):
    fits.writeto(tmp_path / "error.fits", np.full((128, 128), 0.002))
    fits.writeto(tmp_path / "psf.fits", np.pad([[1.0]], 4))
    words = ["--error", "error.fits", "--psf", "psf.fits", "--pixel-scale", 0.06, "--sersic-index", 4]
    image = reference_data / "images/galfit_sersic/gfsim_n4.0.fits.gz"
    result = farm_json("fit-host", image, *words, "--no-quasar", cwd=tmp_path)
    assert result["host_mag"][1] == pytest.approx(21.72, abs=0.01)
    assert result["r_eff_arcsec"][1] == pytest.approx(6.3 * 0.06, rel=0.01)
    assert (result["host_x"][1], result["host_y"][1]) == pytest.approx((64.5, 64.5), abs=0.02)


@pytest.mark.validate
def test_galfits_images_are_recovered(reference_data):
    for row in real_images.galfit(reference_data):
        assert abs(row["mag − 21.72"]) < 0.01, row
        assert abs(row["size error (%)"]) < 1, row
        assert (row["axis ratio"], row["angle"]) == pytest.approx((0.82, 25.35), rel=0.01), row


@pytest.mark.validate
def test_known_scenes_are_unbiased_and_covered():
    rows = real_images.coverage(100)
    for row in rows:
        assert row["error (mag)"] < 0.05, row
        assert abs(row["bias (mag)"]) < 0.01, row
        assert row["magnitude covered"] == pytest.approx(0.683, abs=3 * 0.0465), row
    assert np.mean([row["magnitude covered"] for row in rows]) == pytest.approx(0.683, abs=3 * 0.0176)
