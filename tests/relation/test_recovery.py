from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

import farm
from farm.figures import Plot, save_figure
from farm.job import DONE, FAILED, PENDING
from farm.kinds import stored_job
from farm.relation.recovery import QUANTILES, RecoverySettings, bias_and_coverage
from farm.settings import validate
from farm.store import Store
from farm.testing import check_job
from validation.relation_recovery import study
from validation.ziparo_relation import floor_test, greatest_shift

TINY = {
    "kind": "recovery",
    "seed": 3,
    "surveys": 2,
    "objects": 12,
    "relations": ["prior", {"name": "$x_$", "slope": 1, "intercept": -2, "scatter": 0.5}],
    "cuts": {"log_lbol": 44.1},
    "fit": {"effective_samples": 100},
}


def test_the_job_keeps_the_contract_and_has_a_report(tmp_path):
    check_job(TINY, tmp_path)
    store = Store.open(tmp_path / "contract.zarr")
    plots = [part for part in stored_job(store).report(store) if isinstance(part, Plot)]
    assert [plot.name for plot in plots] == ["answers", "bias_and_coverage", "errors", "example_survey"]
    for plot in plots:  # the name would fail as mathematics
        save_figure(plot.figure, tmp_path / f"{plot.name}.png")


def test_forward_recovers_what_uncorrected_misses(tmp_path):
    job = TINY | {"relations": ["g20"], "objects": 300, "surveys": 4, "methods": ["forward", "uncorrected"]}
    job |= {"cuts": {}, "ziparo_boundaries": True}
    store = farm.run(job, out=tmp_path / "store.zarr", workers=0).store
    scores = xr.open_zarr(store, group="recovery").sel(relation="g20").load()
    standard_errors = abs(scores.bias / (scores.half_width / np.sqrt(scores.surveys))).max("parameter")
    assert standard_errors.sel(fitter="forward") < 3 < standard_errors.sel(fitter="uncorrected")


def test_parent_samples_give_the_active_fraction_and_the_share_of_each_answer(tmp_path):
    relations = ["rv15", {"name": "above", "slope": 1.05, "intercept": -2.35, "scatter": 0.5}]
    job = TINY | {
        "relations": relations,
        "objects": 50,
        "galaxies": 1000,
        "p_ac": 0.3,
        "methods": ["forward"],
    }
    job |= {"line_errors": [0.05, 0.03], "population": {"flat": [8, 11.5]}, "cuts": {"log_lbol": 43.5}}
    store = farm.run(job, out=tmp_path / "store.zarr", workers=0).store
    scores = xr.open_zarr(store, group="recovery").sel(fitter="forward").load()
    assert scores.answer_share.sel(relation="rv15", answer="consistent") == 1
    assert scores.answer_share.sel(relation="above", answer="overmassive") == 1
    assert (abs(scores.bias) < 2.5 * scores.half_width).all() and "p_ac" in scores.parameter


def test_scores_count_only_the_surveys_that_are_done():
    medians = np.array([[0.5, -1.5, 0.4, 9.0, np.nan], [np.nan] * 5])
    cube = xr.Dataset(
        {
            "status": (("relation", "survey"), [[DONE, DONE, DONE, FAILED, PENDING], [PENDING] * 5]),
            "truth": (("relation", "survey", "parameter"), np.ones((2, 5, 1))),
            "posterior": (
                ("relation", "survey", "fitter", "parameter", "quantile"),
                1 + medians[..., None, None, None] + [-2, -1, 0, 1, 2],
            ),
            "ess": (("relation", "survey", "fitter"), np.tile([[600], [400], [600], [1], [1]], (2, 1, 1))),
        },
        {"quantile": QUANTILES},
    )
    scores = bias_and_coverage(cube, 500).squeeze()
    first = {name: float(values[0]) for name, values in scores.items()}
    assert first["bias"] == pytest.approx(-0.2)
    assert first["bias_error"] == pytest.approx(np.std([0.5, -1.5, 0.4], ddof=1) / 3**0.5)
    assert (first["coverage"], first["coverage_95"]) == pytest.approx((2 / 3, 1))
    assert (first["surveys"], first["unconverged"]) == (3, 1)
    assert np.isnan(scores.bias[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cuts": {}}, "give one selection"),
        ({"ziparo_boundaries": True}, "give one selection"),
        ({"relations": ["kh13", "kh13"]}, "repeated"),
        ({"relations": ["kh31"]}, "relations.0.*unknown relation 'kh31'"),
        ({"relations": [{"name": "mine", "slope": 1, "intercept": -2}]}, "relations.0.scatter is missing"),
        ({"galaxies": 500}, "objects for detections alone, or galaxies"),
        ({"methods": ["best"]}, "methods.0"),
    ],
)
def test_bad_job_files_are_refused(change, message):
    with pytest.raises(farm.InputError, match=message):
        validate(RecoverySettings, TINY | change)


@pytest.fixture
def args(tmp_path):
    return SimpleNamespace(out=tmp_path, site=None, workers=None)


@pytest.mark.validate
def test_intervals_cover_truths_drawn_from_the_prior(args):
    recovery = study(args, "coverage")
    assert (recovery.surveys == 400).all()
    assert ((recovery.coverage >= 0.61) & (recovery.coverage <= 0.75)).all()


@pytest.mark.validate
def test_the_slope_of_large_surveys_is_unbiased(args):
    assert (
        abs(study(args, "large_flat").bias.sel(parameter="slope", relation=["kh13", "wide"])) < 0.05
    ).all()


@pytest.mark.validate
def test_false_positives_of_the_survey_campaign_do_not_leak(args):
    assert greatest_shift(*floor_test(args)) < 0.1
