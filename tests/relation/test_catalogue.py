import csv
import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import farm
from farm.relation.options import set_up

HEADER = "name,z,log_mbh,log_mbh_err,log_mstar,log_mstar_err\n"
ROWS = "".join(f"G{i},5,{7 + 0.1 * i:.1f},0.35,{8.5 + 0.2 * i:.1f},0.2\n" for i in range(6))
LIS_MODEL = {"virial": False, "population.mass_function": "navarro-carrera"}


def read(source, **options):
    return set_up(source, **{"limit_lbol": 44.1} | options).catalogues[0]


def saved(tmp_path, text):
    (path := tmp_path / "catalogue.csv").write_text(text, encoding="utf-8")
    return path


def test_every_change_to_the_table_is_accounted_for(tmp_path):
    odd = "empty,5,,,9,0.1\nnoz,--,7,0.3,9,0.1\nlimit,5,7.2,0.05,<9.1,\nbh,5,>7,,9,0.1\nG1,5,7,,9,0.1\n"
    catalogue = read(saved(tmp_path, HEADER + ROWS + odd), overrides=LIS_MODEL)
    sample = catalogue.survey.sample
    assert catalogue.table.skipped == ["empty", "noz", "bh"]
    assert sample.mstar_is_limit.tolist() == [False] * 6 + [True, False]
    assert sample.mbh_errors[-2:].tolist() == [[0.3, 0.3], [0.4, 0.4]]
    assert catalogue.errors_raised == 1
    notes = "\n".join(catalogue.table.notes)
    for words in (
        "empty (line 8)",
        "noz (line 9)",
        "bh (line 11)",
        "repeated names",
        "default_error",
        "floor",
    ):
        assert words in notes


def test_methods_that_cannot_censor_drop_limits_by_name_and_need_no_redshift(tmp_path):
    catalogue = read(saved(tmp_path, HEADER + ROWS + "limit,5,7.2,,<9.1,\nnoz,,7,,9,\n"), method="truncated")
    assert catalogue.table.skipped == ["limit"]
    assert not catalogue.survey.sample.mstar_is_limit.any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + ROWS[: ROWS.index("G3")] + "X,5,,,9,\n", r"too few rows.*3 usable \(G0.*X \(line 5\)"),
        (HEADER + ROWS + "X,5,2e7,0.3,9,0.1\n", r"X \(line 8\).*linear"),
        (HEADER + ROWS + "X,5,7,0.3,9,8.7\n", r"X \(line 8\).*offsets"),
        (HEADER + ROWS + "X,5,7,-0.3,9,0.1\n", r"X \(line 8\).*negative"),
        (HEADER + ROWS + "X,50,7,0.3,9,0.1\n", r"X \(line 8\).*z must"),
        (HEADER + ROWS + "X,5,2,0.3,9,0.1\n", r"X \(line 8\).*is zero"),
        (HEADER.replace("z", "ra") + ROWS, "no z column.*--set z=5"),
    ],
)
def test_a_catalogue_that_cannot_be_fitted_names_its_rows(tmp_path, text, message):
    with pytest.raises(farm.InputError, match=message):
        farm.fit_relation(saved(tmp_path, text), limit_lbol=44.1, overrides=LIS_MODEL)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.lists(
        st.tuples(st.floats(6, 11), st.floats(0, 4), st.floats(6, 12.5), st.floats(0, 4), st.booleans()),
        min_size=5,
        max_size=9,
    )
)
@pytest.mark.parametrize("overrides", [{}, LIS_MODEL | {"z": 5, "mbh_error_floor": 0}])
def test_any_acceptable_catalogue_has_a_finite_likelihood(overrides, rows):
    names = "log_mbh", "log_mbh_err", "log_mstar", "log_mstar_err", "mstar_is_upper_limit"
    table = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    likelihood = farm.relation_likelihood(table, limit_lbol=44.1, overrides=overrides)
    assert np.isfinite(likelihood([[0.1, 2, 0.1], [2, 9, 0.1], [1, 7, 2]])).all()


def graham(text):
    rows = [line.split() for line in text.strip().split("\n") if not line.startswith("#")]
    pairs = [[*map(float, row[6].split("±")), *map(float, row[-2].split("±"))] for row in rows]
    return [(m, e, e, s, f, f) for m, e, s, f in pairs]


def davis(text):
    return np.loadtxt(io.StringIO(text))[:, [0, 2, 1, 5, 6, 6]]


def sahu(text):
    return [[float(row[i]) for i in (3, 4, 4, 7, 8, 8)] for row in list(csv.reader(io.StringIO(text)))[1:]]


def jones(text):
    return [[float(cell or 0.4) for cell in row[2:8]] for row in list(csv.reader(io.StringIO(text)))[1:]]


#: For each published table, a plain reading of (M_BH, its errors, M★, its errors).
TABLES = {
    "Graham2023.txt": graham,
    "MBH_Mstar_Davis2019.dat": davis,
    "Sahu2019.csv": sahu,
    "jones2025.csv": jones,
}


def as_a_spreadsheet(name, text):
    """With a byte-order mark, CRLF, semicolons and decimal commas, and every row as wide as the widest."""
    lines = text.strip().split("\n")
    if name.endswith(".csv"):
        rows = list(csv.reader(lines))
    else:
        rows = [re.split(" +", line.strip()) for line in lines]
    width, out = max(map(len, rows)), io.StringIO()
    csv.writer(out, delimiter=";").writerows(
        [re.sub(r"(?<=\d)\.(?=\d)", ",", cell) for cell in row] + [""] * (width - len(row)) for row in rows
    )
    return out.getvalue().encode("utf-8-sig")


@pytest.mark.parametrize("spreadsheet", [False, True])
@pytest.mark.parametrize("name", TABLES)
def test_published_tables_give_their_numbers(reference_data, tmp_path, name, spreadsheet):
    path = reference_data / "tables" / name
    text = path.read_text(encoding="utf-8-sig")
    if spreadsheet:
        (path := tmp_path / "saved.csv").write_bytes(as_a_spreadsheet(name, text))
    overrides = {"mbh_error_floor": 0, "upper_limits": "as-measured"}
    # Split at its blanks, Graham's header no longer stands over its columns, so they are named by number.
    columns = {"log_mbh": 7, "log_mstar": 11} if spreadsheet and name.startswith("Graham") else None
    sample = read(path, method="uncorrected", columns=columns, overrides=overrides).survey.sample
    ours = np.column_stack([sample.log_mbh, sample.mbh_errors, sample.log_mstar, sample.mstar_errors])
    np.testing.assert_allclose(ours, TABLES[name](text))


def test_a_table_with_true_and_false_for_limits(reference_data, tmp_path):
    path = reference_data / "tables" / "cliff_fig14_mbh_mstar_points.csv"
    with pytest.raises(farm.InputError, match=r"too few rows.*The Cliff fiducial"):
        read(path)
    header, *rows = path.read_text(encoding="utf-8").splitlines(keepends=True)
    sample = read(saved(tmp_path, header + "".join(rows * 3)), overrides=LIS_MODEL).survey.sample
    assert sample.mstar_is_limit.all()
    assert (sample.log_mbh[:2].tolist(), sample.log_mstar[0], sample.z[0]) == ([7.35, 6.32], 8.41, 3.55)
