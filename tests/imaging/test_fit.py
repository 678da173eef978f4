"""The host fit as a whole: its posterior, its priors, its flags and its refusals."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from farm.errors import InputError
from farm.imaging.fit import fit_point_source, fit_scene, sampler
from farm.imaging.scene import FitOptions, Priors, SampledPsf, Scene
from tests.imaging import brute_force
from tests.imaging.plain_posterior import NAMES, PIXEL_ARCSEC, PlainPosterior, flux, make_scene
from validation import host_galfit, host_sampler

KNOWN_QUASAR = Priors(quasar_mag=(21.0, 23.0))


def fit(scene, priors=KNOWN_QUASAR, seed=0, **options):
    return fit_scene(scene, FitOptions(priors, **options), np.random.default_rng(seed))


def gap_in_sigmas(ours, theirs):
    return np.abs(ours - theirs).max() / (np.ptp(theirs) / 2)


@pytest.fixture(scope="module")
def noisy():
    return make_scene(np.random.default_rng(1), 24.0)


@pytest.mark.parametrize(("index", "fitted"), [(1, 1.0), (3, 3.0), (2.5, "free")])
def test_a_noiseless_scene_gives_back_its_parameters(index, fitted):
    scene = make_scene(None, 22.0, shape=(44, 51), index=index, angle_deg=150.0)
    result = fit(replace(scene, image=scene.image + 0.3), sky=True, sersic_index=fitted)
    truth = {
        "host_mag": (22, 0.005),
        "quasar_mag": (22, 0.005),
        "host_x": (25.5, 0.01),
        "host_y": (21.2, 0.01),
        "quasar_x": (25.3, 0.005),
        "quasar_y": (21.05, 0.005),
        "r_eff_arcsec": (4 * PIXEL_ARCSEC, 0.001),
        "axis_ratio": (0.6, 0.005),
        "position_angle": (150, 0.2),
        "sersic_index": (index, 0.04),
        "sky": (0.3, 0.005),
    }
    for name, (value, tolerance) in truth.items():
        assert result.best[name] == pytest.approx(value, abs=tolerance), name
        assert result.percentiles[name][1] == pytest.approx(value, abs=tolerance), name
    assert result.chi2 < 1
    assert not result.flags


def test_the_posterior_is_a_plain_chains_where_priors_matter():
    """A compact host under a faint quasar: the floor on size and the quasar's faint limit both bite."""
    rng = np.random.default_rng(3)
    priors = Priors(quasar_mag=(24.0, 26.1), semi_axis_arcsec=(0.031, 0.15), max_offset_pixels=2.0)
    scene = make_scene(rng, 25.8, 26.0, shape=(21, 21), r_eff=2.0)
    result = fit(scene, priors, min_ess=2000)
    picks = rng.choice(np.unique(result.samples["host_x"], return_index=True)[1], 128, replace=False)
    start = {name: values[picks] for name, values in result.samples.items()}
    samples, _ = PlainPosterior(scene, priors, 40).sample(start, 1000, seed=0, steps=600)
    for name in NAMES:
        assert gap_in_sigmas(result.percentiles[name], np.percentile(samples[name], [16, 50, 84])) < 0.25, (
            name
        )


def test_data_that_say_nothing_give_back_the_papers_priors():
    scene = Scene(
        np.zeros((31, 31)), np.full((31, 31), 1e14), SampledPsf(brute_force.airy_psf(15, 1, 3)), 0.031
    )
    samples = fit(
        scene, Priors(quasar_mag=(21, 23), host_mag=(20, 30)), sersic_index="free", min_ess=4000
    ).samples
    major, minor = ((samples[name] / 0.031 - 1) / 20 for name in ("r_eff_arcsec", "r_minor_arcsec"))
    uniform = [major**2, 1 - (1 - minor) ** 2, minor / major, samples["position_angle"] % 180 / 180]
    uniform += [
        (samples["host_mag"] - 20) / 10,
        (samples["quasar_mag"] - 21) / 2,
        (samples["sersic_index"] - 0.3) / 7.7,
    ]
    uniform += [(samples[name] - 12) / 6 for name in ("host_x", "host_y", "quasar_x", "quasar_y")]
    assert max(stats.kstest(values, "uniform").statistic for values in uniform) < 0.04


def test_the_papers_sampler_gives_the_same_posterior(noisy, monkeypatch):
    monkeypatch.setattr(sampler, "PAPER_STEPS", 600)
    default, paper = fit(noisy, min_ess=2000), fit(noisy, sampler="paper", min_ess=800)
    assert paper.ess >= 800
    for name in NAMES:
        assert gap_in_sigmas(paper.percentiles[name], default.percentiles[name]) < 0.25, name


def test_the_same_seed_gives_the_same_bits_whatever_the_global_state(noisy):
    first = fit(noisy)
    np.random.random()  # noqa: NPY002
    assert np.array_equal(fit(noisy).samples["host_mag"], first.samples["host_mag"])
    assert not np.array_equal(fit(noisy, seed=1).samples["host_mag"], first.samples["host_mag"])


def test_the_images_and_chi2_agree(noisy):
    result = fit(noisy)
    assert result.chi2 == pytest.approx(np.sum((noisy.image - result.model_image) ** 2 / result.variance))
    hostless = result.hostless
    assert hostless.chi2 == pytest.approx(np.sum((noisy.image - hostless.image) ** 2 / result.variance))
    assert hostless.chi2 == pytest.approx(fit_point_source(noisy).chi2, abs=0.1)


@pytest.mark.parametrize("unit", [1e-25, 1e20])
def test_the_images_unit_does_not_matter(noisy, unit):
    scaled = replace(
        noisy,
        image=noisy.image * unit,
        variance=noisy.variance * unit**2,
        zeropoint=31.4 + 2.5 * np.log10(unit),
    )
    assert fit(scaled).best == pytest.approx(fit(noisy).best, rel=1e-3)


def test_masked_pixels_do_not_count():
    scene = make_scene(None, 23.0)
    image, variance = scene.image.copy(), scene.variance.copy()
    image[21:23, 21:24] = np.nan
    image[30:36], variance[30:33], variance[33:36] = 1e9, np.inf, 0
    result = fit(replace(scene, image=image, variance=variance), sky=True)
    assert result.pixels == 45 * 39 - 6
    assert np.isinf(result.variance).sum() == 45 * 6 + 6
    assert (result.best["host_mag"], result.best["quasar_mag"]) == pytest.approx((23, 22), abs=0.005)


def test_a_bright_quasar_between_undersampled_pixels_leaves_no_residual():
    psf = brute_force.airy_psf(25 * 5, 5, 1.3)
    image = flux(19) * brute_force.point_image((33, 33), psf, 5, 18.37, 13.55)
    scene = Scene(image + 2, 0.1 + image / 130, SampledPsf(psf, 5), PIXEL_ARCSEC)
    point = fit_point_source(scene, sky=True)
    assert (point.flux / flux(19), point.x, point.y, point.sky) == pytest.approx(
        (1, 18.37, 13.55, 2), abs=5e-4
    )
    assert point.chi2 < 0.5
    assert fit(scene, Priors(), sky=True).percentiles["host_mag"][0] > 27


def test_a_mismatched_psf_piles_the_size_against_its_floor_and_converges():
    scene = make_scene(np.random.default_rng(2), 30.0, 19.5, psf=brute_force.airy_psf(135, 5, 3.65))
    result = fit(
        replace(scene, psf=SampledPsf(brute_force.airy_psf(135, 5, 3.6), 5)), Priors(quasar_mag=(18.5, 20.5))
    )
    assert result.flags.names() == ["size_at_limit"]
    assert result.ess >= 400


@pytest.mark.parametrize(
    ("priors", "flag"),
    [
        (Priors(quasar_mag=(22.01, 24.0)), "quasar_at_limit"),
        (Priors(quasar_mag=(21, 23), host_mag=(24.1, 30.0)), "host_mag_at_limit"),
        (Priors(quasar_mag=(21, 23), semi_axis_arcsec=(0.031, 0.1)), "size_at_limit"),
        (Priors(quasar_mag=(21, 23), sersic_index=(2.0, 8.0)), "index_at_limit"),
    ],
)
def test_a_prior_that_shuts_out_the_truth_is_flagged(noisy, priors, flag):
    assert fit(noisy, priors, sersic_index="free" if flag == "index_at_limit" else 1.0).flags == [flag]


def test_a_host_outside_the_centres_prior_is_flagged():
    assert fit(make_scene(None, 24.0, None, x=26.0), quasar=False).flags == ["centre_at_limit"]


def test_two_equal_hosts_share_the_posterior():
    left, right = (
        make_scene(None, 26.6, None, (25, 25), x=x, y=12.0, r_eff=1.0, angle_deg=0.0, psf=symmetric_psf())
        for x in (5.0, 19.0)
    )
    scene = replace(left, image=left.image + right.image, variance=left.variance + right.variance)
    priors = Priors(semi_axis_arcsec=(0.031, 0.07), max_offset_pixels=9.0)
    for seed in range(3):
        result = fit(scene, priors, seed, quasar=False)
        assert np.mean(result.samples["host_x"] < 12) == pytest.approx(0.5, abs=0.12)


def symmetric_psf():
    psf = brute_force.airy_psf(75, 5, 2.5)
    return psf + psf[:, ::-1]


def test_a_chain_runs_on_until_it_is_long_enough_or_says_that_it_is_not(noisy, monkeypatch):
    assert fit(noisy, min_ess=3000).ess >= 3000
    monkeypatch.setattr(sampler, "_MAX_DRAWS_PER_SAMPLE", 0.2)
    result = fit(noisy, min_ess=3000)
    assert result.ess < 3000
    assert result.flags == ["unconverged"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"variance": np.zeros((45, 45))}, "0 pixels are not masked"),
        ({"variance": np.ones((45, 44))}, "2-D and alike"),
        ({"psf": SampledPsf(np.zeros((5, 5)))}, "positive sum"),
        ({"psf": SampledPsf(np.ones((5, 5)), variance=np.ones((4, 4)))}, "PSF's variance"),
        ({"centre": (90.0, 10.0)}, "outside the image"),
        ({"variance": np.pad(np.zeros((31, 31)), 7, constant_values=1)}, "centre is masked"),
    ],
)
def test_an_unusable_scene_is_refused(noisy, change, message):
    with pytest.raises(InputError, match=message):
        fit(replace(noisy, **change))


def test_unusable_options_are_refused(noisy):
    with pytest.raises(ValueError, match=r"from 0\.3 to 8"):
        fit(noisy, sersic_index=9.0)
    with pytest.raises(ValueError, match="host_mag"):
        fit(noisy, Priors(host_mag=(30.0, 20.0)))


@pytest.mark.validate
@pytest.mark.parametrize("host", host_sampler.HOSTS)
def test_the_default_sampler_matches_a_long_plain_chain(host):
    assert host_sampler.compare(host)["worst parameter, σ"] < 0.15


@pytest.mark.validate
@pytest.mark.parametrize("index", host_galfit.INDICES)
def test_galfits_profiles_are_recovered(reference_data, index):
    row = host_galfit.compare(reference_data, index)
    # Where GALFIT's central pixels are not the profile's, its image cannot give the profile back.
    sources = ["exact", "mended"] + ["GALFIT"] * (abs(row["GALFIT's centre, %"]) < 0.5)
    for source in sources:
        assert abs(row[f"{source}: Δmag"]) < 0.01
        assert abs(row[f"{source}: Δsize, %"]) < 1


@pytest.mark.validate
@pytest.mark.parametrize("host", host_sampler.HOSTS)
def test_the_effective_samples_are_honest(host):
    row = host_sampler.repeatability(host)
    assert row["implied"] > 0.7 * row["reported"]
