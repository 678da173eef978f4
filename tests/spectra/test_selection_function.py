import numpy as np
import pytest
import xarray as xr
from astropy.table import Table
from scipy.interpolate import RegularGridInterpolator

from farm import InputError, SelectionFunction

AT = {"z": 5, "noise": 1e-20}


@pytest.fixture(scope="module")
def selection(spectra_store):
    return SelectionFunction(spectra_store)


def test_it_interpolates_as_scipy_does_in_log_noise(selection):
    axes = (selection.z, np.log(selection.noise), selection.log_mstar, selection.log_mbh)
    points = np.random.default_rng(0).uniform([a[0] for a in axes], [a[-1] for a in axes], (70_000, 4))
    z, log_noise, log_mstar, log_mbh = points.T
    where = {"z": z, "noise": np.exp(log_noise)}
    for name, found in (
        ("p_detect", selection(log_mstar, log_mbh, **where)),
        ("boundary", selection.boundary(log_mstar, **where)),
        ("false_positive", selection.false_positive(log_mstar, **where)),
    ):
        grid = selection.dataset[name].values
        np.testing.assert_allclose(
            found, RegularGridInterpolator(axes[: grid.ndim], grid)(points[:, : grid.ndim])
        )


def test_arguments_broadcast(selection):
    grid = selection(selection.log_mstar[:, None], selection.log_mbh, z=6, noise=np.float32(6e-21))
    np.testing.assert_allclose(grid, selection.dataset.p_detect[1, 0], atol=1e-6)
    assert isinstance(selection(9, 7, **AT), float)
    assert selection([], [], **AT).shape == (0,)


def test_only_an_axis_of_one_value_may_be_left_out(selection):
    one_z = SelectionFunction(selection.dataset.isel(z=[0]))
    assert one_z(9, 7, noise=1e-20) == selection(9, 7, z=4, noise=1e-20)
    with pytest.raises(InputError, match="give noise"):
        one_z(9, 7)
    with pytest.raises(InputError, match=r"z = 4.1 is outside.*\(4\)"):
        one_z(9, 7, z=4.1, noise=1e-20)


@pytest.mark.parametrize(
    ("log_mstar", "log_mbh", "expected"),
    [(9, 11, 1), (9, np.inf, 1), (9, 3, 0), (6, 9, 1), (13, 5, 0), (13, 3, 0)],
)
def test_a_saturated_edge_answers_beyond_the_grid(selection, log_mstar, log_mbh, expected):
    assert selection(log_mstar, log_mbh, **AT) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    "point",
    [
        {"log_mstar": 7, "log_mbh": 6.5},
        {"log_mstar": 13, "log_mbh": 9},  # saturated at the edge, but heavier hosts hide more
        {"log_mbh": np.nan},
        {"z": 7},
        {"noise": 0},
        {"noise": -1e-20},
        {"noise": 1e-19},
    ],
)
def test_elsewhere_outside_the_grid_it_does_not_guess(selection, point):
    inside = {"log_mstar": 9, "log_mbh": 5, **AT}
    both = {name: [value, point.get(name, value)] for name, value in inside.items()}
    with pytest.raises(InputError, match=f"{next(iter(point))} = .* outside .* 1 of 2 points"):
        selection(**both)
    assert np.isnan(selection(**both, outside="nan")).tolist() == [False, True]


def test_the_edge_is_held_on_request(selection):
    assert selection(7, 6.5, z=9, noise=1e-20, outside="edge") == selection(8, 6.5, z=6, noise=1e-20)


def test_a_point_with_no_spectra_spoils_only_its_neighbourhood(selection):
    holed = SelectionFunction(selection.dataset.where(selection.dataset.log_mstar < 12))
    np.testing.assert_array_equal(holed([9, 10, 11], 7, **AT), [*selection([9, 10], 7, **AT), np.nan])


@pytest.mark.parametrize("suffix", [".ecsv", ".fits"])
def test_an_export_reads_back_even_in_another_order(selection, tmp_path, suffix):
    path = tmp_path / f"selection{suffix}"
    original = selection.dataset.copy(deep=True)
    original.p_detect[0, 0, 0, 0] = np.nan
    SelectionFunction(original).export(path)
    xr.testing.assert_equal(SelectionFunction(path).dataset, original)
    assert SelectionFunction(path).dataset.attrs == original.attrs
    with pytest.raises(InputError, match="exists"):
        selection.export(path)
    with pytest.raises(InputError, match="folder"):
        selection.export(tmp_path / "absent" / path.name)

    table = Table.read(path)
    table.meta.clear()
    table[::-1].write(path, overwrite=True)
    xr.testing.assert_equal(SelectionFunction(path).dataset, original)
    table[[1, *range(1, len(table))]].write(path, overwrite=True)
    with pytest.raises(InputError, match="exactly one row"):
        SelectionFunction(path)


@pytest.mark.parametrize("name", ["junk.fits", "junk.ecsv", "junk.csv", "absent.zarr"])
def test_other_files_are_refused(tmp_path, name):
    if name.startswith("junk"):
        (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match=name):
        SelectionFunction(tmp_path / name)
