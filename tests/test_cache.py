import numpy as np
import pytest

from farm.cache import cached
from farm.cosmology import Cosmology


def test_arrays_are_made_once_for_a_key_and_again_if_their_file_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    calls = iter(range(10))

    def value(key):
        return cached("test", key, lambda: {"call": np.array(next(calls))})["call"]

    assert [value("a"), value("a"), value("b")] == [0, 0, 1]
    for file in (tmp_path / "agn-farm").iterdir():
        file.write_bytes(file.read_bytes()[:-40])
    assert [value("a"), value("a")] == [2, 2]
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))  # no folder can be made there
    assert [value("a"), value("a")] == [3, 4]


@pytest.mark.parametrize("cosmology", [Cosmology(), Cosmology(h0=70.0, omega_m=0.1)])
def test_distances_and_ages_are_astropys(cosmology):
    z = np.geomspace(1e-3, 100, 40)
    assert cosmology.distance_mpc(z) == pytest.approx(
        cosmology.build().luminosity_distance(z).value, rel=1e-7
    )
    assert cosmology.age_gyr(z) == pytest.approx(cosmology.build().age(z).value, rel=1e-7)
