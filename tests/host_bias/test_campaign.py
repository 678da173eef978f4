"""Small campaigns from end to end, and `farm correct` on them."""

import shutil

import numpy as np
import pytest
import xarray as xr

import farm
from farm import InputError
from farm.figures import Plot, save_figure
from farm.imaging.correct import corrections
from farm.kinds import stored_job
from farm.store import Store
from farm.testing import check_job
from tests.command import farm_command, farm_json, refusal
from tests.host_bias.toys import gaussian_psf, job, write_psf, write_stamps

LABEL, ODD_NAME = "J2236+0032 F356W", r"=$\bad$ <b>"
SMALL = {"field_kpc": 12, "min_ess": 100, "preset": "berger"}


def run(description, out):
    outcome = farm.run(description, out=out, workers=0, quiet=True)
    assert outcome.ok, outcome.failures
    return outcome.store


@pytest.fixture
def psf(tmp_path):
    return {"sky": write_psf(tmp_path / "psf.fits")}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Its PSF file is then deleted, as when a store is copied to another machine."""
    folder = tmp_path_factory.mktemp("hosts")
    limit = {"name": ODD_NAME, "host_mag": 26.0, "host_mag_err": None, "is_limit": True, "star_mag": 18}
    description = job(
        {}, limit, galaxies=24, min_galaxies=20, psf={"sky": write_psf(folder / "psf.fits")}, **SMALL
    )
    path = run(description, folder / "hosts.zarr")
    (folder / "psf.fits").unlink()
    return path


def test_the_contract(psf, tmp_path):
    check_job(job(galaxies=3, psf=psf, **SMALL | {"preset": None}), tmp_path)


def test_the_cube_recovers_its_inputs(store):
    cube = xr.open_zarr(store).sel(target=LABEL).load()
    assert abs((cube.mag_truth - cube.mag_input).median()) < 0.15
    assert abs((cube.mag_observed - cube.mag_truth).median()) < 0.2
    assert abs((cube.mag_aperture - cube.mag_input).median()) < 0.15
    assert cube.observed_quasar_mag.sel(quantile=0.5).median() == pytest.approx(21.95, abs=0.05)
    assert cube.mag_observed_quantiles.sel(level=0.5).values == pytest.approx(
        cube.mag_observed.values, abs=1e-3
    )
    assert cube.ess.min() >= 100


def test_the_group_the_python_call_and_the_command_agree(store):
    group = xr.open_zarr(store, group="magnitudes").load()
    assert group.posterior.sel(target=LABEL).integrate("mag") == pytest.approx(1, abs=1e-3)
    stored = group.corrected.sel(target=LABEL).values
    assert farm.MagnitudePosterior.from_store(store, LABEL).quantiles() == pytest.approx(stored)
    assert farm.correct(store, "j2236+0032  f356w").corrected == pytest.approx(stored)
    printed = farm_json("correct", store, "--target", LABEL, "--mag", 23.12, "--err", 0.2)
    assert printed["corrected"] == pytest.approx(stored)
    assert printed["offset"] == pytest.approx(23.12 - stored[1])
    assert printed["category"] == group.category.sel(target=LABEL).item()
    assert np.ptp(farm.correct(store, LABEL, 23.12, 0).corrected) < np.ptp(stored)


def test_a_limit_is_printed_as_one(store):
    limit = corrections(store)[1]
    assert (limit.category, limit.is_limit) == ("D", True)
    assert limit.limit == pytest.approx(26, abs=0.4)
    assert (
        f"fainter than {limit.limit:.2f}" in farm_command("correct", store, "--target", limit.target).stdout
    )


def test_refusals(store):
    assert "mag_range" in refusal("correct", store, "--target", LABEL, "--mag", 29, "--err", 0.1)
    for arguments, options, message in [
        ((), {}, "several targets"),
        (("J2236+0032",), {}, LABEL),
        ((LABEL, 23), {}, "--err"),
        ((LABEL, 23, -0.1), {}, "err = -0.1"),
        ((LABEL, np.nan, 0.1), {}, "mag = nan"),
        ((LABEL,), {"method": "best"}, "'paper'"),
    ]:
        with pytest.raises(InputError) as refused:
            farm.correct(store, *arguments, **options)
        assert message in str(refused.value)


def test_another_method_needs_no_new_mocks(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy.zarr")
    farm.reduce(copy, overrides={"method": "paper"})
    expected = farm.correct(store, LABEL, method="paper").corrected
    assert corrections(copy)[0].corrected == pytest.approx(expected)
    assert farm.correct(copy, LABEL).corrected == expected
    farm.reduce(copy, overrides={"min_galaxies": 50})
    assert all(result.posterior is None and "galaxies = 50" in result.message for result in corrections(copy))


def test_growth_equals_a_fresh_run(psf, tmp_path):
    band = {"depth_njy": 20, "depth_exposure_s": 3000, "aperture_arcsec": 0.16, "electrons_per_s_njy": 0.05}
    by_filter = {"sky": {"F356W": psf["sky"], "F444W": write_psf(tmp_path / "red.fits", 4)}}
    larger = job({"filter": "F444W"}, {}, galaxies=2, psf=by_filter, filters={"F444W": band}, **SMALL)
    run(job(galaxies=1, psf=psf, **SMALL), tmp_path / "grown.zarr")
    grown, fresh = (xr.open_zarr(run(larger, tmp_path / name)) for name in ("grown.zarr", "fresh.zarr"))
    assert grown.sortby("target").equals(fresh.sortby("target"))
    write_psf(tmp_path / "red.fits", 5)
    with pytest.raises(InputError, match="F444W"):
        run(larger, tmp_path / "grown.zarr")


@pytest.mark.parametrize("index", [4, "free"])
def test_other_indices_are_recovered(index, psf, tmp_path):
    source = {
        "discs": {"sersic_index": [4, 4], "max_clumps": 0, "companion_probability": 0, "r_eff_kpc": 0.6}
    }
    bright = {"mag_range": [22.5, 22.5], "quasar_mag": 24}
    description = job(bright, psf=psf, source=source, sersic_index=index, fit_sky=True, min_ess=100)
    cube = xr.open_zarr(run(description, tmp_path / "s.zarr")).sel(quantile=0.5)
    assert cube.truth_sersic_index.values == pytest.approx(4, abs=0.5)
    assert cube.mag_observed.values == pytest.approx(22.5, abs=0.1)
    assert cube.observed_sky.values == pytest.approx(0, abs=0.02)


def test_a_campaign_on_stamps(psf, tmp_path):
    stamps = write_stamps(
        tmp_path / "s.fits", [gaussian_psf(61, 7), gaussian_psf(51, 6)], RESOLUTION_PKPC=0.1
    )
    description = job(galaxies=4, psf=psf, source={"stamps": stamps}, sersic_index=0.5, **SMALL)
    cube = xr.open_zarr(run(description, tmp_path / "s.zarr")).isel(target=0).sel(quantile=0.5)
    assert cube.mag_truth.values == pytest.approx(cube.mag_input.values, abs=0.03)
    r_eff_kpc = 1.1774 * np.array([0.7, 0.6])[cube.library_index.values]
    assert cube.truth_r_eff_arcsec.values * 5.634 == pytest.approx(r_eff_kpc, rel=0.05)


def drawn(store, folder):
    names = []
    for section in stored_job(Store.open(store)).report(Store.open(store)):
        if isinstance(section, Plot):
            save_figure(section.figure, folder / f"{section.name}.svg")
            names.append(section.name)
    return names


def test_the_report_on_a_whole_and_an_empty_store(store, tmp_path):
    assert drawn(store, tmp_path) == ["offsets", "posteriors", "residuals", "mock"]
    copy = shutil.copytree(store, tmp_path / "copy.zarr")
    blocks = Store.open(copy).blocks()
    for block in range(len(blocks.layout)):
        blocks.erase(block)
    assert drawn(copy, tmp_path) == []
    with pytest.raises(InputError, match="incomplete"):
        farm.correct(copy, LABEL)
