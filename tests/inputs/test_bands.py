"""Photometry with a column for each filter, or with fluxes."""

import numpy as np
import pytest
from astropy.table import Table

from farm.errors import InputError
from farm.inputs.tables.bands import read_galaxies
from farm.sed.bands import is_filter


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        galaxies, table = read_galaxies(tmp_path / "t.csv", is_filter, **options)
        rows = [(g.name, b.filter, b.value, b.err_hi, b.is_flux) for g in galaxies for b in g.bands]
        return [(*row[:2], round(row[2], 9), round(row[3], 9), row[4]) for row in rows], table.notes

    return read_text


@pytest.mark.parametrize(
    ("headings", "options"),
    [
        ("f150w,e150w,f356w,e356w", {"flux_unit": "uJy"}),
        ("f_F150W,e_F150W,f_F356W,e_F356W", {"flux_unit": "1000 nJy"}),
        ("F150W_flux_uJy,F150W_fluxerr_uJy,F356W_flux_uJy,F356W_fluxerr_uJy", {}),
        ("F150W [µJy],err,F356W [µJy],err", {}),
        ("NIRCam_F150W,dF150W,jwst_f356w,jwst_f356w_unc", {"flux_unit": "microjansky"}),
        ("F150W_CIRC1,F150W_CIRC1_e,F356W_CIRC1,F356W_CIRC1_e", {"flux_unit": "uJy"}),
        ("f150w_flux_aper_1,f150w_fluxerr_aper_1,f356w_tot,f356w_tot_err", {"flux_unit": "ujy"}),
        ("a,b,f_K,e_K", {"flux_unit": "uJy", "columns": ["F150W=a", "F150W_err=b", "F356W=f_K"]}),
    ],
)
def test_fluxes_under_any_usual_headings(read, headings, options):
    rows, _ = read(f"id,z,{headings}\nA,6,-0.002,0.005,0.4,0.01\n", **options)
    assert rows == [("A", "F150W", -2, 5, True), ("A", "F356W", 400, 10, True)]


@pytest.mark.parametrize(
    "headings",
    [
        "F150W,F150W_err,F356W,F356W_err",
        "mag_F150W,magerr_F150W,mag_F356W,magerr_F356W",
        "m150w,e_m150w,host_mag_F356W,host_mag_err_F356W",
        "F150W (AB),e_F150W,F356W [mag],e_F356W",
    ],
)
def test_magnitudes_under_any_usual_headings(read, headings):
    rows, _ = read(f"id,z,{headings}\nA,6,25.1,0.2,23.9,0.1\nB,6,99,27,24,0.1\n")
    assert rows == [
        ("A", "F150W", 25.1, 0.2, False),
        ("A", "F356W", 23.9, 0.1, False),
        ("B", "F356W", 24, 0.1, False),
    ]


def test_a_sentinel_is_no_negative_flux_and_what_is_skipped_is_named(read):
    text = "id,z,f090w,e090w,f150w,e150w,f999w,e999w,f_Ks,e_Ks,f356w,e356w\n"
    text += (
        "A,6,,,-99,5,1,1,1,1,-9,5\nB,6,,,0,0,1,1,1,1,30,5\nC,-99,,,1,-1,1,1,1,1,x,5\nD,6,,,7,-99,1,1,1,1,,\n"
    )
    rows, notes = read(text + "E,6,,,-1234,5,1,1,1,1,8,4\n", flux_unit="nJy", missing="-1234")
    assert [row[:3] for row in rows] == [("A", "F356W", -9), ("B", "F356W", 30), ("E", "F356W", 8)]
    for said in (
        "f999w, f_Ks",
        "redshift: C",
        "measurement: D",
        "F090W, which is empty",
        "F150W, which is empty",
    ):
        assert said in " ".join(notes)


def test_one_aperture_is_chosen_for_all_filters(read):
    text = "id,z,F150W_KRON,F150W_KRON_e,F150W_CIRC1,F150W_CIRC1_e,F150W_FLAG\nA,6,10,1,7,2,0\n"
    with pytest.raises(InputError, match=r"several columns could be F150W \(3: .*5: 'F150W_CIRC1'\)"):
        read(text, flux_unit="nJy")
    assert read(text, flux_unit="nJy", columns=["flux=*_CIRC1"])[0] == [("A", "F150W", 7, 2, True)]


def test_each_column_keeps_its_own_unit_and_instrument():
    columns = {"z": [3], "spitzer_irac_ch1": [2], "e_spitzer_irac_ch1": [30], "niriss_f200w": ["<5"]}
    table = Table(
        columns, units={"spitzer_irac_ch1": "uJy", "e_spitzer_irac_ch1": "nJy", "niriss_f200w": "nJy"}
    )
    irac, niriss = read_galaxies(table, is_filter)[0][0].bands
    np.testing.assert_allclose([irac.value, irac.err_lo, niriss.value], [2000, 30, 5])
    assert (niriss.filter, niriss.is_limit) == ("NIRISS_F200W", True)


def test_fluxes_with_a_row_for_each_filter(read):
    rows, notes = read(
        "name,z,band,flux_nJy,flux_err_nJy\nA,6,F150W,-2,5\nA,,F356W,400,10\nA,,F444W,-99,-99\n"
    )
    assert rows == [("A", "F150W", -2, 5, True), ("A", "F356W", 400, 10, True)]
    assert notes == ["skipped 1 row without a measurement: A (line 4)"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,z,f150w,e150w\nA,6,-3,4", {}, "--flux-unit"),
        ("id,z,f150w,e150w\nA,6,25,4", {}, "--flux-unit"),
        ("id,z,f150w_flux,f150w_err\nA,6,25,0.1", {}, "--flux-unit"),
        ("id,z,f150w,e150w\nA,6,-1234,4", {"flux_unit": "nJy"}, "--missing"),
        ("id,z,f150w,e150w\nA,6,3,4", {"flux_unit": "MJy/sr"}, "not a flux density"),
        ("id,z,f150w_mag\nA,6,25", {"flux_unit": "nJy"}, "holds magnitudes"),
        ("id,z,f150w_mag (Vega)\nA,6,25", {}, "give AB"),
        ("id,z,f150w\nA,6,25\nA,6,24", {}, "name is repeated"),
        ("id,z,colour\nA,6,25", {}, "neither a filter column nor"),
        ("id,z,f150w\nA,6,", {}, "no row has"),
    ],
)
def test_refusals(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)
