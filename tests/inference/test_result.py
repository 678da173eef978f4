import hashlib
import json
import pickle
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
import xarray as xr

import farm
from farm.cosmology import Cosmology
from farm.inference.flag import Flag, Flags
from farm.inference.posterior import Posterior, Quantity
from farm.inference.provenance import Input, Provenance
from farm.inference.result import Fit

POOR, FAINT = Flag("poor", "try another model"), Flag("faint", "observe longer")


@dataclass(frozen=True, kw_only=True, eq=False)
class LineFit(Fit):
    quantities: ClassVar = {"width": Quantity("km / s", "width"), "sky": Quantity("1", "sky")}
    chi2: float

    def answer(self):
        return "There is a line."


@pytest.fixture
def fit(tmp_path):
    (tmp_path / "line.csv").write_text("w\n1\n")
    inputs = [Input.of("table", tmp_path / "line.csv", {"width": "w"}), Input.of("mask", np.zeros(3))]
    return LineFit(
        chi2=2.0,
        posterior=Posterior({"width": np.arange(101.0)}),
        flags=Flags.where({POOR: False, FAINT: True}),
        provenance=Provenance(Cosmology(), inputs),
    )


def test_a_summary_has_percentiles_names_and_what_went_in(fit):
    summary = json.loads(json.dumps(fit.summary()))
    assert summary["width"] == fit.width == fit["width"] == [16, 50, 84]
    assert (summary["sky"], summary["chi2"], summary["flags"]) == (None, 2, ["faint"])
    table, mask = summary["provenance"]["inputs"]
    assert table["checksum"] == "sha256:" + hashlib.sha256(b"w\n1\n").hexdigest()
    assert (table["columns"], mask["source"]) == ({"width": "w"}, "ndarray in memory")
    assert summary["provenance"]["version"] == farm.__version__
    assert summary["provenance"]["settings"]["name"] == "Planck18"


def test_the_answer_is_printed_first_and_flags_keep_their_advice(fit):
    text = str(pickle.loads(pickle.dumps(fit)))
    assert text.startswith("There is a line.\n")
    assert "faint: observe longer" in text and "line.csv (width = w)" in text
    assert fit.flags.bits([POOR, FAINT]) == 2


def test_saved_draws_keep_their_units_and_inputs(fit, tmp_path):
    fit.save_chain(tmp_path / "chain.nc")
    saved = xr.load_dataset(tmp_path / "chain.nc", engine="h5netcdf")
    assert saved.width.shape == (1, 101) and saved.width.units == "km / s"
    assert "line.csv" in saved.attrs["inputs"]
