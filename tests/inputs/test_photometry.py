import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.errors import InputError
from farm.inputs.tables.black_holes import read_black_holes
from farm.inputs.tables.photometry import SPELLINGS, bundled_or, read_photometry
from farm.inputs.tables.reader import read_table

HEADER = "name,z,filter,host_mag,host_mag_err,is_limit\n"


def open_photometry(source):
    return read_table(bundled_or(source), SPELLINGS)


def read(tmp_path, text, **options):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    return read_photometry(tmp_path / "t.csv", **options)


def test_the_bundled_table():
    table = read_photometry("berger", needs=("exposure_s", "quasar_mag", "host_mag"))
    assert (len(table.name), len(set(table.name)), table.is_limit.sum(), table.skipped) == (33, 15, 9, [])
    row = table.rows()[7]
    assert (row["name"], row["filter"], row["host_mag_err"], row["sed_err"]) == (
        "J159-02",
        "F115W",
        0.06,
        0.18,
    )
    assert read_black_holes(open_photometry("berger"))["J0148+0600"][:3] == [9.892, 0.055, 0.053]


def test_a_table_typed_from_a_paper(tmp_path):
    text = "Quasar;Redshift;Band;Exposure (ks);m_gal\n"
    text += "A;6,4;NIRCam/f150w;3,1;>26,3\nA;;jwst_f356w;3,1;23,1+0,3-0,1\n"
    table = read(tmp_path, text + "A;6,4;F200W;1;99\nB;;F150W;1;25\n")
    assert table.filter == ["F150W", "F356W"]
    assert table.z.tolist() == [6.4, 6.4]
    assert table.exposure_s.tolist() == [3100, 3100]
    assert table.is_limit.tolist() == [True, False]
    assert (table.host_mag_err_lo.tolist(), table.host_mag_err_hi.tolist()) == ([1, 0.1], [1, 0.3])
    assert table.skipped == ["A", "B"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A,6,F150W,25,0.1,0\nA,6,f150w,24,0.1,0", "two rows in one filter"),
        ("A,6,F150W,25,0.1,0\nA,7,F356W,24,0.1,0", "line 3.*one redshift"),
        ("A,6,F150W,25,0.1,0\n,,F356W,24,0.1,0", "name is empty"),
        ("A,6,F150W,<25,0.1,0", ">26.3"),
        ("A,6,F150W,-21.5,0.1,0", "apparent AB"),
        ("A,6,F150W,25,0,0", "error of zero"),
        ("A,-6,F150W,25,0.1,0", "z must be above zero"),
        ("A,6,F150W,,0.1,0", "no row has"),
    ],
)
def test_refusals(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, HEADER + rows)


def test_a_missing_number_is_no_name():
    with pytest.raises(InputError, match=r"row 2.*name is empty"):
        read_photometry({"name": [746, np.nan], "z": 6, "filter": ["F150W", "F356W"], "mag": 24})


def test_vega_magnitudes_are_not_taken_for_ab(tmp_path):
    assert read(tmp_path, "name,z,filter,mag (AB)\nA,6,F356W,24\n").host_mag == 24
    with pytest.raises(InputError, match="give AB"):
        read(tmp_path, "name,z,filter,mag (Vega)\nA,6,F356W,24\n")


def test_a_needed_column_is_asked_for(tmp_path):
    with pytest.raises(InputError, match="--column quasar_mag=COLUMN"):
        read(tmp_path, HEADER + "A,6,F150W,25,0.1,0", needs=("quasar_mag",))


def test_black_holes_may_stand_on_any_row_but_must_agree():
    table = {"name": ["A", "A", "B", "B"], "log_mbh": ["", "8±0.1", "7", "7"]}
    np.testing.assert_equal(
        read_black_holes(open_photometry(table)),
        {"A": [8, 0.1, 0.1, 0, np.nan], "B": [7, np.nan, np.nan, 0, np.nan]},
    )
    with pytest.raises(InputError, match=r"B \(row 4\).*differ"):
        read_black_holes(open_photometry(table | {"log_mbh": [8, 8, 7, 7.5]}))


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(
        st.tuples(st.sampled_from("ABC"), st.sampled_from(["F115W", "F150W", "F356W"])),
        st.tuples(st.floats(18, 32), st.floats(0.01, 2), st.booleans()),
        min_size=1,
    )
)
def test_limits_and_errors_mean_the_same_in_a_cell_as_in_columns(bands):
    keys = [{"name": name, "z": 6, "filter": band} for name, band in bands]
    apart = [
        key | dict(zip(("mag", "mag_err", "limit"), v, strict=True))
        for key, v in zip(keys, bands.values(), strict=True)
    ]
    together = [
        key | {"m_gal": f"{'>' * limit}{mag}±{err}"}
        for key, (mag, err, limit) in zip(keys, bands.values(), strict=True)
    ]
    rows = read_photometry(apart).rows()
    assert rows == read_photometry(together).rows() == read_photometry(rows).rows()
    assert [(row["host_mag"], row["host_mag_err"], row["is_limit"]) for row in rows] == list(bands.values())
