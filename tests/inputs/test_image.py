import tracemalloc

import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from farm.errors import InputError
from farm.inputs.images.stamp import read_stamp

IMAGE = np.random.default_rng(0).normal(size=(40, 50)).astype(np.float32)
ERROR = np.full(IMAGE.shape, 2, dtype=np.float32)
PLAIN = {"zeropoint": 28, "pixel_scale_arcsec": 0.03}
IN_A_FOLDER = settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def saved(path, image=IMAGE, **cards):
    fits.writeto(path, image, fits.Header(cards), overwrite=True)
    return path


def with_extensions(path, kind=fits.ImageHDU, cards=None, **images):
    hdus = [fits.PrimaryHDU(header=fits.Header(cards or {})), *(kind(v, name=k) for k, v in images.items())]
    fits.HDUList(hdus).writeto(path, overwrite=True)
    return path


def sky_header(scale=0.03, turn=0.7):
    cos, sin = scale / 3600 * np.cos(turn), scale / 3600 * np.sin(turn)
    cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 339.18, "CRVAL2": -0.55}
    return cards | {"CRPIX1": 20, "CRPIX2": 9, "CD1_1": -cos, "CD1_2": sin, "CD2_1": sin, "CD2_2": cos}


def lossless(image, name):
    return fits.CompImageHDU(image, name=name, compression_type="GZIP_2", quantize_level=0)


def test_every_layout_gives_the_same_stamp(tmp_path):
    ways = [
        (IMAGE, {"error": ERROR}),
        (IMAGE.astype(">f8"), {"weight": ERROR.astype("<f4") ** -2}),
        (saved(tmp_path / "a.fits"), {"error": saved(tmp_path / "e.fits.gz", ERROR.astype(np.uint16))}),
        (saved(tmp_path / "b [1].fits.gz", IMAGE[None, None]), {"error": ERROR}),
        (with_extensions(tmp_path / "c.fits", WHT=ERROR * 99, SCI=IMAGE, ERR=ERROR), {}),
        (with_extensions(tmp_path / "d.fits.gz", SCI=IMAGE, WHT=ERROR**-2), {}),
        (with_extensions(tmp_path / "f.fits.fz", lossless, SCI=IMAGE, ERR=ERROR), {}),
        (tmp_path / "c.fits", {"error": tmp_path / "c.fits"}),
        (f"{tmp_path}/c.fits[2]", {"weight": f"{tmp_path}/d.fits.gz[wht]"}),
    ]
    for source, noise in ways:
        stamp = read_stamp(source, **noise, **PLAIN, xy=(31, 21), size_arcsec=0.63)
        np.testing.assert_array_equal(stamp.image, IMAGE[10:31, 20:41])
        assert stamp.origins["noise"] == "no map" or np.all(stamp.variance == 4)
        assert stamp.image.dtype.isnative
        assert stamp.position == (10, 10)


def test_a_named_science_extension_keeps_its_own_errors_and_mask(tmp_path):
    hdus = [fits.PrimaryHDU()]
    for chip in (1, 2):
        planes = {"SCI": IMAGE * chip, "ERR": ERROR * chip, "MASK": (chip < IMAGE).astype(np.uint8)}
        hdus += [fits.ImageHDU(plane, name=name, ver=chip) for name, plane in planes.items()]
    fits.HDUList(hdus).writeto(path := tmp_path / "chips.fits")
    for extension, chip in (("1", 1), ("4", 2), ("SCI,1", 1), ("sci, 2", 2)):
        stamp = read_stamp(f"{path}[{extension}]", **PLAIN)
        np.testing.assert_array_equal(stamp.image, IMAGE * chip)
        np.testing.assert_array_equal(stamp.variance, np.where(chip < IMAGE, np.nan, 4 * chip**2))
    with pytest.raises(InputError, match="2 of these"):
        read_stamp(f"{path}[SCI]", **PLAIN)


@pytest.mark.parametrize(
    ("cards", "zeropoint"),
    [
        ({"BUNIT": "MJy/sr"}, 27.462),  # as the CEERS team gives it for 0.04″
        ({"BUNIT": "MJY/SR"}, 27.462),
        ({"BUNIT": "MJy sr-1"}, 27.462),
        ({"BUNIT": "nJy"}, 31.4),
        ({"BUNIT": "nJy/pixel"}, 31.4),
        ({"BUNIT": "mJy"}, 16.4),
        ({"BUNIT": "uJy / arcsec2"}, 23.9 - 5 * np.log10(0.04)),
        ({"BUNIT": "10.0*nanoJansky", "ZP": 28.9}, 28.9),
        ({"BUNIT": "nanomaggy"}, 22.5),
        ({"BUNIT": "ADU", "MAGZPT": 25.1}, 25.1),
        ({"BUNIT": "ELECTRONS/S", "PHOTFLAM": 2.2483504e-20, "PHOTPLAM": 12486.069}, 26.230),
        ({"BUNIT": "ELECTRONS", "PHOTFNU": 1.1692158e-07, "EXPTIME": 100}, 31.230),
        ({"BUNIT": "e-", "PHOTFNU": 1.1692158e-07, "EXPTIME": 100}, 31.230),
        ({"BUNIT": "electron / s", "PHOTFNU": 1.1692158e-07, "EXPTIME": 100}, 26.230),
        ({"PHOTFNU": 1.1692158e-07, "EXPTIME": 100}, 26.230),
    ],
)
def test_zero_points(tmp_path, cards, zeropoint):
    path = saved(tmp_path / "a.fits", **cards, **sky_header(0.04))
    stamp = read_stamp(path, error=ERROR)
    assert (stamp.zeropoint, stamp.pixel_scale_arcsec) == pytest.approx((zeropoint, 0.04), abs=1e-3)
    assert read_stamp(path, error=ERROR, zeropoint=20).zeropoint == 20


def test_a_given_pixel_scale_also_converts_surface_brightness(tmp_path):
    path = saved(tmp_path / "a.fits", BUNIT="MJy/sr", **sky_header(0.04))
    assert read_stamp(path, error=ERROR, pixel_scale_arcsec=0.02).zeropoint == pytest.approx(28.967, abs=1e-3)


def test_arrays_bring_their_units_and_masks_and_are_left_alone():
    stamp = read_stamp(IMAGE * units.uJy, error=ERROR, pixel_scale_arcsec=0.03)
    assert stamp.zeropoint == pytest.approx(23.9)
    error = ERROR.astype(float)
    stamp = read_stamp(np.ma.masked_greater(IMAGE, 2), error=error, **PLAIN)
    np.testing.assert_array_equal(np.isnan(stamp.variance), IMAGE > 2)
    np.testing.assert_array_equal(error, ERROR)


@pytest.mark.parametrize("kind", ["error", "weight"])
def test_unusable_pixels_are_masked(kind):
    image, noise, mask = IMAGE.copy(), ERROR.copy(), np.zeros(IMAGE.shape, dtype=int)
    image[0, :2], noise[0, 2:6], mask[0, 6:8] = (np.nan, np.inf), (0, -1, np.nan, np.inf), (1, 7)
    stamp = read_stamp(image, mask=mask, **{kind: noise}, **PLAIN)
    assert np.flatnonzero(np.isnan(stamp.variance)).tolist() == list(range(8))


@IN_A_FOLDER
@given(x=st.floats(0.6, 50.4), y=st.floats(0.6, 40.4), side=st.integers(30, 70), by_sky=st.booleans())
def test_a_stamp_is_where_it_was_asked_for(tmp_path, x, y, side, by_sky):
    path = saved(tmp_path / "a.fits", BUNIT="nJy", **sky_header())
    radec = tuple(map(float, WCS(sky_header()).all_pix2world(x, y, 1)))
    where = {"radec": radec} if by_sky else {"xy": (x, y)}
    stamp = read_stamp(path, error=ERROR, size_arcsec=side * 0.03, **where)
    assert stamp.in_image(*stamp.position) == pytest.approx((x, y), abs=1e-4)
    (left, bottom), (height, width) = stamp.corner, stamp.image.shape
    np.testing.assert_array_equal(stamp.image, IMAGE[bottom : bottom + height, left : left + width])


def test_sexagesimal_positions(tmp_path):
    path = saved(tmp_path / "a.fits", BUNIT="nJy", **sky_header())
    for radec in [("22:36:43.2", "-00:33:00"), ("22h36m43.2s", "-0d33m00s"), ("339.18", "-0.55")]:
        stamp = read_stamp(path, error=ERROR, radec=radec)
        assert stamp.in_image(*stamp.position) == pytest.approx((20, 9), abs=1e-3)


def test_a_mosaic_is_cut_without_being_loaded(tmp_path):
    header = fits.PrimaryHDU(IMAGE).header
    header.update(NAXIS1=10_000, NAXIS2=10_000)
    header.tofile(path := tmp_path / "mosaic.fits")
    with path.open("r+b") as file:  # sparse: one row of ones in 400 MB of zeros
        file.seek(2880 + 4 * 10_000 * 7000)
        file.write(np.ones(10_000, dtype=">f4").tobytes())
        file.truncate(2880 * (2 + 4 * 10**8 // 2880))
    (weight := tmp_path / "weight.fits").hardlink_to(path)
    tracemalloc.start()
    stamp = read_stamp(path, weight=weight, xy=(5000, 7001), **PLAIN)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert stamp.image[100].sum() == stamp.image.sum() == 201
    assert peak < 40e6
    with pytest.raises(InputError, match="--xy or --radec"):
        read_stamp(path, weight=weight, **PLAIN)
    with pytest.raises(InputError, match="15 to 1024"):
        read_stamp(path, weight=weight, xy=(5000, 5000), size_arcsec=31, **PLAIN)


@pytest.mark.parametrize(
    ("cards", "options", "cause"),
    [
        ({}, {"zeropoint": None}, "no zero point"),
        ({"BUNIT": "DN/s"}, {"zeropoint": None}, "not a flux density"),
        ({"BUNIT": "nano-Jansky", "PHOTFNU": 1e-7}, {"zeropoint": None}, "no zero point"),
        ({"BUNIT": "erg/s/cm2/Angstrom", "PHOTFNU": 1e-7}, {"zeropoint": None}, "no zero point"),
        ({"BUNIT": "nJy", "MAGZPT": 28.0}, {"zeropoint": None}, "but MAGZPT"),
        ({}, {"pixel_scale_arcsec": None}, "no pixel scale"),
        (
            {"CDELT1": 1e-5, "CDELT2": 1e-5, "PC1_1": -0.6, "PC2_2": 0.6},
            {"pixel_scale_arcsec": None},
            "ambig",
        ),
        ({"CDELT1": 1e-5, "CDELT2": 2e-5}, {"pixel_scale_arcsec": None}, "not square"),
        ({}, {"zeropoint": np.nan}, "--zeropoint is nan"),
        ({}, {"pixel_scale_arcsec": -1}, "--pixel-scale is -1"),
        ({}, {"error": -1.0}, "positive number"),
        ({}, {"variance": 4.0}, "--error or --variance, not both"),
        ({}, {"weight": ERROR}, "not both"),
        ({}, {"error": ERROR.T}, "40 × 50 pixels"),
        ({}, {"error": IMAGE}, "swapped"),
        ({}, {"error": 0 * ERROR}, "every pixel"),
        ({}, {"error": "absent.fits"}, "does not exist"),
        ({}, {"mask": ERROR[1:]}, "mask must match"),
        ({}, {"mask": "regions.reg"}, "region file"),
        ({}, {"xy": (51, 3)}, "outside"),
        ({}, {"xy": (np.nan, 3)}, "outside"),
        ({}, {"radec": (10, 10)}, "no usable world coordinates"),
        (sky_header(), {"radec": (339.2, 0.55)}, "outside"),
        (sky_header(), {"radec": ("north", "1")}, "neither degrees"),
    ],
)
def test_refusals_name_the_cause(tmp_path, cards, options, cause):
    with pytest.raises(InputError, match=cause):
        read_stamp(saved(tmp_path / "a.fits", **cards), **{"error": ERROR, **PLAIN, **options})


def test_maps_of_the_wrong_kind_or_unit_are_refused(tmp_path):
    both = with_extensions(tmp_path / "a.fits", SCI=IMAGE, WHT=ERROR)
    with pytest.raises(InputError, match="holds weights"):
        read_stamp(both, error=f"{both}[WHT]", **PLAIN)
    image, error = saved(tmp_path / "b.fits", BUNIT="nJy"), saved(tmp_path / "c.fits", ERROR, BUNIT="MJy/sr")
    with pytest.raises(InputError, match="differ in BUNIT"):
        read_stamp(image, error=error, **PLAIN)


@IN_A_FOLDER
@given(data=st.data(), ending=st.sampled_from([".fits", ".fits.gz"]))
def test_a_file_that_is_cut_short_is_refused_or_read_right(tmp_path, data, ending):
    path = with_extensions(tmp_path / f"a{ending}", SCI=IMAGE, ERR=ERROR)
    whole = path.read_bytes()
    path.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    try:
        stamp = read_stamp(path, **PLAIN)
    except InputError as error:
        assert path.name in str(error)
    else:
        np.testing.assert_array_equal(stamp.image, IMAGE)
        assert stamp.origins["noise"] == "no map" or np.all(stamp.variance == 4)


@IN_A_FOLDER
@given(place=st.integers(0, 1400), byte=st.integers(0, 255))
def test_a_damaged_header_never_crashes_the_reader(tmp_path, place, byte):
    path = saved(tmp_path / "a.fits", BUNIT="nJy", **sky_header())
    damaged = bytearray(path.read_bytes())
    damaged[place // 30 % 17 * 80 + place % 30] = byte
    path.write_bytes(damaged)
    try:
        assert np.isfinite(read_stamp(path, error=ERROR).zeropoint)
    except InputError as error:
        assert path.name in str(error)


def test_a_grizli_mosaics_stale_zero_point_is_passed_over(tmp_path):
    cards = {"ZP": 26.53, "PHOTFNU": 1e-8, "OPHOTFNU": 8.9e-8, "PHOTFLAM": 1.4e-21, "PHOTPLAM": 44036.7}
    for unit in ({"BUNIT": "10.0*nanoJansky"}, {}):
        stamp = read_stamp(saved(tmp_path / "a.fits", **cards, **unit), pixel_scale_arcsec=0.04)
        assert stamp.zeropoint == pytest.approx(28.9)


def test_noise_may_be_one_number_a_variance_or_absent():
    for options in ({"error": 2}, {"variance": 4.0}, {"variance": ERROR**2}):
        stamp = read_stamp(IMAGE, **options, **PLAIN)
        assert (stamp.relative, np.unique(stamp.variance)) == (False, 4)
    with_gap = np.where(np.arange(50) < 5, 0, IMAGE)
    stamp = read_stamp(with_gap, **PLAIN)
    assert stamp.relative
    assert np.array_equal(np.isnan(stamp.variance), with_gap == 0)
    assert stamp.pixel_noise == pytest.approx(1, rel=0.1)


def test_the_compass_follows_the_world_coordinates(tmp_path):
    stamp = read_stamp(saved(tmp_path / "a.fits", **sky_header(turn=0.7)), zeropoint=28)
    east, north = stamp.world.compass(20, 20).T
    assert (*east, *north) == pytest.approx([-np.cos(0.7), np.sin(0.7), np.sin(0.7), np.cos(0.7)], abs=1e-4)
