"""Fresh installations outside the checkout. They take the committed code, and need a package index."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.validate


def call(*words, cwd, env=None):
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
    return done.stdout


def python(version):
    """FARM_PYTHON_3_13 and the like name interpreters that are not on the PATH."""
    found = os.environ.get(f"FARM_PYTHON_{version.replace('.', '_')}") or shutil.which(f"python{version}")
    if not found or subprocess.run([found, "-V"], capture_output=True).returncode:
        pytest.skip(f"Python {version} is not installed")
    return found


@pytest.mark.parametrize(("from_wheel", "from_git"), [("3.11", "3.13"), ("3.13", "3.11")])
def test_installations_work_and_read_each_others_stores(tmp_path, from_wheel, from_git):
    interpreters = [python(from_wheel), python(from_git)]
    url = f"git+{ROOT.as_uri()}"
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", url, cwd=tmp_path)
    farms = []
    for name, interpreter, source in zip("ab", interpreters, [*tmp_path.glob("*.whl"), url], strict=True):
        call(interpreter, "-m", "venv", name, cwd=tmp_path)
        call(tmp_path / name / "bin/pip", "install", source, cwd=tmp_path)
        farms.append(farm := tmp_path / name / "bin/farm")
        for kind, size in (("broad-line", "realizations=5"), ("host-bias", "galaxies=50")):
            (tmp_path / "job.toml").write_text(call(farm, "init", kind, cwd=tmp_path))
            call(farm, "run", "job.toml", "--set", size, "--out", f"{name}-{kind}", cwd=tmp_path)
        for catalogue, preset in (("jades", "ziparo"), ("jdeep", "li")):
            fit = json.loads(
                call(farm, "fit-relation", catalogue, "--preset", preset, "--json", cwd=tmp_path)
            )
            assert 0.9 < fit["slope"][1] < 1.4
        missing = subprocess.run([farm, "fit-sed", "berger"], capture_output=True, text=True)
        assert missing.returncode == 2 and "sed" in missing.stderr

    for farm, other in zip(farms, "ba", strict=True):
        for store, group in ((f"{other}-broad-line", "selection"), (f"{other}-host-bias", "magnitudes")):
            script = (
                f"import xarray as x; [x.open_zarr({store!r}, group=g).load() for g in (None, {group!r})]"
            )
            call(farm.with_name("python"), "-W", "error", "-c", script, cwd=tmp_path)
            for verb in ("verify", "reduce", "report"):
                call(farm, verb, store, cwd=tmp_path)
        assert (
            json.loads(call(farm, "correct", f"{other}-host-bias", "--json", cwd=tmp_path))["category"]
            in "AB"
        )


def test_the_lowest_versions_that_we_allow_work(tmp_path):
    """The working tree, with each dependency at its stated lower bound, through every verb."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lowest = [each.partition(",")[0].replace(">=", "==") for each in project["dependencies"]]
    assert all("==" in each for each in lowest)
    call(python("3.11"), "-m", "venv", "lowest", cwd=tmp_path)
    call(
        tmp_path / "lowest/bin/pip",
        "install",
        "--editable",
        f"{ROOT}[sed,dashboard,dev]",
        *lowest,
        cwd=tmp_path,
    )
    # Old libraries warn of changes in the newer ones beneath them.
    env = {**os.environ, "PYTHONWARNINGS": "ignore::DeprecationWarning"}
    tests = ["tests/engine", "tests/test_frozen_stores.py", "tests/test_docs.py::test_examples_run"]
    call(tmp_path / "lowest/bin/python", "-m", "pytest", "-W", "default", *tests, cwd=ROOT, env=env)
