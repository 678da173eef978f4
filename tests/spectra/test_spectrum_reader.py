import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.table import QTable, Table
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.errors import InputError
from farm.inputs.spectrum import read_resolving_power, read_spectrum

ANGSTROM = np.linspace(39_000, 40_000, 21)
FLAM = 1e-20 * (2 + np.sin(np.arange(21)))
JANSKY = FLAM * ANGSTROM**2 / 2.99792458e18 / 1e-23
WAVES = {"um": 1e-4, "µm": 1e-4, "microns": 1e-4, "nm": 0.1, "A": 1, "Å": 1, "angstrom": 1, "m": 1e-10}
FLUXES = {
    "Jy": JANSKY,
    "mJy": JANSKY * 1e3,
    "MJy": JANSKY / 1e6,
    "µJy": JANSKY * 1e6,
    "ujy": JANSKY * 1e6,
    "nJy": JANSKY * 1e9,
    "erg/s/cm2/Hz": JANSKY * 1e-23,
    "erg/s/cm^2/AA": FLAM,
    "1e-20 erg/s/cm2/A": FLAM * 1e20,
    "10^-20 erg s^-1 cm^-2 Ang^-1": FLAM * 1e20,
    "10⁻²⁰ erg/s/cm²/Å": FLAM * 1e20,
    "W/m2/um": FLAM * 10,
    "flam": FLAM,
}


def assert_clean(spectrum, masked=()):
    expected = np.where(np.isin(np.arange(21), masked), np.nan, FLAM)
    np.testing.assert_allclose(spectrum.wave_angstrom, ANGSTROM, rtol=1e-9)
    np.testing.assert_allclose(spectrum.flux, expected, rtol=1e-7)
    np.testing.assert_allclose(spectrum.error, expected / 10, rtol=1e-7)


def save(path, header, *columns, delimiter=",", newline="\n"):
    rows = [header, *([f"{value:.12g}" for value in row] for row in zip(*columns, strict=True))]
    path.write_text(
        "".join(delimiter.join(row) + newline for row in rows if row), encoding="utf-8", newline=""
    )
    return path


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    wave_unit=st.sampled_from(list(WAVES)),
    flux_unit=st.sampled_from(list(FLUXES)),
    names=st.sampled_from(
        [("wave", "flux", "err"), ("Wavelength", "Flux", "Flux_Error"), ("lambda", "fnu", "e_fnu")]
    ),
    in_file=st.booleans(),
    delimiter=st.sampled_from(",\t;"),
    newline=st.sampled_from(["\n", "\r\n"]),
    order=st.permutations(range(21)),
    holes=st.dictionaries(st.integers(0, 20), st.sampled_from([np.nan, 0, np.inf, -99]), max_size=5),
)
def test_any_way_of_saving_it_gives_the_same_spectrum(
    tmp_path_factory, wave_unit, flux_unit, names, in_file, delimiter, newline, order, holes
):
    error = FLUXES[flux_unit] / 10
    error[list(holes)] = list(holes.values())
    columns = np.array([ANGSTROM * WAVES[wave_unit], FLUXES[flux_unit], error])[:, order]
    header = [f"{names[0]} [{wave_unit}]", f"{names[1]} [{flux_unit}]", names[2]] if in_file else names
    path = save(
        tmp_path_factory.mktemp("saved") / "s.csv", header, *columns, delimiter=delimiter, newline=newline
    )
    options = {} if in_file else {"wave_unit": wave_unit, "flux_unit": flux_unit}
    assert_clean(read_spectrum(path, 5, **options), list(holes))


def test_units_and_frames_in_headings_and_options(tmp_path):
    path = tmp_path / "s.csv"
    header = ["rest_wavelength_A", "flux_uJy", "err_nJy"]
    assert_clean(read_spectrum(save(path, header, ANGSTROM / 6, JANSKY * 1e6, JANSKY * 1e8), 5))
    header = ["rest_wavelength_A", "flam_obs_1e-20", "err_1e-20"]
    assert_clean(read_spectrum(save(path, header, ANGSTROM / 6, FLAM * 1e20, FLAM * 1e19), 5))
    save(path, [], ANGSTROM / 6, JANSKY, JANSKY / 10, delimiter=" ")
    assert_clean(read_spectrum(path, 5, wave_unit="A", flux_unit="Jy", rest_frame=True))
    save(path, ["x", "y [mJy]", "dy [mJy]"], ANGSTROM, JANSKY, JANSKY / 10)
    assert_clean(
        read_spectrum(path, 5, wave_unit="A", flux_unit="Jy", columns=["wave=x", "flux=2", "error=3"])
    )


def test_arrays_and_tables_with_units():
    arrays = (ANGSTROM * units.AA, JANSKY * units.Jy, JANSKY * 100 * units.mJy)
    assert_clean(read_spectrum(arrays, 5))
    assert_clean(read_spectrum(QTable(arrays, names=["wavelength", "flux", "uncertainty"]), 5))


def test_rows_with_no_wavelength_are_named():
    arrays = np.insert([ANGSTROM, FLAM, FLAM / 10], 2, [np.nan, 1, 1], axis=1)
    spectrum = read_spectrum(tuple(arrays), 5, wave_unit="A", flux_unit="flam")
    assert_clean(spectrum)
    assert spectrum.skipped == ["row 3"]


def x1d(path, unit="Jy"):
    quality = np.zeros(21, np.uint32)
    quality[[3, 4]] = 1025, 4  # only the first says DO_NOT_USE
    columns = {
        "WAVELENGTH": ANGSTROM / 1e4,
        "FLUX": JANSKY,
        "FLUX_ERROR": JANSKY / 10,
        "SB_ERROR": FLAM,
        "DQ": quality,
    }
    hdu = fits.table_to_hdu(Table(columns, units={"WAVELENGTH": "um", "FLUX": unit, "FLUX_ERROR": unit}))
    hdu.name = "EXTRACT1D"
    fits.HDUList([fits.PrimaryHDU(), hdu]).writeto(path, overwrite=True)
    return path


def test_a_pipeline_file(tmp_path):
    path = tmp_path / "s_x1d.fits"
    assert_clean(read_spectrum(x1d(path), 5), masked=[3])
    with pytest.raises(InputError, match="not a flux density"):
        read_spectrum(x1d(path, unit="MJy/sr"), 5)
    for size in (100, 5800):
        path.write_bytes(x1d(path).read_bytes()[:size])
        with pytest.raises(InputError, match="not FITS, or is cut short"):
            read_spectrum(path, 5)


@pytest.mark.parametrize("name", ["EXTRACT1D", "COMBINE1D"])
@pytest.mark.parametrize("in_rows", [False, True])
def test_a_file_of_several_spectra_asks_which(tmp_path, name, in_rows):
    spectra = [{"WAVELENGTH": ANGSTROM / 1e4, "FLUX": k * JANSKY, "ERROR": JANSKY / 10} for k in (5, 1, 3)]
    sources, path = [70, 8, 9], tmp_path / "s.fits"
    if in_rows:  # as the pipeline writes grism spectra
        hdus = [
            fits.BinTableHDU(
                Table([s | {"SOURCE_ID": i} for s, i in zip(spectra, sources, strict=True)]), name=name
            )
        ]
    else:
        hdus = [
            fits.BinTableHDU(Table(s, meta={"SOURCEID": i}), name=name)
            for s, i in zip(spectra, sources, strict=True)
        ]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path)
    for choice in ("[2]", "[id=8]"):
        assert_clean(read_spectrum(f"{path}{choice}", 5))
    for choice in ("", "[0]", "[4]", "[id=2]"):
        with pytest.raises(InputError, match=r"holds 3 spectra.*choose which.*\[1\] is source 70"):
            read_spectrum(f"{path}{choice}", 5)


def test_an_sdss_file(tmp_path):
    ivar = (1e17 * FLAM / 10) ** -2 * (np.arange(21) != 4)
    columns = {"flux": 1e17 * FLAM, "loglam": np.log10(ANGSTROM), "ivar": ivar, "wdisp": np.full(21, 0.9)}
    fits.HDUList([fits.PrimaryHDU(), fits.BinTableHDU(Table(columns), name="COADD")]).writeto(
        tmp_path / "s.fits"
    )
    spectrum = read_spectrum(tmp_path / "s.fits", 5)
    assert_clean(spectrum, masked=[4])
    assert spectrum.resolving_power == pytest.approx(299_792 / (2.3548 * 0.9 * 69.03), rel=1e-3)


@pytest.mark.parametrize(
    ("heading", "power", "columns"),
    [
        ("ivar", -2, None),
        ("flux_ivar", -2, None),
        ("Inverse_Variance", -2, None),
        ("IVAR", -2, "error=IVAR"),
        ("weight", -2, "ivar=weight"),
        (None, -2, "ivar=3"),
        ("var", 2, None),
        ("variance[uJy2]", 2, None),
        ("my_var", 2, "error=3"),
    ],
)
def test_a_variance_is_never_taken_for_an_error(tmp_path, heading, power, columns):
    header = ["wave", "flux[uJy]", heading] if heading else []
    path = save(tmp_path / "s.csv", header, ANGSTROM, 1e6 * JANSKY, (1e5 * JANSKY) ** power)
    assert_clean(read_spectrum(path, 5, wave_unit="A", flux_unit=None if heading else "uJy", columns=columns))


@pytest.mark.parametrize(
    ("header", "columns", "message"),
    [
        ("wave flux err", (ANGSTROM, FLAM, FLAM), "give --wave-unit .* and --flux-unit"),
        ("wave_A flux_1e-3_uJy err", (ANGSTROM, FLAM, FLAM), "give --flux-unit"),
        ("wave_A flux_1e-20 err", (ANGSTROM, FLAM, FLAM), "give --flux-unit"),
        ("wave_A flam_1e-20 err_1e-21", (ANGSTROM, FLAM, FLAM), "differ in scale"),
        ("wave_rest_A flux_rest_Jy err", (ANGSTROM, FLAM, FLAM), "give the observed flux"),
        ("wave_A flux[bananas] err", (ANGSTROM, FLAM, FLAM), "'bananas' is not understood"),
        ("wave[Hz] flux_Jy err", (ANGSTROM, FLAM, FLAM), "not a length"),
        ("wave_A flux_Jy", (ANGSTROM, FLAM), "no error column"),
        ("wave_A flux_Jy err", (ANGSTROM, FLAM, -FLAM), "line 2.*negative"),
        ("wave_A flux_Jy err", (ANGSTROM, FLAM, 0 * FLAM), "no channel"),
        ("wave_A flux_Jy err", (ANGSTROM.round(-2), FLAM, FLAM), "repeated"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, header, columns, message):
    with pytest.raises(InputError, match=message):
        read_spectrum(save(tmp_path / "s.csv", header.split(), *columns), 5)


def test_real_files(reference_data):
    folder = reference_data / "spectra"
    path = next(folder.glob("jades-gdn198-*.spec.fits"))
    dawn, raw = read_spectrum(path, 5.04), fits.getdata(path)
    valid = raw["valid"]
    np.testing.assert_allclose(dawn.flux[valid], (raw["flux"] * raw["to_flam"])[valid] * 1e-20, rtol=1e-3)
    assert np.isnan(dawn.flux[~valid]).all()
    jades = read_spectrum(next(folder.glob("jades_009422_*")), 5.943)
    assert jades.wave_angstrom[0] == pytest.approx(28_700)
    assert np.nanmedian(jades.error) == pytest.approx(9e-22, rel=0.01, abs=0)
    assert read_resolving_power(folder / "jwst_nirspec_g395h_disp.fits", 39_500) == pytest.approx(
        2700, rel=0.01
    )
    with pytest.raises(InputError, match="grating"):
        read_resolving_power(folder / "jwst_nirspec_g395m_disp.fits", 12_000)
