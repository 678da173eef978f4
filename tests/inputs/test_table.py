import csv
import io
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.table import MaskedColumn, QTable, Table
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from openpyxl import Workbook

from farm.errors import InputError
from farm.inputs.tables.reader import MAX_ROWS, read_table
from farm.inputs.tables.writer import check_table_path, write_table
from farm.relation.catalogue import SPELLINGS as CATALOGUE

SPELLINGS = {"log_mbh": ["log_mass_bh"], "log_mstar": ["log_mass_gal"], "z": ["redshift"]}
CLEAN = "name,z,log_mbh,log_mbh_err\nGN 1,5.977,7.25,0.3\nGN-2,6.4,8.5,0.25\n"
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=120)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read_text(text, columns=None, missing=None):
        (folder / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(folder / "t.csv", SPELLINGS, columns, missing=missing)

    return read_text


def assert_clean(table):
    mass = table.log_masses("log_mbh")
    assert table.names == ["GN 1", "GN-2"]
    assert_allclose(table.numbers("z"), [5.977, 6.4])
    assert_allclose([mass.value, mass.err_lo, mass.err_hi], [[7.25, 8.5], [0.3, 0.25], [0.3, 0.25]])


SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank lines": CLEAN.replace("\n", "\n\n , ,,\n"),
    "comments": "# z is the redshift, log_mbh the mass\n" + CLEAN.replace("GN-2", "# 1,2,3,4\nGN-2"),
    "commented header": "# From a paper\n# " + CLEAN + "# the end\n",
    "title": "Table 1: masses, 2025,,,\nRows,2,,\n\n" + CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "whitespace": 'name z logMBH err\n"GN 1"  5.977 7.25 0.3 # a note\n  GN-2 6.4 8.5 0.25\n',
    "spaced errors": 'ID z log(M_BH/M☉)\n"GN 1" 5.977 7.25 ± 0.3\nGN-2 6.4 8.5 +/- 0.25\n',
    "other spellings": CLEAN.replace(
        "name,z,log_mbh,log_mbh_err", "Galaxy,Redshift,log10(MBH/Msun),e_logMBH"
    ),
    "units in headings": CLEAN.replace("mbh,", "mbh [Msun],").replace("err", "err（dex）"),
    "units row": CLEAN.replace("err\n", "err\n,,[Msun],(dex)\n"),
    "vizier": CLEAN.replace("err\n", "err\n,,Msun,dex\n----,---,---,---\n").replace(",", "\t"),
    "stale comment": "# name,z,log_mbh,log_mstar\n"
    + CLEAN.replace("name", "label,name").replace("GN", ",GN"),
    "stale comment of the same width": "# name,z,log_mstar,log_mbh\n" + CLEAN,
    "stale comment over a commented header": "# name,z,log_mstar,log_mbh\n# " + CLEAN,
    "commented header among comments": "# Each galaxy has z, log_mbh\n# name z log10(MBH / Msun) err\n"
    '# - - [Msun] [dex]\n# from one source each\n"GN 1" 5.977 7.25 0.3\nGN-2 6.4 8.5 0.25\n',
    "errors spelled dX": CLEAN.replace("log_mbh_err", "dlogMBH"),
    "percentiles": "name,z,logMBH_16,logMBH_50,logMBH_84\nGN 1,5.977,6.95,7.25,7.55\n"
    "GN-2,6.4,8.25,8.5,8.75\n",
    "bounds": "name,z,logMBH,logMBH_lo,logMBH_hi\nGN 1,5.977,7.25,6.95,7.55\nGN-2,6.4,8.5,8.25,8.75\n",
    "not bounds": "name,z,logMBH,logMBH_lo,logMBH_hi\nGN 1,5.977,7.25,.3,.3\nGN-2,6.4,8.5,.25,.25\n",
    "tabular": r"""\begin{table*}\caption{Masses \& more, 50\% of them}
        \begin{tabular}{@{}lccl@{}} \toprule
        & & \multicolumn{2}{c}{Broad H$\alpha$} \\ \cmidrule(lr){3-4}
        Name & $z$ & $\log\,(M_{\rm BH}/M_\odot)$ & Ref. \\
             &     & [dex] \\ \hline
        \multicolumn{4}{c}{GOODS-N} \\
        GN~1$^{a}$ & 5.977 & $7.25 \pm 0.3$ & \citet{2023A&A...1} \\[2pt] % was 7.5 & more \\
        % GN-3 & 7 & 7 & x \\
        \textbf{GN-2} & 6.4$^\dagger$ &
          8.5$^{0.25}_{0.25}$
        \end{tabular}\end{table*}""",
    "deluxetable": r"""\begin{deluxetable*}{lcc}
        \tablecaption{Masses\label{tab:1}}
        \tablehead{
          \colhead{ID} & \colhead{$z_{}$} & \colhead{log $M_\mathrm{BH}$} \\
          \colhead{} & \colhead{} & \colhead{($M_\odot$)}
        }
        \startdata
        GN 1\tablenotemark{a} & 5.977 & $7.25^{+0.3}_{-0.3}$ \\
        \cutinhead{Others}
        GN$-$2 & 6.4 & $8.5_{-0.25}^{+0.25}$
        \enddata
        \tablecomments{From Smith \& Jones.}
        \end{deluxetable*}""",
    "markdown": "|"
    + CLEAN.replace("err\n", "err\n---,---,---,---\n").replace(",", "|").replace("\n", "|\n|")[:-1],
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(read, form):
    assert_clean(read(SAVED[form]))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("t.ecsv", "ascii.ecsv"),
        ("t.FITS", "fits"),
        ("t.fits.gz", "fits"),
        ("t.vot", "votable"),
        ("t.txt", "ascii.mrt"),
    ],
)
def test_astropys_formats(tmp_path, name, kind):
    table = Table.read(CLEAN, format="ascii.csv")
    table["log_mstar"] = MaskedColumn([9.5, 1.0], mask=[False, True], unit="mag")
    table.write(tmp_path / name, format=kind)
    found = read_table(tmp_path / name, SPELLINGS)
    assert_clean(found)
    assert_array_equal(found.numbers("log_mstar"), [9.5, np.nan])
    assert found.unit("log_mstar") == "mag"


@pytest.mark.parametrize("squeezed", [False, True])
def test_a_machine_readable_table_whose_header_is_commented_out(read, squeezed):
    table = Table({"ID": ["A", "B12"], "z": [10.25, 6.4], "logMBH": [7.25, 8.5]})
    table.write(text := io.StringIO(), format="ascii.mrt")
    *header, first, second = text.getvalue().splitlines()
    rows = [" ".join(row.split()) if squeezed else row for row in (first, second)]
    found = read("\n".join([*("#" + line for line in header), *rows]))
    assert (found.names, found.numbers("z").tolist()) == (["A", "B12"], [10.25, 6.4])
    assert found.log_masses("log_mbh").value.tolist() == [7.25, 8.5]


def test_a_workbook(tmp_path):
    book = Workbook()
    book.active.append(["Read me first"])
    book.active = sheet = book.create_sheet("AGN")
    for row in (
        ["Table 1"],
        [],
        ["name", "z", "log_mbh", "log_mbh_err", "note"],
        ["GN 1", 5.977, "7.25", 0.3],
    ):
        sheet.append(row)
    sheet.append(["GN-2", 6.4, "8.5 ± 0.25", None, "a, b"])
    book.save(tmp_path / "t.xlsx")
    assert_clean(table := read_table(tmp_path / "t.xlsx", SPELLINGS))
    assert "'AGN'" in table.notes[0]
    (tmp_path / "t.xlsx").write_text(CLEAN)
    with pytest.raises(InputError, match="cannot be read as XLSX"):
        read_table(tmp_path / "t.xlsx", SPELLINGS)


@pytest.mark.parametrize("delimiter", ", ")
def test_a_name_such_as_12_with_a_hash_is_kept_and_a_row_commented_out_is_named(read, delimiter):
    def names(*rows):
        table = read("\n".join(["name,z,log_mbh", *rows]).replace(",", delimiter))
        return table.names, table.notes

    assert names("#12,5,7", "A,6,8", "#3,5,7") == (["#12", "A", "#3"], [])
    assert names("#1,5,7", "#2,6,8") == (["#1", "#2"], [])
    note = ["left out 1 row commented out with #, from line 3"]
    assert names("A,6,8", "#3C273,5,7") == (["A"], note)
    assert names("11,6,8", "#12,5,7") == (["11"], note)
    assert names("11,6,8", '"#12",5,7') == (["11", "#12"], [])
    assert names("#1,2,3", "A,6,8", "#1,is,the,best,of,2")[0] == ["A"]


@pytest.mark.parametrize(
    "text",
    [
        "MBH,MBH_err_lo,MBH_err_hi\n2e7,1e7,2e7\n0,0,0\n",
        "MBH_16,MBH_50,MBH_84\n1e7,20000000,4e7\n,--,\n",
        "MBH,e_MBH\n2e7,0.30103\n-99,-99\n",
        "MBH [10^8 Msun],z\n0.2+0.2-0.1,1\n--,1\n",
        "MBH (10⁶ M☉),z\n20+20-10,1\n--,1\n",
        "name,MBH\n,(1e7 Msun)\nA,2+2-1\nB,\n",
        "z,MBH\n1,$2^{+2}_{-1}\\times10^{7}$\n1,\\nodata\n",
    ],
)
def test_linear_masses(read, text):
    table = read(text, ["log_mbh=" + re.search("MBH(_50)?(?!_)", text)[0]])
    mass = table.log_masses("log_mbh")
    assert_allclose([mass.value[0], mass.err_lo[0], mass.err_hi[0]], np.log10([2e7, 2, 2]), rtol=1e-5)
    assert np.isnan(mass.value[1])
    assert "as linear masses" in table.notes[0]


def test_a_column_that_only_looks_like_a_limit_flag_is_none(read):
    assert read("lmstar,z\n9,1\n", ["log_mstar=lmstar"]).measured("log_mstar").limit == 0
    assert read("log_mstar,lmstar,mstar/L\n9,9,9\n").measured("log_mstar").limit == 0


def test_lower_errors_may_all_have_their_minus_sign(read):
    assert read("log_mbh,errdn,errup\n7,-0.1,+0.2\n").measured("log_mbh").err_lo == 0.1


def test_a_limits_value_in_a_column_of_its_own(read):
    text = "log_mstar,log_mstar_upper_limit_msun,z\n9,,1\n,8.8,1\n,,1\n9.1,9.1,1\n9.2,9.9,1\n"
    mass = read(text).log_masses("log_mstar")
    assert_array_equal([mass.value, mass.limit], [[9, 8.8, np.nan, 9.1, 9.2], [0, -1, 0, -1, 0]])


def test_the_users_own_marks_for_no_value(read):
    text = "log_mbh,dlogmbh,upperlimit,log_mstar\n7,-1234.0,-1234,?\n8,0.1,1,9\n"
    with pytest.raises(InputError, match="--missing"):
        read(text).log_masses("log_mbh")
    table = read(text, missing=[-1234, "?"])
    assert_array_equal(list(vars(table.log_masses("log_mbh")).values())[2:], [[np.nan, 0.1], [0, -1]])
    assert_array_equal(table.numbers("log_mstar"), [np.nan, 9])


def test_a_bad_value_stops_the_file_only_if_its_row_counts(read):
    def masses(last):
        table = read("name,log_mbh,log_mbh_err,log_mstar\nA,7,0.1,9\nB,tbd,-1,\nC,55,0.1,--\n" + last)
        with table.sparing_skipped_rows():
            holes, stars = map(table.log_masses, ("log_mbh", "log_mstar"))
            table.skip(np.isnan(holes.value + stars.value), "without both masses")
        return table

    assert masses("").notes == ["skipped 2 rows without both masses: B (line 3), C (line 4)"]
    with pytest.raises(InputError, match=r"D \(line 5\): log_mbh = 'soon' is not a number"):
        masses("D,soon,0.1,9")


def test_the_columns_that_were_not_read_are_carried_as_they_are(read):
    table = read("name,z,code,depth,mass\nA,1,007,2.5,<9\nB,2,8,-99,9.5\n")
    assert (table.names, table.numbers("z").tolist()) == (["A", "B"], [1, 2])
    np.testing.assert_equal(
        table.others(), {"code": ["007", "8"], "depth": [2.5, np.nan], "mass": ["<9", "9.5"]}
    )


def test_tables_in_memory():
    frame = pd.read_csv(io.StringIO(CLEAN))
    forms = (
        frame,
        frame.set_index("name"),
        frame.convert_dtypes(),
        frame.to_dict("list"),
        frame.to_dict("records"),
    )
    for source in (*forms, frame.to_records(), Table.from_pandas(frame)):
        assert_clean(read_table(source, SPELLINGS))
    assert read_table(QTable({"z": [1.0, 2.0] * u.um}), SPELLINGS).unit("z") == "um"
    for z in (
        [1.5, None],
        pd.array([1.5, None]),
        np.ma.array([1.5, 7], mask=[0, 1]),
        pd.Series([1.5, np.nan]),
    ):
        assert_array_equal(read_table({"z": z}, SPELLINGS).numbers("z"), [1.5, np.nan])


@pytest.mark.parametrize(
    ("cell", "meaning"),
    [
        ("6.25±0.11", (6.25, 0.11, 0.11, 0)),
        ("7.1+0.2−0.3", (7.1, 0.3, 0.2, 0)),
        ("$7.1_{-0.3}^{+0.2}$", (7.1, 0.3, 0.2, 0)),
        ("7.1 (+0.2/-0.3)", (7.1, 0.3, 0.2, 0)),
        ("(3±0.5)×10²", (300, 50, 50, 0)),
        ("< 9.1", (9.1, np.nan, np.nan, -1)),
        ("≥9.1", (9.1, np.nan, np.nan, 1)),
        ("−1.5E-1", (-0.15, np.nan, np.nan, 0)),
        *(
            (missing, (np.nan, np.nan, np.nan, 0))
            for missing in ("", "nan", "--", "-99", "-99.0", "…", "N/A", "—")
        ),
    ],
)
def test_what_a_cell_means(read, cell, meaning):
    found = read(f"name,z,log_mbh\nA,1,{cell}\n").measured("log_mbh")
    assert_array_equal(np.ravel(list(vars(found).values())), meaning)


@pytest.mark.parametrize(
    "headings",
    [
        "log_mbh_err_lo,log_mbh_err_hi",
        "errdn,errup",
        "e_logMBH,E_logMBH",
        "logMBH_err-,logMBH_err+",
        "err_logMBH_low,err_logMBH_up",
    ],
)
def test_two_sided_errors(read, headings):
    mass = read(f"log_mbh,{headings}\n7,0.1,0.2\n").measured("log_mbh")
    assert (mass.err_lo, mass.err_hi) == (0.1, 0.2)


def test_limit_flags(read):
    table = read("logMstar,mstar_is_upper_limit,logMBH,l_logMBH\n9,TRUE,7,\n9,0.0,7,>\n<9,,7,<\n")
    assert table.measured("log_mstar").limit.tolist() == [-1, 0, -1]
    assert table.measured("log_mbh").limit.tolist() == [0, 1, -1]


def test_limit_flags_that_name_no_column_are_never_ignored(read):
    text = "log_mbh,log_mstar,log_mstar_err,upper_limit\n7,9,0.2,1\n7,9,0.2,0\n"
    with pytest.raises(InputError, match="log_mbh_upper_limit or log_mstar_upper_limit"):
        read(text).log_masses("log_mstar")
    for table in (read(text, ["log_mstar_limit=4"]), read(text.replace("upper", "log_mstar_upper"))):
        assert [table.log_masses(key).limit.tolist() for key in ("log_mbh", "log_mstar")] == [[0, 0], [-1, 0]]


def test_a_chosen_column_takes_its_own_errors_and_no_others(read):
    text = "log_mstar,log_mstar_err,bulge,bulge_err,disc,spread\n10,0.1,9,0.2,8,0.4\n"
    assert read(text, ["log_mstar=Bulge"]).measured("log_mstar").err_lo == 0.2
    assert np.isnan(read(text, {"log_mstar": 5}).measured("log_mstar").err_lo)
    assert read(text, ["log_mstar_err=spread"]).measured("log_mstar").err_hi == 0.4


def test_a_table_without_a_header_is_read_by_number(read):
    assert read("7.5 9\n8.5 10\n", ["log_mbh=1"]).numbers("log_mbh").tolist() == [7.5, 8.5]
    assert read("a,b\n7.5,9\n", ["log_mbh=2"]).numbers("log_mbh").tolist() == [9]


def test_incomplete_and_repeated_rows_are_named(read):
    table = read("# note\nname,z,Z\nA,1,0\n\nB,--,0\nA,2,0\n,-99,0\n")
    table.skip(np.isnan(table.numbers("z")), "without a redshift")
    assert table.kept.tolist() == [True, False, True, False]
    assert table.notes == ["skipped 2 rows without a redshift: B (line 5), line 7"]
    assert table.repeated_names() == ["A"]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (CLEAN.replace("8.5", "3e8"), None, r"GN-2 \(line 3\).*linear"),
        (CLEAN.replace("0.25", "-0.25"), None, "GN-2.*negative error"),
        (CLEAN.replace("8.5", "about 8"), None, "line 3.*'about 8' is not a number"),
        (CLEAN.replace("0.3", '"0.3'), None, "line 2 never ends.*quotation mark"),
        (CLEAN.replace("8.5", "8" * 20_000 + "x"), None, "not a number"),
        (CLEAN.replace("8.5", "(8.5)"), None, "not a number"),
        (CLEAN.replace("8.5", "8_5"), None, "not a number"),
        (CLEAN.replace("8.5", '"8,500"'), None, "thousands"),
        (CLEAN.replace("8.5", "inf"), None, "not finite"),
        (CLEAN.replace("8.5", "8,5"), None, "line 3: 5 values"),
        (CLEAN.replace("6.4,", ""), None, "line 3: 3 values"),
        (CLEAN.replace("log_mbh", "mass"), None, "--column log_mbh=COLUMN.*3: 'mass'"),
        ("Log_Mass_BH [10^8 Msun]\n1.2\n", None, "power of ten"),
        ("log_mbh\n3e7\n4e8\n10.5\n", None, "line 4: log_mbh is under 100 Msun"),
        ("logMBH,log_Mbh\n7,8\n", None, "several columns could be log_mbh"),
        ("log_mbh,log_mbh_limit\n7,-1\n8,0\n", None, "not a flag"),
        ("log_mbh,log_mbh_limit\n7,maybe\n", None, "not a flag"),
        (CLEAN, ["log_mbh=Mass"], "no column 'Mass'"),
        (CLEAN, ["mass=z"], "must be one of log_mbh"),
        (CLEAN, ["log_mbh"], "NAME=COLUMN"),
        (SAVED["tabular"] + "\n" + SAVED["deluxetable"], None, "several tables"),
        (CLEAN.encode("utf-16"), None, "UTF-8"),
        (CLEAN.splitlines()[0], None, "no rows"),
        ("", None, "no rows"),
        ("# %ECSV 1.0\n# ---\n# {]\n", None, "cannot be read as ECSV"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_cause(read, text, columns, message):
    with pytest.raises(InputError, match=message):
        read(text, columns).log_masses("log_mbh")


def test_the_limit_on_rows(read, tmp_path):
    assert len(read("z\n" + "1\n" * MAX_ROWS)) == MAX_ROWS
    with pytest.raises(InputError, match="100,000 rows"):
        read("z\n" + "1\n" * (MAX_ROWS + 1))
    (tmp_path / "long.csv").write_text("z,log_mbh\n" + "1,7\n" * 5_000_000)
    fits.BinTableHDU(Table({"z": np.zeros(5_000_000)})).writeto(tmp_path / "long.fits")
    for name in ("long.csv", "long.fits"):
        tracemalloc.start()
        with pytest.raises(InputError, match="100,000 rows"):
            read_table(tmp_path / name, SPELLINGS)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20e6


NO_ERROR = [np.nan, np.nan]
REAL = {  # columns chosen, rows, then one row with its log M_BH and log M★ and their lower and upper errors
    "Graham2023.txt": ("", 104, -1, [7.07, 0.05, 0.05, 10.68, 0.15, 0.15]),
    "Sahu2019.csv": ("", 123, -1, [7.41, 0.04, 0.04, 11.3, 0.12, 0.12]),
    "MBH_Mstar_Davis2019.dat": ("", 44, -1, [7.41, 0.03, 0.04, 11.26, 0.11, 0.11]),
    "cliff_fig14_mbh_mstar_points.csv": ("", 2, -1, [6.32, 0.22, 0.22, 8.41, 0.12, 0.12]),
    "jones2025.csv": ("", 69, -1, [7.16, *NO_ERROR, 9.95, *NO_ERROR]),
    "Reines_2015_table_1.txt": ("", 244, 1, [7.07, *NO_ERROR, 10.43, *NO_ERROR]),
    "Terrazas17.dat": ("", 90, 0, [7.755, 0.084, 0.084, 10.904, *NO_ERROR]),
    "harikane23_excerpt.csv": ("log_mbh=mbh_msun", 10, 1, [6.3617, 0.0193, 0.0185, 8.82, *NO_ERROR]),
    "ren25_excerpt.csv": ("", 7, 0, [6, 0.1, 0.1, 9.81, 0.11, 0.18]),
    "BHcompilation_updated.csv": ("log_mstar=LK", 308, 1, [7.7293, 0.1525, 0.1525, 11.2005, 0.0906, 0.0906]),
    "McConnell_Ma_2013_ascii.txt": (
        "log_mbh=3 log_mbh_16=4 log_mbh_84=5 log_mstar=12",
        73,
        4,
        [*np.log10([2.8e9, 2.8 / 1.6, 3.9 / 2.8, 3.07e11]), *NO_ERROR],
    ),
}


@pytest.mark.parametrize("name", REAL)
def test_published_tables(reference_data, name):
    columns, rows, row, expected = REAL[name]
    table = read_table(reference_data / "tables" / name, CATALOGUE, columns.split(), missing=-1234)
    masses = map(table.log_masses, ("log_mbh", "log_mstar"))
    assert len(table) == rows
    assert_allclose(
        [part[row] for m in masses for part in (m.value, m.err_lo, m.err_hi)], expected, atol=1e-4
    )


def test_a_published_latex_table(reference_data):
    table = read_table(reference_data / "tables" / "scholtz25_excerpt.tex", CATALOGUE)
    mass = table.log_masses("log_mstar")
    assert (len(table), table.names[-1], table.numbers("z")[-1]) == (6, "JADES-NS-GS00008880", 2.327)
    assert (mass.value[-1], mass.err_lo[-1], mass.err_hi[-1]) == (7.1, 0.7, 0.25)


@seeded
@given(
    rows=st.lists(
        st.tuples(
            st.from_regex(r"[A-Z][a-z]{0,3}[ ,;+-]?[0-9]{1,4}", fullmatch=True),
            st.integers(100, 1400),
            st.integers(0, 99),
        ),
        min_size=1,
        max_size=5,
    ),
    delimiter=st.sampled_from(",;\t"),
    comma=st.booleans(),
    inline=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from(["", "\ufeff", "# a, b; c\n\n", "Masses of AGN\n", "#"]),
    end=st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
    case=st.sampled_from([str.upper, str.title, str]),
    order=st.permutations(range(3)),
)
def test_layout_never_changes_the_values(
    read, rows, delimiter, comma, inline, quoting, above, end, case, order
):
    lines = [[case("name"), case("log_mbh"), case("note" if inline else "log_mbh_err")]]
    for name, mass, err in rows:
        mass, err = (f"{number / 100:.2f}".replace(".", "," if comma else ".") for number in (mass, err))
        lines.append([name, f"{mass}±{err}", "a; b, c"] if inline else [name, mass, err])
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=end).writerows(
        [line[i] for i in order] for line in lines
    )
    table = read(above + text.getvalue())
    found = table.measured("log_mbh")
    assert table.names == [row[0] for row in rows]
    assert_allclose(np.array([found.value, found.err_hi]).T * 100, [row[1:] for row in rows])


@seeded
@given(
    st.lists(
        st.sampled_from([*',;\t \n\n"#<±-.()[]\0', "log_mbh", "z", "err", "7", "0.5", "1e999", "nan"]),
        max_size=25,
    )
)
def test_any_text_gives_values_or_an_input_error(read, pieces):
    try:
        table = read("".join(pieces))
        values = table.measured("log_mbh").value
    except InputError as error:
        assert "t.csv" in str(error)
    else:
        assert len(values) == len(table.names) > 0
        assert not np.isinf(values).any()


@seeded
@given(
    rows=st.lists(
        st.tuples(
            st.one_of(
                st.text(st.sampled_from("=+-@'#\"\n\t,; z1(é")), st.sampled_from(["007", "nan", "z", "---"])
            )
            .map(str.strip)
            .filter(bool),
            st.floats(-50, 1e30),
        ),
        min_size=1,
        max_size=4,
    ),
    suffix=st.sampled_from([".csv", ".tsv"]),
)
def test_what_is_written_reads_back_and_holds_no_formula(tmp_path_factory, rows, suffix):
    path = tmp_path_factory.getbasetemp() / f"written{suffix}"
    names, z = zip(*rows, strict=True)
    write_table(path, {"name": names, "z": z}, comments=["made from a,=b\nand c"])
    table = read_table(path, SPELLINGS)
    assert (tuple(table.names), tuple(table.numbers("z"))) == (names, z)
    with path.open(encoding="utf-8", newline="") as file:
        cells = [
            cell for row in csv.reader(file, delimiter="," if suffix == ".csv" else "\t") for cell in row
        ]
    assert not [cell for cell in cells if re.match(r"\s*[=+@-]", cell) and cell not in map(repr, z)]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".ecsv", ".fits", ".vot"])
def test_every_format_reads_back(tmp_path, suffix):
    names = ["=A1", "007", "'-x"]
    write_table(tmp_path / f"t{suffix}", {"name": names, "z": [1.5, np.nan, -2], "flag": [True, False, True]})
    table = read_table(tmp_path / f"t{suffix}", SPELLINGS)
    assert table.names == names
    assert_array_equal(table.numbers("z"), [1.5, np.nan, -2])
    assert table.flags("flag").tolist() == [True, False, True]


def test_a_failed_write_loses_nothing(tmp_path):
    path = tmp_path / "t.fits"
    path.write_text("earlier")
    with pytest.raises(InputError, match=r"use \.csv"):
        write_table(path, {"name": ["é"]})
    with pytest.raises(InputError, match="comment"):
        write_table(tmp_path / "t.ecsv", {"name": ["#7"]})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
    for bad, message in (
        (path, "is an input"),
        (tmp_path / "no" / "t.csv", "folder"),
        (tmp_path / "t.xls", r"\.csv"),
    ):
        with pytest.raises(InputError, match=message):
            check_table_path(bad, inputs=[str(path), {"z": [1]}])


def test_the_columns_that_were_read_are_recorded(read):
    table = read("ID,redshift,bulge,e_bulge,log_mass_gal\nA,1,9,0.2,10\n", ["log_mstar=3"])
    table.log_masses("log_mstar")
    assert table.names == ["A"]
    assert table.columns_used == {"log_mstar": "bulge", "log_mstar_err": "e_bulge", "name": "ID"}
