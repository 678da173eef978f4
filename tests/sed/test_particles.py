import h5py
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from farm.cosmology import Cosmology
from farm.errors import InputError
from farm.inputs.particles import Particles, open_particles
from farm.sed.bands import band_response, load_filter
from farm.sed.library import library
from farm.sed.particles import band_table, particle_fluxes, particle_image
from tests.sed.galaxies import write_synthobs

Z = 6.4


@pytest.fixture(scope="module")
def table():
    return band_table("F356W", Z, Cosmology())


def star(age_myr, metallicity=0.02, column=None):
    return Particles(
        *np.array([[0.0], [0.0], [1e6], [age_myr], [metallicity]]), column and np.array([column])
    )


@pytest.mark.parametrize("name", ["F150W", "F356W"])
@pytest.mark.parametrize(("age_bin", "column"), [(5, None), (5, 2e-5), (20, None), (20, 2e-5), (20, 1e-4)])
def test_dust_follows_equations_1_and_2(name, age_bin, column):
    models, age_myr = library(), 10 ** (age_bin / 10)
    span, response = band_response(name, Z, Cosmology().build().luminosity_distance(Z).value)
    light = models.stars[span, 3, age_bin]  # 0.4 solar
    law = (models.wavelength_aa[span] / 5500) ** -1
    depth = 10**4.6 * (column or 0) * law
    if age_myr < 10:
        light = light + 0.1 * models.gas[span, 3, 4, age_bin]
        depth += 2 * 0.4 * law
    found = particle_fluxes(star(age_myr, 0.008, column), band_table(name, Z, Cosmology()))
    assert found == pytest.approx(1e6 * response @ (light * np.exp(-depth)), rel=0.002)


def test_the_ism_dims_by_its_depth_at_the_bands_wavelength(table):
    ratio = particle_fluxes(star(100, column=10**-4.6), table) / particle_fluxes(star(100), table)
    assert -np.log(ratio) == pytest.approx(5500 * (1 + Z) / load_filter("F356W").pivot_aa, rel=0.02)


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.integers(1, 3000), st.integers(60, 90), st.floats(-1e5, 1e5))
def test_projection_conserves_flux_and_centres_the_light(table, count, size, where):
    rng = np.random.default_rng(count)
    x, y = rng.uniform(-1, 1, (2, count)) + where
    galaxy = Particles(x, y, *rng.uniform(0, [[1e6], [2e4], [0.2], [1e-4]], (4, count)))
    image = particle_image(galaxy, table, 0.1, size)
    assert image.sum() == pytest.approx(particle_fluxes(galaxy, table).sum(), rel=1e-12)
    centre = np.indices(image.shape).reshape(2, -1) @ image.ravel() / image.sum()
    assert_allclose(centre, (size - 1) / 2, atol=0.51)


def test_x_runs_along_rows_and_a_far_satellite_is_left_out(table):
    galaxy = Particles(
        np.array([-1.0, 1, 0, 500]), np.zeros(4), *np.repeat([[1e6], [100], [0.02]], 4, axis=1)
    )
    image = particle_image(galaxy, table, 0.1, 41)
    assert np.argwhere(image).tolist() == [[20, 10], [20, 20], [20, 30]]


def test_synthobs_folders(tmp_path):
    write_synthobs(tmp_path / "12" / "0", count=50)
    write_synthobs(tmp_path / "13" / "0", count=70)
    catalogue = open_particles(tmp_path)
    assert (len(catalogue), catalogue.has_ism_dust, len(open_particles(tmp_path / "13" / "0"))) == (
        2,
        True,
        1,
    )
    assert catalogue[1].mass_msun.sum() == pytest.approx(70 * 8.47e5)
    (tmp_path / "12" / "0" / "MetSurfaceDensities.npy").unlink()
    assert not open_particles(tmp_path / "12").has_ism_dust
    with pytest.raises(InputError, match="every galaxy or to none"):
        open_particles(tmp_path)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("Ages", np.full(50, 3e8), "in Myr"),
        ("Ages", np.ones(49), "49 values for 50"),
        ("Ages", np.ones((50, 2)), "one number a particle"),
        ("Ages", np.full(50, None), "not a NumPy array of numbers"),
        ("Metallicities", np.full(50, 0.4), "mass fractions"),
        ("Metallicities", np.full(50, -2.0), "negative"),
        ("X", np.full(50, np.nan), "not finite"),
        ("X", np.linspace(0, 5000, 50), "in kpc"),
        ("Y", None, "lacks Y.npy"),
    ],
)
def test_a_wrong_array_is_refused(tmp_path, name, values, message):
    write_synthobs(tmp_path, count=50)
    (tmp_path / f"{name}.npy").unlink()
    if values is not None:
        np.save(tmp_path / f"{name}.npy", values)
    with pytest.raises(InputError, match=message):
        open_particles(tmp_path)


@pytest.mark.parametrize(("snapshot", "catalogue"), [("snap", "fof_subhalo_tab"), ("snapshot", "groups")])
def test_an_illustris_snapshot_with_groups_wind_and_a_periodic_box(tmp_path, snapshot, catalogue):
    with h5py.File(tmp_path / f"{snapshot}_010.hdf5", "w") as file:
        file.create_group("Header").attrs.update(Time=0.125, HubbleParam=0.5, Omega0=0.3, BoxSize=25000.0)
        file["PartType4/Coordinates"] = np.outer([24998, 2, 1, 9000, 700, 704], [1, 0, 0])
        file["PartType4/GFM_InitialMass"] = np.arange(1, 7) * 1e-4
        file["PartType4/GFM_Metallicity"] = np.full(6, 0.01)
        file["PartType4/GFM_StellarFormationTime"] = [0.1, 0.125, -0.1, 0.1, 0.1, 0.1]
    with pytest.raises(InputError, match="subhalo catalogue"):
        open_particles(tmp_path / f"{snapshot}_010.hdf5")
    with h5py.File(tmp_path / f"{catalogue}_010.hdf5", "w") as file:
        file["Subhalo/SubhaloLenType"] = np.outer([3, 0, 2], np.eye(6, dtype=int)[4])
        file["Group/GroupLenType"] = np.outer([4, 2], np.eye(6, dtype=int)[4])
        file["Group/GroupNsubs"] = [2, 1]
    first, second = open_particles(tmp_path)
    assert_allclose([first.x_kpc, first.mass_msun, second.mass_msun], [[0, 1], [2e6, 4e6], [1e7, 1.2e7]])
    assert_allclose(first.age_myr, [1e3 * np.diff(FlatLambdaCDM(50, 0.3).age([9, 7]).value)[0], 0], rtol=1e-5)


def test_what_holds_no_particles_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no star particles"):
        open_particles(tmp_path)
    (tmp_path / "a.hdf5").write_text("text")
    with pytest.raises(InputError, match="Illustris-style HDF5"):
        open_particles(tmp_path / "a.hdf5")


def test_the_camels_snapshot(reference_data, table):
    path = reference_data / "particles" / "camels_snap.hdf5"
    catalogue = open_particles(path)
    assert [len(galaxy.x_kpc) for galaxy in catalogue] == [278, 656, 441, 726, 8, 26, 569, 165, 149, 461]
    assert not catalogue.has_ism_dust
    with h5py.File(path) as file:
        total = file["PartType4/GFM_InitialMass"][:].sum() * 1e10 / 0.6711
    assert sum(galaxy.mass_msun.sum() for galaxy in catalogue) == pytest.approx(total, rel=1e-5)
    for galaxy in catalogue:
        assert particle_image(galaxy, table, 1, 300).sum() == pytest.approx(
            particle_fluxes(galaxy, table).sum()
        )
