import numpy as np
import pytest
from scipy import stats

from farm.spectra.noise import SOURCE_DRAWS, fill_normal, fill_uniform


def normals(seeds, channels=501):
    out = np.empty((len(seeds), channels))
    fill_normal(seeds, out)
    return out


def splitmix(word):
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return word ^ word >> 31


@pytest.fixture(scope="module")
def noise():
    """From consecutive seeds, which a weak generator would give away."""
    return normals(np.arange(8000, dtype=np.uint64))


def test_the_series_give_box_muller_on_splitmix64():
    assert splitmix(0x9E3779B97F4A7C15) == 0xE220A8397B1DCDAF  # the generator's first output from state 0
    seed = 2**63 + 12345
    steps = range(SOURCE_DRAWS + 1, SOURCE_DRAWS + 4097)
    words = np.array([splitmix((splitmix(seed) + k * 0x9E3779B97F4A7C15) % 2**64) for k in steps], np.uint64)
    radial, angular = words.view(np.int32).reshape(2, -1)
    radius, angle = np.sqrt(-2 * np.log(((radial & 0x7FFFFFFF) + 0.5) / 2**31)), angular * np.pi / 2**31
    expected = np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])
    np.testing.assert_allclose(normals(np.array([seed], np.uint64), 8192)[0], expected, atol=2e-5)


def test_it_is_normal_far_into_the_tails(noise):
    edges = np.r_[-np.inf, np.linspace(-4.4, 4.4, 89), np.inf]
    expected = noise.size * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(noise, edges)[0], expected).pvalue > 1e-3


@pytest.mark.parametrize("power", [1, 2])
def test_channels_are_independent(noise, power):
    pairs = np.corrcoef(noise.T**power)[np.triu_indices(501, 1)] * np.sqrt(len(noise))
    assert abs(pairs.mean()) < 0.02 and abs(pairs.std() - 1) < 0.01 and abs(pairs).max() < 5.5


@pytest.mark.parametrize("shift", [0, 1, -1, 2])
def test_neighbouring_seeds_share_nothing(noise, shift):
    assert abs(np.mean(noise[1:] * np.roll(noise[:-1], shift, axis=1))) < 4 / np.sqrt(noise.size)


def test_source_draws_are_uniform_and_independent_of_the_noise(noise):
    draws = np.empty((SOURCE_DRAWS, len(noise)))
    fill_uniform(np.arange(len(noise), dtype=np.uint64), draws)
    assert all(stats.kstest(row, "uniform").pvalue > 1e-3 for row in draws)
    others = np.corrcoef(np.vstack([draws, noise.T[:8] ** 2]))[np.triu_indices(SOURCE_DRAWS + 8, 1)]
    assert abs(others).max() < 4 / np.sqrt(len(noise))
