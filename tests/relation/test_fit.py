import json
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import farm
from tests.command import farm_command, farm_json, refusal

PRECISE = {"sampler.effective_samples": 10_000}


@pytest.mark.parametrize(
    ("catalogue", "preset", "overrides", "expected"),
    [
        # Medians and σ from an independent implementation of each paper's method.
        (
            "jades",
            "ziparo",
            {},
            {"intercept": (-4.18, 1.7), "slope": (1.21, 0.18), "scatter_orthogonal": (0.63, 0.165)},
        ),
        (
            "jades",
            "ziparo",
            {"prior.intercept_normal": [-4, 0.5]},
            {"intercept": (-4.02, 0.5), "slope": (1.20, 0.06), "scatter_orthogonal": (0.63, 0.165)},
        ),
        (
            "jdeep",
            "li",
            {},
            {
                "slope": (1.08, 0.47),
                "intercept": (-3.6, 4.5),
                "scatter": (0.74, 0.275),
                "p_ac": (0.08, 0.045),
                "n_obs": (30, 15.5),
            },
        ),
    ],
)
def test_the_presets_match_an_independent_implementation(catalogue, preset, overrides, expected):
    fit = farm.fit_relation(catalogue, preset=preset, overrides=PRECISE | overrides)
    for name, (median, sigma) in expected.items():
        low, ours, high = fit[name]
        assert ours == pytest.approx(median, abs=0.2 * sigma), name
        assert (high - low) / 2 == pytest.approx(sigma, rel=0.1), name


def test_the_count_constraint_holds_for_every_draw():
    fit = farm.fit_relation(
        "jdeep", preset="li", overrides={"counts.p_ac": [0.1, 0.15], "counts.n_obs": [40, 65]}
    )
    assert len(fit.likelihood.sample) == 18
    assert 0.1 <= fit.posterior["p_ac"].min() < fit.posterior["p_ac"].max() <= 0.15
    assert 39.99 < fit.posterior["n_obs"].min() < fit.posterior["n_obs"].max() < 65.01
    one = {name: float(draws[3, 5]) for name, draws in fit.posterior.items()}
    seen = farm.predict((one["slope"], one["intercept"], one["scatter"]), overrides={"p_ac": one["p_ac"]})
    assert seen.n_obs == pytest.approx(one["n_obs"], rel=1e-4)


def test_censored_hosts_give_back_the_relation():
    """Hosts under 10⁹ M☉ become limits; the truth is found, which it is not with them taken as masses."""
    table = farm.predict((1.0, -2.0, 0.3), overrides={"mstar_error": 0.1}).mock(300)
    table["mstar_is_upper_limit"] = table["log_mstar"] < 9
    table["log_mstar"] = np.maximum(table["log_mstar"], 9)
    misses = {}
    for treatment in ("censor", "as-measured"):
        overrides = {"upper_limits": treatment, "sampler.effective_samples": 300, "virial": False}
        overrides["population.mass_function"] = "navarro-carrera"
        draws = farm.fit_relation(table, limit_lbol=44.1, limit_fwhm=1000, overrides=overrides).posterior
        truth = {"slope": 1.0, "norm": 7.0, "scatter": 0.3}
        misses[treatment] = max(abs(draws[name].mean() - truth[name]) / draws[name].std() for name in truth)
    assert misses["censor"] < 2.5 < misses["as-measured"]


def test_only_parameters_that_the_prior_limits_are_flagged():
    assert "norm" in farm.fit_relation("jdeep", limit_lbol=44.1, limit_fwhm=1000).prior_limited
    table = farm.predict((1.0, -1.0, 0.5), selection=False, overrides={"population.flat": [8, 11]}).mock(200)
    assert farm.fit_relation(table, limit_mbh=5, overrides={"population.flat": [8, 11]}).prior_limited == []


def test_the_seed_fixes_the_result():
    first, again, other = (farm.fit_relation("jades", preset="ziparo", seed=seed) for seed in (4, 4, 5))
    assert first.summary() == again.summary()
    assert first["slope"] != other["slope"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "truncated"}, "--selection STORE.*--limit-lbol.*--preset"),
        ({"method": "best"}, "'forward', 'truncated' or 'uncorrected'"),
        ({"preset": "pacucci"}, "ziparo, li or none"),
        ({"selection": "ziparo", "limit_mbh": 6}, "not both"),
        ({"limit_lbol": 1e44}, "log_lbol"),
        ({"preset": "li", "overrides": {"prior.scatter": [0, 1]}}, "scatter"),
        ({"preset": "li", "overrides": {"population.flat": [8, 11]}}, "need a mass function"),
        ({"preset": "li", "overrides": {"counts.n_obs": [1e12, 2e12]}}, "widen"),
        ({"preset": "ziparo", "overrides": {"upper_limits": "censor"}}, "only forward"),
    ],
)
def test_bad_choices_are_refused(options, message):
    with pytest.raises(farm.InputError, match=message):
        farm.fit_relation("jades", **options)


def test_the_command_writes_its_summary_chain_and_figures(tmp_path):
    out = tmp_path / "new" / "fit"
    done = farm_command(
        "fit-relation", "jdeep", "--limit-lbol", 44.1, "--set", "counts=none", "--out", out, "--json"
    )
    result = json.loads(done.stdout)
    assert not done.stderr
    assert result["provenance"]["inputs"][0]["columns"]["log_mstar"] == "log_mstar"
    assert result == json.loads((out / "summary.json").read_text())
    assert (result["n_objects"], result["n_upper_limits"], result["n_errors_raised"]) == (22, 4, 0)
    assert min(result["ess"].values()) >= 2000
    for group in (None, "posterior"):
        with xr.open_dataset(out / "chain.nc", group=group) as chain:
            assert chain.slope.dims == ("chain", "draw")
            np.testing.assert_allclose(chain.intercept.quantile([0.16, 0.5, 0.84]), result["intercept"])
            np.testing.assert_allclose(chain.intercept + 9 * chain.slope, chain.norm)
            np.testing.assert_allclose(chain.scatter_orthogonal * np.hypot(1, chain.slope), chain.scatter)
    assert {path.stem for path in out.glob("*.png")} == {
        "relation",
        "verdict",
        "corner",
        "ratio",
        "convergence",
    }


def test_the_command_refuses_before_any_work(tmp_path):
    assert "needs a selection" in refusal("fit-relation", "jades")
    (tmp_path / "file").touch()
    assert "is a file" in refusal("fit-relation", "jades", "--preset", "ziparo", "--out", tmp_path / "file")
    assert "bundled catalogue (jades, jdeep)" in refusal("fit-relation", "jadse", "--preset", "ziparo")


def test_the_folder_may_be_named_after_a_bundled_input_but_not_lie_in_a_store(tmp_path):
    for name in ("jades", "ziparo", "survey.zarr"):
        (tmp_path / name).mkdir()
    # Settings are checked after the folder, so a bad one shows that it passed without costing a fit.
    words = "fit-relation", "jades", "--method", "best", "--selection"
    for name in ("jades", "ziparo"):
        assert "'forward'" in refusal(*words, "ziparo", "--out", name, cwd=tmp_path)
    assert "would change" in refusal(*words, "survey.zarr", "--out", "survey.zarr/fit", cwd=tmp_path)


def test_a_predicted_mock_is_fitted_as_it_is(tmp_path):
    seen = farm_json("predict", "--relation", "1.1,-3,0.5", "--mock", 150, "--out", tmp_path)
    assert (seen["slope"], seen["norm"]) == pytest.approx((1.1, 6.9))
    with xr.open_dataset(tmp_path / "prediction.nc") as arrays:
        assert arrays.observed_log_mbh.values.tolist() == seen["observed_log_mbh"]
    draws = farm.fit_relation(tmp_path / "mock.csv", limit_lbol=44.1, limit_fwhm=1000).posterior["slope"]
    assert abs(draws.mean() - 1.1) < 3 * draws.std()


def test_a_fit_loads_no_cluster_code():
    script = "import farm, sys; farm.fit_relation('jades', preset='ziparo'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"dask", "distributed", "zarr", "numba", "matplotlib"} & set(loaded.split())
