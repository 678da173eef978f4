import numpy as np
import pytest
from scipy import integrate, stats

from farm.spectra.rule import judge
from farm.spectra.settings import Rule
from farm.spectra.shapes import add_lines
from tests.spectra.observed import Galaxy
from validation.line_search import searched

SEEDS = np.arange(400, dtype=np.uint64)


@pytest.mark.parametrize("wing", [0, 2, 60, 900])
def test_a_line_is_its_profile_blurred_and_integrated(wing):
    edges = np.array([[-3000.0, -150, 20, 700], [-2800, 20, 100, 1500]])
    drawn = np.zeros((1, 4))
    add_lines(drawn, edges, np.array([[5.0, 30, 100, wing]]))
    for value, (low, high) in zip(drawn[0], edges.T, strict=True):
        # Each velocity of the exponential sends this share of its light into the channel.
        def share(x, low=low, high=high):
            return np.diff(stats.norm.cdf([low, high], 30 + wing * x, 100))[0] * stats.laplace.pdf(x)

        exact = integrate.quad(share, -30, 30, points=np.linspace(-4, 4, 17))[0]
        assert value == pytest.approx(5 * exact / (high - low), rel=1e-4, abs=1e-9)


@pytest.mark.parametrize("shape", ["gaussian", "exponential"])
def test_planted_lines_are_found_as_often_as_in_independent_spectra(shape):
    host = Galaxy(6e4, outflow=(0.3, -150, 700), exponential=shape == "exponential")
    # The backdrop comes from a spectrum with a broad line of its own, which must not stay in it.
    backdrop = host.with_snr(60, 4000).fit(host.observed(3, 1.1, 0.2)).backdrop
    host.with_snr(15, 2500)
    planted = backdrop.plant(SEEDS, host.broad[0] * backdrop.luminosity_per_flux, 2500, shape)
    noise = backdrop.noise_scale, backdrop.noise_correlation
    independent = searched(lambda rng: (host, host.observed(rng, *noise)), len(SEEDS))[1]
    ours, theirs = (judge(each, Rule()).detected.mean() for each in (planted, independent))
    assert 0.05 < theirs < 0.95 and ours == pytest.approx(theirs, abs=0.12)
    assert judge(backdrop.plant(SEEDS, 0, 2000), Rule()).detected.mean() < 0.01


def test_a_planted_line_depends_on_its_own_seed_alone():
    backdrop = Galaxy().fit().backdrop
    luminosity, fwhm = np.geomspace(1e41, 1e44, 400), np.geomspace(8000, 800, 400)
    whole, order = backdrop.plant(SEEDS, luminosity, fwhm), np.random.default_rng(0).permutation(400)[:150]
    for name, values in backdrop.plant(SEEDS[order], luminosity[order], fwhm[order]).items():
        np.testing.assert_array_equal(values, whole[name][order])
