"""Job files and site files as people save them, and the messages for bad ones."""

import tomllib

import numpy as np
import pytest
from astropy import units
from hypothesis import given, settings
from hypothesis import strategies as st

import farm
from farm.campaign.describe import describe_job
from farm.campaign.files import read_job, read_site
from farm.engine.site import walltime_seconds
from farm.kinds import BUILT_IN
from farm.settings import parse_assignments
from tests.command import farm_command, farm_json, refusal
from tests.engine.toy import toy, write_toml

CLEAN = 'kind = "tests.engine.toy:Toy"\nseed = 1\nx = [1.0, 1.5, 2.0]\n[cut]\nabove = 0.25\n'
SLURM = {"scheduler": "slurm", "jobs": 2, "cores": 4, "memory": "4GB", "walltime": "00:30:00"}


@pytest.mark.parametrize(
    "contents",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("[1.0, 1.5, 2.0]", "{start = 1, stop = 2, num = 3}  # Å, M★").encode(),
        CLEAN.replace("[1.0, 1.5, 2.0]", "[2, 1, 1.5,]").replace("[cut]\n", "\tcut.").rstrip().encode(),
    ],
)
def test_ordinary_variants_are_the_same_job(tmp_path, contents):
    (tmp_path / "clean.toml").write_text(CLEAN)
    (tmp_path / "other.toml").write_bytes(contents)
    assert read_job(tmp_path / "other.toml").settings == read_job(tmp_path / "clean.toml").settings


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (CLEAN.replace("above", "abve"), "unknown key cut.abve; did you mean cut.above?"),
        (CLEAN + "draws = 3", "unknown key cut.draws; did you mean draws?"),
        (CLEAN.replace("seed = 1", "seed = true"), "seed = True: it should be a valid integer"),
        (CLEAN.replace("seed = 1", ""), "seed is missing"),
        (CLEAN.replace("0.25", "nan"), "cut.above = nan: it should be a finite number"),
        (CLEAN.replace("0.25", "0,25"), "line 5, column 10): above = 0,25"),
        (CLEAN.replace("1.5", "1.0"), "a value is repeated"),
        (CLEAN.replace("[1.0, 1.5, 2.0]", "{start = 1, stop = 2, num = 99999999999}"), "x.num = 99999999999"),
        ("scale = -1\n" + CLEAN, "scale = -1: it should be greater than 0"),
        ("table = 'gone.txt'\n" + CLEAN, "gone.txt does not exist"),
        ("draws = 9999999999\n" + CLEAN, "over the limit of 1e10"),
        ("draws = 99999999\n" + CLEAN, "an axis has from 1 to 10,000,000"),
        ("kind = 'broadline'", "use 'broad-line', 'line-census', 'host-bias'"),
        ("kind = 'os:system'", "has no subclass of farm.Job"),
        ("", "kind is missing"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (CLEAN + "#" * 10**6, "over the limit of 1 MB"),
        ("x = " + "[" * 10**5, "nested too deeply"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_bad_job_is_refused_before_anything_is_written(tmp_path, contents, message):
    (tmp_path / "job.toml").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    with pytest.raises(farm.InputError) as caught:
        farm.run(tmp_path / "job.toml", tmp_path / "s")
    assert message in str(caught.value)
    assert not (tmp_path / "s").exists()


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    st.sampled_from(
        ["kind", "seed", "x", "x.num", "labels", "draws", "table", "cut", "cut.above", "no.such"]
    ),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["start", "above"]), inner)
        ),
        max_leaves=4,
    ),
)
def test_any_value_is_taken_or_refused_plainly(key, value):
    try:
        manifest = describe_job(read_job(toy(), {key: value}))
    except farm.InputError as error:
        assert "pydantic" not in str(error)
    else:
        assert describe_job(read_job(manifest.settings)).identity == manifest.identity


@pytest.mark.parametrize(
    ("site", "message"),
    [
        ({"scheduler": "pbs"}, "'local' or 'slurm'"),
        ({"jobs": 3}, 'jobs: only for scheduler = "slurm"'),
        ({"scheduler": "slurm", "jobs": 1}, "needs cores, walltime"),
        ({**SLURM, "extra_directives": ["--mem-per-cpu=1G"]}, "leave out memory"),
        ({"cell_timeout": 0}, "greater than 0"),
        ({**SLURM, "memory": "4"}, "with its unit"),
        ({**SLURM, "walltime": "1h"}, "HH:MM:SS"),
        ({**SLURM, "walltime": "00:30"}, "less than a minute"),
        ({**SLURM, "partition": "a\nrm x"}, "only letters"),
        ({**SLURM, "extra_directives": ["--mail-type=END\nrm x"]}, "on one line"),
        ({**SLURM, "extra_directives": ["--job-name=mine"]}, "could not find its jobs"),
    ],
)
def test_a_bad_site_is_refused(site, message):
    with pytest.raises(farm.InputError, match=message):
        read_site(site)


def test_arrays_are_taken_as_lists_but_units_are_not_dropped():
    assert read_job(toy(x=np.arange(3.0), draws=np.int64(2))).settings.x == [0, 1, 2]
    with pytest.raises(farm.InputError, match="has a unit"):
        read_job(toy(scale=3 * units.km))


def test_walltimes_are_read_as_sbatch_reads_them():
    forms = {"90": 5400, "2:30": 150, "1:02:03": 3723, "1-2": 93600, "1-0:30": 88200, "2-00:00:01": 172801}
    assert {form: walltime_seconds(form) for form in forms} == forms


def test_assignments_are_toml_or_else_text():
    parsed = parse_assignments(["a.b=[1, 2.5]", "c=paper", "d=J1 F356W", "e=true", "f=1e-20"])
    assert parsed == {"a.b": [1, 2.5], "c": "paper", "d": "J1 F356W", "e": True, "f": 1e-20}


@pytest.mark.parametrize("kind", BUILT_IN)
def test_init_prints_a_valid_job_whose_comments_are_the_defaults(kind):
    text = farm.init(kind)
    bare = read_job(tomllib.loads(text))
    lines = text.splitlines()
    defaults = [line for line in lines if line.startswith("# ") and line.split()[2:3] == ["="]]
    shown = [line[2:] if line in defaults and not line.endswith("...") else line for line in lines]
    assert shown != lines
    assert read_job(tomllib.loads("\n".join(shown))).settings == bare.settings


def test_the_verbs_through_the_command_line(tmp_path):
    job, store = write_toml(tmp_path / "job.toml", toy()), tmp_path / "storage/job.zarr"
    assert "unknown key sedd" in refusal("run", job, "--set", "sedd=1", cwd=tmp_path)
    assert "does not exist" in refusal("status", store)
    cost = farm_json("plan", job, "--workers", 2, cwd=tmp_path)
    assert not (tmp_path / "storage").exists()
    assert farm_json("run", job, "--workers", 0, cwd=tmp_path)["done"] == cost["cells"] == 60
    assert 0.7 < cost["files"] / len(list(store.rglob("*"))) < 1.3
    assert farm_json("replay", store, "x=2", "label=a b", "draw=0", cwd=tmp_path)["identical"]
    (store / "value/c.0.0.0").unlink()
    assert "value/c.0.0.0: missing" in farm_command("verify", store, status=1).stdout
    farm_command("verify", store, "--repair")
    assert "57 done, 0 failed, 3 pending" in farm_command("status", store).stdout
    assert "--partial" in refusal("reduce", store)
