"""Stars from the field: finding them, refusing the bad ones, and cutting them out."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

import farm
from farm.errors import InputError
from farm.imaging.observed.band import Band, load_band
from farm.imaging.settings import HostFitSettings
from tests.command import farm_json
from tests.imaging.observations import airy_camera, njy, observe

CAMERA, CUT = airy_camera(size=320), (81, 81)
QUASAR, SKY_NJY = (300.3, 300.6), 40.0
GOOD = {
    (100.2, 90.7): 20.0,
    (500.5, 110.1): 21.0,
    (95.8, 480.4): 22.0,
    (480.1, 505.5): 20.5,
    (300.4, 80.2): 21.5,
}
BAD = {
    "saturated": (90.0, 290.0),
    "clipped": (520.0, 300.0),
    "binary": (200.0, 190.0),
    "close binary": (400.0, 190.0),
    "galaxy": (200.0, 410.0),
    "quasar with a host": (400.0, 410.0),
    "hot pixel": (300.0, 520.0),
}
CARDS = {"BUNIT": "nJy", "CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 10.0, "CRVAL2": -30.0}
CARDS |= {"CRPIX1": 1.0, "CRPIX2": 1.0, "CD1_1": -0.031 / 3600, "CD2_2": 0.031 / 3600}


def add(light, xy, *magnitudes, **form):
    x, y = (int(place) - 40 for place in xy)
    light[y : y + 81, x : x + 81] += CAMERA.draw(CUT, (xy[0] - x, xy[1] - y), *magnitudes, **form)


@pytest.fixture(scope="module")
def mosaic(tmp_path_factory):
    """A quasar with a 23.5 mag host, good and bad stars, and a galaxy beside the first star."""
    light = np.zeros((600, 600))
    add(light, QUASAR, 21.5, 23.5, 0.2)
    for xy, mag in GOOD.items():
        add(light, xy, mag)
    add(light, (125, 100), None, 22.5, 0.1)
    for name, mag in {"saturated": 18, "clipped": 18, "binary": 20.5, "close binary": 21}.items():
        add(light, BAD[name], mag)
    add(light, np.add(BAD["binary"], (9, 4)), 21.5)
    add(light, np.add(BAD["close binary"], (2.5, 1)), 21.3)
    add(light, BAD["galaxy"], None, 20, 0.08)
    add(light, BAD["quasar with a host"], 21, 21.5, 0.2)
    light[520, 300] += njy(23)
    image, error = observe(light, np.random.default_rng(0))
    image[288:293, 88:93] = np.nan
    image[280:320, 500:540] = image[280:320, 500:540].clip(max=0.4 * image[300, 520])
    path = tmp_path_factory.mktemp("stars") / "mosaic.fits.gz"
    planes = [fits.PrimaryHDU(image + SKY_NJY, fits.Header(CARDS)), fits.ImageHDU(error, name="ERR")]
    fits.HDUList(planes).writeto(path)
    return path


def load(mosaic, **options):
    return load_band(Band(image=mosaic, xy=np.add(QUASAR, 1), size=3, **options), HostFitSettings())


def used(band):
    return sorted((round(star.x), round(star.y)) for star in band.stars if star.psf)


def test_the_finder_keeps_the_good_stars_and_cleans_them(mosaic):
    band = load(mosaic)
    assert np.allclose(used(band), sorted(GOOD), atol=1)
    brightest = band.stars[0]
    assert 31.4 - 2.5 * np.log10(brightest.flux) == pytest.approx(20, abs=0.02)  # the galaxy would add 0.1


def test_given_stars_are_judged_too_and_told_why(mosaic):
    places = [*GOOD, *BAD.values(), QUASAR, (3, 3), (900, 10), (300, 200)]
    band = load(mosaic, stars=np.add(places, 1))
    assert np.allclose(used(band), sorted(GOOD), atol=1)
    assert [star.fault for star in band.stars if star.fault] == [
        *(
            "saturated",
            "saturated",
            "blended",
            "extended",
            "extended",
            "extended",
            "a cosmic ray or hot pixel",
        ),
        *("the target", "at the edge", "outside the image", "too faint"),
    ]


def test_positions_may_be_text_or_a_table_of_pixels_or_of_the_sky(mosaic, tmp_path):
    pixels = np.add(list(GOOD)[:2], 1)
    ra, dec = WCS(fits.Header(CARDS)).all_pix2world(pixels, 1).T
    Table({"RA": ra, "Dec": dec}).write(tmp_path / "sky.csv")
    texts = [f"{pixels[0][0]},{pixels[0][1]}", f"{ra[1]}d,{dec[1]}d"]
    for stars in (texts, tmp_path / "sky.csv", {"x": pixels[:, 0], "y": pixels[:, 1]}):
        assert np.allclose(used(load(mosaic, stars=stars)), sorted(list(GOOD)[:2]), atol=1)


def test_the_command_needs_no_psf(mosaic, tmp_path):
    result = farm_json("fit-host", mosaic, "--xy", 301, 302, "--size", 3, "--figure", tmp_path / "fit.png")
    assert result["host_detected"]
    assert result["host_mag"][1] == pytest.approx(23.5, abs=0.05)
    assert len(result["psfs"]) == len(GOOD)


def test_no_usable_star_is_refused_with_the_reasons(mosaic):
    with pytest.raises(InputError, match=r"no usable star.*\(91, 29.\) is saturated"):
        load(mosaic, stars=[(91, 291)])
    with pytest.raises(InputError, match="not both"):
        load(mosaic, stars=[(91, 291)], psf=CAMERA.psf)


def test_the_saturated_stars_of_a_real_mosaic_are_refused(reference_data):
    image, weight = (reference_data / f"images/uds/B_f444w_{part}.fits" for part in ("sci", "wht"))
    fit = farm.fit_host(image, weight=weight, xy=(678, 744), size=3)
    assert [(round(star["x"]), round(star["y"])) for star in fit.psfs] == [(109, 774)]
    assert fit.psfs[0]["mag"] == pytest.approx(20.8, abs=0.05)
    saturated = [(star["x"], star["y"]) for star in fit.rejected_stars if star["fault"] == "saturated"]
    assert np.allclose(sorted(saturated), [(645, 408), (848, 124)], atol=3)
