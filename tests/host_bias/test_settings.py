"""Job files: what they resolve to, and what is refused."""

import tomllib
from pathlib import Path

import pytest

from farm import InputError
from farm.imaging.job import HostBiasJob
from farm.imaging.mocks.settings import HostBiasSettings
from farm.settings import validate
from tests.host_bias.toys import TARGET, job, settings, write_psf

JOBS = Path(__file__).parents[2] / "jobs"


@pytest.mark.parametrize(
    ("name", "targets"), [("quickstart_hosts", 1), ("berger", 33), ("psf_star", 7), ("psf_mismatch", 2)]
)
def test_the_job_files_are_valid_and_round_trip(name, targets):
    chosen = validate(HostBiasSettings, tomllib.loads((JOBS / f"{name}.toml").read_text(encoding="utf-8")))
    assert len(chosen.targets) == targets
    assert validate(HostBiasSettings, chosen.model_dump(mode="json")) == chosen


def test_every_range_spans_two_magnitudes_each_way():
    chosen = settings(targets="berger")
    for target in chosen.targets:
        low, high = chosen.mag_range(target)
        reach = 2 if target.is_limit else max(2, 5 * target.host_mag_err)
        assert min(target.host_mag - low, high - target.host_mag) > reach - 1e-6


def test_targets_from_a_table_beside_the_job_file(tmp_path):
    (tmp_path / "hosts.csv").write_text(f"{','.join(TARGET)}\n{','.join(map(str, TARGET.values()))}\n")
    assert validate(HostBiasSettings, job(targets="hosts.csv"), folder=tmp_path) == settings()
    with (tmp_path / "hosts.csv").open("a") as file:
        file.write("other,F356W,6.4,,22,24,0.1\n")
    with pytest.raises(InputError, match=r"other.*exposure_s"):
        validate(HostBiasSettings, job(targets="hosts.csv"), folder=tmp_path)


@pytest.mark.parametrize(
    ("targets", "changes", "message"),
    [
        ([{"filter": "F356"}], {}, "targets.0.filter = 'F356'"),
        ([{"filter": "F410M"}], {}, "[filters.F410M]"),
        ([{"host_mag_err": None}], {}, "give host_mag_err"),
        ([{"host_mag": 19}], {"preset": "berger"}, "widen priors.host_mag"),
        ([{"quasar_mag": -24}], {}, "quasar_mag = -24"),
        ([{"depth_njy": 1, "sky_rms_njy": 1}], {}, "not both"),
        ([{}, {"filter": "f356w"}], {}, "listed 2 times"),
        ([{}], {"targets": TARGET}, "[[targets]]"),
        ([{}], {"targets": 3}, "targets = 3"),
        ([{}], {"sersic_index": "fixed"}, 'or "free"'),
        ([{}], {"sersic_index": 9}, "0.3 to 8"),
        ([{}], {"psf": {"sky": "nowhere.fits"}}, "psf.sky = 'nowhere.fits'"),
        ([{}], {"psf": {"sky": []}}, "psf.sky = []"),
        ([{}], {"psf": {"sky": {"F365W": __file__}}}, "F365W"),
        ([{}], {"psf": {"sky": __file__, "star_wavefront_nm": 30}}, "built-in model"),
        ([{}, {"filter": "F150W"}], {"psf": {"star": __file__}}, "by filter"),
        ([{}], {"source": {"stamps": {"F150W": __file__}}}, "no file for F356W"),
        ([{}], {"source": {"stamps": __file__, "particles": __file__}}, "only one"),
    ],
)
def test_refusals(targets, changes, message):
    with pytest.raises(InputError) as refusal:
        validate(HostBiasSettings, job(*targets) | changes)
    assert message in str(refusal.value)


def test_an_oversized_field_is_refused_before_any_psf_is_built():
    with pytest.raises(InputError, match="field_kpc"):
        HostBiasJob(settings({"z": 0.01})).prepare()


def test_a_targets_details_hold_its_own_psf_by_content(tmp_path):
    def details(*targets, sky):
        return HostBiasJob(settings(*targets, psf={"sky": sky})).cubes()[0].axes[0].details[0]

    first, moved, other = (write_psf(tmp_path / f"{n}.fits", sigma) for n, sigma in enumerate((3, 3, 4)))
    assert details({}, sky=first) == details({}, {"filter": "F150W"}, sky={"F356W": moved, "F150W": other})
    assert details({}, sky=first) != details({}, sky=other)
