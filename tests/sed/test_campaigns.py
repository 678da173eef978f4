"""Real, small host-bias campaigns on one side of the stellar masses, and the relation on the other."""

import numpy as np
import pytest
import xarray as xr

import farm
from farm.errors import InputError
from farm.imaging.correct import corrections
from tests.command import farm_command, farm_json
from tests.sed.galaxies import write_synthobs
from validation.berger_table3 import shift_rows

HOSTS = {"J2236+0032": 23.1, "=B": 23.5, "C": 23.9, "D": 22.8, "E": 23.3}
SMALL = {"kind": "host-bias", "seed": 1, "galaxies": 12, "min_galaxies": 10, "field_kpc": 10, "min_ess": 100}


def target(name, band, host_mag, **more):
    observation = {"z": 6.4, "exposure_s": 3100, "quasar_mag": 22.5, "host_mag_err": 0.2}
    return {"name": name, "filter": band, "host_mag": host_mag, **observation, **more}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    targets = [target(name, "F356W", mag) for name, mag in HOSTS.items()]
    targets += [target("J2236+0032", "F150W", 24.6, sed_err=0.4), target("=B", "F150W", 24.5)]
    targets += [target("C", "F150W", 25.0, is_limit=True), target("stray", "F356W", 23.0, mag_range=[24, 27])]
    return farm.run(
        SMALL | {"targets": targets}, out=tmp_path_factory.mktemp("hosts") / "s.zarr", workers=0
    ).store


def test_from_a_store_to_the_relation_with_no_editing(store, tmp_path):
    holes = "".join(f"{name},{8.6 - 0.5 * (mag - 23):.2f}±0.3\n" for name, mag in HOSTS.items())
    (tmp_path / "holes.csv").write_text("name,logMBH\n" + holes, encoding="utf-8")
    printed = farm_command(
        "fit-sed", store, "--black-holes", "holes.csv", "--out", "masses.csv", cwd=tmp_path
    )
    assert "shift" in printed.stdout
    assert "stray has no corrected mass" in printed.stderr
    fit = farm_json("fit-relation", "masses.csv", "--limit-lbol", "44.1", cwd=tmp_path)
    assert (fit["n_objects"], fit["n_upper_limits"], fit["skipped"]) == (5, 0, ["stray"])
    assert fit["slope"][0] < fit["slope"][1] < fit["slope"][2]


def test_both_masses_are_those_of_the_stores_magnitudes(store):
    masses, bands = farm.fit_sed(store), [band for band in corrections(store) if band.name == "J2236+0032"]
    table = {"name": "A", "z": 6.4, "filter": ["F356W", "F150W"]}
    measured = farm.fit_sed(table | {"host_mag": [23.1, 24.6], "host_mag_err": [0.2, 0.4]})[0]
    low, middle, high = np.array([band.corrected for band in bands]).T
    corrected = farm.fit_sed(table | {"host_mag": middle, "host_mag_err": (high - low) / 2})[0]
    host = masses["J2236+0032"]
    assert host.log_mstar_measured == pytest.approx(measured.log_mstar)
    assert host.log_mstar == pytest.approx(corrected.log_mstar, abs=0.05)
    assert host.shift == host.log_mstar_measured[1] - host.log_mstar[1] != 0
    assert not host.unconstrained
    assert "category_d" in masses["C"].flags
    assert masses["stray"].flags == ["not_corrected"]
    assert np.isnan(masses["stray"].log_mstar).all()
    assert np.isfinite(masses["stray"].log_mstar_measured).all()


def test_the_comparison_with_table_3_takes_a_store(store):
    rows = shift_rows(store)
    assert [rows[0]["Paper's shift"], rows[2]["Host"], rows[-1]["Host"]] == ["+0.15", "C", "Mean of 1"]


def test_a_choice_of_column_that_would_do_nothing_is_refused(store):
    with pytest.raises(InputError, match="--black-holes"):
        farm.fit_sed(store, columns=["log_mbh=Mass"])


def test_a_folder_that_is_no_store_is_refused(tmp_path):
    with pytest.raises(InputError, match="store"):
        farm.fit_sed(tmp_path)


@pytest.mark.parametrize("dust", [True, False])
def test_a_campaign_on_a_synthobs_folder(tmp_path, dust):
    for seed in range(3):
        write_synthobs(tmp_path / "galaxies" / str(seed), seed=seed, dust=dust)
    job = SMALL | {
        "targets": [target("A", "F356W", 23.0)],
        "source": {"particles": str(tmp_path / "galaxies")},
    }
    store = farm.run(job | {"galaxies": 3}, out=tmp_path / "s.zarr", workers=0).store
    cube = xr.open_zarr(store)
    assert np.abs(cube["mag_truth"] - cube["mag_input"]).max() < 0.25
    assert xr.open_zarr(store, group="magnitudes").attrs["ism_dust"] == ("on" if dust else "off")
